"""One language's table, from tables/CODE.txt. The head of en.txt describes the format."""

import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from frouter.language.words import UNSPACED

CUES = ("negation", "later", "condition", "exception", "joiner", "talk", "abilities", "reference", "command")

_HEADING = re.compile(r"^\[(\w+)\]$", re.MULTILINE)
_WORD = re.compile("[\u2e80-\u9fff]|[^\\s'\\-\u2e80-\u9fff]+")


class Lexicon:
    """Entries of one or more words, each with its meanings."""

    def __init__(self) -> None:
        self.meanings: dict[str, tuple[str, ...]] = {}
        """The beginning of a longer entry is here too, with none."""
        self.words: set[str] = set()

    def add(self, words: Sequence[str], meaning: str) -> None:
        entry = ""
        for word in words:
            entry = f"{entry} {word}" if entry else word
            self.meanings.setdefault(entry, ())
        self.meanings[entry] += (meaning,)
        self.words.update(words)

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
        _, *parts = _HEADING.split(
            (pkgutil.get_data("frouter.language", f"tables/{code}.txt") or b"").decode()
        )
        self._sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.code = code
        self.sentences = dict(line.split(" = ") for line in self._lines("sentences"))
        self.letters = "".join(self._lines("letters"))
        self.cues = lexicon([self], *CUES, "plain")
        self.questions = lexicon([self], "question", "unasked")
        self.verbs = lexicon([self], "verb")
        self.numbers = lexicon([self], "link", "point", "minus", "vague", "wordy")
        for section, mark in (("number", ""), ("multiplier", "*")):
            for *words, value in self.entries(section):
                self.numbers.add(words, mark + value)
        known = [*self.cues.meanings, *self.verbs.meanings, *self.numbers.meanings]
        self.vocabulary = {word for word in known if word.isalpha()}
        self.common = lexicon([self], "common", "filler", "verb").words
        self.decisive = lexicon([self], "decisive", "verb").words
        self.idle = lexicon([self], "idle").words
        self.telling = lexicon([self], "telling").words
        for section in ("common", "topic", "filler", "greeting", "opening", "closing"):
            self.vocabulary.update(*self.entries(section))
        self.is_unspaced = UNSPACED.search(self.sentences["cancelled"]) is not None

    def entries(self, section: str) -> Iterator[list[str]]:
        for entry in ",".join(self._lines(section)).casefold().split(","):
            for choice in product(*(word.split("|") for word in entry.split())):
                if choice:
                    yield _WORD.findall(" ".join(choice))

    def _lines(self, section: str) -> list[str]:
        return [line for line in self._sections.get(section, "").splitlines() if line and line[0] != ";"]


def lexicon(tables: Iterable[Table], *sections: str) -> Lexicon:
    """Each entry means its section's name."""
    merged = Lexicon()
    for table, section in product(tables, sections):
        for words in table.entries(section):
            merged.add(words, section)
    return merged
