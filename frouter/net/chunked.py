"""Decoding a response's chunked body, with everything that arrived together in one piece.

http.client gives one chunk at a time. A model's stream has a chunk for each token, and relaying those
singly costs several system calls each, just when we have fallen behind.
"""

import re
from collections.abc import Iterable, Iterator

_MAX_FRAMING_BYTES = 8192
_SIZE_LINE = re.compile(rb"(?:\r?\n)?0*([1-9A-Fa-f][0-9A-Fa-f]{0,15})(?:[ \t;][^\r\n]*)?\r?\n")
_LAST_CHUNK = re.compile(rb"(?:\r?\n)?0+(?:[ \t;][^\r\n]*)?\r?\n(?:[^\r\n]+\r?\n)*\r?\n")


def dechunk(arrivals: Iterable[bytes]) -> Iterator[bytes]:
    """Raises ValueError when the body is cut off or malformed."""
    framing, missing = b"", 0
    for arrival in arrivals:
        data = framing + arrival
        pieces, end = [data[:missing]], missing
        while end < len(data) and (line := _SIZE_LINE.match(data, end)):
            start = line.end()
            end = start + int(line[1], 16)
            pieces.append(data[start:end])
        framing, missing = data[end:], max(0, end - len(data))
        if content := b"".join(pieces):
            yield content
        if _LAST_CHUNK.match(framing):
            return
        if len(framing) > _MAX_FRAMING_BYTES:
            break
    raise ValueError("the chunked body does not end")
