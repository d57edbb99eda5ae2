"""The guard: how sure was the model of its calls? These are plain functions of its tokens."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum

from frouter.models.answers import Call, Token
from frouter.routing.prompts import DECLINE
from frouter.tools.tool import Tool

_CALL_START = re.compile(r"\s*(?:[<\[{]|$)")


class Opening(Enum):
    DECLINE = "the word for no"
    CALL = "markup"
    THINKING = "a thinking tag"
    WORDS = "an answer, or a preamble to a call"


def read_opening(token: Token) -> Opening:
    text = token.text.strip()
    if text and DECLINE.startswith(text):
        return Opening.DECLINE
    if "think" in text and text.startswith(("<", "[")):
        return Opening.THINKING
    return Opening.CALL if _CALL_START.match(text) else Opening.WORDS


def confidence(tokens: Sequence[Token], calls: Sequence[Call], said: str) -> float:
    return tokens[0].probability


def without_invented_values(
    calls: Sequence[Call], tokens: Sequence[Token], said: str, tools: Mapping[str, Tool]
) -> tuple[Call, ...]:
    return tuple(calls)
