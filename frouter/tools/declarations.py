"""functions.jsonl: one tool a line."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from frouter.config import readers
from frouter.config.readers import Invalid, block, boolean, json_object, optional, setting, words
from frouter.config.userfiles import ConfigError, read_json_lines
from frouter.text import Json
from frouter.tools.schema import schema_problem
from frouter.tools.tool import NAME_PATTERN, Phrase, Tool


@dataclass(frozen=True, eq=False, repr=False)
class _PhraseWithArguments:
    say: str = setting(words)
    arguments: Json = setting(json_object, {})


def _phrase(value: Any, key: str) -> Phrase:
    if isinstance(value, dict):
        return Phrase(**vars(block(_PhraseWithArguments)(value, key)))
    return Phrase(words(value, key))


def _confirm(value: Any, key: str) -> bool | str:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str) or value.strip().lower() in ("", "true", "false", "yes", "no"):
        raise Invalid(key, "must be true or false, without quotes, or the question to ask")
    return words(value, key)


def _parameters(value: Any, key: str) -> Json:
    schema = {"type": "object", **json_object(value, key)}
    if problem := schema_problem(schema):
        raise Invalid(key, f"cannot be used: {problem}")
    return schema


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    name: str = setting(readers.matching(NAME_PATTERN, "1 to 64 letters, digits, _ or -"))
    description: str | None = setting(optional(readers.string), None)
    parameters: Json | None = setting(optional(_parameters), None)
    phrases: tuple[Phrase, ...] | None = setting(readers.list_of(_phrase), None)
    reply: str | None = setting(optional(words), None)
    confirm: bool | str | None = setting(_confirm, None)
    private: bool | None = setting(boolean, None)
    timeout_s: float | None = setting(readers.seconds, None)
    origin: str = field(default="")

    def applied_to(self, tool: Tool) -> Tool:
        given: Json = {name: value for name, value in vars(self).items() if value is not None}
        return tool._replace(**given)


def read_declarations(path: Path) -> dict[str, Declaration]:
    read = block(Declaration)
    declared: dict[str, Declaration] = {}
    for place, line in read_json_lines(path):
        try:
            declaration = replace(read(_unwrap(json_object(line, "")), ""), origin=place)
        except Invalid as error:
            raise ConfigError(f"{place}: {error}") from None
        if declaration.name in declared:
            raise ConfigError(f"{place}: {declaration.name!r} is declared twice; rename or remove one")
        declared[declaration.name] = declaration
    return declared


def _unwrap(line: Json) -> Json:
    """OpenAI's form has the definition under "function". Our own keys may stand on either level."""
    inner = json_object(line.get("function", {}), "function")
    if both := sorted(readers.without_comments(line).keys() & inner.keys()):
        raise Invalid(both[0], 'is both inside and outside "function"; keep one')
    return {
        name: value for name, value in {**line, **inner}.items() if name not in ("type", "function", "strict")
    }
