"""One language's table, from tables/CODE.txt. The head of en.txt describes the format."""

import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, product

from frouter.language.words import UNSPACED

CUES = ("negation", "later", "condition", "exception", "joiner", "talk", "abilities", "reference", "command")

_HEADING = re.compile(r"^\[(\w+)\]$", re.MULTILINE)
_WORD = re.compile("[\u2e80-\u9fff]|[^\\s'\\-\u2e80-\u9fff]+")


class Lexicon:
    """Entries of one or more words, each with its meanings."""

    def __init__(self, entries: Iterable[tuple[Sequence[str], str]]) -> None:
        self.meanings: dict[str, tuple[str, ...]] = {}
        """The beginning of a longer entry is here too, with none."""
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # A tuple for each entry would take 0.15 MB.
        for words, meaning in entries:
            *beginnings, entry = accumulate(words, "{} {}".format)
            for beginning in beginnings:
                self.meanings.setdefault(beginning, ())
            meanings = (*self.meanings.get(entry, ()), meaning)
            self.meanings[entry] = shared.setdefault(meanings, meanings)

    @cached_property
    def words(self) -> set[str]:
        return {word for entry in self.meanings for word in entry.split(" ")}

    def longest(self, words: Sequence[str], first: int) -> tuple[int, tuple[str, ...]]:
        """Where the longest entry that begins at `first` stops, and its meanings."""
        found: tuple[int, tuple[str, ...]] = first, ()
        entry = ""
        for index in range(first, len(words)):
            entry = f"{entry} {words[index]}" if entry else words[index]
            if (meanings := self.meanings.get(entry)) is None:
                break
            if meanings:
                found = index + 1, meanings
        return found

    def scan(self, words: Sequence[str]) -> Iterator[tuple[int, int, tuple[str, ...]]]:
        """The longest entries from left to right, without overlap."""
        reached = 0
        for first in [index for index, word in enumerate(words) if word in self.meanings]:
            if first >= reached:
                reached, meanings = self.longest(words, first)
                if meanings:
                    yield first, reached, meanings


class Table:
    def __init__(self, code: str) -> None:
        text = (pkgutil.get_data("frouter.language", f"tables/{code}.txt") or b"").decode()
        _, *parts = _HEADING.split(text)
        self._sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.code = code
        self.sentences = dict(line.split(" = ") for line in self._lines("sentences"))
        self.letters = "".join(self._lines("letters"))
        self.cues = Lexicon(self.entries(*CUES, "plain"))
        self.questions = Lexicon(self.entries("question", "unasked"))
        self.verbs = Lexicon(self.entries("verb"))
        marks = {"number": "", "multiplier": "*"}
        values = ((words, marks[section] + value) for (*words, value), section in self.entries(*marks))
        self.numbers = Lexicon([*self.entries("link", "point", "minus", "vague", "wordy"), *values])
        self.common = self._words("common", "filler", "verb")
        self.decisive = self._words("decisive", "verb")
        self.idle = self._words("idle")
        self.telling = self._words("telling")
        known = [*self.cues.meanings, *self.verbs.meanings, *self.numbers.meanings]
        self.vocabulary = self._words("common", "topic", "filler", "greeting", "opening", "closing")
        self.vocabulary.update(word for word in known if word.isalpha())
        self.is_unspaced = UNSPACED.search(self.sentences["cancelled"]) is not None

    def entries(self, *sections: str) -> Iterator[tuple[list[str], str]]:
        """The words of each, and its section's name."""
        for section in sections:
            for entry in ",".join(self._lines(section)).casefold().split(","):
                for choice in filter(None, product(*(word.split("|") for word in entry.split()))):
                    yield _WORD.findall(" ".join(choice)), section

    def _words(self, *sections: str) -> set[str]:
        return {word for words, _ in self.entries(*sections) for word in words}

    def _lines(self, section: str) -> list[str]:
        return [line for line in self._sections.get(section, "").splitlines() if line and line[0] != ";"]
