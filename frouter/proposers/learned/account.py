"""Accounting for every word of a message, by how the examples use it.

A word that a tool's commands often use is accounted for wherever it stands. One that they seldom use, or that
is more at home in other talk, has to stand beside the words that it was seen with. A question for a call that
only answers gets more leeway, since a mistake there changes nothing.

Words are known by their position, `at`. Pair number `at` joins that word to the one before it.
"""

from collections.abc import Iterator
from enum import Enum

from frouter.language import Cue, Language, asks
from frouter.language.words import BLANKS
from frouter.proposers.learned.parameters import Parameter, spelling
from frouter.proposers.learned.sentence import NUMBER, RARE, pairs, stem
from frouter.proposers.learned.vocabulary import Background, Profile, Reading

_OFTEN = 3  # Examples.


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
        self, reading: Reading, profile: Profile, backgrounds: list[Background], language: Language
    ) -> None:
        speech, arguments = reading.sentence.speech, reading.command.call.arguments
        self._reading, self._profile, self._speech = reading, profile, speech
        self._own = profile.vocabulary(reading.command)
        self._answers = self._own.answers
        self._usual = backgrounds[self._answers]
        self._is_asked = self._answers and (speech.asks or speech.has("question"))
        self._has_verb_first = language.begins_command(reading.words, 0, speech.language)
        self._spellings = {f"<{name}>": {RARE, *spelling(value)} for name, value in arguments.items()}

        self._is_own_pair = [pair in self._own.counts for pair in reading.pairs]
        self._is_seen_pair = [
            pair in self._own.counts or pair in self._usual.commands.counts for pair in reading.pairs
        ]

        words = list(enumerate(speech.words))
        self._common = {at for at, word in words if language.is_common(word, speech)}
        self._decisive = {at for at, word in words if language.is_decisive(word, speech)}
        self._small = self._common - self._decisive
        self.idle = {at for at, word in words if language.is_idle(word, speech, self._answers)}
        listed = {name: each for name, each in reading.parameters.items() if each.is_listed}
        nouns = {each.noun for each in listed.values()}
        for at in (at for at, token in enumerate(reading.tokens) if token in nouns):
            self.idle |= {at} | ({at - 1} & self._small)  # "In this room" names no room.

        self.is_open = not listed.keys() <= arguments.keys()
        """The call lacks a value that the tool could take, so any strange word may name one."""

    def findings(self) -> Iterator[Finding]:
        reading, excused = self._reading, set[int]()
        # Where many questions name a time that the call does not take, another such time does no harm.
        ignores_times = self._answers and self._own.rate("!later") >= 0.1 and not self.is_open
        for cue in reading.cues:
            if cue.kind == "later" and ignores_times:
                yield from ((Flaw.CUE, at) for at in cue.words if reading.is_value(at))
                excused.update(cue.words)
            elif not self._is_usual_cue(cue):
                yield from ((Flaw.CUE, at) for at in cue.words)
        may_ask = self._speech.is_polite or self._answers or f"?{reading.tokens[0]}" in self._own.counts
        if (self._speech.asks or any(map(asks, reading.sentence.gaps))) and not may_ask:
            yield Flaw.CUE, None
        for at in range(len(reading.tokens)):
            if at not in excused and (flaw := self._flaw_of_word(at)):
                yield flaw, at
        for name, parameter in reading.parameters.items():
            yield from ((Flaw.CONFLICT, at) for at in self._conflicts(name, parameter))
            if name in reading.command.copies and not parameter.numeric:
                yield from self._of_free_text(reading.command.copies[name], parameter)
        yield from self._of_word_order()
        yield from self._of_whole()

    def _is_usual_cue(self, cue: Cue) -> bool:
        """Whether the tool's own commands are worded so, as in "heads or tails" and "tell me if"."""
        first, stop = cue.words.start, cue.words.stop
        if cue.kind == "question":  # "Can I get a latte" is an order, as many examples show.
            is_order = stop - first > 1 and all(map(self._is_frequent, self._reading.pairs[first : stop + 1]))
            return self._answers or is_order
        if any(map(self._reading.is_value, cue.words)) or f"!{cue.kind}" not in self._own.counts:
            return False
        fits_before, fits_after = self._is_own_pair[first], self._is_own_pair[stop]
        if cue.kind == "reference":
            return fits_before or fits_after
        if self._answers and cue.kind in ("talk", "condition", "joiner"):
            return all(self._is_own_pair[first:stop])
        return fits_before and fits_after and (self._answers or cue.kind == "joiner")

    def _flaw_of_word(self, at: int) -> Flaw | None:
        reading = self._reading
        if reading.sentence.words[at] == NUMBER and reading.words[at] != RARE:
            is_placed = self._is_own_pair[at] and self._is_own_pair[at + 1]
            may_be_negative = reading.sentence.gaps[at].endswith(("- ", "– "))
            return Flaw.NUMBER if not is_placed or may_be_negative or self._has_new_unit(at) else None
        if reading.is_value(at):  # The "do" of "to-do" names a list, but not that of "what do I have".
            is_stray = at in self._common and reading.words[at] not in self._spellings[reading.tokens[at]]
            return Flaw.MISPLACED if is_stray and not self._fits_between(at) else None
        if at in self.idle:
            return None
        if reading.tokens[at] not in self._own.counts:
            return self._flaw_of_new_word(at)
        return Flaw.MISPLACED if self._is_misplaced(at) else None

    def _has_new_unit(self, at: int) -> bool:
        """That "5 gigabytes" was taught as 5000 says nothing about "5 terabytes"."""
        reading, amount = self._reading, self._reading.amount(at)
        is_spelt = reading.words[at] in self._spellings.get(reading.tokens[at], ())
        return bool(amount) and not is_spelt and amount not in self._own.counts

    def _flaw_of_new_word(self, at: int) -> Flaw | None:
        """For one that this tool's examples lack."""
        reading, usual, token = self._reading, self._usual, self._reading.tokens[at]
        if self._is_asked and at in self._common:
            return None
        if at in self._small:
            return None if self._fits_between(at) else Flaw.ODD
        if token in usual.keys or usual.is_talk(token) or not self._answers:
            return Flaw.NEW
        if stem(token) in self._own.counts:
            return None
        is_wake_word = at == 0 and reading.sentence.gaps[1].strip() in (",", ".", "，")
        before = reading.tokens[at - 1] if at else ""
        is_in_a_slot = any(self._own.counts.get(f"{before} <{n}>", 0) >= _OFTEN for n in reading.parameters)
        may_be_value = self.is_open or is_in_a_slot
        return Flaw.ASIDE if (self._is_asked or is_wake_word) and not may_be_value else Flaw.NEW

    def _is_misplaced(self, at: int) -> bool:
        """For a word that this tool's examples have."""
        token = self._reading.tokens[at]
        if self._is_asked or self._own.counts[token] >= _OFTEN:
            return False
        if self._usual.is_talk(token):
            return not self._fits_between(at)
        if not (self._answers or at in self._small or any(self._is_seen_pair[at : at + 2])):
            return True  # "Fire up the plug" says nothing for "plug on fire".
        may_be_value = self.is_open and not self._is_frequent(token)
        joints = {at, at + 1} - {0, len(self._reading.tokens)}
        return may_be_value and not all(self._is_seen_pair[joint] for joint in joints)

    def _conflicts(self, name: str, parameter: Parameter) -> Iterator[int]:
        """The words that speak for another value than the one that was chosen."""
        words, label = self._reading.words, self._reading.command.label(name)
        yield from parameter.fragments(words)
        comes_with_number = parameter.names.get(NUMBER) == label  # As "set" does, and "up" does not.
        if comes_with_number and NUMBER in words and words.index(NUMBER) - 1 in self._small:
            return  # "Raise" means "up" in "raise the volume 10", but not in "raise it to 50".
        is_spelt = bool(label) and set(spelling(label)) <= set(words)
        for at, word in enumerate(words):
            names_another = parameter.names.get(word, label) != label
            hints_another = parameter.hints.get(word, label) != label and (
                at in self._decisive or not is_spelt
            )
            may_be_direction = comes_with_number and word not in self._usual.keys
            has_meaning = word[0].isalnum() and at not in self._small and at not in self.idle
            if names_another or (has_meaning and (hints_another or may_be_direction)):
                yield at

    def _of_free_text(self, run: range, parameter: Parameter) -> Iterator[Finding]:
        sentence, text = self._reading.sentence, self._speech.said(run)
        yield from ((Flaw.ODD, run.start) for end in (run.start, run.stop) if not self._is_seen_pair[end])
        before, after = sentence.gaps[run.start], sentence.gaps[run.stop]
        is_cut = before.endswith(("-", ".", ":")) or after.startswith(("-", "::"))  # "::1" is not "1".
        if is_cut or self._common.issuperset(run):
            yield from ((Flaw.TEXT, at) for at in run)
        if " " not in text and set(text).intersection("0123456789-_./:@"):
            return  # A name that was coined, such as "nas-2.lan", may be made of any words.
        # After a lone verb, anything at all could follow: "ping pong", "unblock the sink".
        is_after_lone_verb = len(self._gist()) < 2 and not self._answers
        for at in (at for at in run if sentence.words[at] not in parameter.inside):
            is_wording = at in self._common or sentence.known.get(sentence.words[at], 0) >= 5
            if is_wording or is_after_lone_verb:
                yield Flaw.TEXT, at

    def _of_word_order(self) -> Iterator[Finding]:
        reading, talk = self._reading, self._usual.talk.counts
        as_said = pairs(reading.sentence.words)
        for at in (at for at in range(1, len(reading.tokens)) if not self._is_seen_pair[at]):
            is_from_talk = as_said[at] in talk and not (reading.is_value(at - 1) or reading.is_value(at))
            # "Set my alarm" has only the words of "is my alarm set".
            may_be_order = self._answers and not self._is_asked and self.idle.isdisjoint((at - 1, at))
            if is_from_talk or may_be_order:
                yield Flaw.ODD, at
        has_subject = 0 in self._common and not (self._has_verb_first or 0 in self.idle or self._is_asked)
        goes_on_as_command = self._is_own_pair[1] or self._is_frequent(reading.pairs[1])
        if has_subject and reading.pairs[0] in talk and not goes_on_as_command:
            yield Flaw.MISPLACED, 0  # "I set a timer", unlike "I want a timer".

    def _of_whole(self) -> Iterator[Finding]:
        reading, command = self._reading, self._reading.command
        in_free_text = {at for run in command.copies.values() for at in run[1:]}
        gaps = (gap for at, gap in enumerate(reading.sentence.gaps) if at not in in_free_text)
        marks = [mark for gap in gaps for mark in gap.strip(BLANKS + "'’-")]
        is_quoted = reading.sentence.gaps[0].endswith("'")
        if is_quoted or any(f"|{mark}" not in self._own.counts for mark in marks):
            yield Flaw.MISPLACED, None
        needs = (need for choice in command.choices()[1:] for need in self._profile.needs.get(choice, ()))
        if any(need not in command.call.arguments for need in needs):
            yield Flaw.VALUE, None
        if not any(map(set(reading.tokens).issuperset, self._profile.gists)):
            gist = self._gist()
            says_too_little = not gist or len(gist) + len(command.call.arguments) < 2
            if says_too_little:
                yield Flaw.UNLIKE if self._answers else Flaw.VALUE, None
            elif not self._answers:
                yield Flaw.UNLIKE, None

    def _fits_between(self, at: int) -> bool:
        return self._is_seen_pair[at] and self._is_seen_pair[at + 1]

    def _is_frequent(self, words: str) -> bool:
        return self._usual.commands.counts.get(words, 0) >= _OFTEN

    def _gist(self) -> set[str]:
        """The words that say what to do."""
        reading = self._reading
        said = {
            token for at, token in enumerate(reading.tokens) if not (reading.is_value(at) or at in self.idle)
        }
        return said - self._usual.filler.keys()
