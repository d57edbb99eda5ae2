"""Remembered routes: the calls that once fulfilled a message, to be made again without the model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from frouter.loop import Outcome
from frouter.models.answers import Call
from frouter.state.store import Store
from frouter.text import Json, dig, digest
from frouter.tools.tool import Tool

# Not the question mark, which can turn an order into a question, nor the dots of a path such as "..".
_FINAL_MARK = re.compile(r"(?<=\w)[.!。！]$")
_LONGEST_REPLY = 4000


class Route(NamedTuple):
    steps: list[list[Json]]
    results: list[str]
    """A digest for each step."""
    reply: str
    verbatim: list[str]
    """The words of the message that became arguments, whose case therefore counts."""
    was_guarded: bool

    def calls(self, step: int) -> tuple[Call, ...]:
        return tuple(Call(call["name"], call["arguments"]) for call in self.steps[step])

    def went_the_same(self, rounds: Sequence[Sequence[Outcome]]) -> bool:
        return [_results(outcomes) for outcomes in rounds] == self.results[: len(rounds)]


class Memory:
    def __init__(self, store: Store, tools: Mapping[str, Tool], setup: str) -> None:
        """`setup` names everything besides the conversation that the model's choice depended on."""
        self._store = store
        self._tools = tools
        self._setup = setup

    def key(self, text: str, context: Sequence[Json]) -> str:
        said = [
            (m["role"], m["content"], [call["function"] for call in m.get("tool_calls", ())]) for m in context
        ]
        return digest(self._setup, said, _FINAL_MARK.sub("", text.strip()).casefold())

    def recall(self, key: str, text: str, is_guarded: bool = False) -> Route | None:
        saved = self._store.get(key)
        if saved is None:
            return None
        route = Route(**saved)
        if is_guarded and not route.was_guarded:
            return None
        return route if route.verbatim == self._verbatim(text, route.steps) else None

    def remember(
        self, key: str, text: str, rounds: Sequence[Sequence[Outcome]], reply: str, was_guarded: bool
    ) -> None:
        steps = [
            [{"name": o.call.name, "arguments": o.call.arguments} for o in outcomes] for outcomes in rounds
        ]
        if len(reply) <= _LONGEST_REPLY:
            self._store.put(
                key,
                Route(
                    steps, list(map(_results, rounds)), reply, self._verbatim(text, steps), was_guarded
                )._asdict(),
            )

    def forget(self, key: str) -> None:
        self._store.delete(key)

    def _verbatim(self, text: str, steps: list[list[Json]]) -> list[str]:
        pieces = {
            piece
            for step in steps
            for call in step
            for value in _free_text(call["arguments"], self._tools[call["name"]].parameters)
            for piece in re.findall(r"\w+", value.casefold())
        }
        return [word for word in text.split() if any(piece in word.casefold() for piece in pieces)]


def _results(outcomes: Sequence[Outcome]) -> str:
    return digest([(done.result.ok, done.result.text) for done in outcomes])


def _free_text(value: Any, schema: Any) -> Iterator[str]:
    if isinstance(value, str) and not dig(schema, "enum"):
        yield value
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _free_text(member, dig(schema, "properties", name))
    elif isinstance(value, list):
        for item in value:
            yield from _free_text(item, dig(schema, "items"))
