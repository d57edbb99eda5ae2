"""HTTP requests to one URL, over pooled connections, under a `Watch`.

This uses requests' adapter without a Session: no cookies, no netrc, no redirects, and the proxy and
CA settings are read once instead of on every call.
"""

import contextlib
import http.client
import io
import os
import queue
import socket
import ssl
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict

from frouter.net.chunked import dechunk
from frouter.net.watch import Expired, Watch, WatchedReader
from frouter.version import VERSION

CONNECT_TIMEOUT_S = 5.0
POOL_SIZE = 64
PIECE_BYTES = 64 * 1024

Pieces = Sequence[bytes | memoryview]

_WIRE_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, zlib.error, ValueError)


class TransportError(Exception):
    """The exchange failed. The text is ours: a library's own can quote a header, and so a key."""

    def __init__(self, message: str, *, timed_out: bool = False, sent: bool = True) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.sent = sent
        """False when the server cannot have seen the request."""


class Transport:
    def __init__(self, url: str, headers: Mapping[str, str | None]) -> None:
        """In `headers`, here and in `send`, None removes a header."""
        self._template = requests.PreparedRequest()
        self._template.prepare(method="POST", url=url)
        self._headers = CaseInsensitiveDict[str | None](
            {
                "User-Agent": f"frouter/{VERSION}",
                "Content-Type": "application/json",
                "Accept-Encoding": "identity",
                **self._template.headers,  # Basic authorization, when the URL names a user.
            }
        )
        self._configured = headers
        self._proxies = requests.utils.get_environ_proxies(url)
        bundles = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
        self._verify: str | bool = next(filter(None, bundles), True)
        self._adapter = _Adapter(pool_maxsize=POOL_SIZE)

    def send(
        self,
        body: Pieces,
        watch: Watch,
        headers: Mapping[str, str | None] | None = None,
        *,
        method: str = "POST",
        repeatable: bool = True,
    ) -> "Response":
        """Returns once the response's headers are in. Raises `TransportError` or `HungUp`.

        A `repeatable` request is sent once more when a pooled connection turns out to be dead.
        """
        payload = _Payload(body, watch)
        merged = self._headers.copy()
        for layer in (headers or {}, self._configured, {"Content-Length": str(payload.size)}):
            merged.update(layer)
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, self._template.url, payload  # type: ignore[assignment]
        request.headers = CaseInsensitiveDict({name: v for name, v in merged.items() if v is not None})
        try:
            timeout = min(CONNECT_TIMEOUT_S, watch.remaining())
            response = self._adapter.send(
                request, stream=True, timeout=timeout, verify=self._verify, proxies=self._proxies
            )
        except (Expired, *_WIRE_ERRORS) as error:
            failure = _describe(error, watch, payload.started)
            if not (repeatable and payload.reused and not failure.timed_out):
                raise failure from None
        else:
            return Response(response, watch)
        self._adapter.close()  # Its idle neighbours are probably dead too.
        return self.send(body, watch, headers, method=method, repeatable=False)

    def close(self) -> None:
        self._adapter.close()


class Response:
    """Use it in a `with` block. Leaving before the body's end hangs up on the server."""

    def __init__(self, response: requests.Response, watch: Watch) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self._raw = cast(Any, response.raw)
        self._watch = watch
        # urllib3 has `read1` only from 2.2, and its other reads hold back a close-delimited stream.
        self._body: http.client.HTTPResponse = self._raw._fp
        self._zipped = self.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
        self._finished = False
        self.length = None if self._zipped else self._body.length
        self.is_event_stream = self.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._body.close()
        if not self._finished:
            self._raw.close()
        self._raw.release_conn()

    def chunks(self) -> Iterator[bytes]:
        """The body, each piece as soon as it arrives."""
        try:
            yield from _unzip(self._arrivals()) if self._zipped else self._arrivals()
        except (Expired, *_WIRE_ERRORS) as error:
            raise _describe(error, self._watch, sent=True) from None

    def read(self, limit: int) -> bytes:
        return read_all(self.chunks(), limit)

    def _arrivals(self) -> Iterator[bytes]:
        if self._body.chunked:
            yield from dechunk(iter(partial(self._body.fp.read1, PIECE_BYTES), b""))
        else:
            yield from iter(partial(self._body.read1, PIECE_BYTES), b"")
        if self._body.length:
            raise http.client.IncompleteRead(b"")
        self._finished = True


def read_all(chunks: Iterator[bytes], limit: int) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise TransportError(f"the answer is over {limit} bytes")
    return bytes(body)


def _unzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    unzipper = zlib.decompressobj(zlib.MAX_WBITS | 32)
    for chunk in chunks:
        while plain := unzipper.decompress(chunk, PIECE_BYTES):
            yield plain
            chunk = unzipper.unconsumed_tail
    if not unzipper.eof:
        raise http.client.IncompleteRead(b"")


def _describe(error: BaseException, watch: Watch, sent: bool) -> TransportError:
    if isinstance(error, Expired):
        return TransportError(f"no answer within {watch.seconds:g} s", timed_out=True, sent=sent)
    while inner := error.__cause__ or error.__context__:
        if isinstance(error, (ConnectionError, TimeoutError, http.client.HTTPException, ssl.SSLError)):
            break
        error = inner
    if isinstance(error, TimeoutError):
        return TransportError("the connection timed out", timed_out=True, sent=sent)
    if isinstance(error, ssl.SSLError):
        cause = f"TLS: {getattr(error, 'verify_message', None) or error.reason}"
    elif isinstance(error, OSError) and error.strerror:
        cause = error.strerror.lower()
    else:
        cause = "the answer was cut off or garbled" if sent else f"could not connect ({type(error).__name__})"
    return TransportError(cause, sent=sent)


class _Payload:
    """A request's body. It is the one object that reaches the connection, so it carries the watch there."""

    def __init__(self, pieces: Pieces, watch: Watch) -> None:
        self.size = sum(map(len, pieces))
        self._pieces = [b"".join(pieces)] if self.size <= PIECE_BYTES else pieces
        self.watch = watch
        self.started = self.reused = False

    def __iter__(self) -> Iterator[bytes | memoryview]:
        self.started = True
        return iter(self._pieces)


class _FinalResponse(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        """http.client skips only 100. After a 103, the real answer would go to the connection's next user."""
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, status if status >= 200 else 100, reason


class _WatchedConnection(urllib3.connection.HTTPConnection):
    _watch: Watch | None = None
    _used_socket: object = None

    def request(self, method: str, url: str, body: Any = None, *args: Any, **options: Any) -> None:
        if self.sock is None:
            self.connect()
        assert self.sock is not None
        body.reused, self._used_socket = self.sock is self._used_socket, self.sock
        self._watch = body.watch
        super().request(method, url, body, *args, **options)

    def send(self, data: Any) -> None:
        if not (self._watch and self.sock):  # A proxy's CONNECT.
            return super().send(data)
        if not isinstance(self.sock, socket.socket):  # TLS inside a proxy's TLS cannot resume after a tick.
            self.sock.settimeout(self._watch.remaining())
            return super().send(data)
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._watch.transfer(self.sock, self.sock.send, unsent) :]
        return None

    def response_class(self, sock: socket.socket, *args: Any, **options: Any) -> http.client.HTTPResponse:  # type: ignore[override]
        response = _FinalResponse(sock, *args, **options)
        watch, self._watch = self._watch, None
        if watch:  # None for a proxy's answer to CONNECT.
            response.fp.close()
            response.fp = io.BufferedReader(WatchedReader(sock, watch))
        return response


class _WatchedTlsConnection(_WatchedConnection, urllib3.connection.HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _WatchedConnection


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _WatchedTlsConnection


class _Adapter(HTTPAdapter):
    _POOLS = {"http": _Pool, "https": _TlsPool}

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options)
        self.poolmanager.pool_classes_by_scheme = self._POOLS

    def close(self) -> None:
        """Only idle connections. urllib3's own ways leave those open, or break requests in flight."""
        for manager in (self.poolmanager, *self.proxy_manager.values()):
            for pool in filter(None, map(manager.pools.get, manager.pools.keys())):
                with contextlib.suppress(queue.Empty):
                    while True:
                        if connection := pool.pool.get_nowait():
                            connection.close()

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if url.startswith("https:") and isinstance(verify, str) and not os.path.exists(verify):
            raise TransportError(f"the CA file {verify} does not exist", sent=False)
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.lower().startswith("socks"):  # Its pools are not ours, so no watch would reach them.
            raise TransportError("SOCKS proxies are not supported; set an HTTP one, or NO_PROXY", sent=False)
        manager = super().proxy_manager_for(proxy, **options)
        manager.pool_classes_by_scheme = self._POOLS
        return manager
