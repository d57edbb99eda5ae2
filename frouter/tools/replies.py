"""A tool's `reply`: the answer to a call, worded without a model."""

import re
from functools import reduce
from typing import Any

from frouter.config.userfiles import ConfigError
from frouter.text import Json, as_text, dig, member, parse_or_none
from frouter.tools.tool import Result, Tool

_BRACES = re.compile(r"\{\{|\}\}|\{(?P<field>[^{}]*)\}|[{}]")


def check_template(tool: Tool) -> None:
    for braces in _BRACES.finditer(tool.reply or ""):
        if problem := _problem(braces, tool.parameters.get("properties", {})):
            raise ConfigError(f"{tool.origin}: the reply {tool.reply!r} {problem}")


def reply_for(tool: Tool, arguments: Json, result: Result) -> str | None:
    """None when the wording is left to a model."""
    if not result.ok:
        return None
    own_reply = dig(result.value, "reply")
    if isinstance(own_reply, str) and own_reply.strip():
        return own_reply

    def fill(braces: re.Match[str]) -> str:
        if braces["field"] is None:
            return braces[0][0]
        value = _look_up(braces["field"], tool, arguments, result)
        if value is None:
            raise LookupError
        return _worded(value)

    try:
        reply = _BRACES.sub(fill, tool.reply or "")
    except (LookupError, RecursionError):
        return None
    return reply if reply.strip() else None


def _problem(braces: re.Match[str], declared: Json) -> str | None:
    if braces[0] in ("{", "}"):
        return f"has a lone {braces[0]}; pair it, or write {braces[0] * 2} for the brace itself"
    if braces["field"] is None:
        return None
    name, *path = _path(braces["field"], declared)
    if name != "result" and name not in declared:
        known = ", ".join(f"{{{known}}}" for known in [*declared, "result", "result.field"])
        return f"has {braces[0]!r}, which is not a parameter; use one of {known}"
    if not all(path):
        return f"has an empty step in {braces[0]!r}; write it as {{result.field}}"
    return None


def _path(field: str, declared: Json) -> list[str]:
    return [field] if field in declared else field.split(".")


def _look_up(field: str, tool: Tool, arguments: Json, result: Result) -> Any:
    declared = tool.parameters.get("properties", {})
    name, *path = _path(field, declared)
    value = _output(result) if name == "result" else arguments.get(name, dig(declared, name, "default"))
    return reduce(member, path, value)


def _output(result: Result) -> Any:
    parsed, text = parse_or_none(result.text), result.text.strip()
    if isinstance(parsed, dict | list | str):
        return parsed
    return None if text in ("", "null") else text  # As printed: version 3.10 is not the number 3.1.


def _worded(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str | int | float) for item in value):
        return ", ".join(map(_worded, value))
    return as_text(value)
