"""A server behind Streamable HTTP: one POST a message, answered with JSON or with events."""

import base64
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from frouter.net.sse import read_events
from frouter.net.transport import Response, Transport, TransportError
from frouter.net.watch import Expired, HungUp, Watch
from frouter.text import HTTP_TOKEN, Json, as_text, dig, dump, encode, utf8
from frouter.tools.mcp import session
from frouter.tools.mcp.session import MAX_MESSAGE_BYTES, Failure, Session

LISTEN_S = 3600.0  # A connection can die without a sign, so none is trusted for ever.
LISTEN_PAUSE_S = 10.0

Route = tuple[str, ...]

_SESSION = "Mcp-Session-Id"
_MARK = "x-mcp-header"
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")
_CHECK_URL = 'Check that the server is running and that "url" is its Streamable HTTP address.'


class _Forgotten(Exception):
    """The server no longer knows the session, and turned the request away unread."""


class HttpSession(Session):
    def __init__(
        self, transport: Transport, look_again: Callable[[], None], is_stopped: Callable[[], bool]
    ) -> None:
        super().__init__(look_again, is_stopped)
        self._transport = transport
        self._id: str | None = None
        self._renewing = threading.Lock()
        self._marks: dict[str, dict[str, Route]] = {}

    def admit(self, tool: Any) -> None:
        super().admit(tool)
        if not self._handshake_version:
            self._marks[tool["name"]] = marks_in(tool["inputSchema"])

    def close(self) -> None:
        self.ended.set()
        if self._id:
            self._post({}, Watch(session.NOTICE_S), "DELETE")
        self._transport.close()

    def _exchange(self, request: Json, watch: Watch) -> Json:
        if request["method"] == "initialize":
            return self._send(request, watch, may_renew=False)
        try:
            with session.holding(self._renewing, watch):  # A new session takes no call before it is open.
                used = self._id
            with suppress(_Forgotten):
                return self._send(request, watch, may_renew=bool(used))
            with session.holding(self._renewing, watch):
                if self._id == used:  # One new handshake serves all the callers that found it gone.
                    self._renew(watch)
        except (Expired, HungUp):
            raise Failure("it has ended the session, and a new one took too long") from None
        return self._send(request, watch, may_renew=False)

    def _renew(self, watch: Watch) -> None:
        try:
            self._shake_hands(watch)
        except Failure as failure:
            failure.in_doubt = False  # It was the handshake's doubt, not the call's.
            raise
        self._look_again()

    def _send(self, request: Json, watch: Watch, may_renew: bool) -> Json:
        if self.ended.is_set():
            raise Failure("the connection was closed")
        headers, repeatable = self._headers(request), request["method"] != "tools/call"
        try:
            with self._transport.send([encode(request)], watch, headers, repeatable=repeatable) as response:
                if may_renew and response.status in (400, 404):  # The protocol says 404; many servers, 400.
                    raise _Forgotten
                if response.status == 200 and request["method"] == "initialize":
                    self._id = response.headers.get(_SESSION)
                return self._reply_to(request, response)
        except TransportError as error:
            if error.timed_out and error.sent and self._handshake_version:  # Or else hanging up has said it.
                self._cancel(request)
            raise Failure(str(error), in_doubt=error.sent, advice=_CHECK_URL) from None
        except (ValueError, HungUp) as error:
            raise Failure(str(error) or "the connection was closed", in_doubt=True) from None

    def _post(self, message: Json, watch: Watch, method: str = "POST") -> None:
        body = [encode(message)] if message else []
        with (
            suppress(TransportError, HungUp),
            self._transport.send(body, watch, self._headers(message), method=method) as response,
        ):
            response.read(MAX_MESSAGE_BYTES)

    def _headers(self, message: Json | None) -> dict[str, str | None]:
        headers: dict[str, str | None] = {"Accept": "application/json, text/event-stream"}
        method, params = dig(message, "method"), dig(message, "params")
        if dig(params, "_meta"):
            headers |= {"MCP-Protocol-Version": session.STATELESS_VERSION, "Mcp-Method": method}
            if method == "tools/call":
                headers |= call_headers(params, self._marks.get(params["name"], {}))
        elif method != "initialize":
            headers |= {"MCP-Protocol-Version": self._handshake_version, _SESSION: self._id}
        return headers

    def _reply_to(self, request: Json, response: Response) -> Json:
        status = response.status
        if status in (401, 403):
            advice = 'Give it a valid token in "headers", as "Authorization": "Bearer ...".'
            raise Failure(f"it refused access (HTTP {status})", advice=advice)
        if 300 <= status < 400:
            advice = 'Set "url" to where it leads, often the same with or without a final slash.'
            raise Failure(f"it answered with a redirect (HTTP {status})", advice=advice)
        for reply in self._incoming(response):
            # A server that rejects a request early may not repeat its id.
            if reply.get("id") == request["id"] or (400 <= status < 500 and dig(reply, "error", "code")):
                return reply
        what = "its answer ended without a result" if status < 300 else f"it answered HTTP {status}"
        raise Failure(what, in_doubt=not 400 <= status < 500, advice=_CHECK_URL)

    def _incoming(self, response: Response) -> Iterator[Json]:
        streamed = response.is_event_stream
        for data in read_events(response.chunks()) if streamed else [response.read(MAX_MESSAGE_BYTES)]:
            yield from self._replies(data)

    def _listen(self, subscription: Json | None) -> None:
        method, body = ("POST", [encode(subscription)]) if subscription else ("GET", [])
        headers, listened_to = self._headers(subscription), self._id

        def is_over() -> bool:
            return self.ended.is_set() or self._id != listened_to

        def listen() -> None:
            while not is_over():
                with (
                    suppress(TransportError, HungUp, ValueError),
                    self._transport.send(body, Watch(LISTEN_S, is_over), headers, method=method) as response,
                ):
                    if not response.is_event_stream:
                        return
                    self._look_again()  # For what changed while nobody listened.
                    next(self._incoming(response), None)  # The only reply is the one that ends it.
                self._look_again()
                self.ended.wait(LISTEN_PAUSE_S)

        session.in_background(listen)


def marks_in(schema: Json) -> dict[str, Route]:
    """The arguments that the stateless revision repeats in headers. ValueError for a forbidden mark."""
    marks: dict[str, Route] = {}
    nodes: list[tuple[Any, Route]] = [(schema, ())]
    for node, route in nodes:
        if isinstance(properties := dig(node, "properties"), dict):
            nodes += [(child, (*route, name)) for name, child in properties.items()]
        name, is_plain = dig(node, _MARK), dig(node, "type") in ("string", "integer", "boolean")
        if route and is_plain and isinstance(name, str) and re.fullmatch(HTTP_TOKEN, name):
            marks[name.lower()] = route
    if len(marks) != dump(schema).count(f'"{_MARK}":'):
        raise ValueError(f"an {_MARK} is repeated, is no header name, or is not on a plain property")
    return marks


def call_headers(params: Json, marks: dict[str, Route]) -> dict[str, str]:
    values = {f"Mcp-Param-{name}": dig(params["arguments"], *route) for name, route in marks.items()}
    values["Mcp-Name"] = params["name"]
    texts = {header: as_text(value) for header, value in values.items() if value is not None}
    return {
        header: text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(utf8(text)).decode()}?="
        for header, text in texts.items()
    }
