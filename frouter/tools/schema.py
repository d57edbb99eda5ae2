"""Holding a call's arguments to its tool's JSON Schema."""

import math
import operator
import time
from collections.abc import Hashable
from typing import Any
from unicodedata import normalize

from frouter.text import Json, clip, dump, parse_or_none
from frouter.tools.patterns import matches
from frouter.tools.schema_syntax import TYPES, is_number, resolve, type_names

MAX_CHECK_S = 2  # Definitions that refer to each other can multiply the alternatives without end.
_MESSAGE_CHARS = 500

_BOUNDS = (
    ("minimum", operator.ge, "is under the minimum of"),
    ("maximum", operator.le, "is over the maximum of"),
    ("exclusiveMinimum", operator.gt, "is not more than"),
    ("exclusiveMaximum", operator.lt, "is not less than"),
)
_SIZES = ((str, "Length", "characters"), (list, "Items", "items"), (dict, "Properties", "members"))


class BadArguments(ValueError):
    """Names the argument and what is wrong with it, for a model or a person to read."""


def conform(arguments: Json, schema: Json) -> Json:
    """A valid copy of the arguments, with the slips that have only one meaning put right."""
    if not isinstance(arguments, dict):
        raise BadArguments("the arguments must be an object")
    walk = _Walk(schema)
    try:
        repaired = walk.fit(arguments, schema, "", repair=True)
        # A repair made for one keyword may break another that had already passed.
        valid: Json = walk.fit(repaired, schema, "", repair=False)
    except (RecursionError, TimeoutError):  # Only here are they refusals, which `not` would take for a pass.
        raise BadArguments("the arguments are too long, or nested too deeply, to check in time") from None
    return valid


class _Walk:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._deadline = time.monotonic() + MAX_CHECK_S

    def fit(self, value: Any, schema: Json | bool, name: str, repair: bool) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        if schema is False:
            raise _bad(name, value, "must be left out")
        rules = {} if schema is True else schema
        value = _typed(value, type_names(rules), name, repair)
        if isinstance(value, dict):
            value = self._object(value, rules, name, repair)
        elif isinstance(value, list):
            first, others = rules.get("prefixItems", []), rules.get("items", True)
            value = [
                self.fit(item, first[index] if index < len(first) else others, f"{name}[{index}]", repair)
                for index, item in enumerate(value)
            ]
        value = self._combined(value, rules, name, repair)
        if "enum" in rules:
            value = _among(value, rules["enum"], name, repair)
        if "const" in rules:
            value = _among(value, [rules["const"]], name, repair)
        if fault := _size_fault(value, rules) or _fault(value, rules):
            raise _bad(name, value, fault)
        if "not" in rules and self._accepts(value, rules["not"]):
            raise _bad(name, value, f"must not fit {dump(rules['not'])}")
        return value

    def _object(self, value: Json, rules: Json, name: str, repair: bool) -> Json:
        declared, required = rules.get("properties", {}), rules.get("required", [])
        others = rules.get("additionalProperties", True)
        prefix = f"{name}." if name else ""
        members = {}
        for key, member in value.items():
            if key not in declared and others is False:
                raise _bad(name, key, f"is unknown; the names allowed are {dump(list(declared))}")
            is_blank = member is None and key in declared and key not in required
            if repair and is_blank and not self._accepts(None, declared[key]):
                continue
            self.fit(key, rules.get("propertyNames", True), f"a name in {name or 'the arguments'}", False)
            members[key] = self.fit(member, declared.get(key, others), prefix + key, repair)
        for key in required:
            if key not in members:
                raise BadArguments(clip(f"{prefix}{key} is required", _MESSAGE_CHARS))
        return members

    def _combined(self, value: Any, rules: Json, name: str, repair: bool) -> Any:
        if "$ref" in rules:
            value = self.fit(value, resolve(rules["$ref"], self._root), name, repair)
        for part in rules.get("allOf", []):
            value = self.fit(value, part, name, repair)
        for keyword in ("anyOf", "oneOf"):
            if keyword in rules:
                fits, refusals = self._try_each(value, rules[keyword], name, repair=False)
                if repair and not fits:
                    fits, refusals = self._try_each(value, rules[keyword], name, repair=True)
                if not fits:
                    raise BadArguments(clip("; or ".join(dict.fromkeys(refusals)), _MESSAGE_CHARS))
                if len(fits if keyword == "oneOf" else set(map(_identity, fits))) > 1:
                    raise _bad(name, value, f"must fit exactly one of {dump(rules[keyword])}")
                value = fits[0]
        return value

    def _try_each(self, value: Any, parts: list[Any], name: str, repair: bool) -> tuple[list[Any], list[str]]:
        fits, refusals = [], []
        for schema in parts:
            try:
                fits.append(self.fit(value, schema, name, repair))
            except BadArguments as refusal:
                refusals.append(str(refusal))
        return fits, refusals

    def _accepts(self, value: Any, schema: Json | bool) -> bool:
        return bool(self._try_each(value, [schema], "", repair=False)[0])


def _typed(value: Any, types: list[str], name: str, repair: bool) -> Any:
    if not types:
        return value
    for candidate in [value, _repaired(value)] if repair else [value]:
        if any(TYPES[wanted](candidate) for wanted in types):
            return candidate
        if "integer" in types and isinstance(candidate, float) and candidate.is_integer():
            return int(candidate)
    raise _bad(name, value, f"is not of type {' or '.join(types)}")


def _repaired(value: Any) -> Any:
    """The one other thing that a value can stand for: the JSON inside a string, or an integer's digits."""
    if isinstance(value, str):
        parsed = parse_or_none(value.lower() if value.lower() in ("true", "false") else value)
        return value if parsed is None else parsed
    return str(value) if TYPES["integer"](value) else value


def _among(value: Any, allowed: list[Any], name: str, repair: bool) -> Any:
    if _identity(value) in map(_identity, allowed):
        return value
    if repair and isinstance(value, str):
        said = normalize("NFC", value).casefold()
        alike = {
            word for word in allowed if isinstance(word, str) and normalize("NFC", word).casefold() == said
        }
        if len(alike) == 1:
            return alike.pop()
    if repair:
        return _among(_repaired(value), allowed, name, repair=False)
    raise _bad(name, value, f"is not one of {dump(allowed)}")


def _size_fault(value: Any, rules: Json) -> str | None:
    for kind, measure, units in _SIZES:
        if isinstance(value, kind) and len(value) < (least := rules.get(f"min{measure}", 0)):
            return f"has too few {units}; the minimum is {least}"
        if isinstance(value, kind) and len(value) > (most := rules.get(f"max{measure}", math.inf)):
            return f"has too many {units}; the maximum is {most}"
    return None


def _fault(value: Any, rules: Json) -> str | None:
    if isinstance(value, list) and rules.get("uniqueItems") and len(set(map(_identity, value))) < len(value):
        return "must not repeat an item"
    if isinstance(value, str) and "pattern" in rules:
        if (found := matches(rules["pattern"], value)) is None:
            raise TimeoutError
        return None if found else f"does not match the pattern {rules['pattern']}"
    if type(value) in (int, float):
        if not is_number(value):
            return "is not a finite number"
        for keyword, holds, wording in _BOUNDS:
            if keyword in rules and not holds(value, rules[keyword]):
                return f"{wording} {rules[keyword]}"
        if "multipleOf" in rules and not _is_multiple(value, rules["multipleOf"]):
            return f"is not a multiple of {rules['multipleOf']}"
    return None


def _identity(value: Any) -> Hashable:
    """Equal when JSON says so: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return (isinstance(value, bool), value)


def _bad(name: str, value: Any, fault: str) -> BadArguments:
    about = f"{clip(name, 100) or 'the arguments'}: {clip(dump(value), 80)}"
    return BadArguments(clip(f"{about} {fault}", _MESSAGE_CHARS))


def _is_multiple(value: float, step: float) -> bool:
    """Exactly, on the decimal digits as written: 0.3 is a multiple of 0.1."""

    def digits_and_exponent(number: float) -> tuple[int, int]:
        mantissa, _, exponent = str(number).partition("e")
        return int(mantissa.replace(".", "")), int(exponent or 0) - len(mantissa.partition(".")[2])

    (top, top_exponent), (bottom, bottom_exponent) = digits_and_exponent(value), digits_and_exponent(step)
    shift = top_exponent - bottom_exponent
    return bool(top * 10 ** max(0, shift) % (bottom * 10 ** max(0, -shift)) == 0)
