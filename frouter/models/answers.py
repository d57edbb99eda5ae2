"""What a model said, in one shape, whichever way its server spells it."""

import math
import re
import secrets
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from frouter.text import Json, dig, dump, parse_or_none

_ID_LENGTH = 9  # Mistral takes nothing but nine letters or digits.
_CUT_SHORT = ("length", "model_length", "error", "abort", "content_filter", "insufficient_system_resource")
_STANDARD_FIELDS = ("role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio")
_PORTABLE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "name")
_WRAPPED_CALL = re.compile(
    r"(?:<[\w|]+>|\[TOOL_\w+]|```(?:json)?)?(.*?)(?:</\w+>|\[END_\w+]|```)?", re.DOTALL
)
_CALL_MARKUP = re.compile(
    r"<[|｜]|[|｜]>|</?(\w+[:_])?(tool|function|invoke|arg_key)|\[TOOL_|to=functions\.|default_api|```tool"
    r'|\bcall:[\w-]+\{|(^|\[)[\w.-]+\((\w+=|\))|"name":\s*"[\w-]+",\s*"(arguments|parameters)"'
)


class Call:
    """Equal to another with the same name and arguments."""

    def __init__(
        self, name: str, arguments: Json | None, id: str = "", provider_fields: Mapping[str, Any] = {}
    ) -> None:
        self.name = name
        self.arguments = arguments
        """None when the model wrote something other than a whole JSON object."""
        self.id = id or secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        self.provider_fields = provider_fields

    def with_arguments(self, arguments: Json | None) -> "Call":
        return Call(self.name, arguments, self.id, self.provider_fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.name, self.arguments) == (other.name, other.arguments)

    def __repr__(self) -> str:
        return f"{self.name}({'...' if self.arguments is None else dump(self.arguments)})"

    def wire(self) -> Json:
        # Broken arguments are never replayed: some servers refuse the whole request over them.
        function = {"name": self.name, "arguments": dump(self.arguments or {})}
        return {**self.provider_fields, "id": self.id, "type": "function", "function": function}


class Usage(NamedTuple):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    known: bool = True
    """False when a server left its counts out, so that these are too low."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: Any) -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.known and other.known,
        )


class Token(NamedTuple):
    text: str
    probability: float | None
    rivals: tuple["Token", ...] = ()
    """What else the model weighed for this place."""


class Completion(NamedTuple):
    text: str = ""
    """Without any thinking."""
    calls: tuple[Call, ...] = ()
    usage: Usage = Usage()
    tokens: tuple[Token, ...] = ()
    cut_short: bool = False
    before_repeating: tuple[Call, ...] = ()
    """If it was cut short while it wrote a call over and over: the calls up to the first repeat."""
    thought: bool = False
    provider_fields: Mapping[str, Any] = {}

    def wire(self) -> Json:
        message = {**self.provider_fields, "role": "assistant", "content": self.text}
        if self.calls:
            message |= {"content": self.text or None, "tool_calls": [call.wire() for call in self.calls]}
        return message


def read_completion(body: Any, tool_names: Container[str]) -> Completion:
    """Raises ValueError when `body` is not a chat completion."""
    choice = dig(body, "choices", 0)
    message = dig(choice, "message")
    if not isinstance(message, dict):
        raise ValueError("it has no choices[0].message")
    content = content_text(message.get("content"))
    text = without_thinking(content)
    cut_short = choice.get("finish_reason") in _CUT_SHORT
    calls = list(map(_read_call, as_list(message.get("tool_calls"))))
    repeat = next((n for n, call in enumerate(calls) if call in calls[:n]), 0) if cut_short else 0
    if not calls and not cut_short and (salvaged := _call_in_text(text)) and salvaged.name in tool_names:
        calls, text = [salvaged], ""
    # An empty one goes back too: a server that wants its reasoning echoed checks for the key.
    fields = {k: v for k, v in message.items() if k not in _STANDARD_FIELDS and v is not None}
    return Completion(
        text=text,
        calls=tuple(call.with_arguments(None) if cut_short else call for call in calls),
        usage=_read_usage(body.get("usage")),
        tokens=_read_tokens(dig(choice, "logprobs", "content")),
        cut_short=cut_short,
        before_repeating=tuple(calls[:repeat]),
        thought="think>" in content or any(v for k, v in fields.items() if k.startswith("reasoning")),
        provider_fields=fields,
    )


def portable(message: Json) -> Json:
    """Without the fields that only the provider that made them may see."""
    plain = {name: message[name] for name in _PORTABLE_FIELDS if name in message}
    if "tool_calls" in plain:
        plain["tool_calls"] = [
            {name: call[name] for name in ("id", "type", "function")} for call in plain["tool_calls"]
        ]
    return plain


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def content_text(content: Any, joint: str = "") -> str:
    if isinstance(content, str):
        return content
    texts = (part.get("text") for part in as_list(content) if dig(part, "type") == "text")
    return joint.join(text for text in texts if isinstance(text, str))


def without_thinking(content: str) -> str:
    """Some servers leave out the opening tag, and a cut answer has no closing one."""
    return content.rpartition("</think>")[2].partition("<think>")[0].strip()


def holds_call_markup(text: str) -> bool:
    return bool(_CALL_MARKUP.search(text))


def _read_call(call: Any) -> Call:
    name, given_id = dig(call, "function", "name"), dig(call, "id")
    fields = call if isinstance(call, dict) else {}
    return Call(
        name=name if isinstance(name, str) and name else "unnamed",
        arguments=_read_arguments(dig(call, "function", "arguments")),
        id=given_id if isinstance(given_id, str) else "",
        provider_fields={k: v for k, v in fields.items() if k not in ("id", "type", "function", "index")},
    )


def _read_arguments(arguments: Any) -> Json | None:
    if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
        return {}
    parsed = parse_or_none(arguments) if isinstance(arguments, str) else arguments
    return parsed if isinstance(parsed, dict) else None


def _call_in_text(text: str) -> Call | None:
    wrapped = _WRAPPED_CALL.fullmatch(text)
    written = parse_or_none(wrapped[1].strip()) if wrapped else None
    written = written[0] if isinstance(written, list) and len(written) == 1 else written
    written = dig(written, "function") or written
    name = dig(written, "name")
    if not (written and isinstance(name, str)) or set(written) - {"type", "name"} not in (
        {"arguments"},
        {"parameters"},
    ):
        return None
    arguments = _read_arguments(written.get("arguments", written.get("parameters")))
    return None if arguments is None else Call(name, arguments)


def _read_usage(usage: Any) -> Usage:
    counts = dig(usage, "prompt_tokens"), dig(usage, "completion_tokens")
    return Usage(*counts) if all(type(count) is int for count in counts) else Usage(known=False)


def _read_tokens(entries: Any) -> tuple[Token, ...]:
    return tuple(
        Token(entry["token"], _read_probability(entry), _read_tokens(entry.get("top_logprobs")))
        for entry in as_list(entries)
        if isinstance(dig(entry, "token"), str) and type(entry.get("logprob")) in (int, float)
    )


def _read_probability(entry: Json) -> float | None:
    is_drafted = entry["logprob"] == 0 and entry.get("top_logprobs") == []  # llama.cpp does not weigh those.
    return None if is_drafted else math.exp(max(-100, min(entry["logprob"], 0)))
