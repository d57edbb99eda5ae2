"""Reading one message by one phrase.

A forward pass finds where each part can begin. A backward pass then keeps, for each such position, the
best reading of the rest of the message. So choices never multiply, and a `pattern` is tried only on text
that the rest of the phrase leaves for it.
"""

import re
import time
from bisect import insort
from collections.abc import Iterator
from typing import Any, NamedTuple

from frouter.language.text import Message, asks, without_ending
from frouter.proposers.phrases.syntax import Choice, Listed, Number, Part, Slot, Space, Text, Words
from frouter.text import Json
from frouter.tools.patterns import matches

_INTEGER = re.compile(r"(?<!\d)[+-]?\d+")
_DECIMAL = re.compile(r"(?<!\d)[+-]?(?:\d*\.)?\d+")


class Reading(NamedTuple):
    captured: int
    """How many characters went into slots. The fewer, the better the phrase fits."""
    arguments: Json
    is_tied: bool = False
    """Another reading fits as well and has other arguments."""

    def or_better(self, other: "Reading | None") -> "Reading":
        if other is None or self.captured < other.captured:
            return self
        if other.captured < self.captured:
            return other
        return self._replace(is_tied=self.is_tied or other.is_tied or self.arguments != other.arguments)

    def preceded_by(self, slot: Slot, length: int, value: Any) -> "Reading":
        return Reading(self.captured + length, self.arguments | {slot.name: value}, self.is_tied)


Rests = dict[int, Reading]
"""For a position, the best reading of the message from there on."""


class Reader:
    def __init__(self, message: Message, deadline: float) -> None:
        self._message = message
        self._deadline = deadline
        self._length = len(message.text)
        self._slot_limit = self._length - message.has_question_particle
        self._starts: dict[Part, set[int]] = {}

    def read(self, parts: list[Part], fixed: Json) -> Reading | None:
        """Raises TimeoutError after the deadline."""
        if self._length not in self._advance(parts, {0}):
            return None
        return self._retrace(parts, {self._length: Reading(0, fixed)}).get(0)

    def _advance(self, parts: list[Part], starts: set[int]) -> set[int]:
        for part in parts:
            if not starts:
                break
            self._starts[part] = starts
            if isinstance(part, Choice):
                starts = set().union(*(self._advance(branch, starts) for branch in part.branches))
            elif isinstance(part, Text) and (part.is_open_ended or part.pattern):
                starts = set(self._text_ends(part, min(starts), self._slot_limit))
            else:
                starts = {end for start in starts for end, _ in self._spans(part, start)}
        return starts

    def _retrace(self, parts: list[Part], rests: Rests) -> Rests:
        for part in reversed(parts):
            if part not in self._starts:
                return {}
            best: Rests = {}
            for start, reading in self._readings(part, rests):
                best[start] = reading.or_better(best.get(start))
            rests = best
        return rests

    def _readings(self, part: Part, rests: Rests) -> Iterator[tuple[int, Reading]]:
        if isinstance(part, Choice):
            for branch in part.branches:
                yield from self._retrace(branch, rests).items()
        elif isinstance(part, Text) and (part.is_open_ended or part.pattern):
            yield from self._long_readings(part, rests)
        else:
            for start in self._starts[part]:
                for end, value in self._spans(part, start):
                    if end in rests and isinstance(part, Slot):
                        yield start, rests[end].preceded_by(part, end - start, value)
                    elif end in rests:
                        yield start, rests[end]

    def _long_readings(self, slot: Text, rests: Rests) -> Iterator[tuple[int, Reading]]:
        """For each start, only the best end and one rival: all pairs would be millions."""
        ends = sorted(end for end in rests if self._can_end(slot, end))
        ranked: list[tuple[int, int]] = []
        for start in sorted(self._starts[slot], reverse=True):
            while ends and ends[-1] > start:
                end = ends.pop()
                insort(ranked, (end + rests[end].captured, end))
            best_rank = None
            for rank, end in ranked if self._can_start(slot, start) else []:
                if best_rank is not None and rank > best_rank:
                    break
                if (value := self._long_value(slot, start, end)) is not None:
                    yield start, rests[end].preceded_by(slot, end - start, value)
                    if best_rank is not None:
                        break
                    best_rank = rank

    def _long_value(self, slot: Text, start: int, end: int) -> str | None:
        self._check_time()
        value, ending = self._message.original(start, end), self._message.ending
        if slot.pattern:
            return value if matches(slot.pattern, value, whole=True) else None
        if self._message.quotation_end(start) == end:
            return value[1:-1]
        # One mark closes the sentence. More, as in "wait...", belong to the text.
        keeps_ending = end == self._length and len(ending.strip()) > 1 and not asks(ending)
        return value + ending if keeps_ending else value

    def _spans(self, part: Space | Words | Listed | Number | Text, start: int) -> Iterator[tuple[int, Any]]:
        """Where a part that begins at `start` can end, and with what value."""
        self._check_time()
        if isinstance(part, Space):
            if self._message.text.startswith(" ", start):
                yield start + 1, None
            elif self._message.needs_no_space(start):
                yield start, None
        elif isinstance(part, Words):
            if (end := self._words_end(part.text, start)) is not None:
                yield end, None
        elif isinstance(part, Listed):
            for spelling, value in part.spellings:
                if (end := self._words_end(spelling, start)) and end <= self._slot_limit:
                    yield end, value
        elif isinstance(part, Number):
            yield from self._number_spans(part, start)
        elif self._can_start(part, start):
            yield from self._word_spans(part, start)

    def _words_end(self, words: str, start: int) -> int | None:
        text = self._message.text
        if text.startswith(words, start):
            return start + len(words)
        # The message has lost its final marks, which these words may have.
        if start + len(words) > self._length and text[start:] == without_ending(words):
            return self._length
        return None

    def _number_spans(self, slot: Number, start: int) -> Iterator[tuple[int, float]]:
        if number := (_INTEGER if slot.is_whole else _DECIMAL).match(self._message.text, start):
            # 10² folds to 102.
            written = self._message.original(*number.span())
            if sum(map(str.isdecimal, written)) == sum(map(str.isdecimal, number[0])):
                yield number.end(), float(number[0]) if "." in number[0] else int(number[0])

    def _word_spans(self, slot: Text, start: int) -> Iterator[tuple[int, str]]:
        if end := self._message.quotation_end(start):
            yield end, self._message.original(start, end)[1:-1]
        for end in self._text_ends(slot, start, self._message.word_end(start)):
            if self._message.text[end - 1] not in ",;":
                yield end, self._message.original(start, end)

    def _text_ends(self, slot: Text, start: int, last: int) -> Iterator[int]:
        return (end for end in range(start + 1, last + 1) if self._can_end(slot, end))

    def _can_start(self, slot: Text, start: int) -> bool:
        return start < self._length and self._is_edge(slot, start, self._message.text[start])

    def _can_end(self, slot: Text, end: int) -> bool:
        return 0 < end <= self._slot_limit and self._is_edge(slot, end, self._message.text[end - 1])

    def _is_edge(self, slot: Text, position: int, inner_letter: str) -> bool:
        return inner_letter != " " and self._message.can_cut(position, inside_words=slot.is_attached)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
