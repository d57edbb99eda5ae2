"""Reading a chat request: whose turn it is, what was said, and in whose session."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from frouter.apis import markers as clients
from frouter.apis.markers import Kind, Place
from frouter.language import MAX_COMMAND_CHARS
from frouter.models.request import ChatRequest
from frouter.text import dig, digest

UPSTREAM_MODEL = "upstream"

_SYSTEM_ROLES = ("system", "developer")
_LOOK_BACK = 8  # Messages that identify a conversation without an id.
_IDENTIFYING_CHARS = 1000
_MAX_ID_CHARS = 1000

Line = tuple[str, str]
"""A role and what it said."""


@dataclass(frozen=True, eq=False, repr=False)
class Turn:
    request: ChatRequest
    caller: str
    session_id: str | None
    position: int | None
    """Which message is the current user message."""
    text: str
    kind: Kind
    skip: str
    """Why it is not routed, or empty."""

    def lines_before(self) -> Iterator[Line]:
        """What the client resent of the conversation, newest first."""
        for index in reversed(range(self.position or 0)):
            role = self.request.roles[index]
            if role in ("user", "assistant"):
                text = self.request.message(index).text
                if text := (clients.unwrap(text) if role == "user" else text).strip():
                    yield role, text

    @cached_property
    def _recent(self) -> list[Line]:
        return [] if self.session_id else list(itertools.islice(self.lines_before(), _LOOK_BACK))

    @property
    def starts_session(self) -> bool:
        return not (self.session_id or self._recent)

    @cached_property
    def session_key(self) -> str:
        """Without an id, a session is found under the history that led up to this message."""
        return self._key(self._recent)

    def key_after(self, reply: str) -> str:
        """The session key that the next message will have."""
        latest = ("assistant", reply.strip()), ("user", self.text.strip())
        return self._key([*(line for line in latest if line[1]), *self._recent])

    def earlier_keys(self, count: int) -> list[str]:
        lines = [] if self.session_id else list(itertools.islice(self.lines_before(), count + _LOOK_BACK))
        return [self._key(lines[start:]) for start in range(1, min(count, len(lines)))]

    def retries(self, owner: tuple[str, str | None], text: str) -> bool:
        """Whether this rewritten retry is about that message, which it quotes or follows."""
        return owner == (self.caller, self.session_id) and text.strip() == self._original

    @cached_property
    def _original(self) -> str | None:
        earlier = (said for role, said in self.lines_before() if role == "user")
        asked = map(clients.retried, itertools.chain([self.text.strip()], earlier))
        return next((text for text in asked if text is not None), None)

    def _key(self, lines: Sequence[Line]) -> str:
        history = [(role, text[:_IDENTIFYING_CHARS]) for role, text in lines[:_LOOK_BACK]]
        return digest(self.caller, self.session_id or history)


def read_turn(request: ChatRequest, headers: Mapping[str, str], caller: str, bypass: Sequence[str]) -> Turn:
    """`headers` has lower-case names."""
    position, is_last = _find_current(request)
    text = "" if position is None else clients.unwrap(request.message(position).text)
    if position is None or not is_last:
        kind, skip = Kind.CONTINUATION, "continuation"
    elif headers.get(clients.TASK_HEADER, "").strip():
        kind, skip = Kind.BACKGROUND, "background"
    else:
        kind, skip = _marked(request, position, text, bypass) or (
            Kind.HUMAN,
            _unroutable(request, position, text),
        )
    return Turn(request, caller, _session_id(request, headers), position, text, kind, skip)


def _find_current(request: ChatRequest) -> tuple[int | None, bool]:
    """The latest real user message, and whether no answer or tool result has followed it."""
    is_last = True
    for index in reversed(range(len(request.roles))):
        role = request.roles[index]
        if role == "user" and not clients.is_carrier(request.message(index).text):
            return index, is_last
        is_last = is_last and role in ("user", *_SYSTEM_ROLES)
    return None, False


def _marked(request: ChatRequest, position: int, text: str, bypass: Sequence[str]) -> tuple[Kind, str] | None:
    def texts(indexes: Sequence[int], roles: Sequence[str]) -> list[str]:
        run = itertools.takewhile(lambda index: request.roles[index] in roles, indexes[:_LOOK_BACK])
        return [request.message(index).text.lstrip() for index in run]

    places = {
        Place.CURRENT: [text.lstrip()],
        Place.UNANSWERED: texts(range(position, -1, -1), ["user"]),
        Place.SYSTEM: texts(range(position), _SYSTEM_ROLES),
    }
    for marker in clients.MARKERS:
        for candidate in places[marker.place]:
            if marker.is_in(candidate):
                return marker.kind, marker.why
    for candidate in map(str.casefold, places[Place.UNANSWERED] + places[Place.SYSTEM]) if bypass else ():
        if any(pattern.casefold() in candidate for pattern in bypass):
            return Kind.BACKGROUND, "bypass-pattern"
    return None


def _unroutable(request: ChatRequest, position: int, text: str) -> str:
    """Why a person's message is none of the router's business, if so."""
    choices = request.field("tool_choice"), request.field("function_call")
    reasons = {
        "model-name": request.field("model") == UPSTREAM_MODEL,
        "json-output": request.has("response_format")
        and dig(request.field("response_format"), "type") != "text",
        "tool-choice": any(choice not in (None, "auto") for choice in choices),
        "several-choices": request.field("n") not in (None, 1),
        "attachment": request.message(position).has_attachment,
        "too-long": len(text) > MAX_COMMAND_CHARS,
        "empty": not text.strip(),
    }
    return next((why for why, applies in reasons.items() if applies), "")


def _session_id(request: ChatRequest, headers: Mapping[str, str]) -> str | None:
    def candidates() -> Iterator[object]:
        yield from map(headers.get, clients.SESSION_HEADERS)
        yield from map(request.field, clients.SESSION_FIELDS)
        if isinstance(metadata := request.field("metadata"), dict):
            yield from map(metadata.get, clients.SESSION_FIELDS)
        yield request.field("user")

    found = next((str(c).strip() for c in candidates() if type(c) in (str, int) and str(c).strip()), None)
    return digest(found) if found and len(found) > _MAX_ID_CHARS else found
