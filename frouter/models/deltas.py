"""Putting a streamed answer together into the body that an unstreamed one would have had."""

from typing import Any

from frouter.models.answers import as_list, content_text
from frouter.text import Json, dig, parse_or_none


class Assembly:
    def __init__(self) -> None:
        self.text = ""
        self.calls: list[Json] = []
        self.finish_reason: Any = None
        self._fields: Json = {}
        self._logprobs: list[Any] = []
        self._usage: Any = None

    def add(self, chunk: Any) -> None:
        choice = dig(chunk, "choices", 0)
        self._usage = dig(chunk, "usage") or self._usage
        self.finish_reason = dig(choice, "finish_reason") or self.finish_reason
        self._logprobs += as_list(dig(choice, "logprobs", "content"))
        delta = dig(choice, "delta")
        for name, value in delta.items() if isinstance(delta, dict) else ():
            if name == "content":
                self.text += content_text(value)
            elif name == "tool_calls":
                for piece in as_list(value):
                    self._add_to_call(piece)
            elif name != "role":
                _extend(self._fields, name, value)

    def body(self) -> Json:
        message = {**self._fields, "content": self.text, "tool_calls": self.calls}
        choice = {
            "message": message,
            "finish_reason": self.finish_reason,
            "logprobs": {"content": self._logprobs},
        }
        return {"choices": [choice], "usage": self._usage}

    def _add_to_call(self, piece: Any) -> None:
        if not isinstance(piece, dict):
            return
        # Some servers give every call index 0, and some give none.
        index = piece.get("index")
        call = next((known for known in reversed(self.calls) if index in (None, known.get("index"))), None)
        if call is None or _starts_another(piece, call):
            self.calls.append(call := {"function": {}})
        call.update(
            {name: value for name, value in piece.items() if name != "function" and value not in (None, "")}
        )
        if name := dig(piece, "function", "name"):
            call["function"]["name"] = name
        _extend(call["function"], "arguments", dig(piece, "function", "arguments"))


def _starts_another(piece: Json, call: Json) -> bool:
    name, earlier = dig(piece, "function", "name"), call["function"]
    if not name or "name" not in earlier:
        return False
    if name != earlier["name"]:
        return True
    if piece.get("id") and call.get("id"):
        return bool(piece["id"] != call["id"])
    arguments = earlier.get("arguments")
    whole = isinstance(parse_or_none(arguments) if isinstance(arguments, str) else arguments, dict)
    return whole and bool(dig(piece, "function", "arguments"))


def _extend(fields: Json, name: str, more: Any) -> None:
    if isinstance(more, (str, list)) and type(fields.get(name)) is type(more):
        fields[name] += more
    elif more is not None and (more != "" or name not in fields):
        fields[name] = more
