"""Server-sent events, read and written as bytes."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

from frouter.text import encode

DONE = b"[DONE]"
MAX_EVENT_BYTES = 4 * 2**20


def event(value: Any) -> bytes:
    return b"data: " + encode(value) + b"\n\n"


def read_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each event, however the stream was cut into chunks. ValueError for an oversized one."""
    data: list[bytes] = []
    size = 0
    for line in _lines(chunks):
        line = line.removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
            size += len(line)
            _check(size)
        elif not line and data:
            if joined := b"\n".join(data).strip():
                yield joined
            data, size = [], 0


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    partial = bytearray()
    after_cr = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            partial += piece
            _check(len(partial))
            if piece.endswith((b"\n", b"\r")):
                yield bytes(partial).rstrip(b"\r\n")
                partial.clear()
    # Some servers end the last event with the connection instead of a blank line.
    yield bytes(partial)
    yield b""


def _check(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise ValueError(f"an event is over {MAX_EVENT_BYTES} bytes")
