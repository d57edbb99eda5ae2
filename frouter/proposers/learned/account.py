"""Accounting for every word of a message, by how the examples use it.

A word that a tool's commands often use is accounted for wherever it stands. One that they seldom use, or that
is more at home in other talk, has to stand beside the words that it was seen with.
"""

from collections.abc import Iterator
from enum import Enum

from frouter.language import Cue, Language
from frouter.language.words import BLANKS
from frouter.proposers.learned.parameters import Parameter, spelling
from frouter.proposers.learned.sentence import NUMBER, RARE, pairs, stem
from frouter.proposers.learned.vocabulary import Background, Profile, Reading


class Flaw(Enum):
    """The gravest first."""

    CUE = "it may be negated, for later, limited, only talk, or more than one command"
    CONFLICT = "a word names another value, or only part of one"
    NUMBER = "a number has no place in the call"
    NEW = "a word is not in this tool's examples"
    MISPLACED = "a word is not used as in this tool's examples"
    VALUE = "a value is missing or unclear"
    TEXT = "the free text may not be a value"
    ASIDE = "a question has a new word"
    ODD = "the wording is unusual for this tool"
    UNLIKE = "no example is like it"


Finding = tuple[Flaw, int | None]
"""With the word at fault, if there is one."""


class Account:
    def __init__(
        self, reading: Reading, profile: Profile, usual: list[Background], language: Language
    ) -> None:
        self._reading, self._profile, self._speech = reading, profile, reading.sentence.speech
        self._own = own = profile.vocabulary(reading.command)
        self._usual = usual[own.answers]
        self._is_own = [pair in own.counts for pair in reading.pairs]
        self._is_seen = [pair in own.counts or pair in self._usual.commands.counts for pair in reading.pairs]
        self._is_common = [language.is_common(word, self._speech) for word in self._speech.words]
        self._is_decisive = [language.is_decisive(word, self._speech) for word in self._speech.words]
        arguments = reading.command.call.arguments
        self._spelt = {name: {RARE, *spelling(value)} for name, value in arguments.items()}
        self._idle = {
            at
            for at, word in enumerate(self._speech.words)
            if language.is_idle(word, self._speech, own.answers)
        }
        for at, token in enumerate(reading.tokens):
            if any(
                token == each.noun and each.is_listed for each in reading.parameters.values()
            ):  # "In this room" names no room.
                has_article = at and self._is_small(at - 1)
                self._idle.update(range(at - has_article, at + 1))
        self._has_verb_first = language.begins_command(reading.words, 0, self._speech.language)
        self.answers = own.answers
        self._is_asked = own.answers and (self._speech.asks or self._speech.has("question"))
        self.is_open = any(
            parameter.is_listed and name not in reading.command.call.arguments
            for name, parameter in reading.parameters.items()
        )
        """The call lacks a value that the tool could take, so any strange word may name one."""

    def findings(self) -> Iterator[Finding]:
        reading, own, excused = self._reading, self._own, set[int]()
        for cue in reading.cues:
            if cue.kind == "later" and own.answers and own.rate("!later") >= 0.1 and not self.is_open:
                yield from ((Flaw.CUE, at) for at in cue.words if reading.is_value(at))
                excused.update(cue.words)
            elif not self._bears(cue):
                yield from ((Flaw.CUE, at) for at in cue.words)
        may_ask = self._speech.is_polite or own.answers or f"?{reading.tokens[0]}" in own.counts
        if self._speech.asks and not may_ask:
            yield Flaw.CUE, None
        for at in range(len(reading.tokens)):
            if at not in excused and (flaw := self._of_word(at)):
                yield flaw, at
        for name, parameter in reading.parameters.items():
            yield from self._of_value(name, parameter)
        yield from self._of_wording()

    def has_article(self, at: int) -> bool:
        return at in self._idle and self._reading.sentence.gaps[at] == " "

    def _is_small(self, at: int) -> bool:
        return self._is_common[at] and not self._is_decisive[at]

    def _bears(self, cue: Cue) -> bool:
        """Whether the tool's own commands are worded so, as in "heads or tails" and "tell me if"."""
        first, stop = cue.words.start, cue.words.stop
        if cue.kind == "question":  # "Can I get a latte" is an order, as many examples show.
            uses = (
                self._usual.commands.counts.get(pair, 0) for pair in self._reading.pairs[first : stop + 1]
            )
            return self.answers or stop - first > 1 and min(uses) >= 3
        if any(map(self._reading.is_value, cue.words)) or f"!{cue.kind}" not in self._own.counts:
            return False
        before, after = self._is_own[first], self._is_own[stop]
        if cue.kind == "reference":
            return before or after
        if self.answers and cue.kind in ("talk", "condition", "joiner"):
            return all(self._is_own[first:stop])
        return before and after and (self.answers or cue.kind == "joiner")

    def _of_word(self, at: int) -> Flaw | None:
        reading, usual = self._reading, self._usual
        token, is_last = reading.tokens[at], at == len(reading.tokens) - 1
        uses, sides = self._own.counts.get(token, 0), self._is_seen[at : at + 2]
        if reading.sentence.words[at] == NUMBER and reading.words[at] != RARE:
            is_placed = self._is_own[at] and (self._is_own[at + 1] or reading.is_value(at) and is_last)
            return None if is_placed else Flaw.NUMBER
        if reading.is_value(at):  # The "do" of "to-do" names a list, but not that of "what do I have".
            is_spelt = reading.words[at] in self._spelt[token[1:-1]]
            is_flag = not reading.parameters[token[1:-1]].noun
            is_astray = self._is_common[at] and not (is_spelt or all(sides) or is_flag and any(sides))
            return Flaw.MISPLACED if is_astray else None
        if at in self._idle:
            return None
        if not uses and (self._is_small(at) or self._is_common[at] and self._is_asked):
            return None if self._is_asked or all(sides) else Flaw.ODD
        if not uses and not (token in usual.filler and self._is_asked):
            if not self.answers or token in usual.keys or usual.is_talk(token) and not self._is_common[at]:
                return Flaw.NEW
            if stem(token) in self._own.counts:
                return None
            is_name = at == 0 and reading.sentence.gaps[1].strip() in (",", ".", "，")
            before = reading.tokens[at - 1] if at else ""
            may_be_value = any(
                self._own.counts.get(f"{before} <{name}>", 0) >= 3 for name in reading.parameters
            )
            return (
                Flaw.ASIDE if (self._is_asked or is_name) and not (self.is_open or may_be_value) else Flaw.NEW
            )
        if self._is_asked or uses >= 3:
            return None
        if usual.is_talk(token):
            return None if all(sides) else Flaw.MISPLACED
        is_rare = self.is_open and usual.commands.counts.get(token, 0) < 3
        return Flaw.MISPLACED if is_rare and not all(sides[at == 0 : 2 - is_last]) else None

    def _of_value(self, name: str, parameter: Parameter) -> Iterator[Finding]:
        command, words = self._reading.command, self._reading.words
        label, arguments = command.label(name), command.call.arguments
        # "Raise" means "up" in "raise the volume 10", but not in "raise it to 50".
        is_set = parameter.names.get(NUMBER) == label and NUMBER in words[1:]
        before = words.index(NUMBER, 1) - 1 if is_set else 0
        is_link = parameter.names.get(words[before]) == label or self._is_small(before)
        is_spelt = bool(label) and set(spelling(label)) <= set(words)
        for at, word in enumerate(() if is_set and is_link else words):
            hints_away = parameter.hints.get(word, label) != label and (self._is_decisive[at] or not is_spelt)
            may_change = parameter.names.get(NUMBER) == label and word not in self._usual.keys
            may_mean = word[0].isalnum() and not (self._is_small(at) or at in self._idle)
            if parameter.names.get(word, label) != label or may_mean and (hints_away or may_change):
                yield Flaw.CONFLICT, at
        yield from ((Flaw.CONFLICT, at) for at in parameter.fragments(words))
        if any(need not in arguments for need in self._profile.needs.get(f"{name}={label}", ())):
            yield Flaw.VALUE, None
        if name in command.copies and not parameter.numeric:
            yield from self._of_text(command.copies[name], parameter)

    def _of_text(self, run: range, parameter: Parameter) -> Iterator[Finding]:
        sentence, text = self._reading.sentence, self._speech.said(run)
        yield from ((Flaw.ODD, run.start) for at in (run.start, run.stop) if not self._is_seen[at])
        if all(self._is_common[run.start : run.stop]):
            yield from ((Flaw.TEXT, at) for at in run)
        if " " in text or not set(text).intersection("0123456789-_./:@"):  # Or it is a name that was coined.
            # After a lone verb, anything at all could follow: "ping pong", "unblock the sink".
            is_bare = len(self._gist()) < 2 and not self.answers
            for at in (at for at in run if sentence.words[at] not in parameter.inside):
                is_small = self._is_common[at] or sentence.known.get(sentence.words[at], 0) >= 5
                if is_small or is_bare:
                    yield Flaw.TEXT, at

    def _of_wording(self) -> Iterator[Finding]:
        reading, said = self._reading, pairs(self._reading.sentence.words)
        inner = {at for run in reading.command.copies.values() for at in run[1:]}
        for at, gap in enumerate(reading.sentence.gaps):
            if at not in inner and any(
                f"|{mark}" not in self._own.counts for mark in gap.strip(BLANKS + "'’-")
            ):
                yield Flaw.MISPLACED, None
        for at in (at for at in range(1, len(reading.tokens)) if not self._is_seen[at]):
            if "<" not in reading.pairs[at] and said[at] in self._usual.talk.counts:
                yield Flaw.ODD, at
            elif self.answers and not self._is_asked and self._idle.isdisjoint((at - 1, at)):
                yield Flaw.ODD, at  # "Set my alarm" has only the words of "is my alarm set".
        has_subject = self._is_common[0] and not (self._has_verb_first or 0 in self._idle or self._is_asked)
        is_usual = self._is_own[1] or self._usual.commands.counts.get(reading.pairs[1], 0) >= 3
        if has_subject and reading.pairs[0] in self._usual.talk.counts and not is_usual:
            yield Flaw.MISPLACED, 0  # "I set a timer", unlike "I want a timer".
        if not any(map(set(reading.tokens).issuperset, self._profile.gists)):
            if not self._gist() or len(self._gist()) + len(reading.command.call.arguments) < 2:
                yield Flaw.UNLIKE if self.answers else Flaw.VALUE, None
            elif not self.answers:
                yield Flaw.UNLIKE, None

    def _gist(self) -> set[str]:
        said = enumerate(self._reading.tokens)
        return {
            token for at, token in said if token[0] != "<" and at not in self._idle
        } - self._usual.filler.keys()
