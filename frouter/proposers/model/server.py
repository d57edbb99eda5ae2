"""One model's server, and the tools as it is shown them: so that no tool's schema stops the others."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from frouter.config import Model
from frouter.models.answers import Completion
from frouter.models.client import BadGeneration, ModelClient, ModelError, Offer
from frouter.models.deltas import Assembly
from frouter.net.watch import Watch
from frouter.proposers.model import prompts
from frouter.text import Json, dump
from frouter.tools.tool import Tool

_NOT_IN_A_GRAMMAR = ("pattern", "minLength", "maxLength")  # llama.cpp turns a schema into one.
_BRANCHES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const")
_REFUSALS = (400, 422, 500)
_LONG_PROMPT_BYTES = 8000
_BYTES_PER_TOKEN_AT_MOST = 12


class Server:
    def __init__(self, model: Model, system_prompt: str, warn: Callable[[str], None]) -> None:
        self.model = model
        self.client = ModelClient(model)
        self.refused: list[str] = []
        """The tools that it does not take."""
        self._sifted: set[str] = set()
        self._system = {"role": "system", "content": system_prompt}
        self._warn = warn
        self._offered: tuple[list[Tool], Offer] = [], Offer()

    def complete(
        self,
        messages: Sequence[Json],
        tools: Collection[Tool],
        parameters: Json,
        watch: Watch,
        enough: Callable[[Assembly], bool] | None = None,
    ) -> Completion:
        taken = [tool for tool in tools if tool.name not in self.refused]
        offered, offer = self._offered
        if taken != offered:  # Making it takes longer than the rest of a call, with many tools.
            self._offered = taken, (offer := offer_of(taken))
        try:
            completion = self.client.complete([self._system, *messages], offer, parameters, watch, enough)
        except ModelError as error:
            if not (_is_refusal(error) and self._sift(taken, watch)):
                raise
            return self.complete(messages, tools, parameters, watch, enough)
        size = len(dump(messages)) + len(offer.member)
        if size > _LONG_PROMPT_BYTES and 0 < completion.usage.prompt_tokens < size / _BYTES_PER_TOKEN_AT_MOST:
            self._warn(f"{self.model.model} seems to get only part of the prompt; raise its context length")
        return completion

    def _sift(self, tools: list[Tool], watch: Watch) -> bool:
        """Whether some tools, and not the whole request, were what the server refused."""

        def refused_among(some: list[Tool]) -> list[str]:
            if self._accepts(some, watch):
                return []
            if half := len(some) // 2:
                return refused_among(some[:half]) + refused_among(some[half:])
            return [] if self._accepts(some, watch) else [some[0].name]  # Once could be a hiccup.

        names = {tool.name for tool in tools}
        if (
            len(names) < 2
            or names <= self._sifted
            or self._accepts(tools, watch)
            or not self._accepts([], watch)
        ):
            return False
        found = refused_among(tools)
        self._sifted |= names
        if len(found) == len(tools):
            return False
        for name in found:
            self._warn(
                f"{self.model.model} refuses the tool {name} and is not offered it; simplify its schema"
            )
        self.refused = sorted({*self.refused, *found})
        return bool(found)

    def _accepts(self, tools: list[Tool], watch: Watch) -> bool:
        messages = [self._system, prompts.warm_up_message(tools[0].name if tools else "nothing")]
        try:
            self.client.complete(messages, offer_of(tools), {}, watch, lambda _: True)
        except ModelError as error:
            if error.status is None:
                raise
            return not _is_refusal(error)
        return True


def _is_refusal(error: ModelError) -> bool:
    return error.status in _REFUSALS and not isinstance(error, BadGeneration)


def offer_of(tools: Sequence[Tool]) -> Offer:
    """Without what servers are known to refuse. Every call is still validated against the whole schema."""
    return Offer([tool._replace(parameters=_simplified(_flattened(tool.parameters))).spec for tool in tools])


def _flattened(schema: Json) -> Json:
    properties = schema.get("properties", {})
    for branch in (branch for word in _BRANCHES for branch in schema.get(word, ())):
        properties = (branch.get("properties", {}) if isinstance(branch, dict) else {}) | properties
    top = {word: value for word, value in schema.items() if word not in _NOT_AT_THE_TOP}
    return top | {"type": "object", "properties": properties}


def _simplified(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_simplified, value)) if isinstance(value, list) else value
    return {
        word: _simplified(member)
        for word, member in value.items()
        if word not in _NOT_IN_A_GRAMMAR or isinstance(member, dict)  # Then it is an argument's name.
    }
