"""What the clients' APIs have in common: a list of messages with roles, which is read as a `Turn`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from frouter.apis import markers
from frouter.apis.errors import bad_request
from frouter.apis.markers import Place
from frouter.language import MAX_COMMAND_CHARS
from frouter.models.answers import Usage, as_list
from frouter.models.relay import Dialect
from frouter.routing.handoff import Forward
from frouter.routing.turn import MAX_HISTORY_LINES, Caller, Kind, Line, Turn
from frouter.text import Json, dig, digest

ROUTER_MODEL, UPSTREAM_MODEL = "function-router", "upstream"
JSON_TYPE, STREAM_TYPE = "application/json", "text/event-stream"
MAX_MESSAGES = 20_000

_SYSTEM_ROLES = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text")
_MARKED_MESSAGES = 8
_ENDS_CHARS = 8 * 1024
_MAX_ID_CHARS = 1000


class ApiRequest:
    """A client's request. Each API says how its answers are written, and where its messages are."""

    dialect: Dialect
    is_large = False
    """Its body was over `LARGE_BYTES`."""
    text_part: str
    """The type of a part of a user's message that holds text."""

    def __init__(self, body: Json, messages: Sequence[Json]) -> None:
        if len(messages) > MAX_MESSAGES:
            raise bad_request(f"There are over {MAX_MESSAGES} messages. Start a new conversation.")
        self.body = body
        self.messages = messages
        self.is_streamed = body.get("stream") is True
        self.model = model if isinstance(model := body.get("model"), str) else ROUTER_MODEL
        self.instructions = ""
        """A system prompt that is not among the messages."""
        self.conversation: object = None
        self.person = body.get("user")
        self._position, self._is_last = self._find_current()

    def answer(self, text: str, usage: Usage) -> bytes:
        """The body of a local answer, streamed if the request was."""
        raise NotImplementedError

    def forwarded(self, forward: Forward) -> Json:
        """The body for the upstream."""
        raise NotImplementedError

    def error_event(self, error: Json) -> bytes:
        """Ends a stream that was cut."""
        raise NotImplementedError

    def wants_json(self) -> bool:
        raise NotImplementedError

    def turn(self, headers: Mapping[str, str], caller: Caller, bypass: Sequence[str]) -> Turn:
        """`headers` has lower-case names."""
        text = "" if self._position is None else markers.unwrap(text_of(self.messages[self._position]))
        if self._position is None or not self._is_last:
            kind, skip = Kind.CONTINUATION, "continuation"
        elif headers.get(markers.TASK_HEADER, "").strip():
            kind, skip = Kind.BACKGROUND, "background"
        else:
            marked = self._marked(self._position, text, bypass)
            kind, skip = marked or (Kind.HUMAN, self._unroutable(self._position, text))
        history, about = tuple(itertools.islice(self._lines_before(), MAX_HISTORY_LINES)), None
        if kind in (Kind.CONTINUATION, Kind.RETRY):
            asked = map(markers.retried, [text.strip(), *(said for role, said in history if role == "user")])
            about = next((said for said in asked if said is not None), None)
        session_id = self._session_id(headers)
        is_shared = type(self.person) in (str, int) and session_id == str(self.person).strip()
        return Turn(text, caller, session_id, history, kind, skip, about, is_shared)

    def blank(self, without_private: Callable[[str], str]) -> None:
        """Takes private turns out of what the client resent."""
        blank_fields(self.messages, "content", without_private)

    def amended(self, forward: Forward) -> list[Json]:
        """The messages, with the pending turns before the current one and the note at its end."""
        messages = list(self.messages)
        if self._position is None:
            return messages
        current = messages[self._position]
        if forward.note and isinstance(content := current.get("content") or "", list):
            current = {**current, "content": [*content, {"type": self.text_part, "text": forward.note}]}
        elif forward.note:
            current = {**current, "content": f"{content}\n\n{forward.note}"}
        inserted = [
            {"role": role, "content": text}
            for local in forward.inserted
            for role, text in (("user", local.message), ("assistant", local.reply))
        ]
        messages[self._position : self._position + 1] = [*inserted, current]
        return messages

    def _find_current(self) -> tuple[int | None, bool]:
        """The latest real user message, and whether no answer or tool result has followed it."""
        is_last = True
        for index in reversed(range(len(self.messages))):
            role = self.messages[index].get("role")
            if role == "user" and not markers.is_carrier(text_of(self.messages[index])):
                return index, is_last
            is_last = is_last and role in ("user", *_SYSTEM_ROLES)
        return None, False

    def _lines_before(self) -> Iterator[Line]:
        for message in reversed(self.messages[: self._position or 0]):
            if (role := message.get("role")) in ("user", "assistant"):
                text = text_of(message)
                if text := (markers.unwrap(text) if role == "user" else text).strip():
                    yield role, text

    def _marked(self, position: int, text: str, bypass: Sequence[str]) -> tuple[Kind, str] | None:
        def texts(messages: Sequence[Json], roles: Sequence[str]) -> list[str]:
            run = itertools.takewhile(lambda message: message.get("role") in roles, messages)
            return [text_of(message).lstrip() for message in run]

        places = {
            Place.CURRENT: [text.lstrip()],
            Place.UNANSWERED: texts(self.messages[position::-1][:_MARKED_MESSAGES], ["user"]),
            Place.SYSTEM: [
                self.instructions.lstrip(),
                *texts(self.messages[:_MARKED_MESSAGES], _SYSTEM_ROLES),
            ],
        }
        for marker in markers.MARKERS:
            for candidate in places[marker.place]:
                if marker.is_in(candidate):
                    return marker.kind, marker.why
        for candidate in map(str.casefold, places[Place.UNANSWERED] + places[Place.SYSTEM]) if bypass else ():
            if any(pattern.casefold() in candidate for pattern in bypass):
                return Kind.BACKGROUND, "bypass-pattern"
        return None

    def _unroutable(self, position: int, text: str) -> str:
        """Why a person's message is none of the router's business, if so."""
        choices = self.body.get("tool_choice"), self.body.get("function_call")
        parts = as_list(self.messages[position].get("content"))
        reasons = {
            "model-name": self.model == UPSTREAM_MODEL,
            "json-output": self.wants_json(),
            "tool-choice": any(choice not in (None, "auto") for choice in choices),
            "several-choices": self.body.get("n") not in (None, 1),
            "attachment": any(dig(part, "type") not in _TEXT_PARTS for part in parts),
            "too-long": len(text) > MAX_COMMAND_CHARS,
            "empty": not text.strip(),
        }
        return next((why for why, applies in reasons.items() if applies), "")

    def _session_id(self, headers: Mapping[str, str]) -> str | None:
        metadata = self.body.get("metadata")
        candidates = itertools.chain(
            map(headers.get, markers.SESSION_HEADERS),
            map(self.body.get, markers.SESSION_FIELDS),
            map(metadata.get, markers.SESSION_FIELDS) if isinstance(metadata, dict) else (),
            [self.conversation, self.person],
        )
        found = next((str(c).strip() for c in candidates if type(c) in (str, int) and str(c).strip()), None)
        return digest(found) if found and len(found) > _MAX_ID_CHARS else found


def text_of(message: Json) -> str:
    """Of a very long message only both ends, which is where clients put their markers."""
    text = message.get("content")
    if not isinstance(text, str):
        texts = (part.get("text") for part in as_list(text) if dig(part, "type") in _TEXT_PARTS)
        text = "\n\n".join(text for text in texts if isinstance(text, str))
    return text if len(text) <= 8 * _ENDS_CHARS else text[:_ENDS_CHARS] + text[-_ENDS_CHARS:]


def blank_fields(holders: Sequence[Json], field: str, without_private: Callable[[str], str]) -> None:
    """The field holds a text, or parts that do."""
    for holder in holders:
        parts = (part for part in as_list(holder.get(field)) if isinstance(part, dict))
        for place, name in [(holder, field), *((part, "text") for part in parts)]:
            if isinstance(place.get(name), str):
                place[name] = without_private(place[name])


def check_messages(messages: object, name: str) -> list[Json]:
    if not (isinstance(messages, list) and messages):
        raise bad_request(f'The body needs "{name}": a list with at least one message.')
    for index, message in enumerate(messages):
        if type(message) is not dict or type(message.get("role", message.get("type"))) is not str:
            raise bad_request(f'{name}[{index}] must be an object with a "role".')
        if not isinstance(message.get("content"), (str, list, type(None))):
            raise bad_request(f"{name}[{index}].content must be a string or a list of parts.")
    return messages
