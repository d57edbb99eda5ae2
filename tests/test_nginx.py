"""contrib/nginx.conf, in a real nginx with two daemons behind it."""

import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from harness import ROOT, Box, text_of, user, wait_until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
KEY = "key-for-both-daemons"
SESSION_HEADERS = [
    "x-openclaw-session-key",
    "x-openclaw-session-id",
    "X-Session-Id",
    "session_id",
    "x-session-affinity",
    "X-OpenWebUI-Chat-Id",
]
MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    include frouter.conf;
}
"""

pytestmark = pytest.mark.skipif(not (NGINX and shutil.which("openssl")), reason="needs nginx and openssl")


class Cluster:
    def __init__(self, folder, boxes):
        self.folder = folder
        self.boxes = boxes
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        site = (ROOT / "contrib" / "nginx.conf").read_text()
        site = site.replace("listen 443", f"listen 127.0.0.1:{self.port}").replace("/etc/nginx/", "")
        servers = "".join(f"server 127.0.0.1:{box.port};" for box in boxes.values())
        (folder / "frouter.conf").write_text(site.replace("server 127.0.0.1:18790;", servers))
        (folder / "nginx.conf").write_text(MAIN)
        certify = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
            " -addext subjectAltName=IP:127.0.0.1 -keyout frouter.key -out frouter.crt"
        )
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        self.nginx = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])

    def chat(self, text, headers=None, key=KEY, stream=False):
        with requests.Session() as http:
            http.trust_env = False
            return http.post(
                f"https://127.0.0.1:{self.port}/v1/chat/completions",
                json={"model": "function-router", "messages": [user(text)], "stream": stream},
                headers={"Authorization": key and f"Bearer {key}", **(headers or {})},
                verify=str(self.folder / "frouter.crt"),
                stream=stream,
                timeout=10,
            )

    def daemon_for(self, session, header="X-Session-Id", **more):
        return text_of(self.chat("who are you", {header: str(session), **more}))


@pytest.fixture
def cluster(tmp_path, routing, upstream):
    boxes = {name: Box(tmp_path / name, routing, upstream) for name in ("first", "second")}
    cluster = None
    try:
        for name, box in boxes.items():
            box.tool("who", f"echo {name}", phrases=["who are you"], reply="{result}")
            box.tool("slow", "sleep 2", phrases=["be slow"], reply="Done.")
            # No api_keys, so that loopback is trusted and only nginx's header keeps callers out.
            (box.home / "api_key").write_text(KEY)
            (box.home / "api_key").chmod(0o600)
            box.start(routing=None)
        cluster = Cluster(tmp_path, boxes)
        wait_until((tmp_path / "nginx.pid").exists)
        yield cluster
    finally:
        if cluster:
            cluster.nginx.kill()
            cluster.nginx.wait()
        for box in boxes.values():
            box.stop()


def test_a_caller_needs_a_key_although_nginx_is_on_loopback(cluster):
    assert cluster.boxes["first"].chat("who are you").status_code == 200
    assert cluster.chat("who are you", {"Host": "frouter.lan"}, key=None).status_code == 401
    assert cluster.chat("who are you", {"X-Forwarded-For": "127.0.0.1"}, key=None).status_code == 401
    assert cluster.chat("who are you").status_code == 200


def test_sessions_spread_and_stick_whichever_header_names_them(cluster):
    homes = {}
    for session in range(64):
        homes.setdefault(cluster.daemon_for(session), session)
        if len(homes) == 2:
            break
    assert homes.keys() == cluster.boxes.keys()
    for name, session in homes.items():
        assert {cluster.daemon_for(session, header) for header in SESSION_HEADERS} == {name}
        lesser = [{"X-OpenWebUI-Chat-Id": str(n)} for n in range(6)]
        assert {cluster.daemon_for(session, **more) for more in lesser} == {name}
    assert len({text_of(cluster.chat("who are you")) for _ in range(4)}) == 1


def test_streams_flow_and_large_requests_pass(cluster, upstream):
    first_seen = threading.Event()

    def pieces():
        yield b'data: {"choices":[{"index":0,"delta":{"content":"early"}}]}\n\n'
        first_seen.wait(20)  # Longer than the client waits.
        yield b"data: [DONE]\n\n"

    upstream.script(lambda wire: wire.send_stream(pieces()))
    lines = cluster.chat("tell me a story", stream=True).iter_lines(None)
    assert any(b"early" in line for line in lines)
    first_seen.set()
    assert b"data: [DONE]" in list(lines)

    assert text_of(cluster.chat("x" * 20_000_000)) == "From upstream."


def test_a_dead_daemons_post_is_not_replayed_and_service_goes_on(cluster):
    victim = cluster.boxes.pop(cluster.daemon_for("kitchen"))
    ((name, survivor),) = cluster.boxes.items()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(cluster.chat, "be slow", {"X-Session-Id": "kitchen"})
        try:
            wait_until(lambda: "slow {}" in victim.runs)
        finally:
            victim.process.kill()
            victim.stop()
    assert pending.result().status_code == 502
    assert survivor.runs == []
    assert cluster.daemon_for("kitchen") == name


def test_a_post_that_was_never_sent_goes_to_the_other_daemon(cluster):
    first_choice = cluster.daemon_for("kitchen")
    cluster.boxes[first_choice].stop()
    assert cluster.daemon_for("kitchen") == {"first": "second", "second": "first"}[first_choice]
