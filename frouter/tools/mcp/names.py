"""`server__tool`, in the characters and the length that model APIs accept."""

import re
from collections.abc import Iterable

from frouter.text import digest

_LONGEST_NAME = 64
_LONGEST_PREFIX = 32
_TAG_LENGTH = 6


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """None holds `__` or ends in `_`, so the tools of two servers can never share a name."""
    wanted = {name: re.sub("[^A-Za-z0-9-]+", "_", name).strip("_") or "mcp" for name in servers}
    return _distinct(wanted, _LONGEST_PREFIX)


def exposed(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    wanted = {name: re.sub("[^A-Za-z0-9_-]", "_", name) for name in tools}
    room = _LONGEST_NAME - len(f"{prefix}__")
    return {name: f"{prefix}__{short}" for name, short in _distinct(wanted, room).items()}


def _distinct(wanted: dict[str, str], limit: int) -> dict[str, str]:
    """Names that needed no change choose first. One that is too long or taken gets a tag."""
    owners: dict[str, str] = {}
    for name in sorted(wanted, key=lambda name: (wanted[name] != name, name)):
        choice = wanted[name]
        stem = choice[: limit - _TAG_LENGTH - 1].rstrip("_")
        while len(choice) > limit or choice in owners:
            choice = f"{stem}_{digest(name, choice)[:_TAG_LENGTH]}"
        owners[choice] = name
    return {name: choice for choice, name in owners.items()}
