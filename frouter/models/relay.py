"""Passing a request to the upstream, and its answer back untouched and as it arrives."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from frouter.config import Model
from frouter.models.answers import content_text
from frouter.models.deltas import Assembly
from frouter.models.endpoint import complaint_in, connect
from frouter.models.request import ChatRequest
from frouter.net import sse
from frouter.net.transport import Pieces, Response, TransportError, read_all
from frouter.net.watch import Watch
from frouter.text import dig, encode, parse_or_none

# Everything else describes one hop, or the caller, and stays behind.
REQUEST_HEADERS = frozenset(
    {"accept", "user-agent", "openai-beta", "anthropic-beta", "http-referer", "x-title", "traceparent"}
)
_RESPONSE_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|(x-|anthropic-)?ratelimit.*",
    re.IGNORECASE,
)
_TAIL_BYTES = 16 * 1024
_LONGEST_PIECE_BYTES = 256 * 1024
_WHOLE_EVENT = re.compile(rb"^data:.*\n", re.MULTILINE)
_ERROR_MEMBER = re.compile(rb'"error"(?!\s*:\s*null)')
_FINISH_REASON = re.compile(rb'"finish_reason"\s*:\s*"[^"]')


class Relayed:
    """An upstream's answer that has begun to arrive."""

    def __init__(self, response: Response, watch: Watch) -> None:
        self.status = response.status
        self.length = response.length
        self.is_event_stream = response.is_event_stream and response.status == 200
        self.headers = {
            name: value for name, value in response.headers.items() if _RESPONSE_HEADERS.fullmatch(name)
        }
        self._watch = watch
        self._rest = response.chunks()
        self.first = next(self._rest, b"")
        if self.status == 200 and not self.first:
            raise TransportError("the answer is empty")
        self._tail = bytearray()

    def chunks(self) -> Iterator[bytes]:
        """Raises `TransportError` when the answer is cut, even by a clean close."""
        try:
            for chunk in itertools.chain([self.first], self._rest):
                yield chunk
                self._tail += chunk  # Only now has it been passed on.
                del self._tail[:-_TAIL_BYTES]
                if self.is_event_stream:
                    self._watch.renew()
        except TransportError:
            if not (self.is_event_stream and self._said_done()):
                raise
        if self.is_event_stream and not self.has_ended():
            raise TransportError("the stream ended before the answer did")

    def whole_pieces(self) -> Iterator[bytes]:
        """Like `chunks`, but never cut inside an error or a stream's line.

        A key could not be blanked across two pieces, and half an event would hide the error that follows it.
        """
        held = b""
        for chunk in self.chunks():
            held += chunk
            if len(held) > _LONGEST_PIECE_BYTES:
                end = len(held)
            elif self.is_event_stream:
                end = held.rfind(b"\n") + 1 or held.rfind(b"\r") + 1
            else:
                end = 0 if _ERROR_MEMBER.search(held) else len(held)
            if end:
                yield held[:end]
                held = held[end:]
        if held:
            yield held

    def is_short_and_suspect(self) -> bool:
        """An error can come with status 200, in any shape, and after blanks."""
        return 0 < (self.length or 0) <= _TAIL_BYTES and may_be_an_error(self.first)

    def skip_to_first_event(self) -> None:
        """Keep-alive comments can come before an error. This adds them, and what follows, to `first`."""
        while self.is_event_stream and len(self.first) < _TAIL_BYTES and not _WHOLE_EVENT.search(self.first):
            if not (chunk := next(self._rest, b"")):
                return
            self.first += chunk

    def read(self, limit: int) -> bytes:
        return read_all(self.chunks(), limit)

    def has_ended(self) -> bool:
        return self._said_done() or bool(_FINISH_REASON.search(self._tail) or self.complaint())

    def complaint(self) -> str | None:
        """The error in what has been read so far."""
        return complaint_within(bytes(self._tail), self.is_event_stream)

    def _said_done(self) -> bool:
        return self._tail.rstrip().endswith((b"data: " + sse.DONE, b"data:" + sse.DONE))


def may_be_an_error(piece: bytes) -> bool:
    return b'"error"' in piece or b'"choices"' not in piece


def complaint_within(body: bytes, is_event_stream: bool) -> str | None:
    if b'"error"' not in body:
        return None
    parts = sse.read_events([body]) if is_event_stream else [body]
    return next(filter(None, (complaint_in(parse_or_none(part)) for part in parts)), None)


def words_in(body: bytes, is_event_stream: bool) -> str:
    if not is_event_stream:
        return content_text(dig(parse_or_none(body), "choices", 0, "message", "content"))
    assembly = Assembly()
    for data in sse.read_events([body]):
        assembly.add(parse_or_none(data))
    return assembly.text


class Upstreams:
    """The upstream and its fallbacks."""

    def __init__(self, models: Sequence[Model], timeout_s: float, warn: Callable[[str], None]) -> None:
        self._servers = [(model, connect(model), _overrides(model)) for model in models]
        self._timeout_s = timeout_s
        self._warn = warn

    def __bool__(self) -> bool:
        return bool(self._servers)

    @contextmanager
    def open(
        self,
        request: ChatRequest,
        messages: Pieces | None,
        headers: Mapping[str, str],
        gone: Callable[[], bool],
    ) -> Iterator[Relayed]:
        """The first answer that is not a failure, or else the last server's answer or `TransportError`."""
        passed_on = {name: value for name, value in headers.items() if name in REQUEST_HEADERS}
        for number, (model, transport, overrides) in enumerate(self._servers, 1):
            is_last = number == len(self._servers)
            body = request.rewrite({**overrides, "messages": messages} if messages else overrides)
            watch = Watch(self._timeout_s, gone)
            with ExitStack() as open_response:
                try:
                    response = open_response.enter_context(transport.send(body, watch, passed_on))
                    if not is_last and (response.status == 429 or response.status >= 500):
                        raise TransportError(f"HTTP {response.status}")
                    relayed = Relayed(response, watch)
                except TransportError as error:
                    if is_last:
                        raise
                    self._warn(f"upstream {model.model} failed ({error}); trying the next")
                    continue
                yield relayed
                return

    def close(self) -> None:
        for _, transport, _ in self._servers:
            transport.close()


def _overrides(model: Model) -> dict[str, Pieces | None]:
    members = {"model": model.model, **model.extra_body}
    return {name: None if value is None else [encode(value)] for name, value in members.items()}
