"""Tools that are scripts."""

import codecs
import os
import re
from pathlib import Path

from frouter.text import Json, as_text, utf8
from frouter.tools.processes import Launch
from frouter.tools.tool import Result

MAX_VARIABLE_BYTES = 32 * 1024
_HEAD_BYTES = 512
_LEFTOVERS = ("~", ".bak", ".orig", ".swp", ".old", ".disabled")


class BadScript(Exception):
    pass


def find_scripts(folder: Path) -> dict[str, Path]:
    """By tool name: NAME.sh, or else NAME or NAME.* that is executable or has a shebang."""
    found: dict[str, Path] = {}
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return found
    for name in names:
        tool, path = name.partition(".")[0], folder / name
        if name.endswith(_LEFTOVERS) or not os.path.isfile(path):
            continue
        if name == f"{tool}.sh" or (tool not in found and _is_program(path)):
            found[tool] = path
    return found


def _is_program(path: Path) -> bool:
    try:
        return os.access(path, os.X_OK) or _head(path).removeprefix(codecs.BOM_UTF8).startswith(b"#!")
    except BadScript:
        return False


def _head(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise BadScript(f"{path}: {error.strerror}; check that it is there and readable") from None


def command_for(path: Path) -> list[str]:
    """We read the shebang ourselves, so that a script needs no run bit."""
    head = _head(path)
    first_line = head.partition(b"\n")[0]
    if head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadScript(f"{path} starts with a byte order mark; save it as UTF-8 without a BOM")
    if b"\0" in first_line:
        return [str(path)]
    if first_line.endswith(b"\r"):
        raise BadScript(f"{path} has CRLF (Windows) line ends; save it with LF line ends")
    shebang = os.fsdecode(first_line[2:]).strip().split(None, 1) if head.startswith(b"#!") else []
    return [*(shebang or ["/bin/sh"]), str(path)]


def run_script(
    launch: Launch, path: Path, names: Json, arguments: Json, limit_s: float, caller: str
) -> Result:
    """`names` are the declared parameters: only those become variables."""
    variables = {"FR_CALLER": caller}
    for name in names:
        if isinstance(value := arguments.get(name), (str, int, float)):
            text = utf8(as_text(value))
            if b"\0" not in text and len(text) <= MAX_VARIABLE_BYTES:  # The rest is only on stdin.
                variables["FR_ARG_" + re.sub("[^A-Z0-9]", "_", name.upper())] = os.fsdecode(text)
    try:
        return launch.run(command_for(path), arguments, limit_s, variables)
    except BadScript as error:
        return Result.failure(str(error))
