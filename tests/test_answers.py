"""Reading routing models, however their servers spell things, and sending what they accept."""

import json
import re

import pytest
from fake_model import Says, calls, done, error
from harness import text_of
from scenes import FORGETFUL, HALF_DONE, LAMP_ON, RAN_LAMP, WORDS, streams

from frouter.config import Model
from frouter.models.answers import Call, holds_call_markup, read_completion
from frouter.models.client import BadGeneration, ModelClient, ModelError, Offer
from frouter.net import sse
from frouter.net.watch import Watch

WRITTEN = '{"name":"lamp","arguments":{"on":true}}'
LAMP_CALL = Call("lamp", {"on": True})


def body(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def read(finish="stop", **message):
    return read_completion(body(finish, **message), {"lamp", "clock"})


def answers(**message):
    return lambda wire: wire.send_json(body(**message))


def delta(finish=None, **fields):
    return sse.event({"choices": [{"delta": fields, "finish_reason": finish}]})


def ask(server, parameters=None, **settings):
    client = ModelClient(Model(server.url, "small", **settings))
    try:
        return client.complete([], Offer(), parameters or {}, Watch(20))
    finally:
        client.close()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ({"arguments": '{"on": true}'}, {"on": True}),
        ({"arguments": {"on": True}}, {"on": True}),
        *(({"arguments": empty}, {}) for empty in ("", " ", "null", None)),
        ({}, {}),
        *(({"arguments": broken}, None) for broken in ('{"on":tr', "[1]", '{"on":NaN}', 5)),
    ],
)
def test_arguments_are_always_replayed_as_a_json_object_in_a_string(function, arguments):
    (call,) = read(tool_calls=[{"id": "a", "function": {"name": "lamp", **function}}]).calls
    assert call.arguments == arguments
    assert json.loads(call.wire()["function"]["arguments"]) == (arguments or {})


@pytest.mark.parametrize("finish", ["length", "model_length", "error", "abort", "content_filter"])
def test_a_truncated_call_has_no_arguments_to_run_with(finish):
    assert read(finish, tool_calls=[{"function": {"name": "clock"}}]).calls == (Call("clock", None),)
    assert read(finish, content=WRITTEN).calls == ()


@pytest.mark.parametrize(
    "content",
    [
        WRITTEN,
        WRITTEN.replace("arguments", "parameters"),
        f"<think>easy</think>\n<tool_call>\n{WRITTEN}\n</tool_call>",
        f"[TOOL_REQUEST]{WRITTEN}[END_TOOL_REQUEST]",
        f"[TOOL_CALLS][{WRITTEN}]",
        f"<|python_tag|>{WRITTEN}",
        f'<tools>{{"type":"function","function":{WRITTEN}}}</tools>',
        f"```json\n{WRITTEN}\n```",
    ],
)
def test_an_answer_that_is_one_written_call_is_salvaged(content):
    assert (read(content=content).calls, read(content=content).text) == ((LAMP_CALL,), "")


@pytest.mark.parametrize(
    "content",
    [
        f"You could send {WRITTEN}",
        f"{WRITTEN} would do it",
        f"[{WRITTEN},{WRITTEN}]",
        f"<think><tool_call>{WRITTEN}</tool_call></think>",
        WRITTEN.replace("lamp", "unknown"),
        WRITTEN[:-1],
    ],
)
def test_no_other_text_is_a_call(content):
    assert read(content=content, tool_calls=[]).calls == ()


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": "<think>lamp is lit</think>Done."}, "Done."),
        ({"content": "lamp is lit</think>Done."}, "Done."),
        ({"content": "<think>lamp"}, ""),
        ({"content": "Done.", "reasoning_content": "lit", "reasoning": "lit"}, "Done."),
        ({"content": [{"type": "thinking", "text": "lit"}, {"type": "text", "text": "Done."}]}, "Done."),
    ],
)
def test_thinking_is_dropped(message, text):
    assert read(**message).text == text


def test_a_providers_field_is_echoed_even_when_empty_and_never_invented():
    assert read(content="ok", reasoning=None, refusal=None).wire() == {"role": "assistant", "content": "ok"}
    completion = read(content="ok", reasoning_content="")
    assert (completion.wire()["reasoning_content"], completion.thought) == ("", False)


def test_streams_as_servers_send_them(upstream):
    first, second = (
        {"index": 0, "id": "a", "function": {"name": "clock", "arguments": "{}"}},
        {"index": 0, "id": "b", "function": {"name": "lamp", "arguments": '{"on":true}'}},
    )
    filters = b'data: {"choices":[]}\n\ndata: {"choices":[{"index":0}]}\n\n'
    upstream.script(streams(filters, delta(tool_calls=[first]), delta("stop", tool_calls=[second])))
    assert ask(upstream).calls == (Call("clock", {}), LAMP_CALL)
    upstream.script(streams(delta(tool_calls=[first]), chunked=False))
    assert ask(upstream).calls == (Call("clock", None),)


def test_failures_carry_the_servers_complaint(upstream):
    bad = {"error": {"message": "nope", "code": "tool_use_failed"}}
    for reply, kind in [
        (error(200, "nope"), ModelError),
        (lambda wire: wire.send_json([{"error": {"message": "nope"}}], 400), ModelError),
        (lambda wire: wire.send_json({"object": "error", "message": {"detail": "nope"}}, 422), ModelError),
        (lambda wire: wire.send_json("nope", 503), ModelError),
        (lambda wire: wire.send_json(bad, 400), BadGeneration),
        (streams(WORDS, sse.event(bad)), BadGeneration),
    ]:
        upstream.script(reply)
        with pytest.raises(ModelError, match="nope") as raised:
            ask(upstream)
        assert raised.type is kind


@pytest.mark.parametrize(
    ("extra_body", "limit"),
    [({}, "max_tokens"), ({"max_tokens": None, "max_completion_tokens": 64}, "max_completion_tokens")],
)
def test_a_probe_stays_one_token_under_the_name_that_the_server_takes(upstream, extra_body, limit):
    ask(upstream, {"max_tokens": 1}, extra_body=extra_body)
    assert upstream.requests[0].body == {"model": "small", "messages": [], limit: 1}


def test_odd_calls_run_once_and_are_replayed_in_the_standard_shape(box, routing):
    box.tool("clock")
    box.tool("volume", parameters={"type": "object", "properties": {"value": {"type": "integer"}}})
    clock, volume = {"name": "clock", "arguments": ""}, {"name": "volume", "arguments": {"value": "50"}}
    odd = [{"id": "", "function": clock}, {"id": "a", "function": volume}]
    again = {"id": "a", "function": {"name": "volume", "arguments": '{"value":5}'}}
    routing.script(answers(content=None, tool_calls=[*odd, again]), done())
    assert text_of(box.start().chat("time, volume 50, then 5")) == "Done."
    assert box.runs == ["clock {}", 'volume {"value":50}', 'volume {"value":5}']
    _, _, asked, *results = routing.requests[-1].messages
    ids = [call["id"] for call in asked["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results]
    assert re.fullmatch(r"[A-Za-z0-9]{9} a [A-Za-z0-9]{9}", " ".join(ids))
    assert [call["function"]["arguments"] for call in asked["tool_calls"][:2]] == ["{}", '{"value":50}']


def test_a_call_in_text_or_in_thought_is_never_shown(box, routing):
    box.start(**FORGETFUL)
    routing.script(WRITTEN, done("<think>lit</think>Done."))
    assert (text_of(box.chat("lamp on")), box.runs) == ("Done.", RAN_LAMP)
    thought = answers(
        content=None, tool_calls=[], reasoning="<tool_call><function=clock></function></tool_call>"
    )
    for script in ([f"Sure: {WRITTEN}"], [thought], [calls("clock"), done(f"Next: {WRITTEN}")]):
        routing.script(*script)
        assert text_of(box.chat("do it")) == "From upstream."
    assert box.runs == [*RAN_LAMP, "clock {}"]
    assert "turn its thinking off" in box.log


def test_a_providers_fields_go_back_to_it_alone(box, routing, upstream):
    signed = {**LAMP_CALL.wire(), "extra_content": {"google": {"thought_signature": "private"}}}
    reasoned = Says(calls=LAMP_ON.calls, fields={"reasoning_content": "private"})
    routing.script(reasoned, done(), answers(content=None, tool_calls=[signed]), HALF_DONE)
    box.start(**FORGETFUL).chat("lamp on", "s")
    box.chat("lamp on and sing", "other")
    assert routing.requests[1].messages[2]["reasoning_content"] == "private"
    assert routing.requests[3].messages[2] == {"role": "assistant", "content": None, "tool_calls": [signed]}

    box.configure(routing={"base_url": routing.url, "model": "another"})
    box.reload()
    box.chat("again", "s")
    assert routing.requests[-1].messages[2]["tool_calls"]
    assert not [seen for seen in (routing.requests[-1], *upstream.requests) if b"private" in seen.raw]


def test_requests_are_portable_and_share_their_prefix(box, routing):
    routing.script(LAMP_ON, "It is on.", "TASK_COMPLETE", error(400, "temperature unsupported"))
    box.start().chat("lamp on", seed=1, user="kim")
    box.chat("hello")
    bodies = [seen.body for seen in routing.warm_ups + routing.requests]
    portable = {
        "model",
        "messages",
        "tools",
        "tool_choice",
        "temperature",
        "max_tokens",
        "logprobs",
        "top_logprobs",
        "stream",
    }
    assert {name for sent in bodies for name in sent} <= portable | {"stream_options"}
    assert all(sent.get("stream") for sent in bodies if "stream_options" in sent)
    assert len({json.dumps([sent["messages"][0], sent["tools"]]) for sent in bodies}) == 1
    assert re.search("HTTP 400 temperature unsupported", box.log)


def test_extra_body_and_headers_reach_every_request_to_that_server_only(box, routing, upstream):
    added = {"reasoning_effort": "none", "enable_thinking": False}
    removed = dict.fromkeys(["max_tokens", "temperature", "stream_options"])
    headers = {"api-key": "azure-secret", "authorization": None}
    server = {"base_url": f"{routing.url}?api-version=1", "model": "small", "api_key": "unused"}
    routing.script(LAMP_ON, "It is on.", "TASK_INCOMPLETE")
    box.start(routing=server | {"extra_body": added | removed, "headers": headers}).chat("lamp on")
    assert len(routing.requests) == 3
    for seen in routing.warm_ups + routing.requests:
        assert added.items() <= seen.body.items() and not removed.keys() & seen.body.keys()
        assert (seen.headers["api-key"], seen.headers.get("authorization")) == ("azure-secret", None)
        assert seen.path == "/v1/chat/completions?api-version=1"
    assert upstream.requests[0].body.keys() == {"model", "messages"}
    assert "api-key" not in upstream.requests[0].headers


def test_large_results_are_capped_and_a_cut_prompt_is_noticed(box, routing):
    box.tool("dump", "head -c 80000 /dev/zero | tr '\\0' x")
    routing.script(calls("dump"), done())
    box.start().chat("dump it")
    assert 1000 < len(routing.requests[-1].messages[-1]["content"]) < 10_000
    assert "raise its context length" in box.log


@pytest.mark.parametrize(
    "text",
    [
        '<|tool_call>call:lamp{on:<|"|>yes<|"|>}<tool_call|>',
        "call:lamp{on:true}",
        "<|tool_call_start|>[lamp(on=True)]<|tool_call_end|>",
        "Sure. [lamp(on=True)]",
        "clock()",
        "lamp<arg_key>on</arg_key><arg_value>true</arg_value>",
        "Checking.\n\n<｜DSML｜function_calls",
        '<minimax:tool_call><invoke name="lamp">',
        "<function=lamp>",
        "[TOOL_CALLS]lamp[ARGS]{}",
        "commentary to=functions.lamp json{}",
        "```tool_code\nprint(default_api.lamp())",
    ],
)
def test_call_markup_of_every_family_is_recognised(text):
    assert holds_call_markup(text)


@pytest.mark.parametrize(
    "text", ["It is <5 °C (cold).", "Mail <kim@example.org>.", "Your last call: Kim.", "a | b"]
)
def test_words_are_no_markup(text):
    assert not holds_call_markup(text)


def test_a_drafted_token_has_no_probability():
    weighed = {"token": "a", "logprob": 0, "top_logprobs": [{"token": "a", "logprob": 0}]}
    answer = body(content="ab")
    answer["choices"][0]["logprobs"] = {
        "content": [weighed, {"token": "b", "logprob": 0.0, "top_logprobs": []}]
    }
    assert [token.probability for token in read_completion(answer, ()).tokens] == [1, None]


@pytest.mark.parametrize(
    "complaint",
    [
        "The model produced output that does not match the expected peg-native format",
        "error parsing tool call: raw=",
    ],
)
def test_a_call_that_the_server_could_not_parse_is_a_bad_generation(upstream, complaint):
    upstream.script(error(500, complaint))
    with pytest.raises(BadGeneration):
        ask(upstream)


def test_a_least_token_limit_is_learnt_from_the_providers_own_words(upstream):
    raw = (
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got 1 instead."
    )
    refusal = {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}
    upstream.script(lambda wire: wire.send_json(refusal, 400))
    ask(upstream, {"max_tokens": 1})
    assert [seen.body["max_tokens"] for seen in upstream.requests] == [1, 16]


def test_a_token_limit_that_counts_against_the_context_is_left_out(upstream):
    upstream.script(
        error(400, "This model's maximum context length is 2048 tokens. However, you requested 2124")
    )
    ask(upstream, {"max_tokens": 1024})
    assert [seen.body.get("max_tokens") for seen in upstream.requests] == [1024, None]


@pytest.mark.parametrize(
    ("complaint", "mark"),
    [
        (
            "Function call is missing a thought_signature in functionCall parts.",
            b"skip_thought_signature_validator",
        ),
        (
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            b'"reasoning_content":""',
        ),
    ],
)
def test_a_phrases_call_is_sent_as_a_thinking_model_wants_it(box, routing, complaint, mark):
    box.tool("clock", phrases=["the time"])
    routing.default = lambda wire: done("Late.") if mark in wire.seen.raw else error(400, complaint)
    box.start()
    assert [text_of(box.chat("the time")) for _ in range(2)] == ["Late."] * 2
    assert len(routing.requests) == 3
