"""From a phrase as it is written to the parts that are matched."""

import re
from collections.abc import Iterator
from typing import Any

from frouter.language.text import (
    OPENING_MARKS,
    QUESTION_MARKS,
    QUESTION_PARTICLES,
    asks,
    fold,
    without_ending,
)
from frouter.text import Json, as_text
from frouter.tools.schema_syntax import resolve, type_names

MAX_NESTING = 20

_TOKEN = re.compile(r"(?P<text>(?:\\.|[^][(){}|\\])+)|\{(?P<slot>[^{}]*)\}|.", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_JOINER = re.compile(r"(?<=\w)[_-](?=\w)")
_CLOSERS = {"(": ")", "[": "]"}
_BOOLEANS = (("true", True), ("on", True), ("yes", True), ("false", False), ("off", False), ("no", False))


class BadPhrase(ValueError):
    """The cause and the remedy, worded to follow the phrase itself."""


class Space:
    """A boundary between words."""


class Words:
    def __init__(self, text: str) -> None:
        self.text = text


class Choice:
    def __init__(self, branches: list[list["Part"]]) -> None:
        self.branches = branches


class Slot:
    name: str


class Listed(Slot):
    def __init__(self, name: str, spellings: list[tuple[str, Any]]) -> None:
        self.name = name
        self.spellings = spellings


class Number(Slot):
    def __init__(self, name: str, is_whole: bool) -> None:
        self.name = name
        self.is_whole = is_whole


class Text(Slot):
    def __init__(self, name: str, pattern: str | None, is_open_ended: bool, is_attached: bool) -> None:
        self.name = name
        self.pattern = pattern
        self.is_open_ended = is_open_ended
        self.is_attached = is_attached
        """It touches the phrase's own words, as in `eth{port}`, so it may be only part of a word."""


Part = Space | Words | Choice | Listed | Number | Text


def parse_phrase(say: str, parameters: Json) -> tuple[list[Part], bool]:
    """The parts, and whether the phrase is written with a question mark."""
    say = say.strip()
    body = without_ending(say)
    is_question = say.startswith("¿") or asks(say[len(body) :])
    if body != say and (len(body) - len(body.rstrip("\\"))) % 2:
        body = body[:-1]  # It escaped the final mark.
    parts = _parse(body.lstrip(OPENING_MARKS), parameters)
    if is_question:
        particles: list[list[Part]] = [[Words(particle)] for particle in QUESTION_PARTICLES]
        parts.append(Choice([*particles, []]))
    return parts, is_question


def _parse(body: str, parameters: Json) -> list[Part]:
    groups = [("", Choice([[]]))]
    for token in _TOKEN.finditer(body):
        opener, group = groups[-1]
        branch, symbol = group.branches[-1], token[0]
        if token["text"]:
            branch += _words(_ESCAPE.sub(r"\1", symbol))
        elif token["slot"] is not None:
            beside = body[: token.start()][-1:] + body[token.end() :][:1]
            branch.append(_slot(token["slot"], parameters, is_attached=any(map(str.isalnum, beside))))
        elif symbol in _CLOSERS:
            if len(groups) > MAX_NESTING:
                raise BadPhrase(f"nests more than {MAX_NESTING} brackets; split it into several phrases")
            groups.append((symbol, Choice([[]])))
            branch.append(groups[-1][1])
        elif not opener or symbol not in ("|", _CLOSERS[opener]):
            remedy = "put brackets around the choices" if symbol == "|" else "pair it"
            raise BadPhrase(f"has a stray {symbol}; {remedy}, or write \\{symbol} for the character itself")
        elif branch and isinstance(branch[-1], Words) and branch[-1].text[-1] in QUESTION_MARKS:
            raise BadPhrase("has a question mark that ends a choice; put it at the very end of the phrase")
        elif symbol == "|":
            group.branches.append([])
        else:
            groups.pop()
            if symbol == "]":
                group.branches.append([])
    opener, group = groups[-1]
    if opener:
        raise BadPhrase(f"never closes its {opener}; add the {_CLOSERS[opener]}")
    return group.branches[0]


def _words(text: str) -> Iterator[Part]:
    if text[0].isspace():
        yield Space()
    if folded := fold(text):
        yield Words(folded)
        if text[-1].isspace():
            yield Space()


def _slot(written: str, parameters: Json, is_attached: bool) -> Part:
    name, is_open_ended = written.removesuffix("..."), written.endswith("...")
    declared = parameters.get("properties", {})
    if name not in declared:
        remedy = f"use one of {', '.join(declared)}" if declared else 'declare it in "parameters"'
        raise BadPhrase(f"has a slot for {name!r}, which is not a parameter; {remedy}")
    slots: list[Part] = []
    for schema in _variants(declared[name], parameters, followed=set()):
        types = type_names(schema) or ["string"]
        if "const" in schema or "enum" in schema:
            spellings = _spellings([schema["const"]] if "const" in schema else schema["enum"])
            slots += [Listed(name, spellings)] if spellings else []
            continue
        if "boolean" in types:
            slots.append(Listed(name, list(_BOOLEANS)))
        if "number" in types or "integer" in types:
            slots.append(Number(name, is_whole="number" not in types))
        if "string" in types:
            slots.append(Text(name, schema.get("pattern"), is_open_ended, is_attached))
    if not slots:
        cause = f"has a slot for {name!r}, which is not a string, a number, a boolean or an enum"
        raise BadPhrase(f'{cause}; give its value in the phrase\'s "arguments"')
    if is_open_ended and not any(isinstance(slot, Text) for slot in slots):
        raise BadPhrase(f"leaves {name!r} open-ended, though it is not free text; remove the dots")
    return slots[0] if len(slots) == 1 else Choice([[slot] for slot in slots])


def _variants(schema: Any, root: Json, followed: set[str]) -> Iterator[Json]:
    """The plain schemas that a parameter may fit, out of the wrappers that generators put around them."""
    if not isinstance(schema, dict):
        yield from [{}] if schema is True else []
        return
    outer = dict(schema)
    if reference := outer.pop("$ref", None):
        inner = [] if reference in followed else [resolve(reference, root)]
        followed.add(reference)
    elif not (inner := outer.pop("anyOf", None) or outer.pop("oneOf", None) or outer.pop("allOf", [])[:1]):
        yield outer
    for part in inner:
        for variant in _variants(part, root, followed):
            yield outer | variant


def _spellings(values: list[Any]) -> list[tuple[str, Any]]:
    spellings: list[tuple[str, Any]] = []
    for value in values:
        if isinstance(value, bool):
            spellings += [pair for pair in _BOOLEANS if pair[1] is value]
        elif isinstance(value, str | int | float):
            text = as_text(value)
            spellings += [(fold(way), value) for way in {text, _JOINER.sub(" ", text)}]
    return [(spelling, value) for spelling, value in spellings if without_ending(spelling)]
