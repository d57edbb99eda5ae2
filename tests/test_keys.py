"""A key stays hidden, however the text around it is cut."""

import json
import time

import pytest
from fake_model import error
from scenes import HALF_DONE, LAMP_ON, WORDS

from frouter.config import from_json
from frouter.config.keys import Keys
from frouter.text import clip

SECRET = "0123456789abcdef" * 2
KEY = f"sk-or-v1-{SECRET}"
COMPLAINT = json.dumps({"error": {"message": f"bad key {KEY}"}}).encode()


def with_key(model):
    return {"base_url": model.url, "model": "m", "api_key": KEY}


def slowly(*pieces):
    for piece in pieces:
        yield piece
        time.sleep(0.05)


@pytest.mark.parametrize("kept", [6, 20, len(KEY) - 1])
def test_a_key_that_was_cut_is_blanked(kept):
    assert Keys([KEY]).redact(clip(f"bad {KEY}!", 4 + kept) + " more") == "bad [redacted] [cut] more"
    assert Keys([KEY]).redact("sk-or-v2 [cut]") == "sk-or-v2 [cut]"


@pytest.mark.parametrize(
    ("arguments", "is_key"),
    [
        (["--token=VALUE"], True),
        (["--api-key", "VALUE"], True),
        (["--header", "Authorization: Bearer VALUE"], True),
        (["postgres://me:VALUE@127.0.0.1/db"], True),
        (["--header=Authorization: Bearer VALUE"], True),
        (["--keyspace", "VALUE"], False),
        (["--key-file", "/VALUE"], False),
    ],
)
def test_keys_among_an_mcp_servers_arguments(tmp_path, arguments, is_key):
    server = {"command": "c", "args": [a.replace("VALUE", KEY) for a in arguments], "tools": "*"}
    keys = Keys.of(from_json({"mcp_servers": {"s": server}}, tmp_path / "config.json"))
    assert (KEY not in keys.redact(f"/{KEY}")) is is_key


def hidden_by(home, name, value):
    """Whether the value is blanked, for each place where it can have a name."""
    model = {"base_url": "http://127.0.0.1/v1", "model": "m"}
    servers = [{"env": {name: value}}, {"args": [f"--{name}", value]}, {"args": [f"--{name}={value}"]}]
    configs = [{"mcp_servers": {"s": {"command": "c", "tools": "*", **server}}} for server in servers]
    configs += [{"upstream": {**model, place: {name: value}}} for place in ("headers", "extra_body")]
    return {Keys.of(from_json(config, home / "config.json")).redact(value) for config in configs}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "hunter22") for name in ("HASS_TOKEN", "PGPASSWORD", "apiKey", "X-Api-Key", "OPENAI_KEY")),
        *((name, "hunter22") for name in ("SMTP_PASS", "NEO4J_AUTH", "GITHUB_TOKEN_2", "clientSecret")),
        ("SECRET_KEY_BASE", SECRET),
        ("AWS_SECRET_ACCESS_KEY", f"/{SECRET}"),
        ("PASSWORD", "correct horse battery"),
        ("Cookie", "session=abcdef; theme=yellow"),
    ],
)
def test_a_key_is_hidden_wherever_it_is_named(tmp_path, name, value):
    assert hidden_by(tmp_path, name, value) == {"[redacted]"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GIT_AUTHOR_NAME", "Kitchen Robot"),
        ("MAX_TOKENS", "100000"),
        ("TOKEN_LIMIT", "100000"),
        ("TOKENIZER", "cl100k_base"),
        ("KEYBOARD", "german"),
        ("PROXY_BYPASS", "localhost"),
        ("AUTH_MODE", "password"),
        ("REQUIRE_AUTH", "disabled"),
        ("JIRA_PROJECT_KEY", "KITCHEN"),
        ("TOKEN_URL", "https://id.example/token"),
        ("SSH_AUTH_SOCK", f"/run/{SECRET}"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
    ],
)
def test_an_ordinary_value_stays_whole(tmp_path, name, value):
    assert hidden_by(tmp_path, name, value) == {value}


def test_a_password_in_a_url_is_hidden_under_any_name(tmp_path):
    assert hidden_by(tmp_path, "DB", "postgres://me:hunter22@db/x") == {"postgres://me:[redacted]@db/x"}


def test_a_key_that_shares_a_word_with_the_message_stays_out_of_the_log(box, routing):
    routing.script(error(401, f"Invalid key: {KEY}"))
    box.start(routing=with_key(routing)).chat("tea or coffee")
    assert "Invalid key: [redacted]" in box.log


def test_a_long_complaint_is_not_cut_inside_the_key(box, routing, upstream):
    routing.script(LAMP_ON, HALF_DONE)
    upstream.script(error(401, "x" * 451 + KEY))
    assert "x[redacted] [cut]" in box.start(upstream=with_key(upstream)).chat("lamp on").text


def test_an_error_that_arrives_in_pieces_is_blanked(box, upstream):
    def after_blanks(wire):
        wire.send_head(200, {"Content-Type": "application/json", "Content-Length": len(COMPLAINT) + 2})
        wire.wfile.writelines(slowly(b"\n\n", COMPLAINT))

    def in_a_stream(wire):
        wire.send_stream(slowly(WORDS, b"data: " + COMPLAINT[:-20], COMPLAINT[-20:] + b"\n\n"))

    def oddly_shaped(wire):
        wire.send_json({"code": 401, "msg": f"bad key {KEY}"})

    upstream.script(after_blanks, in_a_stream, oddly_shaped)
    box.start(upstream=with_key(upstream))
    for stream in (False, True, False):
        assert 'bad key [redacted]"' in box.chat("hello", stream=stream).text


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key": "sk-${PART}"},
        {"base_url": "http://127.0.0.1/${PART}/v1"},
        {"extra_body": {"api_key": "${PART}"}},
    ],
)
def test_scripts_do_not_inherit_a_variable_that_a_key_is_made_of(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("PART", SECRET)
    monkeypatch.setenv("PATH", "/opt/a-short-key/bin")
    model = {"base_url": "http://127.0.0.1/v1", "model": "m", **setting}
    config = from_json({"upstream": model, "api_keys": ["a-short-key"]}, tmp_path / "config.json")
    assert {"PART", "PATH"} & Keys.of(config).child_environment().keys() == {"PATH"}


def test_ordinary_words_near_keys_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOM", "kitchen")
    name = "gpt-4o-mini-2024-07-18-prod"
    model = {
        "base_url": f"http://127.0.0.1/{name}",
        "model": "m",
        "extra_body": {"prompt_cache_key": "kitchen"},
    }
    server = {"command": "c", "args": ["--auth-type=password", "--token", "123456:aGk="], "tools": "*"}
    settings = {"upstream": model, "api_keys": ["frouter-kitchen-8f3a91"], "mcp_servers": {"s": server}}
    keys = Keys.of(from_json(settings, tmp_path / "config.json"))
    assert keys.redact(f"kitchen password {name} 123456:aGk=") == f"kitchen password {name} [redacted]"
    assert keys.child_environment()["ROOM"] == "kitchen"
