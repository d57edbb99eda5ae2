"""Starting, reloading and stopping."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import text_of, wait_until
from rig import answer, exchange, gated, is_running, lowered, patched, post

from frouter.cli import EXIT_CONFIG
from frouter.server import daemon
from frouter.tools.mcp.servers import CLOSE_TIMEOUT_S

SLOW = post(b'{"messages":[{"role":"user","content":"slow"}]}')


def is_listening(box):
    try:
        box.connect().close()
    except ConnectionError:
        return False
    return True


def test_term_stops_accepting_and_lets_a_running_request_finish(box):
    release = gated(box)
    box.configure()
    with box.launch(command=lowered("server.daemon", DRAIN_S=60, SCRIPT_GRACE_S=60)).connect() as running:
        running.sendall(SLOW)
        wait_until(lambda: box.runs)
        box.process.terminate()
        wait_until(lambda: not is_listening(box))
        late = box.chat("hello")  # On a connection that was already open.
        assert (late.status_code, late.headers["Connection"]) == (503, "close")
        release()
        assert b"Finished." in answer(running).data
    assert box.process.wait(20) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_ends_the_scripts_that_outlast_the_drain(box, number):
    box.tool("slow", "sleep 60 & echo $! > tmp; mv tmp child; wait", phrases=["slow"])
    box.configure()
    with box.launch(command=lowered("server.daemon", SCRIPT_GRACE_S=0.1)).connect() as running:
        running.sendall(SLOW)
        wait_until((box.home / "child").exists)
        box.process.send_signal(number)
        assert box.process.wait(20) == 0
    wait_until(lambda: not is_running(int((box.home / "child").read_text())))


def test_the_waits_of_a_stop_fit_in_procds_five_seconds():
    assert daemon.DRAIN_S + CLOSE_TIMEOUT_S < 5


def test_hup_brings_new_settings_and_tools_while_a_request_runs(box, upstream):
    release = gated(box)
    with box.start().connect() as running:
        running.sendall(SLOW)
        wait_until(lambda: box.runs)
        box.tool("ping", phrases=["ping"], reply="Pong.")
        box.configure(upstream={"base_url": upstream.url, "model": "bigger"}, listen_port=1)
        box.reload()
        assert text_of(box.chat("ping")) == "Pong."
        assert box.chat("hello").json()["model"] == "bigger"
        release()
        assert b"Finished." in answer(running).data
    assert "the new listen_port takes effect at the next restart" in box.stderr


@pytest.mark.parametrize("file", ["config.json", "functions.jsonl"])
def test_a_bad_file_fails_a_reload_and_stops_a_start(box, file):
    box.tool("ping", phrases=["ping"], reply="Pong.")
    (box.start().home / file).write_text("{")
    box.reload()
    assert f"nothing has changed: {box.home / file} line 1" in box.log
    assert text_of(box.chat("ping")) == "Pong."
    started = box.cli()
    assert started.returncode == EXIT_CONFIG
    assert (
        started.stderr.startswith(f"frouterd: {box.home / file} line 1") and started.stderr.count("\n") == 1
    )


def test_many_reloads_drop_no_request_and_leak_nothing(box):
    def held():
        return [len(os.listdir(f"/proc/{box.process.pid}/{kind}")) for kind in ("fd", "task")]

    def load():
        statuses = set()
        while not finished.is_set():
            statuses.add(exchange(box, post()).status)
        return statuses

    box.start()
    finished, before = threading.Event(), held()
    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            for _ in range(15):
                box.reload()
        finally:
            finished.set()
    assert [load.result() for load in loads] == [{200}] * 3
    box.reload()
    wait_until(lambda: all(now <= then + 1 for now, then in zip(held(), before, strict=True)))


SIGNAL_WHILE_BUILDING = """
import os, frouter.server.daemon as daemon
daemon.Lasting = lambda config, real=daemon.Lasting: os.kill(os.getpid(), {0}) or real(config)
"""
SIGNAL_HELD_BACK = (
    "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [{0}]); os.kill(os.getpid(), {0})"
)


@pytest.mark.parametrize("code", [SIGNAL_WHILE_BUILDING, SIGNAL_HELD_BACK], ids=["building", "held back"])
def test_a_signal_during_the_start_is_kept_for_later(box, code):
    def command(number):
        return patched(code.format(int(number)))

    box.configure()
    box.launch(command=command(signal.SIGHUP))
    wait_until(lambda: "reloaded" in box.stderr)
    stopped = subprocess.run([*command(signal.SIGTERM), "--config", box.config_file], timeout=20)
    assert stopped.returncode == 0


def test_it_tells_systemd_and_not_its_scripts(box):
    box.tool("env", 'echo "[$NOTIFY_SOCKET]" >> runs', phrases=["env"], reply="Done.")
    box.environment["NOTIFY_SOCKET"] = f"@frouter-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(box.environment["NOTIFY_SOCKET"].replace("@", "\0"))
        systemd.settimeout(20)
        box.start().chat("env")
        assert (systemd.recv(99), box.runs[-1]) == (b"READY=1", "[]")
        box.stop()
        assert systemd.recv(99) == b"STOPPING=1"


def test_a_port_in_use_gets_a_plain_message_and_is_free_right_after_a_stop(box):
    port = box.start().port
    exchange(box, post(b"{}", "Connection: close"))
    box.configure(listen_port=port)
    second = box.cli()
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert f"port {port}: Address already in use" in second.stderr and "listen_port" in second.stderr
    assert box.restart().port == port


NO_DNS = """
import socket
def fail(*_, **__): raise socket.gaierror(-3, "no DNS")
socket.getfqdn = socket.gethostbyaddr = socket.getaddrinfo = fail
"""


def test_it_starts_with_no_home_no_dns_and_no_models(box):
    box.tool("ping", phrases=["ping"], reply="Pong.")
    box.configure()
    del box.environment["HOME"]
    box.launch(wait_for_model=False, command=patched(NO_DNS))
    assert text_of(box.chat("ping")) == "Pong."
    assert (box.chat("hello").status_code, box.get("/ready").status_code) == (502, 503)
