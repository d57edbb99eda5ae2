"""Tools that are scripts."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from frouter.text import CUT_MARK, Json, as_text, clip, dig, encode, parse_or_none, utf8
from frouter.tools.processes import Finished, Processes
from frouter.tools.tool import Result

_HEAD_BYTES = 512
_DETAIL_CHARS = 2000
_MAX_VARIABLE_BYTES = 32 * 1024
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


class Launcher(NamedTuple):
    processes: Processes
    environment: Mapping[str, str]
    folder: Path

    def run_script(
        self, path: Path, parameters: Json, arguments: Json, limit_s: float, caller: str
    ) -> Result:
        try:
            command = command_for(path)
        except BadScript as error:
            return Result.failure(str(error))
        return self.run(
            command, arguments, limit_s, {**_variables(arguments, parameters), "FR_CALLER": caller}
        )

    def run(
        self, command: Sequence[str], stdin: Json, limit_s: float, variables: Mapping[str, str]
    ) -> Result:
        environment = {**self.environment, **variables}
        try:
            finished = self.processes.run(command, encode(stdin) + b"\n", environment, self.folder, limit_s)
        except OSError as error:
            return Result.failure(f"Could not start {command[0]}: {error.strerror}")
        return _result(finished, limit_s)


def _variables(arguments: Json, parameters: Json) -> dict[str, str]:
    variables = {}
    for name in parameters.get("properties", ()):
        value = arguments.get(name)
        if isinstance(value, (str, int, float)):
            text = utf8(as_text(value))
            if b"\0" not in text and len(text) <= _MAX_VARIABLE_BYTES:  # The rest is only on stdin.
                variables["FR_ARG_" + re.sub("[^A-Z0-9]", "_", name.upper())] = os.fsdecode(text)
    return variables


def _reports_error(output: str) -> bool:
    if output.endswith(CUT_MARK):  # It is no longer JSON, so only an error that comes first can be seen.
        return bool(re.match(r'\{\s*"error"\s*:\s*(?!null|false|""|0|\[\]|\{\})\S', output))
    return bool(dig(parse_or_none(output), "error"))


def _result(finished: Finished, limit_s: float) -> Result:
    if _reports_error(finished.stdout) and finished.code is not None:
        return Result(finished.stdout, ok=False)
    if finished.code == 0:
        return Result(finished.stdout or '{"result":"ok"}')
    streams = {"output": finished.stdout, "stderr": finished.stderr}
    details: Json = {name: clip(text, _DETAIL_CHARS) for name, text in streams.items() if text}
    if finished.code is None:
        return Result.failure(f"Timed out after {limit_s:g} s and was stopped.", in_doubt=True, **details)
    if finished.code < 0:
        return Result.failure(f"Ended by signal {-finished.code}.", in_doubt=True, **details)
    return Result.failure(f"Exit status {finished.code}.", **details)
