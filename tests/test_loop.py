"""The daemon's way through a request: route, run, answer or hand off."""

import json

import pytest
from fake_model import Says, calls, done, error, hang
from harness import ROUTE, text_of

LAMP_ON = calls("lamp", on=True)
RAN_LAMP = ['lamp {"on":true}']


@pytest.mark.parametrize("stream", [False, True])
def test_a_command_runs_its_script_and_is_answered_locally(box, routing, upstream, stream):
    routing.script(LAMP_ON, done("The lamp is on."))
    response = box.start().chat("lamp on", stream=stream)
    assert text_of(response) == "The lamp is on."
    assert response.headers[ROUTE] == "function"
    assert box.runs == RAN_LAMP
    assert upstream.requests == []
    first, second = routing.requests
    assert [message["role"] for message in first.messages] == ["system", "user"]
    assert first.headers["authorization"] == "Bearer routing-secret"
    assert second.messages[-1]["content"] == '{"result":"ok"}'
    assert second.messages[-1]["tool_call_id"] == second.messages[-2]["tool_calls"][0]["id"]


def test_usage_is_the_sum_of_the_routing_calls(box, routing):
    routing.script(LAMP_ON, done())
    usage = box.start().chat("lamp on").json()["usage"]
    assert usage == {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


@pytest.mark.parametrize("stream", [False, True])
def test_no_call_means_upstream(box, upstream, stream):
    response = box.start().chat("why is the sky blue?", stream=stream)
    assert (text_of(response), response.headers[ROUTE]) == ("From upstream.", "upstream")
    (seen,) = upstream.requests
    assert seen.body == {
        "model": "big",
        "messages": [{"role": "user", "content": "why is the sky blue?"}],
        "stream": stream,
    }
    assert seen.headers["authorization"] == "Bearer upstream-secret"


def test_calls_of_one_round_run_in_order(box, routing):
    routing.script(Says(calls=(("clock", {}), ("lamp", {"on": False}))), done())
    box.start().chat("time, then lamp off")
    assert box.runs == ["clock {}", 'lamp {"on":false}']


def test_the_last_rounds_calls_still_run_and_then_it_goes_upstream(box, routing):
    routing.script(LAMP_ON, calls("clock"), calls("lamp", on=False))
    assert box.start(max_tool_rounds=2).chat("busy").headers[ROUTE] == "upstream"
    assert box.runs == [*RAN_LAMP, "clock {}"]
    assert len(routing.requests) == 2


def test_a_timeout_is_retried_once(box, routing):
    routing.script(hang, LAMP_ON, done())
    assert text_of(box.start(routing_timeout_s=0.5).chat("lamp on")) == "Done."


def test_a_second_timeout_goes_upstream(box, routing):
    routing.script(hang, hang, LAMP_ON)
    assert text_of(box.start(routing_timeout_s=0.3).chat("lamp on")) == "From upstream."
    assert (len(routing.requests), box.runs) == (2, [])


def test_another_routing_failure_goes_upstream_without_a_retry(box, routing):
    routing.script(error(500))
    assert text_of(box.start().chat("lamp on")) == "From upstream."
    assert len(routing.requests) == 1


def test_a_missing_upstream_is_a_503_for_a_program_and_says_what_to_set(box):
    response = box.start(routing=None, upstream=None).chat("hello", response_format={"type": "json_object"})
    assert response.status_code == 503
    assert 'Set "upstream"' in response.json()["error"]["message"]


def test_the_check_keeps_the_prompt_and_the_tools(box, routing):
    routing.script(LAMP_ON, "It is on.", "TASK_COMPLETE")
    assert text_of(box.start().chat("lamp on")) == "It is on."
    first, wording, check = (seen.body for seen in routing.requests)
    assert check["messages"][: len(wording["messages"])] == wording["messages"]
    assert (check["tools"], check["tool_choice"]) == (first["tools"], "none")
    assert all(word in check["messages"][-1]["content"] for word in ("TASK_COMPLETE", "TASK_INCOMPLETE"))
    assert check["max_tokens"] > 8


@pytest.mark.parametrize(
    "verdict", ["TASK_INCOMPLETE", "maybe", "TASK_COMPLETE or TASK_INCOMPLETE", error(500)]
)
def test_any_verdict_but_complete_goes_upstream(box, routing, verdict):
    routing.script(LAMP_ON, "It is on.", verdict)
    assert text_of(box.start().chat("lamp on")) == "From upstream."


def test_a_call_in_answer_to_the_check_is_not_run(box, routing):
    routing.script(LAMP_ON, "It is on.", calls("clock"), "TASK_COMPLETE")
    assert text_of(box.start().chat("lamp on")) == "It is on."
    assert box.runs == RAN_LAMP
    assert not {"tools", "tool_choice"} & routing.requests[-1].body.keys()


def test_strict_mode_checks_even_after_an_inline_verdict(box, routing):
    routing.script(LAMP_ON, done("It is on."), "TASK_COMPLETE")
    assert text_of(box.start(fr_completion_check={"mode": "strict"}).chat("lamp on")) == "It is on."
    assert len(routing.requests) == 3


def test_an_inline_incomplete_verdict_goes_upstream_without_a_check(box, routing):
    routing.script(LAMP_ON, "Half done.\nTASK_INCOMPLETE")
    assert text_of(box.start().chat("lamp on and sing")) == "From upstream."
    assert len(routing.requests) == 2


def test_a_failure_goes_back_to_the_model_and_is_incomplete_without_asking(box, routing):
    box.tool("fan", "echo jammed >&2; exit 3")
    routing.script(calls("fan"), done())
    assert text_of(box.start().chat("fan on")) == "From upstream."
    assert json.loads(routing.requests[-1].messages[-1]["content"]) == {
        "error": "Exit status 3.",
        "stderr": "jammed",
    }
    assert len(routing.requests) == 2


def test_a_later_call_can_make_a_failure_good(box, routing):
    routing.script(calls("lamp", on="dim"), LAMP_ON, done())
    assert text_of(box.start().chat("lamp on")) == "Done."
    assert box.runs == RAN_LAMP


def test_with_the_check_off_tools_run_and_the_upstream_words_the_answer(box, routing):
    routing.script(LAMP_ON, "It is on.")
    assert text_of(box.start(fr_completion_check={"enabled": False}).chat("lamp on")) == "From upstream."
    assert (box.runs, len(routing.requests)) == (RAN_LAMP, 2)


def test_always_true_never_calls_the_upstream(box, routing, upstream):
    box.start(fr_completion_check={"always_true": True}, max_tool_rounds=2)
    routing.script("I cannot do that.", LAMP_ON, "It is on.", error(500), LAMP_ON, calls("clock"))
    replies = [text_of(box.chat(said)) for said in ("sing", "lamp on", "model fails", "too many rounds")]
    assert replies == ["I cannot do that.", "It is on.", "", ""]
    assert text_of(box.chat("hello", model="upstream")) == ""
    assert text_of(box.chat("### Task:\n<chat_history></chat_history>")) == ""
    assert upstream.requests == []
    assert "PASS" not in routing.requests[0].messages[0]["content"]
