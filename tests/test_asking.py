"""Asking the routing model: cheap misses, odd servers, a queue and an outage."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_model import Says, calls, done, error, hang
from harness import ROUTE, Client, text_of, wait_until

from frouter.models.answers import Token
from frouter.models.client import ModelError
from frouter.proposers.model.confidence import Opening, read_opening
from frouter.proposers.model.health import STRIKES, Health


@pytest.mark.parametrize(
    ("text", "opening"),
    [
        ("PASS", "DECLINE"),
        ("P", "DECLINE"),
        ("<", "CALL"),
        ('{"', "CALL"),
        ("<think>", "THINKING"),
        ("Sure", "WORDS"),
    ],
)
def test_reading_the_first_token(text, opening):
    assert read_opening(Token(text, 1)) is Opening[opening]


def lamp_on(sure, text=""):
    return Says(text, calls=(("lamp", {"on": True}),), sure=sure)


@pytest.fixture
def reporting(routing):
    routing.logprobs = True
    return routing


def test_a_confident_call_is_probed_and_then_run(box, reporting):
    reporting.script(lamp_on(0.97), done())
    assert text_of(box.start().chat("lamp on")) == "Done."
    assert [seen.is_probe for seen in reporting.requests] == [True, False, False]
    assert not any(seen.body.get("stream") for seen in reporting.requests)


@pytest.mark.parametrize(("reply", "why"), [(lamp_on(0.9), "doubtful"), ("PASS", "declined")])
def test_a_miss_costs_one_token(box, reporting, upstream, reply, why):
    reporting.script(reply)
    assert text_of(box.start().chat("nice lamp")) == "From upstream."
    assert [seen.body["max_tokens"] for seen in reporting.requests] == [1]
    said, _, note = upstream.requests[0].messages[-1]["content"].partition("\n\n")
    assert (said, "Nothing ran" in note) == ("nice lamp", why == "doubtful")
    assert (box.runs, box.request_lines(1)[0]["why"]) == ([], why)


@pytest.mark.parametrize(("threshold", "runs"), [(0, 1), (0.6, 1), (0.8, 0)])
def test_the_threshold_is_a_setting(box, reporting, threshold, runs):
    reporting.script(lamp_on(0.7), done())
    box.start(routing_confidence=threshold).chat("lamp on")
    assert len(box.runs) == runs
    assert any("logprobs" in seen.body for seen in reporting.warm_ups + reporting.requests) is bool(threshold)


def test_a_later_round_is_guarded_too_and_the_upstream_hears_what_did_not_run(box, reporting, upstream):
    reporting.script(calls("clock"), lamp_on(0.5))
    box.start().chat("the time")
    assert box.runs == ["clock {}"]
    assert '"not_run":[{"tool":"lamp"' in upstream.requests[0].messages[-1]["content"]


def test_nothing_runs_unguarded_before_the_warm_up_has_answered(box, reporting):
    reporting.warm_up_reply = hang
    reporting.script(lamp_on(0.5))
    assert text_of(box.start(wait_for_model=False).chat("nice lamp")) == "From upstream."
    assert box.runs == []


@pytest.mark.parametrize("refuses", [False, True])
def test_without_logprobs_a_call_runs_unprobed_and_the_log_says_so_once(box, routing, refuses):
    if refuses:
        routing.warm_up_reply = lambda wire: error(400) if "logprobs" in wire.seen.body else calls("any")
    routing.script(lamp_on(0.1), done(), lamp_on(0.1), done())
    box.start().chat("one")
    box.chat("two")
    assert len(box.runs) == 2
    assert not any(seen.is_probe or "logprobs" in seen.body for seen in routing.requests)
    assert box.log.count("by words alone") == 1


def test_a_server_that_swallows_the_first_token_is_still_guarded(box, reporting):
    def send_nothing(wire):
        wire.send_json({"choices": [{"message": {"content": ""}, "finish_reason": "length"}]})

    reporting.warm_up_reply = lambda wire: send_nothing if wire.seen.is_probe else "Okay, so"
    reporting.default = lambda wire: send_nothing if wire.seen.is_probe else lamp_on(0.5)
    assert text_of(box.start().chat("nice lamp")) == "From upstream."
    assert (box.runs, box.request_lines(1)[0]["why"]) == ([], "doubtful")


def test_a_server_that_reports_only_for_words_is_found_out(box, reporting):
    def without_logprobs(wire):
        reporting.logprobs = False
        return lamp_on(0.1)

    reporting.warm_up_reply = "Hello"
    reporting.script(without_logprobs, done())
    assert text_of(box.start().chat("lamp on")) == "Done."
    assert "by words alone" in box.log


@pytest.mark.parametrize("logprobs", [False, True])
def test_an_essay_is_hung_up_on(box, routing, logprobs):
    def essay(wire):
        if wire.seen.is_probe:
            return "Well"
        wire.send_head(200, {"Content-Type": "text/event-stream", "Connection": "close"})
        wire.wfile.write(b'data: {"choices":[{"delta":{"content":"Well, you see "}}]}\n\n' * 20)
        return hang

    routing.logprobs = logprobs
    routing.script(essay)
    assert text_of(box.start().chat("explain tides")) == "From upstream."
    assert routing.hung_up.wait(10)
    assert box.request_lines(1)[0]["why"] == "declined"


@pytest.mark.parametrize("logprobs", [False, True])
@pytest.mark.parametrize("before", ["Sure, switching it on now.", "<think>" + "hmm " * 200 + "</think>"])
def test_a_call_after_a_preamble_or_thinking_is_not_lost(box, routing, logprobs, before):
    routing.logprobs = logprobs
    routing.default = lambda wire: done() if wire.seen.messages[-1]["role"] == "tool" else lamp_on(1, before)
    assert text_of(box.start().chat("lamp on")) == "Done."
    assert len(box.runs) == 1


def test_words_in_the_place_of_a_call_that_was_weighed_are_a_decline(box, reporting):
    def chooses_words(wire):
        first = {
            "token": "The",
            "logprob": math.log(0.7),
            "top_logprobs": [{"token": "<", "logprob": math.log(0.2)}],
        }
        wire.send_json({"choices": [{"message": {"content": "The"}, "logprobs": {"content": [first]}}]})

    reporting.default = chooses_words
    assert text_of(box.start().chat("explain tides")) == "From upstream."
    assert len(reporting.requests) == 1


def test_a_model_that_is_down_is_skipped_until_a_probe_succeeds(box, routing):
    box.start(routing_timeout_s=0.2)
    routing.default = routing.warm_up_reply = hang
    for _ in range(4):
        assert text_of(box.chat("lamp on")) == "From upstream."
    assert len(routing.requests) == 3
    assert box.get("/ready").status_code == 503
    routing.warm_up_reply = calls("any")
    routing.script(calls("clock"), done())
    wait_until(lambda: box.get("/ready").ok)
    assert box.chat("the time").headers[ROUTE] == "function"


def test_bad_generations_are_no_outage(box, routing):
    bad = {"error": {"code": "tool_use_failed", "message": "could not parse a call for tulips"}}
    routing.default = lambda wire: wire.send_json(bad, 400)
    box.start()
    for _ in range(5):
        box.chat("water the tulips")
    assert len(routing.requests) == 5
    assert "could not parse" in box.log and "tulips" not in box.log


def test_one_call_without_logprobs_does_not_turn_the_guard_off(box, reporting):
    box.start()
    for reporting.logprobs in (False, True):
        reporting.default = lamp_on(0.5)
        box.chat("nice lamp")
    assert box.runs == []


def test_a_route_learnt_without_the_guard_is_not_replayed_under_it(box, routing):
    routing.script(lamp_on(0.5), done())
    box.start().chat("nice lamp")
    routing.logprobs = True
    assert box.restart().chat("nice lamp").headers[ROUTE] == "upstream"
    assert len(box.runs) == 1


def test_a_server_that_cannot_parse_one_token_of_a_call_still_routes(box, reporting):
    def unparsed_probes(wire):
        if wire.seen.is_probe:
            return error(500, "Failed to parse input at pos 0: <")
        return done() if wire.seen.messages[-1]["role"] == "tool" else lamp_on(1)

    reporting.default = reporting.warm_up_reply = unparsed_probes
    box.start()
    assert [text_of(box.chat(said)) for said in ("one", "two")] == ["Done.", "Done."]


def test_a_server_that_refuses_stream_options_is_not_sent_them_again(box, routing):
    routing.script(error(422, "stream_options: extra inputs are not permitted"), calls("clock"), done())
    assert text_of(box.start().chat("the time")) == "Done."
    box.chat("hello")
    assert ["stream_options" in seen.body for seen in routing.requests] == [True, False, False, False]


def test_a_check_that_was_all_thinking_is_given_more_tokens(box, routing):
    routing.script(calls("clock"), "It is late.", Says("<think>well", finish="length"), "TASK_COMPLETE")
    assert text_of(box.start().chat("the time")) == "It is late."
    assert [seen.body["max_tokens"] for seen in routing.requests[-2:]] == [16, 1024]


def test_the_decline_word_is_never_an_answer(box, routing):
    routing.script(calls("clock"), done("PASS"))
    assert text_of(box.start().chat("the time")) == "From upstream."


def test_an_error_behind_a_keep_alive_comment_still_tells_what_ran(box, routing, upstream):
    def events():
        yield b": wait\n\n"
        time.sleep(0.05)
        yield b'data: {"error":{"message":"busy"}}\n\n'

    routing.script(calls("clock"), "Half.\nTASK_INCOMPLETE")
    upstream.script(lambda wire: wire.send_stream(events()))
    assert "Done: clock({})" in text_of(box.start().chat("the time", stream=True))


def test_a_shy_model_is_judged_by_what_is_usual_for_it_unless_the_threshold_is_set(box, reporting):
    reporting.warm_up_reply = lamp_on(0.8)
    reporting.script(lamp_on(0.6), done())
    reporting.default = lamp_on(0.1)
    assert [text_of(box.start().chat("lamp on")), text_of(box.chat("nice lamp"))] == [
        "Done.",
        "From upstream.",
    ]
    reporting.default = lamp_on(0.6)
    box.configure(routing_confidence=0.7)
    assert text_of(box.restart().chat("lamp on")) == "From upstream."


@pytest.mark.parametrize(("threshold", "runs"), [(None, 0), (0, 1)])
def test_words_stop_a_call_without_logprobs_unless_the_guard_is_off(box, routing, threshold, runs):
    routing.script(lamp_on(1), done())
    box.start(routing_confidence=threshold).chat("don't turn the lamp on")
    assert len(box.runs) == runs


def test_one_refusal_at_the_warm_up_does_not_turn_the_guard_off(box, reporting):
    reporting.warm_up_reply = lambda _: error(400) if len(reporting.warm_ups) == 1 else calls("any")
    reporting.default = lamp_on(0.5)
    box.start().chat("nice lamp")
    assert box.runs == []


def test_an_unguarded_route_is_not_replayed_before_the_warm_up_has_answered(box, routing):
    routing.script(lamp_on(0.5), done())
    box.start().chat("nice lamp")
    box.stop()
    routing.warm_up_reply = hang
    assert box.launch(wait_for_model=False).chat("nice lamp").headers[ROUTE] == "upstream"


def test_blank_optional_arguments_are_left_out(box, routing):
    text = {"type": "string"}
    box.tool(
        "heat", parameters={"properties": dict.fromkeys(["area", "name", "note"], text), "required": ["note"]}
    )
    routing.script(calls("heat", area="study", name="", note=""), done())
    box.start().chat("heat the study")
    assert box.runs == ['heat {"area":"study","note":""}']


@pytest.mark.parametrize(("names", "limits"), [(["clock"] * 3, 1), (["lamp", "clock"], 2)])
def test_a_call_gets_few_tokens_and_more_only_if_it_does_not_repeat_itself(box, reporting, names, limits):
    def fills_its_limit(wire):
        if wire.seen.is_probe or wire.seen.body["max_tokens"] > 200:
            return done() if wire.seen.messages[-1]["role"] == "tool" else calls("clock")
        return Says("so " * 200, calls=tuple((name, {}) for name in names), finish="length")

    reporting.default = fills_its_limit
    box.start().chat("the time")
    first_round = [seen for seen in reporting.requests if len(seen.messages) == 2 and not seen.is_probe]
    assert (len(first_round), len(box.runs)) == (limits, 1)


def test_schemas_are_shown_without_what_servers_refuse_and_are_still_enforced(box, routing):
    word = {"type": "string", "pattern": "^[a-z]+$", "maxLength": 4096}
    box.tool("find", parameters={"type": "object", "anyOf": [{"properties": {"pattern": word}}]})
    routing.script(calls("find", pattern="123"))
    box.start(builtin_tools={"enabled": False}).chat("find 123")
    shown = routing.requests[0].body["tools"][0]["function"]["parameters"]
    assert (shown, box.runs) == ({"type": "object", "properties": {"pattern": {"type": "string"}}}, [])


def test_a_tool_that_the_server_refuses_is_named_and_left_out(box, routing):
    def strict(reply):
        return lambda wire: error(400, "bad schema") if b"oddity" in wire.seen.raw else reply

    box.tool("clock")
    box.tool("odd", parameters={"properties": {"oddity": {}}})
    routing.warm_up_reply = strict(calls("any"))
    routing.script(strict(calls("clock")), strict(done()))
    assert text_of(box.start().chat("the time")) == "Done."
    assert "refuses the tool odd" in box.log
    routing.script(calls("get_weather", city="Paris"))
    assert "refuses the tool odd" in box.cli("check").stdout


@pytest.mark.parametrize("has_second_opinion", [False, True])
def test_a_queue_is_no_outage_and_loses_no_command(box, routing, upstream, has_second_opinion):
    slot = threading.Lock()

    def obeys(wire):
        return done() if wire.seen.messages[-1]["role"] == "tool" else calls("clock")

    def one_at_a_time(wire):
        with slot:
            time.sleep(0.2)
        return obeys

    routing.default, upstream.default = one_at_a_time, obeys
    box.start(routing_timeout_s=1, second_opinion={"enabled": has_second_opinion})
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda n: Client(box.url).chat(f"the time {n}", f"s{n}"), range(10)))
    assert ([text_of(answer) for answer in answers], len(box.runs)) == (["Done."] * 10, 10)
    assert bool(upstream.requests) is has_second_opinion
    assert "skipping it" not in box.log


def test_without_a_thread_to_probe_with_the_model_is_not_given_up(monkeypatch):
    def no_thread(_):
        raise RuntimeError("can't start new thread")

    health = Health(lambda _: None, 1, print)
    with monkeypatch.context() as patched:
        patched.setattr(threading.Thread, "start", no_thread)
        health.start()
        for _ in range(STRIKES):
            health.record(ModelError("refused"), time.monotonic())
        assert (health.is_down, health.is_ready) == (False, False)
    wait_until(lambda: health.is_ready)
