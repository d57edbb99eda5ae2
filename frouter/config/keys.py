"""The daemon's keys, known in one place so that they can be kept out of everywhere else."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote, urlsplit

from frouter.config import Config, Model
from frouter.text import CUT_MARK, dump

REDACTED = "[redacted]"

# It is looked for in a name whose words have been put in lower case and parted by spaces.
_SECRET_WORD = re.compile(
    r"(?<!cache )(?<!project )(?<!public )(?<!sort )\b(api|access|app|auth|secret)?keys?\b"
    r"|(token|secret|passw(or)?d|passphrase|\b(pass|pwd|pat|auth|authorization|cookie|credentials?))\b"
)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[0-9a-f-]{36}")
# Servers that need no key are given fillers, and blanking those would mangle ordinary text.
_SHORTEST_KEY = 6
_FILLERS = frozenset(
    {"ollama", "lm-studio", "lmstudio", "llama.cpp", "llamacpp", "not-needed", "no-key", "unused"}
    | {"placeholder", "anything", "enabled", "disabled", "required", "optional"}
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
        values = [*(entry.key for entry in config.api_keys), *more]
        for model in filter(None, (config.routing, *config.upstreams)):
            values += keys_of_model(model)
        for server in config.mcp_servers.values():
            values += _in_url(server.url or "")
            values += _in_named([*server.headers.items(), *server.env.items(), *_options(server.args)])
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
    named = [*model.headers.items(), *model.extra_body.items()]
    return [model.api_key or "", *_in_url(model.base_url), *_in_named(named)]


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Names and values, as in `--token KEY`, `--token=KEY` and `--header "Authorization: Bearer KEY"`."""
    for before, argument in zip(("", *arguments), arguments, strict=False):
        yield before if re.fullmatch(r"-[\w-]+", before) and not argument.startswith("-") else "", argument
        yield from re.findall(r"([\w-]+)(?=[=:] ?(.+))", argument)


def _in_named(pairs: Iterable[tuple[str, object]]) -> Iterator[str]:
    for name, value in pairs:
        if not isinstance(value, str):
            continue
        if url := re.search(r"\w+://[!-Z^-~]+$", value):
            yield from _in_url(url[0])
        if _is_key(name, value):
            yield re.sub(r"^(Bearer|Basic|Token|Bot|Api-?Key) +", "", value, flags=re.IGNORECASE)


def _is_key(name: str, value: str) -> bool:
    """The last word says what a name stands for: API_TOKEN is a key, TOKEN_LIMIT only if it looks random."""
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    ends = [found.end() for found in _SECRET_WORD.finditer(words)]
    is_file = value.startswith(("/", "~/")) and os.path.exists(os.path.expanduser(value))
    if not ends or is_file or len(value) < _SHORTEST_KEY:  # Not USE_AUTH=true.
        return False
    return len(words) in ends or bool(_RANDOM_RUN.search(value) and not re.match(r"[/~]|\w+://", value))


def _in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    query = re.findall("([^&=]+)=([^&]*)", parts.query)
    in_path = filter(_RANDOM_RUN.search, parts.path.split("/"))
    for written in (
        parts.password or "",
        *(value for name, value in query if _is_key(name, value)),
        *in_path,
    ):
        yield from (written, unquote(written))
