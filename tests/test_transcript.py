"""The debug transcript."""

import re
import threading

import pytest
from fake_model import done, error
from harness import user, wait_until
from scenes import HALF_DONE, LAMP_ON, after, answer_on, send

ON = {"debug_logging": {"enabled": True}}
FINISHED = "*** FINISHED UPSTREAM ***"
EXPECTED = """\
===== SESSION_KEY ======
kitchen
USER: lamp on
TOOL: lamp({"on":true})
TOOL RESULT [lamp]: {"result":"ok"}
ASSISTANT: Done.
*** START UPSTREAM ***
    PENDING_UPSTREAM_TURNS before: 1
    PENDING_UPSTREAM_TURNS injected: 1
    PENDING_UPSTREAM_TURNS after_clear: 0
    USER1: lamp on
    ASSISTANT1: Done.
    USER2: is it bright?
    ASSISTANT last: From upstream.
*** FINISHED UPSTREAM ***
"""


def transcript(box, handoffs):
    """Without the times, once that many handoffs are in it."""
    file = box.home / "logs/router.debug.log"
    wait_until(lambda: file.exists() and file.read_text().count(FINISHED) >= handoffs)
    text, count = re.subn(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", "", file.read_text())
    assert count == text.count("\n")
    return text


@pytest.mark.parametrize("stream", [False, True])
def test_a_local_turn_and_a_handoff(box, routing, stream):
    routing.script(LAMP_ON, done())
    box.start(**ON).chat("lamp on", "kitchen")
    box.chat([{"role": "system", "content": "Hidden."}, user("is it bright?")], "kitchen", stream=stream)
    assert transcript(box, 1) == EXPECTED


def test_a_refused_handoff_keeps_its_turns_and_shows_no_key(box, routing, upstream):
    routing.script(LAMP_ON, done())
    upstream.script(error(500))
    box.start(**ON).chat("lamp on", "s")
    box.chat("is upstream-secret\nthe key?", "s")
    text = transcript(box, 1)
    assert "after_clear: 1" in text and "USER2: is [redacted]\\nthe key?" in text


def test_concurrent_requests_keep_to_their_blocks(box, routing, upstream):
    finish = threading.Event()
    routing.script(LAMP_ON, HALF_DONE)
    upstream.script(after(finish, "Late."))
    slow = send(box.start(**ON), "lamp on and sing", "slow")
    wait_until(lambda: upstream.requests)
    box.chat("hello", "quick")
    finish.set()
    answer_on(slow)
    quick, late = sorted(transcript(box, 2).split("===== SESSION_KEY ======\n")[1:])
    assert quick.startswith("quick\n*** START") and "lamp" not in quick
    assert late.startswith("slow\nUSER: lamp on and sing\nTOOL: lamp") and "ASSISTANT last: Late." in late


def test_it_is_off_by_default(box):
    box.start().chat("hello")
    box.stop()
    assert [file.name for file in (box.home / "logs").iterdir()] == ["router.log"]
