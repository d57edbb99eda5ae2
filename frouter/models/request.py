"""A client's chat request, kept as the bytes that it sent.

The upstream gets those very bytes around our few changes. So the body is checked once, and all that
is kept is where each member and each message lies; the few that routing reads are parsed on demand.
Positions come from scanning the bytes as Latin-1, where one character is one byte.
"""

import codecs
import gc
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from frouter.models.answers import as_list, content_text
from frouter.net.transport import Pieces
from frouter.text import Json, dig, encode

MAX_DEPTH = 64
MAX_MESSAGES = 20_000
MAX_MEMBERS = 1000
MAX_MARKS = 500_000  # Commas and opening brackets. Each can cost 100 bytes once it is parsed.

_LARGE_BYTES = 64 * 1024
_HUGE_BYTES = 2**20
_ENDS_CHARS = 8 * 1024
_SPACE = re.compile(r"[ \t\n\r]*")
_UTF8_CHARACTER = re.compile(r"[\xc2-\xf4][\x80-\xbf]{1,3}")
_PUNCTUATION = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*", re.DOTALL)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_scan = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


class BadRequest(Exception):
    pass


class Message(NamedTuple):
    text: str
    """Of a very long message, only both ends."""
    has_attachment: bool

    @classmethod
    def read(cls, message: Json) -> "Message":
        content = message.get("content")
        return cls(
            content_text(content, joint="\n\n"),
            has_attachment=any(dig(part, "type") != "text" for part in as_list(content)),
        )


class _Member(NamedTuple):
    start: int  # Just after the comma or brace before it.
    value_start: int
    value_end: int
    end: int  # At the comma or brace after it.


class ChatRequest:
    def __init__(self, raw: bytes) -> None:
        """Raises `BadRequest`."""
        self.raw = raw
        self.roles: list[str] = []
        self._members: dict[str, _Member] = {}
        self._spans: list[tuple[int, int]] = []
        self._messages: dict[int, Message] = {}
        if len(raw) > MAX_MARKS and sum(map(raw.count, b",[{")) > MAX_MARKS:
            raise BadRequest(f"The body has over {MAX_MARKS} commas and brackets. Send less at once.")
        try:
            _check_utf8(raw)
            self._scan_members(_narrowed(raw).decode("latin-1"))
        except RecursionError:
            raise _too_deep() from None
        except ValueError as error:
            raise BadRequest(
                f"The body is not valid JSON ({error}). Send one JSON object in UTF-8."
            ) from None
        if not self.roles:
            raise BadRequest('The body needs "messages": a list with at least one message.')

    def has(self, name: str) -> bool:
        member = self._members.get(name)
        return member is not None and not self.raw.startswith(b"null", member.value_start)

    def field(self, name: str) -> Any:
        """A top-level value. None when it is absent, or far larger than any that routing reads."""
        member = self._members.get(name)
        if member is None or member.value_end - member.value_start > _LARGE_BYTES:
            return None
        return json.loads(self.raw[member.value_start : member.value_end].decode())

    def message(self, index: int) -> Message:
        if index not in self._messages:
            self._messages[index] = Message.read(self._parse_message(index))
        return self._messages[index]

    def edit_message(self, index: int, before: Sequence[Json], note: str) -> Pieces:
        """The `messages` value, with `before` put in front of one message and `note` added to its end."""
        raw, member, (start, end) = memoryview(self.raw), self._members["messages"], self._spans[index]
        current: bytes | memoryview = raw[start:end]
        if note:
            message = self._parse_message(index)
            content = message.get("content") or ""
            parts = isinstance(content, list)
            message["content"] = (
                [*content, {"type": "text", "text": note}] if parts else f"{content}\n\n{note}"
            )
            current = encode(message)
        inserted = b"".join(encode(message) + b"," for message in before)
        return [raw[member.value_start : start], inserted, current, raw[end : member.value_end]]

    def rewrite(self, values: dict[str, Pieces | None]) -> Pieces:
        """The body with other values for some members. None removes one."""
        raw = memoryview(self.raw)
        members: list[Pieces] = []
        for name, at in self._members.items():
            if name not in values:
                members.append([raw[at.start : at.end]])
            elif (value := values[name]) is not None:
                members.append([raw[at.start : at.value_start], *value, raw[at.value_end : at.end]])
        members += [[encode(name), b":", *v] for name, v in values.items() if v and name not in self._members]
        pieces = [piece for member in members for piece in (b",", *member)]
        return [b"{", *pieces[1:], b"}"]

    def _parse_message(self, index: int) -> Any:
        start, end = self._spans[index]
        return json.loads(self.raw[start:end].decode())

    def _scan_members(self, text: str) -> None:
        mark, start, at = _punctuation(text, 3 if self.raw.startswith(codecs.BOM_UTF8) else 0, "{")
        if text.startswith("}", at):
            return
        while mark != "}":
            name, name_end = _scan(text, at)
            if not isinstance(name, str) or len(self._members) == MAX_MEMBERS:
                raise ValueError(f"expected at most {MAX_MEMBERS} keys, each a string")
            if not (name.isascii() and name.isprintable()):
                name = json.loads(self.raw[at:name_end].decode())
            _, _, value_start = _punctuation(text, name_end, ":")
            if name == "messages":
                value_end = self._scan_messages(text, value_start)
            else:
                value, value_end = _scan(text, value_start)
                _check_depth(value, MAX_DEPTH - 1)
            mark, after, at = _punctuation(text, value_end, ",}")
            self._members[name] = _Member(start, value_start, value_end, after - 1)
            start = after
        if at != len(text):
            raise ValueError(f"more follows the object, at byte {at}")

    def _scan_messages(self, text: str, at: int) -> int:
        self.roles, self._spans, self._messages = [], [], {}
        if not text.startswith("[", at) or text.startswith("]", at := _skip_space(text, at + 1)):
            raise BadRequest('"messages" must be a list with at least one message.')
        mark, after = ",", at
        while mark == ",":
            message, end = _scan(text, at)
            self._keep(message, at, end)
            mark, after, at = _punctuation(text, end, ",]")
        return after

    def _keep(self, message: Any, start: int, end: int) -> None:
        index = len(self.roles)
        if type(message) is not dict or type(message.get("role")) is not str:
            raise BadRequest(f'messages[{index}] must be an object with a "role".')
        if index == MAX_MESSAGES:
            raise BadRequest(f"There are over {MAX_MESSAGES} messages. Start a new conversation.")
        content = message.get("content")
        if type(content) is not str or len(message) > 2:
            if not isinstance(content, (str, list, type(None))):
                raise BadRequest(f"messages[{index}].content must be a string or a list of parts.")
            _check_depth(message, MAX_DEPTH - 2)
        if end - start > _LARGE_BYTES:  # Too costly to parse a second time.
            large = Message.read(message)
            self._messages[index] = Message(_both_ends(large.text), large.has_attachment)
        self.roles.append(message["role"])
        self._spans.append((start, end))


def _skip_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _punctuation(text: str, at: int, allowed: str) -> tuple[str, int, int]:
    """The next mark, the place after it, and the place after the space that follows."""
    found = _PUNCTUATION.match(text, at)
    if not found or not found[1] or found[1] not in allowed:
        raise ValueError(f"expected {' or '.join(allowed)} at byte {at}")
    return found[1], found.end(1), found.end()


def _narrowed(raw: bytes) -> bytes:
    """With `\\b` for each `\\u`, since one emoji would have a huge string take four bytes a character."""
    if len(raw) < _HUGE_BYTES or b"\\u" not in raw or b"\0" in raw:
        return raw
    text = raw.replace(b"\\\\", b"\0\0")  # Escaped backslashes stand aside meanwhile.
    if re.search(rb"\\u(?![0-9A-Fa-f]{4})", text):
        raise ValueError("a \\u is not followed by four hex digits")
    text = text.replace(b"\\u", b"\\b")
    return text.replace(b"\0\0", b"\\\\")


def _both_ends(scanned: str) -> str:
    ends = scanned if len(scanned) <= 2 * _ENDS_CHARS else scanned[:_ENDS_CHARS] + scanned[-_ENDS_CHARS:]
    # The scan read unescaped characters as one character for each byte.
    ends = _UTF8_CHARACTER.sub(lambda run: run[0].encode("latin-1").decode(errors="ignore") or run[0], ends)
    return re.sub(
        "(\b[0-9A-Fa-f]{4})+", lambda run: json.loads('"' + run[0].replace("\b", "\\u") + '"'), ends
    )


def _check_utf8(raw: bytes) -> None:
    def slices() -> Iterator[bytes]:
        return (raw[start : start + _LARGE_BYTES] for start in range(0, len(raw), _LARGE_BYTES))

    if not raw.isascii():
        for _ in codecs.iterdecode(slices(), "utf-8"):
            pass


def _check_depth(value: Any, limit: int) -> None:
    level = [value]
    for _ in range(limit + 1):
        # The children of every list and dict on a level, at C speed.
        if not (level := gc.get_referents(*level)):
            return
    raise _too_deep()


def _too_deep() -> BadRequest:
    return BadRequest(f"The JSON is nested deeper than {MAX_DEPTH} levels. Flatten it.")
