"""A round with a `confirm` tool waits for a plain yes from the same session."""

import json
import threading
import time

import pytest
from fake_model import Says, calls, done
from harness import FROUTERD, ROUTE, assistant, text_of, user, wait_until
from scenes import SlowTool, after, answer_on, queued, report_in, send

from frouter.language import Language

DELAY = {"type": "object", "properties": {"minutes": {"type": "integer"}}}
RAN = ['reboot {"minutes":5}']


@pytest.fixture
def box(box, routing):
    box.tool("clock")
    box.tool("reboot", parameters=DELAY, confirm=True, phrases=["reboot in {minutes}"], reply="Rebooting.")
    return box


@pytest.mark.parametrize(
    "text", ["yes", "Yes.", " YES! ", "ok", "yes, please", "ｙｅｓ", "是", "好的。", "确认！"]
)
def test_a_plain_yes(text):
    assert Language().is_yes(text) and not Language().is_no(text)


@pytest.mark.parametrize(
    "text", ["yes?", "是吗", "是？", "yes but later", "no", "not yes", "不是", "yesterday", "", "."]
)
def test_anything_else_is_no_yes(text):
    assert not Language().is_yes(text)


def test_the_whole_round_is_held_and_the_loop_resumes_on_yes(box, routing):
    routing.script(Says(calls=(("clock", {}), ("reboot", {"minutes": "5"}))), done("Going down."))
    question = text_of(box.start().chat("note the time and restart soon", "s"))
    assert question == "Shall I run clock and reboot (minutes: 5)?"
    assert box.runs == []
    assert text_of(box.chat("yes", "s")) == "Going down."
    assert box.runs == ["clock {}", *RAN]
    assert "yes" not in [message["content"] for message in routing.requests[-1].messages]


def test_a_phrase_does_not_get_around_it_and_it_runs_once(box):
    box.start(routing=None).chat("reboot in 5", "s")
    assert box.runs == []
    response = box.chat("yes", "s")
    assert (text_of(response), response.headers[ROUTE]) == ("Rebooting.", "phrase")
    box.chat("yes", "s")
    assert box.runs == RAN


def test_a_confirmed_route_is_not_remembered(box, routing):
    routing.script(calls("reboot", minutes=5), "TASK_COMPLETE")
    box.start().chat("restart soon", "one")
    assert text_of(box.chat("yes", "one")) == "Rebooting."
    assert box.chat("restart soon", "two").headers[ROUTE] == "upstream"
    assert box.runs == RAN


def test_each_round_needs_its_own_yes(box, routing):
    routing.script(calls("reboot", minutes=5), "TASK_INCOMPLETE", calls("reboot", minutes=1))
    box.start().chat("restart twice", "s")
    assert "reboot (minutes: 1)?" in text_of(box.chat("yes", "s"))
    assert box.runs == RAN


def test_a_yes_from_anywhere_else_runs_nothing(box):
    mine, theirs = ({"Authorization": f"Bearer {key}"} for key in ("key-one", "key-two"))
    box.start(api_keys=["key-one", "key-two"]).chat("reboot in 5", "s", mine)
    box.chat("yes", "other", mine)
    box.chat("yes", None, mine)
    box.chat("yes", "s", theirs)
    box.chat("yes", "s", {**mine, "X-OpenWebUI-Task": "title"})
    box.chat([user("yes"), assistant("..."), {"role": "tool", "content": "yes"}], "s", mine)
    assert box.runs == []
    box.chat("yes", "s", mine)
    assert box.runs == RAN


@pytest.mark.parametrize("between", [{"said": "no"}, {"said": "what?"}, {"said": "yes", "model": "upstream"}])
def test_only_the_next_message_can_confirm(box, between):
    box.start().chat("reboot in 5", "s")
    box.chat(session="s", **between)
    box.chat("yes", "s")
    assert box.runs == []


def test_a_conversation_without_an_id_confirms_by_its_history(box):
    question = text_of(box.start().chat("reboot in 5"))
    box.chat([user("reboot in 6"), assistant(question), user("yes")])
    assert box.runs == []
    box.chat([user("reboot in 5"), assistant(question), user("yes")])
    assert box.runs == RAN


def test_a_restart_forgets_the_round(box):
    box.start().chat("reboot in 5", "s")
    box.restart().chat("yes", "s")
    assert box.runs == []


def test_a_late_yes_runs_nothing(box):
    hurried = (
        "import sys, frouter.cli, frouter.routing.confirm as c; c.HOLD_S = 0; sys.exit(frouter.cli.main())"
    )
    box.configure()
    box.environment["PYTHONPATH"] = FROUTERD[1].removesuffix("frouterd.py")
    box.launch(command=[FROUTERD[0], "-c", hurried]).chat("reboot in 5", "s")
    assert "too late" in text_of(box.chat("yes", "s"))
    assert box.runs == []


def test_a_question_that_never_arrived_cannot_be_confirmed(box, routing):
    client = box.start().connect()

    def after_the_client_left(_):
        client.close()
        return calls("reboot", minutes=5)

    routing.script(after_the_client_left)
    body = b'{"messages":[{"role":"user","content":"restart"}],"user":"s"}'
    client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    wait_until(lambda: "status=499" in box.log)
    box.chat("yes", "s")
    assert box.runs == []


def test_a_chinese_message_is_asked_in_chinese(box, routing):
    routing.script(calls("reboot", minutes=5), "TASK_COMPLETE")
    assert text_of(box.start().chat("五分钟后重启", "s")).endswith("吗？")
    box.chat("是的", "s")
    assert box.runs == RAN


def send_raw(box, text):
    body = json.dumps({"messages": [user(text)]}).encode()
    client = box.connect()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nX-Session-Id: s\r\nContent-Length: %d\r\n\r\n" % len(body)
    client.sendall(head + body)
    return client


def test_a_yes_answers_the_latest_question_and_not_an_unfinished_one(box):
    box.tool(
        "slow", "while [ ! -e go ]; do sleep 0.02; done", confirm=True, phrases=["go slow"], reply="Slow."
    )
    box.start().chat("go slow", "s")
    with send_raw(box, "yes"):
        wait_until(lambda: box.runs)
    (box.home / "go").touch()
    box.chat("reboot in 5", "s")
    with send_raw(box, "yes") as client:
        assert b"Rebooting." in client.recv(9999)
    assert box.runs == ["slow {}", *RAN]


def test_a_yes_that_was_sent_before_the_question_only_has_it_asked_again(box, routing):
    decided = threading.Event()
    routing.script(after(decided, calls("reboot", minutes=5)))
    command = send(box.start(), "restart", "s")
    wait_until(lambda: routing.requests)
    early = send(box, "yes", "s")
    time.sleep(0.3)  # For it to arrive, which nothing outside shows.
    decided.set()
    assert (answer_on(command), box.runs) == (answer_on(early), [])


def test_a_bypassed_message_in_between_drops_the_question(box):
    question = text_of(box.start(bypass_patterns=["[job]"]).chat("reboot in 5", "s"))
    box.chat("[job] shall it rhyme?", "s")
    assert "nothing was run" in text_of(box.chat("yes", "s")).lower()
    assert box.runs == []
    box.chat("reboot in 5", "s")
    box.chat("[job] name this chat", "s")
    box.chat([user("reboot in 5"), assistant(question), user("yes")], "s")  # It was not in this chat.
    assert box.runs == RAN


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("between", ["restart", "message"])
def test_whoever_answers_a_dropped_question_is_told_that_nothing_ran(box, upstream, session, between):
    question = text_of(box.start().chat("reboot in 5", session))
    history = [] if session else [user("reboot in 5"), assistant(question)]
    box.restart() if between == "restart" else box.chat([*history, user("what?")], session)
    assert "nothing was run" in text_of(box.chat([*history, user("yes")], session)).lower()
    assert (box.runs, len(upstream.requests)) == ([], between == "message")


def test_a_yes_to_something_else_tells_the_upstream_that_nothing_ran(box, upstream):
    box.start().chat("reboot in 5", "s")
    box.chat("what?", "s")
    box.chat([user("what?"), assistant("Do you want a reboot?"), user("yes")], "s")
    report = report_in(upstream.requests[-1].messages[-1]["content"])
    assert report == {"ran": [], "not_run": [{"tool": "reboot", "arguments": {"minutes": 5}}]}


def test_a_persons_other_chat_cannot_confirm(box):
    box.start().chat("reboot in 5", user="kim")
    box.chat([user("write a poem"), assistant("Shall it rhyme?"), user("yes")], user="kim")
    assert box.runs == []
    question = text_of(box.chat("reboot in 5", user="kim"))
    box.chat([user("reboot in 5"), assistant(question), user("yes")], user="kim")
    assert box.runs == RAN


def test_a_yes_does_not_cover_a_call_that_was_not_shown(box, routing):
    routing.script(Says(calls=(("reboot", {"minutes": 5}), ("wipe", {}))))
    assert "wipe" not in text_of(box.start().chat("restart", "s"))
    box.tool("wipe", confirm=True)
    box.reload()
    assert "wipe" in text_of(box.chat("yes", "s"))
    assert box.runs == []


def test_a_later_yes_does_not_resume_a_round_that_was_left(box, routing):
    slow = SlowTool(box)
    routing.script(Says(calls=(("slow", {}), ("reboot", {"minutes": 5}))))
    box.start().chat("back up and restart", "s")
    yes = send(box, "yes", "s")
    slow.wait_for_start()
    yes.close()
    slow.release()
    box.request_lines(2)
    box.chat("write a poem", "s")
    assert answer_on(send(box, "yes", "s")) == "From upstream."
    assert box.runs == ["slow {}"]


@pytest.mark.parametrize(
    ("answers", "runs"),
    [
        (["OURS"], True),
        (["An answer from before, since this client resends no local turns."], True),
        (["Shall it rhyme?"], False),
        (["OURS", "An answer that went past the router."], False),
    ],
)
def test_the_resent_history_can_show_that_a_yes_is_about_something_else(box, answers, runs):
    question = text_of(box.start().chat("reboot in 5", "s"))
    history = [m for text in answers for m in (user("..."), assistant(text.replace("OURS", question)))]
    box.chat([*history, user("yes")], "s")
    assert box.runs == RAN * runs


def test_a_client_that_resends_no_local_turns_can_confirm_after_an_older_question(box):
    history = [user("hi"), assistant("Hello! How can I help?")]
    box.start().chat([*history, user("reboot in 5")], "s")
    box.chat([*history, user("yes")], "s")
    assert box.runs == RAN


def test_a_yes_to_the_second_opinions_question_is_not_taken_for_a_dropped_one(box, upstream):
    upstream.script("Do you want the time?", calls("clock"), done("It is late."))
    box.start(routing=None, second_opinion=None).examples(("time?", ("clock", {})))
    box.reload()
    box.chat("reboot in 5", "s")
    assert text_of(box.chat("how late", "s")) == "Do you want the time?"
    assert (text_of(box.chat("yes", "s")), box.runs) == ("It is late.", ["clock {}"])


def test_a_rewritten_retry_in_between_drops_the_question(box):
    box.start().chat("reboot in 5", "s")
    box.chat(queued("write a poem"), "s")
    assert "nothing was run" in text_of(box.chat("yes", "s")).lower()
    assert box.runs == []


@pytest.mark.parametrize("said", ["yes but later", "yes?", "no, in ten"])
def test_half_an_answer_tells_the_upstream_that_nothing_ran(box, upstream, said):
    box.start().chat("reboot in 5", "s")
    box.chat(said, "s")
    report = report_in(upstream.requests[-1].messages[-1]["content"])
    assert report == {"ran": [], "not_run": [{"tool": "reboot", "arguments": {"minutes": 5}}]}
    assert box.chat("yes", "s").headers[ROUTE] == "phrase"
    assert box.runs == []
