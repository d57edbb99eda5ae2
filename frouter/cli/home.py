"""The user's home: finding and reading its config, and writing its files, perhaps as another user."""

import argparse
import contextlib
import json
import os
import shlex
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from frouter import config
from frouter.cli.output import Failure, to_stderr
from frouter.config.userfiles import ConfigError, read_json
from frouter.state.store import open_private
from frouter.text import Json


def config_path(options: argparse.Namespace) -> Path:
    """A folder stands for the config.json in it."""
    given = options.config or config.DEFAULT_PATH
    try:
        path = Path(given).expanduser().absolute()
    except RuntimeError:
        raise ConfigError("this user has no home folder; name the config file with --config") from None
    return path / "config.json" if given.endswith("/") or os.path.isdir(path) else path


def command_line(command: str, options: argparse.Namespace) -> str:
    """What to type for another command on the same config."""
    return shlex.join(["frouterd", command, *(["--config", options.config] if options.config else [])])


def load_config(options: argparse.Namespace, first_run: bool = False) -> config.Config:
    """Only the default home is written unasked: a path that was typed may just be mistyped."""
    path = config_path(options)
    if first_run and not options.config and _is_missing(path):
        write_home(path, {})
        to_stderr(f"wrote a starter config and tools in {path.parent}")
    return config.from_json(_read(options), path)


def load_folders(
    options: argparse.Namespace, keys: Iterable[str] = ("state_dir", "logs_dir")
) -> config.Config:
    """Only these settings, since a user's shell seldom has the daemon's `${KEYS}`."""
    settings = _read(options)
    if isinstance(settings, dict):
        settings = {key: settings[key] for key in keys if key in settings}
    return config.from_json(settings, config_path(options))


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))


def _read(options: argparse.Namespace) -> object:
    path = config_path(options)
    if _is_missing(path):
        remedy = f"name the right file with --config, or write it with `{command_line('init', options)}`"
        raise ConfigError(f"{path} does not exist; {remedy}")
    return read_json(path)


def _is_missing(path: Path) -> bool:
    """False also for a file that this user may not look for."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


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


def contents(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def appended(content: bytes, rows: Iterable[bytes]) -> bytes:
    is_open = content and not content.endswith(b"\n")
    return content + (b"\n" if is_open else b"") + b"".join(row + b"\n" for row in rows)


def save(path: Path, content: bytes, like: Path) -> None:
    """All or nothing. A file keeps its owner and mode; a new one takes those of `like`."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        model = (path if path.exists() else like).stat()
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir()
            _give(folder, model, 0o700 | model.st_mode | (model.st_mode & 0o044) >> 2)
        with draft.open("xb") as file:
            _give(file.fileno(), model, model.st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise Failure(f"cannot write {path}: {error.strerror}; run this as the home's owner") from None


def _give(file: Path | int, model: os.stat_result, mode: int) -> None:
    if os.geteuid() == 0:  # What is written under sudo must stay readable for the daemon.
        os.chown(file, model.st_uid, model.st_gid)
    os.chmod(file, mode & 0o777)
