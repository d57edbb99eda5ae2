import copy
import itertools
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.text import dump
from frouter.tools import patterns
from frouter.tools.schema import BadArguments, conform
from frouter.tools.schema_syntax import schema_problem

INTEGER, NUMBER, STRING = {"type": "integer"}, {"type": "number"}, {"type": "string"}
DEFINITIONS = {
    "Mode": {"type": "string", "enum": ["eco", "boost"]},
    "Tree": {"type": "object", "properties": {"n": INTEGER, "child": {"$ref": "#/$defs/Tree"}}},
    "a/b c": INTEGER,
}


def taking(rules):
    return {"type": "object", "properties": {"x": rules}, "required": ["x"], "$defs": DEFINITIONS}


@pytest.mark.parametrize(
    ("rules", "given_value", "value"),
    [
        (INTEGER, "50", 50),
        (INTEGER, 50.0, 50),
        (INTEGER, "-50.0", -50),
        (NUMBER, "1.5", 1.5),
        (STRING, 50, "50"),
        ({"type": "boolean"}, "False", False),
        ({"type": ["string", "integer"]}, "50", "50"),
        ({"type": ["integer", "null"]}, None, None),
        ({"type": "array", "items": INTEGER}, '["1", 2]', [1, 2]),
        ({"type": "object"}, '{"a": 1}', {"a": 1}),
        ({"enum": ["on", "off"]}, "ON", "on"),
        ({"enum": ["on", "ON"]}, "ON", "ON"),
        ({"enum": [1, 2]}, "2", 2),
        ({"const": "a"}, "A", "a"),
        ({"minimum": 1, "maximum": 1}, 1, 1),
        ({"multipleOf": 0.1}, 0.3, 0.3),
        ({"minLength": 2, "maxLength": 2}, "灯光", "灯光"),
        ({"pattern": "b"}, "abc", "abc"),
        ({"pattern": r"^(?<sign>[$])\$$"}, "$$", "$$"),
        ({"prefixItems": [STRING], "items": INTEGER}, [1, "2"], ["1", 2]),
        ({"uniqueItems": True}, [1, True], [1, True]),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"properties": {"a": INTEGER}}, {"a": None, "b": None}, {"b": None}),
        ({"properties": {"a": {"anyOf": [INTEGER, {"type": "null"}]}}}, {"a": None}, {"a": None}),
        ({"anyOf": [INTEGER, STRING]}, "5", "5"),
        ({"anyOf": [INTEGER, NUMBER]}, "5", 5),
        ({"oneOf": [INTEGER, STRING]}, 5, 5),
        ({"allOf": [{"$ref": "#/$defs/Mode"}]}, "Eco", "eco"),
        ({"$ref": "#/$defs/Tree"}, {"child": {"n": "1"}}, {"child": {"n": 1}}),
        ({"$ref": "#/$defs/a~1b%20c"}, "1", 1),
        ({"not": INTEGER}, "5", "5"),
        (True, [None], [None]),
    ],
)
def test_accepts(rules, given_value, value):
    assert schema_problem(taking(rules)) is None
    assert dump(conform({"x": given_value}, taking(rules))) == dump({"x": value})


@pytest.mark.parametrize(
    ("rules", "value", "message"),
    [
        *((INTEGER, value, "is not of type integer") for value in (True, "true", 1.5, "5 pm", "", None)),
        *((NUMBER, value, "is not of type number") for value in (False, "NaN", "1e999", float("inf"))),
        (True, [float("nan")], "x[0]: NaN is not a finite number"),
        (STRING, 1.5, "type string"),
        (STRING, True, "type string"),
        ({"type": "boolean"}, 1, "type boolean"),
        ({"type": "array"}, "a", "type array"),
        ({"enum": ["on", "ON"]}, "On", 'x: "On" is not one of ["on","ON"]'),
        ({"enum": [1]}, True, "one of [1]"),
        ({"const": None}, 0, "one of [null]"),
        ({"type": "integer", "maximum": 100}, "150", "x: 150 is over the maximum of 100"),
        ({"minimum": 0}, -1, "x: -1 is under the minimum of 0"),
        ({"exclusiveMinimum": 0}, 0, "more than 0"),
        ({"exclusiveMaximum": 0}, 0, "less than 0"),
        ({"multipleOf": 5}, 7, "multiple of 5"),
        ({"minLength": 1}, "", "too few characters; the minimum is 1"),
        ({"maxItems": 1}, [1, 2], "too many items; the maximum is 1"),
        ({"maxProperties": 0}, {"a": 1}, "too many members; the maximum is 0"),
        ({"pattern": "^a$"}, "a\n", "pattern ^a$"),
        ({"pattern": r"^\d$"}, "５", "pattern"),
        ({"pattern": r"^\w$"}, "é", "pattern"),
        ({"items": INTEGER, "uniqueItems": True}, [1, "1"], "must not repeat"),
        ({"prefixItems": [True], "items": False}, [1, 2], "x[1]: 2 must be left out"),
        ({"required": ["a"]}, {}, "x.a is required"),
        ({"properties": {"a": True}, "additionalProperties": False}, {"b": 1}, 'x: "b" is unknown'),
        ({"propertyNames": {"maxLength": 1}}, {"ab": 1}, 'a name in x: "ab" has too many'),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "a", 'integer; or x: "a" is not of type null'),
        ({"anyOf": [{"const": "ab"}, {"const": "AB"}]}, "Ab", "exactly one"),
        ({"oneOf": [INTEGER, NUMBER]}, 1, "exactly one"),
        ({"allOf": [{"maximum": 1}, INTEGER]}, "2", "maximum of 1"),
        ({"allOf": [INTEGER, STRING]}, 1, "type integer"),
        ({"type": "integer", "not": {"const": 0}}, "0", "must not fit"),
    ],
)
def test_refuses(rules, value, message):
    with pytest.raises(BadArguments) as refusal:
        conform({"x": value}, taking(rules))
    assert message in str(refusal.value)


def test_arguments_are_an_object():
    with pytest.raises(BadArguments, match="must be an object"):
        conform([], {})


def test_endless_nesting_is_refused_even_under_not():
    value = {}
    for _ in range(5000):
        value = {"child": value}
    for rules in ({"$ref": "#/$defs/Tree"}, {"not": {"$ref": "#/$defs/Tree"}}):
        with pytest.raises(BadArguments, match="too deeply"):
            conform({"x": value}, taking(rules))


def test_alternatives_that_multiply_are_cut_short(monkeypatch):
    monkeypatch.setattr("frouter.tools.schema.MAX_CHECK_S", 0.1)
    definitions = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": False}
    schema = {"$ref": "#/$defs/0", "$defs": definitions}
    assert schema_problem(schema) is None
    with pytest.raises(BadArguments):
        conform({}, schema)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"^(a+)+$", "a" * 60 + "!"),
        (r"^(a|a)*$", "a" * 60 + "!"),
        (r"((((a*)*)*)*)*b", "a" * 12),
        ("a?" * 40 + "a" * 40, "a" * 40),
        ("a*" * 10 + "b", "a" * 200),
    ],
)
def test_what_would_stall_a_backtracking_matcher_is_judged(pattern, text):
    assert patterns.matches(pattern, text) is pattern.startswith("a?")


@pytest.mark.parametrize("rules", [{"pattern": "b"}, {"not": {"pattern": "b"}}, {"not": {"pattern": "c"}}])
@pytest.mark.parametrize("limit", ["MAX_MATCH_S", "MAX_MATCHED_CHARS"])
def test_a_pattern_that_cannot_be_judged_refuses_the_value(monkeypatch, rules, limit):
    monkeypatch.setattr(patterns, limit, -1)
    with pytest.raises(BadArguments, match="in time"):
        conform({"x": "ab"}, taking(rules))


def test_an_endless_match_is_given_up(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_MATCH_S", 0.05)
    assert patterns.matches("((){1000000}){1000000}", "") is None


@pytest.mark.parametrize(
    ("pattern", "text", "near_miss"),
    [
        (r"^[a-z0-9_-]+$", "a" * 10_000, "a" * 10_000 + " "),
        (r"^(\d{1,3}\.){3}\d{1,3}$", "192.168.100.200", "192.168.100.2000"),
        (r"^([0-9a-f]{2}:){5}[0-9a-f]{2}$", "00:11:22:33:44:55", "00:11:22:33:44"),
        (r"^(?=.{1,20}$)((?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]{2,}$", "printer.home.arpa", "printer-.home.arpa"),
        (r"(?i)^eco$", "ECO", "ÉCO"),
        (r"^(?i:a(?-i:b))c$", "Abc", "ABc"),
        (r"^\x41\u4e16[]\]]\N{DEGREE SIGN}\0{}$", "A世]°\0{}", "A世]°0{}"),
        (r"^[*+]\++$", "*++", "*"),
        (r"\d+", "\ud800" * 200 + "1", "a"),
    ],
    ids=itertools.count(),
)
def test_ordinary_patterns(pattern, text, near_miss):
    assert (patterns.matches(pattern, text), patterns.matches(pattern, near_miss)) == (True, False)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ([], "must describe an object"),
        (STRING, "must describe an object"),
        (taking({"type": "int"}), "parameters.properties.x.type must be one of string, integer"),
        (taking("string"), "properties.x must be one schema"),
        (taking({"required": True}), "a list of names"),
        (taking({"minimum": "1"}), "must be a number"),
        (taking({"exclusiveMinimum": True}), "must be a number"),
        (taking({"multipleOf": 0}), "above 0"),
        (taking({"enum": []}), "one or more"),
        (taking({"items": [STRING]}), "one schema"),
        (taking({"anyOf": [{"pattern": "("}]}), "anyOf[0].pattern is not a regular expression"),
        *((taking({"pattern": p}), "not a regular expression") for p in (r"(a)\1", "(?x)a", "a++", "(?>a)")),
        (taking({"$ref": "#/$defs/Missing"}), "finds nothing"),
        (taking({"$ref": "other.json#/$defs/Mode"}), "finds nothing"),
        (taking({"$ref": "#/required"}), "must be one schema"),
        (taking({"anyOf": [STRING, {"$ref": "#/properties/x"}]}), "leads back"),
        (taking({"if": STRING}), "would not be enforced"),
        (taking({"maximun": 1}), 'write "maximum"'),
        (taking({"max": 1}), 'write "maximum"'),
    ],
)
def test_schema_problems(schema, message):
    assert message in schema_problem(schema)


def test_annotations_are_no_problem():
    names = ["description", "title", "default", "format", "examples", "x-unit", "nullable", "deprecated"]
    assert schema_problem(taking(dict.fromkeys(names, "a"))) is None
    assert schema_problem({"properties": {"if": STRING, "min": STRING}}) is None
    assert schema_problem({}) is None


NAMES = st.sampled_from(["a", "b"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 2.5, 1e308, 10**400, "", "a", "A", "1", "true", "[1]", "{}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)
PATTERNS = st.lists(
    st.sampled_from([*"a1()[]|*+?^$.\\{},", "(?:", "(?=", "(?<=", "(?i)", "(?#", "{2}", "{,2}", r"\1"]),
    max_size=6,
).map("".join)


def schemas_around(inner):
    def rule(keywords, values):
        return st.tuples(st.sampled_from(keywords.split()), values)

    types = st.sampled_from(["string", "integer", "number", "boolean", "array", "object", "null"])
    rules = st.one_of(
        rule("type", types | st.lists(types, min_size=1, max_size=2, unique=True)),
        rule("minimum exclusiveMaximum multipleOf minLength maxItems", st.sampled_from([1, 2])),
        rule("enum const uniqueItems type maximum required $ref", VALUES),
        rule("pattern", PATTERNS),
        rule("required", st.lists(NAMES, unique=True)),
        rule("$ref", st.sampled_from(["#", "#/properties/x", "#/$defs/Mode", "#/$defs/Tree"])),
        rule("properties", st.dictionaries(NAMES, inner)),
        rule("items additionalProperties propertyNames not", inner),
        rule("anyOf oneOf allOf prefixItems", st.lists(inner, min_size=1, max_size=2)),
    )
    return st.lists(rules, max_size=3).map(dict)


SCHEMAS = st.recursive(st.sampled_from([True, False, INTEGER, STRING]), schemas_around, max_leaves=6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(SCHEMAS, VALUES)
def test_a_sound_schema_refuses_or_gives_a_settled_copy(rules, value):
    schema, arguments = taking(rules), {"x": copy.deepcopy(value)}
    if schema_problem(schema) is not None:
        return
    try:
        valid = conform(arguments, schema)
    except BadArguments:
        return
    assert dump(arguments) == dump({"x": value})
    assert conform(valid, schema) == valid


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(PATTERNS, st.text("a1\n", max_size=8))
def test_any_accepted_pattern_can_be_matched(pattern, text):
    if schema_problem(taking({"pattern": pattern})) is None:
        with suppress(BadArguments):
            conform({"x": text}, taking({"pattern": pattern}))


def patterns_around(inner):
    groups = st.tuples(st.sampled_from(["(", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?i:"]), inner)
    pieces = groups.map(lambda group: "".join(group) + ")") | inner
    repeats = st.sampled_from(["", "", "*", "+", "?", "*?", "{2}", "{,2}", "{1,}", "|"])
    return st.lists(st.tuples(pieces, repeats).map("".join), min_size=1, max_size=3).map("".join)


ATOMS = st.sampled_from([*"aA1.^$", "[^a]", r"\d", r"\b"])


@given(st.recursive(ATOMS, patterns_around, max_leaves=6), st.lists(st.text("aA1 ", max_size=5), min_size=5))
def test_patterns_match_as_they_do_in_re(pattern, texts):
    for text in texts if patterns.pattern_problem(pattern) is None else ():
        assert patterns.matches(pattern, text) is bool(re.search(pattern, text, re.ASCII))
        assert patterns.matches(pattern, text, whole=True) is bool(re.fullmatch(pattern, text, re.ASCII))
