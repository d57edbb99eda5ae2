"""Server-sent events, read and written as bytes."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from frouter.text import encode

DONE = b"[DONE]"
MAX_EVENT_BYTES = 4 * 2**20


def event(value: Any) -> bytes:
    return b"data: " + encode(value) + b"\n\n"


def read_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each event, however the stream was cut into chunks. ValueError for an oversized one."""
    data, line, after_cr = bytearray(), bytearray(), False
    # Some servers end the last event with the connection instead of a blank line.
    for chunk in itertools.chain(filter(None, chunks), [b"\r\r"]):
        for piece in chunk.removeprefix(b"\n" if after_cr else b"").splitlines(keepends=True):
            line += piece
            if len(data) + len(line) > MAX_EVENT_BYTES:
                raise ValueError(f"an event is over {MAX_EVENT_BYTES} bytes")
            if piece.endswith((b"\n", b"\r")):
                whole, line = line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8), bytearray()
                if whole.startswith(b"data:"):
                    data += whole[5:].removeprefix(b" ") + b"\n"
                elif not whole:
                    yield from filter(None, [bytes(data).strip()])
                    data.clear()
        after_cr = chunk.endswith(b"\r")
