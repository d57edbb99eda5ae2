"""Reading a request's head and body, strictly and within limits."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from frouter.server.errors import HttpError, bad_request, busy
from frouter.text import HTTP_TOKEN

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 100
MAX_BODY_BYTES = 32 * 2**20
MAX_BYTES_IN_FLIGHT = 48 * 2**20

_UNMETERED_BYTES = 64 * 1024  # So that big uploads cannot shut out a short command.
_PIECE_BYTES = 64 * 1024
_MAX_LINE_BYTES = 1024
_MAX_TRAILERS = 32
_REQUEST_LINE = re.compile(rf"({HTTP_TOKEN}) ([!-~\x80-\xff]+) (HTTP/1\.[01])")
_HEADER = re.compile(rf"({HTTP_TOKEN}):([\t -~\x80-\xff]*)")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")


class Head(NamedTuple):
    method: str
    target: str
    version: str
    fields: dict[str, str]
    """By lower-case name. Repeated headers are joined by commas."""


class Budget:
    """The bytes of request bodies that are in memory at once."""

    def __init__(self, limit: int = MAX_BYTES_IN_FLIGHT) -> None:
        self._free = limit
        self._lock = threading.Lock()

    @contextmanager
    def claim(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that grows the claim to a body size, or raises `HttpError`."""
        held = 0

        def grow_to(size: int) -> None:
            nonlocal held
            more = size - _UNMETERED_BYTES - held
            if more > 0:
                with self._lock:
                    if more > self._free:
                        raise busy("large requests")
                    self._free -= more
                held += more

        try:
            yield grow_to
        finally:
            with self._lock:
                self._free += held


def read_head(stream: io.BufferedIOBase) -> Head:
    """http.server's own parser is made for mail. It can skip a header, which access may depend on."""
    lines = _head_lines(stream)
    start = _REQUEST_LINE.fullmatch(next(lines) or next(lines))  # Some clients end a body with a line.
    if not start:
        raise _bad_http()
    fields: dict[str, str] = {}
    for line in iter(lines.__next__, ""):
        if not (header := _HEADER.fullmatch(line)):
            raise _bad_http()
        name, value = header[1].lower(), header[2].strip()
        fields[name] = f"{fields[name]}, {value}" if name in fields else value
    return Head(start[1], start[2], start[3], fields)


def _head_lines(stream: io.BufferedIOBase) -> Iterator[str]:
    left = MAX_HEAD_BYTES
    for _ in range(MAX_HEADERS + 2):
        line = stream.readline(left + 1)
        if (left := left - len(line)) < 0:
            break
        if not line.endswith(b"\n"):
            raise _bad_http()
        yield line[:-1].removesuffix(b"\r").decode("latin-1")
    message = f"The headers are over {MAX_HEAD_BYTES // 1024} kB or {MAX_HEADERS} lines. Send fewer."
    raise HttpError(431, "large-headers", message)


def _bad_http() -> HttpError:
    message = "This is not a well-formed HTTP/1.1 request. Is the URL http://, not https://?"
    return HttpError(400, "bad-http", message)


def declared_length(headers: Mapping[str, str]) -> int | None:
    """None for a chunked body. Repeated headers come joined by commas, and so are refused."""
    length, coding = headers.get("content-length"), headers.get("transfer-encoding")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpError(
            415, "compressed-body", "Compressed bodies are not read. Send it without Content-Encoding."
        )
    if coding is not None:
        if coding.strip().lower() != "chunked" or length is not None:
            raise bad_request('Send either Content-Length or "Transfer-Encoding: chunked".')
        return None
    if length is not None and not re.fullmatch(r"[0-9]{1,19}", length.strip()):
        raise bad_request("Content-Length must be one whole number.")
    return _within_limit(int(length or 0))


def read_body(stream: io.BufferedIOBase, length: int | None) -> Iterator[bytes]:
    total = 0
    for missing in _chunk_sizes(stream) if length is None else [length]:
        total = _within_limit(total + missing)
        while missing:
            if not (piece := stream.read1(min(missing, _PIECE_BYTES))):
                raise bad_request("The body ended early. Send all of it.")
            missing -= len(piece)
            yield piece


def _chunk_sizes(stream: io.BufferedIOBase) -> Iterator[int]:
    while line := _CHUNK_SIZE.fullmatch(stream.readline(_MAX_LINE_BYTES)):
        if size := int(line[1], 16):
            yield size
            if stream.read(2) == b"\r\n":
                continue
        elif any(stream.readline(_MAX_LINE_BYTES) == b"\r\n" for _ in range(_MAX_TRAILERS)):
            return
        break
    raise bad_request("The chunked body is malformed. Check its chunk sizes and line ends.")


def _within_limit(size: int) -> int:
    if size > MAX_BODY_BYTES:
        message = f"The body is over {MAX_BODY_BYTES // 2**20} MB. Send fewer or smaller images."
        raise HttpError(413, "too-large", message)
    return size
