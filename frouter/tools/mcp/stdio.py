"""A server that is our child: one message a line on its standard streams."""

import os
import select
import selectors
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from frouter.net.watch import Expired, HungUp, Watch
from frouter.text import Json, encode
from frouter.tools.mcp.session import MAX_MESSAGE_BYTES, NOTICE_S, Failure, Session, holding, in_background
from frouter.tools.processes import end_group

EXIT_WAIT_S = 0.4  # From closing its input to TERM.

_EXIT_LOOK_S = 1.0  # A child of its own may hold the pipes open after it has gone.
_LOG_BYTES = 1000
_PIECE_BYTES = 64 * 1024


class StdioSession(Session):
    def __init__(
        self, process: subprocess.Popen[bytes], look_again: Callable[[], None], is_stopped: Callable[[], bool]
    ) -> None:
        super().__init__(look_again, is_stopped)
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self._writing = threading.Lock()
        self._unsent = b""
        self._awaited: dict[int, tuple[Json, threading.Event]] = {}
        self._log = b"\n"
        self._why_ended = "it was stopped"

    def open(self, *, probe: bool) -> None:
        in_background(self._read)
        super().open(probe=probe)

    def close(self) -> None:
        self.ended.set()
        with self._writing:
            self._input.close()
        end_group(self._process, patience_s=EXIT_WAIT_S)  # Launchers such as npx keep the server as a child.

    def _exchange(self, request: Json, watch: Watch) -> Json:
        reply, answered = self._awaited[request["id"]] = {}, threading.Event()
        sent = self._post(request, watch)
        with suppress(Expired, HungUp):
            watch.wait_for(answered.wait)
        del self._awaited[request["id"]]
        if answered.is_set():
            return reply
        why = self._why_ended if self.ended.is_set() else f"no answer within {watch.seconds:g} s"
        if sent:
            self._cancel(request)
        lines = self._log.decode(errors="replace").split("\n")[1:-1]  # A key cut in two would not be hidden.
        log = " | ".join(filter(None, map(str.strip, lines)))
        advice = 'Check "command", "args" and "env" by running it by hand.'
        raise Failure(why, in_doubt=sent, advice=advice + (log and f" It last wrote: {log}"))

    def _post(self, message: Json, watch: Watch) -> bool:
        begun = False
        with suppress(Expired, HungUp, OSError), holding(self._writing, watch):
            if not self.ended.is_set():
                self._flush(watch)  # What is left of a line whose sender ran out of time.
                self._unsent, begun = encode(message) + b"\n", True
                self._flush(watch)
        return begun

    def _flush(self, watch: Watch) -> None:
        pipe = select.poll()
        pipe.register(self._input, select.POLLOUT)
        while self._unsent:
            watch.wait_for(lambda seconds: bool(pipe.poll(seconds * 1000)))
            self._unsent = self._unsent[os.write(self._input.fileno(), self._unsent) :]

    def _listen(self, subscription: Json | None) -> None:
        if subscription:
            self._post(subscription, self._watch(NOTICE_S))

    def _read(self) -> None:
        with self._output, self._errors:
            self._why_ended = self._read_until_end()
        self.ended.set()
        self._look_again()

    def _read_until_end(self) -> str:
        unread = b""
        with selectors.PollSelector() as pipes:
            for stream in (self._output, self._errors):
                pipes.register(stream, selectors.EVENT_READ)
            while pipes.get_map() and ((ready := pipes.select(_EXIT_LOOK_S)) or self._process.poll() is None):
                for pipe, _ in ready:
                    if not (piece := os.read(pipe.fd, _PIECE_BYTES)):
                        pipes.unregister(pipe.fd)
                    if pipe.fileobj is self._errors:
                        self._log = (self._log + (piece or b"\n"))[-_LOG_BYTES:]
                    else:
                        *lines, unread = (unread + (piece or b"\n")).split(b"\n")
                        self._deliver(lines)
                if len(unread) > MAX_MESSAGE_BYTES:
                    return f"it wrote a line of over {MAX_MESSAGE_BYTES} bytes"
        try:
            status = self._process.wait(_EXIT_LOOK_S)
        except subprocess.TimeoutExpired:
            return "it closed its output"
        return f"it exited with status {status}" if status >= 0 else f"signal {-status} ended it"

    def _deliver(self, lines: list[bytes]) -> None:
        for reply in (reply for line in lines for reply in self._replies(line)):
            if isinstance(reply.get("id"), int) and (awaited := self._awaited.get(reply["id"])):
                awaited[0].update(reply)
                awaited[1].set()
