"""Running programs: each in its own process group, under a time limit, with its output capped."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from frouter.text import CUT_MARK
from frouter.tools.tool import MAX_OUTPUT_BYTES

MAX_RUNNING = 16
_EXIT_LOOK_S = 0.02
_REAP_S = 1.0


class Finished(NamedTuple):
    code: int | None
    """None when it ran out of time. Negative for a signal."""
    stdout: str
    stderr: str


class Processes:
    def __init__(self) -> None:
        self.slots = threading.BoundedSemaphore(MAX_RUNNING)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def run(
        self,
        command: Sequence[str],
        stdin: bytes,
        environment: Mapping[str, str],
        folder: Path,
        limit_s: float,
    ) -> Finished:
        """Raises OSError when it cannot be started."""
        if self._closed:
            raise OSError(0, "the daemon is stopping")
        deadline = time.monotonic() + limit_s
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command,
            0,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            cwd=folder,
            start_new_session=True,
        )
        self._running.add(process)
        stdout, stderr = bytearray(), bytearray()
        code = None
        try:
            if not self._closed:  # Or else `close` may have missed it.
                code = _converse(process, stdin, stdout, stderr, deadline)
        finally:
            _end(process)
            self._running.discard(process)
        return Finished(code, _text(stdout), _text(stderr))

    def close(self) -> None:
        self._closed = True
        for process in self._running.copy():
            _kill_group(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    _kill_group(process)
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        pipe.close()
    # Under sudo or on a dead mount it can outlive the kill. Then `subprocess` reaps it some time later.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_REAP_S)


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    """Only while the leader lives: what a finished script left in the background was left on purpose."""
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _converse(
    process: "subprocess.Popen[bytes]", stdin: bytes, stdout: bytearray, stderr: bytearray, deadline: float
) -> int | None:
    assert process.stdin and process.stdout and process.stderr
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        # A background child can hold the pipes open, so the exit counts as the end too.
        exited = False
        while pipes.get_map() and not exited and time.monotonic() < deadline:
            exited = process.poll() is not None
            for pipe, _ in pipes.select(0 if exited else _EXIT_LOOK_S):
                if pipe.data is None:
                    if not (stdin := _feed(pipe.fd, stdin)):
                        pipes.unregister(pipe.fd)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, MAX_OUTPUT_BYTES + 1):
                    pipe.data.extend(chunk[: MAX_OUTPUT_BYTES + 1 - len(pipe.data)])
                else:
                    pipes.unregister(pipe.fd)
    try:
        return process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return None


def _feed(descriptor: int, data: bytes) -> bytes:
    try:
        return data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return b""


def _text(output: bytearray) -> str:
    text = output[:MAX_OUTPUT_BYTES].decode("utf-8-sig", "replace").strip()
    return text + CUT_MARK if len(output) > MAX_OUTPUT_BYTES else text
