"""Running programs: a few at a time, each in its own process group, under a time limit."""

import errno
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from frouter.text import CUT_MARK, Json, clip, encode
from frouter.tools.tool import MAX_OUTPUT_BYTES, Result, reports_error

MAX_RUNNING = 16
MAX_QUEUE_S = 10
GRACE_S = 0.5  # From TERM to KILL, so that a trap can remove a lock.
NO_ROOM = "the box is out of memory, or at its limit of processes and threads"

_LOOK_S = 0.02
_DETAIL_CHARS = 2000


class Processes:
    """The slots that programs run in. It outlasts reloads."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._freed = threading.Condition()
        self._tool_by_thread: dict[int, str] = {}

    def take_slot(self, tool: str, wait_s: float) -> bool:
        """A tool gets one more only while it holds fewer than are free, so a dead device leaves some."""
        thread = threading.get_ident()

        def has_room() -> bool:
            taken = [name for other, name in self._tool_by_thread.items() if other != thread]
            return thread in self._tool_by_thread or taken.count(tool) < MAX_RUNNING - len(taken)

        with self._freed:
            if granted := self._freed.wait_for(has_room, wait_s):
                self._tool_by_thread[thread] = tool
        return granted

    def free_slot(self) -> None:
        with self._freed:
            if self._tool_by_thread.pop(threading.get_ident(), None):
                self._freed.notify_all()

    def close(self) -> None:
        """Each program is ended by the thread that runs it, so all of them end side by side."""
        self.stopping.set()
        with self._freed:
            self._freed.wait_for(lambda: not self._tool_by_thread, 2 * GRACE_S)


class Launch(NamedTuple):
    """How one tool's program is run. As a context, it is that tool's queue."""

    processes: Processes
    environment: Mapping[str, str]
    folder: Path
    tool: str

    def __enter__(self) -> None:
        self.processes.take_slot(self.tool, MAX_QUEUE_S)

    def __exit__(self, *_: object) -> None:
        self.processes.free_slot()

    def run(self, command: Sequence[str], job: Json, limit_s: float, variables: Mapping[str, str]) -> Result:
        try:
            has_slot = self.processes.take_slot(self.tool, 0)
            if self.processes.stopping.is_set():
                return Result.stopped(begun=False)
            if not has_slot:
                return Result.failure("Not run because too many earlier calls are still running.")
            try:
                process = start(command, {**self.environment, **variables}, self.folder)
            except OSError as error:
                return Result.failure(f"Could not start {command[0]}: {error.strerror}")
            return _finish(process, encode(job) + b"\n", limit_s, self.processes.stopping)
        finally:
            self.processes.free_slot()


def start(command: Sequence[str], env: Mapping[str, str], folder: Path) -> subprocess.Popen[bytes]:
    """With three unbuffered pipes, of which stdin never blocks. Raises OSError."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=folder, start_new_session=True
        )
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOMEM):
            error.strerror = NO_ROOM
        raise
    assert process.stdin
    os.set_blocking(process.stdin.fileno(), False)
    return process


def end_group(process: subprocess.Popen[bytes], *, patience_s: float = 0) -> None:
    """Under sudo or on a dead mount it can outlive even KILL. Then `subprocess` reaps it some time later."""
    with suppress(OSError):  # The group is gone.
        for number, wait_s in ((0, patience_s), (signal.SIGTERM, GRACE_S), (signal.SIGKILL, _LOOK_S)):
            os.killpg(process.pid, number)
            deadline = time.monotonic() + wait_s
            while time.monotonic() < deadline:
                time.sleep(_LOOK_S)
                process.poll()
                os.killpg(process.pid, 0)


def _finish(process: subprocess.Popen[bytes], job: bytes, limit_s: float, stop: threading.Event) -> Result:
    assert process.stdin and process.stdout and process.stderr
    deadline, stdout, stderr = time.monotonic() + limit_s, bytearray(), bytearray()
    code = None
    with process.stdin, process.stdout, process.stderr, selectors.PollSelector() as pipes:
        try:
            pipes.register(process.stdin, selectors.EVENT_WRITE)
            pipes.register(process.stdout, selectors.EVENT_READ, stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, stderr)
            # A background child can hold the pipes open, so it is the exit that counts as the end.
            while code is None and time.monotonic() < deadline and not stop.is_set():
                with suppress(subprocess.TimeoutExpired):
                    code = process.wait(0 if pipes.get_map() else _LOOK_S)
                for pipe, _ in pipes.select(_LOOK_S if code is None and pipes.get_map() else 0):
                    if pipe.data is None:
                        if not (job := _feed(pipe.fd, job)):
                            pipes.unregister(pipe.fd)
                            process.stdin.close()
                    elif chunk := os.read(pipe.fd, MAX_OUTPUT_BYTES + 1):
                        pipe.data.extend(chunk[: MAX_OUTPUT_BYTES + 1 - len(pipe.data)])
                    else:
                        pipes.unregister(pipe.fd)
        finally:
            if code is None:  # What a finished script left in the background was left on purpose.
                end_group(process)
    output = _text(stdout)
    if code == 0 or (code is not None and reports_error(output)):
        return Result(output or '{"result":"ok"}', ok=not reports_error(output), is_silent=not output)
    streams = {"output": output, "stderr": _text(stderr)}
    details: Json = {name: clip(text, _DETAIL_CHARS) for name, text in streams.items() if text}
    if code is None and stop.is_set():
        return Result.stopped(begun=True, **details)
    if code is None:
        return Result.failure(f"Timed out after {limit_s:g} s and was stopped.", in_doubt=True, **details)
    if code < 0:
        return Result.failure(f"Ended by signal {-code}.", in_doubt=True, **details)
    return Result.failure(f"Exit status {code}.", **details)


def _feed(descriptor: int, data: bytes) -> bytes:
    try:
        return data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return b""


def _text(output: bytearray) -> str:
    text = output[:MAX_OUTPUT_BYTES].decode("utf-8-sig", "replace").strip()
    return text + CUT_MARK if len(output) > MAX_OUTPUT_BYTES else text
