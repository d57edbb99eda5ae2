"""Turning a message into a call without a model, by the phrases that tools declare."""

import time
from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from frouter.config.userfiles import ConfigError
from frouter.language import MAX_COMMAND_CHARS, Language, split
from frouter.proposers.phrases.message import Message, squeezed
from frouter.proposers.phrases.reading import Reader, Reading
from frouter.proposers.phrases.samples import samples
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
from frouter.text import Json, dump
from frouter.tools.schema import BadArguments, conform
from frouter.tools.tool import Phrase, Tool

MAX_MATCH_S = 1.0  # Only a slow `pattern`, tried on many stretches of a long message, comes near it.
CLASH_SAMPLES = 40

Need = list[str]
"""Texts of which a matching message holds at least one."""


class NearMiss(Exception):
    """A phrase fits, but not beyond doubt."""


class _Entry(NamedTuple):
    tool: Tool
    parts: list[Part]
    fixed: Json
    is_question: bool
    needs: list[Need]
    units: set[str]


class _Fit(NamedTuple):
    entry: _Entry
    reading: Reading
    finishes: set[int]
    """Every position at which the phrase could be complete."""


class Phrasebook:
    def __init__(self, language: Language) -> None:
        self._language = language
        self._entries: list[_Entry] = []

    def add(self, tool: Tool) -> None:
        self._entries += [self._compile(tool, phrase) for phrase in tool.phrases]

    def near_miss(self, text: str) -> str | None:
        """Why a message that a phrase nearly fits makes no call."""
        try:
            self.only_call(text)
        except NearMiss as reason:
            return str(reason)
        return None

    def may_be_private(self, text: str) -> bool:
        return any(entry.tool.private for entry in self._candidates(text))

    def clashes(self) -> list[str]:
        """A sentence for each two tools that answer to the same message, as far as samples show."""
        shared: dict[tuple[str, str], str] = {}
        tools = {entry.tool.name: entry.tool for entry in self._entries}.values()
        for one, other in combinations(sorted(tools, key=lambda tool: tool.name), 2):
            for say in {phrase.say for phrase in one.phrases} & {phrase.say for phrase in other.phrases}:
                shared[one.name, other.name] = say
        for say in (say for tool in tools for say, _ in samples(tool, CLASH_SAMPLES)):
            message = Message(say, self._language)
            names = {fit.entry.tool.name for fit in self._fits(message, message.starts, float("inf"))}
            for pair in combinations(sorted(names), 2):
                shared.setdefault(pair, say)
        return [f"{one} and {other} both match {say!r}" for (one, other), say in shared.items()]

    def only_call(self, text: str) -> tuple[str, Json] | None:
        """The tool's name and its valid arguments. Raises `NearMiss` where there is any doubt."""
        if len(text) > MAX_COMMAND_CHARS or not any(self._candidates(text)):
            return None
        message, deadline = Message(text, self._language), time.monotonic() + MAX_MATCH_S
        try:
            if not (fits := list(self._fits(message, message.starts, deadline))):
                return None
            # No slot takes a question particle, so a phrase that gets past one was written with it.
            if message.asks and not message.has_particle:
                tool, fits = fits[0].entry.tool, [fit for fit in fits if fit.entry.is_question]
                if not fits:
                    raise NearMiss(f"it is a question, and the phrase of {tool.name} has no question mark")
            if len(names := sorted({fit.entry.tool.name for fit in fits})) > 1:
                raise NearMiss(f"{'two' if len(names) == 2 else 'several'} tools match: {', '.join(names)}")
            best = min(fits, key=lambda fit: fit.reading.cost)
            if reduce(Reading.or_better, (fit.reading for fit in fits)).is_tied:
                raise NearMiss(f"it can fill the slots of {names[0]} in more than one way")
            if self._holds_second_command(message, best, deadline):
                raise NearMiss(f"the free text for {names[0]} may hold a second command")
            return names[0], conform(best.reading.arguments, best.entry.tool.parameters)
        except BadArguments as refusal:
            raise NearMiss(f"{names[0]} refuses it: {refusal}") from None
        except TimeoutError:
            raise NearMiss("matching took too long") from None

    def _candidates(self, said: str) -> Iterator[_Entry]:
        """Few phrases get past this, so most messages are never read. `all(any(...))` is far slower."""
        said = squeezed(said)
        for entry in self._entries:
            for need in entry.needs:
                for text in need:
                    if text in said:
                        break
                else:
                    break
            else:
                yield entry

    def _fits(self, message: Message, starts: set[int], deadline: float) -> Iterator[_Fit]:
        for entry in self._candidates(message.said):
            begun = {start: Reading(bool(start), entry.fixed) for start in starts}
            reached = Reader(message, entry.units, deadline).advance(entry.parts, begun)
            for end in reached.keys() & message.ends:
                yield _Fit(entry, reached[end].finished(message, end), set(reached))

    def _holds_second_command(self, message: Message, fit: _Fit, deadline: float) -> bool:
        """By the tables, by a phrase that fits a later clause, or by this phrase being complete earlier."""
        spans = fit.reading.free_text
        inside = {at for span in spans for at in span[1:]}
        clauses = {at: is_command for at, is_command in message.clauses() if at in inside}
        return (
            any(clauses.values())
            or any(span.stop not in fit.finishes and fit.finishes.intersection(span) for span in spans)
            or bool(clauses and any(self._fits(message, set(clauses), deadline)))
        )

    def _compile(self, tool: Tool, phrase: Phrase) -> _Entry:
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
        units = self._language.units
        # A unit is no need, since "%" may stand for "percent".
        needs = [list(map(squeezed, need)) for need in _needs(parts) if units.words.isdisjoint(need)]
        definition = split(f"{phrase.say} {tool.description} {dump(tool.parameters)}")
        named = {unit for _, _, (unit, *_) in units.scan([word.folded for word in definition])}
        return _Entry(tool, parts, fixed, is_question, needs, named or {"percent", "degrees"})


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
        or (isinstance(part, Words) and not part.text.strip("?"))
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
            needs.append([part.text])
        elif isinstance(part, Listed) and not any(spelling[-1].isdecimal() for spelling, _ in part.spellings):
            needs.append([spelling for spelling, _ in part.spellings])
        elif isinstance(part, Choice) and all(part.branches):
            of_branches = [_needs(branch) for branch in part.branches]
            if all(of_branches):
                needs.append([text for of_branch in of_branches for text in of_branch[0]])
    return sorted(needs, key=lambda need: -min(map(len, need)))
