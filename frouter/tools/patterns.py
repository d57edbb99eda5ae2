"""JSON Schema's regular expressions, matched so that no text can stall the daemon.

`re` backtracks and holds the GIL while it does, so a match that might be slow runs in a child process.
"""

import marshal
import math
import re
import subprocess
import sys

MAX_STEPS_IN_PROCESS = 3_000_000
CHILD_TIMEOUT_S = 2

_CHILD = f"""
import marshal, re, signal, sys
signal.alarm({CHILD_TIMEOUT_S + 1})  # In case the daemon is gone.
method, pattern, text = marshal.loads(sys.stdin.buffer.read())
sys.exit(not getattr(re, method)(pattern, text, re.ASCII))
"""

_TOKEN = re.compile(
    r"""(?P<unknown> \\[1-9] | \(\?(?![:=!<]|P<|[ims]+\)) )
      | (?P<anchor>  [$^] | \\[AZbB] | \(\?[ims]+\) )
      | (?P<look>    \(\?<?[=!] )
      | (?P<open>    \((?:\?:|\?P?<\w+>)? )
      | (?P<repeat>  (?:[*+?] | \{(?=[\d,])(?P<least>\d*)(?:,(?P<most>\d*))?\}) [?+]? )
      | \[\^?\]?(?:\\.|[^]\\])*\] | \\. | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_REPEATS = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}


def pattern_problem(pattern: str) -> str | None:
    try:
        re.compile(_for_python(pattern), re.ASCII)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        return str(getattr(error, "msg", error))
    return None


def matches(pattern: str, text: str, *, whole: bool = False) -> bool:
    """Whether the pattern is found in the text, or is all of it. A match that takes too long is a miss."""
    method = "fullmatch" if whole else "search"
    pattern = _for_python(pattern)
    anchored = whole or (pattern.startswith("^") and "|" not in pattern)
    if _is_quick(pattern, len(text), attempts=1 if anchored else len(text) + 1):
        return getattr(re, method)(pattern, text, re.ASCII) is not None
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _CHILD],
            input=marshal.dumps((method, pattern, text)),
            capture_output=True,
            env={},
            timeout=CHILD_TIMEOUT_S,
        )
    except (subprocess.TimeoutExpired, OSError):
        return False
    return child.returncode == 0


def _for_python(pattern: str) -> str:
    def respell(token: re.Match[str]) -> str:
        if token["open"]:
            return token[0].replace("(?<", "(?P<")
        return r"\Z" if token[0] == "$" else token[0]  # Python's `$` would let a final newline through.

    return _TOKEN.sub(respell, pattern)


def _is_quick(pattern: str, length: int, attempts: int) -> bool:
    """Whether the match is sure to be short, even if every character fits every part of the pattern.

    Let a step taken after k characters count for `weight ** k`. No step then counts for less than
    `weight ** length`, so each weight gives a bound. Heavy ones suit flat patterns, light ones nested.
    """
    try:
        return any(
            attempts * _weighted_steps(pattern, weight) <= MAX_STEPS_IN_PROCESS * weight**length
            for weight in ((length + 1) / (length + 3), 0.6, 0.35)
        )
    except OverflowError:
        return False


def _weighted_steps(pattern: str, weight: float) -> float:
    # Each piece is a pair: the ways to get through it, and the steps spent in it.
    groups: list[tuple[bool, list[list[tuple[float, float]]]]] = [(False, [[]])]
    for token in _TOKEN.finditer(f"{pattern})"):
        branches = groups[-1][1]
        if token["unknown"]:
            return math.inf
        if token["open"] or token["look"]:
            groups.append((bool(token["look"]), [[]]))
        elif token[0] == "|":
            branches.append([])
        elif token["repeat"]:
            ways, steps = branches[-1].pop()
            least, most = _repeat_range(token)
            branches[-1].append((_series(ways, least, most), _series(ways, 0, most) * steps))
        elif token[0] == ")":
            ways, steps = _either(branches)
            is_lookaround = groups.pop()[0]
            if groups:
                groups[-1][1][-1].append((1 if is_lookaround else ways, steps))
        else:
            branches[-1].append((1 if token["anchor"] else weight, 1))
    return steps


def _either(branches: list[list[tuple[float, float]]]) -> tuple[float, float]:
    all_ways, all_steps = 0.0, float(len(branches))
    for branch in branches:
        arrivals = 1.0
        for ways, steps in branch:
            all_steps += arrivals * steps
            arrivals *= ways
        all_ways += arrivals
    return all_ways, all_steps


def _repeat_range(token: re.Match[str]) -> tuple[float, float]:
    if token["least"] is None:
        return _REPEATS[token[0][0]]
    least = int(token["least"] or 0)
    return least, least if token["most"] is None else float(token["most"] or math.inf)


def _series(ratio: float, first: float, last: float) -> float:
    """The sum of `ratio ** n` for n from first to last."""
    if ratio == 1:
        return last - first + 1
    return (math.pow(ratio, first) - math.pow(ratio, last + 1)) / (1 - ratio)
