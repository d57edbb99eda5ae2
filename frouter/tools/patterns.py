"""JSON Schema's regular expressions, matched so that no text can stall the daemon.

`re` backtracks, and holds the GIL while it does. So it matches only single characters and anchors here.
Each piece of a pattern turns the set of places where it may start into the set of places where it can end.
"""

import math
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

MAX_MATCH_S = 2
MAX_MATCHED_CHARS = 100_000

_TOKEN = re.compile(
    r"""(?P<open>    \( (?: \?<?[=!] | \?P?<\w+> | (?P<flags>\?[ims-]*:) | (?!\?) ) )
      | (?P<repeat>  (?: [*+?] | \{(?=[\d,]) (?P<least>\d*) (?:,(?P<most>\d*))? \} ) (?!\+) \?? )
      | (?P<unknown> \\[1-9] | \((?!\?[ims]+\)) | [*+?]\+ | \{[\d,]+\}\+ )
      | \(\?[ims]+\) | \[\^?\]?(?:\\.|[^]\\])*\]
      | \\(?:x.. | u.{4} | U.{8} | N\{.*?\} | 0[0-7]{,2} | .) | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_REPEATS = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}


class _Piece(NamedTuple):
    body: "re.Pattern[str] | list[list[_Piece]]"
    """A character or an anchor, or a group's alternatives."""
    opening: str = ""
    least: int = 1
    most: float = 1


def pattern_problem(pattern: str) -> str | None:
    try:
        _parse(pattern)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        return str(getattr(error, "msg", error))
    return None


def matches(pattern: str, text: str, *, whole: bool = False) -> bool | None:
    """Whether the pattern is found in the text, or is all of it. None when that is past the limits."""
    deadline = time.monotonic() + MAX_MATCH_S

    def repeated(piece: _Piece, places: set[int]) -> set[int]:
        count = 0
        while places and count < piece.least:
            places, count = once(piece, places), count + 1
        ends = set(places)
        while places and count < piece.most:
            places, count = once(piece, places) - ends, count + 1
            ends |= places
        return ends

    def once(piece: _Piece, places: set[int]) -> set[int]:
        if time.monotonic() > deadline:
            raise TimeoutError
        if isinstance(piece.body, re.Pattern):
            return {found.end() for place in places if (found := piece.body.match(text, place))}
        if piece.opening in ("(?=", "(?!"):
            seen = {place for place in places if either(piece.body, {place})}
        elif piece.opening in ("(?<=", "(?<!"):
            seen = either(piece.body, set(range(max(places) + 1)))
        else:
            return either(piece.body, places)
        return places - seen if piece.opening.endswith("!") else places & seen

    def either(alternatives: list[list[_Piece]], starts: set[int]) -> set[int]:
        ends: set[int] = set()
        for pieces in alternatives:
            places = starts
            for piece in pieces:
                places = repeated(piece, places)
            ends |= places
        return ends

    if len(text) > MAX_MATCHED_CHARS:
        return None
    try:
        ends = either(_parse(pattern), {0} if whole else set(range(len(text) + 1)))
    except (TimeoutError, RecursionError):
        return None
    return len(text) in ends if whole else bool(ends)


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> list[list[_Piece]]:
    respelled = _TOKEN.sub(lambda token: re.sub(r"^\(\?<(?=\w)", "(?P<", token[0]), pattern)
    flags = re.compile(respelled, re.ASCII).flags  # This also finds every slip in the syntax.
    return _alternatives(_TOKEN.finditer(pattern), flags, "")


def _alternatives(tokens: Iterator[re.Match[str]], flags: int, scopes: str) -> list[list[_Piece]]:
    """Up to the end of the group. `scopes` are the openings with flags, such as `(?i:`, that it is in."""
    alternatives: list[list[_Piece]] = [[]]
    for token in tokens:
        pieces = alternatives[-1]
        if token["unknown"]:
            raise ValueError("backreferences and the extensions that only Python has are not supported")
        if token[0] == ")":
            break
        if token[0] == "|":
            alternatives.append([])
        elif token["open"]:
            inner = scopes + token[0] if token["flags"] else scopes
            pieces.append(_Piece(_alternatives(tokens, flags, inner), token[0]))
        elif token["repeat"]:
            least, most = _REPEATS.get(token[0][0]) or _counts(token)
            pieces[-1] = pieces[-1]._replace(least=least, most=most)
        elif not token[0].startswith("("):  # As in (?i), which is among the flags already.
            atom = r"\Z" if token[0] == "$" else token[0]  # Python's `$` would let a final newline through.
            pieces.append(_Piece(re.compile(scopes + atom + ")" * scopes.count("("), flags)))
    return alternatives


def _counts(token: re.Match[str]) -> tuple[int, float]:
    least = int(token["least"] or 0)
    return least, least if token["most"] is None else float(token["most"] or math.inf)
