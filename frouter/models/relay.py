"""Passing a request to the upstream, and its answer back untouched and as it arrives."""

import itertools
import json
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from frouter.config import Model
from frouter.models.answers import content_text
from frouter.models.deltas import Assembly
from frouter.models.endpoint import complaint_in, connect
from frouter.net import sse
from frouter.net.transport import Response, TransportError, read_all
from frouter.net.watch import Watch
from frouter.text import Json, dig, parse_or_none

# Everything else describes one hop, or the caller, and stays behind.
REQUEST_HEADERS = frozenset(
    {"accept", "user-agent", "openai-beta", "anthropic-beta", "http-referer", "x-title", "traceparent"}
)
_RESPONSE_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|(x-|anthropic-)?ratelimit.*",
    re.IGNORECASE,
)
_SHORT_BYTES = 16 * 1024
_LONGEST_PIECE_BYTES = 256 * 1024
_WHOLE_EVENT = re.compile(rb"^data:.*\n", re.MULTILINE)
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')


class Dialect(NamedTuple):
    """What the relay has to know of an API."""

    path: str
    mark: bytes
    """Every answer holds it, and every event of one."""
    last_event: re.Pattern[bytes]

    def may_be_an_error(self, piece: bytes) -> bool:
        """An error can come with status 200, in any shape, and after blanks."""
        return self.mark not in piece or bool(_ERROR.search(piece))


CHAT = Dialect("/chat/completions", b'"choices"', re.compile(rb'"finish_reason"\s*:\s*"[^"]|data: ?\[DONE\]'))


class Relayed:
    """An upstream's answer that has begun to arrive."""

    def __init__(self, response: Response, watch: Watch, dialect: Dialect) -> None:
        self.status = response.status
        self.length = response.length
        self.is_event_stream = response.is_event_stream and response.status == 200
        self.headers = {
            name: value for name, value in response.headers.items() if _RESPONSE_HEADERS.fullmatch(name)
        }
        self.has_ended = False
        """Like `complaint`, it tells of the pieces that have been passed on."""
        self.complaint: str | None = None
        self._watch = watch
        self._dialect = dialect
        self._rest = response.chunks()
        self.first = next(self._rest, b"")
        if self.status == 200 and not self.first:
            raise TransportError("the answer is empty")

    def pieces(self, hold: Callable[[int], None] = lambda size: None) -> Iterator[bytes]:
        """Raises `TransportError` when the answer is cut, even by a clean close. `hold` hears each size."""
        try:
            for piece in self._whole_pieces(hold):
                yield piece
                self.complaint = self.complaint or complaint_within(piece, self.is_event_stream)
                if self.is_event_stream and not self.has_ended:
                    self.has_ended = bool(self.complaint or self._dialect.last_event.search(piece))
        except TransportError:
            if not self.has_ended:
                raise
        if self.is_event_stream and not self.has_ended:
            raise TransportError("the stream ended before the answer did")

    def _whole_pieces(self, hold: Callable[[int], None]) -> Iterator[bytes]:
        """A key could not be blanked across two pieces, and half an event would hide the error after it."""
        held = b""
        for chunk in itertools.chain([self.first], self._rest):
            if held:
                hold(len(held) + len(chunk))
            held += chunk
            if len(held) > _LONGEST_PIECE_BYTES:
                end = len(held)
            elif self.is_event_stream:
                end = held.rfind(b"\n") + 1 or held.rfind(b"\r") + 1
            else:
                end = 0 if _ERROR.search(held) else len(held)
            if end:
                yield held[:end]
                held = held[end:]
            if self.is_event_stream:
                self._watch.renew()
        if held and (not self.is_event_stream or self.has_ended or _is_whole_event(held)):
            yield held

    def is_short_and_suspect(self) -> bool:
        return 0 < (self.length or 0) <= _SHORT_BYTES and self._dialect.may_be_an_error(self.first)

    def skip_to_first_event(self) -> None:
        """Keep-alive comments can come before an error. This adds them, and what follows, to `first`."""
        while self.is_event_stream and len(self.first) < _SHORT_BYTES and not _WHOLE_EVENT.search(self.first):
            if not (chunk := next(self._rest, b"")):
                return
            self.first += chunk

    def read(self, limit: int, hold: Callable[[int], None] = lambda size: None) -> bytes:
        body = read_all(itertools.chain([self.first], self._rest), limit, hold)
        self.complaint = complaint_within(body, is_event_stream=False)
        return body


def _is_whole_event(line: bytes) -> bool:
    """Some servers end the last event with the connection."""
    return any(data == sse.DONE or parse_or_none(data) for data in sse.read_events([line]))


def complaint_within(body: bytes, is_event_stream: bool) -> str | None:
    if not _ERROR.search(body):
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
        self._servers = [(model, connect(model)) for model in models]
        self._timeout_s = timeout_s
        self._warn = warn

    def __bool__(self) -> bool:
        return bool(self._servers)

    @contextmanager
    def open(
        self,
        dialect: Dialect,
        body: Json,
        headers: Mapping[str, str],
        gone: Callable[[], bool],
        hung: Container[Model] = (),
    ) -> Iterator[Relayed]:
        """The first answer that is not a failure, or else the last server's answer or `TransportError`."""
        passed_on = {name: value for name, value in headers.items() if name in REQUEST_HEADERS}
        servers = [(model, transport) for model, transport in self._servers if model not in hung]
        if not servers:
            raise TransportError("no answer came in time", timed_out=True)
        for number, (model, transport) in enumerate(servers, 1):
            is_last = number == len(servers)
            watch = Watch(self._timeout_s, gone)
            with ExitStack() as stack:
                try:
                    response = stack.enter_context(transport.send([_written(body, model)], watch, passed_on))
                    if not is_last and (response.status == 429 or response.status >= 500):
                        raise TransportError(f"HTTP {response.status}")
                    relayed = Relayed(response, watch, dialect)
                except TransportError as error:
                    if is_last:
                        raise
                    self._warn(f"upstream {model.model} failed ({error}); trying the next")
                    continue
                yield relayed
                return

    def close(self) -> None:
        for _, transport in self._servers:
            transport.close()


def _written(body: Json, model: Model) -> bytes:
    """In ASCII, since one emoji would have the whole text take four bytes a character."""
    extra = model.extra_body
    merged = {**body, "model": model.model, **extra}
    kept = {name: value for name, value in merged.items() if value is not None or name not in extra}
    return json.dumps(kept, separators=(",", ":"), check_circular=False).encode()
