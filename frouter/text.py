"""JSON and text, written one way everywhere."""

import hashlib
import json
import math
from typing import Any

Json = dict[str, Any]

CUT_MARK = " [cut]"
HTTP_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"  # A method, or a header's name.


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SORTING_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def parse(text: str | bytes) -> Any:
    """Parse JSON. Whatever is wrong with it, NaN and endless nesting included, is a ValueError."""
    try:
        return _DECODER.decode(text if isinstance(text, str) else text.decode())
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_or_none(text: str | bytes) -> Any:
    try:
        return parse(text)
    except ValueError:
        return None


def dump(value: Any) -> str:
    return _ENCODER.encode(value)


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dump(value)


def utf8(text: str) -> bytes:
    """A lone surrogate becomes `\\ud800`, which inside a JSON string is its own escape."""
    return text.encode("utf-8", "backslashreplace")


def encode(value: Any) -> bytes:
    return utf8(dump(value))


def digest(*values: Any) -> str:
    """A short name for JSON values, whatever the order of their keys. Safe as a file name."""
    return hashlib.sha256(utf8(_SORTING_ENCODER.encode(values))).hexdigest()[:32]


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path in JSON that somebody else wrote, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def member(value: Any, name: str) -> Any:
    """One step of a written path, where a number counts into a list."""
    is_index = isinstance(value, list) and name.isdecimal() and len(name) < 10
    return dig(value, int(name) if is_index else name)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + CUT_MARK


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, so that text can neither start a line nor drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
