"""The daemon under the real `openai` package."""

import openai
import pytest
from fake_model import calls, done, error
from harness import user
from pydantic import BaseModel
from scenes import BUSY, FORGETFUL, HALF_DONE, LAMP_ON, RAN_LAMP, WORDS, SlowTool, report_in, streams

COMMAND = {"model": "function-router", "messages": [user("lamp on")]}
USAGE = {"stream_options": {"include_usage": True}}
SOON = {"retry-after-ms": 1}


def connect(box, **hooks):
    http = openai.DefaultHttpxClient(trust_env=False, event_hooks=hooks)
    return openai.OpenAI(base_url=f"{box.start(**FORGETFUL).url}/v1", api_key="any", http_client=http)


@pytest.mark.parametrize(
    ("script", "text", "tokens"), [([LAMP_ON, done()], "Done.", 30), ([], "From upstream.", 15)]
)
def test_plain_streamed_and_through_the_helper(box, routing, script, text, tokens):
    chat = connect(box).chat.completions
    routing.script(*script * 4)
    with chat.stream(**COMMAND, **USAGE) as helper:
        final = helper.get_final_completion()
    for answer in (final, chat.create(**COMMAND)):
        (choice,) = answer.choices
        assert (choice.message.role, choice.message.content, choice.finish_reason) == (
            "assistant",
            text,
            "stop",
        )
        assert answer.usage.total_tokens == tokens
    *_, last = chat.create(**COMMAND, **USAGE, stream=True)
    assert (last.choices, last.usage.total_tokens) == ([], tokens)
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chat.create(**COMMAND, stream=True)) == text
    )


def test_the_clients_own_tools_work_after_a_local_one(box, routing, upstream):
    chat = connect(box).chat.completions
    routing.script(LAMP_ON, HALF_DONE, LAMP_ON)
    upstream.script(calls("search", query="lamps"), "Found it.")
    tools = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
    asked = chat.create(**COMMAND, tools=tools).choices[0].message
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "found"}
    answer = chat.create(model="function-router", messages=[user("lamp on"), asked, result], tools=tools)
    assert (answer.choices[0].message.content, box.runs) == ("Found it.", RAN_LAMP)
    assert upstream.requests[1].body["tools"] == tools
    assert report_in(upstream.requests[1].messages[0]["content"])["ran"]


def test_the_parse_helper_gets_the_upstreams_json_and_runs_nothing(box, routing, upstream):
    class Lamp(BaseModel):
        on: bool

    chat = connect(box).chat.completions
    routing.script(LAMP_ON, done())
    upstream.script('{"on": true}')
    answer = chat.parse(**COMMAND, response_format=Lamp)
    assert (answer.choices[0].message.parsed, box.runs) == (Lamp(on=True), [])


def test_errors_are_raised_as_its_own(box, upstream):
    client = connect(box)
    assert [model.id for model in client.models.list()] == ["function-router", "upstream"]
    with pytest.raises(openai.BadRequestError, match="at least one message"):
        client.chat.completions.create(model="function-router", messages=[])
    for reply, kind, message in [
        (error(401, "wrong key"), openai.AuthenticationError, "wrong key"),
        (streams(WORDS, BUSY), openai.APIError, "busy"),
        (streams(WORDS, chunked=False), openai.APIError, "the stream ended"),
    ]:
        upstream.script(reply)
        with pytest.raises(kind, match=message):
            list(client.chat.completions.create(**COMMAND, stream=True))
    assert len(upstream.requests) == 3


def test_it_retries_an_upstream_failure_only_when_no_tool_ran(box, routing, upstream):
    chat = connect(box).chat.completions
    upstream.script(error(429, **SOON), error(502, **SOON), "At last.", error(502, **SOON))
    assert chat.create(**COMMAND).choices[0].message.content == "At last."
    routing.script(LAMP_ON, HALF_DONE, LAMP_ON)
    assert chat.create(**COMMAND).choices[0].message.content.startswith("Done: lamp")
    assert (box.runs, len(upstream.requests)) == (RAN_LAMP, 4)


def test_its_retry_after_a_timeout_runs_nothing_twice(box, routing):
    slow = SlowTool(box)

    def release_on_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            slow.release()

    client = connect(box, request=[release_on_retry]).with_options(timeout=1, max_retries=5)
    routing.script(calls("slow"), done())
    assert client.chat.completions.create(**COMMAND).choices[0].message.content == "Done."
    assert box.runs == ["slow {}"]
