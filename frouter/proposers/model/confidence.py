"""How sure a model was, read from its tokens' probabilities. None stands for no evidence."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from enum import Enum

from frouter.models.answers import Token
from frouter.proposers.model.prompts import DECLINE
from frouter.text import as_text

USUAL = 0.99
"""How sure a confident model is of a plain command."""
_LEEWAY = 5

_CALL_START = re.compile(r'<[|｜]?(tool|function|python_tag)|to=functions|\[TOOL|\[?\{\s*"')
_THINKING_START = re.compile(r"\s+$|\s*[<\[]\|?(think|channel)", re.IGNORECASE)
_THINKING_END = re.compile(r".*(</think>|\[/THINK\]|<\|end\|>|<channel\|>)", re.DOTALL)


class Opening(Enum):
    DECLINE = "the word for no, or words where a call could have begun"
    CALL = "markup"
    THINKING = "a thinking tag or a blank, before anything is decided"
    WORDS = "an answer, or a preamble to a call"


def read_opening(token: Token) -> Opening:
    text = token.text.strip()
    if _THINKING_START.match(token.text):
        return Opening.THINKING
    if not text or text.startswith(("<", "[", "{")):  # A special token can come without its text.
        return Opening.CALL
    # A model that weighed a call for its very first token, and chose words, has declined.
    likely = (rival.text for rival in token.rivals if (rival.probability or 0) > 0.01)
    weighed_a_call = any(rival == "<" or _CALL_START.match(rival) for rival in likely)
    return Opening.DECLINE if DECLINE.startswith(text) or weighed_a_call else Opening.WORDS


def threshold_for(usual: float) -> float:
    """A call may come with five times the usual doubt, but never with less than a fifth of the confidence."""
    return round(max(1 - _LEEWAY * (1 - min(usual, USUAL)), max(usual, 0.5) / _LEEWAY), 3)


def discounted(probability: float, factor: float) -> float:
    """With its odds divided by the factor, which means the same to a shy model as to a confident one."""
    return round(probability / (probability + (1 - probability) * factor), 6)


class Writing:
    """The tokens as one text, read from left to right, in whatever format the model writes its calls."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._text = "".join(token.text for token in tokens)
        self._starts = list(itertools.accumulate((len(token.text) for token in tokens), initial=0))
        thinking = _THINKING_END.match(self._text)
        self._at = thinking.end() if thinking else 0

    def opening(self) -> float | None:
        if self._tokens and not self._at and read_opening(self._tokens[0]) is Opening.CALL:
            return self._tokens[0].probability
        markup = _CALL_START.search(self._text, self._at)
        return self._read(markup.start(), markup.start() + 1) if markup else None

    def name(self, name: str) -> float | None:
        start = self._text.find(name, self._at)
        return self._read(start, start + len(name)) if start >= 0 else None

    def argument(self, name: str, value: object) -> float | None:
        """From the mark before its name, where the call could have ended, to the value's end."""
        key = re.compile(rf"\W{{0,3}}\b{re.escape(name)}\b").search(self._text, self._at)
        if key is None:
            return None
        written = as_text(value)
        # If it is not near, it is spelt with escapes or blanks.
        gap = self._text[key.end() : key.end() + 31 + len(written)].lower().find(written.lower())
        return self._read(key.start(), key.end() + (3 if gap < 0 else gap) + len(written))

    def _read(self, start: int, end: int) -> float | None:
        self._at = end
        first, last = bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, end)
        known = [token.probability for token in self._tokens[first:last] if token.probability is not None]
        return math.prod(known) if len(known) == len(self._tokens[first:last]) else None
