"""Reading one message by one phrase.

Part by part, only the best reading that reaches each position is kept, so choices never multiply.
"""

import re
import time
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from frouter.language.words import BLANKS, UNSPACED, asks
from frouter.proposers.phrases.message import Message
from frouter.proposers.phrases.syntax import Choice, Listed, Number, Part, Slot, Space, Text, Words
from frouter.text import Json
from frouter.tools.patterns import matches

MAX_VALUE_PIECES = 64  # Words and symbols in a slot without dots. Each is an end to try from each start.

_BARE_WORD = re.compile(r"""(?!['‘])[^\s"“”，；：（）]+""")


class Reading(NamedTuple):
    cost: int
    """2 for each character in a slot, and 1 for each politeness left out. The least fits best."""
    arguments: Json
    """Text is a slice of the message while it is read, since a copy for each end would take megabytes."""
    free_text: tuple[range, ...] = ()
    is_tied: bool = False
    """Another reading fits as well and has other arguments."""

    def finished(self, message: Message, end: int) -> "Reading":
        arguments = {
            name: message.said[value] if isinstance(value, slice) else value
            for name, value in self.arguments.items()
        }
        return self._replace(cost=self.cost + message.ends[end], arguments=arguments)

    def or_better(self, other: "Reading | None") -> "Reading":
        if other is None or self.cost < other.cost:
            return self
        if other.cost < self.cost:
            return other
        return self._replace(is_tied=self.is_tied or other.is_tied or self.arguments != other.arguments)


Readings = dict[int, Reading]
"""By the position that each has reached."""


class Reader(NamedTuple):
    message: Message
    units: set[str]
    """Those that may stand beside a number."""
    deadline: float

    def advance(self, parts: list[Part], readings: Readings) -> Readings:
        """Raises TimeoutError after the deadline."""
        for part in parts:
            if not readings:
                break
            steps, readings = self._steps(part, readings), {}
            for end, reading in steps:
                readings[end] = reading.or_better(readings.get(end))
        return readings

    def _steps(self, part: Part, readings: Readings) -> Iterator[tuple[int, Reading]]:
        if isinstance(part, Choice):
            for branch in part.branches:
                yield from self.advance(branch, readings).items()
        elif isinstance(part, Text):
            for start, end, value in self._texts(part, readings):
                free = (range(start, end),) if self.message.quotation_end(start) != end else ()
                yield end, _filled(readings[start], part, end - start, value, free)
        else:
            for start, reading in readings.items():
                for end, value in self._spans(part, start):
                    yield (
                        end,
                        _filled(reading, part, end - start, value) if isinstance(part, Slot) else reading,
                    )

    def _spans(self, part: Space | Words | Listed | Number, start: int) -> Iterator[tuple[int, Any]]:
        message = self.message
        if isinstance(part, Space):
            yield from ((end, None) for end in message.past_gap(start))
        elif isinstance(part, Words):
            yield from ((end, None) for end in message.past_word(start, part.text))
        elif isinstance(part, Number):
            numbers = message.numbers(start, self.units)
            yield from ((end, value) for end, value in numbers if isinstance(value, int) or not part.is_whole)
        else:
            said = {(end, str(number)) for end, number in message.numbers(start, self.units)}
            for spelling, value in part.spellings:
                if message.text.startswith(spelling, start, message.slot_limit):
                    yield start + len(spelling), value
                yield from ((end, value) for end, number in said if number == spelling)

    def _texts(self, slot: Text, readings: Readings) -> Iterator[tuple[int, int, slice]]:
        message = self.message
        cuts = [n for n in range(message.slot_limit + 1) if message.can_cut(n, inside_words=slot.is_attached)]
        starts = [n for n in cuts[:-1] if n in readings and message.text[n] != " "]
        ends = [n for n in cuts[1:] if message.text[n - 1] != " "]
        if slot.is_open_ended and not slot.pattern:
            spans = _likeliest_spans(starts, ends, readings)
        else:
            most = len(ends) if slot.is_open_ended or slot.is_attached else MAX_VALUE_PIECES
            spans = ((start, end) for start in starts for end in ends[bisect_right(ends, start) :][:most])
        for start, end in spans:
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if (value := self._value(slot, start, end)) is not None:
                yield start, end, value

    def _value(self, slot: Text, start: int, end: int) -> slice | None:
        said, (first, stop) = self.message.said, self.message.indexes(start, end)
        value = slice(first, stop)
        if slot.pattern:
            return value if matches(slot.pattern, said[value], whole=True) else None
        if self.message.quotation_end(start) == end:
            return slice(first + 1, stop - 1)
        if not slot.is_open_ended:  # In a script without spaces, nothing tells where one word ends.
            return value if _BARE_WORD.fullmatch(said[value]) and not UNSPACED.search(said[value]) else None
        # One mark closes the sentence. More, as in "wait...", belong to the text.
        ending = said[stop:].rstrip()
        belongs = ending.strip()[1:] and not ending.strip(BLANKS) and not asks(ending)
        return slice(first, stop + len(ending)) if belongs else value


def _filled(reading: Reading, slot: Slot, length: int, value: Any, free: tuple[range, ...] = ()) -> Reading:
    arguments = reading.arguments | {slot.name: value}
    return Reading(reading.cost + 2 * length, arguments, reading.free_text + free, reading.is_tied)


def _likeliest_spans(starts: list[int], ends: list[int], readings: Readings) -> Iterator[tuple[int, int]]:
    """For each end, only the best start and one rival: all pairs would be millions."""
    best: list[int] = []
    waiting = starts[::-1]
    for end in ends:
        while waiting and waiting[-1] < end:
            best = sorted([*best, waiting.pop()], key=lambda start: readings[start].cost - 2 * start)[:2]
        yield from ((start, end) for start in best)
