"""The guard, cheap misses, and a routing model that is down."""

import json
import math
import re
import time

import pytest
from fake_model import Says, calls, done, error, hang
from harness import ROUTE, text_of, wait_until

from frouter.models.answers import Call, Token
from frouter.proposers.model.grounding import is_stated
from frouter.proposers.model.guard import Opening, judge, read_opening
from frouter.tools.tool import Tool

FAN = {
    "type": "object",
    "properties": {
        "speed": {"enum": ["low", "high"]},
        "place": {"type": "string"},
        "minutes": {"type": "integer"},
    },
    "required": ["speed"],
}
TOOLS = {"run_fan": Tool("run_fan", "Start the fan.", FAN, run=None)}


def judged(message, arguments, unsure, before=""):
    """`unsure` gives the probability of some tokens; the rest are certain."""
    written = f"{before}<tool_call>{json.dumps({'name': 'run_fan', 'arguments': arguments})}</tool_call>"
    tokens = [Token(text, unsure.get(text, 1.0)) for text in re.findall(r"</?\w+>|\w+|\W", written)]
    return judge([Call("run_fan", arguments)], tokens, message, message, TOOLS)


@pytest.mark.parametrize(
    ("message", "unsure", "runs"),
    [
        ("fan on high", {"<tool_call>": 0.96}, True),
        ("fan on high", {"<tool_call>": 0.94}, False),
        ("fan on high", {"run_fan": 0.5}, True),
        ("fan on high", {"run_fan": 0.1}, False),
        ("fan on", {"run_fan": 0.5, "high": 0.3}, False),
        ("fan on high at 7pm", {"<tool_call>": 0.99}, False),
        ("fan on high once I am asleep", {"<tool_call>": 0.99}, False),
        ("how do I put the fan on high", {"<tool_call>": 0.99}, False),
        ("which brand makes quiet ceiling fans worth buying", {"<tool_call>": 0.98}, False),
        ("把风扇开到最大", {"<tool_call>": 0.96}, True),
        ("goodness, this entire building feels like a sauna when I cook", {}, True),
    ],
)
def test_what_lowers_the_confidence(message, unsure, runs):
    assert (judged(message, {"speed": "high"}, unsure).confidence >= 0.95) is runs


@pytest.mark.parametrize("before", ["Sure thing. ", "<think>Sure about it</think>", "\n"])
def test_after_a_preamble_it_is_the_calls_own_opening_that_counts(before):
    assert (
        judged("fan high", {"speed": "high"}, {"Sure": 0.3, "<tool_call>": 0.97}, before).confidence == 0.97
    )


@pytest.mark.parametrize(
    ("message", "optional", "likelihood", "is_kept"),
    [
        ("fan high", {"place": "attic"}, 0.6, False),
        ("fan high", {"minutes": 30}, 0.6, False),
        ("fan high in the attic", {"place": "attic"}, 0.6, True),
        ("fan high in the atic", {"place": "attic"}, 0.6, True),
        ("fan high in the loft", {"place": "attic"}, 0.97, True),
        ("fan high till 7pm", {"place": "19"}, 0.6, True),
        ("fan high upstairs", {"place": "up"}, 0.6, True),
        ("fan high for half an hour", {"minutes": 30}, 0.6, True),
        ("阁楼的风扇开到最大", {"place": "attic"}, 0.97, True),
    ],
)
def test_an_optional_value_goes_only_when_it_is_both_unsaid_and_unlikely(
    message, optional, likelihood, is_kept
):
    judgement = judged(message, {"speed": "high", **optional}, {str(*optional.values()): likelihood})
    assert judgement.confidence == 1
    assert judgement.calls[0].arguments == {"speed": "high", **(optional if is_kept else {})}


def test_an_unlikely_value_that_may_be_a_translation_is_neither_dropped_nor_run():
    judgement = judged("阁楼的风扇开到最大", {"speed": "high", "place": "attic"}, {"attic": 0.6})
    assert judgement.confidence == 0.6


@pytest.mark.parametrize("value", [True, ["a"], {"a": 1}])
def test_words_cannot_tell_about_flags_and_lists(value):
    assert is_stated(value, "anything") is None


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
    assert upstream.requests[0].messages[-1]["content"] == "nice lamp"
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
    assert box.log.count("guard is unavailable") == 1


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
    assert "guard is unavailable" in box.log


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
