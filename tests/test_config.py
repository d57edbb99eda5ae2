"""config.json, and its page in the manual."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

from frouter.config import Config, McpServer, Model, from_json, load
from frouter.config.keys import Keys
from frouter.config.userfiles import ConfigError
from frouter.models.endpoint import connect

FILE = Path("/home/box/config.json")
MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "small"}


def defaults(kind, prefix=""):
    """Each key with its default as JSON, or with "required"."""
    for name in kind._fields:
        if name == "file":
            continue
        if name not in kind._field_defaults:
            yield prefix + name, "required"
        elif hasattr(value := kind._field_defaults[name], "_fields"):
            yield from defaults(value, f"{name}.")
        else:
            yield prefix + name, json.loads(json.dumps(value, default=str))


def test_the_manual_has_every_key_with_its_default():
    page = (ROOT / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \| (?:`(.+?)`|required) \|", page, re.MULTILINE)
    documented = [(key, json.loads(value) if value else "required") for key, value in rows]
    real = [pair for kind in (Config, Model, McpServer) for pair in defaults(kind)]
    assert [pair for pair in real if pair not in documented] == []
    assert [pair for pair in documented if pair not in real] == []


def test_the_defaults_are_function_routers():
    assert {
        "listen_host": "127.0.0.1",
        "listen_port": 18790,
        "functions_file": "functions.jsonl",
        "scripts_dir": "scripts",
        "max_tool_rounds": 3,
        "tool_exec_timeout_s": 30,
        "routing_timeout_s": 10,
        "fr_completion_check.enabled": True,
        "fr_completion_check.mode": "permissive",
        "fr_completion_check.always_true": False,
        "fr_context_history.enabled": True,
        "fr_context_preserve.enabled": False,
        "debug_logging.enabled": False,
    }.items() <= dict(defaults(Config)).items()


def test_a_printed_config_shows_no_key():
    server = {"url": "http://nas/mcp", "tools": "*", "headers": {"Authorization": "a-secret"}}
    settings = {"upstream": MODEL | {"api_key": "a-secret"}, "api_keys": ["a-secret"]}
    assert "a-secret" not in str(from_json(settings | {"mcp_servers": {"nas": server}}, FILE))


@pytest.mark.parametrize("host", ["<your-host>:80", "{host}", "*.lan", "a%zz", "a\\@b", "me:%E4%B8%AD@nas"])
def test_a_url_that_could_not_be_posted_to_is_refused(host):
    with pytest.raises(ConfigError, match="must be a URL"):
        from_json({"upstream": MODEL | {"base_url": f"http://{host}/v1"}}, FILE)


@pytest.mark.parametrize("host", ["my_nas.:80", "[::1]:80", "[fe80::1%25eth0]", "me:p%40s@s@nas", "nas?a=b"])
def test_unusual_urls_load(host):
    connect(from_json({"upstream": MODEL | {"base_url": f"http://{host}/v1"}}, FILE).upstream)


@given(st.text("a1.:@[]%*_-/?#\\<E4", max_size=12))
def test_any_url_that_loads_can_be_prepared(rest):
    with contextlib.suppress(ConfigError):
        connect(from_json({"upstream": MODEL | {"base_url": f"http://{rest}"}}, FILE).upstream)


def test_paths_start_at_the_file_and_expand(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("DISK", "/mnt")
    config = from_json({"scripts_dir": "~/bin", "logs_dir": "${DISK}/logs", "tools_base_dir": "t"}, FILE)
    assert (config.scripts_dir, config.logs_dir) == (Path("/home/me/bin"), Path("/mnt/logs"))
    assert (config.state_dir, config.tools_base_dir) == (FILE.parent / "state", FILE.parent / "t")
    assert config.builtin_tools.roots == (FILE.parent / "files",)


def test_a_variable_is_expanded_once_and_never_in_a_comment(monkeypatch):
    monkeypatch.setenv("KEY", 'a"${UNSET}')
    data = {"_": "${UNSET}", "api_keys": ["${KEY}"], "routing": {**MODEL, "_old": {"x": "${UNSET}"}}}
    assert from_json(data, FILE).api_keys[0].key == 'a"${UNSET}'


def test_qwen_serves_only_when_routing_is_absent():
    assert from_json({"qwen": MODEL}, FILE).routing.model == "small"
    assert from_json({"qwen": {"api_key": "${UNSET}"}, "routing": MODEL}, FILE).routing.api_key is None


@pytest.mark.parametrize(
    "content, said",
    [
        ('{\n"listen_port": 1,\n}', r"line \d column \d+: not valid JSON .a comma after the last item"),
        ('{\n"listen_port": 1\n"a": 2}', "line 3 column 1: not valid JSON.*check the commas"),
        ('{"listen_port": 1 // mine\n}', 'a comment.*starts with "_"'),
        ("```json\n{}\n```", "Markdown fence"),
        ("\n", "it is empty"),
        ("{“listen_port”: 1}", "u201c"),
        ("[]", "must be an object"),
        ('{"listen_prot": 1}', "'listen_prot' is not a known key; did you mean 'listen_port'"),
        ('{"listen_port": "1"}', "'listen_port' must be a whole number.*without quotes"),
        ('{"listen_port": true}', "'listen_port' must be a whole number"),
        ('{"listen_port": 1, "listen_port": 2}', "'listen_port' is there twice"),
        ('{"upstream": {"extra_body": {"temperature": NaN}}}', "line 1 column 45: .*NaN is not a number"),
        ('{"routing": {"model": "m"}}', "'routing.base_url' is missing; add it"),
        ('{"qwen": {"base_url": "host:80", "model": "m"}}', "'qwen.base_url' must be a URL"),
        ('{"api_keys": ["${UNSET}"]}', r"'api_keys\[0\]' uses \$\{UNSET\}, which is not set; export it"),
        ('{"api_keys": [""]}', "not empty"),
        ('{"api_keys": ["hidden value"]}', "without spaces"),
        ('{"fr_completion_check": {"mode": "lax"}}', '"permissive" or "strict"'),
        ('{"trusted_networks": ["lan"]}', "192.168.1.0/24"),
        ('{"allowed_hosts": ["http://box.example"]}', "without http://"),
        ('{"cors_origins": ["*"]}', "an origin such as"),
        ('{"mcp_servers": {"a": {"tools": "*"}}}', 'either "command"'),
        ("{}".encode("utf-16"), "save it with the UTF-8 encoding"),
        pytest.param("[" * 100_000, "recursion|JSON|overflow", id="deep"),
    ],
)
def test_a_mistake_is_one_line_with_the_file_the_place_and_the_remedy(tmp_path, content, said):
    file = tmp_path / "config.json"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigError, match=said) as raised:
        load(file)
    message = str(raised.value)
    assert message.startswith(str(file)) and "\n" not in message and "hidden" not in message


def test_a_bom_and_crlf_just_work(tmp_path):
    (tmp_path / "config.json").write_bytes(b'\xef\xbb\xbf\r\n{\r\n"listen_port": 1\r\n}\r\n\r\n')
    assert load(tmp_path / "config.json").listen_port == 1


def test_keys_are_found_wherever_the_config_holds_them():
    model = {
        "base_url": "http://me:in%2Furl-password@127.0.0.1/v1?api-version=2027-01&key=in+the%3Dquery",
        "model": "m",
        "api_key": "ollama",
        "headers": {"X-Api-Key": "in-a-header", "X-Title": "kitchen"},
    }
    servers = {"s": {"command": "c", "tools": "*", "env": {"TOKEN": 'in"env'}}}
    data = {"upstream_fallbacks": [model], "mcp_servers": servers, "api_keys": ["a-callers"]}
    keys = Keys.of(from_json(data, FILE))
    hidden = [
        "in/url-password",
        "in%2Furl-password",
        "in+the%3Dquery",
        "in-a-header",
        'in\\"env',
        "a-callers",
    ]
    assert {keys.redact(text) for text in hidden} == {"[redacted]"}
    assert keys.redact("ollama kitchen 2027-01") == "ollama kitchen 2027-01"


NAMES = {part for kind in (Config, Model, McpServer) for key, _ in defaults(kind) for part in key.split(".")}
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
LEAVES |= st.sampled_from(
    ["http://[", "http://a:x", "http://a..b", "http://a", "~nobody-here", "${", "\ud800", "*"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(sorted(NAMES)), inner, max_size=3)
    ),
    max_leaves=4,
)


@given(st.sampled_from(sorted(NAMES)), VALUES)
def test_any_value_loads_or_is_refused_in_one_line(name, value):
    server = {"tools": "*", "command": "c", name: value}
    for data in ({name: value}, {"qwen": {**MODEL, name: value}}, {"mcp_servers": {"s": server}}):
        try:
            config = from_json(data, FILE)
        except ConfigError as error:
            assert str(error).startswith(f"{FILE}: '") and "\n" not in str(error)
        else:
            assert config.state_dir.is_absolute() and Keys.of(config).redact("") == ""
