"""Sentences with the calls that they mean: the lines of examples.jsonl, and the cases of `frouterd eval`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os.path import lexists
from pathlib import Path
from typing import Any, NamedTuple

from frouter.config.userfiles import ConfigError, read_json_lines
from frouter.language import Speech, asks, fold
from frouter.language.words import BLANKS
from frouter.text import Json, digest, dump
from frouter.tools.schema import BadArguments, conform
from frouter.tools.tool import Tool

_WELL_TAUGHT = 15  # Commands of a tool, and as many non-commands.
_SHAPE = '{"say": "...", "calls": [{"name": "...", "arguments": {...}}]}, with "calls": [] for a non-command'


class Call(NamedTuple):
    name: str
    arguments: Json


class Example(NamedTuple):
    say: str
    calls: tuple[Call, ...]
    place: str = ""
    """Its file and line, for messages."""
    line: Mapping[str, Any] = {}
    """The line as written, with any other keys."""
    is_owners: bool = True
    """Not written by `frouterd teach`, or edited since."""


class Index:
    """Finds the line for a message, whatever its case and the pauses that speech-to-text wrote down."""

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self.lines: dict[str, Example] = {}
        for example in examples:
            self.add(example)

    def add(self, example: Example) -> None:
        """A later line wins, but never against the owner's."""
        key = key_of(example.say)
        if example.is_owners or key not in self.lines or not self.lines[key].is_owners:
            self.lines[key] = example

    def find(self, text: str, speech: Speech) -> Example | None:
        """A question mark matters only where it could turn an order into a question."""
        found, has_mark = [], speech.asks or key_of(text).endswith("?")
        for said in dict.fromkeys(key_of(each).removesuffix("?") for each in (text, speech.text)):
            same, other = (self.lines.get(said + "?" * mark) for mark in (has_mark, not has_mark))
            is_alike = other and (not other.calls or speech.is_polite or speech.has("question"))
            found += [same, other if is_alike else None]
        return max(filter(None, found), key=lambda example: example.is_owners, default=None)


def key_of(text: str) -> str:
    pieces = (piece.rstrip(BLANKS).lstrip("¿¡") or piece.strip("?!") for piece in fold(text).split())
    return " ".join(filter(None, pieces)) + "?" * any(map(asks, text.split()))


def read_examples(path: Path) -> list[Example]:
    """Raises `ConfigError`."""
    return [parse_example(line, place) for place, line in read_json_lines(path)]


def load_examples(path: Path) -> list[Example]:
    """To save memory, lines with equal calls share those of the first, and its place. It may be absent."""
    firsts: dict[str, Example] = {}
    examples = []
    for place, line in read_json_lines(path) if lexists(path) else ():
        example = parse_example(line, place)
        first = firsts.setdefault(dump(example.calls), example)
        examples.append(Example(example.say, first.calls, first.place, is_owners=example.is_owners))
    return examples


def parse_example(line: Any, place: str) -> Example:
    match line:
        case {"say": str(say), "calls": list(calls)} if say.strip():
            is_owners = "taught" not in line or line.get("seal", seal(line)) != seal(line)
            return Example(say, tuple(_call(call, place) for call in calls), place, line, is_owners)
    raise ConfigError(f'{place}: needs a sentence in "say" and a list in "calls"; write {_SHAPE}')


def seal(line: Json) -> str:
    """An edit breaks it, which makes a taught line the owner's."""
    return digest({key: line[key] for key in ("say", "calls", "taught")})[:6]


def _call(call: Any, place: str) -> Call:
    match call:
        case {"name": str(name), **rest} if isinstance(arguments := rest.get("arguments", {}), dict):
            return Call(name, arguments)
    raise ConfigError(f'{place}: each call needs a "name", and an object as "arguments"; write {_SHAPE}')


def misfit(example: Example, tools: Mapping[str, Tool]) -> str | None:
    """Why its calls cannot be made with these tools."""
    for name, arguments in example.calls:
        if name not in tools:
            return f"there is no tool {name!r}"
        try:
            conform(arguments, tools[name].parameters)
        except BadArguments as error:
            return f"for {name}, {error}"
    return None


def fitting(examples: Sequence[Example], tools: Mapping[str, Tool]) -> tuple[list[Example], str | None]:
    """With one warning about the others, unless they are for an MCP server that has not listed its tools."""
    problems = {key: misfit(each, tools) for key, each in {id(each.calls): each for each in examples}.items()}
    servers = {name.partition("__")[0] for name in tools}
    skipped = [
        each
        for each in examples
        if problems[id(each.calls)]
        and all("__" not in n or n.partition("__")[0] in servers for n, _ in each.calls)
    ]
    warning = None
    if skipped:
        more = f", with {len(skipped) - 1} more" if skipped[1:] else ""
        remedy = "correct or remove such lines, or run `frouterd teach`"
        warning = f"{skipped[0].place} is skipped{more}: {problems[id(skipped[0].calls)]}; {remedy}"
    return [each for each in examples if not problems[id(each.calls)]], warning


def well_taught(examples: Iterable[Example]) -> set[str]:
    """The tools with enough examples to tell what is no command for them."""
    counts = Counter(each.calls[0].name if each.calls else "" for each in examples if len(each.calls) < 2)
    return {name for name, count in counts.items() if name and min(count, counts[""]) >= _WELL_TAUGHT}
