"""The matcher as plain functions. The sentences are model-written, and none of them is among its examples."""

import json
import os
import random
import subprocess
import sys

import pytest
import taught
from harness import ROOT

from frouter.config.userfiles import ConfigError
from frouter.language import Language
from frouter.proposers.learned.examples import (
    Call,
    Example,
    Index,
    fitting,
    load_examples,
    parse_example,
    seal,
)
from frouter.proposers.learned.learning import learn
from frouter.proposers.learned.matcher import Matcher, Model
from frouter.tools.tool import Phrase, Tool

LANGUAGE = Language(["olly"])
TOOLS = {tool["name"]: Tool(**tool, run=None) for tool in taught.TOOLS}


def examples(name):
    return [parse_example(line, "") for line in taught.lines(name)]


@pytest.fixture(scope="module")
def english():
    return learn(TOOLS, examples("taught_en"), LANGUAGE)


@pytest.fixture(scope="module")
def italian():
    return learn(TOOLS, examples("taught_it"), LANGUAGE)


def view(matcher, text):
    return matcher.view(LANGUAGE.read(text))


def acted_on(matcher, sentences):
    return {text: call for text in sentences.split(" | ") if (call := view(matcher, text).call)}


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        ("Olly, please restart my router now", "reboot", {}),
        ("reboot the ruoter", "reboot", {}),
        ("Could you ping My-Server.example.com?", "ping", {"host": "My-Server.example.com"}),
        ("ping 192.168.178.1", "ping", {"host": "192.168.178.1"}),
        ("open the rear door", "door", {"action": "unlock", "which": "back"}),
        ("lock my garage door", "door", {"action": "lock", "which": "garage"}),
        ("switch the lights off", "light", {"on": False}),
        ("turn the halway lights off", "light", {"on": False, "room": "hallway"}),
        ("turn on the light in the lounge", "light", {"on": True, "room": "living_room"}),
        ("turn on the cellar light", "light", {"on": True, "room": "cellar"}),
        ("set the thermostat to 20,5 degrees", "heating", {"degrees": 20.5}),
        ("thermostat to twenty-two degrees", "heating", {"degrees": 22}),
        ("Add Peanut Butter, to the list.", "note", {"text": "Peanut Butter"}),
        ("how much space is left on the disk?", "disk", {}),
    ],
)
def test_a_new_wording_is_understood(english, text, name, arguments):
    assert view(english, text).call == (name, arguments)


TRAPS = {
    "negation": "do not reboot the router | no reboot | I don't need the lights on | don't ping 10.0.0.9",
    "later": "reboot the router tonight | turn off the lights at 10 | unlock the front door for 5 minutes",
    "part of a day": "turn on the lights for the evening | set the heating to 20 by morning",
    "condition": "reboot the router if it hangs | lock the front door when I leave",
    "exception": "turn off the lights but not the kitchen | unlock all doors except the garage",
    "second command": "lock the front door unlock the back door | add milk to the list and put eggs on it"
    " | kitchen lights on hallway lights off | ping 10.0.0.9, then reboot",
    "unlisted value": "turn off the attic light | Attic, lights off | turn off the dining room lights"
    " | turn off the bed light | unlock the side door | turn off the garage light",
    "misspelt value": "turn off the kitchn light | turn off the hall light",
    "missing value": "unlock the door | kitchen lights | set the heating | ping | add to the list",
    "talk": 'should I reboot the router? | reboot? | "reboot the router" | is the back door locked'
    " | did you put tea on the list | the lights are off | lights on? | can the lights turn off",
    "question mark": "Olly, lights on? | ok, reboot? | hey, kitchen lights off? | reboot the router? now",
    "quoted": "'lights on' | 'reboot the router'",
    "cut value": "ping ::1 | ping fe80:: | ping .nas.lan | ping -nas.lan",
    "past": "the router rebooted | I locked the front door | front door unlocked | router restarts"
    " | I put milk on the list | the router is rebooting | I left the kitchen light on",
    "neighbour": "reboot the printer | shut down the router | cancel the reboot | I need a router"
    " | take milk off the list | block the front door | set the fridge to 7 degrees"
    " | lock the lights | turn the router off | set the front door",
    "number": "set the heating to twenty and a half | turn the heating up 2 degrees | set the heating to 90"
    " | set the heating to 20 at 7 | set the heating to 1,000 | turn off 2 lights",
    "sign": "set the heating to –20 | set the heating to - 20",
    "free text": "add everything to the list | add it to the list | ping pong | ping me | add rice as well",
}


@pytest.mark.parametrize("kind", TRAPS)
def test_a_trap_is_never_sure(english, kind):
    assert acted_on(english, TRAPS[kind]) == {}


def test_a_language_without_a_table_works_and_is_as_careful(italian):
    assert view(italian, "riavvia subito il modem").call == ("reboot", {})
    assert view(italian, "spegni la luce del salotto").call == ("light", {"on": False, "room": "living_room"})
    traps = (
        "non riavviare il modem | non spegni la luce | riavvia il router stasera | il router si riavvia"
        " | hai riavviato il router? | spegni la luce in bagno | spegni le luci tranne in cucina"
        " | le luci sono accese | spegni la luce alle 10 | riavvia il router e spegni la luce"
    )
    assert acted_on(italian, traps) == {}


def test_a_question_never_takes_the_action_of_a_tool_that_also_reports():
    things = ["plug", "socket", "outlet", "smart plug"]
    wordings = {
        "on": ["turn on the {}", "{} on", "switch the {} on"],
        "off": ["turn off the {}", "{} off", "switch the {} off"],
        "status": ["is the {} on", "is the {} running", "what is the {} doing"],
    }
    plug = Tool("plug", "", {"properties": {"action": {"enum": list(wordings)}}}, None)
    lines = [
        Example(wording.format(thing), (Call("plug", {"action": action}),))
        for action in wordings
        for wording in wordings[action]
        for thing in things
    ]
    matcher = learn({"plug": plug}, lines, LANGUAGE)
    assert view(matcher, "turn the socket off").call == ("plug", {"action": "off"})
    assert view(matcher, "is the socket off").call is None


ROOMS = ["kitchen", "hall", "bedroom", "study"]
ONE_ROOM = {"properties": {"room": {"enum": ROOMS}}}


def test_a_rare_word_is_no_part_of_an_order_where_it_has_strange_neighbours():
    usual = [f"{verb} the {thing}" for verb in ("start", "run", "turn on") for thing in ("fan", "blower")]
    said = [*usual, "fan on", "blower on", "start fan", "fire up the fan", "it is time to start the fan"]
    lines = [Example(say, (Call("fan", {}),)) for say in said]
    matcher = learn(TOOLS | {"fan": Tool("fan", "", {}, None)}, examples("taught_en") + lines, LANGUAGE)
    assert view(matcher, "fire up the blower").call == ("fan", {})
    assert acted_on(matcher, "fan on fire | blower on fire | fan on time | start the fire fan") == {}


def with_a_fan(parameters, meanings):
    wordings = ("start the {} fan", "{} fan on", "run the fan in the {}", "turn on the {} fan")
    lines = [Example(w.format(said), (Call("fan", given),)) for said, given in meanings for w in wordings]
    return learn(TOOLS | {"fan": Tool("fan", "", parameters, None)}, examples("taught_en") + lines, LANGUAGE)


@pytest.mark.parametrize(
    "parameters", [{}, {"allOf": [ONE_ROOM]}, {"$ref": "#/$defs/Fan", "$defs": {"Fan": ONE_ROOM}}]
)
def test_an_argument_outside_the_properties_is_not_dropped(parameters):
    matcher = with_a_fan(parameters, [(room, {"room": room}) for room in ROOMS])
    assert view(matcher, "start the fan in the study").call == ("fan", {"room": "study"})


def test_one_item_of_a_list_does_not_bring_the_others():
    groups = [["kitchen"], ["hall", "study"], ["bedroom"], ["kitchen", "bedroom"]]
    parameters = {"properties": {"rooms": {"type": "array", "items": {"enum": ROOMS}}}}
    matcher = with_a_fan(parameters, [(" and ".join(rooms), {"rooms": rooms}) for rooms in groups])
    assert view(matcher, "start my hall and study fan").call == ("fan", {"rooms": ["hall", "study"]})
    assert view(matcher, "start my hall fan").call is None


def test_a_number_that_was_worked_out_holds_only_with_its_unit():
    units = {"turns": (1, [30, 45, 90]), "spins": (1000, [5, 10, 20]), "laps": (10**6, [2, 3, 4])}
    meanings = [(f"{n} {unit}", {"n": n * size}) for unit, (size, ns) in units.items() for n in ns]
    matcher = with_a_fan({"properties": {"n": {"type": "integer"}}}, meanings)
    assert view(matcher, "run the 5 spins fan").call == ("fan", {"n": 5000})
    assert acted_on(matcher, "run the 5 laps fan | run the 2 spins fan") == {}


def test_ordinary_talk_is_ruled_out_and_a_near_miss_is_not(english):
    assert all(view(english, text).no_command for text in ("why do cats purr", "who painted the Mona Lisa?"))
    assert not any(
        view(english, text).no_command for text in ("mach das Licht an", "打开厨房的灯", "zapal swiatlo")
    )
    near = view(english, "do not unlock the back door")
    assert (near.no_command, near.leaning, near.stoppers) == (False, "door", ("do not",))


@pytest.mark.parametrize(
    ("text", "arguments", "agrees", "leftover"),
    [
        ("kitchen lights out", {"on": False, "room": "kitchen"}, True, ()),
        ("extinguish the kitchen lights", {"on": False, "room": "kitchen"}, True, ()),
        ("kitchen lights off", {"on": False}, True, ("kitchen",)),
        ("turn off the attic light", {"on": False}, True, ("attic",)),
        ("turn off the attic light", {"on": False, "room": "hallway"}, True, ("attic",)),
        ("turn off the kitchen light tomorrow", {"on": False, "room": "kitchen"}, True, ("tomorrow",)),
        ("reboot the router", {"on": True}, False, ("router",)),
    ],
)
def test_another_proposers_call_is_held_against_the_words(english, text, arguments, agrees, leftover):
    assert english.judge(LANGUAGE.read(text), "light", arguments) == (agrees, leftover)


def test_phrases_are_examples_but_do_not_make_a_tool_taught():
    sayings = ("(open|raise) [the] (blinds|shutters)", "[the] (blinds|shutters) up", "let the sun in")
    tools = TOOLS | {"blinds": Tool("blinds", "", {}, None, tuple(map(Phrase, sayings)))}
    matcher = learn(tools, examples("taught_en"), LANGUAGE)
    assert view(matcher, "raise my blinds").ranking[0][0] == "blinds"
    assert matcher.taught == TOOLS.keys()
    assert matcher.judge(LANGUAGE.read("blinds up"), "blinds", {}).agrees is None


def test_any_text_gets_the_same_view_after_storing(english):
    stored = Matcher(Model.from_json(json.loads(json.dumps(english.model))), TOOLS, LANGUAGE)
    chance = random.Random(1)
    words = [*" ".join(line["say"] for line in taught.lines("taught_en")).split(), *"?#<\0灯😀'", "1e999"]
    for text in ["", "?", "on " * 600, *(" ".join(chance.sample(words, n % 6 + 1)) for n in range(1500))]:
        assert view(stored, text) == view(english, text)
        stored.judge(LANGUAGE.read(text), "ping", {"host": chance.choice([text, 7, None, []]), "extra": 1})


def test_learning_does_not_depend_on_the_hash_seed():
    program = (
        "from test_matcher import *; print(json.dumps(learn(TOOLS, examples('taught_en'), LANGUAGE).model))"
    )
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    first, second = (
        json.loads(
            subprocess.check_output([sys.executable, "-c", program], env=environment | {"PYTHONHASHSEED": s})
        )
        for s in "12"
    )
    assert first == second


def test_a_line_is_found_whatever_its_case_and_pauses_but_not_as_a_question():
    on, off = (Call("light", {"on": True}),), (Call("light", {"on": False}),)
    index = Index(
        [
            Example("Lights, on!", off),
            Example("lights on", on),
            Example("lights on", off, is_owners=False),
            Example("ping 10.0.0.1", on),
        ]
    )
    for text in ("LIGHTS ON.", "Olly, lights on please", "Olly, please, lights on?"):
        assert index.find(text, LANGUAGE.read(text)).calls == on
    for text in ("lights on?", "Olly, lights on?", "lights? on", "ping 10 0 0 1"):
        assert index.find(text, LANGUAGE.read(text)) is None


def test_an_edited_line_is_the_owners():
    line = {"say": "x", "calls": [], "taught": ["t"]}
    line["seal"] = seal(line)
    assert [parse_example(each, "").is_owners for each in (line, line | {"say": "y"})] == [False, True]


@pytest.mark.parametrize(
    "line", ["{", "[]", '{"say": " ", "calls": []}', '{"say": "x"}', '{"say": "x", "calls": ["reboot"]}']
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "examples").write_text('{"say": "x", "calls": [], "note": 1}\n' + line)
    with pytest.raises(ConfigError, match="line 2"):
        load_examples(tmp_path / "examples")


def test_lines_that_do_not_fit_get_one_warning_but_not_while_their_server_is_awaited():
    wanted = [("reboot", {}), ("oven", {}), ("light", {"on": 7}), ("hub__fan", {})]
    lines = [Example("x", (Call(*call),), f"line {number}") for number, call in enumerate(wanted, 1)]
    kept, warning = fitting(lines, TOOLS)
    assert kept == lines[:1] and warning.startswith("line 2 is skipped, with 1 more: there is no tool 'oven'")
    assert "with 2 more" in fitting(lines, TOOLS | {"hub__lamp": TOOLS["reboot"]})[1]


def test_an_example_is_learnt_with_its_slips_mended():
    slips = [
        line._replace(
            calls=tuple(
                Call(name, {k: str(v).title() for k, v in given.items()}) for name, given in line.calls
            )
        )
        for line in examples("taught_en")
    ]
    call = view(learn(TOOLS, slips, LANGUAGE), "switch off the hallway light").call
    assert call == ("light", {"on": False, "room": "hallway"})
    cafe = Tool("go", "", {"properties": {"to": {"enum": ["caf\u00e9"]}}}, None)
    assert fitting([Example("x", (Call("go", {"to": "cafe\u0301"}),))], {"go": cafe})[1] is None
