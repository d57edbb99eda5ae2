"""The Responses API.

The upstream has never heard of the ids that we give out. So under each one we store the upstream's own last
id and the items since, and a request that names ours is read as if it had sent those. They are the "opening",
which came before the first message that the box answered and is kept whole or not at all, and the "turns".
"""

import itertools
import re
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any

from frouter.apis.body import read_body
from frouter.apis.errors import HttpError, bad_request
from frouter.apis.request import ApiRequest, blank_fields, check_messages, text_of
from frouter.models.answers import Usage
from frouter.models.relay import Dialect
from frouter.net import sse
from frouter.routing.handoff import Forward
from frouter.routing.turn import Line
from frouter.state.store import Store, newest
from frouter.text import Json, clip, dig, digest, dump, encode, utf8

MAX_CHAIN_ITEMS = 64
MAX_CHAIN_BYTES = 64 * 1024
_OUR_ID = re.compile(r"(?:resp|msg)_frouter([0-9a-f]{32})")


class ResponsesRequest(ApiRequest):
    dialect = Dialect(
        "/responses", b'"response', [re.compile(rb'"type"\s*:\s*"response\.(completed|incomplete|failed)"')]
    )
    text_part = "input_text"

    def __init__(self, body: Json, chains: Store, caller: str, reserve: Callable[[int], None]) -> None:
        """Raises `HttpError`. `reserve` hears what the stored items will cost, and may wait or refuse."""
        self._reserve = reserve
        self._chains = chains
        self._caller = caller
        self._referenced: set[str] = set()
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        items = [self._as_plain(item) for item in check_messages(items, "input")] if items else []
        self._upstreams_id = body.get("previous_response_id")
        if not isinstance(self._upstreams_id, str | None):
            raise bad_request("previous_response_id must be a string.")
        if chain := self._chain_of(self._upstreams_id, "chain"):
            self._upstreams_id, items = chain["upstream"], chain["opening"] + chain["turns"] + items
        super().__init__(body, items)
        self._opening_length = len(chain["opening"]) if chain else self._position or 0
        self.instructions = text if isinstance(text := body.get("instructions"), str) else ""
        self.conversation = dig(body, "conversation", "id") or body.get("conversation")
        self.person = self.person or body.get("safety_identifier")

    def wants_json(self) -> bool:
        return dig(self.body, "text", "format", "type") not in (None, "text")

    def blank(self, without_private: Callable[[str], str]) -> None:
        """An agent may have got a private answer as its tool's output, or put one in its instructions."""
        super().blank(without_private)
        blank_fields([self.body], "instructions", without_private)
        blank_fields(self.messages, "output", without_private)

    def forwarded(self, forward: Forward) -> Json:
        body, items = dict(self.body), self.amended(forward)
        if items and items != [{"role": "user", "content": body.get("input")}]:
            body["input"] = items
        body.pop("previous_response_id", None)
        return body | ({"previous_response_id": self._upstreams_id} if self._upstreams_id else {})

    def error_event(self, error: Json) -> bytes:
        # The API has its fields at the top, and OpenAI's SDKs raise only on an "error" member.
        return _event(0, {**error, "type": "error", "error": error})

    def answer(self, text: str, usage: Usage) -> bytes:
        token = secrets.token_hex(16)
        if self.body.get("store") is not False:
            self._chains.put(digest(self._caller, token), self._chain_ending_in(text))
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": f"msg_frouter{token}", "status": "completed", **_said([part])}
        response = {
            "id": f"resp_frouter{token}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "previous_response_id": self.body.get("previous_response_id"),
            "output": [item],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.total_tokens,
            },
        }
        if not self.is_streamed:
            return encode(response)
        events = ({"type": f"response.{kind}", **fields} for kind, fields in _steps(response, item, part))
        return b"".join(_event(number, event) for number, event in enumerate(events))

    def _lines_before(self) -> Iterator[Line]:
        """The upstream's id stands for its answer, so that a yes to that is not taken for a yes to ours."""
        yield from super()._lines_before()
        if self._upstreams_id:
            yield "assistant", self._upstreams_id

    def _chain_ending_in(self, reply: str) -> Json:
        """Its parts are JSON as text, so that reading one can be metered like reading a body."""
        stored = {"reply": dump(_said(clip(reply, MAX_CHAIN_BYTES)))}
        if self.is_large:  # Even measuring it would take too much memory.
            return stored
        opening, since = self.messages[: self._opening_length], self.messages[self._opening_length :]
        room = MAX_CHAIN_BYTES - len(encode([self._upstreams_id, opening]))
        turns = newest([*since, _said(reply)], MAX_CHAIN_ITEMS, room)
        turns = list(itertools.dropwhile(lambda item: item.get("role") != "user", turns))
        whole = {"upstream": self._upstreams_id, "opening": opening, "turns": turns}
        return stored | ({"chain": dump(whole)} if turns else {})

    def _chain_of(self, given: object, needed: str) -> Any:
        """None for an id that is not ours."""
        if not (ours := isinstance(given, str) and _OUR_ID.fullmatch(given)):
            return None
        if not (raw := bytearray(utf8(dig(self._chains.get(digest(self._caller, ours[1])), needed) or ""))):
            cause = f"{given} was not stored, was too large to store, or has been forgotten."
            raise HttpError(400, "previous_response_not_found", f"{cause} Send the conversation as input.")
        return read_body(raw, lambda cost, _: self._reserve(cost))

    def _as_plain(self, item: Json) -> Json:
        """An answer of ours that the client resends, without its id."""
        if not (isinstance(name := item.get("id"), str) and _OUR_ID.fullmatch(name)):
            return item
        if item.get("type") != "item_reference":
            return _said(text_of(item))
        if name in self._referenced:  # Or a small body could have us read and hold one answer without end.
            raise bad_request(f"The input refers to {name} twice. Send each item once.")
        self._referenced.add(name)
        return dict(self._chain_of(name, "reply"))


def _said(content: Any) -> Json:
    return {"role": "assistant", "content": content}


def _steps(response: Json, item: Json, part: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield "created", begun
    yield "in_progress", begun
    yield "output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}
    yield "content_part.added", place | {"part": part | {"text": ""}}
    yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
    yield "output_text.done", place | {"text": part["text"], "logprobs": []}
    yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": response}


def _event(number: int, event: Json) -> bytes:
    return b"event: %b\n" % event["type"].encode() + sse.event(event | {"sequence_number": number})
