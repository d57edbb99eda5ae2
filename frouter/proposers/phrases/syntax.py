"""From a phrase as it is written to the parts that are matched."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from frouter.language import asks
from frouter.language.words import BLANKS, QUESTION_MARKS, QUESTION_PARTICLES
from frouter.proposers.phrases.message import PAUSE, comparable
from frouter.text import Json, as_text
from frouter.tools.schema_syntax import resolve, type_names

MAX_NESTING = 20

_TOKEN = re.compile(r"(?P<text>(?:\\.|[^][(){}|\\])+)|\{(?P<slot>[^{}]*)\}|.", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_GAPS = re.compile(f"((?:{PAUSE})+)")
_JOINER = re.compile(r"(?<=\w)[_-](?=\w)")
_CLOSERS = {"(": ")", "[": "]"}
_BOOLEANS = (("on", True), ("off", False), ("true", True), ("false", False), ("yes", True), ("no", False))


class BadPhrase(ValueError):
    """The cause and the remedy, worded to follow the phrase itself."""


class Space(NamedTuple):
    """A boundary between words."""

    written: str


class Words(NamedTuple):
    written: str
    text: str


class Choice(NamedTuple):
    branches: list[list["Part"]]


class Listed(NamedTuple):
    name: str
    schema: Json
    spellings: list[tuple[str, Any]]


class Number(NamedTuple):
    name: str
    schema: Json
    is_whole: bool


class Text(NamedTuple):
    name: str
    schema: Json
    pattern: str | None
    is_open_ended: bool
    is_attached: bool
    """It touches the phrase's own words, as in `eth{port}`, so it may be only part of a word."""


Slot = Listed | Number | Text
Part = Space | Words | Choice | Slot


def parse_phrase(say: str, parameters: Json) -> tuple[list[Part], bool]:
    """The parts, and whether the phrase is written with a question mark."""
    say = say.strip()
    body = say.rstrip(BLANKS)
    is_question = say.startswith("¿") or asks(say[len(body) :])
    if body != say and (len(body) - len(body.rstrip("\\"))) % 2:
        body = body[:-1]  # It escaped the final mark.
    parts = _parse(body, parameters)
    if is_question:
        particles: list[list[Part]] = [[Words("", particle)] for particle in QUESTION_PARTICLES]
        parts.append(Choice([*particles, []]))
    return parts, is_question


def _parse(body: str, parameters: Json) -> list[Part]:
    groups = [("", Choice([[]]))]
    for token in _TOKEN.finditer(body):
        opener, group = groups[-1]
        branch, symbol = group.branches[-1], token[0]
        if token["text"]:
            branch += _words(_ESCAPE.sub(r"\1", symbol), body.startswith("{", token.end()))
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


def _words(text: str, is_before_slot: bool) -> Iterator[Part]:
    mark = text[-1] if is_before_slot and text[-1] in ".:;!" else ""  # No pause, in `{hour}:{minute}`.
    for index, piece in enumerate(_GAPS.split(text.removesuffix(mark))):
        if index % 2:
            yield Space(piece)
        elif folded := comparable(piece):
            yield Words(piece, folded)
    if mark:
        yield Words(mark, mark)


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
            slots += [Listed(name, schema, spellings)] if spellings else []
            continue
        if "boolean" in types:
            slots.append(Listed(name, schema, list(_BOOLEANS)))
        if "number" in types or "integer" in types:
            slots.append(Number(name, schema, is_whole="number" not in types))
        if "string" in types:
            slots.append(Text(name, schema, schema.get("pattern"), is_open_ended, is_attached))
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
            spellings += [
                (comparable(way), value) for way in {text, _JOINER.sub(" ", text), _JOINER.sub("-", text)}
            ]
    return [(spelling, value) for spelling, value in spellings if spelling]
