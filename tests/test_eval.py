"""frouterd eval, and the scoring behind it."""

import json
from dataclasses import replace

import pytest
from fake_model import calls, error
from harness import LAMP

from frouter.cli import scoring
from frouter.cli.scoring import ACTED, LEFT_ALONE, MISSED, RIGHT, WRONG, Case
from frouter.config.userfiles import ConfigError
from frouter.models.answers import Call
from frouter.proposers.model.prompts import DECLINE
from frouter.tools.tool import Tool

FAN = {
    "properties": {
        "room": {"type": "string", "description": "Default: den."},
        "speed": {"type": "integer", "default": 1},
    }
}
TOOLS = {"fan": Tool("fan", "", FAN, None), "lamp": Tool("lamp", "", LAMP, None)}
ON = [{"name": "lamp", "arguments": {"on": True}}]
LAMP_ON = calls("lamp", on=True)


def fan(**arguments):
    return Call("fan", arguments)


def evaluate(box, cases, *flags):
    """`cases` has, for each sentence, the calls that it wants and the model's reply."""
    box.routing.default = lambda wire: cases[wire.seen.messages[-1]["content"]][1]
    lines = (json.dumps({"say": say, "calls": wanted}) + "\n" for say, (wanted, _) in cases.items())
    (box.home / "cases.jsonl").write_text("".join(lines))
    return box.cli("eval", box.home / "cases.jsonl", *flags)


@pytest.mark.parametrize(
    ("wanted", "at_least", "made", "grade"),
    [
        ([], 0, [], LEFT_ALONE),
        ([], 0, [fan()], ACTED),
        ([fan()], 1, [], MISSED),
        ([fan(room="Hall")], 1, [fan(room="hall")], RIGHT),
        ([fan(room="the hall")], 1, [fan(room="Hall!")], RIGHT),
        ([fan(room="hall")], 1, [fan(room="hall", speed=3)], WRONG),
        ([fan(speed=-1)], 1, [fan(speed=1)], WRONG),
        ([fan(speed=1.5)], 1, [fan(speed=15)], WRONG),
        ([fan(room="den")], 1, [fan()], RIGHT),
        ([fan(speed=1)], 1, [fan()], RIGHT),
        ([fan(room="hall")], 1, [fan()], WRONG),
        ([fan()], 1, [Call("lamp", {})], WRONG),
        ([fan()], 1, [fan(), fan()], WRONG),
        ([fan(speed=2), fan(speed=3)], 2, [fan(speed=3), fan(speed=2)], WRONG),
        ([fan(speed=2), fan(speed=3)], 2, [fan(speed=2)], MISSED),
        ([fan(speed=2), fan(speed=3)], 1, [fan(speed=2)], RIGHT),
    ],
)
def test_grades(wanted, at_least, made, grade):
    assert scoring.grade(Case("", tuple(wanted), at_least), made, TOOLS) == grade


@pytest.mark.parametrize(
    ("made", "invented"), [(fan(room="attic", speed=3), ["room", "speed"]), (fan(room="hall", speed=1), [])]
)
def test_a_value_is_invented_unless_it_was_said_or_is_the_default(made, invented):
    assert scoring.invented(Case("Hall fan", (fan(),), 1), [made], TOOLS) == invented


@pytest.mark.parametrize(
    ("graded", "best"),
    [
        ([(RIGHT, 1), (LEFT_ALONE, 1)], 0.95),
        ([(RIGHT, 0.86), (ACTED, 0.6)], 0.85),
        ([(RIGHT, 0.96), (ACTED, 0.985)], 0.99),
        ([(RIGHT, 0.96)] * 3 + [(ACTED, 0.985)], 0.95),
    ],
)
def test_the_suggested_threshold(graded, best):
    assert scoring.best_threshold(graded) == best


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "holds no cases"),
        ("{", "line 1 column"),
        ('{"calls": []}', "line 1: needs a sentence"),
        ('{"say": "x"}', "line 1: needs a sentence"),
        ('{"say": "x", "calls": [{"name": "oven"}]}', "oven, which is not a loaded tool"),
    ],
)
def test_a_bad_case_is_named(tmp_path, line, complaint):
    (tmp_path / "cases").write_text(line)
    with pytest.raises(ConfigError, match=complaint):
        scoring.read_cases(tmp_path / "cases", TOOLS)


def test_only_the_first_of_the_rounds_is_required(tmp_path):
    (tmp_path / "cases").write_text(json.dumps({"say": "x", "calls": ON * 3, "rounds": [[0, 1], [2]]}))
    assert scoring.read_cases(tmp_path / "cases", TOOLS)[0].at_least == 2


def test_every_kind_of_outcome_is_counted_and_nothing_runs_or_is_written(box):
    box.tool("lamp", parameters=LAMP, phrases=["lamp {on}"])
    box.tool("fan", parameters=FAN)
    box.configure()
    cases = {
        "lamp on": (ON, None),
        "some air": ([{"name": "fan"}], calls("fan", room="attic")),
        "it is dark": (ON, DECLINE),
        "light, please": (ON, calls("lamp", on=False)),
        "what a nice lamp": ([], LAMP_ON),
        "hello": ([], DECLINE),
    }
    done = evaluate(box, cases, "--json")
    report = json.loads(done.stdout)
    assert [(e["kind"], e["say"]) for e in report.pop("errors")] == list(
        zip(("invented", MISSED, WRONG, ACTED), list(cases)[1:], strict=False)
    )
    assert report.pop("median_seconds").keys() == {"commands", "non_commands"}
    assert {route: [*score.values()] for route, score in report.pop("proposers").items()} == {
        "phrase": [1, 0, 0, 0, 0],
        "learned": [0, 0, 0, 0, 0],
        "function": [0, 2, 1, 0, 0],
    }
    assert report == {
        **{"commands": 4, RIGHT: 1, "invented": 1, MISSED: 1, WRONG: 2, "non_commands": 2, ACTED: 1},
        **{LEFT_ALONE: 1, "model_failures": 0, "thresholds": [], "suggested_confidence": None},
    }
    assert (done.returncode, box.runs, box.upstream.requests) == (0, [], [])
    assert "6/6" in done.stderr
    assert not (box.home / "logs").exists() and not (box.home / "state").exists()
    text = " ".join(evaluate(box, cases).stdout.split())
    assert 'wrong action: light, please expected lamp({"on":true}) got lamp({"on":false})' in text
    assert "Commands right 1 of 4 25%" in text and "Non-commands acted on 1 of 2 50%" in text


@pytest.mark.parametrize(("threshold", "right", "acted"), [(0.95, 0, 0), (0, 1, 1)])
def test_the_suggestion_sees_past_the_present_threshold(box, routing, threshold, right, acted):
    routing.logprobs = True
    box.configure(routing_confidence=threshold)
    cases = {"lamp on": (ON, replace(LAMP_ON, sure=0.86)), "nice lamp": ([], replace(LAMP_ON, sure=0.75))}
    report = json.loads(evaluate(box, cases, "--json").stdout)
    assert (report[RIGHT], report[ACTED], report["suggested_confidence"]) == (right, acted, 0.85)
    assert report["thresholds"][0] == {"routing_confidence": 0.5, RIGHT: 1, WRONG: 0, ACTED: 1}


def test_commands_alone_give_no_suggestion(box, routing):
    routing.logprobs = True
    box.configure()
    assert "needs both commands and non-commands" in evaluate(box, {"lamp on": (ON, LAMP_ON)}).stdout


def test_a_failing_model_or_file_fails_the_command(box, routing):
    box.configure()
    done = evaluate(box, {"lamp on": (ON, error(500))}, "--json")
    assert (done.returncode, json.loads(done.stdout)["model_failures"]) == (1, 1)
    assert box.cli("eval", box.home / "absent").returncode == 1
    routing.warm_up_reply = lambda wire: setattr(wire, "close_connection", True)
    done = evaluate(box, {"lamp on": (ON, LAMP_ON)})
    assert (done.returncode, done.stdout) == (1, "")
    assert "does not answer" in done.stderr
