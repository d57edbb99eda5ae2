"""Whole sentences that a tool's phrases match, to learn from and to show."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from frouter.proposers.phrases.syntax import Choice, Listed, Number, Part, Slot, Text, parse_phrase
from frouter.text import Json, as_text
from frouter.tools.schema import BadArguments, conform
from frouter.tools.tool import Tool


def samples(tool: Tool, limit: int = 8) -> list[tuple[str, Json]]:
    """Sentences with their arguments. The phrases take turns, as do their choices, the plainest first."""
    parsed = [(parse_phrase(phrase.say, tool.parameters), phrase.arguments) for phrase in tool.phrases]
    found: dict[str, Json] = {}
    turns: Counter[int] = Counter()
    for (parts, is_question), fixed in parsed * limit:
        arguments = dict(fixed)
        try:
            sentence = " ".join("".join(_spell(parts, arguments, turns)).split()) + "?" * is_question
            found.setdefault(sentence.replace(" ?", "?"), conform(arguments, tool.parameters))
        except BadArguments:
            continue
        if len(found) == limit:
            break
    return list(found.items())


def _spell(parts: list[Part], arguments: Json, turns: Counter[int]) -> Iterator[str]:
    for part in parts:
        turns[id(part)] += 1
        if isinstance(part, Choice):
            branches = sorted(part.branches, key=bool)
            yield from _spell(branches[(turns[id(part)] - 1) % len(branches)], arguments, turns)
        elif isinstance(part, Slot):
            values = list(_values(part))
            if not values:
                raise BadArguments
            value = arguments[part.name] = values[(turns[id(part)] - 1) % len(values)]
            if isinstance(value, bool):
                yield "on" if value else "off"
            else:
                yield as_text(value).replace("_", " ") if isinstance(part, Listed) else as_text(value)
        else:
            yield part.written


def _values(slot: Listed | Number | Text) -> Iterator[Any]:
    if isinstance(slot, Listed):
        yield from dict.fromkeys(value for _, value in slot.spellings)
        return
    bounds = [slot.schema.get("maximum"), slot.schema.get("minimum")]
    guesses = (
        [20, 50, 5, *bounds] if isinstance(slot, Number) else [slot.name, "example.com", "192.168.1.1", "7"]
    )
    fitting = (guess for guess in guesses if _fits(guess, slot))
    yield from islice(fitting, 3 if isinstance(slot, Number) else 1)


def _fits(value: Any, slot: Slot) -> bool:
    try:
        conform({"value": value}, {"properties": {"value": slot.schema}, "required": ["value"]})
    except BadArguments:
        return False
    return value is not None
