"""Filling a new home with the starter config and tools."""

import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from frouter.config.userfiles import ConfigError
from frouter.state.store import open_private


def starter_config() -> bytes:
    return (files("frouter.starter") / "config.json").read_bytes()


def write_home(path: Path, settings: bytes) -> list[Path]:
    """The files written; those that exist stay. The config comes last, so an interrupted run is redone."""
    written = []
    for target, content in (*_starter_tools(path.parent), (path, settings)):
        try:
            with open(open_private(target, os.O_EXCL), "wb") as file:
                file.write(content)
            written.append(target)
        except OSError as error:
            if not (isinstance(error, FileExistsError) and os.path.lexists(target)):
                raise ConfigError(f"{target}: {error.strerror}; choose another place with --config") from None
    return written


def _starter_tools(home: Path) -> Iterator[tuple[Path, bytes]]:
    starter = files("frouter.starter")
    if not os.path.lexists(home / "functions.jsonl"):
        for script in sorted((starter / "scripts").iterdir(), key=lambda script: script.name):
            yield home / "scripts" / script.name, script.read_bytes()
        yield home / "functions.jsonl", (starter / "functions.jsonl").read_bytes()
