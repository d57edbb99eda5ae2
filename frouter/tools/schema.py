"""Holding a call's arguments to its tool's JSON Schema."""

import math
import operator
from collections.abc import Hashable
from typing import Any

from frouter.text import Json, clip, dump, parse_or_none
from frouter.tools.patterns import matches
from frouter.tools.schema_syntax import TYPES, is_number, resolve, schema_problem, type_names

__all__ = ["BadArguments", "conform", "schema_problem"]

MAX_ALTERNATIVES_TRIED = 50_000  # Definitions that refer to each other can multiply them without end.
MAX_MESSAGE_CHARS = 500

_BOUNDS = (
    ("minimum", operator.ge, "at least"),
    ("maximum", operator.le, "at most"),
    ("exclusiveMinimum", operator.gt, "more than"),
    ("exclusiveMaximum", operator.lt, "less than"),
)


class BadArguments(ValueError):
    """Names the argument and what is wanted, for a model to read."""


class _TooInvolved(Exception):
    """Not a BadArguments, which `not` would take for a pass."""


def conform(arguments: Json, schema: Json) -> Json:
    """A valid copy of the arguments, with the slips that have only one meaning put right."""
    if not isinstance(arguments, dict):
        raise _bad("", "must be an object")
    walk = _Walk(schema)
    try:
        repaired = walk.fit(arguments, schema, "", repair=True)
        # A repair made for one keyword may break another that had already passed.
        valid: Json = walk.fit(repaired, schema, "", repair=False)
    except (RecursionError, _TooInvolved):
        raise _bad("", "are nested too deeply to check") from None
    return valid


class _Walk:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._tried = 0
        self._matched: dict[tuple[str, str], bool] = {}

    def fit(self, value: Any, schema: Json | bool, name: str, repair: bool) -> Any:
        if schema is False:
            raise _bad(name, "must be left out")
        rules = {} if schema is True else schema
        value = _typed(value, type_names(rules), name, repair)
        if isinstance(value, dict):
            value = self._object(value, rules, name, repair)
        elif isinstance(value, list):
            value = self._array(value, rules, name, repair)
        value = self._combined(value, rules, name, repair)
        if "enum" in rules:
            value = _among(value, rules["enum"], name, repair)
        if "const" in rules:
            value = _among(value, [rules["const"]], name, repair)
        if isinstance(value, str):
            self._check_string(value, rules, name)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            _check_number(value, rules, name)
        if "not" in rules and self._accepts(value, rules["not"]):
            raise _bad(name, f"must not fit {dump(rules['not'])}")
        return value

    def _object(self, value: Json, rules: Json, name: str, repair: bool) -> Json:
        declared, required = rules.get("properties", {}), rules.get("required", [])
        others = rules.get("additionalProperties", True)
        prefix = f"{name}." if name else ""
        members = {}
        for key, member in value.items():
            if key not in declared and others is False:
                raise _bad(prefix + key, f"is unknown; the names allowed are {dump(list(declared))}")
            is_blank = member is None and key in declared and key not in required
            if repair and is_blank and not self._accepts(None, declared[key]):
                continue
            self.fit(key, rules.get("propertyNames", True), f"the name {prefix}{key}", repair=False)
            members[key] = self.fit(member, declared.get(key, others), prefix + key, repair)
        for key in required:
            if key not in members:
                raise _bad(prefix + key, "is required")
        _check_size(len(members), rules, "Properties", name, "members")
        return members

    def _array(self, value: list[Any], rules: Json, name: str, repair: bool) -> list[Any]:
        _check_size(len(value), rules, "Items", name, "items")
        first, others = rules.get("prefixItems", []), rules.get("items", True)
        items = [
            self.fit(item, first[index] if index < len(first) else others, f"{name}[{index}]", repair)
            for index, item in enumerate(value)
        ]
        if rules.get("uniqueItems") and len(set(map(_identity, items))) < len(items):
            raise _bad(name, "must not repeat an item")
        return items

    def _check_string(self, value: str, rules: Json, name: str) -> None:
        _check_size(len(value), rules, "Length", name, "characters")
        if "pattern" in rules:
            pair = (rules["pattern"], value)
            if pair not in self._matched:  # A match may cost a child process.
                self._matched[pair] = matches(*pair)
            if not self._matched[pair]:
                raise _bad(name, f"must match the pattern {rules['pattern']}")

    def _combined(self, value: Any, rules: Json, name: str, repair: bool) -> Any:
        if "$ref" in rules:
            value = self.fit(value, resolve(rules["$ref"], self._root), name, repair)
        for part in rules.get("allOf", []):
            value = self._attempt(value, part, name, repair)
        for keyword in ("anyOf", "oneOf"):
            if keyword in rules:
                fits, refusals = self._alternatives(value, rules[keyword], name, repair=False)
                if repair and not fits:
                    fits, refusals = self._alternatives(value, rules[keyword], name, repair=True)
                if not fits:
                    raise BadArguments(clip(", or ".join(dict.fromkeys(refusals)), MAX_MESSAGE_CHARS))
                if len(fits if keyword == "oneOf" else set(map(_identity, fits))) > 1:
                    raise _bad(name, f"must fit exactly one of {dump(rules[keyword])}")
                value = fits[0]
        return value

    def _alternatives(
        self, value: Any, schemas: list[Any], name: str, repair: bool
    ) -> tuple[list[Any], list[str]]:
        fits, refusals = [], []
        for schema in schemas:
            try:
                fits.append(self._attempt(value, schema, name, repair))
            except BadArguments as refusal:
                refusals.append(str(refusal))
        return fits, refusals

    def _accepts(self, value: Any, schema: Json | bool) -> bool:
        return bool(self._alternatives(value, [schema], "", repair=False)[0])

    def _attempt(self, value: Any, schema: Json | bool, name: str, repair: bool) -> Any:
        self._tried += 1
        if self._tried > MAX_ALTERNATIVES_TRIED:
            raise _TooInvolved
        return self.fit(value, schema, name, repair)


def _typed(value: Any, types: list[str], name: str, repair: bool) -> Any:
    if not types:
        return value
    for candidate in [value, _repaired(value)] if repair else [value]:
        if any(TYPES[wanted](candidate) for wanted in types):
            return candidate
        if "integer" in types and isinstance(candidate, float) and candidate.is_integer():
            return int(candidate)
    raise _bad(name, f"must be of type {' or '.join(types)}")


def _repaired(value: Any) -> Any:
    """The one other thing that a value can stand for: the JSON inside a string, or an integer's digits."""
    if isinstance(value, str):
        parsed = parse_or_none(value.lower() if value.lower() in ("true", "false") else value)
        return value if parsed is None else parsed
    return str(value) if TYPES["integer"](value) else value


def _among(value: Any, allowed: list[Any], name: str, repair: bool) -> Any:
    identity = _identity(value)
    if any(_identity(option) == identity for option in allowed):
        return value
    if repair and isinstance(value, str):
        alike = {option for option in allowed if isinstance(option, str) and _same_word(option, value)}
        if len(alike) == 1:
            return alike.pop()
    if repair:
        return _among(_repaired(value), allowed, name, repair=False)
    raise _bad(name, f"must be one of {dump(allowed)}")


def _same_word(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def _check_number(value: float, rules: Json, name: str) -> None:
    if not is_number(value):
        raise _bad(name, "must be a finite number")
    for keyword, holds, wording in _BOUNDS:
        if keyword in rules and not holds(value, rules[keyword]):
            raise _bad(name, f"must be {wording} {rules[keyword]}")
    if "multipleOf" in rules and not _is_multiple(value, rules["multipleOf"]):
        raise _bad(name, f"must be a multiple of {rules['multipleOf']}")


def _check_size(size: int, rules: Json, measure: str, name: str, units: str) -> None:
    least, most = rules.get(f"min{measure}", 0), rules.get(f"max{measure}", math.inf)
    if size < least:
        raise _bad(name, f"must have at least {least} {units}")
    if size > most:
        raise _bad(name, f"must have at most {most} {units}")


def _identity(value: Any) -> Hashable:
    """Equal when JSON says so: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return (isinstance(value, bool), value)


def _bad(name: str, demand: str) -> BadArguments:
    return BadArguments(clip(f"{clip(name, 100) or 'the arguments'} {demand}", MAX_MESSAGE_CHARS))


def _is_multiple(value: float, step: float) -> bool:
    """Exactly, on the decimal digits as written: 0.3 is a multiple of 0.1."""

    def digits_and_exponent(number: float) -> tuple[int, int]:
        mantissa, _, exponent = str(number).partition("e")
        return int(mantissa.replace(".", "")), int(exponent or 0) - len(mantissa.partition(".")[2])

    (top, top_exponent), (bottom, bottom_exponent) = digits_and_exponent(value), digits_and_exponent(step)
    shift = top_exponent - bottom_exponent
    return bool(top * 10 ** max(0, shift) % (bottom * 10 ** max(0, -shift)) == 0)
