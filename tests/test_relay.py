"""The upstream sees what the client sent, and the client gets what the upstream sent."""

import gzip
import http.client
import json
import select
import shutil
import socket
import ssl
import subprocess
import threading
import zlib

import pytest
import requests
from fake_model import FakeModel, Wire, error, hang
from harness import ROUTE, text_of, user, wait_until
from scenes import BUSY, STOP, WORDS, answer_on, drops, send, streams

BODY = json.dumps({"messages": [user("hi")]}).encode()
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def spare():
    model = FakeModel(is_routing=False)
    model.default = "From the spare."
    yield model
    model.stop()


@pytest.fixture
def nowhere():
    """A URL that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"


@pytest.fixture
def tls(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    model = FakeModel(is_routing=False)

    def get_request():
        connection, address = model.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    model.get_request = get_request
    model.url, model.ca_file = model.url.replace("http:", "https:"), str(tmp_path / "ca.pem")
    yield model
    model.stop()


class Tunnel(Wire):
    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        with socket.create_connection(self.server.target) as far:
            self.send_head(200, {})
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        self.close_connection = True


def start(box, url=None, **settings):
    if url:
        settings["upstream"] = {"base_url": url, "model": "big"}
    return box.start(routing=None, **settings)


def raw(status, headers, data):
    def reply(wire):
        wire.send_head(status, {**headers, "Connection": "close"})
        wire.wfile.write(data)

    return reply


def test_the_request_differs_only_in_model_and_key(box, upstream):
    sent = '{"x": 1.10, "model" : "mine",\n"messages":[ {"role":"user","content":"关\\ud800","y":1e2} ]}'
    headers = {**JSON, "Authorization": "Bearer mine", "Cookie": "a=b", "X-OpenWebUI-User-Email": "kim"}
    start(box).http.post(
        f"{box.url}/chat/completions", sent.encode(), headers=headers | {"User-Agent": "app"}
    )
    (seen,) = upstream.requests
    assert list(seen.body.items()) == list(json.loads(sent.replace("mine", "big")).items())
    assert (seen.headers["authorization"], seen.headers["user-agent"]) == ("Bearer upstream-secret", "app")
    assert not {"cookie", "x-openwebui-user-email"} & seen.headers.keys()


def test_configured_headers_and_parameters_win_over_the_clients(box, upstream):
    changes = {"headers": {"User-Agent": "box"}, "extra_body": {"store": None, "seed": 2}}
    start(box, upstream={"base_url": upstream.url, "model": "big", **changes})
    box.chat("hi", headers={"Authorization": "Bearer mine"}, store=True, seed=1)
    (seen,) = upstream.requests
    assert seen.body == {"model": "big", "messages": [user("hi")], "seed": 2}
    assert (seen.headers["user-agent"], seen.headers.get("authorization")) == ("box", None)


def test_status_body_and_retry_headers_come_back(box, upstream):
    start(box)
    hints = {
        "Retry-After": "7",
        "retry-after-ms": "7000",
        "x-should-retry": "true",
        "Content-Type": "text/plain",
    }
    for status, data in [(200, b'\n\n{"choices": []}'), (400, b'[{"error": 1}]'), (429, b"slow"), (503, b"")]:
        upstream.script(raw(status, {**hints, "Set-Cookie": "a=b"}, data))
        response = box.chat("hi")
        assert (response.status_code, response.content, response.headers[ROUTE]) == (status, data, "upstream")
        assert {name: response.headers[name] for name in hints} == hints
        assert "Set-Cookie" not in response.headers
    assert len(upstream.requests) == 4


def test_whole_streams_are_relayed_byte_for_byte(box, upstream):
    start(box)
    for stream in [
        'data: {"choices":[{"delta":{"content":"Å关"}}]}\n\ndata: [DONE] \r\n\r\n'.encode(),
        b': wait\r\n\r\ndata:{"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\r\n\r\n',
        b'data: {"choices":[]}\n\ndata: {"choices":[{"index":0}]}\n\n' + STOP,
        WORDS + BUSY,
    ]:
        for chunked in (True, False):
            upstream.script(streams(*(bytes([byte]) for byte in stream), chunked=chunked))
            assert box.chat("hi", stream=True).content == stream
    assert [line["why"] == "upstream-error" for line in box.request_lines(8)].count(True) == 2
    assert len(upstream.requests) == 8


@pytest.mark.parametrize("framing", ["chunked", "close", "gzip"])
def test_events_are_not_held_back(box, upstream, framing):
    arrived = threading.Event()
    zipper = zlib.compressobj(wbits=31)

    def reply(wire):
        def events():
            yield WORDS
            arrived.wait(30)
            yield STOP

        if framing != "gzip":
            return wire.send_stream(events(), chunked=framing == "chunked")
        raw(200, {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}, b"")(wire)
        for event in events():
            wire.wfile.write(zipper.compress(event) + zipper.flush(zlib.Z_SYNC_FLUSH))
        wire.wfile.write(zipper.flush())
        return None

    upstream.script(reply)
    response = send(start(box), "hi", stream=True).getresponse()
    assert response.read(len(WORDS)) == WORDS
    assert text_of(box.chat("meanwhile")) == "From upstream."
    arrived.set()
    assert response.read() == STOP


def test_a_cut_stream_ends_in_an_error_event(box, upstream):
    start(box, upstream_timeout_s=1)
    head = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
    unfinished = raw(200, head, b"%x\r\n%b\r\n" % (len(WORDS), WORDS))

    def stalls(wire):
        unfinished(wire)
        wire.wait_for_hang_up()

    for reply in (streams(WORDS), streams(WORDS, chunked=False), unfinished, stalls):
        upstream.script(reply)
        rest = box.chat("hi", stream=True).content.removeprefix(WORDS)
        assert json.loads(rest.strip().removeprefix(b"data:"))["error"]["code"] == "upstream-failed"
    assert {line["why"] for line in box.request_lines(4)} == {"upstream-cut"}


def test_a_long_stream_is_whole_if_its_end_came_anywhere(box, upstream):
    start(box)
    for words, comments in [(1, 3000), (99, 0), (100, 1), (3000, 3000)]:
        events = [*[WORDS] * words, STOP, *[b": wait\n\n"] * comments]
        upstream.script(streams(*events), streams(*(event for event in events if event != STOP)))
        assert box.chat("hi", stream=True).content == b"".join(events)
        assert b"upstream-failed" in box.chat("hi", stream=True).content


def test_half_an_event_does_not_hide_the_error_after_it(box, upstream):
    upstream.script(streams(WORDS, WORDS[:30]))
    rest = start(box).chat("hi", stream=True).content.removeprefix(WORDS)
    assert json.loads(rest.strip().removeprefix(b"data:"))["error"]["code"] == "upstream-failed"


@pytest.mark.parametrize("status", [100, 102, 103])
def test_an_interim_response_is_skipped(box, upstream, status):
    def hints(wire):
        wire.wfile.write(b"HTTP/1.1 %d Soon\r\nLink: </a>\r\n\r\n" % status)
        return "For the first."

    upstream.script(hints, "For the second.")
    start(box)
    assert [text_of(box.chat("hi")) for _ in range(2)] == ["For the first.", "For the second."]


def test_a_client_that_hangs_up_ends_an_upload_that_is_not_read(box):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        client = send(box.start(upstream={"base_url": url, "model": "m"}), "x" * 20 * 2**20)
        with deaf.accept()[0]:
            client.close()
            assert box.request_lines(1)[0]["status"] == "499"


def test_a_body_is_unzipped_and_a_cut_one_is_not_whole(box, upstream):
    zipped = gzip.compress(BODY)
    upstream.script(raw(200, {"Content-Encoding": "gzip", "Content-Length": len(zipped)}, zipped))
    response = start(box).chat("hi")
    assert (response.content, response.headers.get("Content-Encoding")) == (BODY, None)
    assert upstream.requests[0].headers["accept-encoding"] == "identity"
    for cut in (raw(200, {"Content-Encoding": "gzip"}, zipped[:-12]), raw(200, {}, b"")):
        upstream.script(cut)
        with pytest.raises(requests.RequestException):
            box.chat("hi").raise_for_status()
    upstream.script(raw(200, {"Content-Length": 99}, b'{"choices": ['))
    with pytest.raises(http.client.IncompleteRead):
        send(box, "hi").getresponse().read()


@pytest.mark.parametrize("begun", [False, True])
def test_a_client_that_hangs_up_frees_the_upstream(box, upstream, begun):
    def begins(wire):
        wire.send_stream([WORDS], chunked=False)
        return hang

    upstream.script(begins if begun else hang)
    client = send(start(box), "hi", stream=True)
    wait_until(lambda: upstream.requests)
    if begun:
        client.getresponse().close()
    client.close()
    assert upstream.hung_up.wait(15)
    assert box.request_lines(1)[0]["status"] == "499"


def test_connections_are_reused_and_a_dead_one_is_survived(box, upstream):
    start(box)
    upstream.script("a", "b", error(400), "c", drops, "d")
    statuses = [box.chat("hi", stream=stream).status_code for stream in (False, True, False, True, False)]
    assert statuses == [200, 200, 400, 200, 200]
    *old, new = (seen.port for seen in upstream.requests)
    assert old == [old[0]] * 5 and new != old[0]


def test_a_dropped_fresh_connection_is_a_502_and_silence_a_504(box, upstream):
    start(box, upstream_timeout_s=0.5)
    upstream.script(drops, hang)
    assert [box.chat("hi").status_code for _ in range(2)] == [502, 504]
    assert len(upstream.requests) == 2


def test_fallbacks_are_tried_in_order_until_the_first_byte(box, upstream, spare, nowhere):
    fallbacks = [
        {"base_url": url, "model": "spare", "api_key": "spare-secret"} for url in (nowhere, spare.url)
    ]
    start(box, upstream_fallbacks=fallbacks, upstream_timeout_s=1)
    for failure in (drops, hang, error(429), error(500), streams()):
        upstream.script(failure)
        assert text_of(box.chat("hi", stream=True)) == "From the spare."
    assert spare.requests[0].body["model"] == "spare"
    assert spare.requests[0].headers["authorization"] == "Bearer spare-secret"
    upstream.script(error(400), streams(WORDS), error(500))
    spare.script(error(429))
    assert [box.chat("hi", stream=True).status_code for _ in range(3)] == [400, 200, 429]
    assert len(spare.requests) == 6


def test_chunked_bodies_expect_and_keep_alive(box, upstream):
    client = http.client.HTTPConnection("127.0.0.1", start(box).port, timeout=20)
    ports = set()
    for body, headers in [(iter([BODY[:9], BODY[9:]]), {}), (BODY, {"Expect": "100-continue"})]:
        client.request("POST", "/v1/chat/completions", body, JSON | headers)
        ports.add(client.sock.getsockname())
        assert b"From upstream." in client.getresponse().read()
        assert upstream.requests[-1].messages == [user("hi")]
        assert not {"expect", "transfer-encoding"} & upstream.requests[-1].headers.keys()
    assert len(ports) == 1


def test_ipv6(box):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 here")
    client = http.client.HTTPConnection("::1", start(box, listen_host="::1", wait_for_model=False).port)
    client.request("POST", "/v1/chat/completions", BODY, JSON)
    assert answer_on(client) == "From upstream."


def test_neither_netrc_nor_cookies_apply(box, upstream):
    (box.home / ".netrc").write_text("machine 127.0.0.1 login kim password secret\n")
    upstream.script(error(400, **{"Set-Cookie": "a=b"}))
    start(box, upstream.url).chat("hi")
    box.chat("hi")
    assert not {"authorization", "cookie"} & upstream.requests[1].headers.keys()


def test_proxy_settings_apply(box, upstream, spare):
    box.environment["HTTP_PROXY"] = spare.url.removesuffix("/v1").replace("//", "//kim:pw@")
    start(box, upstream={"base_url": upstream.url, "model": "big", "headers": {"proxy-authorization": "x"}})
    spare.script(lambda wire: ", ".join(wire.headers.get_all("Proxy-Authorization")))
    assert text_of(box.chat("hi", stream=True)) == "Basic a2ltOnB3"
    assert spare.requests[0].path == f"{upstream.url}/chat/completions"
    box.environment["HTTP_PROXY"] = spare.url.replace("http:", "socks5:")
    assert "SOCKS proxies are not supported" in box.restart().chat("hi").text
    box.environment["NO_PROXY"] = "127.0.0.1"
    assert text_of(box.restart().chat("hi")) == "From upstream."


def test_tls_is_verified_against_the_named_ca(box, tls):
    assert "(TLS: " in start(box, tls.url).chat("hi").text
    box.environment["SSL_CERT_FILE"] = "missing.pem"
    assert "missing.pem does not exist" in box.restart().chat("hi").text
    box.environment["REQUESTS_CA_BUNDLE"] = tls.ca_file
    box.restart()
    assert [text_of(box.chat("hi", stream=stream)) for stream in (True, False)] == ["From upstream."] * 2
    assert len({seen.port for seen in tls.requests}) == 1
    box.stop()
    assert (
        start(box, tls.url.replace("127.0.0.1", "localhost")).chat("hi").status_code == 502
    )  # Not its name.
    assert len(tls.requests) == 2


def test_tls_through_a_proxy(box, tls, spare):
    spare.RequestHandlerClass, spare.tunnels, spare.target = Tunnel, [], tls.server_address
    box.environment |= {"HTTPS_PROXY": spare.url.removesuffix("/v1"), "SSL_CERT_FILE": tls.ca_file}
    start(box, tls.url)
    assert [text_of(box.chat("hi", stream=stream)) for stream in (True, False)] == ["From upstream."] * 2
    assert spare.tunnels == [f"127.0.0.1:{tls.server_address[1]}"]
