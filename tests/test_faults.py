"""The daemon goes on serving when the disk, the models or its own code fail."""

import contextlib
import os
import platform
import resource
import shutil
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from fake_model import hang
from harness import text_of, wait_until
from rig import in_namespace, lowered, patched

from frouter.state.store import Store


@pytest.fixture(autouse=True)
def ping(box):
    box.tool("ping", phrases=["ping"], reply="Pong.")


def remembers(box, upstream):
    """Whether a turn answered here reaches the upstream with the session's next question."""
    assert text_of(box.chat("ping", session="s")) == "Pong."
    assert text_of(box.chat("why?", session="s")) == "From upstream."
    return [message["content"] for message in upstream.requests[-1].messages] == ["ping", "Pong.", "why?"]


def test_kill_9_under_load_leaves_every_file_whole(box, upstream):
    def load(session):
        with pytest.raises(requests.RequestException):
            while True:
                box.chat("ping", session=session)

    box.start()
    for kill in (1, 2, 3):
        with ThreadPoolExecutor() as pool:
            loads = pool.map(load, "abcd")
            wait_until(lambda kill=kill: len(box.runs) > 15 * kill)
            box.process.kill()
        list(loads)
        box.restart()
    files = list(box.home.glob("state/*/*.json"))
    assert len(files) > 20 and all(Store(file.parent, 1, print).peek(file.stem) for file in files)
    assert remembers(box, upstream)


def test_damaged_state_is_set_aside_with_a_log_line(box, upstream):
    box.start().chat("ping", session="s")
    for file in box.home.glob("state/*/*.json"):
        file.write_text("{")
    assert box.get("/v1/tool_history").json() == {"entries": []}
    assert remembers(box, upstream)
    assert box.log.count("set aside") == len(list(box.home.glob("state/*/*.damaged"))) == 2


@pytest.mark.parametrize("spoil", ["cat /dev/zero > {0}/filler || true", "mount -o remount,ro {0}"])
def test_a_full_or_read_only_disk(box, upstream, tmp_path, spoil):
    disk = tmp_path / "disk"
    disk.mkdir()
    box.configure(state_dir=f"{disk}/state", logs_dir=f"{disk}/logs", debug_logging={"enabled": True})
    box.launch(
        command=in_namespace("--mount", f"mount -t tmpfs -o size=64k none {disk}; {spoil.format(disk)}")
    )
    assert remembers(box, upstream)
    assert len(box.get("/v1/tool_history").json()["entries"]) == 1
    assert "keeping changes in memory" in box.stderr
    assert box.stderr.count(f"cannot write {disk}/logs/router.log") == 1


def test_a_deleted_log_comes_back(box):
    shutil.rmtree(box.start().home / "logs")
    box.chat("ping")
    assert box.request_lines(1)[0]["route"] == "phrase"


def test_a_clock_that_jumps_at_every_look(box, upstream):
    box.configure()
    box.launch(command=patched("import itertools, time; time.time = itertools.count(9.0, 1e7).__next__"))
    assert remembers(box, upstream)


def trickle(wire):
    wire.send_head(200, {"Content-Type": "application/json", "Content-Length": 10**6})
    while True:
        wire.wfile.write(b" ")
        time.sleep(0.02)


def reset(wire):
    wire.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(wire.connection.detach())
    wire.close_connection = True


def not_http(wire):
    wire.wfile.write(b"\x00\xff garbage\r\n\r\n")
    wire.close_connection = True


def not_an_answer(wire):
    wire.send_json({"choices": [None, 1]})


@pytest.mark.parametrize("fault", [hang, trickle, reset, not_http, not_an_answer])
def test_models_that_misbehave(box, routing, upstream, fault):
    box.start(routing_timeout_s=0.2, upstream_timeout_s=1)
    routing.default = fault
    assert text_of(box.chat("hello")) == "From upstream."
    upstream.default = fault
    try:
        response = box.chat("hello", model="upstream")
        # urllib3 1.26 does not raise for a short body.
        if len(response.content) < int(response.headers.get("Content-Length", 0)):
            raise requests.exceptions.ChunkedEncodingError
        assert response.status_code in ((200,) if fault is not_an_answer else (502, 504))
    except requests.exceptions.ChunkedEncodingError:
        assert fault is trickle  # Its answer had begun, so it can only be cut.
    assert text_of(box.chat("ping")) == "Pong."


def test_a_forwarded_question_writes_state_only_when_it_changes_a_session(box):
    def state():
        return {path: path.stat().st_mtime_ns for path in box.home.glob("state/**/*")}

    box.start().chat("why?", session="s")
    assert not (box.home / "state").exists()
    box.chat("ping", session="s")
    before = state()
    box.chat("why?", session="another")
    box.chat("why?")
    assert state() == before
    box.chat("why?", session="s")
    assert state() != before


def test_a_bug_is_a_500_and_a_log_line_that_quote_nothing(box):
    box.configure()
    box.launch(command=patched("import frouter.server.endpoints as e; e.read_body = lambda raw, _: int(raw)"))
    response = box.chat("my diary")
    assert (response.status_code, response.headers["x-should-retry"]) == (500, "false")
    assert box.request_lines(1)[0]["status"] == "500"
    assert "internal error: ValueError" in box.log and "diary" not in box.log + box.stderr + response.text
    assert box.get("/health").ok and box.stop() == 0
    (box.home / "stderr").unlink()  # The fixture takes an internal error for a failure.


def test_it_outlasts_running_out_of_descriptors(box):
    box.configure()
    box.launch(command=lowered("server.heap", _TIDY_AFTER_S=0.3))
    resource.prlimit(box.process.pid, resource.RLIMIT_NOFILE, (32, 32))
    box.get("/health")
    with contextlib.ExitStack() as crowd:
        for _ in range(40):
            crowd.enter_context(box.connect())
        wait_until(lambda: "out of file descriptors" in box.stderr)
        time.sleep(0.6)  # For the heap to be tidied meanwhile.
    wait_until(lambda: len(os.listdir(f"/proc/{box.process.pid}/fd")) < 16)
    assert text_of(box.chat("ping")) == "Pong."


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep no holes")
def test_freed_memory_between_live_blocks_goes_back_after_a_request(box):
    holes = """
import frouter.server.heap as heap
heap._TIDY_AFTER_S = 0
blocks = [b"x" * (50_000 + n) for n in range(800)]
kept = blocks[::40]
del blocks"""
    box.configure()
    box.launch(wait_for_model=False, command=patched(holes))
    before = box.rss_mb()
    box.get("/health")
    wait_until(lambda: box.rss_mb() < before - 20)
