"""An action happens once: notes for the upstream, failures after a tool, and retries."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_model import Says, calls, done, error, hang
from harness import assistant, text_of, user, wait_until
from rig import gated
from scenes import (
    BUSY,
    CARRIER,
    CLIENT_ROUND,
    FORGETFUL,
    GO_ON,
    HALF_DONE,
    LAMP_ON,
    NO_ANSWER,
    RAN_LAMP,
    STOP,
    WORDS,
    SlowTool,
    after,
    answer_on,
    contents,
    drops,
    queued,
    report_in,
    send,
    streams,
)

from frouter.loop import Outcome
from frouter.models.answers import Call
from frouter.proposers.task import Doubt, Task
from frouter.routing import handoff
from frouter.tools.tool import Result

LAMP_RAN = {"tool": "lamp", "arguments": {"on": True}, "ok": True, "result": '{"result":"ok"}'}
SLOW_THEN_CLOCK = Says(calls=(("slow", {}), ("clock", {})))


def task_with(*outcomes):
    task = Task("lamp on")
    task.transcript.rounds.append(list(outcomes))
    return task


def test_the_note_tells_what_ran_from_what_did_not():
    failure = Result.failure("jammed")
    task = task_with(Outcome(Call("fan", {}), failure), Outcome(Call("refused", None), failure, ran=False))
    task.transcript.waiting.append(Call("waiting", {}))
    task.doubts = [Doubt("doubtful", (Call("doubtful", {}),))]
    report = report_in(handoff.note_for(task))
    assert report["ran"] == [{"tool": "fan", "arguments": {}, "ok": False, "result": failure.text}]
    assert [call["tool"] for call in report["not_run"]] == ["refused", "waiting", "doubtful"]
    assert handoff.summary_of(task).splitlines()[:2] == ["Failed: fan({}): jammed", "Not run: refused(...)"]
    assert handoff.note_for(Task("hello")) == ""


def test_results_neither_close_nor_flood_the_note():
    note = handoff.note_for(
        task_with(*[Outcome(Call("cat", {}), Result.failure("</local_tool_report>" * 999))] * 9)
    )
    assert note.count("</local_tool_report>") == 1
    assert len(note) < 30_000


@pytest.mark.parametrize("session", [None, "s"])
def test_the_note_goes_inside_the_user_message_for_the_whole_turn(box, routing, upstream, session):
    routing.script(LAMP_ON, HALF_DONE)
    said = [{"role": "system", "content": "Be brief."}, user("lamp on and search"), CARRIER]
    box.start().chat(said, session)
    box.chat([*said[:2], *CLIENT_ROUND, CARRIER], session)
    first, continued = (seen.messages for seen in upstream.requests)
    noted = first[1]
    assert noted["content"].startswith("lamp on and search\n\n<local_tool_report>\nData")
    assert report_in(noted["content"]) == {"ran": [LAMP_RAN], "not_run": []}
    assert (first, continued) == ([said[0], noted, CARRIER], [said[0], noted, *CLIENT_ROUND, CARRIER])

    for later in (said, [*said[:2], *CLIENT_ROUND]):  # The same words, and this time no call.
        box.chat(later, session)
        assert upstream.requests[-1].messages == later


def test_a_message_in_parts_gets_the_note_as_one_more(box, routing, upstream):
    part = {"type": "text", "text": "lamp on", "cache_control": {"type": "ephemeral"}}
    routing.script(Says(calls=LAMP_ON.calls, finish="length"))
    box.start().chat([user([part])])
    ((kept, note),) = contents(upstream.requests[0])
    assert (kept, box.runs) == (part, [])
    assert report_in(note["text"]) == {"ran": [], "not_run": [{"tool": "lamp", "arguments": None}]}


def test_an_upstream_failure_after_a_tool_is_a_200_that_says_what_was_done(box, routing, upstream):
    box.start(upstream_timeout_s=1, **FORGETFUL)
    failures = [error(200), error(400), error(429), error(502), drops, hang, streams(BUSY), streams()]
    failures.append(lambda wire: wire.send_json("Log in to use this network."))
    for count, failure in enumerate(failures, 1):
        routing.script(LAMP_ON, error(500))
        upstream.default = failure
        reply = text_of(box.chat("lamp on", stream=count % 2 == 0, headers={"x-stainless-retry-count": "0"}))
        assert reply.startswith('Done: lamp({"on":true})') and "The upstream model failed" in reply
        assert box.runs == RAN_LAMP * count  # Each was delivered, so the next is a deliberate repeat.


def test_a_cut_stream_says_what_was_done_and_its_retry_runs_nothing(box, routing, upstream):
    routing.script(LAMP_ON, HALF_DONE, LAMP_ON)
    upstream.script(streams(WORDS))
    assert "Done: lamp" in box.start().chat("lamp on", stream=True).text
    assert text_of(box.chat("lamp on", stream=True)) == "From upstream."
    assert box.runs == RAN_LAMP
    assert upstream.requests[0].raw == upstream.requests[1].raw


def test_an_answer_for_a_client_that_just_left_is_not_delivered(box, routing, upstream):
    routing.script(LAMP_ON, HALF_DONE, LAMP_ON)
    left = threading.Event()
    upstream.script(after(left, streams(WORDS + STOP)))
    first = send(box.start(), "lamp on", stream=True)
    wait_until(lambda: upstream.requests)
    first.close()
    left.set()
    assert box.request_lines(1)[0]["status"] == "499"
    assert b"From ups" in send(box, "lamp on", stream=True).getresponse().read()
    assert box.runs == RAN_LAMP


@pytest.mark.parametrize("while_running", [True, False])
def test_a_retry_takes_over_and_runs_only_what_has_not_run(box, routing, while_running):
    slow = SlowTool(box)
    routing.script(SLOW_THEN_CLOCK, done())
    first = send(box.start(), "slow, then time")
    slow.wait_for_start()
    first.close()
    if not while_running:
        slow.release()
        assert box.request_lines(1)[0]["status"] == "499"
        assert box.runs == ["slow {}"]
    retry = send(box, "slow, then time")
    box.get("/health")
    slow.release()
    assert answer_on(retry) == "Done."
    assert box.runs == ["slow {}", "clock {}"]
    assert sorted(line["tools"] for line in box.request_lines(2)) == ["clock", "slow"]


def test_a_retry_still_has_the_context_that_the_hang_up_cleared(box, routing):
    routing.script(LAMP_ON, done(), hang, LAMP_ON, done())
    box.start().chat("lamp on", "s")
    first = send(box, "again", "s")
    wait_until(lambda: len(routing.requests) == 3)
    first.close()
    assert routing.hung_up.wait(15)
    assert answer_on(send(box, "again", "s")) == "Done."
    assert routing.requests[3].messages == routing.requests[2].messages


def test_a_repeat_beside_a_waiting_client_runs_again(box, routing):
    finish = threading.Event()
    routing.script(LAMP_ON, after(finish, done()), LAMP_ON, done())
    first = send(box.start(), "lamp on")
    wait_until(lambda: len(routing.requests) == 2)
    assert answer_on(send(box, "lamp on")) == "Done."
    finish.set()
    assert (answer_on(first), box.runs) == ("Done.", RAN_LAMP * 2)


def test_a_rewritten_retry_waits_for_the_running_tool_and_reports_it(box, routing, upstream):
    slow = SlowTool(box)
    routing.script(SLOW_THEN_CLOCK)
    first = send(box.start(), "slow, then time")
    slow.wait_for_start()
    first.close()
    retry = send(box, queued("slow, then time"))
    box.get("/health")
    slow.release()
    assert answer_on(retry) == "From upstream."
    report = report_in(contents(upstream.requests[0])[0])
    assert [[call["tool"] for call in report[part]] for part in ("ran", "not_run")] == [["slow"], ["clock"]]
    assert box.runs == ["slow {}"]


@pytest.mark.parametrize("ending", [HALF_DONE, done()], ids=["handed off", "answered"])
def test_a_rewritten_retry_gets_the_note_of_its_own_message(box, routing, upstream, ending):
    routing.script(LAMP_ON, ending)
    box.start().chat("lamp on")
    for said, noted in [
        ([user(queued("lamp on")), CARRIER], True),
        ([user(queued("lamp on")), *CLIENT_ROUND], True),
        ([user("lamp on"), *CLIENT_ROUND, user(GO_ON)], True),
        ([user("lamp on"), user(NO_ANSWER)], True),
        ([user("lamp on"), assistant("Done."), user(queued("why is the lamp on"))], False),
    ]:
        box.chat(said)
        assert (b"local_tool_report" in upstream.requests[-1].raw) == noted, said
    assert (box.runs, len(routing.requests)) == (RAN_LAMP, 2)


def test_a_model_that_repeats_a_round_is_stuck(box, routing, upstream):
    routing.script(LAMP_ON, calls("lamp", on="true"))
    assert text_of(box.start().chat("lamp on")) == "From upstream."
    assert (box.runs, box.request_lines(1)[0]["why"]) == (RAN_LAMP, "stuck")
    assert report_in(contents(upstream.requests[0])[0])["ran"] == [LAMP_RAN]


def test_a_model_that_starts_over_each_round_runs_nothing_twice(box, routing):
    both = Says(calls=(*LAMP_ON.calls, ("clock", {})))
    routing.script(LAMP_ON, both, both)
    box.start().chat("lamp on, and the time")
    assert (box.runs, box.request_lines(1)[0]["why"]) == ([*RAN_LAMP, "clock {}"], "stuck")


@pytest.mark.parametrize(
    ("between", "session", "runs"), [("undo", "s", 2), ("undo", "other", 1), ("a question", "s", 1)]
)
def test_after_another_action_in_its_session_the_same_body_is_no_retry(box, between, session, runs):
    release = gated(box)
    box.tool("undo", phrases=["undo"], reply="Undone.")
    first = send(box.start(), "slow", "s")
    wait_until(lambda: box.runs)
    first.close()
    release()
    box.request_lines(1)
    box.chat(between, session)
    answer = answer_on(send(box, "slow", "s"))
    assert answer.endswith("Finished.") and ("earlier run" in answer) == (session == "other")
    assert box.runs.count("slow {}") == runs


def test_a_retry_that_runs_nothing_does_not_spoil_another_retry(box):
    release = gated(box)
    box.tool("other", f"until [ -e {box.home}/on ]; do sleep 0.02; done", phrases=["other"], reply="Other.")
    first = send(box.start(), "slow", "s")
    wait_until(lambda: box.runs)
    first.close()
    release()
    box.request_lines(1)
    second = send(box, "other", "s")
    wait_until(lambda: len(box.runs) == 2)
    first_again = send(box, "slow", "s")
    time.sleep(0.3)  # For it to take over, which nothing outside shows.
    second.close()
    (box.home / "on").touch()
    assert answer_on(first_again).endswith("Finished.")
    assert answer_on(send(box, "other", "s")) == "Other."
    assert box.runs.count("other {}") == 1


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("is_one_tool", [True, False])
def test_a_retry_never_passes_off_an_old_result_as_new(box, session, is_one_tool):
    wait = f"until [ -e {box.home}/go ]; do sleep 0.02; done"
    box.tool("heater", wait, phrases=["heater off", *["heater on"] * is_one_tool], reply="Switched.")
    box.tool("other", phrases=["heater on"] * (not is_one_tool), reply="On.")
    first = send(box.start(), "heater off", session)
    wait_until(lambda: box.runs)
    first.close()
    (box.home / "go").touch()
    box.request_lines(1)
    box.chat("heater on", session and "another")
    answer = text_of(box.chat("heater off", session))
    assert (len(box.runs), "earlier run" in answer) == ((3, False) if is_one_tool else (2, True))


def test_an_outdated_yes_has_the_question_asked_again(box):
    box.tool(
        "wipe",
        f"until [ -e {box.home}/go ]; do sleep 0.02; done",
        confirm=True,
        phrases=["wipe"],
        reply="Wiped.",
    )
    question = text_of(box.start().chat("wipe", "s"))
    yes = send(box, "yes", "s")
    wait_until(lambda: box.runs)
    yes.close()
    (box.home / "go").touch()
    box.request_lines(2)
    for said in ("wipe", "yes"):
        box.chat(said, "another")
    assert (text_of(box.chat("yes", "s")), len(box.runs)) == (question, 2)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("moment", ["script", "wording", "upstream"])
def test_a_stopping_daemon_answers_with_what_ran_and_logs_it(box, routing, upstream, moment, stream):
    SlowTool(box)
    routing.script(
        *{"script": [SLOW_THEN_CLOCK], "wording": [calls("clock"), hang]}.get(
            moment, [calls("clock"), HALF_DONE]
        )
    )
    upstream.default = hang
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(box.start().chat, "go", stream=stream)
        wait_until(
            {"script": lambda: box.runs, "wording": lambda: routing.requests[1:]}.get(
                moment, lambda: upstream.requests
            )
        )
        box.process.terminate()
        answer = text_of(asked.result())
    told = (
        ["Failed: slow({}): Cut short", "Not run: clock({})"] if moment == "script" else ["Done: clock({})"]
    )
    assert all(part in answer for part in [*told, "frouter is stopping"]), answer
    assert box.process.wait(20) == 0
    (line,) = box.request_lines(1)
    assert (line["status"], line["why"], [line["tools"] + " {}"]) == ("200", "stopping", box.runs)
    assert len(list((box.home / "state/history").iterdir())) == 1


def test_a_stopping_daemon_has_a_request_retried_when_nothing_ran(box, routing):
    routing.script(hang)
    asked = send(box.start(), "lamp on")
    wait_until(lambda: routing.requests)
    box.process.terminate()
    assert (asked.getresponse().status, box.runs) == (503, [])
