"""The guard: how sure was the model of its calls? Plain functions of its tokens' probabilities.

A model decides to act with the token that opens a call, so the confidence starts as that token's
probability. It is lowered in two ways:

- The doubt (1 - probability) is multiplied when the message says more than the calls account for.
  A model that has no doubt loses nothing, so words alone never veto.
- A server that holds its model to the schemas turns any wish into some valid call. That shows as an
  unlikely name or unlikely required arguments.
"""

import bisect
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from frouter.models.answers import Call, Token
from frouter.proposers.model import grounding
from frouter.proposers.model.prompts import DECLINE
from frouter.text import as_text
from frouter.tools.tool import Tool

# Right calls often waver between two spellings, so this counts for less than the opening: at a
# threshold of 0.95, the name and the required arguments together have to be 0.43 likely.
CHOICE_WEIGHT = 0.06
NOT_NOW_DOUBT = 20
SPARE_WORDS = 2
SURE_OF_A_VALUE = 0.9

_CALL_START = re.compile(r'<tool|<function|<\|tool|<\|python_tag|to=functions|\[TOOL|\[?\{\s*"')
_THINKING_START = re.compile(r"\s+$|\s*[<\[]\|?(think|channel)", re.IGNORECASE)
_THINKING_END = re.compile(r".*(</think>|\[/THINK\]|<\|end\|>)", re.DOTALL)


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
    likely = (rival.text for rival in token.rivals if rival.probability > 0.01)
    weighed_a_call = any(rival == "<" or _CALL_START.match(rival) for rival in likely)
    return Opening.DECLINE if DECLINE.startswith(text) or weighed_a_call else Opening.WORDS


class Judgement(NamedTuple):
    confidence: float
    calls: tuple[Call, ...]
    """Without the optional values that the model made up."""


def judge(
    calls: Sequence[Call], tokens: Sequence[Token], message: str, heard: str, tools: Mapping[str, Tool]
) -> Judgement:
    """`heard` is all that the model was told in the session: the messages, and what tools returned."""
    writing = _Writing(tokens)
    doubt = (1 - writing.opening()) * max(
        1, grounding.count_unclaimed_words(message, calls, tools) - SPARE_WORDS
    )
    if grounding.is_not_for_now(message, calls):
        doubt *= NOT_NOW_DOUBT
    scores, kept = [max(0, 1 - doubt)], []
    for call in calls:
        required = tools[call.name].parameters.get("required", ()) if call.name in tools else ()
        choice = writing.read_name(call.name)
        likelihoods = {
            name: writing.read_argument(name, value) for name, value in (call.arguments or {}).items()
        }
        choice *= math.prod(likelihood for name, likelihood in likelihoods.items() if name in required)
        scores.append(choice**CHOICE_WEIGHT)
        arguments = dict(call.arguments or {})
        for name, likelihood in likelihoods.items():
            if name in required or likelihood >= SURE_OF_A_VALUE:
                continue
            stated = grounding.is_stated(arguments[name], heard)
            if stated is None:  # Keeping it and dropping it could both be wrong.
                scores.append(likelihood)
            elif not stated:
                del arguments[name]
        kept.append(call if call.arguments is None else replace(call, arguments=arguments))
    return Judgement(round(min(scores), 6), tuple(kept))


class _Writing:
    """The tokens as one text, read from left to right. What cannot be found in it casts no doubt."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._text = "".join(token.text for token in tokens)
        self._starts = list(itertools.accumulate((len(token.text) for token in tokens), initial=0))
        thinking = _THINKING_END.match(self._text)
        self._at = thinking.end() if thinking else 0

    def opening(self) -> float:
        markup = _CALL_START.search(self._text, self._at)
        if not self._at and read_opening(self._tokens[0]) is Opening.CALL:
            return self._tokens[0].probability
        self._at = markup.start() if markup else self._at
        return self._likelihood(self._at, self._at + 1)

    def read_name(self, name: str) -> float:
        start = self._text.find(name, self._at)
        if start < 0:
            return 1.0
        self._at = start + len(name)
        return self._likelihood(start, self._at)

    def read_argument(self, name: str, value: object) -> float:
        """From the comma or brace before it, where the call could have ended, to the value's end."""
        key = re.compile(rf'[,{{]?\s*["=]{re.escape(name)}[">]').search(self._text, self._at)
        if key is None:
            return 1.0
        written = as_text(value)
        start = self._text.find(written, key.end(), key.end() + len(written) + 4)
        self._at = (key.end() + 3 if start < 0 else start) + len(written)
        return self._likelihood(key.start(), self._at)

    def _likelihood(self, start: int, end: int) -> float:
        first, last = bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, end)
        return math.prod(token.probability for token in self._tokens[first:last])
