"""Reading the files that people write by hand."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from frouter.text import Json

# What people write that is not JSON: how the text goes on from the fault, the cause and the remedy.
_SLIPS = (
    (r"//|/\*|#", "a comment", 'remove it, or put it in a key that starts with "_"'),
    (r"```", "a Markdown fence", "remove that line"),
    (r"(?<=,)\s*[]}]|,\s*[]}]", "a comma after the last item", "remove it"),
)


class ConfigError(Exception):
    """A mistake in the user's set-up, as one line: the place, the cause and the remedy."""


def read_json(path: Path) -> Any:
    return _parse(_read(path), path, first_line=1, remedy="check the commas, quotes and brackets there")


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON Lines file, after its place for error messages."""
    lines = enumerate(_read(path).replace("\n\ufeff", "\n").split("\n"), 1)  # Joined files keep their BOMs.
    for number, line in lines:
        if line.strip() == "{":  # Pasted with its indentation, so it ends at the brace below this one.
            closing = line.rstrip().replace("{", "}")
            for _, more in lines:
                line += f"\n{more}"
                if more.startswith(closing):
                    break
        if line.strip():
            remedy = "write one whole JSON object on each line, with no [ ] around them"
            yield f"{path} line {number}", _parse(line, path, number, remedy)


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; check the path and its permissions") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from None
    if "\0" in text:
        raise ConfigError(f"{path}: holds NUL bytes, as UTF-16 does; save it with the UTF-8 encoding")
    return text


def _parse(text: str, path: Path, first_line: int, remedy: str) -> Any:
    def refuse_constant(name: str) -> NoReturn:
        raise json.JSONDecodeError(f"{name} is not a number", text, text.find(name))

    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=refuse_constant)
    except json.JSONDecodeError as error:
        cause, remedy = _explain(error, remedy)
        place = f"{path} line {first_line + error.lineno - 1} column {error.colno}"
        raise ConfigError(f"{place}: not valid JSON ({cause}); {remedy}") from None
    except (ValueError, RecursionError) as error:
        place = str(path) if "\n" in text else f"{path} line {first_line}"
        raise ConfigError(f"{place}: {error}") from None


def _explain(error: json.JSONDecodeError, remedy: str) -> tuple[str, str]:
    text, found = error.doc, error.doc[error.pos : error.pos + 1]
    if not text.strip():
        return "it is empty", "write at least {}"
    if not found.isascii():
        return f"found {found!a}, where JSON takes only plain ASCII", remedy
    for pattern, cause, cure in _SLIPS:
        if re.compile(rf"\s*(?:{pattern})").match(text, len(text[: error.pos].rstrip())):
            return cause, cure
    return error.msg, remedy


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    members: Json = {}
    for key, value in pairs:
        if key in members and not key.startswith("_"):
            raise ValueError(f"the key {key!r} is there twice; keep one of them")
        members[key] = value
    return members
