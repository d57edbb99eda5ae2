"""Filling a new home with the starter config and tools."""

import json
import os
from importlib.resources import files
from pathlib import Path

from frouter.config.userfiles import ConfigError
from frouter.state.store import open_private
from frouter.text import Json


def write_home(path: Path, chosen: Json) -> list[Path]:
    """The files written; those that exist stay. The config comes last, so an interrupted run is redone."""
    starter, contents = files("frouter") / "starter", {}
    if not os.path.lexists(path.parent / "functions.jsonl"):
        scripts = sorted(f"scripts/{script.name}" for script in (starter / "scripts").iterdir())
        for name in (*scripts, "examples.jsonl", "functions.jsonl"):
            contents[path.parent / name] = (starter / name).read_bytes()
    # A chosen model replaces its commented-out example.
    settings = json.loads((starter / "config.json").read_bytes())
    settings = {key: value for key, value in settings.items() if key[1:] not in chosen} | chosen
    contents[path] = json.dumps(settings, indent=2).encode() + b"\n"
    missing = [target for target in contents if not os.path.lexists(target)]
    for target in missing:
        try:
            with open(open_private(target, os.O_EXCL), "wb") as file:
                file.write(contents[target])
        except OSError as error:
            raise ConfigError(f"{target}: {error.strerror}; choose another place with --config") from None
    return missing
