"""router.log, with a line for each request and each warning, and the debug transcript."""

import contextlib
import errno
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.state.store import open_private
from frouter.text import clip, dump, printable, utf8

LOG_NAME = "router.log"
_REPEAT_AFTER_S = 60
_RECENT_WARNINGS = 100
_WARNING_CHARS = 1000
_TRANSCRIPT_LINE_CHARS = 16_000
_REQUEST_LINE = (
    r"\S+ \S+ client=(\S+) route=(\S+) why=(\S+) tools=(\S+) failed=(\S+) "
    r"calls=(\d+) ms=(\d+\.\d) status=(\d+)(?: caller=\S+)?$"
)


class RequestRecord(NamedTuple):
    client: str
    route: str
    why: str
    tools: tuple[str, ...]
    failed: tuple[str, ...]
    model_calls: int
    ms: float
    status: int
    caller: str = ""

    def __str__(self) -> str:
        return (
            f"client={self.client} route={self.route} why={self.why} tools={','.join(self.tools) or '-'} "
            f"failed={','.join(self.failed) or '-'} "
            f"calls={self.model_calls} ms={self.ms:.1f} status={self.status}"
        ) + (self.caller and f" caller={self.caller}")


def read_records(logs_dir: Path) -> Iterator[RequestRecord]:
    for name in (f"{LOG_NAME}.1", LOG_NAME):
        with (
            contextlib.suppress(FileNotFoundError),
            open(logs_dir / name, encoding="utf-8", errors="replace") as file,
        ):
            for found in filter(None, map(re.compile(_REQUEST_LINE).match, file)):
                client, route, why, tools, failed, calls, ms, status = found.groups()
                yield RequestRecord(
                    client, route, why, _names(tools), _names(failed), int(calls), float(ms), int(status)
                )


def _names(joined: str) -> tuple[str, ...]:
    return () if joined == "-" else tuple(joined.split(","))


class _RotatingFile:
    """Opened for each write, so that it can be deleted or moved at any time."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = str(path)
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._is_failing = False

    def append(self, lines: Iterable[str]) -> None:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        data = utf8("".join(f"{now} {printable(line)}\n" for line in lines))
        with self._lock:
            try:
                self._write(data)
                self._is_failing = False
            except OSError as error:  # A full disk must not stop the serving.
                if not self._is_failing:
                    _to_stderr(f"warning: cannot write {self._path} ({error.strerror}); its lines are lost")
                self._is_failing = True

    def _write(self, data: bytes) -> None:
        descriptor = open_private(self._path, os.O_APPEND)
        try:
            written = os.write(descriptor, data)
            size = os.fstat(descriptor).st_size
            if written < len(data):  # Half a line would spoil the next one too.
                os.ftruncate(descriptor, size - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if size >= self._max_bytes:
                os.replace(self._path, f"{self._path}.1")
                os.close(open_private(self._path, os.O_APPEND))
        finally:
            os.close(descriptor)


def _to_stderr(line: str) -> None:
    with contextlib.suppress(OSError):
        sys.stderr.write(f"frouterd: {printable(line)}\n")


class Logs:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._recent: dict[str, float] = {}
        self._lock = threading.Lock()
        self._last_session: str | None = None
        self._heard: list[str] | None = None
        self.configure(config, keys)

    def configure(self, config: Config, keys: Keys) -> None:
        self._keys = keys
        self._log = _RotatingFile(config.logs_dir / LOG_NAME, config.log_max_bytes)
        self._debug_log = _RotatingFile(config.logs_dir / "router.debug.log", config.log_max_bytes)
        self._recent = {}

    def request(self, record: RequestRecord) -> None:
        self._log.append([str(record)])

    def say(self, message: str) -> str:
        """To the log and to stderr, where a supervisor picks it up."""
        line = clip(self._keys.redact(message), _WARNING_CHARS)
        self._log.append([line])
        _to_stderr(line)
        return line

    @contextlib.contextmanager
    def listening(self) -> Iterator[list[str]]:
        """Collects the warnings meanwhile, those that were given lately too."""
        heard = self._heard = list[str]()
        try:
            yield heard
        finally:
            self._heard = None

    def warn(self, message: str) -> None:
        """The same warning is given at most once a minute."""
        now, heard = time.monotonic(), self._heard
        if heard is not None and len(heard) < _RECENT_WARNINGS // 5:
            heard.append(clip(self._keys.redact(f"warning: {message}"), _WARNING_CHARS))
        with self._lock:
            if now < self._recent.get(message, now):
                return
            if len(self._recent) >= _RECENT_WARNINGS:
                self._recent.clear()
            self._recent[message] = now + _REPEAT_AFTER_S
        self.say(f"warning: {message}")

    def transcript(self, session: str, local: list[str], handoff: list[str]) -> None:
        """One block. A bare handoff is headed by its session only when the block before was another's."""
        name = dump(session) if " " in session else session  # Or else it could pass for another kind of line.
        lines = [clip(self._keys.redact(line), _TRANSCRIPT_LINE_CHARS) for line in (name, *local, *handoff)]
        with self._lock:
            headed = local or session != self._last_session
            self._last_session = session
            self._debug_log.append(["===== SESSION_KEY ======", *lines] if headed else lines[1:])
