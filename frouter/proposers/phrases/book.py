"""Turning a message into a call without a model, by the phrases that tools declare."""

import re
import time
from collections.abc import Hashable, Iterator

from frouter.config.userfiles import ConfigError
from frouter.language.text import MAX_COMMAND_CHARS, Message, without_ending
from frouter.proposers.phrases.reading import Reader, Reading
from frouter.proposers.phrases.syntax import (
    BadPhrase,
    Choice,
    Listed,
    Part,
    Slot,
    Space,
    Text,
    Words,
    parse_phrase,
)
from frouter.text import Json
from frouter.tools.schema import BadArguments, conform
from frouter.tools.tool import Phrase, Tool

MAX_MATCH_S = 1.0  # Only a slow `pattern`, tried on many stretches of a long message, comes near it.

_ENDS_IN_DOTTED_PATH = re.compile(r"[\s/\\]\.\.?\s*\Z")

Need = list[str]
"""Texts of which a matching message holds at least one."""


class _Entry:
    def __init__(self, tool: Tool, parts: list[Part], fixed: Json, is_question: bool) -> None:
        self.tool = tool
        self.parts = parts
        self.fixed = fixed
        self.is_question = is_question
        self.needs = _needs(parts)

    def may_match(self, message: Message) -> bool:
        # No slot takes a question particle, so a phrase that gets past one was written with it.
        if message.has_question_mark and not (self.is_question or message.has_question_particle):
            return False
        for need in self.needs:
            for text in need:
                if text in message.text:
                    break
            else:
                return False
        return True


class Phrasebook:
    """Each phrase is filed under a fragment that it cannot match without, so a message meets only a few."""

    def __init__(self) -> None:
        self._filed: dict[Hashable, list[_Entry]] = {}
        self._unfiled: list[_Entry] = []

    def add(self, tool: Tool) -> None:
        for entry in [_compile(tool, phrase) for phrase in tool.phrases]:
            self._file(entry)

    def match(self, text: str) -> tuple[str, Json] | None:
        """The tool's name and its valid arguments, unless there is any doubt."""
        if len(text) > MAX_COMMAND_CHARS:
            return None
        deadline = time.monotonic() + MAX_MATCH_S
        try:
            found = []
            if _ENDS_IN_DOTTED_PATH.search(text):  # The dots of "list .." are no full stop.
                found = list(self._readings(Message(text, keep_ending=True), deadline))
            found = found or list(self._readings(Message(text), deadline))
            return _only_call(found)
        except (TimeoutError, BadArguments):
            return None

    def _file(self, entry: _Entry) -> None:
        if not entry.needs:
            self._unfiled.append(entry)
            return
        filings = ({min(_keys(text), key=self._crowd) for text in need} for need in entry.needs)
        for key in min(filings, key=lambda keys: sum(self._crowd(key) + 1 for key in keys)):
            self._filed.setdefault(key, []).append(entry)

    def _crowd(self, key: Hashable) -> int:
        return len(self._filed.get(key, ()))

    def _readings(self, message: Message, deadline: float) -> Iterator[tuple[Tool, Reading]]:
        keys = self._filed.keys() & {*message.text, *_keys(message.text)}
        for entry in set(self._unfiled).union(*(self._filed[key] for key in keys)):
            if entry.may_match(message) and (
                found := Reader(message, deadline).read(entry.parts, entry.fixed)
            ):
                yield entry.tool, found


def _keys(text: str) -> list[Hashable]:
    """Its runs of three letters, or for want of those its letters."""
    return list(zip(text, text[1:], text[2:], strict=False)) or list(text)


def _only_call(found: list[tuple[Tool, Reading]]) -> tuple[str, Json] | None:
    if len({tool.name for tool, _ in found}) != 1:
        return None
    tool, best = found[0]
    for _, reading in found:
        best = best.or_better(reading)
    return None if best.is_tied else (tool.name, conform(best.arguments, tool.parameters))


def _compile(tool: Tool, phrase: Phrase) -> _Entry:
    try:
        parts, is_question = parse_phrase(phrase.say, tool.parameters)
        if _is_catch_all(parts):
            raise BadPhrase("can match with no word of its own; put one outside the brackets and slots")
        fixed = _fixed_arguments(phrase, tool.parameters)
        always_filled, _ = _filled(parts)
        for name in tool.parameters.get("required", []):
            if name not in always_filled and name not in fixed:
                remedy = f'put {{{name}}} in every reading of it, or give a value in its "arguments"'
                raise BadPhrase(f"can leave out the required {name!r}; {remedy}")
    except BadPhrase as problem:
        raise ConfigError(f"{tool.origin}: the phrase {phrase.say!r} {problem}") from None
    return _Entry(tool, parts, fixed, is_question)


def _fixed_arguments(phrase: Phrase, parameters: Json) -> Json:
    if not phrase.arguments:
        return {}
    # Rules about the arguments as a whole have to wait until the slots are filled.
    whole = ("required", "minProperties", "$ref", "allOf", "anyOf", "oneOf", "not")
    try:
        rules = {key: rule for key, rule in parameters.items() if key not in whole}
        return conform(dict(phrase.arguments), rules)
    except BadArguments as error:
        raise BadPhrase(f'does not fit the parameters ({error}); correct its "arguments"') from None


def _is_catch_all(parts: list[Part]) -> bool:
    """Whether some reading has nothing in it but free text."""
    return all(
        any(map(_is_catch_all, part.branches))
        if isinstance(part, Choice)
        else isinstance(part, Space)
        or (isinstance(part, Text) and not part.pattern)
        or (isinstance(part, Words) and not without_ending(part.text))
        for part in parts
    )


def _filled(parts: list[Part]) -> tuple[set[str], set[str]]:
    """The parameters that every reading fills, and those that some reading does."""
    always: set[str] = set()
    ever: set[str] = set()
    for part in parts:
        if isinstance(part, Choice):
            surely, maybe = zip(*map(_filled, part.branches), strict=True)
            always |= set.intersection(*surely)
            names = set.union(*maybe)
        elif isinstance(part, Slot):
            names = {part.name}
            always |= names
        else:
            continue
        if twice := ever & names:
            raise BadPhrase(f"can fill {min(twice)!r} twice; keep one slot, or make them choices: (a|b)")
        ever |= names
    return always, ever


def _needs(parts: list[Part]) -> list[Need]:
    """The most telling first."""
    needs = []
    for part in parts:
        if isinstance(part, Words):
            needs.append([without_ending(part.text)])
        elif isinstance(part, Listed):
            needs.append([without_ending(spelling) for spelling, _ in part.spellings])
        elif isinstance(part, Choice) and all(part.branches):
            of_branches = [_needs(branch) for branch in part.branches]
            if all(of_branches):
                needs.append([text for of_branch in of_branches for text in of_branch[0]])
    return sorted(filter(all, needs), key=lambda need: -min(map(len, need)))
