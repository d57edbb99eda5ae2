"""Text as phrases compare it, whatever its script, case or spacing."""

import re
import unicodedata
from bisect import bisect_left
from functools import cached_property
from itertools import takewhile

MAX_COMMAND_CHARS = 2000

QUESTION_MARKS = "?？؟⁇⁈⁉﹖"
QUESTION_PARTICLES = ("吗", "嗎")
FINAL_MARKS = ".!．！。｡…‼।۔" + QUESTION_MARKS
OPENING_MARKS = "¿¡"

_QUOTED = re.compile(r"""“[^“”]+”|"[^"]+"|「[^「」]+」|['‘].+?['’](?![A-Za-z])""")
_CLOSING_QUOTES = "\"'”’」"

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese.
_UNSPACED = re.compile(
    "([\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u9fff\uf900-\ufaff"
    "\uff61-\uff9f\U00020000-\U000323af]+)"
)
_DIGIT_BESIDE_LETTER = re.compile(r"\d(?:[^\W\d_]|%)|[^\W\d_]\d")
_GAP_BESIDE_DIGIT = re.compile(r" (?:(?=\d)(?<=[^\W\d_] )|(?<=\d )(?=[^\W\d_]|%))")
_WORD = re.compile(r"""(?!['‘])[^\s"“”，；：（）]*""")
# Turkish pairs its two kinds of i the other way round, so ignoring case means merging them.
_LOOKALIKES = tuple(zip("’‘ʼ´“”−İı", "''''\"\"-ii", strict=True))


def fold(text: str) -> str:
    """One spelling for all that counts as the same text. Only the spaces that matter are left."""
    folded = " ".join(_letters(text).split())
    if not folded.isascii():
        folded = "".join(piece.strip(" ") for piece in _UNSPACED.split(folded))
    return _GAP_BESIDE_DIGIT.sub("", folded)


def _letters(text: str) -> str:
    """Decomposed, so that a character gives as many letters alone as it does among others."""
    if text.isascii():
        return text.lower()
    for lookalike, plain in _LOOKALIKES:
        text = text.replace(lookalike, plain)
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


def without_ending(text: str) -> str:
    while text != (shorter := text.rstrip().rstrip(FINAL_MARKS)):
        text = shorter
    return text


def asks(text: str) -> bool:
    """Whether a question mark follows the last word, and not inside a quotation."""
    ending = takewhile(lambda char: not char.isalnum() and char not in _CLOSING_QUOTES, reversed(text))
    return text.startswith("¿") or any(char in QUESTION_MARKS for char in ending)


class Message:
    """What the user said. Positions count in `text`, the folded form without the final punctuation."""

    def __init__(self, said: str, *, keep_ending: bool = False) -> None:
        said = said.strip()
        self.has_question_mark = asks(said)
        said = said.lstrip(OPENING_MARKS)
        self._said = said if keep_ending else without_ending(said)
        self.ending = said[len(self._said) :]
        self.text = fold(self._said)
        self.has_question_particle = self.text.endswith(QUESTION_PARTICLES)

    def original(self, start: int, end: int) -> str:
        return self._said[self._sources[start] : self._sources[end - 1] + 1]

    def needs_no_space(self, position: int) -> bool:
        return (
            position in (0, len(self.text))
            or self.text[position - 1] == " "
            or _UNSPACED.search(self.text, position - 1, position + 1) is not None
            or _DIGIT_BESIDE_LETTER.match(self.text, position - 1) is not None
        )

    def can_cut(self, position: int, *, inside_words: bool) -> bool:
        if position in (0, len(self.text)):
            return True
        before, after = self._sources[position - 1], self._sources[position]
        if " " in self.text[position - 1 : position + 1] or after > before + 1:
            return True
        if before == after or _is_mark(self.text[position]):
            return False
        pair = self._said[before : after + 1]
        is_one_word = (pair[0].isalnum() or _is_mark(pair[0])) and pair[1].isalnum()
        return inside_words or not is_one_word or _UNSPACED.search(pair) is not None

    def word_end(self, start: int) -> int:
        """How far one bare word reaches. In a script without spaces nothing tells, so there is none."""
        word = _WORD.match(self._said, self._sources[start])
        if not word:
            return start
        unspaced = _UNSPACED.search(self._said, *word.span())
        return self._position_of(unspaced.start() if unspaced else word.end(), start)

    def quotation_end(self, start: int) -> int | None:
        quotation = _QUOTED.match(self._said, self._sources[start])
        return self._position_of(quotation.end(), start) if quotation else None

    def _position_of(self, index: int, start: int) -> int:
        return bisect_left(self._sources, index, start)

    @cached_property
    def _sources(self) -> list[int]:
        """For each position, the index of the character it came from. A space goes with the next one."""
        widths = {char: len("".join(_letters(char).split())) for char in set(self._said)}
        indexes = [index for index, char in enumerate(self._said) for _ in range(widths[char])]
        sources, letters_seen = [], 0
        for letter in self.text:
            sources.append(indexes[letters_seen])
            letters_seen += letter != " "
        return sources


def _is_mark(char: str) -> bool:
    return unicodedata.category(char).startswith("M")
