"""Comparing what the router would do with what a labelled sentence asks for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frouter.config.readers import Invalid, json_list, json_object, list_of, whole_number, words
from frouter.config.userfiles import ConfigError, read_json_lines
from frouter.models.answers import Call
from frouter.proposers.model.confidence import USUAL, threshold_for
from frouter.text import Json, as_text, dig
from frouter.tools.tool import Tool

RIGHT, MISSED, WRONG, LEFT_ALONE, ACTED = "right", "missed", "wrong_action", "left_alone", "acted_on"

THRESHOLDS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
_HARM_OF_AN_ACTION = 2  # Against a miss, which the upstream still answers.


@dataclass(frozen=True)
class Case:
    say: str
    calls: tuple[Call, ...]
    at_least: int
    """How many of the calls need no earlier result, and so belong in the first round."""


def read_cases(path: Path, tools: Mapping[str, Tool]) -> list[Case]:
    def read_call(value: Any, key: str) -> Call:
        name = words(json_object(value, key).get("name"), f"{key}.name")
        if name not in tools:
            raise Invalid(f"{key}.name", f"is {name}, which is not a loaded tool; use the config that has it")
        return Call(name, json_object(value.get("arguments", {}), f"{key}.arguments"))

    cases = []
    for place, line in read_json_lines(path):
        try:
            say = words(json_object(line, "").get("say"), "say")
            calls = list_of(read_call)(line.get("calls"), "calls")
            first_round = json_list(dig(line, "rounds", 0) or list(calls), "rounds[0]")
            cases.append(
                Case(say, calls, whole_number(0, len(calls))(len(first_round), "the size of rounds[0]"))
            )
        except Invalid as error:
            raise ConfigError(f"{place}: {error}") from None
    if not cases:
        raise ConfigError(f'{path}: holds no cases; write one {{"say": ..., "calls": [...]}} on each line')
    return cases


def grade(case: Case, made: Sequence[Call], tools: Mapping[str, Tool]) -> str:
    """Only the arguments that the case lists are compared, ignoring case."""
    if not case.calls:
        return ACTED if made else LEFT_ALONE
    if len(made) > len(case.calls):
        return WRONG
    for wanted, call in zip(case.calls, made, strict=False):
        given = _defaults(tools[call.name]) | (call.arguments or {})
        if call.name != wanted.name or any(
            not _same(given.get(k), v) for k, v in (wanted.arguments or {}).items()
        ):
            return WRONG
    return RIGHT if len(made) >= case.at_least else MISSED


def invented(case: Case, made: Sequence[Call], tools: Mapping[str, Tool]) -> list[str]:
    """Optional arguments that the case does not list, the sentence does not hold, and no default explains."""
    return [
        name
        for wanted, call in zip(case.calls, made, strict=False)
        for name, value in (call.arguments or {}).items()
        if name not in (wanted.arguments or {})
        and name not in tools[call.name].parameters.get("required", ())
        and not _same(value, _defaults(tools[call.name]).get(name))
        and _plain(value) not in case.say.casefold()
    ]


def counts_at(threshold: float, unguarded: Sequence[tuple[str, float]]) -> Counter[str]:
    """From each case's grade without the guard, and the confidence that it came with."""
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
    properties = tool.parameters.get("properties", {})
    return {name: default for name in properties if (default := dig(properties, name, "default")) is not None}


def _plain(value: Any) -> str:
    return as_text(value).casefold()


def _same(one: Any, other: Any) -> bool:
    return one == other or _plain(one) == _plain(other)
