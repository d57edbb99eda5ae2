"""Getting the router's decision to the client: a local answer, or the upstream's."""

import time
from collections.abc import Iterator, Mapping
from typing import Protocol

from frouter.apis.request import JSON_TYPE, STREAM_TYPE, ApiRequest
from frouter.app import App
from frouter.models.relay import CHAT, Relayed, complaint_within, words_in
from frouter.net.transport import TransportError
from frouter.net.watch import HungUp
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.handoff import Forward
from frouter.routing.turn import Turn
from frouter.server.budget import Claim
from frouter.server.errors import HttpError, stopping
from frouter.state.logs import RequestRecord
from frouter.text import clip, dig, parse_or_none

ROUTE_HEADER = "x-function-router-route"
HUNG_UP = 499  # nginx's status for it. It appears only in the log.
HELD_BYTES = 4 * 2**20
_TRANSCRIBED_BYTES = 2**20
_CAUSE_CHARS = 500


class Client(Protocol):
    """Whoever waits for the response. Writing to one that is gone raises `HungUp`."""

    address: str
    claim: Claim
    command: str
    path: str
    fields: dict[str, str]
    """The request's headers, by lower-case name."""
    extra_headers: dict[str, str]
    """Added to whatever response follows."""

    def read_body(self) -> bytearray: ...
    def body_length(self) -> int | None: ...
    def body_pieces(self) -> Iterator[bytes]: ...
    def gone(self) -> bool: ...
    def start(self, status: int, headers: Mapping[str, str], length: int | None) -> None: ...
    def write(self, data: bytes) -> None: ...
    def end(self) -> None: ...
    def abort(self) -> None:
        """Leave the response unfinished, in a way that the client will notice."""


class Delivery:
    def __init__(self, app: App, client: Client, request: ApiRequest, turn: Turn, exchange: Exchange) -> None:
        self._app = app
        self._client = client
        self._request = request
        self._turn = turn
        self._exchange = exchange
        self._forward = exchange.action if isinstance(exchange.action, Forward) else Forward()
        self._status = HUNG_UP
        self._accepted: Relayed | None = None
        self._transcribed = bytearray()

    def carry_out(self) -> None:
        try:
            if isinstance(self._exchange.action, Answer):
                self._send_local(self._exchange.action.text)
            elif self._exchange.action is not None:
                self._hand_off()
        except HungUp:
            self._status = HUNG_UP
            self._client.abort()

    def log(self, started: float) -> RequestRecord:
        relayed, self._accepted = self._accepted, None  # Its watch refers to us, and would keep the body.
        words = words_in(bytes(self._transcribed), relayed.is_event_stream) if relayed else None
        ms = (time.monotonic() - started) * 1000
        return self._app.log(self._exchange, self._client.address, ms, self._status, words)

    def _hand_off(self) -> None:
        app, request = self._app, self._request
        if self._exchange.why == "stopping" or self._must_stop():
            return self._fail(stopping())
        if not app.upstreams:
            return self._fail(HttpError(503, "no-upstream", app.no_upstream, {"x-should-retry": "false"}))
        if self._client.gone():
            raise HungUp
        if app.past.private:
            request.blank(app.past.private.blank)
        try:
            body, headers = request.forwarded(self._forward), self._client.fields
            with app.upstreams.open(
                request.dialect, body, headers, self._is_over, self._exchange.cost.hung
            ) as relayed:
                return self._relay(relayed)
        except TransportError as error:
            app.logs.warn(f"the upstream failed: {error}")
            return self._fail(upstream_failed(str(error), error.timed_out))
        except HungUp:
            if self._status != HUNG_UP or not self._must_stop():
                raise
            return self._fail(stopping())

    def _must_stop(self) -> bool:
        """A retry after the restart would act again, so what was done is told while there is time."""
        return bool(self._forward.summary) and self._app.past.stopping.is_set()

    def _is_over(self) -> bool:
        return self._must_stop() or self._client.gone()

    def _relay(self, relayed: Relayed) -> None:
        # An error may quote our key, and after an action it must not reach a client that retries.
        has_acted = bool(self._forward.summary)
        if relayed.status != 200 or (
            (has_acted or relayed.is_short_and_suspect()) and not relayed.is_event_stream
        ):
            return self._relay_whole(relayed)
        if has_acted:
            relayed.skip_to_first_event()
        if complaint := complaint_within(relayed.first, relayed.is_event_stream):
            self._app.logs.warn("the upstream answered 200 with an error")
            if has_acted:
                return self._fail(upstream_failed(complaint))
        else:
            self._accept(relayed)
        return self._relay_pieces(relayed, None if complaint or relayed.is_event_stream else relayed.length)

    def _relay_whole(self, relayed: Relayed) -> None:
        body, status = relayed.read(HELD_BYTES, self._client.claim.hold_answer), relayed.status
        if 200 <= status < 300 and not relayed.complaint and self._request.dialect.mark in body:
            self._accept(relayed)
            self._transcribe(body)
            self._send(status, relayed.headers, body)
            self._exchange.delivered = True
            return
        self._exchange.why = "upstream-error"
        if status < 400:
            self._app.logs.warn(f"the upstream sent HTTP {status} and no answer; run `frouterd check`")
        cause, path = f"HTTP {status} {relayed.complaint or ''}".strip(), self._request.dialect.path
        is_specific = (
            isinstance(dig(parse_or_none(body), "error", "code"), str) or "response" in cause.lower()
        )
        if status in (404, 405, 501) and path != CHAT.path and not is_specific:
            told = f"The upstream does not seem to have {path} ({clip(cause, _CAUSE_CHARS)})."
            self._fail(HttpError(status, "upstream-failed", f"{told} Use Chat Completions."))
        elif self._forward.summary:
            self._fail(upstream_failed(cause))
        else:
            self._send(status, relayed.headers, self._app.keys.redact_bytes(body))

    def _relay_pieces(self, relayed: Relayed, length: int | None) -> None:
        redact, is_suspect = self._app.keys.redact_bytes, self._request.dialect.may_be_an_error
        write = self._write if self._forward.note else self._client.write  # Only a retry needs the care.
        self._start(relayed.status, relayed.headers, length)
        try:
            for piece in relayed.pieces(self._client.claim.hold_answer):
                write(redact(piece) if length is None and is_suspect(piece) else piece)
                self._transcribe(piece)
        except TransportError as error:
            self._app.logs.warn(f"the upstream's answer was cut: {error}")
            return self._cut(relayed, "upstream-cut", upstream_failed(str(error)))
        except HungUp:
            if not relayed.has_ended:  # Many clients leave at the last event, and have lost nothing.
                if not self._must_stop():
                    raise
                return self._cut(relayed, "stopping", stopping())
            self._client.abort()
        else:
            self._client.end()
        self._exchange.delivered = relayed.complaint is None
        if relayed.complaint:
            self._exchange.why = "upstream-error"
        return None

    def _cut(self, relayed: Relayed, why: str, error: HttpError) -> None:
        self._exchange.why = why
        if not relayed.is_event_stream:
            return self._client.abort()
        self._write(b"\n\n" + self._request.error_event(self._told(error).described))
        return self._client.end()

    def _accept(self, relayed: Relayed) -> None:
        self._accepted = relayed
        self._app.router.accepted(self._turn, self._forward)

    def _transcribe(self, piece: bytes) -> None:
        if self._app.config.debug_logging.enabled and len(self._transcribed) < _TRANSCRIBED_BYTES:
            self._transcribed += piece

    def _fail(self, error: HttpError) -> None:
        error, self._exchange.why = self._told(error), error.code
        if self._forward.summary:  # Clients retry errors, and the action has happened.
            self._send_local(str(error))
        else:
            self._send(error.status, {"Content-Type": JSON_TYPE, **error.headers}, error.body)

    def _told(self, error: HttpError) -> HttpError:
        """The failure as the user hears it, after what was done."""
        message = self._app.keys.redact(f"{self._forward.summary}\n{error}".lstrip())
        return HttpError(error.status, error.code, message, error.headers)

    def _send_local(self, text: str) -> None:
        headers = {"Content-Type": STREAM_TYPE if self._request.is_streamed else JSON_TYPE}
        self._send(200, headers, self._request.answer(text, self._exchange.cost.usage))
        self._exchange.delivered = True

    def _send(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self._start(status, headers, len(body))
        self._write(body)
        self._client.end()

    def _write(self, data: bytes) -> None:
        if self._client.gone():  # A write to a closed socket can succeed, and would count as delivered.
            raise HungUp
        self._client.write(data)

    def _start(self, status: int, headers: Mapping[str, str], length: int | None) -> None:
        self._status = status
        self._client.start(status, {**headers, ROUTE_HEADER: self._exchange.route}, length)


def upstream_failed(cause: str, timed_out: bool = False) -> HttpError:
    remedy = "Try again, or run `frouterd check` on the box."
    message = f"The upstream model failed ({clip(cause, _CAUSE_CHARS)}). {remedy}"
    return HttpError(504 if timed_out else 502, "upstream-failed", message)
