"""Our lines in examples.jsonl. Each names its lesson and has a seal, which an owner's edit breaks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from frouter.cli.home import appended, contents, save
from frouter.config import Config
from frouter.language import Language
from frouter.proposers.learned.examples import Example, read_examples, seal
from frouter.text import Json, digest, encode, parse_or_none
from frouter.tools.tool import Tool


class Lesson(NamedTuple):
    """One request to the teacher."""

    tool: str  # Empty for ordinary talk.
    version: str  # Of the tool's definition.
    language: str
    angle: str

    def line(self, say: str, calls: list[Json]) -> Json:
        line = {"say": say, "calls": calls, "taught": list(self)}
        return {**line, "seal": seal(line)}


def teachable(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """The builtin `sleep` is for models: nobody asks for it."""
    return {name: tool for name, tool in tools.items() if name != "sleep" or tool.origin}


def version_of(tool: Tool) -> str:
    return digest(tool.name, tool.description, tool.parameters)[:6]


def lesson_of(line: Any) -> Lesson | None:
    """None for an owner's line."""
    match line:
        case {"say": say, "calls": calls, "taught": [str(), str(), str(), str()] as mark}:
            return lesson if (lesson := Lesson(*mark)).line(say, calls) == line else None
    return None


class ExamplesFile:
    """Read afresh for each change, since the owner may edit it during a long run."""

    def __init__(self, config: Config) -> None:
        self._path, self._like = config.examples_file, config.file
        self.language = Language(config.ignore_words, config.yes_words)

    def examples(self) -> list[Example]:
        return read_examples(self._path) if self._path.exists() else []

    def lessons(self) -> set[Lesson]:
        return {lesson for example in self.examples() if (lesson := lesson_of(example.line))}

    def untaught(self, tools: Mapping[str, Tool]) -> list[str]:
        """Those with no example, or with ours for another definition."""
        called = {call.name for example in self.examples() for call in example.calls}
        changed = {
            old.tool
            for old in self.lessons()
            if old.tool in tools and old.version != version_of(tools[old.tool])
        }
        return [name for name in teachable(tools) if name in changed or name not in called]

    def add(self, lines: Sequence[Json]) -> int:
        """They replace our lines for a tool's older definition, and our near misses that are now commands."""
        versions = {(new.tool, new.language): new.version for new in filter(None, map(lesson_of, lines))}
        commands = {self._words(line) for line in lines if line["calls"]}

        def is_outdated(line: Any) -> bool:
            if not (old := lesson_of(line)):
                return False
            is_now_a_command = not line["calls"] and self._words(line) in commands
            return is_now_a_command or versions.get((old.tool, old.language), old.version) != old.version

        kept = (example.line for example in self.examples() if not is_outdated(example.line))
        known = {self._words(line): line["calls"] for line in kept}
        fresh, repeats = [], {}
        for line in lines:
            if (words := self._words(line)) not in known:
                known[words] = line["calls"]
                fresh.append(line)
            elif known[words] == line["calls"]:
                repeats[lesson_of(line)] = line
        # A lesson that brought nothing new keeps one repeat, to show that it was given.
        given = set(map(lesson_of, fresh))
        fresh += [line for lesson, line in repeats.items() if lesson not in given]
        self.rewrite(is_outdated, fresh)
        return len(fresh)

    def rewrite(self, drop: Callable[[Any], bool], added: Sequence[Json] = ()) -> None:
        rows = contents(self._path).splitlines(keepends=True)
        kept = b"".join(row for row in rows if not drop(parse_or_none(row)))
        save(self._path, appended(kept, map(encode, added)), self._like)

    def _words(self, line: Any) -> tuple[str, ...]:
        return tuple(word.folded for word in self.language.read(line["say"]).words)
