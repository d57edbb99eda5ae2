"""One chat request, from its turn to its log line."""

import time
from collections.abc import Mapping
from typing import Protocol

from frouter.models.relay import Relayed, complaint_within, may_be_an_error, words_in
from frouter.net.transport import TransportError
from frouter.net.watch import HungUp
from frouter.routing.handoff import as_messages
from frouter.routing.router import Answer, Decision, Forward
from frouter.routing.turn import Turn
from frouter.server import transcript
from frouter.server.errors import HttpError
from frouter.server.replies import JSON_TYPE, local_reply
from frouter.server.service import Service
from frouter.state.logs import RequestRecord
from frouter.text import clip

ROUTE_HEADER = "x-function-router-route"
HUNG_UP = 499  # nginx's status for it. It appears only in the log.
_HELD_BYTES = 4 * 2**20
_TRANSCRIBED_BYTES = 2**20
_CAUSE_CHARS = 500


class Client(Protocol):
    """Whoever waits for the response. Writing to one that is gone raises `HungUp`."""

    address: str

    def gone(self) -> bool: ...
    def start(self, status: int, headers: Mapping[str, str], length: int | None) -> None: ...
    def write(self, data: bytes) -> None: ...
    def end(self) -> None: ...
    def abort(self) -> None:
        """Leave the response unfinished, in a way that the client will notice."""


class Chat:
    def __init__(self, service: Service, client: Client, headers: Mapping[str, str]) -> None:
        self._service = service
        self._router = service.router
        self._client = client
        self._headers = headers
        self._status = HUNG_UP
        self._delivered = False
        self._accepted = False
        self._relayed = bytearray()
        self._relayed_a_stream = False

    def answer(self, turn: Turn, started: float) -> Decision:
        decision = self._router.route(turn, self._client.gone)
        try:
            if isinstance(decision.action, Answer):
                self._send_local(decision, decision.action.text)
            elif decision.action:
                self._forward(decision, decision.action)
        except HungUp:
            self._status = HUNG_UP
            self._client.abort()
        finally:
            self._router.settle(decision, self._delivered)
        self._log(decision, started)
        return decision

    def _forward(self, decision: Decision, forward: Forward) -> None:
        turn, upstreams, note = decision.turn, self._service.upstreams, forward.report.note
        if not upstreams:
            remedy = f'Set "upstream" (base_url, model, api_key) in {self._service.config.file.name}.'
            message = f"The tools gave no full answer, and there is no upstream model. {remedy}"
            return self._fail(
                decision, forward, HttpError(503, "no-upstream", message, {"x-should-retry": "false"})
            )
        messages = None
        if turn.position is not None and (note or forward.inserted):
            messages = turn.request.edit_message(turn.position, as_messages(forward.inserted), note)
        if self._client.gone():
            raise HungUp
        try:
            with upstreams.open(turn.request, messages, self._headers, self._client.gone) as relayed:
                # An error may quote our key, and after an action it must not reach a client that retries.
                is_held = forward.report.summary or relayed.is_short_and_suspect()
                if relayed.status != 200 or (is_held and not relayed.is_event_stream):
                    return self._relay_whole(decision, forward, relayed)
                if forward.report.summary:
                    relayed.skip_to_first_event()
                if complaint := complaint_within(relayed.first, relayed.is_event_stream):
                    self._service.logs.warn("the upstream answered 200 with an error")
                    if forward.report.summary:
                        return self._fail(decision, forward, _upstream_failed(complaint))
                return self._relay(decision, forward, relayed, accepted=complaint is None)
        except TransportError as error:
            self._service.logs.warn(f"the upstream failed: {error}")
            return self._fail(decision, forward, _upstream_failed(str(error), error.timed_out))

    def _relay_whole(self, decision: Decision, forward: Forward, relayed: Relayed) -> None:
        body = relayed.read(_HELD_BYTES)
        complaint = relayed.complaint()
        failed = complaint is not None or not 200 <= relayed.status < 300 or b'"choices"' not in body
        if failed and relayed.status < 400:
            self._service.logs.warn(
                f"the upstream sent HTTP {relayed.status} and no answer; run `frouterd check`"
            )
        if failed and forward.report.summary:
            return self._fail(
                decision, forward, _upstream_failed(f"HTTP {relayed.status} {complaint or ''}".strip())
            )
        if not failed:
            self._accept(decision, forward, relayed)
        self._relayed += body
        shown = self._service.keys.redact_bytes(body) if failed else body
        self._send(decision, relayed.status, relayed.headers, shown)
        self._delivered = not failed
        return None

    def _relay(self, decision: Decision, forward: Forward, relayed: Relayed, accepted: bool) -> None:
        if accepted:
            self._accept(decision, forward, relayed)
        keeping = self._service.config.debug_logging.enabled
        redact = self._service.keys.redact_bytes
        length = relayed.length if accepted and not relayed.is_event_stream else None
        write = self._write if forward.report.note else self._client.write  # Only a retry needs the care.
        self._start(decision, relayed.status, relayed.headers, length)
        try:
            for chunk in relayed.whole_pieces():
                write(redact(chunk) if length is None and may_be_an_error(chunk) else chunk)
                if keeping and len(self._relayed) < _TRANSCRIBED_BYTES:
                    self._relayed += chunk
        except TransportError as error:
            decision.why = "upstream-cut"
            self._service.logs.warn(f"the upstream's answer was cut: {error}")
            if not relayed.is_event_stream:
                return self._client.abort()
            self._write(b"\n\ndata: " + self._told(forward, _upstream_failed(str(error))).body + b"\n\n")
        except HungUp:
            if not relayed.has_ended():  # Many clients leave at the last event, and have lost nothing.
                raise
            self._note_ending(decision, relayed)
            return self._client.abort()
        else:
            self._note_ending(decision, relayed)
        return self._client.end()

    def _note_ending(self, decision: Decision, relayed: Relayed) -> None:
        self._delivered = relayed.complaint() is None
        if not self._delivered:
            decision.why = "upstream-error"

    def _accept(self, decision: Decision, forward: Forward, relayed: Relayed) -> None:
        self._accepted, self._relayed_a_stream = True, relayed.is_event_stream
        self._router.accepted(decision, forward)

    def _fail(self, decision: Decision, forward: Forward, error: HttpError) -> None:
        error = self._told(forward, error)
        if forward.report.summary:  # Clients retry errors, and the action has happened.
            decision.why = error.code
            self._send_local(decision, str(error))
        else:
            self._send(decision, error.status, {"Content-Type": JSON_TYPE, **error.headers}, error.body)

    def _told(self, forward: Forward, error: HttpError) -> HttpError:
        """The failure as the user hears it, after what was done."""
        message = self._service.keys.redact(f"{forward.report.summary}\n{error}".lstrip())
        return HttpError(error.status, error.code, message, error.headers)

    def _send_local(self, decision: Decision, text: str) -> None:
        content_type, body = local_reply(decision.turn.request, text, decision.cost.usage)
        self._send(decision, 200, {"Content-Type": content_type}, body)
        self._delivered = True

    def _send(self, decision: Decision, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self._start(decision, status, headers, len(body))
        self._write(body)
        self._client.end()

    def _write(self, data: bytes) -> None:
        if self._client.gone():  # A write to a closed socket can succeed, and would count as delivered.
            raise HungUp
        self._client.write(data)

    def _start(self, decision: Decision, status: int, headers: Mapping[str, str], length: int | None) -> None:
        self._status = status
        self._client.start(status, {**headers, ROUTE_HEADER: decision.route}, length)

    def _log(self, decision: Decision, started: float) -> None:
        tools = self._router.kit.tools
        # A name that the model made up is its text, which has no place in router.log.
        names = [(o.call.name if o.call.name in tools else "?", o) for o in decision.outcomes]
        self._service.report(
            RequestRecord(
                client=self._client.address,
                route=decision.route,
                why=decision.why,
                tools=tuple(name for name, outcome in names if outcome.ran),
                failed=tuple(name for name, outcome in names if not outcome.result.ok),
                model_calls=decision.cost.model_calls,
                ms=(time.monotonic() - started) * 1000,
                status=self._status,
            )
        )
        if self._service.config.debug_logging.enabled:
            words = words_in(bytes(self._relayed), self._relayed_a_stream)
            self._service.logs.transcript(
                decision.session_name,
                transcript.local_lines(decision),
                transcript.handoff_lines(decision, self._accepted, words),
            )


def _upstream_failed(cause: str, timed_out: bool = False) -> HttpError:
    remedy = "Try again, or run `frouterd check` on the box."
    message = f"The upstream model failed ({clip(cause, _CAUSE_CHARS)}). {remedy}"
    return HttpError(504 if timed_out else 502, "upstream-failed", message)
