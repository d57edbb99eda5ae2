"""One reading of a message: its words, its numbers, and what may keep it from being a plain command."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from frouter.language.numbers import with_numbers
from frouter.language.table import Lexicon, Table
from frouter.language.words import BLANKS, MAX_COMMAND_CHARS, QUESTION_MARKS, UNSPACED, Word, asks, split

CODES = ("en", "zh", "de", "fr", "es")
"""The earlier one wins a tie."""

_LONGEST_CLOSING = 8
_OPENERS = frozenset(("greeting", "opening"))
_DOUBTS = ("negation", "condition", "exception", "question")


class Cue(NamedTuple):
    kind: str
    """One of `table.CUES`, or "question". A "command" is a second one: "then", or "and" before a verb."""
    words: range
    """Indexes into `Speech.words`."""


class Speech(NamedTuple):
    text: str
    """As typed, without the politeness and `ignore_words` at its ends."""
    words: tuple[Word, ...]
    cues: tuple[Cue, ...]
    asks: bool
    language: str
    is_polite: bool = False
    """It began as a request, so its question mark may be that of "can you ...?"."""

    def has(self, *kinds: str) -> bool:
        return any(cue.kind in kinds for cue in self.cues)

    def said(self, words: range) -> str:
        return self.text[self.words[words[0]].start : self.words[words[-1]].end]


class Language:
    """All the tables, and the owner's own words. It never changes, so threads may share it."""

    def __init__(self, ignore_words: Sequence[str] = (), yes_words: Sequence[str] = ()) -> None:
        self._tables = {code: Table(code) for code in CODES}
        self.units = Lexicon(self._entries("percent", "degrees"))
        given = {"greeting": ignore_words, "closing": ignore_words, "yes": yes_words}
        own = [(words, kind) for kind, said in given.items() for words in map(_folded, said) if words]
        self._manners = Lexicon([*self._entries(*_OPENERS, "closing", "yes", "no", "filler"), *own])

    def read(self, text: str, *, trim: bool = True) -> Speech:
        words = split(text)
        tables = self._tables_of(text, words)
        (*_, start), (*_, end) = self.cuts(text, words)
        is_polite = any("opening" in meanings for *_, meanings in self._manners.scan(_folded(text[:start])))
        is_question = asks(text) or any(mark in text[end:] for mark in QUESTION_MARKS)
        if trim and (start, end) != (0, len(text)):
            text = text[start:end]
            words = split(text)
        words = with_numbers(text, words, tables[0])
        cues = dict.fromkeys(cue for table in tables for cue in self._cues(words, table))
        return Speech(text, tuple(words), tuple(cues), is_question, tables[0].code, is_polite)

    def cuts(self, text: str, words: Sequence[Word]) -> tuple[list[int], list[int]]:
        """Where the message may start and end, as each piece of politeness is taken off. A word stays."""
        folded = [word.folded for word in words]
        starts, ends = [len(text) - len(text.lstrip())], [len(text.rstrip())]
        first, stop = 0, len(words)
        while stop - first > 1 and not text[words[stop - 1].end : ends[-1]].strip(BLANKS):
            tails = range(max(first + 1, stop - _LONGEST_CLOSING), stop)
            tail = next((n for n in tails if "closing" in self._meanings(folded[n:stop])), None)
            if tail is None or not _is_break(text, words, tail):
                break
            stop = tail
            ends.append(len(text[: words[stop].start].rstrip(BLANKS)))
        while stop - first > 1 and not text[starts[-1] : words[first].start].strip(BLANKS):
            after, meanings = self._manners.longest(folded, first)
            if _OPENERS.isdisjoint(meanings) or after >= stop or not _is_break(text, words, after):
                break
            first = after
            starts.append(len(text) - len(text[words[first - 1].end :].lstrip(BLANKS)))
        return starts, ends

    def begins_command(self, words: Sequence[str], first: int, code: str) -> bool:
        """Whether a verb, or a "please", stands there among the folded words."""
        verb = self._tables[code].verbs.longest(words, first)[1]
        return bool(verb) or not _OPENERS.isdisjoint(self._manners.longest(words, first)[1])

    def is_common(self, word: Word, speech: Speech) -> bool:
        """Whether it is an article, a pronoun, a bare verb or the like, and so names no value."""
        return word.folded in self._tables[speech.language].common

    def is_decisive(self, word: Word, speech: Speech) -> bool:
        """Whether it is a verb, a direction or the like, which can change what a command means."""
        return word.folded in self._tables[speech.language].decisive

    def is_idle(self, word: Word, speech: Speech, in_a_query: bool = False) -> bool:
        """Whether a request means the same without it. A query also does without "show" and "tell"."""
        table = self._tables[speech.language]
        return word.folded in table.idle or in_a_query and word.folded in table.telling

    def is_yes(self, text: str, echo: str = "") -> bool:
        """A plain yes, with nothing beside it but politeness and words of `echo`."""
        return self._is_plain("yes", text, echo)

    def is_no(self, text: str, echo: str = "") -> bool:
        return self._is_plain("no", text, echo)

    def say(self, key: str, like: str = "", **values: object) -> str:
        """One of frouter's own sentences, in the language of the message `like`."""
        like = like[:MAX_COMMAND_CHARS]
        return self._tables_of(like, split(like))[0].sentences[key].format_map(values)

    def _entries(self, *sections: str) -> list[tuple[list[str], str]]:
        return [entry for table in self._tables.values() for entry in table.entries(*sections)]

    def _is_plain(self, answer: str, text: str, echo: str) -> bool:
        if len(text) > MAX_COMMAND_CHARS or any(mark in text for mark in QUESTION_MARKS + "¿"):
            return False
        words, heard = _folded(text), self.read(echo[:MAX_COMMAND_CHARS], trim=False)
        # "Yes but" is no yes, even when the command had a "but".
        doubts = (heard.said(cue.words) for cue in heard.cues if cue.kind in _DOUBTS)
        echoed = set(_folded(heard.text)).difference(*map(_folded, doubts))
        if answer in self._meanings(["^", *words, "$"]):
            return True
        index, is_given = 0, False
        while index < len(words):
            stop, meanings = self._manners.longest(words, index)
            is_manners, is_echo = bool({*meanings} - {"yes"}), is_given and words[index] in echoed
            if answer in meanings:
                is_given = True
            elif "no" in meanings or not (is_manners or is_echo):
                return False
            index = max(stop, index + 1)
        return is_given

    def _meanings(self, words: Sequence[str]) -> tuple[str, ...]:
        return self._manners.meanings.get(" ".join(words), ())

    def _tables_of(self, text: str, words: Sequence[Word]) -> list[Table]:
        """Those that know most of the words, so that English "once" is not Spanish for 11."""
        counts, letters = Counter(word.folded for word in words), set(text)
        scores = {
            table: sum(counts[word] for word in table.vocabulary.intersection(counts))
            + len(letters.intersection(table.letters)) / 2
            for table in self._tables.values()
        }
        best = max(score for table, score in scores.items() if not table.is_unspaced)
        unspaced = [table for table in scores if table.is_unspaced and UNSPACED.search(text)]
        spaced = [table for table in scores if not table.is_unspaced and scores[table] == best]
        return sorted(unspaced + spaced, key=lambda table: (-scores[table], not table.is_unspaced))

    def _cues(self, words: Sequence[Word], table: Table) -> Iterator[Cue]:
        keys = ["#" if word.is_unclear or word.number is not None else word.folded for word in words]
        marked = ["", *keys, "$"]
        for entries in (table.cues, table.questions):
            opening = (0, *entries.longest(["^", *keys, "$"], 0))  # It hides no cue that begins within it.
            for first, stop, kinds in (opening, *entries.scan(marked)):
                covered = range(max(first - 1, 0), min(stop - 1, len(words)))
                yield from (Cue(kind, covered) for kind in kinds if kind not in ("plain", "unasked"))
                if "joiner" in kinds and self.begins_command(marked, stop, table.code):
                    yield Cue("command", covered)


def _folded(text: str) -> list[str]:
    return [word.folded for word in split(text)]


def _is_break(text: str, words: Sequence[Word], index: int) -> bool:
    """Before that word. There is none inside "hi-fi" or "hello.txt"."""
    left, right = words[index - 1], words[index]
    joint = text[left.end : right.start] or left.folded + right.folded
    return joint == "," or any(char.isspace() or not char.isascii() for char in joint)
