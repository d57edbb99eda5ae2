"""Finding the user's folder, and filling it on a first run."""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from frouter import config
from frouter.state.store import open_private
from frouter.userfiles import ConfigError


def config_path(options: argparse.Namespace) -> Path:
    try:
        return Path(options.config or config.DEFAULT_PATH).expanduser().absolute()
    except RuntimeError:
        raise ConfigError("this user has no home folder; name the config file with --config") from None


def load_config(options: argparse.Namespace, first_run: bool = False) -> config.Config:
    """Only the default home is written unasked: a path that was typed may just be mistyped."""
    path = config_path(options)
    if not os.path.lexists(path) and (not path.parent.exists() or os.access(path.parent, os.X_OK)):
        if not first_run or options.config:
            flag = f" --config {options.config}" if options.config else ""
            raise ConfigError(f"{path} does not exist; write it with `frouterd init{flag}`")
        write_home(path, starter_config())
        print(f"frouterd: wrote a starter config and tools in {path.parent}", file=sys.stderr)
    return config.load(path)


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
        except FileExistsError:
            pass
        except OSError as error:
            raise ConfigError(f"{target}: {error.strerror}; choose another place with --config") from None
    return written


def _starter_tools(home: Path) -> Iterator[tuple[Path, bytes]]:
    starter = files("frouter.starter")
    if not (home / "functions.jsonl").exists():
        for script in (starter / "scripts").iterdir():
            yield home / "scripts" / script.name, script.read_bytes()
        yield home / "functions.jsonl", (starter / "functions.jsonl").read_bytes()
