"""A server behind Streamable HTTP: one POST a message, answered with JSON or with events."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from frouter.net.sse import read_events
from frouter.net.transport import Response, Transport, TransportError
from frouter.net.watch import HungUp, Watch
from frouter.text import Json, dig, encode
from frouter.tools.mcp import mirror
from frouter.tools.mcp.channel import (
    MAX_MESSAGE_BYTES,
    VERSION_KEY,
    Channel,
    Failure,
    Forgotten,
    TimedOut,
    cancellation,
)

CANCEL_TIMEOUT_S = 5.0
GOODBYE_TIMEOUT_S = 0.8
LISTEN_S = 3600.0  # A connection can die without a sign, so none is trusted for ever.
LISTEN_PAUSE_S = 10.0

_SESSION = "Mcp-Session-Id"
_CHECK_URL = 'Check that the server is running and that "url" is its Streamable HTTP address.'


class HttpChannel(Channel):
    def __init__(self, url: str, headers: Mapping[str, str | None], look_again: Callable[[], None]) -> None:
        super().__init__(look_again)
        self._transport = Transport(url, headers)
        self._session: str | None = None
        self._marks: dict[str, mirror.Marks] = {}

    def exchange(self, request: Json, watch: Watch) -> Json:
        if self._ended.is_set():
            raise Failure("the connection was closed")
        headers = self._headers(request)
        repeatable = request["method"] != "tools/call"
        try:
            with self._transport.send([encode(request)], watch, headers, repeatable=repeatable) as response:
                if response.status == 404 and headers.get(_SESSION):
                    raise Forgotten("it has ended the session", advice=_CHECK_URL)
                if response.status == 200 and request["method"] == "initialize":
                    self._session = response.headers.get(_SESSION)
                return self._reply_to(request, response, watch)
        except TransportError as error:
            kind = TimedOut if error.timed_out else Failure
            raise kind(str(error), in_doubt=error.sent, advice=_CHECK_URL) from None
        except ValueError as error:
            raise Failure(str(error), in_doubt=True) from None
        except HungUp:
            raise Failure("the connection was closed", in_doubt=True) from None

    def post(self, notice: Json, watch: Watch) -> None:
        self._deliver("POST", notice, watch)

    def cancel(self, request: Json) -> None:
        if self.handshake_version:  # In the stateless revision, hanging up has already said it.
            _in_background(lambda: self.post(cancellation(request), self.watch(CANCEL_TIMEOUT_S)))

    def listen(self, subscription: Json | None) -> None:
        _in_background(lambda: self._listen(subscription))

    def admit(self, tool: Json) -> None:
        if not self.handshake_version:
            self._marks[tool["name"]] = mirror.marks_in(tool["inputSchema"])

    def _headers(self, message: Json | None) -> dict[str, str | None]:
        headers: dict[str, str | None] = {"Accept": "application/json, text/event-stream"}
        method, params = dig(message, "method"), dig(message, "params")
        if version := dig(params, "_meta", VERSION_KEY):
            headers |= {"MCP-Protocol-Version": version, "Mcp-Method": method}
            if method == "tools/call":
                headers |= mirror.call_headers(params, self._marks.get(params["name"], {}))
        elif method != "initialize":
            headers |= {"MCP-Protocol-Version": self.handshake_version, _SESSION: self._session}
        return headers

    def _reply_to(self, request: Json, response: Response, watch: Watch) -> Json:
        status = response.status
        if status in (401, 403):
            advice = 'Give it a valid token in "headers", as "Authorization": "Bearer ...".'
            raise Failure(f"it refused access (HTTP {status})", advice=advice)
        if 300 <= status < 400:
            advice = 'Set "url" to where it leads, often the same with or without a final slash.'
            raise Failure(f"it answered with a redirect (HTTP {status})", advice=advice)
        for reply in self._incoming(response, watch):
            # A server that rejects a request early may not repeat its id.
            if reply.get("id") == request["id"] or (400 <= status < 500 and dig(reply, "error", "code")):
                return reply
        what = "its answer ended without a result" if status < 300 else f"it answered HTTP {status}"
        raise Failure(what, in_doubt=not 400 <= status < 500, advice=_CHECK_URL)

    def _incoming(self, response: Response, watch: Watch) -> Iterator[Json]:
        streamed = response.is_event_stream
        for data in read_events(response.chunks()) if streamed else [response.read(MAX_MESSAGE_BYTES)]:
            yield from self._replies(data, watch)

    def _listen(self, subscription: Json | None) -> None:
        method, body = ("POST", [encode(subscription)]) if subscription else ("GET", [])
        headers = self._headers(subscription)  # Fixed here, so that the listener ends with its session.
        while not self._ended.is_set():
            watch = self.watch(LISTEN_S)
            with (
                suppress(TransportError, HungUp, ValueError),
                self._transport.send(body, watch, headers, method=method) as response,
            ):
                if not response.is_event_stream:
                    return
                self.look_again()  # For what changed while nobody listened.
                next(self._incoming(response, watch), None)  # The only reply is the one that ends it.
            self.look_again()
            self._ended.wait(LISTEN_PAUSE_S)

    def _deliver(self, method: str, message: Json | None, watch: Watch) -> None:
        body = [encode(message)] if message else []
        with (
            suppress(TransportError, HungUp),
            self._transport.send(body, watch, self._headers(message), method=method) as response,
        ):
            response.read(MAX_MESSAGE_BYTES)

    def _release(self) -> None:
        self._ended.set()
        if self._session:
            self._deliver("DELETE", None, Watch(GOODBYE_TIMEOUT_S))
        self._transport.close()


def _in_background(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="mcp-http", daemon=True).start()
