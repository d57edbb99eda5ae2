"""Comparing what the router would do with what a labelled sentence asks for."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from frouter.config.userfiles import ConfigError
from frouter.language import split
from frouter.models.answers import Call
from frouter.proposers.learned.examples import read_examples
from frouter.proposers.model.confidence import USUAL, threshold_for
from frouter.text import Json, as_text, dig
from frouter.tools.tool import Tool

RIGHT, MISSED, WRONG, LEFT_ALONE, ACTED = "right", "missed", "wrong_action", "left_alone", "acted_on"

THRESHOLDS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
_HARM_OF_AN_ACTION = 2  # Against a miss, which the upstream still answers.
_STATED_DEFAULT = re.compile(r"(?i)\bdefault(?::|s to| is) ([^.,;)]+)")


class Case(NamedTuple):
    say: str
    calls: tuple[Call, ...]
    at_least: int
    """How many of the calls need no earlier result, and so belong in the first round."""


def read_cases(path: Path, tools: Mapping[str, Tool]) -> list[Case]:
    cases = []
    for say, calls, place, line, _ in read_examples(path):
        if unknown := [name for name, _ in calls if name not in tools]:
            raise ConfigError(
                f"{place}: {unknown[0]}, which is not a loaded tool; use the config that has it"
            )
        first_round = dig(line, "rounds", 0) or calls
        if not isinstance(first_round, list | tuple) or len(first_round) > len(calls):
            raise ConfigError(f'{place}: "rounds" must group the indexes of the calls, as in [[0, 1], [2]]')
        cases.append(Case(say, tuple(Call(*call) for call in calls), len(first_round)))
    if not cases:
        raise ConfigError(f'{path}: holds no cases; write one {{"say": ..., "calls": [...]}} on each line')
    return cases


def grade(case: Case, made: Sequence[Call], tools: Mapping[str, Tool]) -> str:
    if not case.calls:
        return ACTED if made else LEFT_ALONE
    for wanted, call in zip(case.calls, made, strict=False):
        given, listed = _defaults(tools[call.name]) | (call.arguments or {}), wanted.arguments or {}
        if call.name != wanted.name or any(_plain(given.get(k)) != _plain(v) for k, v in listed.items()):
            return WRONG
    if len(made) > len(case.calls) or invented(case, made, tools):
        return WRONG
    return RIGHT if len(made) >= case.at_least else MISSED


def invented(case: Case, made: Sequence[Call], tools: Mapping[str, Tool]) -> list[str]:
    """Optional arguments that the case does not list, the sentence does not hold, and no default explains."""
    return [
        name
        for wanted, call in zip(case.calls, made, strict=False)
        for name, value in (call.arguments or {}).items()
        if call.name == wanted.name
        and name not in [*(wanted.arguments or {}), *tools[call.name].parameters.get("required", ())]
        and _plain(value) != _plain(_defaults(tools[call.name]).get(name))
        and _plain(value) not in _plain(case.say)
    ]


def counts_at(threshold: float, unguarded: Sequence[tuple[str, float]]) -> Counter[str]:
    """From each case's grade at the lowest threshold, and the confidence that it came with."""
    stopped = {RIGHT: MISSED, WRONG: MISSED, ACTED: LEFT_ALONE}
    return Counter(stopped.get(mark, mark) if sure < threshold else mark for mark, sure in unguarded)


def best_threshold(unguarded: Sequence[tuple[str, float]]) -> float:
    """Where the cases cannot tell thresholds apart, the one nearest to the default."""

    def harm(threshold: float) -> tuple[int, float]:
        counts = counts_at(threshold, unguarded)
        errors = counts[MISSED] + _HARM_OF_AN_ACTION * (counts[WRONG] + counts[ACTED])
        return errors, abs(threshold - threshold_for(USUAL))

    return min(THRESHOLDS, key=harm)


def _defaults(tool: Tool) -> Json:
    """Also those that only a description states."""
    properties = tool.parameters.get("properties", {})
    stated = {
        name: _STATED_DEFAULT.search(as_text(dig(properties, name, "description"))) for name in properties
    }
    return {name: found[1] if found else dig(properties, name, "default") for name, found in stated.items()}


def _plain(value: Any) -> str:
    """Without case, punctuation and a leading article."""
    words = [word.folded for word in split(as_text(value))]
    return "".join(words[1:] if words[1:] and words[0] in ("the", "a", "an") else words).removesuffix(".0")
