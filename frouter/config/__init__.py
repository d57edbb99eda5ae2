"""config.json: the one table of settings. A test keeps docs/configuration.md in step with it.

The classes have no `repr`, which could show a key.
"""

import os
import re
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any

from frouter.config.readers import (
    Invalid,
    block,
    boolean,
    header_value,
    http_headers,
    json_object,
    list_of,
    mapping_of,
    matching,
    network,
    number,
    optional,
    path,
    seconds,
    setting,
    string,
    url,
    whole_number,
    without_comments,
    words,
)
from frouter.config.userfiles import ConfigError, read_json
from frouter.text import Json

DEFAULT_PATH = "~/.function-router/config.json"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_caller_key = matching(r"[!-~]+", "plain ASCII without spaces, and not empty")
_host = matching(r"[\w.-]+(:\d+)?|\[[\w:.]+\](:\d+)?", "a host name such as box.example, without http://")
_origin = matching(r"[A-Za-z][\w+.-]*://[^/\s*]+/?", "an origin such as https://chat.example:8443")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    base_url: str = setting(url)
    model: str = setting(words)
    api_key: str | None = setting(optional(header_value), None)
    extra_body: Json = setting(lambda value, key: without_comments(json_object(value, key)), {})
    headers: dict[str, str | None] = setting(http_headers, {})


@dataclass(frozen=True, eq=False, repr=False)
class Switch:
    enabled: bool = setting(boolean, False)


@dataclass(frozen=True, eq=False, repr=False)
class CompletionCheck:
    enabled: bool = setting(boolean, True)
    mode: str = setting(matching("permissive|strict", '"permissive" or "strict"'), "permissive")
    always_true: bool = setting(boolean, False)


@dataclass(frozen=True, eq=False, repr=False)
class ContextHistory:
    enabled: bool = setting(boolean, True)
    idle_s: float = setting(number(0, 10**9), 600.0)


@dataclass(frozen=True, eq=False, repr=False)
class SecondOpinion:
    enabled: bool = setting(boolean, True)


@dataclass(frozen=True, eq=False, repr=False)
class RouteMemory:
    enabled: bool = setting(boolean, True)
    max_entries: int = setting(whole_number(1, 100_000), 1000)


@dataclass(frozen=True, eq=False, repr=False)
class BuiltinTools:
    enabled: bool = setting(boolean, True)
    roots: tuple[Path, ...] = setting(list_of(path), (Path("files"),))


def _tool_names(value: Any, key: str) -> tuple[str, ...] | None:
    if isinstance(value, str) and value != "*":
        raise Invalid(key, 'must be a list of tool names, or "*" for all')
    return None if value == "*" else list_of(words)(value, key)


@dataclass(frozen=True, eq=False, repr=False)
class McpServer:
    tools: tuple[str, ...] | None = setting(_tool_names)  # None stands for "*".
    command: str | None = setting(words, None)
    args: tuple[str, ...] = setting(list_of(string), ())
    env: dict[str, str] = setting(mapping_of(string), {})
    url: str | None = setting(url, None)
    headers: dict[str, str | None] = setting(http_headers, {})
    confirm: bool | None = setting(boolean, None)


def _mcp_server(value: Any, key: str) -> McpServer:
    server = block(McpServer)(value, key)
    as_process = server.command and not (server.url or server.headers)
    over_http = server.url and not (server.command or server.args or server.env)
    if not (as_process or over_http):
        raise Invalid(key, 'needs either "command" (with "args" and "env") or "url" (with "headers")')
    return server


@dataclass(frozen=True, eq=False, repr=False)
class ApiKey:
    key: str = setting(_caller_key)
    name: str = setting(matching(r"[\w.-]{1,64}", "1 to 64 letters, digits, _, . or -"))
    tools: tuple[str, ...] | None = setting(_tool_names, None)  # With wildcards. None stands for all.


def _api_keys(value: Any, key: str) -> tuple[ApiKey, ...]:
    def entry(item: Any, place: str) -> ApiKey:
        return block(ApiKey)(item, place) if isinstance(item, dict) else ApiKey(_caller_key(item, place), "")

    keys = list_of(entry)(value, key)
    if len({entry.key for entry in keys}) < len({(entry.key, entry.name, entry.tools) for entry in keys}):
        raise Invalid(key, "holds the same key under two names or lists of tools; give each its own key")
    return keys


@dataclass(frozen=True, eq=False, repr=False)
class Config:
    listen_host: str = setting(words, "127.0.0.1")
    listen_port: int = setting(whole_number(0, 65535), 18790)
    functions_file: Path = setting(path, Path("functions.jsonl"))
    examples_file: Path = setting(path, Path("examples.jsonl"))
    scripts_dir: Path = setting(path, Path("scripts"))
    tools_base_dir: Path | None = setting(lambda v, key: None if v in (None, "") else path(v, key), None)
    state_dir: Path = setting(path, Path("state"))
    logs_dir: Path = setting(path, Path("logs"))
    log_max_bytes: int = setting(whole_number(1024, 2**40), 10 * 2**20)
    debug_logging: Switch = setting(block(Switch), Switch())

    routing: Model | None = setting(optional(block(Model)), None)
    upstream: Model | None = setting(optional(block(Model)), None)
    upstream_fallbacks: tuple[Model, ...] = setting(list_of(block(Model)), ())
    upstream_models: tuple[str, ...] = setting(list_of(words), ())
    routing_timeout_s: float = setting(seconds, 10.0)
    upstream_timeout_s: float = setting(seconds, 600.0)

    max_tool_rounds: int = setting(whole_number(1, 100), 3)
    tool_exec_timeout_s: float = setting(seconds, 30.0)
    routing_confidence: float | None = setting(optional(number(0, 1)), None)
    second_opinion: SecondOpinion = setting(block(SecondOpinion), SecondOpinion())
    fr_completion_check: CompletionCheck = setting(block(CompletionCheck), CompletionCheck())
    fr_context_history: ContextHistory = setting(block(ContextHistory), ContextHistory())
    fr_context_preserve: Switch = setting(block(Switch), Switch())
    route_memory: RouteMemory = setting(block(RouteMemory), RouteMemory())
    ignore_words: tuple[str, ...] = setting(list_of(words), ())
    yes_words: tuple[str, ...] = setting(list_of(words), ())
    bypass_patterns: tuple[str, ...] = setting(list_of(words), ())
    builtin_tools: BuiltinTools = setting(block(BuiltinTools), BuiltinTools())
    mcp_servers: dict[str, McpServer] = setting(mapping_of(_mcp_server), {})

    api_keys: tuple[ApiKey, ...] = setting(_api_keys, ())
    trusted_networks: tuple[IPv4Network | IPv6Network, ...] = setting(list_of(network), ())
    allowed_hosts: tuple[str, ...] = setting(list_of(_host), ())
    cors_origins: tuple[str, ...] = setting(list_of(_origin), ())
    max_body_bytes: int | None = setting(optional(whole_number(1024, 2**30)), None)

    file: Path = field(default=Path("config.json"))

    @property
    def key_files(self) -> tuple[Path, Path]:
        """Where the generated key goes. The second place is for a home that is read-only."""
        return self.file.parent / "api_key", self.state_dir / "api_key"

    @property
    def upstreams(self) -> tuple[Model, ...]:
        return (self.upstream, *self.upstream_fallbacks) if self.upstream else self.upstream_fallbacks

    @property
    def has_second_opinion(self) -> bool:
        return (
            self.second_opinion.enabled and bool(self.upstreams) and not self.fr_completion_check.always_true
        )


def load(file: Path) -> Config:
    return from_json(read_json(file), file)


def from_json(data: Any, file: Path) -> Config:
    try:
        members = dict(json_object(data, ""))
        qwen = members.pop("qwen", None)
        config = block(Config)(_expand(members, ""), "")
        if config.routing is None and qwen is not None:
            config = replace(config, routing=block(Model)(_expand(qwen, "qwen"), "qwen"))
    except (Invalid, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    return _anchor(config, file.absolute())


def _expand(value: Any, key: str) -> Any:
    def look_up(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise Invalid(key, f"uses {variable[0]}, which is not set; export it, or write the value there")
        return os.environ[variable[1]]

    if isinstance(value, str):
        return _VARIABLE.sub(look_up, value)
    if isinstance(value, list):
        return [_expand(item, f"{key}[{n}]") for n, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            name: item if name.startswith("_") else _expand(item, f"{key}.{name}" if key else name)
            for name, item in value.items()
        }
    return value


def _anchor(config: Config, file: Path) -> Config:
    """Relative paths start at the config file's folder."""
    home = file.parent
    paths: Json = {name: home / value for name, value in vars(config).items() if isinstance(value, Path)}
    paths["file"] = file
    roots = tuple(home / root for root in config.builtin_tools.roots)
    return replace(config, **paths, builtin_tools=replace(config.builtin_tools, roots=roots))
