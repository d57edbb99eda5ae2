"""Text as words, whatever its script, case or punctuation. Nothing here needs a table."""

import re
import unicodedata
from itertools import takewhile
from typing import NamedTuple

MAX_COMMAND_CHARS = 2000

QUESTION_MARKS = "?？؟⁇⁈⁉﹖"
QUESTION_PARTICLES = ("吗", "嗎")
BLANKS = " \t\r\n\u00a0\u202f\u3000,;:.!，；：．！、。｡…‼।۔،¿¡–—" + QUESTION_MARKS
"""Spaces, and the punctuation that speech-to-text puts where the speaker stops."""

_CLOSING_QUOTES = "\"'”’」"
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3041-\u312f\u3400-\u9fff\uff66-\uff9f"
_LETTER = rf"[^\W_{_UNSPACED}]"
_ACCENT = "[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff]"
_DIGITS = r"(?:(?<![a-zA-Z\d])[-+−－–—]?\.?)?\d+(?:[.,:/．]\d+)*[²³¹¼-¾⁰-⁹⅐-⅞]*"
_WORD = re.compile(
    rf"(?<!\.){_DIGITS}|\d+|(?:{_LETTER}+{_ACCENT}*)+|[%％°℃℉$€£¥]|[{_UNSPACED}][\u3099\u309aﾞﾟ]?"
)
UNSPACED = re.compile(f"[{_UNSPACED}]")
# Turkish pairs its two kinds of i the other way round, so ignoring case means merging them.
_LOOKALIKES = str.maketrans("’‘ʼ´“”−İı", "''''\"\"-ii")


class Word(NamedTuple):
    folded: str
    start: int
    end: int
    number: int | float | None = None
    is_unclear: bool = False
    """It is a number, but which is not certain: "1,000", "7:30", "seven thirty". `number` is None."""


def fold(text: str) -> str:
    """One spelling for all that counts as the same text."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text.translate(_LOOKALIKES)).casefold()


def split(text: str) -> list[Word]:
    """A hyphen or an apostrophe parts words. In a script without spaces each character is one."""
    return [Word(fold(word[0]), word.start(), word.end()) for word in _WORD.finditer(text)]


def asks(text: str) -> bool:
    """Whether a question mark follows the last word, and not inside a quotation."""
    ending = takewhile(lambda char: not char.isalnum() and char not in _CLOSING_QUOTES, reversed(text))
    return text.lstrip().startswith("¿") or any(char in QUESTION_MARKS for char in ending)
