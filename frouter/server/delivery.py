"""Getting the router's decision to the client: a local answer, or the upstream's.

Clients retry errors. So once a tool has run, any failure is told in an ordinary answer, after what was done.
"""

import time
from collections.abc import Mapping

from frouter.apis.errors import HttpError, stopping, upstream_failed, upstream_lacks
from frouter.apis.request import JSON_TYPE, STREAM_TYPE, ApiRequest
from frouter.app import App
from frouter.config.keys import Keys
from frouter.models.relay import CHAT, Relayed, complaint_within, words_in
from frouter.net.transport import TransportError
from frouter.net.watch import HungUp
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.handoff import Forward
from frouter.routing.turn import Turn
from frouter.server.connection import Connection
from frouter.state.logs import RequestRecord
from frouter.text import dig, parse_or_none

ROUTE_HEADER = "x-function-router-route"
HUNG_UP = 499  # nginx's status for it. It appears only in the log.
HELD_BYTES = 4 * 2**20
_TRANSCRIBED_BYTES = 2**20


class Delivery:
    def __init__(
        self, app: App, client: Connection, request: ApiRequest, turn: Turn, exchange: Exchange
    ) -> None:
        self._app = app
        self._client = client
        self._request = request
        self._turn = turn
        self._exchange = exchange
        self._forward = exchange.action if isinstance(exchange.action, Forward) else Forward()
        self._has_acted = bool(self._forward.summary)
        self._status = HUNG_UP
        self._transcribed: bytearray | None = None
        """The start of the upstream's answer, once it accepts the request and if the debug log is on."""
        self._is_event_stream = False

    def carry_out(self) -> None:
        try:
            if isinstance(self._exchange.action, Answer):
                self._send_local(self._exchange.action.text)
            elif self._exchange.action is not None and (error := self._hand_off()):
                self._fail(error)
        except HungUp:
            self._status = HUNG_UP
            self._client.abort()

    def log(self, started: float) -> RequestRecord:
        words = (
            None if self._transcribed is None else words_in(bytes(self._transcribed), self._is_event_stream)
        )
        ms = (time.monotonic() - started) * 1000
        return self._app.log(self._exchange, self._client.address, ms, self._status, words)

    def _hand_off(self) -> HttpError | None:
        """Returns the failure, if it came before anything was sent."""
        app, request, hung = self._app, self._request, self._exchange.cost.hung
        if self._exchange.why == "stopping" or self._must_stop():
            return stopping()
        if not app.upstreams:
            return HttpError(503, "no-upstream", app.no_upstream, {"x-should-retry": "false"})
        if self._client.gone():
            raise HungUp
        if app.past.private:
            request.blank(app.past.private.blank)
        body, headers = request.forwarded(self._forward), self._client.fields
        try:
            asked = app.upstreams.open(request.dialect, body, headers, self._is_over, hung, request.is_large)
            with asked as relayed:
                return self._relay_whole(relayed) if self._needs_a_look(relayed) else self._relay(relayed)
        except TransportError as error:
            app.logs.warn(f"the upstream failed: {error}")
            return upstream_failed(str(error), error.timed_out)
        except HungUp:
            if self._status != HUNG_UP or not self._must_stop():
                raise
            return stopping()

    def _must_stop(self) -> bool:
        """A retry after the restart would act again, so what was done is told while there is time."""
        return self._has_acted and self._app.past.stopping.is_set()

    def _is_over(self) -> bool:
        return self._must_stop() or self._client.gone()

    def _needs_a_look(self, relayed: Relayed) -> bool:
        """An error may quote our key, and may come with status 200."""
        if relayed.is_event_stream:
            return False
        return relayed.status != 200 or self._has_acted or relayed.is_short_and_suspect()

    def _relay_whole(self, relayed: Relayed) -> HttpError | None:
        body, status = relayed.read(HELD_BYTES, self._client.claim.hold_answer), relayed.status
        dialect, cause = self._request.dialect, f"HTTP {status} {relayed.complaint or ''}".strip()
        if 200 <= status < 300 and not relayed.complaint and dialect.mark in body:
            self._accept(relayed)
            self._transcribe(body)
            self._send(status, relayed.headers, body)
            self._exchange.delivered = True
            return None
        self._exchange.why = "upstream-error"
        if status < 400:
            self._app.logs.warn(f"the upstream sent HTTP {status} and no answer; run `frouterd check`")
        if status in (404, 405, 501) and dialect is not CHAT and not _knows_responses(body, cause):
            return upstream_lacks(dialect.path, status, cause)
        if self._has_acted:
            return upstream_failed(cause)
        self._send(status, relayed.headers, self._app.keys.redact_bytes(body))
        return None

    def _relay(self, relayed: Relayed) -> HttpError | None:
        if self._has_acted:
            relayed.skip_to_first_event()
        if complaint := complaint_within(relayed.first, relayed.is_event_stream):
            self._app.logs.warn("the upstream answered 200 with an error")
            if self._has_acted:
                return upstream_failed(complaint)
        else:
            self._accept(relayed)
        try:
            self._pass_pieces(relayed, None if complaint or relayed.is_event_stream else relayed.length)
        except TransportError as error:
            self._app.logs.warn(f"the upstream's answer was cut: {error}")
            self._cut(relayed, "upstream-cut", upstream_failed(str(error)))
        except HungUp:
            if not self._must_stop():
                raise
            self._cut(relayed, "stopping", stopping())
        return None

    def _pass_pieces(self, relayed: Relayed, length: int | None) -> None:
        keys = self._app.keys if length is None else Keys()  # A length that was promised has to hold.
        write = self._write if self._forward.note else self._client.write  # Only a retry needs the care.
        self._start(relayed.status, relayed.headers, length)
        try:
            for piece in relayed.pieces(keys, self._client.claim.hold_answer):
                write(piece)
                self._transcribe(piece)
        except HungUp:
            if not relayed.has_ended():  # Many clients leave at the last event, and have lost nothing.
                raise
            self._client.abort()
        else:
            self._client.end()
        self._exchange.delivered = relayed.complaint is None
        if relayed.complaint:
            self._exchange.why = "upstream-error"

    def _cut(self, relayed: Relayed, why: str, error: HttpError) -> None:
        self._exchange.why = why
        if relayed.is_event_stream:
            self._write(b"\n\n" + self._request.error_event(self._told(error).described))
            self._client.end()
        else:
            self._client.abort()

    def _accept(self, relayed: Relayed) -> None:
        if self._app.config.debug_logging.enabled:
            self._transcribed, self._is_event_stream = bytearray(), relayed.is_event_stream
        self._app.router.accepted(self._turn, self._forward)

    def _transcribe(self, piece: bytes) -> None:
        if self._transcribed is not None and len(self._transcribed) < _TRANSCRIBED_BYTES:
            self._transcribed += piece

    def _fail(self, error: HttpError) -> None:
        error, self._exchange.why = self._told(error), error.code
        if self._has_acted:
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


def _knows_responses(body: bytes, cause: str) -> bool:
    """Whether an error is about a model or an id, and not about the URL."""
    return isinstance(dig(parse_or_none(body), "error", "code"), str) or "response" in cause.lower()
