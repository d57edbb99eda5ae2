"""requests' adapter, with its sockets under a `Watch`. Only this file leans on the libraries' insides."""

import http.client
import socket
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util.ssl_ import create_urllib3_context

from frouter.net.watch import PIECE_BYTES, Watch, WatchedReader

POOL_SIZE = 64
_FRAMING_BYTES = 32  # More than lies between the contents of two chunks.


class Answer(http.client.HTTPResponse):
    fp: Any

    def begin(self) -> None:
        """http.client skips only 100. After a 103, the real answer would go to the connection's next user."""
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()

    def read_arrived(self) -> bytes:
        """All the chunks that came together. Relayed singly, a burst of 500 events costs 40% more CPU."""
        pieces = [self.read1(PIECE_BYTES)]  # urllib3 has no `read1` before 2.2.
        # Most chunks come alone, and asking `tell` of each would cost a stream up to a tenth more CPU.
        has_company = pieces[0] and self.chunked and self.fp.raw.latest_size > len(pieces[0]) + _FRAMING_BYTES
        while has_company and pieces[-1] and self.fp.raw.tell() - self.fp.tell() > _FRAMING_BYTES:
            pieces.append(self.read1(PIECE_BYTES))
        return b"".join(pieces)


class Exchange:
    """It poses as the request's body, which is the one object that reaches the connection."""

    sent = reused = False
    answer: Answer

    def __init__(self, pieces: Iterable[bytes | memoryview], length: int | None, watch: Watch) -> None:
        self.pieces, self.length, self.watch = pieces, length, watch

    def __iter__(self) -> Iterator[bytes | memoryview]:
        return iter(self.pieces)


class _Connection(HTTPConnection):
    _exchange: Exchange | None = None  # None while we talk to a proxy.
    _used_socket: object = None

    def request(self, method: str, url: str, body: Any, headers: Any, **options: Any) -> None:  # type: ignore[override]
        if self.sock is None:
            self.connect()
        body.sent, body.reused = True, self.sock is self._used_socket
        self._exchange, self._used_socket = body, self.sock
        # requests must see a length: 2.28 has a way of its own to send chunks, which forgets the proxy.
        del headers["Content-Length"]
        framing = {} if body.length is None else {"Content-Length": str(body.length)}
        super().request(method, url, body, {**headers, **framing}, **options)

    def send(self, data: Any) -> None:
        # TLS inside a proxy's TLS is no socket, and cannot resume after a tick.
        if not (self._exchange and isinstance(self.sock, socket.socket)):
            return super().send(data)
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._exchange.watch.transfer(self.sock, self.sock.send, unsent) :]
        return None

    def response_class(self, sock: socket.socket, *args: Any, **options: Any) -> Answer:  # type: ignore[override]
        exchange, self._exchange = self._exchange, None
        if exchange is None:
            return Answer(sock, *args, **options)
        reader: Any = WatchedReader(sock, exchange.watch)  # All that is asked of a socket is its `makefile`.
        exchange.answer = Answer(reader, *args, **options)
        return exchange.answer


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class WatchedAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__(pool_maxsize=POOL_SIZE)
        self._preparing = threading.Lock()

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The one hook to which every version of requests hands the pool."""
        with self._preparing:
            if issubclass(conn.ConnectionCls, _Connection):
                return
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
            # Each connection would load the CAs for itself, which takes 0.9 MB. A proxy's TLS needs that.
            if conn.ca_certs and not (conn.proxy and conn.proxy.scheme == "https"):
                conn.conn_kw["ssl_context"] = tls = create_urllib3_context()
                tls.load_verify_locations(conn.ca_certs)
                conn.ca_certs = None
            conn.ConnectionCls = _TlsConnection if conn.scheme == "https" else _Connection
