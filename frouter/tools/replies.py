"""A tool's `reply` and its `confirm` question, worded without a model and fit to be spoken."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, Protocol

from frouter.config.userfiles import ConfigError
from frouter.text import Json, as_text, dig, dump, member, parse_or_none, printable
from frouter.tools.tool import Result, Tool

_BRACES = re.compile(r"\{\{|\}\}|\{(?P<field>[^{}|]*)(?:\|(?P<true>[^{}|]*)\|(?P<false>[^{}|]*))?\}|[{}]")
_NAMES_A_SWITCH = re.compile(r"(?:\b|_)(?:on|state|status|power|enabled)$")


class Wording(Protocol):
    """What `Language` provides."""

    def say(self, key: str, like: str = "", **values: object) -> str: ...


def check_template(tool: Tool) -> None:
    declared = list(tool.parameters.get("properties", {}))
    for key, template, names in [
        ("reply", tool.reply, [*declared, "result"]),
        ("confirm", tool.confirm, declared),
    ]:
        for braces in _BRACES.finditer(template if isinstance(template, str) else ""):
            if problem := _problem(braces, names):
                raise ConfigError(f"{tool.origin}: the {key} {template!r} {problem}")


def reply_for(tool: Tool, arguments: Json, result: Result, language: Wording) -> str | None:
    """None when the wording is left to a model."""
    if not result.ok:
        return None
    own_reply = dig(result.value, "reply")
    if isinstance(own_reply, str) and own_reply.strip():
        return own_reply
    return _fill(tool.reply or "", tool, arguments | {"result": _output(result)}, language)


def question_for(calls: Sequence[tuple[Tool, Json]], language: Wording, like: str) -> str:
    """It names every call, and ends in a question mark: only that reopens a voice client's microphone."""
    questions, unworded = [], []
    for tool, arguments in calls:
        if isinstance(tool.confirm, str) and (own := _fill(tool.confirm, tool, arguments, language)):
            own = printable(own.strip())
            questions.append(own if own.endswith(("?", "？")) else own.removesuffix(".") + "?")
        else:
            unworded.append(in_words(tool, arguments))
    if unworded:
        questions.append(language.say("confirm", like, calls=f" {language.say('and', like)} ".join(unworded)))
    return " ".join(questions)


def in_words(tool: Tool, arguments: Json) -> str:
    """Free text is quoted, so that it cannot pass for another argument or call."""
    listed = _listed(tool.parameters)
    values = ", ".join(
        f"{_spaced(name)}: {_spaced(value) if isinstance(value, str) and value in listed else dump(value)}"
        for name, value in arguments.items()
    )
    return printable(_spaced(tool.name) + (f" ({values})" if values else ""))


def _problem(braces: re.Match[str], names: list[str]) -> str | None:
    if braces[0] in ("{", "}"):
        return f"has a lone {braces[0]}; pair it, or write {braces[0] * 2} for the brace itself"
    if braces["field"] is None or braces["field"] in names:
        return None
    name, *path = braces["field"].split(".")
    if name not in names:
        remedy = "use one of " + ", ".join(f"{{{known}}}" for known in names) if names else "remove it"
        return f"has {braces[0]!r}, which is not a parameter; {remedy}"
    return None if all(path) else f"has an empty step in {braces[0]!r}; write it as {{{name}.field}}"


def _fill(template: str, tool: Tool, values: Json, language: Wording) -> str | None:
    """None when a value is missing. "on" and the like are in the template's own language."""
    declared = tool.parameters.get("properties", {})

    def say(key: str) -> str:
        return language.say(key, _BRACES.sub(" ", template))

    def spoken(value: Any, field: str) -> str:
        if isinstance(value, list) and all(isinstance(item, str | int | float) for item in value):
            return ", ".join(spoken(item, field) for item in value)
        if isinstance(value, bool) and (not field.startswith("result") or _NAMES_A_SWITCH.search(field)):
            return say("true" if value else "false")
        if isinstance(value, bool):
            return say("yes" if value else "no")
        if isinstance(value, float):
            return dump(value).removesuffix(".0").replace(".", say("decimal_mark"))
        text = as_text(value)
        return _spaced(text) if "_" in text and text in _listed(tool.parameters) else text

    def replace(braces: re.Match[str]) -> str:
        if (field := braces["field"]) is None:
            return braces[0][0]
        name, *path = [field] if field in declared else field.split(".")
        value = reduce(member, path, values.get(name, dig(declared, name, "default")))
        if value is None or (braces["true"] is not None and not isinstance(value, bool)):
            raise LookupError
        return spoken(value, field) if braces["true"] is None else braces["true" if value else "false"]

    try:
        filled = _BRACES.sub(replace, template)
    except (LookupError, RecursionError):
        return None
    return filled if filled.strip() else None


def _output(result: Result) -> Any:
    if result.is_silent:
        return None
    parsed, text = parse_or_none(result.text), result.text.strip()
    if isinstance(parsed, dict | list | str):
        return parsed
    return None if text in ("", "null") else text  # As printed: version 3.10 is not the number 3.1.


def _listed(schema: Any) -> list[Any]:
    """The values of all its enums. They are names, where other text may be a path or a password."""
    if isinstance(schema, dict):
        own = schema.get("enum")
        return (own if isinstance(own, list) else []) + _listed(list(schema.values()))
    return [value for part in schema for value in _listed(part)] if isinstance(schema, list) else []


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[^_])_+(?=[^_])", " ", name)
