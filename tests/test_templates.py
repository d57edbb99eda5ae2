import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.config.userfiles import ConfigError
from frouter.text import dump
from frouter.tools.replies import check_template, reply_for
from frouter.tools.tool import Result, Tool

PARAMETERS = {"properties": {"value": {}, "room": {"default": "hall"}, "a.b": True}}


def tool(reply):
    return Tool("t", "", PARAMETERS, lambda *_: Result(""), reply=reply, origin="functions.jsonl line 3")


@pytest.mark.parametrize(
    ("template", "arguments", "output", "reply"),
    [
        ("Volume is {value}.", {"value": 0}, "", "Volume is 0."),
        ("{value} in {room}", {"value": False}, "", "false in hall"),
        ("{value}", {"value": ["a", 1.5, True]}, "", "a, 1.5, true"),
        ("{value}", {"value": [{"灯": 1}]}, "", '[{"灯":1}]'),
        ("{value.0} {a.b}", {"value": ["x"], "a.b": "y"}, "", "x y"),
        ("{{{value}}} {{value}}", {"value": "{room}"}, "", "{{room}} {value}"),
        ("It is {result}.", {}, " noon\n", "It is noon."),
        ("{result}", {}, "3.10\n", "3.10"),
        ("{result}", {}, '"quoted"', "quoted"),
        ("{result.disks.1.free}", {}, '{"disks": [{}, {"free": "2G"}]}', "2G"),
        ("{result.0}", {}, '{"0": "zero"}', "zero"),
        ("unused", {"value": 1}, '{"reply": "Own {value}"}', "Own {value}"),
        (None, {}, '{"reply": "Own"}', "Own"),
        ("Done.", {}, '{"reply": ""}', "Done."),
        ("Done.", {}, '{"reply": 5}', "Done."),
        (None, {}, "{}", None),
        ("{value}", {"value": ""}, "", None),
        ("It is {value}.", {}, "", None),
        ("It is {room}.", {"room": None}, "", None),
        ("It is {result}.", {}, "\n", None),
        ("It is {result}.", {}, "null", None),
        ("It is {result.a}.", {}, '{"a": null}', None),
        ("It is {result.1}.", {}, "[0]", None),
        ("It is {result.-1}.", {}, "[0]", None),
        ("It is {result.__class__}.", {}, "plain", None),
    ],
)
def test_replies(template, arguments, output, reply):
    check_template(tool(template))
    assert reply_for(tool(template), arguments, Result(output)) == reply


def test_a_failure_has_no_reply():
    assert reply_for(tool("Done."), {}, Result.failure("no", reply="Done.")) is None


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{value", "write {{"),
        ("value}", "write }}"),
        ("{valeu}", "use one of {value}, {room}"),
        ("{}", "not a parameter"),
        ("{value:>5}", "not a parameter"),
        ("{result..a}", "empty step"),
    ],
)
def test_mistakes_are_named(template, message):
    with pytest.raises(ConfigError, match=r"^functions\.jsonl line 3: ") as error:
        check_template(tool(template))
    assert message in str(error.value)


@given(st.text(), st.text(), st.text())
def test_text_and_values_come_through_unchanged(literal, value, field):
    escaped = literal.replace("{", "{{").replace("}", "}}")
    templated = tool(f"{escaped}{{value}}:{{result.a}}{escaped}")
    check_template(templated)
    reply = reply_for(templated, {"value": value}, Result(dump({"a": field})))
    assert reply == f"{literal}{value}:{field}{literal}"


@given(st.lists(st.sampled_from([*"{}.0²\n", "{value", "{result"])).map("".join), st.text('[]{}"0,'))
def test_any_template_is_refused_in_one_line_or_works(template, output):
    try:
        check_template(tool(template))
    except ConfigError as error:
        assert "\n" not in str(error)
    else:
        assert reply_for(tool(template), {"value": [1]}, Result(output)) != ""
