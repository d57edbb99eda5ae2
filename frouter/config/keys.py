"""The daemon's keys, known in one place so that they can be kept out of everywhere else."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from frouter.config import Config, Model
from frouter.text import CUT_MARK, dump

REDACTED = "[redacted]"

_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential", re.IGNORECASE)
# Stricter, for places where `--key-file` or `prompt_cache_key` are as likely as a key.
_KEY_OPTION = re.compile(r"(api.?key|access.?key|^-*key|token|secret|password|authorization)$", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[0-9a-f-]{36}")
# Servers that need no key are given fillers, and blanking those would mangle ordinary text.
_SHORTEST_KEY = 6
_FILLERS = frozenset(
    {"ollama", "lm-studio", "lmstudio", "llama.cpp", "llamacpp", "not-needed", "no-key", "unused"}
    | {"placeholder", "anything"}
)
_ALWAYS_INHERITED = ("PATH", "HOME", "USER")
_NEVER_INHERITED = "NOTIFY_SOCKET|FR_CALLER|FR_ARG_.*"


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
            values += keys_of_model(model)
        for server in config.mcp_servers.values():
            values += [*_in_url(server.url or ""), *_in_named(server.headers), *_in_named(server.env)]
            values += _in_options(server.args)
        return cls(values)

    def redact(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, REDACTED)
        *cut, rest = text.split(CUT_MARK)
        return CUT_MARK.join([*map(self._without_cut_key, cut), rest])

    def _without_cut_key(self, text: str) -> str:
        for spelling in self._spellings:
            start = text.find(spelling[:_SHORTEST_KEY], -len(spelling))
            if start >= 0 and spelling.startswith(text[start:]):
                return text[:start] + REDACTED
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        return self.redact(data.decode("latin-1")).encode("latin-1")

    def child_environment(self) -> dict[str, str]:
        """This process's environment, without what is the daemon's alone."""
        return {
            name: value
            for name, value in os.environ.items()
            if name in _ALWAYS_INHERITED
            or not (self._is_secret(value.strip()) or re.fullmatch(_NEVER_INHERITED, name))
        }

    def _is_secret(self, value: str) -> bool:
        """A key, something that holds one, or the part of one that `"sk-${VARIABLE}"` takes."""
        is_part = any(value in key and 2 * len(value) > len(key) for key in self._spellings)
        return is_part or value in self._values or self.redact(value) != value


def keys_of_model(model: Model) -> list[str]:
    extra = [v for name, v in model.extra_body.items() if isinstance(v, str) and _KEY_OPTION.search(name)]
    return [model.api_key or "", *_in_url(model.base_url), *_in_named(model.headers), *extra]


def _in_options(arguments: Sequence[str]) -> Iterator[str]:
    """As in `--token=KEY`, `--token KEY`, `--header "Authorization: Bearer KEY"`, or a URL."""
    for before, argument in zip(("", *arguments), arguments, strict=False):
        if before.startswith("-") and _KEY_OPTION.search(before) and not argument.startswith("-"):
            yield argument
        for name, value in re.findall(r"([\w-]+)(?=[=:] ?(.+))", argument):
            if _KEY_OPTION.search(name):
                yield value.rpartition(" ")[2]
        if url := re.search(r"\w+://[^][]+$", argument):
            yield from _in_url(url[0])


def _in_named(values: Mapping[str, str | None]) -> Iterator[str]:
    for name, value in values.items():
        if value and len(value) >= _SHORTEST_KEY and _SECRET_NAME.search(name):  # Not USE_AUTH=true.
            yield value.rpartition(" ")[2]  # After "Bearer".


def _in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    query = {name: value for name, _, value in (pair.partition("=") for pair in parts.query.split("&"))}
    in_path = filter(_RANDOM_RUN.search, parts.path.split("/"))
    for written in (parts.password or "", *_in_named(query), *in_path):
        yield from (written, unquote(written))
