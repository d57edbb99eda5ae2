"""Requests out, on real sockets."""

import contextlib
import errno
import io
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.net.transport import Transport, TransportError
from frouter.net.watch import Watch
from frouter.server.framing import read_head

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNKS = st.lists(st.binary(min_size=1, max_size=60) | st.sampled_from([b"\r\n", b"0\r\n\r\n", b"5\r\n"]))


@contextlib.contextmanager
def served(serve):
    """A transport to a server that gives its one connection to `serve`."""

    def accept():
        with listener.accept()[0] as connection:
            connection.settimeout(10)
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(10)
        serving = pool.submit(accept)
        yield Transport(f"http://127.0.0.1:{listener.getsockname()[1]}/", {})
        serving.result()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def receive(connection, ending):
    data = b""
    while not data.endswith(ending):
        data += (piece := connection.recv(9999))
        assert piece
    return data


def fetch(transport, body=(b"?",), **options):
    with transport.send(body, Watch(10), **options) as response:
        return response.read(9999)


def framed(chunks):
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


@given(CHUNKS, st.data())
def test_a_chunked_answer_is_whole_or_an_error(chunks, data):
    body = framed(chunks)
    cut = data.draw(st.none() | st.integers(0, len(body) - len(b"0\r\n\r\n")))
    with served(lambda peer: receive(peer, b"?") and peer.sendall(CHUNKED + body[:cut])) as transport:
        if cut is None:
            assert fetch(transport) == b"".join(chunks)
        else:
            with pytest.raises(TransportError, match="cut off"):
                fetch(transport)


@pytest.mark.parametrize("following", [b"", b"\r", b"\r\n", b"\r\n1", b"\r\n100\r\n"])
def test_chunks_that_came_together_are_one_piece_that_waits_for_nothing(following):
    def serve(peer):
        receive(peer, b"?")
        peer.sendall(CHUNKED + b"28\r\n%b\r\n28\r\n%b%b" % (b"a" * 40, b"b" * 40, following))
        assert peer.recv(1) == b""

    with served(serve) as transport, transport.send([b"?"], Watch(10)) as response:
        assert next(response.chunks()) == b"a" * 40 + b"b" * 40


@pytest.mark.parametrize(
    ("length", "framing", "sent"),
    [
        (6, {"content-length": "6"}, b"onetwo"),
        (None, {"transfer-encoding": "chunked"}, framed([b"one", b"two"])),
    ],
)
def test_an_iterator_is_sent_as_it_comes(length, framing, sent):
    near, far = socket.socketpair()
    near.settimeout(10)

    def pieces():
        yield b"one"
        near.recv(1)
        yield b"two"

    def serve(peer):
        start = receive(peer, (b"one", b"one\r\n"))
        far.send(b"!")
        stream = io.BytesIO(start + receive(peer, sent[-3:] if length else b"0\r\n\r\n"))
        fields = read_head(stream).fields
        assert {
            name: fields[name] for name in fields.keys() & {"content-length", "transfer-encoding"}
        } == framing
        assert stream.read() == sent
        peer.sendall(OK)

    with near, far, served(serve) as transport:
        assert fetch(transport, pieces(), length=length) == b"ok"


def test_an_iterator_is_not_repeated_when_a_pooled_connection_is_dead():
    def serve(peer):
        receive(peer, b"?")
        peer.sendall(OK)
        receive(peer, b"once")

    with served(serve) as transport:
        fetch(transport)
        with pytest.raises(TransportError):
            fetch(transport, iter([b"once"]), length=4)


@pytest.mark.parametrize("answer", [OK, CHUNKED + framed([b"ok"])])
def test_a_pooled_connection_keeps_nothing_of_its_last_request(answer):
    """A watch leads to whoever asked, and so to a body of megabytes."""

    def serve(peer):
        receive(peer, b"?")
        peer.sendall(answer)

    with served(serve) as transport:
        with transport.send([b"?"], watch := Watch(10)) as response:
            assert response.read(9) == b"ok"
        kept = weakref.ref(watch)
        del watch, response
        assert kept() is None


def test_a_failure_names_its_own_cause_while_another_is_handled(monkeypatch):
    def unreachable(*_):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    monkeypatch.setattr(socket.socket, "connect", unreachable)
    with pytest.raises(TransportError, match="no route to host"):
        try:
            raise LookupError("an earlier refusal")
        except LookupError:
            fetch(Transport("http://127.0.0.1:9/", {}))


def test_closing_drops_the_idle_connections():
    def serve(peer):
        receive(peer, b"?")
        peer.sendall(OK)
        assert peer.recv(1) == b""

    with served(serve) as transport:
        fetch(transport)
        transport.close()
