"""What the commands print: results on stdout, everything else on stderr."""

import io
import json
import re
import sys
from typing import Any

from frouter.text import printable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Failure(Exception):
    """Ends the command with one line: the cause and the remedy."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def prepare_streams() -> None:
    """The C locale names no encoding beyond ASCII, and the terminal on the other side speaks UTF-8."""
    encoding = "utf-8" if sys.getfilesystemencoding() == "ascii" else None
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def typed_text(argument: str) -> str:
    """Reads as UTF-8 the bytes that the locale could not."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def show(text: str, end: str = "\n") -> None:
    """Control characters are spelled out, so that a model or a tool cannot drive the terminal."""
    print(_CONTROL.sub(lambda control: printable(control[0]), text), end=end, flush=True)


def show_json(value: Any) -> None:
    show(json.dumps(value, indent=2))


def to_stderr(message: str) -> None:
    print(f"frouterd: {printable(message)}", file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
