"""A request's JSON body, within limits."""

import codecs
import json
import re
from collections.abc import Callable
from typing import Any

from frouter.apis.errors import bad_request
from frouter.text import Json, parse

MAX_DEPTH = 64
MAX_MARKS = 500_000  # Commas and opening brackets.
LARGE_BYTES = 512 * 1024
"""Beyond this, care is taken not to copy a body."""

# The most bytes that are in memory at once, on the way to the upstream, for each byte or mark of a body.
IMAGE_COST = 2
_TEXT_COST = 4
_WIDE_TEXT_COST = 10  # One emoji has a whole string take four bytes a character.
_MARK_COST = 400

_SLICE_BYTES = 8 * 1024
_CONTAINERS = frozenset({dict, list})
_NOT_MARKS = bytes(set(range(256)) - set(b",[{\x7f"))  # A DEL counts, since it is written as six bytes.
_ESCAPE = re.compile(rb"\\u")
_DATA_URL = re.compile(rb'(?:url|file_data)":\s*"data:[^"]*(?<!\\)"')
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


def read_body(raw: bytearray, reserve: Callable[[int, int], None] = lambda cost, size: None) -> Json:
    """It empties `raw`. `reserve` hears what the body will cost, and may wait or refuse."""
    marks = len(raw.translate(None, _NOT_MARKS))
    if marks > MAX_MARKS:
        raise bad_request(f"The body has over {MAX_MARKS} commas and brackets. Send less at once.")
    images, text_cost = 0, _WIDE_TEXT_COST
    if len(raw) > LARGE_BYTES:
        images = sum(len(url[0]) for url in _DATA_URL.finditer(raw) if _is_narrow(url[0]))
        text_cost = _TEXT_COST if _is_narrow(raw) else _WIDE_TEXT_COST
    reserve(IMAGE_COST * images + text_cost * (len(raw) - images) + _MARK_COST * marks, len(raw))
    try:
        text = _escaped(raw) if images and not raw.isascii() else raw.decode("utf-8-sig")
        raw.clear()
        body = parse(text)
    except ValueError as error:
        raise bad_request(f"The body is not valid JSON ({error}). Send one JSON object in UTF-8.") from None
    if not isinstance(body, dict):
        raise bad_request("The body is not valid JSON for this URL. Send one JSON object.")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):  # Or one that could just be parsed might be too deep to write again.
        inner = (value.values() if type(value) is dict else value for value in level)
        if not (level := [item for items in inner for item in items if type(item) in _CONTAINERS]):
            return body
    raise bad_request(f"The JSON is nested deeper than {MAX_DEPTH} levels. Flatten it.")


def _is_narrow(part: bytes | bytearray) -> bool:
    return part.isascii() and not _ESCAPE.search(part)


def _escaped(raw: bytearray) -> str:
    """The same JSON in ASCII. Decoded as it is, a photo beside an emoji would take three times the memory."""
    slices = (bytes(raw[at : at + _SLICE_BYTES]) for at in range(0, len(raw), _SLICE_BYTES))
    escaped = bytearray()  # One block, which goes back to the system when it is freed.
    for text in codecs.iterdecode(slices, "utf-8-sig"):
        escaped += (text if text.isascii() else _NOT_ASCII.sub(_escape, text)).encode()
    raw.clear()
    return escaped.decode()


def _escape(run: re.Match[str]) -> str:
    return json.dumps(run[0])[1:-1]
