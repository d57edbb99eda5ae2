"""One client's connection: HTTP/1.1 on a thread of its own, with a limit on every wait."""

import contextlib
import io
import select
import socket
import traceback
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING

from frouter.server import endpoints, framing
from frouter.server.access import parse_address
from frouter.server.errors import HttpError
from frouter.watch import Expired, HungUp, Watch, WatchedReader

if TYPE_CHECKING:
    from frouter.server.listener import Listener

MAX_HEAD_BYTES = 64 * 1024
HEAD_S = 10.0
BODY_S = 60.0
IDLE_S = 75.0
WRITE_S = 60.0
_LINGER_S = 2.0


class _Reader(io.BufferedReader):
    """http.server alone would take a hundred header lines of 64 kB each."""

    head_bytes_left: int | None = None

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if self.head_bytes_left is not None:
            self.head_bytes_left -= len(line)
            if self.head_bytes_left < 0:
                raise HttpError(
                    431, "large-headers", f"The headers are over {MAX_HEAD_BYTES // 1024} kB. Send fewer."
                )
        return line


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "Listener"
    rfile: _Reader
    _claim: Callable[[int], None]

    def setup(self) -> None:
        self.connection: socket.socket = self.request
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.address = str(parse_address(self.client_address[0]))
        self._socket_reader = WatchedReader(self.connection, Watch(HEAD_S), tick_s=IDLE_S)
        self.rfile = _Reader(self._socket_reader)

    def finish(self) -> None:
        self.rfile.close()

    def handle_one_request(self) -> None:
        self.close_connection = True
        self.command, self.request_version = "", self.protocol_version
        self.extra_headers: dict[str, str] = {}
        self._unread = True
        self._started = self._chunked = False
        self._unsent = b""
        try:
            if not self.rfile.peek(1):
                return
        except (Expired, OSError):
            return
        try:
            self._serve_request()
        except (HungUp, OSError):
            self.close_connection = True
        self._socket_reader.watch = Watch(IDLE_S)

    def _serve_request(self) -> None:
        try:
            if self._read_head():
                with self.server.admit() as service, self.server.budget.claim() as self._claim:
                    endpoints.dispatch(service, self)
        except Expired:
            endpoints.refuse(self, _too_slow(HEAD_S))
        except HttpError as error:
            endpoints.refuse(self, error)
        except (HungUp, ConnectionError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]  # Its message could quote the request.
            self.server.warn(f"internal error: {type(error).__name__} at {place.filename}:{place.lineno}")
            self.close_connection = True
            if not self._started:
                headers = {"x-should-retry": "false"}
                endpoints.refuse(
                    self, HttpError(500, "internal-error", "frouter failed. See router.log.", headers)
                )
        if self._unread:
            self._linger()

    def _read_head(self) -> bool:
        self._socket_reader.watch = Watch(HEAD_S)
        self.rfile.head_bytes_left = MAX_HEAD_BYTES
        self.raw_requestline = self.rfile.readline(MAX_HEAD_BYTES + 1)
        if self.raw_requestline == b"\r\n":  # Some clients send one after a body.
            self.raw_requestline = self.rfile.readline(MAX_HEAD_BYTES + 1)
        if not self.parse_request():
            return False
        if self.headers.defects or not self.request_version.startswith("HTTP/1."):
            self.send_error(400)  # A header that was skipped might be one that access depends on.
        self.rfile.head_bytes_left = None
        self.fields: dict[str, str] = {}
        for name, value in self.headers.raw_items():
            name, value = name.lower(), " ".join(value.split())
            self.fields[name] = f"{self.fields[name]}, {value}" if name in self.fields else value
        self._unread = "transfer-encoding" in self.fields or self.fields.get("content-length", "0") != "0"
        return True

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """How http.server's parser complains."""
        self.request_version = self.protocol_version
        raise HttpError(
            code, "bad-http", "This is not a well-formed HTTP/1.1 request. Is the URL http://, not https://?"
        )

    def handle_expect_100(self) -> bool:
        return True  # It is answered in `read_body`, once the request has been admitted.

    def read_body(self) -> bytes:
        length = framing.declared_length(self.fields)
        if self.fields.get("expect", "").lower() == "100-continue":
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._socket_reader.watch = Watch(BODY_S)
        try:
            body = framing.read_body(self.rfile, length, self._claim)
        except Expired:
            raise _too_slow(BODY_S) from None
        self._unread = False
        return body

    def gone(self) -> bool:
        """Other threads ask this too, about a request that theirs might be a retry of."""
        try:
            waiting = select.poll()
            waiting.register(self.connection, select.POLLIN)
            return bool(waiting.poll(0)) and not self.connection.recv(1, socket.MSG_PEEK)
        except (OSError, ValueError):
            return True

    def start(self, status: int, headers: Mapping[str, str], length: int | None) -> None:
        self._started = True
        self._chunked = length is None and self.request_version != "HTTP/1.0"
        fields = {**self.extra_headers, **headers}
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
        self._unsent = "\r\n".join([*lines, "\r\n"]).encode(
            "latin-1", "replace"
        )  # It goes with the first bytes.

    def write(self, data: bytes) -> None:
        if data and self.command != "HEAD":
            self._send(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def end(self) -> None:
        if self._chunked or self._unsent:
            self._send(b"0\r\n\r\n" if self._chunked else b"")

    def abort(self) -> None:
        self.close_connection = True

    def _send(self, data: bytes) -> None:
        data, self._unsent = self._unsent + data, b""
        try:
            if self.connection.gettimeout() != WRITE_S:
                self.connection.settimeout(WRITE_S)
            self.connection.sendall(data)
        except OSError:
            self.close_connection = True
            raise HungUp from None

    def _linger(self) -> None:
        """Closing on unread bytes resets the connection, and the client would lose our refusal."""
        self.close_connection = True
        self._socket_reader.watch = Watch(_LINGER_S)
        with contextlib.suppress(Expired, OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while self.rfile.read1(MAX_HEAD_BYTES):
                pass


def _too_slow(limit_s: float) -> HttpError:
    return HttpError(408, "too-slow", f"The request took over {limit_s:g} s to arrive. Check the connection.")
