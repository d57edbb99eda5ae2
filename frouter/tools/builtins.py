"""The five tools that need no script."""

import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

from frouter.config import Config
from frouter.text import Json, dump
from frouter.tools.processes import Launch
from frouter.tools.tool import Result, Tool

_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 1}


def _takes(*required: str, **properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


_FILE_TOOLS = (
    ("ls", "List a folder.", _takes(path=_TEXT)),
    ("cat", "Read a text file.", _takes("path", path=_TEXT, max_lines=_COUNT)),
    ("find", "Find files by name, such as *.txt.", _takes(path=_TEXT, name_pattern=_TEXT, max_depth=_COUNT)),
    (
        "grep",
        "Search files for a regular expression.",
        _takes("pattern", pattern=_TEXT, path=_TEXT, recursive=_FLAG, ignore_case=_FLAG),
    ),
)


def builtin_tools(config: Config, launch_for: Callable[[str], Launch]) -> Iterator[Tool]:
    if not config.builtin_tools.enabled:
        return
    roots = [str(root) for root in config.builtin_tools.roots if os.path.isdir(root)]
    secret = [config.file, *config.key_files, *config.file.parent.glob("*env")]
    hidden = [str(path) for path in (*secret, config.state_dir, config.logs_dir)]
    for name, description, parameters in _FILE_TOOLS if roots else ():
        launch = launch_for(name)
        run = partial(_read_files, launch, {"tool": name, "roots": roots, "hidden": hidden})
        yield Tool(name, description, parameters, run, queue=launch)
    seconds = _takes("seconds", seconds={"type": "number", "minimum": 0})
    run = partial(_sleep, launch_for("sleep").processes.stopping)
    yield Tool("sleep", "Pause between two other tool calls.", seconds, run)


def _read_files(launch: Launch, job: Json, arguments: Json, limit_s: float, _caller: str) -> Result:
    program = pkgutil.get_data("frouter.tools", "file_reader.py")  # As text, since we may be in a zip.
    assert program
    command = [sys.executable, "-I", "-S", "-c", program.decode()]
    return launch.run(command, {**job, "arguments": arguments}, limit_s, {})


def _sleep(stopping: threading.Event, arguments: Json, limit_s: float, _caller: str) -> Result:
    if stopping.wait(min(arguments["seconds"], limit_s)):
        return Result.stopped(begun=True)
    if arguments["seconds"] > limit_s:
        return Result.failure(f"Timed out after {limit_s:g} s and was stopped.")
    return Result(dump({"slept": arguments["seconds"]}))
