"""A message as the matcher sees it, beside the words that the examples have taught."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from frouter.language import Speech, Word

NUMBER, RARE = "#", "?"
LONGEST_COMMAND = 40  # Words.

_STEM = 4
_RESPELT_LENGTHS = range(5, 20)

Copies = Mapping[str, range]
"""By parameter: the words that are its value."""


class Sentence:
    def __init__(self, speech: Speech, known: Mapping[str, int]) -> None:
        self.speech, self.known = speech, known
        self.words = [plain(word) for word in speech.words]
        if known and len(self.words) <= LONGEST_COMMAND:
            self.words = [word if word in known else _respelt(word, known) for word in self.words]
        self.forms = [word if known.get(word, 0) > 1 else RARE for word in self.words]
        """The words that were met only once stand in for those that will be new."""

    @cached_property
    def gaps(self) -> list[str]:
        """What stands before each word, and after the last."""
        text, words = self.speech.text, self.speech.words
        ends, starts = [0, *(word.end for word in words)], [*(word.start for word in words), len(text)]
        return [text[end:start] for end, start in zip(ends, starts, strict=True)]

    def features(self, copies: Copies) -> list[str]:
        words, forms = masked(self.words, copies), masked(self.forms, copies)
        return list(dict.fromkeys(["", *clues(words), *forms, *pairs(forms)]))


def plain(word: Word) -> str:
    return NUMBER if word.number is not None or word.is_unclear else word.folded


def masked(words: Sequence[str], copies: Copies) -> list[str]:
    """With free text as new words, whatever they are."""
    shown = list(words)
    for run in copies.values():
        if shown[run.start : run.stop] != [NUMBER]:
            shown[run.start : run.stop] = [RARE] * len(run)
    return shown


def clues(words: Iterable[str]) -> list[str]:
    """The words, and their beginnings and ends, which inflections and compounds share."""
    found = list(dict.fromkeys(words))
    long = [word for word in found if len(word) >= _STEM]
    return found + [stem(word) for word in long] + [f"-{word[-_STEM - 1 :]}" for word in long]


def stem(word: str) -> str:
    return f"{word[:_STEM]}-"


def pairs(words: Sequence[str]) -> list[str]:
    """One more than there are words, since the start and the end count."""
    return [f"{left} {right}" for left, right in zip(["^", *words], [*words, "$"], strict=True)]


def _respelt(word: str, known: Mapping[str, int]) -> str:
    """Mends a swapped or doubled letter, and hardly any ending, which could make an order a report."""
    if len(word) not in _RESPELT_LENGTHS:
        return word
    variants = [word.removesuffix("e"), f"{word}s", f"{word}e"]
    for at in range(1, len(word) - 1):
        start, letter, following, rest = word[:at], word[at], word[at + 1], word[at + 2 :]
        variants.append(start + letter + rest if letter == following else start + following + letter + rest)
        variants.append(start + letter + word[at:])
    return next((variant for variant in variants if variant in known and variant.isalpha()), word)
