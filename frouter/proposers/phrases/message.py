"""A message as phrases compare it: folded, without its pauses, and with only the spaces that matter."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

from frouter.language import Language, Word, fold, split
from frouter.language.words import BLANKS, QUESTION_PARTICLES, UNSPACED

PAUSE = r"[\s,，；：．！、。｡…‼।۔،¿¡–—]|[.:;!]+(?!\S)"

_BLANK = re.compile(rf"[\s{BLANKS}]+")
_DOTS = re.compile(r"(?<![^\s/\\])\.\.?(?!\S)")  # Those of "list .." may be no full stop.
_SYMBOL = re.compile(rf"({_DOTS.pattern})|{PAUSE}|(.)")
_DASH = re.compile(r"(?<=\w)[-_][^\W\d]|(?<=\s)-\s+[^\W\d]")  # Not a sign, nor part of a value.
_NEEDS_NO_SPACE = re.compile(rf"{UNSPACED.pattern}|\d(?:[^\W\d_]|[%°])|[^\W\d_]\d")
_QUOTED = re.compile(r"""“[^“”]+”|"[^"]+"|「[^「」]+」|['‘].+?['’](?![A-Za-z])""")
_DIGITS = re.compile(r"(?<!\d)\d{1,18}(?!\d)")


def squeezed(text: str) -> str:
    """Rough and quick: where a word is in `Message.text`, the squeezed word is in the squeezed message."""
    return _BLANK.sub("", unicodedata.normalize("NFD", fold(text)))


def comparable(text: str) -> str:
    return "".join(token.folded for token in _tokens(text, split(text)))


def _tokens(text: str, words: Sequence[Word]) -> Iterator[Word]:
    """Words and symbols, and a space between two that would otherwise run together."""
    last = Word("-", 0, 0)
    for word in (*words, Word("", len(text), len(text))):
        for found in _SYMBOL.finditer(text, last.end, word.start + 1):
            if found.lastindex and found.start() < word.start:
                yield (last := Word(fold(found[0]), *found.span()))
        if last.end < word.start and _kind(last.folded[-1]) == _kind(word.folded[:1]) != "":
            yield Word(" ", last.end, word.start)
        yield (last := word)


def _kind(char: str) -> str:
    if char.isdecimal():
        return "digit"
    return "letter" if not UNSPACED.match(char) and (char.isalpha() or "\u0300" <= char < "\u0e00") else ""


class Message:
    """Positions count in `text`, and indexes in `said`."""

    def __init__(self, said: str, language: Language) -> None:
        words, self._language = split(said), language
        self._speech = language.read(said, trim=False)
        tokens = list(_tokens(said, words))
        self.said, self.asks = said, self._speech.asks
        self.text = "".join(token.folded for token in tokens)
        self._sources = [source for token in tokens for source in _sources(token)]
        self.edges = {self._at(index) for token in tokens for index in (token.start, token.end)}
        """Where a word or a symbol begins or ends."""
        starts, ends = language.cuts(said, words)
        self.starts = set(map(self._at, starts))
        self.ends = {self._at(len(said[:end].rstrip(BLANKS))): cost for cost, end in enumerate(ends)}
        """Where a phrase may end, and what it costs to leave the rest out."""
        if any(dots.end() == ends[0] for dots in _DOTS.finditer(said)):
            self.ends = {end: cost + 10 for end, cost in self.ends.items()} | {len(self.text): 0}
        self.has_particle = self.text.endswith(QUESTION_PARTICLES, 0, min(self.ends))
        self.slot_limit = min(self.ends) - 1 if self.has_particle else max(self.ends)
        self._units = {
            self._at(words[first].start): (self._at(words[stop - 1].end), unit)
            for first, stop, (unit, *_) in language.units.scan([word.folded for word in words])
        }
        # Bare digits serve a phrase that spells out the rest, as `{hour}:{minute}` and `eth{port}` do.
        numbers = [Word("", *digits.span(), int(digits[0])) for digits in _DIGITS.finditer(said)]
        self._numbers: dict[int, set[tuple[int, int | float]]] = {}
        for word in (*self._speech.words, *numbers):
            if word.number is not None:
                self._numbers.setdefault(self._at(word.start), set()).add((self._at(word.end), word.number))

    def indexes(self, start: int, end: int) -> tuple[int, int]:
        return self._sources[start][0], self._sources[end - 1][1]

    def past_gap(self, start: int) -> Iterator[int]:
        """Where the next word may begin."""
        if start in (0, len(self.text)):
            yield start
            return
        (_, reached), (index, _) = self._sources[start - 1 : start + 1]
        is_apart = reached < index or self.text[start - 1] == " " or start in self.ends
        if is_apart or _NEEDS_NO_SPACE.search(self.text, start - 1, start + 1):
            yield start
        if self.text[start] == " " or _DASH.match(self.said, index):
            yield start + 1

    def past_word(self, start: int, word: str) -> list[int]:
        """Any name of a unit stands for the others."""
        if self.text.startswith(word, start):
            return [start + len(word)]
        return self._past_unit(start, self._language.units.meanings.get(word, ()))

    def can_cut(self, position: int, *, inside_words: bool) -> bool:
        if position in self.edges:
            return True
        return inside_words and self._sources[position - 1] != self._sources[position]

    def numbers(self, start: int, units: set[str]) -> Iterator[tuple[int, int | float]]:
        """Ends and values, with or without one of the units before or after."""
        for begin in (start, *self._past_unit(start, units)):
            for end, number in self._numbers.get(begin, ()):
                yield end, number
                for gap in self.past_gap(end):
                    yield from ((last, number) for last in self._past_unit(gap, units))

    def quotation_end(self, start: int) -> int | None:
        quotation = _QUOTED.match(self.said, self._sources[start][0])
        return self._at(quotation.end()) if quotation else None

    def clauses(self) -> Iterator[tuple[int, bool]]:
        """Where each begins, after a joiner or a pause, and whether the tables take it for a command."""
        speech, folded = self._speech, [word.folded for word in self._speech.words]
        joined = {cue.words.stop for cue in speech.cues if cue.kind == "joiner"}
        commands = {cue.words.stop for cue in speech.cues if cue.kind == "command"}
        for index, (left, right) in enumerate(pairwise(speech.words), 1):
            gap = self.said[left.end : right.start]
            is_pause = gap.strip() and not gap.strip(BLANKS) and gap not in ".:"  # Not in "nas.lan".
            if index in joined or "\n" in gap or is_pause:
                has_verb = self._language.begins_command(folded, index, speech.language)
                yield self._at(right.start), has_verb or index in commands

    def _past_unit(self, start: int, wanted: Container[str]) -> list[int]:
        end, unit = self._units.get(start, (0, ""))
        return [end] if unit in wanted else []

    def _at(self, index: int) -> int:
        return bisect_left(self._sources, (index, 0))


def _sources(token: Word) -> list[tuple[int, int]]:
    """The indexes that each folded letter came from."""
    if len(token.folded) == token.end - token.start:
        return list(pairwise(range(token.start, token.end + 1)))
    return [(token.start, token.end)] * len(token.folded)
