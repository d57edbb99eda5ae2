"""Passing a request to the upstream, and its answer back untouched and as it arrives."""

import itertools
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from frouter.config import Config, Model
from frouter.config.keys import Keys
from frouter.models.answers import as_list, content_text
from frouter.models.endpoint import complaint_in, connect, url_of
from frouter.net import sse
from frouter.net.transport import Response, TransportError, read_all
from frouter.net.watch import PIECE_BYTES, Watch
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
_SEARCHED_BYTES = 8 * 1024
_LONGEST_PIECE_BYTES = 256 * 1024
_WHOLE_EVENT = re.compile(rb"^data:.*\n", re.MULTILINE)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')


class Dialect(NamedTuple):
    """What the relay has to know of an API."""

    path: str
    mark: bytes
    """Every answer holds it, and every event of one."""
    endings: list[re.Pattern[bytes]]
    """The signs of its last event. Joined in one pattern they take seven times as long to find."""

    def may_be_an_error(self, piece: bytes) -> bool:
        """An error can come with status 200, in any shape, and after blanks."""
        return self.mark not in piece or bool(_ERROR.search(piece))


CHAT = Dialect(
    "/chat/completions",
    b'"choices"',
    [re.compile(rb'"finish_reason"\s*:\s*"[^"]'), re.compile(rb"data: ?\[DONE\]")],
)


class Relayed:
    """An upstream's answer that has begun to arrive."""

    def __init__(self, response: Response, watch: Watch, dialect: Dialect) -> None:
        self.status = response.status
        self.length = response.length
        self.is_event_stream = response.is_event_stream and response.status == 200
        self.headers = {
            name: value for name, value in response.headers.items() if _RESPONSE_HEADERS.fullmatch(name)
        }
        self.complaint: str | None = None
        """Like `has_ended`, it tells of the pieces that have been passed on."""
        self._has_ended, self._unsearched = False, bytearray()
        self._watch = watch
        self._dialect = dialect
        self._rest = response.chunks()
        self.first = next(self._rest, b"")
        if self.status == 200 and not self.first:
            raise TransportError("the answer is empty")

    def pieces(self, keys: Keys, hold: Callable[[int], None] = lambda size: None) -> Iterator[bytes]:
        """Raises `TransportError` when the answer is cut, even by a clean close. `hold` hears each size."""
        try:
            for piece in self._whole_pieces(hold):
                if self._dialect.may_be_an_error(piece):
                    yield keys.redact_bytes(piece)
                    self.complaint = self.complaint or complaint_within(piece, self.is_event_stream)
                else:
                    yield piece
                if self.is_event_stream:
                    self._unsearched += piece
                if len(self._unsearched) > _SEARCHED_BYTES:
                    self._search_for_ending()
        except TransportError:
            if not self.has_ended():
                raise
        if self.is_event_stream and not self.has_ended():
            raise TransportError("the stream ended before the answer did")

    def has_ended(self) -> bool:
        """Whether a stream's last event has come."""
        self._search_for_ending()
        return self.is_event_stream and (self._has_ended or bool(self.complaint))

    def _search_for_ending(self) -> None:
        """In many events at once. Searching each by itself costs a tenth more CPU."""
        self._has_ended |= any(ending.search(self._unsearched) for ending in self._dialect.endings)
        self._unsearched.clear()

    def arrivals(self) -> Iterator[bytes]:
        """The body as it comes, unread."""
        for chunk in itertools.chain([self.first], self._rest):
            yield chunk
            self._watch.renew()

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
                line = held.rfind(b"\n", 0, max(end - 1, 0)) + 1
                end = line if held.startswith(b"event:", line) else end  # Its data belongs to it.
            else:
                end = 0 if _ERROR.search(held) else len(held)
            if end:
                yield held[:end]
                held = held[end:]
            if self.is_event_stream:
                self._watch.renew()
        if held and (not self.is_event_stream or self.has_ended() or _is_whole_event(held)):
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
    values = map(parse_or_none, sse.read_events([body]) if is_event_stream else [body])
    return next(filter(None, (complaint_in(dig(value, "response") or value) for value in values)), None)


def words_in(body: bytes, is_event_stream: bool) -> str:
    """Of an answer in either API."""
    words: list[Any] = []
    for value in map(parse_or_none, sse.read_events([body]) if is_event_stream else [body]):
        message = dig(value, "choices", 0, "delta" if is_event_stream else "message")
        words.append(content_text(dig(message, "content")))
        words.append(dig(value, "type") == "response.output_text.delta" and value.get("delta"))
        words += [dig(item, "content", 0, "text") for item in as_list(dig(value, "output"))]
    return "".join(text for text in words if isinstance(text, str))


class Upstreams:
    """The upstream and its fallbacks."""

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self._models = config.upstreams
        self._own_names = config.upstream_models
        self._timeout_s = config.upstream_timeout_s
        self._warn = warn
        # One for all of a server's URLs, since its CAs and its idle connections take megabytes.
        self._transports = {id(model): connect(model) for model in self._models}

    def __bool__(self) -> bool:
        return bool(self._models)

    @contextmanager
    def open(
        self,
        dialect: Dialect,
        body: Json,
        headers: Mapping[str, str],
        gone: Callable[[], bool],
        hung: Container[Model] = (),
        is_large: bool = False,
    ) -> Iterator[Relayed]:
        """The first answer that is not a failure, or else the last server's answer or `TransportError`."""
        models = [model for model in self._models if model not in hung]
        if not models:
            raise TransportError("no answer came in time", timed_out=True)
        for model in models:
            is_last = model is models[-1]
            is_listed = model is self._models[0] and body.get("model") in self._own_names
            name = body["model"] if is_listed else model.model
            send = partial(self._transports[id(model)].send, url=url_of(model, dialect.path))
            watch = Watch(self._timeout_s, gone)
            with ExitStack() as stack:
                try:
                    response = stack.enter_context(
                        send(_written(body, name, model.extra_body, is_large), watch, _passed_on(headers))
                    )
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

    @contextmanager
    def upload(
        self,
        path: str,
        body: Iterator[bytes],
        length: int | None,
        headers: Mapping[str, str],
        gone: Callable[[], bool],
    ) -> Iterator[Relayed]:
        """To the first upstream alone, since a body that is not held cannot be sent twice."""
        watch, passed_on = Watch(self._timeout_s, gone), _passed_on(headers, "content-type")
        transport, url = self._transports[id(self._models[0])], url_of(self._models[0], path)
        with transport.send(body, watch, passed_on, url=url, length=length) as response:
            yield Relayed(response, watch, CHAT)

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()


def _passed_on(headers: Mapping[str, str], *more: str) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name in REQUEST_HEADERS or name in more}


def _written(body: Json, model: str, extra: Json, is_large: bool) -> Iterable[bytes]:
    """In ASCII, since one emoji would have the whole text take four bytes a character."""
    merged = {**body, "model": model, **extra}
    kept = {name: value for name, value in merged.items() if value is not None or name not in extra}
    return _Sliced(kept) if is_large else [_ENCODER.encode(kept).encode()]


class _Sliced:
    """JSON that is written afresh for each reading. That is slower, and saves a photo's third copy."""

    def __init__(self, body: Json) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        piece = ""
        for text in _ENCODER.iterencode(self._body):
            for at in range(0, len(text), PIECE_BYTES):
                piece += text[at : at + PIECE_BYTES]
                if len(piece) >= PIECE_BYTES:
                    yield piece.encode()
                    piece = ""
        yield piece.encode()
