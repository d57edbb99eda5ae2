"""A session's context and pending turns, and who may see them."""

import http.client
import json
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from fake_model import calls, done, error, hang
from harness import LAMP, assistant, text_of, user, wait_until
from rig import patched
from scenes import (
    CARRIER,
    CLIENT_ROUND,
    FORGETFUL,
    HALF_DONE,
    LAMP_ON,
    STAMP,
    TITLE_JOB,
    SlowTool,
    after,
    answer_on,
    contents,
    send,
)

from frouter.state import sessions

TURN = [user("lamp on"), assistant("Done.")]


def command(box, said="lamp on", session="s", **options):
    box.routing.script(LAMP_ON, done())
    assert text_of(box.chat(said, session, **options)) == "Done."


def has_context(box, said="retry", session="s", **options):
    """Asking is a handoff."""
    assert text_of(box.chat(said, session, **options)) == "From upstream."
    return "lamp on" in contents(box.routing.requests[-1])


def handed_off(box, said="why?", session="s", **options):
    box.chat(said, session, **options)
    return contents(box.upstream.requests[-1])


def session_files(box):
    return {file: file.stat().st_ino for file in (box.home / "state/sessions").glob("*")}


def test_context_is_kept_after_a_complete_turn_and_cleared_by_every_other(box, routing):
    box.start(**FORGETFUL)
    command(box)
    assert has_context(box)
    roles = [message["role"] for message in routing.requests[-1].messages]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert not has_context(box)
    for script, body in [([LAMP_ON, HALF_DONE], {}), ([error(500)], {}), ([], {"n": 2})]:
        command(box)
        routing.script(*script)
        box.chat("something else", "s", **body)
        assert not has_context(box)


def test_context_is_cleared_before_the_upstream_answers(box, upstream):
    command(box.start())
    upstream.script(hang)
    waiting = send(box, "why?", "s")
    wait_until(lambda: upstream.requests)
    assert not has_context(box)
    waiting.close()


def test_context_and_pending_turns_survive_a_restart(box, upstream):
    command(box.start())
    assert has_context(box.restart())
    assert upstream.requests[0].messages == [*TURN, user("retry")]


@pytest.mark.parametrize("history", [{"idle_s": 0}, {"enabled": False}])
def test_context_lapses_or_is_off_and_turns_are_still_pending(box, upstream, history):
    command(box.start(fr_context_history=history, fr_context_preserve={"enabled": "enabled" in history}))
    assert not has_context(box)
    assert upstream.requests[0].messages == [*TURN, user("retry")]


def test_preserved_context_lasts_until_a_restart(box):
    box.start(fr_context_preserve={"enabled": True}, fr_context_history={"idle_s": 0}, **FORGETFUL)
    command(box)
    box.routing.script(calls("clock", padding="x" * 9000), done())  # A turn that is too large to keep.
    box.chat("time?", "s")
    assert has_context(box) and has_context(box)
    command(box, session=None)
    assert has_context(box, [*TURN, user("why?"), assistant("So."), user("retry")], None)
    assert not has_context(box.restart())


def test_context_and_pending_turns_are_bounded(tmp_path):
    store = sessions.SessionFiles(tmp_path, print)
    small, large = ([[user(f"{n}" * size)] for n in range(9)] for size in (1, 3000))
    assert store.new_context(small, "").turns == small[-sessions.MAX_CONTEXT_TURNS :]
    assert store.new_context(large, "").turns == large[-2:]
    for reply, kept in (("ok", sessions.MAX_PENDING_TURNS), ("x" * 50_000, 8)):
        session = sessions.Stored()
        for n in range(50):
            session = session.with_pending(str(n), reply, store.now())
        assert [int(said) for said, _, _ in session.pending] == list(range(50 - kept, 50))


def test_jobs_and_continuations_leave_the_session_alone(box):
    assert handed_off(box.start()) == ["why?"]
    assert session_files(box) == {}
    command(box)
    saved = session_files(box)
    assert handed_off(box, TITLE_JOB) == [TITLE_JOB]
    assert handed_off(box, [user("search"), *CLIENT_ROUND]) == ["search", None, "found"]
    assert session_files(box) == saved != {}
    assert has_context(box)
    assert session_files(box) == {}


def test_pending_turns_reach_the_upstream_once(box, upstream):
    box.start(**FORGETFUL)
    command(box)
    upstream.script(error(500))
    for _ in ("refused", "accepted"):
        assert handed_off(box) == ["lamp on", "Done.", "why?"]
    assert handed_off(box) == ["why?"]

    command(box)
    assert handed_off(box, model="upstream") == ["lamp on", "Done.", "why?"]

    for said in ("lamp on", "light", "lamp on"):
        command(box, said)
    resent = [user(f"{STAMP}light"), assistant("Done."), user("why?"), CARRIER]
    box.chat(resent, "s")
    assert upstream.requests[-1].messages == [*resent[:2], *TURN, *resent[2:]]  # Not the one before "light".


def test_without_an_id_a_conversation_is_known_by_its_history(box, upstream):
    command(box.start(), session=None)
    assert not has_context(box, "retry", None)
    assert not has_context(box, [user("lamp on"), assistant("No."), user("retry")], None)
    assert has_context(box, [*TURN, user("retry")], None)
    assert [len(seen.messages) for seen in upstream.requests] == [1, 3, 3]


def test_a_session_belongs_to_one_id_and_one_caller(box):
    kim, lee = ({"Authorization": f"Bearer {key}"} for key in ("key-of-kim", "key-of-lee"))
    command(box.start(api_keys=["key-of-kim", "key-of-lee"]), headers=kim)
    assert not has_context(box, session="other", headers=kim)
    assert not has_context(box, headers=lee)
    assert [len(seen.messages) for seen in box.upstream.requests] == [1, 1]
    assert has_context(box, headers=kim)


def test_without_keys_the_caller_is_the_address(box, upstream):
    command(box.start())
    other = http.client.HTTPConnection("127.0.0.1", box.port, source_address=("127.0.0.2", 0))
    body = json.dumps({"messages": [user("why?")], "session_id": "s"})
    other.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    assert answer_on(other) == "From upstream."
    assert contents(upstream.requests[0]) == ["why?"]
    assert has_context(box)


def test_one_sessions_requests_take_turns_and_hold_up_nobody_else(box, routing, upstream):
    slow = SlowTool(box)
    routing.script(calls("slow"))
    first = send(box.start(), "slow", "s")
    slow.wait_for_start()
    second = send(box, "and then?", "s")
    assert [text_of(box.chat("hi", session)) for session in ("other", None)] == ["From upstream."] * 2
    routing.script(done())
    finish = threading.Event()
    upstream.script(after(finish, "At last."))
    slow.release()
    assert answer_on(first) == "Done."
    wait_until(lambda: len(upstream.requests) == 3)
    assert contents(upstream.requests[-1]) == ["slow", "Done.", "and then?"]
    assert text_of(box.chat("meanwhile", "s")) == "From upstream."
    finish.set()
    assert answer_on(second) == "At last."


def test_a_turn_that_was_edited_away_does_not_come_back(box):
    command(box.start(), "lamp of")
    command(box, "lamp on")
    assert handed_off(box, [*TURN, user("why?")]) == ["lamp on", "Done.", "why?"]


def test_inserted_turns_stay_for_the_clients_tool_loop(box):
    command(box.start())
    assert handed_off(box, "search") == ["lamp on", "Done.", "search"]
    assert handed_off(box, [user("search"), *CLIENT_ROUND]) == ["lamp on", "Done.", "search", None, "found"]


@pytest.mark.parametrize(
    ("days", "idle_s", "is_sent"), [(0.9, 600, True), (1.1, 600, False), (2, 10**6, True)]
)
def test_pending_turns_lapse(box, days, idle_s, is_sent):
    command(box.start(fr_context_history={"idle_s": idle_s}))
    box.stop()
    box.launch(command=patched(f"import time; time.time = lambda now=time.time: now() + {days} * 86400"))
    assert ("lamp on" in handed_off(box)) == is_sent


@pytest.mark.parametrize("days", [0, 400])
def test_the_state_of_the_first_release_opens_whole(box, days):
    shutil.copytree(Path(__file__).parent / "fixtures/state-format-1", box.home / "state")
    for file in (box.home / "state/sessions").iterdir():
        os.utime(file, (time.time() - days * 86400,) * 2)
    stopped_at = json.loads(file.read_text())["data"]["context"]["wall"]
    box.start(fr_context_history={"idle_s": 0 if days else 10**9})
    entries = box.get("/v1/tool_history").json()["entries"]
    assert [entry["user_message"] for entry in entries] == ["what time is it?", "lamp on"]
    assert has_context(box, session="kitchen") == (not days and time.time() > stopped_at)
    assert contents(box.upstream.requests[0]) == [*["lamp on", "The lamp is on."] * (not days), "retry"]
    assert "damaged" not in box.stderr


def test_polls_without_an_id_leave_no_files_and_evict_nobody(box):
    box.tool("uptime", "echo $$", phrases=["uptime"], reply="Up for {result}.")
    box.tool("wipe", confirm=True, phrases=["wipe"], reply="Wiped.")
    box.tool("lamp", parameters=LAMP)
    box.configure()
    few = "import frouter.state.sessions as s, frouter.routing.sessions as m"
    few += "; s.MAX_OPENINGS = m.MAX_IN_MEMORY = 8"
    command(box.launch(command=patched(few)), session=None)
    box.chat("wipe", "s")
    saved = session_files(box)
    for _ in range(30):
        box.chat("uptime")
    assert session_files(box) == saved
    assert text_of(box.chat("yes", "s")) == "Wiped."
    assert has_context(box, [*TURN, user("retry")], None)


def test_forget_reaches_what_a_running_daemon_holds_in_memory(box, routing):
    box.tool("wipe", confirm=True, phrases=["wipe"])
    box.tool("lamp", parameters=LAMP)
    command(box.start(), session=None)
    box.chat("wipe", "s")
    assert box.cli("forget", "sessions").returncode == 0
    assert not has_context(box, [*TURN, user("retry")], None)
    assert handed_off(box, [user("lamp on"), *CLIENT_ROUND], None)[0] == "lamp on"
    assert (handed_off(box, "yes"), len(box.runs)) == (["yes"], 1)
