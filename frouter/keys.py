"""The daemon's keys, known in one place so that they can be kept out of everywhere else."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

from frouter.config import Config
from frouter.text import dump

REDACTED = "[redacted]"

_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential", re.IGNORECASE)
# Servers that need no key are given fillers, and blanking those would mangle ordinary text.
_SHORTEST_KEY = 6
_FILLERS = frozenset({"ollama", "lm-studio", "not-needed", "no-key", "unused", "placeholder"})


class Keys:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = frozenset(filter(None, values))
        real = {key for key in self._values if len(key) >= _SHORTEST_KEY and key.lower() not in _FILLERS}
        spellings = real | {dump(key)[1:-1] for key in real} | {key.replace("/", "\\/") for key in real}
        self._spellings = sorted(spellings, key=len, reverse=True)

    @classmethod
    def of(cls, config: Config, *more: str) -> "Keys":
        values = [*config.api_keys, *more]
        for model in filter(None, (config.routing, *config.upstreams)):
            values += [model.api_key or "", *_in_url(model.base_url), *_in_named(model.headers)]
        for server in config.mcp_servers.values():
            values += [*_in_url(server.url or ""), *_in_named(server.headers), *_in_named(server.env)]
        return cls(values)

    def redact(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, REDACTED)
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        return self.redact(data.decode("latin-1")).encode("latin-1")

    def child_environment(self) -> dict[str, str]:
        """This process's environment, without what is the daemon's alone."""
        return {
            name: value
            for name, value in os.environ.items()
            if value.strip() not in self._values
            and self.redact(value) == value
            and name != "NOTIFY_SOCKET"
            and not name.startswith("FR_ARG_")
        }


def _in_named(values: Mapping[str, str | None]) -> Iterator[str]:
    for name, value in values.items():
        if value and len(value) >= _SHORTEST_KEY and _SECRET_NAME.search(name):  # Not USE_AUTH=true.
            yield value.rpartition(" ")[2]  # After "Bearer".


def _in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    query = {name: value for name, _, value in (pair.partition("=") for pair in parts.query.split("&"))}
    for written in (parts.password or "", *_in_named(query)):
        yield from (written, unquote(written))
