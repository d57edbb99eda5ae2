"""The Responses API, embeddings and audio, through the real `openai` package."""

import http.client
import json
import threading

import openai
import pytest
from fake_model import calls, error
from harness import LAMP, ROUTE, assistant, text_of, user, wait_until
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from rig import gated
from scenes import HALF_DONE, LAMP_ON, RAN_LAMP, report_in, streams

from frouter.apis.responses import MAX_CHAIN_BYTES, MAX_CHAIN_ITEMS

SAID = {"type": "output_text", "text": "From upstream.", "annotations": []}
ITEM = {"type": "message", "id": "msg_up", "role": "assistant", "status": "completed", "content": [SAID]}
RESPONSE = {"id": "resp_up", "object": "response", "status": "completed", "error": None, "output": [ITEM]}
CALL = {"type": "function_call", "call_id": "c", "name": "search", "arguments": "{}"}
CALL_OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "lamp on"}
TURN = [user("lamp on"), assistant("Lit.")]


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


CREATED = event("response.created", response=RESPONSE | {"output": []})
DELTA = event("response.output_text.delta", delta="From upstream.")
COMPLETED = event("response.completed", response=RESPONSE | {"instructions": "x" * 40_000})


def helper_stream(item):
    added = event("response.output_item.added", output_index=0, item=item)
    return streams(CREATED, added, event("response.completed", response=RESPONSE | {"output": [item]}))


def responds(wire):
    return (
        wire.send_stream([CREATED, DELTA, COMPLETED])
        if wire.seen.body.get("stream")
        else wire.send_json(RESPONSE)
    )


@pytest.fixture
def box(box, upstream):
    box.tool("lamp", parameters=LAMP, phrases=["lamp {on}"], reply="Lit.")
    box.tool("wipe", phrases=["wipe"], confirm=True, reply="Wiped.")
    box.tool("wifi", phrases=["wifi"], private=True, reply="It is hunter22.")
    upstream.default = responds
    return box


def sdk(box, key="any", **options):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{box.url}/v1", api_key=key, http_client=http, **{"max_retries": 0, **options}
    )


def ask(box, said, key="any", **body):
    return sdk(box, key).responses.create(model="any", input=said, **body)


def test_a_local_answer_is_a_whole_response_or_stream(box, upstream):
    assert ask(box.start(), "lamp on").output_text == "Lit."
    said = [{"role": "developer", "content": "Be brief."}, user([{"type": "input_text", "text": "lamp on"}])]
    with sdk(box).responses.stream(model="any", input=said, instructions="Help.") as stream:
        assert [e.delta for e in stream if e.type == "response.output_text.delta"] == ["Lit."]
        assert stream.get_final_response().output_text == "Lit."
    assert Response.model_validate(box.respond("lamp on").json()).model == "function-router"
    lines = box.respond("lamp on", stream=True).text.splitlines()
    events = [TypeAdapter(ResponseStreamEvent).validate_json(line[5:]) for line in lines[1::3]]
    assert [(f"event: {e.type}", e.sequence_number) for e in events] == list(
        zip(lines[::3], range(9), strict=True)
    )
    assert (box.runs, upstream.requests) == (RAN_LAMP * 4, [])


def test_anything_else_is_relayed_with_our_model_and_key(box, routing, upstream):
    assert ask(box.start(), "why?", store=False).output_text == "From upstream."
    (seen,) = upstream.requests
    assert (seen.path, seen.headers["authorization"]) == ("/v1/responses", "Bearer upstream-secret")
    assert seen.body == {"model": "big", "input": "why?", "store": False}
    assert box.respond("why?", stream=True).content == CREATED + DELTA + COMPLETED
    assert [line["why"] for line in box.request_lines(2)] == ["declined"] * 2


@pytest.mark.parametrize(
    "body",
    [
        {"said": [user("lamp on"), CALL_OUTPUT]},
        {"said": [CALL_OUTPUT], "previous_response_id": "resp_up"},
        {"said": [user([{"type": "input_text", "text": "lamp on"}, {"type": "input_image"}])]},
        {"said": "lamp on", "text": {"format": {"type": "json_schema"}}},
        {"said": "lamp on", "instructions": "You are a title generator."},
        {"said": "lamp on", "tool_choice": "required"},
        {"said": None, "prompt": {"id": "p"}},
    ],
)
def test_only_a_persons_fresh_message_is_routed(box, upstream, body):
    assert text_of(box.start().respond(**body)) == "From upstream."
    sent = {"input" if name == "said" else name: value for name, value in body.items()}
    assert (upstream.requests[0].body, box.runs) == ({"model": "big", **sent}, [])


def test_the_note_and_the_pending_turns_go_along(box, routing, upstream):
    box.start().respond("lamp on", safety_identifier="chat-1")
    routing.script(calls("lamp", on=False), HALF_DONE, HALF_DONE)
    box.respond([user([{"type": "input_text", "text": "lamp off, and a poem"}])], safety_identifier="chat-1")
    *pending, current = upstream.requests[0].body["input"]
    assert (pending, current["content"][1]["type"]) == (TURN, "input_text")
    assert report_in(current["content"][1]["text"])["ran"][0]["arguments"] == {"on": False}


@pytest.mark.parametrize("headers", [{}, {"X-Session-Id": "s"}])
@pytest.mark.parametrize("before", [{}, {"previous_response_id": "resp_up"}])
def test_our_id_continues_the_session_and_never_reaches_the_upstream(box, routing, upstream, before, headers):
    lit = ask(box.start(), "lamp on", extra_headers=headers, **before)
    asked = ask(box.restart(), "wipe", previous_response_id=lit.id, extra_headers=headers)
    wiped = ask(box, "yes", previous_response_id=asked.id, extra_headers=headers)
    assert (wiped.output_text, box.runs) == ("Wiped.", [*RAN_LAMP, "wipe {}"])
    turns = [
        *TURN,
        user("wipe"),
        assistant(asked.output_text),
        user("yes"),
        assistant("Wiped."),
        user("why?"),
    ]
    for _ in ("asked", "regenerated"):
        ask(box, "why?", previous_response_id=wiped.id, extra_headers=headers)
        assert upstream.requests[-1].body == {"model": "big", "input": turns, **before}
    assert "wipe" in [message["content"] for message in routing.requests[0].messages]


def test_our_items_are_resent_without_our_ids(box, upstream):
    (item,) = ask(box.start(), "lamp on").output
    for resent in (item.model_dump(), {"type": "item_reference", "id": item.id}):
        ask(box, [user("lamp on"), resent, user("why?")])
        assert upstream.requests[-1].body["input"] == [*TURN, user("why?")]


def test_an_id_is_its_callers_own_and_can_be_forgotten(box, upstream):
    lit = ask(box.start(api_keys=["key-one", "key-two"]), "lamp on", "key-one")
    unstored = ask(box, "lamp on", "key-one", store=False)
    for key, previous, first in [
        ("key-two", lit, list),
        ("key-one", unstored, list),
        ("key-one", lit, lambda: box.cli("forget", "sessions")),
    ]:
        first()
        with pytest.raises(openai.BadRequestError, match="Send the conversation") as refusal:
            ask(box, "why?", key, previous_response_id=previous.id)
        assert refusal.value.code == "previous_response_not_found"  # At this code, clients resend it all.
    assert upstream.requests == []


def test_a_long_chain_loses_only_its_oldest_local_turns(box, upstream):
    opening = [{"role": "developer", "content": "Be brief."}, CALL_OUTPUT]
    latest = box.start().respond([*opening, user("lamp on")], previous_response_id="resp_up")
    for _ in range(MAX_CHAIN_ITEMS // 2):
        latest = box.respond("lamp on", previous_response_id=latest.json()["id"])
    box.respond("why?", previous_response_id=latest.json()["id"])
    assert upstream.requests[0].body["input"] == [*opening, *TURN * (MAX_CHAIN_ITEMS // 2), user("why?")]


def test_a_history_too_large_to_store_is_refused_and_not_cut(box, upstream):
    lit = ask(box.start(), [{"role": "developer", "content": "x" * MAX_CHAIN_BYTES}, user("lamp on")])
    with pytest.raises(openai.BadRequestError, match="too large"):
        ask(box, "why?", previous_response_id=lit.id)
    reference = {"type": "item_reference", "id": lit.output[0].id}
    with pytest.raises(openai.BadRequestError, match="twice"):
        ask(box, [reference, reference, user("why?")])
    ask(box, [user("lamp on"), reference, user("why?")])
    assert [seen.body["input"] for seen in upstream.requests] == [[*TURN, user("why?")]]


@pytest.mark.parametrize(
    ("asked_after", "yes_after", "runs"),
    [(None, "resp_b", []), ("resp_a", "resp_b", []), ("resp_a", "resp_a", ["wipe {}"])],
)
def test_a_yes_in_the_same_persons_other_chat_runs_nothing(box, asked_after, yes_after, runs):
    ask(box.start(), "wipe", safety_identifier="ann", previous_response_id=asked_after)
    ask(box, "yes", safety_identifier="ann", previous_response_id=yes_after)
    assert box.runs == runs


def test_a_private_turn_is_blanked_in_the_turns_since(box, upstream):
    ask(box.start(), "why?", previous_response_id=ask(box, "wifi").id)
    assert [item["content"] for item in upstream.requests[0].body["input"]] == [
        "[private]",
        "[private]",
        "why?",
    ]


def test_a_private_answer_is_blanked_in_instructions_and_a_tools_output(box, upstream):
    def quoting(text):
        outputs = [
            CALL_OUTPUT | {"output": output} for output in (text, [{"type": "input_text", "text": text}])
        ]
        return {"model": "big", "instructions": f"Help.\n{text}", "input": outputs}

    secret = ask(box.start(), "wifi").output_text
    sdk(box).responses.create(**quoting(secret))
    assert upstream.requests[0].body == quoting("[private]")


def test_the_helpers_work_on_relayed_answers_and_the_clients_own_tools(box, routing, upstream):
    responses = sdk(box.start()).responses
    routing.script(LAMP_ON, HALF_DONE, HALF_DONE)
    upstream.script(helper_stream(CALL), helper_stream(ITEM))
    history, tools = [user("light, and search")], [{"type": "function", "name": "search", "parameters": {}}]
    with responses.stream(model="any", input=history, tools=tools) as stream:
        (call,) = stream.get_final_response().output
    history += [CALL, CALL_OUTPUT | {"call_id": call.call_id}]
    with responses.stream(model="any", input=history, tools=tools) as stream:
        assert stream.get_final_response().output_text == "From upstream."
    first, second = (seen.body for seen in upstream.requests)
    assert report_in(first["input"][0]["content"])["ran"] and box.runs == RAN_LAMP
    assert (second["input"], second["tools"]) == ([*first["input"], CALL, CALL_OUTPUT], tools)

    class Lamp(BaseModel):
        on: bool

    as_json = ITEM | {"content": [SAID | {"text": '{"on": true}'}]}
    upstream.script(lambda wire: wire.send_json(RESPONSE | {"output": [as_json]}))
    assert responses.parse(model="any", input="lamp on", text_format=Lamp).output_parsed == Lamp(on=True)
    assert box.runs == RAN_LAMP


def test_with_no_upstream_a_question_gets_help_and_the_chain_goes_on(box):
    helped = ask(box.start(upstream=None), "why?")
    assert '"lamp on"' in helped.output_text
    asked = ask(box, "wipe", previous_response_id=helped.id)
    assert ask(box, "Yes.", previous_response_id=asked.id).output_text == "Wiped."
    for send in (
        lambda: ask(box, [CALL_OUTPUT]),
        lambda: sdk(box).embeddings.create(model="mini", input="hi"),
    ):
        with pytest.raises(openai.InternalServerError, match='503.*Set "upstream"'):
            send()


def test_the_sdks_retry_runs_nothing_twice(box):
    release = gated(box)
    threading.Timer(1.2, release).start()
    answer = sdk(box.start(), timeout=1, max_retries=9).responses.create(model="any", input="slow")
    assert (answer.output_text, box.runs) == ("Finished.", ["slow {}"])


def test_an_upstream_without_the_api_is_named(box, upstream):
    box.start()
    for reply in (error(404, "File Not Found"), lambda wire: wire.send_json("<html>", 404)):
        upstream.script(reply)
        with pytest.raises(openai.NotFoundError, match="does not seem to have /responses"):
            ask(box, "why?")
    upstream.script(
        lambda wire: wire.send_json({"error": {"message": "No such model.", "code": "model_not_found"}}, 404)
    )
    assert box.respond("why?").json()["error"]["message"] == "No such model."
    assert [line["why"] for line in box.request_lines(3)] == ["upstream-failed"] * 2 + ["upstream-error"]


def test_a_cut_stream_raises_and_a_failed_one_is_logged(box, upstream):
    failed = event("response.failed", response=RESPONSE | {"error": {"message": "upstream-secret is wrong"}})
    upstream.script(streams(CREATED, DELTA, COMPLETED[:999]), streams(CREATED, failed))
    with pytest.raises(openai.APIError, match="stream ended"):
        list(ask(box.start(), "why?", stream=True))
    assert list(ask(box, "why?", stream=True))[-1].response.error.message == "[redacted] is wrong"
    assert [line["why"] for line in box.request_lines(2)] == ["upstream-cut", "upstream-error"]


def test_a_listed_model_reaches_the_upstream_and_commands_work_under_it(box, upstream):
    client = sdk(box.start(upstream_models=["org/huge"]))
    assert [model.id for model in client.models.list()] == ["function-router", "upstream", "org/huge"]
    assert client.models.retrieve("org/huge").id == "org/huge"
    assert text_of(box.chat("lamp on", model="org/huge")) == "Lit."
    for send, model in [
        (box.chat, "org/huge"),
        (box.respond, "org/huge"),
        (box.chat, "other"),
        (box.chat, []),
    ]:
        send("why?", model=model)
    assert [seen.body["model"] for seen in upstream.requests] == ["org/huge", "org/huge", "big", "big"]


# The SDK has deprecated translations, which older clients still call.
@pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning:test_responses")
def test_embeddings_and_audio_are_relayed_unchanged(box, upstream):
    client, sound = sdk(box.start()), bytes(range(256)) * 999

    def speaks(wire):
        wire.send_head(200, {"Content-Type": "audio/mpeg", "Content-Length": len(sound)})
        wire.wfile.write(sound)

    heard = [lambda wire: wire.send_json({"text": "Hello."})] * 2
    upstream.script(lambda wire: wire.send_json({"data": [{"embedding": [0.5]}]}), *heard, speaks)
    assert client.embeddings.create(model="mini", input="hi").data[0].embedding == [0.5]
    for api in (client.audio.transcriptions, client.audio.translations):
        assert api.create(model="ear", file=("a.wav", sound)).text == "Hello."
    assert client.audio.speech.create(model="mouth", voice="alloy", input="hi").content == sound
    embedding, upload, *_ = upstream.requests
    assert (embedding.path, embedding.body["model"]) == ("/v1/embeddings", "mini")
    assert (
        sound in upload.raw
        and upload.headers["content-type"].partition("boundary=")[2].encode() in upload.raw
    )
    assert {seen.headers["authorization"] for seen in upstream.requests} == {"Bearer upstream-secret"}
    assert [line["why"] for line in box.request_lines(4)] == ["embeddings", "audio", "audio", "audio"]


def test_audio_is_not_held_back(box, upstream):
    arrived = threading.Event()

    def pieces():
        yield b"first"
        arrived.wait(20)
        yield b"second"

    upstream.script(lambda wire: wire.send_stream(pieces()))
    connection = http.client.HTTPConnection("127.0.0.1", box.start().port, timeout=20)
    connection.request("POST", "/v1/audio/speech", b"{}")
    response = connection.getresponse()
    assert (response.read(5), response.headers[ROUTE]) == (b"first", "upstream")
    arrived.set()
    assert response.read() == b"second"


def test_the_rest_of_the_upstream_stays_closed_and_its_key_hidden(box, upstream):
    box.start(api_keys=["key-one"])
    assert box.post("/v1/embeddings", {}).status_code == 401
    box.http.headers["Authorization"] = "Bearer key-one"
    for path in (
        "files",
        "batches",
        "fine_tuning/jobs",
        "audio/voices",
        "embeddings/%2e%2e%2ffiles",
        "responses/resp_up",
    ):
        assert box.post(f"/v1/{path}", {}).status_code == 404
    assert (box.get("/v1/embeddings").status_code, upstream.requests) == (405, [])
    upstream.script(error(401, "upstream-secret is wrong"))
    assert box.post("/v1/embeddings?x=1", {}).json()["error"]["message"] == "[redacted] is wrong"
    upstream.stop()
    assert box.post("/v1/embeddings", {}).status_code == 502
    wait_until(lambda: "route=upstream why=upstream-failed" in box.log)
