"""Asking a model for one completion."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

from frouter.config import Model
from frouter.config.keys import Keys, keys_of_model
from frouter.models.answers import Completion, read_completion
from frouter.models.deltas import Assembly
from frouter.models.endpoint import complaint_in, connect
from frouter.net import sse
from frouter.net.transport import Response, TransportError
from frouter.net.watch import Watch
from frouter.text import Json, clip, dig, encode, parse_or_none

MAX_ANSWER_BYTES = 4 * 2**20
_COMPLAINT_CHARS = 2000
# llama.cpp, Ollama and OpenAI, on a call that is broken or cut short. Groq has a code for it.
_UNPARSED_CALL = re.compile(
    "Failed to parse input at pos|output that does not match the expected|error parsing tool call"
    "|Could not finish the (message|tool call)"
)
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_LEAST_LIMIT = 16
_NOT_BY_GEMINI = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
# What a server wants done differently, and the words of the refusal by which it says so.
_QUIRKS = {
    "no stream options": "stream_options",
    "least limit": r"_tokens\b.{0,80}(minimum|>= ?16|at least 16)",
    "limit counts as context": "maximum context length",
    "signatures": "thought_signature",
    "reasoning": "reasoning_content.{0,80}(passed back|missing)",
}


class ModelError(Exception):
    """The model gave no usable completion."""

    def __init__(
        self, cause: str, complaint: str = "", *, status: int | None = None, timed_out: bool = False
    ) -> None:
        super().__init__(f"{cause}: {complaint}" if complaint else cause)
        self.cause = cause
        self.complaint = complaint
        """The server's own words, which may quote the conversation."""
        self.status = status
        """The HTTP status, or None when no whole answer came."""
        self.timed_out = timed_out


class BadGeneration(ModelError):
    """The server is fine, and could not parse what its model wrote."""


class Offer:
    """The tools that a model is shown, encoded once."""

    def __init__(self, specs: Sequence[Json] = ()) -> None:
        self.names = frozenset(spec["function"]["name"] for spec in specs)
        self.member = b',"tools":' + encode(specs) if specs else b""


class ModelClient:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._transport = connect(model)
        self._keys = Keys(keys_of_model(model))
        self._quirks: frozenset[str] = frozenset()

    def complete(
        self,
        messages: Sequence[Json],
        offer: Offer,
        parameters: Json,
        watch: Watch,
        enough: Callable[[Assembly], bool] | None = None,
    ) -> Completion:
        """With `enough`, the answer is streamed, and dropped once that says so."""
        quirks = self._quirks
        merged = self._merge(parameters | {"stream": True} if enough else parameters, offer, quirks)
        sent = [_as_its_own(message, quirks) for message in messages]
        head = encode({"model": self._model.model, **merged, "messages": sent})
        try:
            with self._transport.send([head[:-1], offer.member, b"}"], watch) as response:
                return read_completion(_read_body(response, enough), offer.names)
        except ModelError as error:
            found = {quirk for quirk, sign in _QUIRKS.items() if re.search(sign, error.complaint)}
            if found <= quirks or isinstance(error, BadGeneration):
                complaint = clip(self._keys.redact(error.complaint), _COMPLAINT_CHARS)
                raise type(error)(error.cause, complaint, status=error.status) from None
            self._quirks |= found
            return self.complete(messages, offer, parameters, watch, enough)
        except TransportError as error:
            raise ModelError(str(error), timed_out=error.timed_out) from None
        except ValueError as error:
            raise ModelError(f"the answer is not a chat completion ({error})", status=200) from None

    def close(self) -> None:
        self._transport.close()

    def _merge(self, parameters: Json, offer: Offer, quirks: frozenset[str]) -> Json:
        extra = self._model.extra_body
        merged = {**parameters, **extra}
        limit = parameters.get("max_tokens", 0)
        if 0 < limit < _LEAST_LIMIT:  # A probe stays short, under the name that this server takes.
            names = [name for name in _TOKEN_LIMITS if merged.get(name)]
            names = names or [name for name in _TOKEN_LIMITS if name not in extra]
            merged |= dict.fromkeys(names, _LEAST_LIMIT if "least limit" in quirks else limit)
        elif limit > _LEAST_LIMIT and "limit counts as context" in quirks:
            merged["max_tokens"] = None
        if parameters.get("tool_choice") == "none" and merged["tool_choice"]:
            merged["tool_choice"] = "none"
        # Servers refuse these without what they refer to.
        if not merged.get("stream") or "no stream options" in quirks:
            merged["stream_options"] = None
        if not offer.names:
            merged["tool_choice"] = merged["parallel_tool_calls"] = None
        return {name: value for name, value in merged.items() if value is not None}


def _as_its_own(message: Json, quirks: frozenset[str]) -> Json:
    """Calls that somebody else proposed lack what a thinking model adds to its own."""
    if "signatures" in quirks and "tool_calls" in message:
        message = message | {"tool_calls": [_NOT_BY_GEMINI | call for call in message["tool_calls"]]}
    lacks_reasoning = "reasoning" in quirks and message["role"] == "assistant"
    return {"reasoning_content": ""} | message if lacks_reasoning else message


def _read_body(response: Response, enough: Callable[[Assembly], bool] | None) -> object:
    if response.status == 200 and response.is_event_stream:
        return _assemble(sse.read_events(response.chunks()), enough)
    raw = response.read(MAX_ANSWER_BYTES)
    body = parse_or_none(raw)
    complaint = complaint_in(body)
    if response.status == 200 and complaint is None:
        return body
    complaint = complaint or raw.decode(errors="replace").strip()
    raise _refusal(f"HTTP {response.status}", complaint, body, response.status)


def _refusal(cause: str, complaint: str, body: object, status: int) -> ModelError:
    is_unparsed = dig(body, "error", "code") == "tool_use_failed" or _UNPARSED_CALL.search(complaint)
    kind = BadGeneration if is_unparsed else ModelError
    return kind(cause, complaint, status=status)


def _assemble(events: Iterator[bytes], enough: Callable[[Assembly], bool] | None) -> Json:
    assembly, size, done = Assembly(), 0, False
    for data in events:
        size += len(data)
        if size > MAX_ANSWER_BYTES:
            raise ValueError(f"it is over {MAX_ANSWER_BYTES} bytes")
        if data == sse.DONE:
            done = True
            with contextlib.suppress(TransportError):
                next(events, None)  # Reading on to the end lets the connection be used again.
            break
        chunk = parse_or_none(data)
        if chunk is None:
            raise ValueError("an event is not JSON")
        if complaint := complaint_in(chunk):
            raise _refusal("an error in the stream", complaint, chunk, 200)
        assembly.add(chunk)
        if enough and enough(assembly) and not assembly.finish_reason:
            break
    if not (done or assembly.finish_reason):
        assembly.finish_reason = "length"
    return assembly.body()
