"""Who may call."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from rig import HELLO, in_namespace

from frouter.apis.errors import HttpError
from frouter.config import from_json
from frouter.config.userfiles import ConfigError
from frouter.server.access import FORWARDING_HEADERS, Access
from frouter.state.key_file import GeneratedKey, generated_key

LAN = "192.0.2.1"
PAGE = "https://chat.example"
KEYS = {"api_keys": ["key-of-ann", "key-of-bob"]}
TRUSTED = {"trusted_networks": ["192.0.2.0/24", "2001:db8::/32"]}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def admit(settings, peer, headers):
    config = from_json(settings, Path("config.json"))
    return Access(config, None if config.api_keys else GeneratedKey("made", "a file")).admit(peer, headers)


@pytest.mark.parametrize(
    "settings, peer, headers, status",
    [
        ({}, "127.0.0.1", {}, 200),
        ({}, "::1", bearer("a filler"), 200),
        ({}, "::ffff:127.0.0.1", {}, 200),
        ({}, LAN, {}, 401),
        ({}, LAN, bearer("mad"), 401),
        ({}, LAN, bearer("é"), 401),
        ({}, LAN, bearer("made"), 200),
        ({}, LAN, {"x-forwarded-for": "127.0.0.1"}, 401),
        *[({}, "127.0.0.1", {name: ""}, 401) for name in FORWARDING_HEADERS],
        (KEYS, "127.0.0.1", {}, 401),
        (KEYS, LAN, bearer(""), 401),
        (KEYS, LAN, {"authorization": "bearer  key-of-bob"}, 200),
        (KEYS | TRUSTED, LAN, {}, 401),
        (TRUSTED, LAN, {}, 200),
        (TRUSTED, "2001:db8::1", {}, 200),
        (TRUSTED, "198.51.100.1", {}, 401),
        (TRUSTED, LAN, {"forwarded": "for=198.51.100.1"}, 401),
        (TRUSTED, LAN, {"host": "other.example"}, 403),
        *[({}, "::1", {"host": host}, 200) for host in ("LOCALHOST:1", "[::1]:1", LAN, socket.gethostname())],
        *[({}, "::1", {"host": host}, 403) for host in ("", "localhost.example", "127.0.0.1.example")],
        ({"allowed_hosts": ["Box.example"]}, "::1", {"host": "box.example.:1"}, 200),
        ({}, LAN, {"host": "other.example", "origin": PAGE, **bearer("made")}, 200),
        *[
            ({"cors_origins": [PAGE]}, "::1", {"origin": o}, 403)
            for o in ("null", "", f"{PAGE}.org", f"{PAGE}:1")
        ],
        ({"cors_origins": [f"{PAGE}/"]}, "::1", {"origin": PAGE}, 200),
        ({"cors_origins": [PAGE]}, LAN, {"origin": PAGE}, 401),
    ],
)
def test_who_gets_in(settings, peer, headers, status):
    try:
        admit(settings, peer, headers)
    except HttpError as error:
        assert error.status == status
    else:
        assert status == 200


def test_a_caller_is_a_configured_key_or_else_an_address():
    ann, ann_at_home, bob = (
        admit(KEYS, *who)
        for who in ((LAN, bearer("key-of-ann")), ("::1", bearer("key-of-ann")), (LAN, bearer("key-of-bob")))
    )
    assert ann.id == ann_at_home.id != bob.id and "key-of-ann" not in ann.id
    assert (ann.is_owner, ann_at_home.is_owner) == (False, False)
    proxied = [admit({}, "::1", {**bearer("made"), "x-forwarded-for": f"192.0.2.{n}"}) for n in (1, 2)]
    assert proxied[0].id != proxied[1].id and not proxied[0].is_owner


def test_the_key_is_made_once_in_a_private_file(tmp_path):
    config = from_json({}, tmp_path / "config.json")
    key, file = generated_key(config, print), tmp_path / "api_key"
    assert generated_key(config, print) == key == GeneratedKey(file.read_text().strip(), str(file))
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("\0" * 36)
    warnings = []
    assert generated_key(config, warnings.append).value == file.read_text().strip() != key.value
    assert "a new one was made" in warnings[0]
    file.write_text("short\n")
    with pytest.raises(ConfigError, match="delete it"):
        generated_key(config, print)


def test_in_a_home_that_cannot_be_written_the_key_goes_with_the_state(tmp_path):
    (tmp_path / "home").touch()
    config = from_json({"state_dir": str(tmp_path / "state")}, tmp_path / "home/config.json")
    assert generated_key(config, print).place == str(tmp_path / "state/api_key")


LAN_CLIENT = """
import http.client, json, sys
host, port, path, headers = json.loads(sys.argv[1])
connection = http.client.HTTPConnection(host, port, timeout=20)
connection.request("GET", path, headers=headers)
response = connection.getresponse()
print(response.status, response.read().decode())
"""


@pytest.mark.parametrize("listen_host", ["0.0.0.0", "::"])
def test_listening_on_the_lan_alone_opens_nothing(box, listen_host):
    def get(host, path="/v1/models", **headers):
        enter = ["nsenter", f"--target={box.process.pid}", "--user", "--net", "--preserve-credentials"]
        job = json.dumps([host, box.port, path, headers])
        return subprocess.check_output([*enter, sys.executable, "-S", "-c", LAN_CLIENT, job], text=True)

    settings = {"listen_host": listen_host, "routing": None, "upstream": None}
    box.configure(**settings)
    ipv6 = "; ip -6 address show lo | grep -q ::1" if listen_host == "::" else ""
    box.launch(False, in_namespace("--net", f"ip link set lo up; ip address add {LAN}/24 dev lo{ipv6}"))
    key_file = box.home / "api_key"
    key, refusal = key_file.read_text().strip(), get(LAN)
    assert refusal.startswith("401") and str(key_file) in refusal and str(key_file) in box.stderr
    assert key not in refusal + box.stderr + box.log
    assert [text[:3] for text in (get(LAN, **bearer(key)), get(LAN, "/health"), get("127.0.0.1"))] == [
        "200"
    ] * 3
    box.configure(**settings, **TRUSTED)
    box.reload()
    assert get(LAN).startswith("200")


def test_with_api_keys_only_the_probes_are_open(box):
    box.start(**KEYS)
    paths = ("/health", "/ready", "/metrics", "/v1/models", "/v1/tool_history", "/nothing")
    assert [box.get(path).status_code for path in paths] == [200, 200, 401, 401, 401, 401]
    assert box.chat("hello").status_code == 401
    assert box.chat("hello", headers=bearer("key-of-ann")).ok
    assert not (box.home / "api_key").exists()


def test_a_web_page_can_neither_act_nor_read(box, routing, upstream):
    box.start()
    url, page = f"{box.url}/v1/chat/completions", {"Origin": "https://other.example"}
    posted = box.http.post(url, data=HELLO, headers={**page, "Content-Type": "text/plain"})
    preflight = box.http.options(url, headers=page)
    rebound = box.get("/v1/models", headers={"Host": "other.example"})
    for response in (posted, preflight, rebound):
        assert response.status_code == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert routing.requests == upstream.requests == []
    assert box.http.post(url, data=HELLO, headers={"Content-Type": "application/x-www-form-urlencoded"}).ok


def test_a_configured_origin_gets_preflights_answers_and_refusals(box):
    box.start(cors_origins=[PAGE], **KEYS)
    page, asked = {"Origin": PAGE}, "authorization,x-stainless-new"
    preflight = box.http.options(
        f"{box.url}/v1/chat/completions", headers={**page, "Access-Control-Request-Headers": asked}
    )
    assert preflight.headers["Access-Control-Allow-Headers"] == asked
    responses = [preflight, box.chat("hi", headers=page | bearer("key-of-ann")), box.chat("hi", headers=page)]
    seen = [(r.status_code, r.headers["Access-Control-Allow-Origin"]) for r in responses]
    assert seen == [(204, PAGE), (200, PAGE), (401, PAGE)]


def test_a_caller_sees_its_own_history(box):
    def sessions(headers):
        return [e["session_key"] for e in box.get("/v1/tool_history", headers=headers).json()["entries"]]

    box.tool("ping", phrases=["ping"], reply="Pong.")
    box.start(**KEYS)
    for name in ("ann", "bob"):
        box.chat("ping", session=name, headers=bearer(f"key-of-{name}"))
    assert sessions({**bearer("key-of-ann"), "X-Forwarded-For": LAN}) == ["ann"]
    assert sessions(bearer("key-of-ann")) == ["ann"]


@pytest.mark.parametrize("header", FORWARDING_HEADERS)
def test_a_forwarded_caller_is_never_taken_for_the_proxy_itself(header):
    direct = admit({}, "127.0.0.1", bearer("made"))
    assert admit({}, "127.0.0.1", {**bearer("made"), header: ""}).id != direct.id
