"""The part of JSON Schema that is enforced, and what is wrong with a schema that strays from it."""

import math
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from frouter.config.readers import closest
from frouter.text import Json, member, printable
from frouter.tools.patterns import pattern_problem

Test = Callable[[Any], bool]


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is(*kinds: type) -> Test:
    return lambda value: isinstance(value, kinds)


def _list_of(test: Test, least: int = 1) -> Test:
    return lambda value: isinstance(value, list) and len(value) >= least and all(map(test, value))


def _is_type_name(value: Any) -> bool:
    return isinstance(value, str) and value in TYPES


TYPES: Mapping[str, Test] = {
    "string": _is(str),
    "integer": lambda value: type(value) is int,
    "number": is_number,
    "boolean": _is(bool),
    "array": _is(list),
    "object": _is(dict),
    "null": _is(type(None)),
}

_is_schema = _is(dict, bool)
_NUMBER = (is_number, "a number")
_COUNT = (lambda value: is_number(value) and value >= 0 and value % 1 == 0, "a whole number, 0 or more")
_SCHEMA = (_is_schema, 'one schema, such as {"type": "string"}')
_SCHEMAS = (_list_of(_is_schema), "a list of one or more schemas")

_KEYWORDS: Mapping[str, tuple[Test, str]] = {
    "type": (
        lambda value: _is_type_name(value) or _list_of(_is_type_name)(value),
        f"one of {', '.join(TYPES)}, or a list of them",
    ),
    "enum": (_list_of(lambda _: True), "a list of one or more values"),
    "const": (lambda _: True, "a value"),
    "multipleOf": (lambda value: is_number(value) and value > 0, "a number above 0"),
    "pattern": (_is(str), "a regular expression in a string"),
    "uniqueItems": (_is(bool), "true or false"),
    "properties": (_is(dict), "an object with a schema for each name"),
    "required": (_list_of(_is(str), least=0), 'a list of names, beside "properties"'),
    "$ref": (_is(str), 'a string such as "#/$defs/Name"'),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _NUMBER),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _COUNT),
    **dict.fromkeys(("minProperties", "maxProperties"), _COUNT),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames", "not"), _SCHEMA),
    **dict.fromkeys(("prefixItems", "allOf", "anyOf", "oneOf"), _SCHEMAS),
}
_NOT_ENFORCED = frozenset(
    {"if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "patternProperties"}
    | {"contains", "minContains", "maxContains", "additionalItems", "unevaluatedItems"}
    | {"unevaluatedProperties", "$dynamicRef", "$recursiveRef"}
)
_ANNOTATIONS = frozenset({"description", "title", "default", "format", "examples", "$defs", "$schema"})
_MISNOMERS: Mapping[str, str] = {"min": "minimum", "max": "maximum", "regex": "pattern"}


def type_names(schema: Json) -> list[str]:
    names = schema.get("type", [])
    return [names] if isinstance(names, str) else list(names)


def resolve(reference: str, root: Json) -> Any:
    """What a `$ref` points to inside the root schema, or None."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        target = member(target, step.replace("~1", "/").replace("~0", "~"))
    return target


def schema_problem(schema: Any) -> str | None:
    """Why a tool cannot have these `parameters`, and the remedy."""
    if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", ["object"]):
        return 'parameters must describe an object; write {"type": "object", "properties": {...}}'
    waiting: list[tuple[Any, str]] = [(schema, "parameters")]
    seen: set[int] = set()

    def visit(rules: Any, place: str, trail: tuple[int, ...] = ()) -> None:
        """The trail is the schemas that apply to the same value: a loop among those never ends."""
        if not _is_schema(rules):
            raise ValueError(f"{place} must be {_SCHEMA[1]}")
        if id(rules) in trail:
            raise ValueError(f"{place} is defined only by itself; remove the $ref that leads back to it")
        if isinstance(rules, bool) or id(rules) in seen:
            return
        seen.add(id(rules))
        for keyword, value in rules.items():
            _check_keyword(keyword, value, f"{place}.{keyword}")
            for part, where in _parts(keyword, value, f"{place}.{keyword}", schema):
                if keyword in ("$ref", "not", "allOf", "anyOf", "oneOf"):
                    visit(part, where, (*trail, id(rules)))
                else:
                    waiting.append((part, where))

    try:
        while waiting:
            visit(*waiting.pop())
    except ValueError as problem:
        return printable(str(problem))
    except RecursionError:
        return "parameters is nested too deeply; flatten it"
    return None


def _parts(keyword: str, value: Any, place: str, root: Json) -> list[tuple[Any, str]]:
    """The schemas under a keyword, each with its place."""
    if keyword == "$ref":
        if (target := resolve(value, root)) is None:
            raise ValueError(f'{place} finds nothing at {value}; define it here, as "#/$defs/Name"')
        return [(target, value)]
    if keyword == "properties":
        return [(part, f"{place}.{name}") for name, part in value.items()]
    if _KEYWORDS.get(keyword) is _SCHEMAS:
        return [(part, f"{place}[{index}]") for index, part in enumerate(value)]
    return [(value, place)] if _KEYWORDS.get(keyword) is _SCHEMA else []


def _check_keyword(keyword: str, value: Any, place: str) -> None:
    if keyword in _KEYWORDS:
        is_valid, wanted = _KEYWORDS[keyword]
        if not is_valid(value):
            raise ValueError(f"{place} must be {wanted}")
        if keyword == "pattern" and (problem := pattern_problem(value)):
            raise ValueError(
                f"{place} is not a regular expression that frouter reads ({problem}); rewrite it"
            )
    elif keyword in _NOT_ENFORCED:
        raise ValueError(f"{place} would not be enforced; remove it, and have the tool check that itself")
    elif keyword in _ANNOTATIONS or keyword.startswith(("x-", "_")):
        return
    elif meant := _MISNOMERS.get(keyword) or closest(keyword, _KEYWORDS, 0.84):  # Else it is an annotation.
        raise ValueError(f'{place} is no keyword and would not be enforced; write "{meant}"')
