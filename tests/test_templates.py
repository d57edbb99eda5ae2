import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.config.userfiles import ConfigError
from frouter.language import Language
from frouter.text import dump
from frouter.tools.replies import check_template, question_for, reply_for
from frouter.tools.tool import Result, Tool

LANGUAGE = Language()
PARAMETERS = {
    "properties": {"value": {}, "room": {"default": "hall", "enum": ["hall", "living_room"]}, "a.b": True}
}


def tool(reply):
    return Tool("t", "", PARAMETERS, lambda *_: Result(""), reply=reply, origin="functions.jsonl line 3")


@pytest.mark.parametrize(
    ("template", "arguments", "output", "reply"),
    [
        ("Volume is {value}.", {"value": 0}, "", "Volume is 0."),
        ("{value} in {room}", {"value": False}, "", "off in hall"),
        ("{value}", {"value": ["a", 1.5, True]}, "", "a, 1.5, on"),
        ("{value}", {"value": [{"灯": 1}]}, "", '[{"灯":1}]'),
        (
            "The {room} light is {value}.",
            {"room": "living_room", "value": True},
            "",
            "The living room light is on.",
        ),
        (
            "Saved {value} in {result.room}.",
            {"value": "a_b"},
            '{"room": "living_room"}',
            "Saved a_b in living room.",
        ),
        (
            "{result.is_on}, {result.online}, {value}",
            {"value": 21.0},
            '{"is_on": true, "online": false}',
            "on, no, 21",
        ),
        ("Die Heizung ist {value}: {result.t}", {"value": False}, '{"t": 19.5}', "Die Heizung ist aus: 19,5"),
        ("It is {value|locked|open}.", {"value": False}, "", "It is open."),
        ("It is {value|locked|open}.", {"value": "false"}, "", None),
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
    assert reply_for(tool(template), arguments, Result(output), LANGUAGE) == reply


@pytest.mark.parametrize(
    ("confirm", "arguments", "like", "question"),
    [
        (True, {}, "", "Shall I run set lock?"),
        (
            True,
            {"room": "living_room", "value": 5},
            "",
            "Shall I run set lock (room: living room, value: 5)?",
        ),
        (
            True,
            {"value": "a\n\u202e"},
            "mach die Tür zu",
            'Soll ich set lock (value: "a\\n\\u202e") ausführen?',
        ),
        ("Unlock the {room} door?", {}, "", "Unlock the hall door?"),
        ("Say {value}.", {"value": "a\nb"}, "", "Say a\\nb?"),
        ("Say {value}?", {"room": "hall"}, "", "Shall I run set lock (room: hall)?"),
    ],
)
def test_questions(confirm, arguments, like, question):
    asking = tool(None)._replace(name="set_lock", confirm=confirm)
    check_template(asking)
    assert question_for([(asking, arguments)], LANGUAGE, like) == question


def test_a_question_names_every_call_and_has_no_result():
    plain, own = tool(None), tool(None)._replace(confirm="Really?")
    calls = [(plain, {"value": 1}), (own, {}), (plain, {})]
    assert question_for(calls, LANGUAGE, "") == "Really? Shall I run t (value: 1) and t?"
    with pytest.raises(ConfigError, match=r"the confirm .* not a parameter"):
        check_template(own._replace(confirm="{result}?"))


def test_a_failure_has_no_reply():
    assert reply_for(tool("Done."), {}, Result.failure("no", reply="Done."), LANGUAGE) is None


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
    reply = reply_for(templated, {"value": value}, Result(dump({"a": field})), LANGUAGE)
    assert reply == f"{literal}{value}:{field}{literal}"


@given(st.lists(st.sampled_from([*"{}.0²\n", "{value", "{result"])).map("".join), st.text('[]{}"0,'))
def test_any_template_is_refused_in_one_line_or_works(template, output):
    try:
        check_template(tool(template))
    except ConfigError as error:
        assert "\n" not in str(error)
    else:
        assert reply_for(tool(template), {"value": [1]}, Result(output), LANGUAGE) != ""
