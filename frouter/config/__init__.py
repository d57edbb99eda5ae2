"""config.json: the one table of settings. A test keeps docs/configuration.md in step with it."""

import os
import re
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from frouter.config.readers import (
    Invalid,
    block,
    boolean,
    header_value,
    http_headers,
    http_url,
    json_object,
    list_of,
    mapping_of,
    matching,
    network,
    number,
    optional,
    path,
    seconds,
    string,
    whole_number,
    words,
)
from frouter.config.userfiles import ConfigError, read_json
from frouter.text import Json

DEFAULT_PATH = "~/.function-router/config.json"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_caller_key = matching(r"[!-~]+", "plain ASCII without spaces, and not empty")
_host = matching(r"[\w.-]+(:\d+)?|\[[\w:.]+\](:\d+)?", "a host name such as box.example, without http://")
_origin = matching(r"[A-Za-z][\w+.-]*://[^/\s*]+/?", "an origin such as https://chat.example:8443")


class Model(NamedTuple):
    base_url: Annotated[str, http_url]
    model: Annotated[str, words]
    api_key: Annotated[str | None, optional(header_value)] = None
    extra_body: Annotated[Json, mapping_of(lambda value, _: value)] = {}
    headers: Annotated[dict[str, str | None], http_headers] = {}


class Switch(NamedTuple):
    enabled: Annotated[bool, boolean] = False


class CompletionCheck(NamedTuple):
    enabled: Annotated[bool, boolean] = True
    mode: Annotated[str, matching("permissive|strict", '"permissive" or "strict"')] = "permissive"
    always_true: Annotated[bool, boolean] = False


class ContextHistory(NamedTuple):
    enabled: Annotated[bool, boolean] = True
    idle_s: Annotated[float, number(0, 10**9)] = 600.0


class SecondOpinion(NamedTuple):
    enabled: Annotated[bool, boolean] = True


class RouteMemory(NamedTuple):
    enabled: Annotated[bool, boolean] = True
    max_entries: Annotated[int, whole_number(1, 100_000)] = 1000


class BuiltinTools(NamedTuple):
    enabled: Annotated[bool, boolean] = True
    roots: Annotated[tuple[Path, ...], list_of(path)] = (Path("files"),)


def _path_or_none(value: Any, key: str) -> Path | None:
    return None if value in (None, "") else path(value, key)


def _tool_names(value: Any, key: str) -> tuple[str, ...] | None:
    if isinstance(value, str) and value != "*":
        raise Invalid(key, 'must be a list of tool names, or "*" for all')
    return None if value == "*" else list_of(words)(value, key)


class McpServer(NamedTuple):
    tools: Annotated[tuple[str, ...] | None, _tool_names]  # None stands for "*".
    command: Annotated[str | None, words] = None
    args: Annotated[tuple[str, ...], list_of(string)] = ()
    env: Annotated[dict[str, str], mapping_of(string)] = {}
    url: Annotated[str | None, http_url] = None
    headers: Annotated[dict[str, str | None], http_headers] = {}
    confirm: Annotated[bool | None, boolean] = None


def _mcp_server(value: Any, key: str) -> McpServer:
    server = block(McpServer)(value, key)
    as_process = server.command and not (server.url or server.headers)
    over_http = server.url and not (server.command or server.args or server.env)
    if not (as_process or over_http):
        raise Invalid(key, 'needs either "command" (with "args" and "env") or "url" (with "headers")')
    return server


class ApiKey(NamedTuple):
    key: Annotated[str, _caller_key]
    name: Annotated[str, matching(r"[\w.-]{1,64}", "1 to 64 letters, digits, _, . or -")]
    tools: Annotated[tuple[str, ...] | None, _tool_names] = None  # With wildcards. None stands for all.


def _api_keys(value: Any, key: str) -> tuple[ApiKey, ...]:
    def entry(item: Any, place: str) -> ApiKey:
        return block(ApiKey)(item, place) if isinstance(item, dict) else ApiKey(_caller_key(item, place), "")

    keys = list_of(entry)(value, key)
    if len({entry.key for entry in keys}) < len(set(keys)):
        raise Invalid(key, "holds the same key under two names or lists of tools; give each its own key")
    return keys


for _holds_a_key in (Model, McpServer, ApiKey):
    _holds_a_key.__repr__ = object.__repr__  # type: ignore[method-assign]


class Config(NamedTuple):
    listen_host: Annotated[str, words] = "127.0.0.1"
    listen_port: Annotated[int, whole_number(0, 65535)] = 18790
    functions_file: Annotated[Path, path] = Path("functions.jsonl")
    examples_file: Annotated[Path, path] = Path("examples.jsonl")
    scripts_dir: Annotated[Path, path] = Path("scripts")
    tools_base_dir: Annotated[Path | None, _path_or_none] = None
    state_dir: Annotated[Path, path] = Path("state")
    logs_dir: Annotated[Path, path] = Path("logs")
    log_max_bytes: Annotated[int, whole_number(1024, 2**40)] = 10 * 2**20
    debug_logging: Annotated[Switch, block(Switch)] = Switch()

    routing: Annotated[Model | None, optional(block(Model))] = None
    upstream: Annotated[Model | None, optional(block(Model))] = None
    upstream_fallbacks: Annotated[tuple[Model, ...], list_of(block(Model))] = ()
    upstream_models: Annotated[tuple[str, ...], list_of(words)] = ()
    routing_timeout_s: Annotated[float, seconds] = 10.0
    upstream_timeout_s: Annotated[float, seconds] = 600.0

    max_tool_rounds: Annotated[int, whole_number(1, 100)] = 3
    tool_exec_timeout_s: Annotated[float, seconds] = 30.0
    routing_confidence: Annotated[float | None, optional(number(0, 1))] = None
    second_opinion: Annotated[SecondOpinion, block(SecondOpinion)] = SecondOpinion()
    fr_completion_check: Annotated[CompletionCheck, block(CompletionCheck)] = CompletionCheck()
    fr_context_history: Annotated[ContextHistory, block(ContextHistory)] = ContextHistory()
    fr_context_preserve: Annotated[Switch, block(Switch)] = Switch()
    route_memory: Annotated[RouteMemory, block(RouteMemory)] = RouteMemory()
    ignore_words: Annotated[tuple[str, ...], list_of(words)] = ()
    yes_words: Annotated[tuple[str, ...], list_of(words)] = ()
    bypass_patterns: Annotated[tuple[str, ...], list_of(words)] = ()
    builtin_tools: Annotated[BuiltinTools, block(BuiltinTools)] = BuiltinTools()
    mcp_servers: Annotated[dict[str, McpServer], mapping_of(_mcp_server)] = {}

    api_keys: Annotated[tuple[ApiKey, ...], _api_keys] = ()
    trusted_networks: Annotated[tuple[IPv4Network | IPv6Network, ...], list_of(network)] = ()
    allowed_hosts: Annotated[tuple[str, ...], list_of(_host)] = ()
    cors_origins: Annotated[tuple[str, ...], list_of(_origin)] = ()
    max_body_bytes: Annotated[int | None, optional(whole_number(1024, 2**30))] = None

    file: Path = Path("config.json")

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
            config = config._replace(routing=block(Model)(_expand(qwen, "qwen"), "qwen"))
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
    paths: Json = {name: home / value for name, value in config._asdict().items() if isinstance(value, Path)}
    paths["file"] = file
    roots = tuple(home / root for root in config.builtin_tools.roots)
    return config._replace(**paths, builtin_tools=config.builtin_tools._replace(roots=roots))
