"""functions.jsonl: one tool a line."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from frouter.config import readers
from frouter.config.readers import Invalid, block, boolean, json_object, optional, words
from frouter.config.userfiles import ConfigError, read_json_lines
from frouter.text import Json
from frouter.tools.schema_syntax import schema_problem
from frouter.tools.tool import NAME_PATTERN, Phrase, Tool


def _phrase(value: Any, key: str) -> Phrase:
    return block(Phrase)(value, key) if isinstance(value, dict) else Phrase(words(value, key))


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


class Declaration(NamedTuple):
    name: Annotated[str, readers.matching(NAME_PATTERN, "1 to 64 letters, digits, _ or -")]
    description: Annotated[str | None, optional(readers.string)] = None
    parameters: Annotated[Json | None, optional(_parameters)] = None
    phrases: Annotated[tuple[Phrase, ...] | None, readers.list_of(_phrase)] = None
    reply: Annotated[str | None, optional(words)] = None
    confirm: Annotated[bool | str | None, _confirm] = None
    private: Annotated[bool | None, boolean] = None
    timeout_s: Annotated[float | None, readers.seconds] = None
    origin: str = ""

    def applied_to(self, tool: Tool) -> Tool:
        given: Json = {name: value for name, value in self._asdict().items() if value is not None}
        return tool._replace(**given)


def read_declarations(path: Path) -> dict[str, Declaration]:
    read = block(Declaration)
    declared: dict[str, Declaration] = {}
    for place, line in read_json_lines(path):
        try:
            declaration = read(_unwrap(json_object(line, "")), "")._replace(origin=place)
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
