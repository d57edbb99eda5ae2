"""The guard's judgement of a model's calls, as a plain function."""

import json
import re
from types import SimpleNamespace

import pytest

from frouter.language import Language
from frouter.loop import Outcome
from frouter.models.answers import Call, Completion, Token
from frouter.proposers.model.confidence import threshold_for
from frouter.proposers.model.guard import Guard
from frouter.proposers.task import Task
from frouter.tools.tool import Result, Tool

LANGUAGE = Language()
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PLACES = {"enum": ["attic", "living room"]}


def tool(name, description, required=(), **properties):
    return Tool(name, description, {"properties": properties, "required": list(required)}, run=None)


TOOLS = [
    tool(
        "run_fan",
        "Start the fan.",
        ["speed"],
        speed={"enum": ["low", "high"]},
        place=PLACES,
        minutes=NUMBER,
        quiet={},
    ),
    tool("add_note", "Write a note.", ["text"], text=TEXT),
    tool("thermometer", "The temperature."),
    tool("forecast", "The weather.", day={"enum": ["today", "tomorrow"]}),
    tool("get_humidity", "The humidity."),
    tool("light", "The light.", status={"enum": ["on", "off"]}),
    *(
        tool(name, "")
        for name in ("update_firmware", "sleep_computer", "list_clear", "check_out", "reset_status")
    ),
    tool("open_gate", "Open the gate to the drive."),
]
FORMATS = {
    "json": lambda name, given: f"<tool_call>{json.dumps({'name': name, 'arguments': given})}</tool_call>",
    "gemma": lambda name, given: (
        f"<|tool_call>call:{name}{{" + ",".join(f'{key}:<|"|>{value}<|"|>' for key, value in given.items())
    ),
    "lfm": lambda name, given: (
        f"<|tool_call_start|>[{name}(" + ", ".join(f"{key}={value!r}" for key, value in given.items())
    ),
    "glm": lambda name, given: (
        f"<tool_call>{name}"
        + "".join(f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in given.items())
    ),
}


def fan(speed="high", **more):
    return Call("run_fan", {"speed": speed, **more})


def judged(message, *calls, unsure=None, form="json", before="", ran=(), matcher=None, context=()):
    """`unsure` gives the probability of some tokens, and the rest are certain. Without it there are none."""
    task = Task(message, context)
    task.tools, task.language, task.matcher = {tool.name: tool for tool in TOOLS}, LANGUAGE, matcher
    for call in ran:
        task.transcript.add(Completion(calls=(call,)))
        task.transcript.record(Outcome(call, Result("30")), "30")
    written = before + "".join(FORMATS[form](call.name, call.arguments) for call in calls)
    texts = re.findall(r"</?\w+>|\w+|\W", written) if unsure is not None else []
    return Guard(task).judge(calls, [Token(text, unsure.get(text, 1.0)) for text in texts])


def runs(judgement):
    return not judgement.objection and (judgement.confidence is None or judgement.confidence >= 0.95)


@pytest.mark.parametrize("unsure", [None, {}])
@pytest.mark.parametrize(
    "message",
    [
        "don't put the fan on high",
        "fan on high in ten minutes",
        "tomorrow, put the fan on high",
        "in an hour open the gate and put the fan on high",
        "fan on high once I am asleep",
        "when I get home put the fan on high",
        "fan on high except in the attic",
        "how do I put the fan on high",
        "I already turned the fan on high",
        "mach den Lüfter nicht an",
        "不要开风扇",
    ],
)
def test_the_tables_object_however_sure_the_model_is(message, unsure):
    assert "not accounted for" in judged(message, fan(), unsure=unsure).objection


@pytest.mark.parametrize("unsure", [None, {}])
@pytest.mark.parametrize(
    ("message", "calls", "ran"),
    [
        ("goodness, this entire building feels like a sauna", [fan()], []),
        ("把风扇开到最大", [fan()], []),
        ("fan on high for half an hour", [fan(minutes=30)], []),
        (
            "note that I must not call before noon",
            [Call("add_note", {"text": "I must not call before noon"})],
            [],
        ),
        ("the weather tomorrow", [Call("forecast", {"day": "tomorrow"})], []),
        ("fan on high and don't open the gate", [fan()], []),
        ("start the fan if it is over 25 degrees", [Call("thermometer", {})], []),
        ("start the fan if it is over 25 degrees", [fan()], [Call("thermometer", {})]),
        ("start the fan if it is not cool", [fan()], [Call("thermometer", {})]),
        ("晚上了，风不够，把风扇开到之前的速度", [fan()], []),
        ("I can't breathe, how humid is it", [Call("get_humidity", {})], []),
        ("fan on high and a poem", [fan()], []),
        ("fan on high, then open the gate", [fan(), Call("open_gate", {})], []),
    ],
)
def test_a_call_runs_when_it_accounts_for_the_words(message, calls, ran, unsure):
    judgement = judged(message, *calls, unsure=unsure, ran=ran)
    assert runs(judgement) and judgement.calls == tuple(calls)


@pytest.mark.parametrize(
    ("message", "unsure", "expected"),
    [
        ("fan on high", {"<tool_call>": 0.96}, True),
        ("fan on high", {"<tool_call>": 0.94}, False),
        ("fan on high", {"run_fan": 0.1}, True),
        ("some air", {"run_fan": 0.5}, True),
        ("some air", {"run_fan": 0.1}, False),
        ("fan on high", {"high": 0.1}, True),
        ("some air", {"run_fan": 0.6, "high": 0.6}, False),
        ("which brand makes quiet ceiling fans worth buying", {"<tool_call>": 0.98}, False),
        ("turn on the oven", {"<tool_call>": 0.98, "high": 0.3}, False),
        ("open the gate", {"<tool_call>": 0.995}, False),
    ],
)
def test_what_counts_against_a_call(message, unsure, expected):
    assert runs(judged(message, fan(), unsure=unsure)) is expected


@pytest.mark.parametrize("before", ["Sure thing. ", "<think>Sure about it</think>", "\n"])
def test_after_a_preamble_it_is_the_calls_own_opening_that_counts(before):
    assert (
        judged("fan high", fan(), unsure={"Sure": 0.3, "<tool_call>": 0.97}, before=before).confidence == 0.97
    )


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("message", "sure", "outcome"),
    [
        ("fan on high", 0.6, fan()),
        ("fan on high", None, fan()),
        ("fan on high in the attic", 0.2, fan(place="attic")),
        ("fan on high in the loft", 0.97, fan(place="attic")),
        ("fan on high in the loft", 0.8, None),
        ("fan on high in the loft", None, None),
        ("fan on high in the living room", 0.2, None),
        ("阁楼的风扇开到最大", 0.6, None),
    ],
)
def test_an_unsure_value_is_dropped_only_when_no_word_could_have_named_one(form, message, sure, outcome):
    judgement = judged(message, fan(place="attic"), unsure={"attic": sure}, form=form)
    assert (judgement.calls[0] if runs(judgement) else None) == outcome


@pytest.mark.parametrize("form", FORMATS)
def test_an_unlikely_required_value_is_found_in_every_format(form):
    assert not runs(judged("start the fan", fan(), unsure={"high": 0.05}, form=form))


@pytest.mark.parametrize(("given", "token"), [({"quiet": True}, "true"), ({"quiet": ["a"]}, "a")])
def test_an_unsure_flag_or_list_is_neither_dropped_nor_run(given, token):
    assert not runs(judged("fan on high", fan(**given), unsure={token: 0.6}))


def test_a_call_runs_twice_in_a_row_only_when_that_was_asked_for():
    calls = fan(place="attic"), fan(place="living room")
    assert judged("fan on high", *calls, unsure={"attic": 0.5, "living": 0.5}).calls == (fan(),)
    assert judged("fan on high", fan(), fan()).calls == (fan(),)
    assert judged("fan on high, twice", fan(), fan()).calls == (fan(), fan())


@pytest.mark.parametrize("words", ["don't {}", "{} in ten minutes"])
@pytest.mark.parametrize(
    "call",
    [
        Call("light", {"status": "on"}),
        Call("add_note", {"text": "a day off"}),
        *(
            Call(name, {})
            for name in ("update_firmware", "sleep_computer", "list_clear", "check_out", "reset_status")
        ),
    ],
)
def test_a_name_that_only_sounds_like_reading_or_timing_excuses_nothing(words, call):
    assert judged(words.format(call.name), call).objection


@pytest.mark.parametrize("message", ["fan back to normal", "mach mal den Lüfter an", "fan on again"])
def test_a_stutter_is_not_taken_for_a_count(message):
    assert judged(message, fan(), fan()).calls == (fan(),)


@pytest.mark.parametrize("unsure", [None, {}])
@pytest.mark.parametrize(
    ("message", "call", "expected"),
    [
        ("open the gate in ten minutes", Call("open_gate", {"delay": 600}), False),
        ("open the gate, but not all the way", Call("open_gate", {"how": "not all the way"}), False),
        ("light off in the attic", Call("light", {"status": "off", "room": "attic"}), False),
        ("light on, 20 percent", Call("light", {"status": "on", "level": 20}), False),
        ("open the gate", Call("open_gate", {"what": "gate", "force": True}), True),
    ],
)
def test_an_argument_that_the_tool_lacks_accounts_for_no_words(message, call, expected, unsure):
    assert runs(judged(message, call, unsure=unsure)) is expected


def seeing(agrees, *leftover):
    return SimpleNamespace(judge=lambda *_: SimpleNamespace(agrees=agrees, leftover=leftover))


@pytest.mark.parametrize(
    ("message", "matcher", "expected"),
    [
        ("I can't breathe in here", seeing(True), True),
        ("I can't breathe in here", seeing(None), False),
        ("fan on high", seeing(False), False),
        ("start the fan on high", seeing(True, "start", "fan"), True),
        ("fan from low to high", seeing(True, "low"), False),
        ("fan on high in the cellar", seeing(True, "cellar"), False),
        ("fan on high and open the gate", seeing(False, "gate"), True),
        ("fan on high in the cellar and open the gate", seeing(False, "cellar", "gate"), False),
    ],
)
def test_the_matcher_has_to_agree_with_a_single_command(message, matcher, expected):
    assert runs(judged(message, fan(), matcher=matcher)) is expected


def test_the_matcher_cannot_veto_a_follow_up():
    context = [[{"role": "user", "content": "fan high"}, {"role": "assistant", "content": "Done."}]]
    assert runs(judged("again", fan(), matcher=seeing(False), context=context))
    assert not runs(judged("again", fan(), matcher=seeing(False)))


@pytest.mark.parametrize(
    ("usual", "threshold"), [(1, 0.95), (0.99, 0.95), (0.9, 0.5), (0.8, 0.16), (0.1, 0.1)]
)
def test_the_threshold_follows_what_is_usual(usual, threshold):
    assert threshold_for(usual) == threshold
