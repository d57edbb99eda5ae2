"""HTTP requests to one server, over pooled connections, under a `Watch`.

This uses requests' adapter without a Session: no cookies, no netrc, no redirects, and the proxy and
CA settings are read once instead of on every call.
"""

import http.client
import os
import ssl
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping

import requests
import urllib3

from frouter.net.adapter import Exchange, WatchedAdapter
from frouter.net.watch import PIECE_BYTES, Expired, Watch
from frouter.version import VERSION

CONNECT_TIMEOUT_S = 5.0  # For each address of the host. Looking its name up has only the resolver's limit.

_WIRE_ERRORS = (Expired, OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
_CAUSES = (Expired, ConnectionError, TimeoutError, http.client.HTTPException, ssl.SSLError)
_HEADERS = {
    "User-Agent": f"frouter/{VERSION}",
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
}


class TransportError(Exception):
    """The exchange failed. The text is ours: a library's own can quote a header, and so a key."""

    def __init__(self, message: str, *, timed_out: bool = False, sent: bool = True) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.sent = sent  # False when the server cannot have seen the request.


class Transport:
    def __init__(self, url: str, headers: Mapping[str, str | None]) -> None:
        """In `headers`, here and in `send`, None removes a header."""
        self._template = requests.PreparedRequest()
        self._template.prepare(method="POST", url=url, headers=_HEADERS)  # Adds the URL's user, if any.
        self._configured = headers
        self._proxies = requests.utils.get_environ_proxies(url)
        self._proxy = requests.utils.select_proxy(url, self._proxies) or ""
        bundles = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
        self._ca_file = next(filter(None, bundles), None) if url.lower().startswith("https:") else None
        self._adapter = WatchedAdapter()

    def send(
        self,
        body: Iterable[bytes | memoryview],
        watch: Watch,
        headers: Mapping[str, str | None] | None = None,
        *,
        url: str | None = None,
        method: str = "POST",
        repeatable: bool = True,
        length: int | None = None,
    ) -> "Response":
        """Returns once the response's headers are in. Raises `TransportError` or `HungUp`.

        A `repeatable` request is sent once more when a pooled connection turns out to be dead. An iterator
        is never repeated: its pieces go out as they come, chunked unless their `length` is given.
        Another `url` must be on the same server.
        """
        if self._proxy.lower().startswith("socks"):  # Our connections would go around it.
            raise TransportError("SOCKS proxies are not supported; set an HTTP one, or NO_PROXY", sent=False)
        if self._ca_file and not os.path.exists(self._ca_file):
            raise TransportError(f"the CA file {self._ca_file} does not exist", sent=False)
        if isinstance(body, Iterator):
            repeatable = False
        elif (length := sum(map(len, body))) <= PIECE_BYTES:
            body = [b"".join(body)]
        exchange = Exchange(body, length, watch)
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, self._template.url, exchange  # type: ignore[assignment]
        if url and url != request.url:
            request.prepare_url(url, None)
        # The connection sets the true length.
        layers = (self._template.headers, headers or {}, self._configured, {"Content-Length": "0"})
        merged = {name.title(): value for layer in layers for name, value in layer.items()}
        request.headers = {name: v for name, v in merged.items() if v is not None}  # type: ignore[assignment]
        try:
            timeout = min(CONNECT_TIMEOUT_S, watch.remaining())
            response = self._adapter.send(
                request, stream=True, timeout=timeout, verify=self._ca_file or True, proxies=self._proxies
            )
            return Response(response, exchange)
        except _WIRE_ERRORS as error:
            failure = _describe(error, exchange)
        if failure.timed_out or not (repeatable and exchange.reused):
            raise failure
        self.close()  # Its idle neighbours are probably dead too.
        return self.send(body, watch, headers, url=url, method=method, repeatable=False)

    def close(self) -> None:
        """The connections close with their pool, once the requests in flight have let go of it."""
        self._adapter = WatchedAdapter()


class Response:
    """Use it in a `with` block. Leaving before the body's end hangs up on the server."""

    def __init__(self, response: requests.Response, exchange: Exchange) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self._raw = response.raw
        self._exchange = exchange
        self._zipped = self.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
        self.length = None if self._zipped else exchange.answer.length
        self.is_event_stream = self.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._raw.close()
        self._raw.release_conn()

    def chunks(self) -> Iterator[bytes]:
        """The body, each piece as soon as it arrives."""
        answer = self._exchange.answer
        arrivals = iter(answer.read_arrived, b"")
        try:
            yield from _unzip(arrivals) if self._zipped else arrivals
            if answer.length:
                raise http.client.IncompleteRead(b"")
        except (zlib.error, *_WIRE_ERRORS) as error:
            raise _describe(error, self._exchange) from None
        answer.close()
        self._raw.release_conn()

    def read(self, limit: int) -> bytes:
        return read_all(self.chunks(), limit)


def read_all(chunks: Iterator[bytes], limit: int, hold: Callable[[int], None] = lambda size: None) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        hold(len(body))
        if len(body) > limit:
            raise TransportError(f"the answer is over {limit} bytes")
    return bytes(body)


def _unzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """urllib3 1.26 would hold a stream back, and unzip without a bound."""
    unzipper = zlib.decompressobj(zlib.MAX_WBITS | 32)
    for chunk in chunks:
        while plain := unzipper.decompress(chunk, PIECE_BYTES):
            yield plain
            chunk = unzipper.unconsumed_tail
    if not unzipper.eof:
        raise http.client.IncompleteRead(b"")


def _describe(error: BaseException, exchange: Exchange) -> TransportError:
    while inner := error.__cause__ or error.__context__:
        if isinstance(error, _CAUSES) or getattr(error, "strerror", None):
            break
        error = inner
    if isinstance(error, Expired):
        cause = f"no answer within {exchange.watch.seconds:g} s"
    elif isinstance(error, TimeoutError):
        cause = "the connection timed out"
    elif isinstance(error, ssl.SSLError):
        cause = f"TLS: {getattr(error, 'verify_message', None) or error.reason}"
    elif isinstance(error, OSError) and error.strerror:
        cause = error.strerror.lower()
    elif exchange.sent:
        cause = "the answer was cut off or garbled"
    else:
        cause = f"could not connect ({type(error).__name__})"
    return TransportError(cause, timed_out=isinstance(error, (Expired, TimeoutError)), sent=exchange.sent)
