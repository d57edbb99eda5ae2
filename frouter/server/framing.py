"""Reading a request's head and body, strictly and within limits."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from frouter.apis.errors import HttpError, bad_request
from frouter.text import HTTP_TOKEN

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 100

_PIECE_BYTES = 32 * 1024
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


def declared_length(headers: Mapping[str, str], limit: int) -> int | None:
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
    return _within_limit(int(length or 0), limit)


def read_body(stream: io.BufferedIOBase, length: int | None, limit: int) -> Iterator[bytes]:
    total = 0
    for missing in _chunk_sizes(stream) if length is None else [length]:
        total = _within_limit(total + missing, limit)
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


def _within_limit(size: int, limit: int) -> int:
    if size > limit:
        remedy = "Send fewer or smaller images, or raise max_body_bytes."
        raise HttpError(413, "too-large", f"The body is over {limit:,} bytes. {remedy}")
    return size
