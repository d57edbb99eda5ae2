"""The key that is made for callers from other machines, when the config names none."""

import contextlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from frouter.config import Config
from frouter.config.userfiles import ConfigError
from frouter.state.store import open_private

_SHORTEST_GENERATED_KEY = 16


class GeneratedKey(NamedTuple):
    value: str
    place: str


def stored_key(config: Config) -> GeneratedKey | None:
    for path in () if config.api_keys else config.key_files:
        if os.path.isfile(path) and (key := _read_key(path)):
            return GeneratedKey(key, str(path))
    return None


def generated_key(config: Config, warn: Callable[[str], None]) -> GeneratedKey:
    """Made once. With no place to keep it, there is a key that nobody knows."""
    if stored := stored_key(config):
        return stored
    key = f"fr-{secrets.token_urlsafe(24)}"
    for path in config.key_files:
        with contextlib.suppress(OSError):
            draft = path.with_suffix(".tmp")
            with open(open_private(draft, os.O_TRUNC), "w", encoding="ascii") as file:
                file.write(f"{key}\n")
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                warn(f"{path} held no key, so a new one was made")
            os.replace(draft, path)
            return GeneratedKey(key, str(path))
    return GeneratedKey(key, f"no file, since {config.key_files[0]} cannot be written; set api_keys")


def _read_key(path: Path) -> str:
    """Empty for a file that a power cut has left blank."""
    remedy = "delete it to have a new key made"
    try:
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip("\0 \t\r\n")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; give it to this user, or {remedy}") from None
    if 0 < len(key) < _SHORTEST_GENERATED_KEY:
        raise ConfigError(f"{path}: holds no key of {_SHORTEST_GENERATED_KEY} characters or more; {remedy}")
    return key
