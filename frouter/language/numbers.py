"""Numbers in digits and in words. Each whole expression becomes one word."""

import re
from collections.abc import Iterator

from frouter.language.table import Table
from frouter.language.words import Word

_MAX_TERMS = 16
_ROLES = {"link": "l", "point": "p", "minus": "s", "vague": "v", "wordy": " "}
# Over one letter a word: digits, number, tens, multiplier, and the roles above. "_" continues an entry.
_EXPRESSION = re.compile(
    r"(?:s_*)?(?:v_*)?[dntm]_*(?:(?:(?<=[mt_])l)?(?:m|(?<!d)[nt])_*)*(?:p_*(?:d|[nt]+)(?![ntm_]))?(?:v_*)?"
)
_DECIMAL = re.compile(r"[-+]?(?:\d{1,18}|\d{0,18}[.,]\d{1,18})")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def with_numbers(text: str, words: list[Word], table: Table) -> list[Word]:
    runs: list[range] = []
    for index, word in enumerate(words):
        if word.folded in table.numbers.words or _is_digits(word.folded):
            is_next = bool(runs) and runs[-1].stop == index
            if is_next and text[words[index - 1].end : word.start].strip() in ("", "-"):
                runs[-1] = range(runs[-1].start, index + 1)
            else:
                runs.append(range(index, index + 1))
    merged: list[Word] = []
    done = 0
    for run in runs:
        for first, stop, value in _expressions([words[index].folded for index in run], table):
            parts = words[run.start + first : run.start + stop]
            folded = ("" if table.is_unspaced else " ").join(word.folded for word in parts)
            if folded[-1].isdecimal() and not text[parts[-1].end - 1].isdecimal():
                value = None  # 10² folds to 102.
            merged += words[done : run.start + first]
            merged.append(Word(folded, parts[0].start, parts[-1].end, value, value is None))
            done = run.start + stop
    return merged + words[done:]


def _expressions(run: list[str], table: Table) -> Iterator[tuple[int, int, int | float | None]]:
    roles, terms = ["d" if _is_digits(word) else " " for word in run], run.copy()
    for first, stop, (meaning, *_) in table.numbers.scan(run):
        role = _ROLES.get(meaning) or ("m" if meaning[0] == "*" else "t" if int(meaning) >= 20 else "n")
        roles[first:stop] = role.ljust(stop - first, "_")
        terms[first:stop] = [meaning] + [""] * (stop - first - 1)
    for found in _EXPRESSION.finditer("".join(roles)):
        first, stop = found.span()
        yield first, stop, _value(list(filter(None, terms[first:stop])), table)


def _is_digits(folded: str) -> bool:
    """A dash before them may be a minus or a pause, so that number ends up unclear."""
    return folded[0] in "+-.–—" or folded[0].isdecimal()


def _value(terms: list[str], table: Table) -> int | float | None:
    if "vague" in terms or len(terms) > _MAX_TERMS:
        return None
    if terms[0] == "minus":
        value = _value(terms[1:], table)
        return None if value is None or value < 0 else -value
    if "point" in terms:
        at = terms.index("point")
        whole, fraction = _value(terms[:at], table), terms[at + 1 :]
        is_digit_by_digit = len(fraction) == 1 or all(len(digit) == 1 for digit in fraction)
        return _digits(f"{whole}.{''.join(fraction)}") if is_digit_by_digit else None
    if _MAYBE_THOUSANDS.fullmatch(terms[0]) and ("," in terms[0] or table.sentences["decimal_mark"] == ","):
        return None
    if table.is_unspaced and len(terms) > 1 and terms[-2].startswith("*100") and len(terms[-1]) == 1:
        return None  # 一百五 is mostly 150.
    if terms[-2:-1] == ["10"] and terms[-1][0] != "*":
        return None  # "ten five" is no fifteen.
    return _sum(terms)


def _digits(written: str) -> int | float | None:
    if not _DECIMAL.fullmatch(written):
        return None
    return int(written) if written.lstrip("+-").isdecimal() else float(written.replace(",", "."))


def _sum(terms: list[str]) -> int | float | None:
    """Each part has to fit in the zeros of the one before: "sixty five", but not "seven thirty"."""
    parts: list[int | float] = []
    for term in terms:
        if term == "link":
            continue
        if (value := _digits(term.lstrip("*"))) is None:
            return None
        if term[0] == "*":
            smaller = [part for part in parts if part < value]
            if not _fit(smaller):
                return None
            parts[len(parts) - len(smaller) :] = [value * (sum(smaller) if smaller else 1)]
        elif value or len(terms) == 1:
            parts.append(value)
        elif parts and parts[-1] < 100:
            return None
    return sum(parts) if _fit(parts) else None


def _fit(parts: list[int | float]) -> bool:
    return all(left % 10 ** len(str(right)) == 0 for left, right in zip(parts, parts[1:], strict=False))
