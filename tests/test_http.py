"""HTTP framing, as functions and on real sockets."""

import io
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import text_of
from hypothesis import given
from hypothesis import strategies as st
from rig import HELLO, answer, exchange, head, post

from frouter.apis.errors import HttpError
from frouter.server.connection import Connection
from frouter.server.framing import declared_length, read_body, read_head

CHUNKED = "Transfer-Encoding: chunked"


def chunked(pieces, extension=b"", trailer=b""):
    chunks = (b"%X%b\r\n%b\r\n" % (len(piece), extension, piece) for piece in pieces)
    return b"".join(chunks) + b"0\r\n" + trailer + b"\r\n"


def read(data):
    """The head, the body, and what is left for the next request."""
    stream = io.BytesIO(data)
    start = read_head(stream)
    return start, b"".join(read_body(stream, declared_length(start.fields, 9999), 9999)), stream.read()


@st.composite
def framed(draw):
    pieces = draw(st.lists(st.binary(min_size=1, max_size=30) | st.just(b"0\r\n\r\n"), max_size=4))
    extras = draw(st.sampled_from([b"", b";a=b"])), draw(st.sampled_from([b"", b"Sum: 1\r\n"]))
    body = b"".join(pieces)
    return body, draw(st.sampled_from([post(body), head(CHUNKED) + chunked(pieces, *extras)]))


@given(framed(), st.binary(max_size=10))
def test_a_request_is_read_to_its_end_and_no_further(request, following):
    body, data = request
    assert read(data + following)[1:] == (body, following)


@given(framed(), st.data())
def test_a_request_cut_anywhere_is_refused(request, data):
    with pytest.raises(HttpError):
        read(request[1][: data.draw(st.integers(0, len(request[1]) - 1))])


@given(framed(), st.integers(0, 200), st.integers(0, 2), st.binary(max_size=3))
def test_a_damaged_request_is_read_or_refused(request, at, dropped, added):
    data = request[1][:at] + added + request[1][at + dropped :]
    try:
        start, body, _ = read(data)
    except HttpError as error:
        assert 400 <= error.status < 500
    else:
        assert "transfer-encoding" in start.fields or len(body) == int(start.fields.get("content-length", 0))


def test_headers_are_joined_and_keep_their_bytes():
    start, _, _ = read("\r\nGET /a?b HTTP/1.0\nX-A:\t1 \nx-a: 2\nX-B: 你  好\n\n".encode())
    assert start == ("GET", "/a?b", "HTTP/1.0", {"x-a": "1, 2", "x-b": "你  好".encode().decode("latin-1")})


MALFORMED = [
    (b"\x16\x03\x01\x02\x00\n", 400),
    (b"GET /health\r\n", 400),
    (head(start="PRI * HTTP/2.0"), 400),
    *[
        (post(HELLO, line), 400)
        for line in ("No colon", "Name : x", " folded", "A: b\r\r\nOrigin: null", "A: \0")
    ],
    (post(HELLO, CHUNKED), 400),
    (post(HELLO, "Content-Length: 1"), 400),
    *[(head(f"Content-Length: {length}"), 400) for length in ("-1", "+1", "1_0", "", "9" * 5000)],
    (head("Transfer-Encoding: gzip, chunked"), 400),
    *[(head(CHUNKED) + body, 400) for body in (b"-1\r\n", b"0x1\r\n", b"1\r\nabc\r\n", b"1\na\n")],
    (post(HELLO, "Content-Encoding: gzip"), 415),
    (head("A: " + "x" * 70_000), 431),
    (head(*["A: b"] * 101), 431),
]


def test_malformed_framing_is_refused_and_ends_the_connection(box, upstream):
    box.start()
    for request, status in MALFORMED:
        with box.connect() as connection:
            connection.sendall(request + post())
            response = answer(connection)
            assert (response.status, connection.recv(1)) == (status, b""), request[:99]
            assert response.data.startswith(b'{"error":{"message":')
    assert upstream.requests == []


def test_one_connection_carries_every_kind_of_request(box, upstream):
    requests = [
        (head(CHUNKED) + chunked([HELLO[:5], HELLO[5:]]), 200),
        (post(b"{"), 400),
        (post(HELLO[:-1] + b',"stream":true}') + b"\r\n", 200),
        (head(start="GET /nothing HTTP/1.1"), 404),
        (head("Connection: keep-alive", start="GET /health HTTP/1.0"), 200),
        (post(HELLO, "Connection: TE, close"), 200),
    ]
    with box.start().connect() as connection:
        for request, status in requests:
            connection.sendall(request)
            assert answer(connection).status == status
        assert connection.recv(1) == b""
    assert [seen.messages[0]["content"] for seen in upstream.requests] == ["hello"] * 3


def test_pipelined_requests_are_answered_in_order_and_head_has_no_body(box):
    with box.start().connect() as connection:
        connection.sendall(head(start="HEAD /health HTTP/1.1") + head(start="GET /models HTTP/1.0"))
        first, second, body = connection.makefile("rb").read().split(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 200") and second.startswith(b"HTTP/1.1 200") and b"upstream" in body


def test_an_old_client_gets_a_stream_without_chunks(box):
    response = exchange(box.start(), post(HELLO[:-1] + b',"stream":true}').replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert not response.chunked and response.data.endswith(b"data: [DONE]\n\n")


def test_expect_is_answered_only_for_a_request_that_will_be_read(box):
    expecting = ("Expect: 100-continue", f"Content-Length: {len(HELLO)}")
    with box.start().connect() as connection:
        connection.sendall(head(*expecting))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(HELLO)
        assert answer(connection).status == 200
        connection.sendall(head(*expecting, "Origin: null"))
        assert connection.recv(12) == b"HTTP/1.1 403"


def test_a_base_url_may_lack_v1_or_end_in_a_slash(box):
    box.start()
    for base in ("", "/", "/v1/"):
        assert text_of(box.http.post(f"{box.url}{base}/chat/completions?a=b", data=HELLO)) == "From upstream."
        assert box.get(f"{base}/models").ok


def test_ipv6(box):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback here")
    box.start(wait_for_model=False, listen_host="::1")
    box.url = f"http://[::1]:{box.port}"
    assert text_of(box.chat("hello")) == "From upstream."
    assert box.url in box.stderr and box.request_lines(1)[0]["client"] == "::1"


def test_any_thread_may_ask_whether_a_client_is_gone_while_its_requests_are_read():
    connections = queue.Queue()

    class Echo(Connection):
        def handle(self):
            connections.put(self)
            while line := self.rfile.readline():
                self._transmit(line)

        _unsent = b""

    def ask(connection):
        answers = set()
        while not finished.is_set():
            answers.add(connection.gone())
        return answers

    finished = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        with socket.create_connection(listener.getsockname(), timeout=5) as client:
            accepted, address = listener.accept()
            serving = pool.submit(Echo, accepted, address, None)
            asking = pool.submit(ask, connection := connections.get())
            try:
                for _ in range(300):
                    client.sendall(b"next\n")
                    assert client.recv(9) == b"next\n"
            finally:
                finished.set()
            assert asking.result(5) == {False}
        serving.result()
        accepted.close()
        with socket.create_connection(listener.getsockname()), listener.accept()[0]:  # The same descriptors.
            assert connection.gone()
