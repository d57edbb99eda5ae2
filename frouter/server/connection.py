"""One client's connection: HTTP/1.1 on a thread of its own, with a limit on every wait."""

import contextlib
import io
import math
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from email.utils import formatdate
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from frouter.apis.body import IMAGE_COST
from frouter.apis.errors import HttpError
from frouter.apis.request import JSON_TYPE
from frouter.net.watch import Expired, HungUp, Watch, WatchedReader
from frouter.server import framing
from frouter.server.access import parse_address
from frouter.server.budget import Claim
from frouter.text import Json, encode

HEAD_S = 10.0
BODY_S = 60.0
IDLE_S = 75.0
WRITE_S = 60.0
LINGER_S = 2.0
_FIRST_BYTE_S = 1.0  # Till then a new connection does not count as idle.


class Server(ThreadingHTTPServer):
    """What connections have in common."""

    serve: Callable[["Connection"], None]
    warn: Callable[[str], None]
    idle: dict["Connection", float]
    """From when each may be closed, oldest first. Whoever takes a connection out decides its fate."""
    is_stopping: bool


class Connection(BaseHTTPRequestHandler):
    """Writing to a client that is gone raises `HungUp`."""

    protocol_version = "HTTP/1.1"
    server: Server
    rfile: io.BufferedReader
    claim: Claim
    fields: dict[str, str]
    """The request's headers, by lower-case name."""

    def setup(self) -> None:
        self.connection: socket.socket = self.request
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.address = str(parse_address(self.client_address[0]))
        self._socket_reader = WatchedReader(self.connection, Watch(HEAD_S))
        self.rfile = self._socket_reader.makefile()
        # A second handle on the descriptor, which never waits, whatever timeout the first one has.
        self._instant = socket.socket(fileno=self.connection.fileno())
        self._instant.setblocking(False)
        self._closing = threading.Lock()
        self._thread = threading.current_thread()
        self._grace_s = _FIRST_BYTE_S

    def finish(self) -> None:
        with self._closing:  # Once it is closed, the descriptor's number can be another client's.
            self._instant.detach()
        self.rfile.close()

    def handle_one_request(self) -> None:
        self.close_connection = True
        self.command, self.request_version = "", self.protocol_version
        self.extra_headers: dict[str, str] = {}  # For whatever response follows.
        self._unread = True
        self._started = self._chunked = False
        self._unsent = b""
        if not self._await_request():
            return
        try:
            self._serve_request()
        except (HungUp, OSError):
            self.close_connection = True
        self._socket_reader.watch, self._grace_s = Watch(IDLE_S), 0

    def _await_request(self) -> bool:
        self.server.idle[self] = time.monotonic() + self._grace_s
        arrived = b""
        with contextlib.suppress(Expired, OSError):
            arrived = self.rfile.peek(1)
        return bool(self.server.idle.pop(self, None) and arrived)

    def give_way(self) -> bool:
        """For another thread: end this connection, unless a request has begun on it."""
        if self.server.idle.get(self, math.inf) > time.monotonic() or not self.server.idle.pop(self, None):
            return False
        with self._closing, contextlib.suppress(OSError):
            self._instant.shutdown(socket.SHUT_RDWR)
        self._thread.join(LINGER_S)
        return True

    def _serve_request(self) -> None:
        try:
            self._read_head()
            self.server.serve(self)
        except Expired:
            self.refuse(_too_slow(HEAD_S))
        except HttpError as error:
            self.refuse(error)
        except (HungUp, ConnectionError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]  # Its message could quote the request.
            self.server.warn(f"internal error: {type(error).__name__} at {place.filename}:{place.lineno}")
            self.close_connection = True
            if not self._started:
                headers = {"x-should-retry": "false"}
                self.refuse(HttpError(500, "internal-error", "frouter failed. See router.log.", headers))
        if self._unread:
            self._linger()

    def _read_head(self) -> None:
        self._socket_reader.watch = Watch(HEAD_S)
        self.command, self.path, self.request_version, self.fields = framing.read_head(self.rfile)
        wishes = self.fields.get("connection", "").lower()
        is_old = self.request_version == "HTTP/1.0"
        self.close_connection = "close" in wishes or (is_old and "keep-alive" not in wishes)
        self._unread = "transfer-encoding" in self.fields or self.fields.get("content-length", "0") != "0"

    def read_body(self) -> bytearray:
        body, length = bytearray(), self.body_length()
        self.claim.resize(IMAGE_COST * (length or 0), 0)
        for piece in self.body_pieces():
            if length is None:
                self.claim.resize(IMAGE_COST * (len(body) + len(piece)), len(body))
            body += piece
        return body

    def body_length(self) -> int | None:
        """None for a chunked body. Raises `HttpError`."""
        return framing.declared_length(self.fields, self.claim.max_body_bytes)

    def body_pieces(self) -> Iterator[bytes]:
        """The body as it arrives. Raises `HttpError` or `HungUp`."""
        length = self.body_length()
        if self.fields.get("expect", "").lower() == "100-continue" and self.request_version != "HTTP/1.0":
            self._transmit(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._socket_reader.watch = Watch(BODY_S)
        try:
            yield from framing.read_body(self.rfile, length, self.claim.max_body_bytes)
        except Expired:
            raise _too_slow(BODY_S) from None
        except OSError:
            raise HungUp from None
        self._unread = False

    def gone(self) -> bool:
        """Any thread may ask, at any time. It never waits."""
        try:
            with self._closing:
                return not self._instant.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def start(self, status: int, headers: Mapping[str, str], length: int | None) -> None:
        self._started = True
        self._chunked = length is None and self.request_version != "HTTP/1.0"
        fields = {"Date": _http_date(int(time.time())), **self.extra_headers, **headers}
        if length is None:
            fields |= {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        if self._chunked:
            fields["Transfer-Encoding"] = "chunked"
        elif length is None:
            self.close_connection = True
        elif status != 204:
            fields["Content-Length"] = str(length)
        self.close_connection = self.close_connection or self._unread or self.server.is_stopping
        if self.close_connection or self.request_version == "HTTP/1.0":
            fields["Connection"] = "close" if self.close_connection else "keep-alive"
        lines = [f"HTTP/1.1 {status} {self.responses.get(status, ('Unknown',))[0]}"]
        lines += [f"{name}: {' '.join(value.split())}" for name, value in fields.items()]
        # It goes with the first bytes of the body.
        self._unsent = "\r\n".join([*lines, "\r\n"]).encode("latin-1", "replace")

    def write(self, data: bytes) -> None:
        if data and self.command != "HEAD":
            self._transmit(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def end(self) -> None:
        if self._chunked or self._unsent:
            self._transmit(b"0\r\n\r\n" if self._chunked else b"")

    def send(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.start(status, headers, len(body))
        self.write(body)
        self.end()

    def send_json(self, value: Json, status: int = 200) -> None:
        self.send(status, {"Content-Type": JSON_TYPE}, encode(value))

    def refuse(self, error: HttpError) -> None:
        self.send(error.status, {"Content-Type": JSON_TYPE, **error.headers}, error.body)

    def abort(self) -> None:
        """A response that is left unfinished is then noticed by the client."""
        self.close_connection = True

    def _transmit(self, data: bytes) -> None:
        data, self._unsent = self._unsent + data, b""
        try:
            try:  # A socket with a timeout would poll before each event of a stream.
                sent = self._instant.send(data)
            except BlockingIOError:
                sent = 0
            if sent < len(data):
                self.connection.settimeout(WRITE_S)
                self.connection.sendall(memoryview(data)[sent:])
        except OSError:
            self.close_connection = True
            raise HungUp from None

    def _linger(self) -> None:
        """Closing on unread bytes resets the connection, and the client would lose our refusal."""
        self.close_connection = True
        self._socket_reader.watch = Watch(LINGER_S)
        with contextlib.suppress(Expired, OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while self.rfile.read1(framing.MAX_HEAD_BYTES):
                pass


@lru_cache(maxsize=1)
def _http_date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _too_slow(limit_s: float) -> HttpError:
    return HttpError(408, "too-slow", f"The request took over {limit_s:g} s to arrive. Check the connection.")
