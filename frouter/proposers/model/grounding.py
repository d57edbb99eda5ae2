"""Comparing calls with what was said. The guard weighs this with the model's own doubt."""

import difflib
import re
from collections.abc import Mapping, Sequence

from frouter.models.answers import Call
from frouter.text import dump
from frouter.tools.tool import Tool

# Left for `re` to compile on first use, which keeps them out of the start.
_NUMBER = (
    r"\d|\b(zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|"
    r"seven|eigh|nine)ty\w*|hundred|thousand|dozen|half|halfway|quarter|third|full|fully|max\w*|minimum)\b"
)
_CLOCK_TIME = r"(?a)\b\d{1,2}(:\d\d\b|\s?[ap]\.?m\b|\s?o['’]?clock)|\d{1,2}[点點]"
_HOW_OR_WHEN = (
    r"\bhow (to|(do|can|should|would) (i|we|you|one))\b|怎么(?!样)|如何(?=\w)"
    r"|\b(when|whenever|once|after|before|until|as soon as) (i|we|you|he|she|they|it|the|my)\b|的时候"
)
_STEM = r"([^\W\d_]{4})[^\W\d_]*"
_NEAR_SPELLING = 0.75
_HEARD_CHARS = 8000


def is_stated(value: object, heard: str) -> bool | None:
    """None when words cannot tell: for a flag or a list, or when the value would be a translation."""
    heard = heard[-_HEARD_CHARS:].casefold()
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        return None
    words = set(re.findall(r"[^\W_]+", heard))
    pieces = re.findall(r"[^\W_]+", str(value).casefold())
    run_together = re.sub(r"[\W_]", "", heard)
    if any(_is_among(piece, words, run_together) for piece in pieces):
        return True
    if re.search(r"\d", str(value)) and re.search(_NUMBER, heard):
        return True  # "Ten minutes" can rightly become 600, and "7pm" 19:00.
    return False if all(word.isascii() for word in words) else None


def _is_among(piece: str, words: set[str], run_together: str) -> bool:
    if piece in words or ((len(piece) > 3 or not piece.isascii()) and piece in run_together):
        return True
    if len(piece) <= 3:  # It may be short for one of them, as "c" is for Celsius.
        return any(word.startswith(piece) for word in words)
    return bool(difflib.get_close_matches(piece, words, 1, _NEAR_SPELLING))


def count_unclaimed_words(message: str, calls: Sequence[Call], tools: Mapping[str, Tool]) -> int:
    """The longer words whose stem is neither in the calls nor in their tools' definitions."""
    claimed = dump(
        [(call.arguments, call.name in tools and tools[call.name].spec) for call in calls]
    ).casefold()
    return sum(stem not in claimed for stem in re.findall(_STEM, message.casefold()))


def is_not_for_now(message: str, calls: Sequence[Call]) -> bool:
    """Tools act at once. Does the message ask how, or name a moment that no argument takes up?"""
    claimed = dump([call.arguments for call in calls]).casefold()
    message = message.casefold()
    if re.search(_CLOCK_TIME, message) and not re.search(r"\d", claimed):
        return True
    return any(cue[0] not in claimed for cue in re.finditer(_HOW_OR_WHEN, message))
