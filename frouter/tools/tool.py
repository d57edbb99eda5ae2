"""What every source of tools (scripts, builtins, MCP servers, a library's caller) provides."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any, NamedTuple

from frouter.config.readers import json_object, words
from frouter.text import CUT_MARK, Json, as_text, clip, dig, dump, parse_or_none

MAX_OUTPUT_BYTES = 64 * 1024
_REASON_CHARS = 500
NAME_PATTERN = r"[A-Za-z0-9_-]{1,64}"  # What model APIs accept.


def no_parameters() -> Json:
    return {"type": "object", "properties": {}}


def reports_error(output: str) -> bool:
    if output.endswith(CUT_MARK):  # It is no longer JSON, so only an error that comes first can be seen.
        return bool(re.match(r'\{\s*"error"\s*:\s*(?!null|false|""|0|\[\]|\{\})\S', output))
    return bool(dig(parse_or_none(output), "error"))


class Result(NamedTuple):
    text: str
    """JSON, or plain text."""
    ok: bool = True
    in_doubt: bool = False
    """It failed in a way that leaves open whether the action happened, so it must not be sent again."""
    is_silent: bool = False
    """The script printed nothing, so there is nothing for a model to put into words."""

    @classmethod
    def failure(cls, message: str, *, in_doubt: bool = False, **details: Any) -> "Result":
        return cls(dump({"error": message, **details}), ok=False, in_doubt=in_doubt)

    @classmethod
    def stopped(cls, *, begun: bool, **details: Any) -> "Result":
        what = "Cut short" if begun else "Not run"
        return cls.failure(f"{what} because frouter is stopping.", in_doubt=begun, **details)

    @property
    def value(self) -> Any:
        """The parsed output, or the text itself when it is not JSON."""
        parsed = parse_or_none(self.text)
        return self.text if parsed is None else parsed

    @property
    def reason(self) -> str:
        """Why it failed, for a person."""
        parts = (dig(self.value, "error"), dig(self.value, "stderr"))
        return clip(" ".join(as_text(part) for part in parts if part) or self.text, _REASON_CHARS)


class Phrase(NamedTuple):
    say: Annotated[str, words]
    arguments: Annotated[Mapping[str, Any], json_object] = {}
    """Fixed arguments, beside those that the slots fill."""


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json
    run: Callable[[Json, float, str], Result]
    """Takes valid arguments, a limit in seconds and the name of the caller's key, or "". It never raises."""
    phrases: tuple[Phrase, ...] = ()
    reply: str | None = None
    confirm: bool | str = False
    """A string is the question, as a template."""
    private: bool = False
    """Its arguments, results and replies stay on the box."""
    timeout_s: float | None = None
    queue: AbstractContextManager[Any] = nullcontext()
    """Held around `run`, in its thread. A script waits here for a slot, and without one `run` fails."""
    origin: str = ""
    """Where it was declared, for error messages."""

    @property
    def spec(self) -> Json:
        """All that a model sees of it."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}
