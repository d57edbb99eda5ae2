"""A server that is our child: one message a line on its standard streams."""

import os
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from frouter.net.watch import Expired, HungUp, Watch
from frouter.text import Json, encode
from frouter.tools.mcp.channel import MAX_MESSAGE_BYTES, Channel, Exited, Failure, TimedOut, cancellation

GRACE_S = 0.4  # Once after closing its input, and once more after TERM.
MAX_UNSENT = 256

_LOG_LINES = 4
_LONGEST_LOG_LINE = 300


class _Letter:
    def __init__(self, message: Json) -> None:
        self.line = encode(message) + b"\n"
        self.claim = threading.Lock()
        """The writer takes it to send the line, or the caller to withdraw it, whichever is first."""
        self.answered = threading.Event()
        self.reply: Json = {}


class StdioChannel(Channel):
    """Only its own threads touch the pipes, so a stuck server holds no caller past its limit."""

    def __init__(
        self,
        command: Sequence[str],
        home: Path,
        environment: Mapping[str, str],
        look_again: Callable[[], None],
    ) -> None:
        super().__init__(look_again)
        try:
            self._process = subprocess.Popen(
                [os.path.expanduser(command[0]), *command[1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=home,
                env=environment,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            advice = 'Install it, or give its full path as "command".'
            raise Failure(f"{command[0]} could not be started ({error})", advice=advice) from None
        self._outbox = queue.SimpleQueue[_Letter | None]()
        self._awaited: dict[int, _Letter] = {}
        self._log = deque[str](maxlen=_LOG_LINES)
        self._drained = threading.Semaphore(0)
        self._why_ended = ""
        for job in (self._write, self._read, self._read_log, self._await_exit):
            threading.Thread(target=job, name="mcp-stdio", daemon=True).start()

    def exchange(self, request: Json, watch: Watch) -> Json:
        if self._ended.is_set():
            raise Exited(self._why_ended, advice=self._advice())
        letter = self._awaited[request["id"]] = _Letter(request)
        try:
            if not self._queue(letter):
                raise Failure("it is not reading its input", advice=self._advice())
            with suppress(Expired, HungUp):
                watch.wait_for(letter.answered.wait)
        finally:
            del self._awaited[request["id"]]
        if letter.answered.is_set():
            return letter.reply
        sent = not letter.claim.acquire(blocking=False)
        if self._ended.is_set():
            raise Exited(self._why_ended, in_doubt=sent, advice=self._advice())
        raise TimedOut(f"no answer within {watch.seconds:g} s", in_doubt=sent, advice=self._advice())

    def post(self, notice: Json, watch: Watch) -> None:
        self._queue(_Letter(notice))

    def cancel(self, request: Json) -> None:
        self._queue(_Letter(cancellation(request)))

    def listen(self, subscription: Json | None) -> None:
        if subscription:
            self._queue(_Letter(subscription))

    def admit(self, tool: Json) -> None:
        pass

    def _queue(self, letter: _Letter) -> bool:
        if has_room := self._outbox.qsize() < MAX_UNSENT:
            self._outbox.put(letter)
        return has_room

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while letter := self._outbox.get():
                if letter.claim.acquire(blocking=False):
                    pipe.write(letter.line)
                    pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while line := pipe.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:
                    self._end(f"it wrote a line of over {MAX_MESSAGE_BYTES} bytes")
                    break
                for reply in self._replies(line, self.watch(0)):
                    if isinstance(reply.get("id"), int) and (letter := self._awaited.get(reply["id"])):
                        letter.reply = reply
                        letter.answered.set()
        self._drained.release()
        self._ended.wait(3 * GRACE_S)  # An exit status explains more.
        self._end("it closed its output")

    def _read_log(self) -> None:
        assert self._process.stderr
        starts_line = True
        with self._process.stderr as pipe:
            while piece := pipe.readline(_LONGEST_LOG_LINE):
                ends_line = piece.endswith(b"\n") or len(piece) < _LONGEST_LOG_LINE
                if starts_line and ends_line and piece.strip():  # A key cut in two would escape redaction.
                    self._log.append(piece.decode(errors="replace").strip())
                starts_line = ends_line
        self._drained.release()

    def _await_exit(self) -> None:
        status = self._process.wait()
        for _ in ("stdout", "stderr"):
            self._drained.acquire(timeout=GRACE_S)  # A child of its own may hold them open.
        self._end(f"it exited with status {status}" if status >= 0 else f"signal {-status} ended it")

    def _end(self, why: str) -> None:
        if not self._ended.is_set():
            self._why_ended = why
            self._ended.set()
            self.look_again()

    def _advice(self) -> str:
        log = " | ".join(self._log.copy())
        return 'Check "command", "args" and "env" by running it by hand.' + (log and f" It last wrote: {log}")

    def _release(self) -> None:
        self._end("it was stopped")
        self._outbox.put(None)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._gone_within(GRACE_S):
                return
            self._signal(number)
        self._gone_within(GRACE_S / 2)

    def _gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._signal(0):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def _signal(self, number: int) -> bool:
        """To the whole group, since launchers such as npx keep the real server as their child."""
        try:
            os.killpg(self._process.pid, number)
        except OSError:
            return False
        return True
