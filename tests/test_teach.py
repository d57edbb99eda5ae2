"""`frouterd teach`, against a scripted teacher."""

import json
import os
import re
import signal
import subprocess
import sys
from itertools import product, repeat

import pytest
from fake_model import error, hang
from harness import FROUTERD, ROOT, ROUTE, wait_until

from frouter.cli.teach import lessons_due
from frouter.cli.teach_file import Lesson
from frouter.cli.teach_lessons import COMMANDS, NEAR_MISSES, TALK, lines_in
from frouter.tools.tool import Tool

STATE = {"type": "string", "enum": ["on", "off"]}
SWITCH = {"type": "object", "properties": {"state": STATE}, "required": ["state"]}
PER_TOOL = len(COMMANDS) + len(NEAR_MISSES)
OPENINGS = dict(zip(COMMANDS.values(), ("", "just ", "go and ", "quickly ", "simply "), strict=True))
THINGS = ["history", "owls", "bread", "chess", "rivers", "jazz", "taxes", "Peru"]


def teacher(wire):
    """Writes for any tool that is named after what it switches."""
    (message,) = wire.seen.messages
    prompt = message["content"]
    noun = re.search(r'"name":"(\w+)"', prompt + '"name":"none"')[1].split("__")[-1]
    if opening := [opening for angle, opening in OPENINGS.items() if angle in prompt]:
        forms = product(
            ("turn", "switch", "put"), ("the {0} {1}", "{1} the {0}", "my {0} {1}"), ("on", "off")
        )
        lines = [
            {"say": f"{opening[0]}{verb} {form.format(noun, state)}", "arguments": {"state": state}}
            for verb, form, state in forms
        ]
    elif noun == "none":
        forms = product(("tell me about", "who wrote a book on", "explain"), THINGS)
        lines = [{"say": f"{form} {thing}"} for form, thing in forms]
    else:
        says = [f"don't turn on the {noun}", f"who made the {noun}", f"clean the {noun}"]
        lines = [
            {"say": say}
            for say in [*says, "turn on the fan", "just put on my fan"]
            if noun != "fan" or say in says
        ]
    return "```json\n" + "\n".join(map(json.dumps, lines)) + "\n```"


@pytest.fixture
def school(box, upstream):
    box.tool("lamp", parameters=SWITCH, reply="Lamp {state}.", phrases=["hidden phrase {state}"])
    box.configure(routing=None)
    upstream.default = teacher
    return box


def teach(box, *arguments):
    """What it printed, and the prompts that it sent."""
    before = len(box.upstream.requests)
    ran = box.cli("teach", *arguments)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout, [seen.messages[0]["content"] for seen in box.upstream.requests[before:]]


def lines(box):
    return list(map(json.loads, (box.home / "examples.jsonl").read_bytes().splitlines()))


def test_a_taught_box_understands_new_wordings_with_no_model(school, upstream):
    assert "frouterd teach" in school.cli("check", "--offline").stdout
    printed, prompts = teach(school)
    assert len(prompts) == PER_TOOL + len(TALK) and f"{15 * len(prompts)} tokens" in printed
    assert re.search(r"lamp: [1-9]\d* of \d+ right, 0 wrong", printed)
    assert all(
        seen.body.keys() == {"model", "messages", "stream", "stream_options"} for seen in upstream.requests
    )
    assert school.runs == [] and "frouterd teach" not in school.cli("check", "--offline").stdout

    said = "quickly switch off my lamp"
    assert said not in [line["say"] for line in lines(school)]
    assert school.launch().chat(said).headers[ROUTE] == "learned"
    assert school.runs == ['lamp {"state":"off"}']


def test_only_new_and_changed_tools_are_taught_and_in_all_their_languages(school):
    teach(school, "--language", "english", "--language", "German")
    before = (school.home / "examples.jsonl").read_bytes()
    assert teach(school, "--language", "german")[1] == []
    assert (school.home / "examples.jsonl").read_bytes() == before

    school.tool("heater", parameters=SWITCH)
    school.tool("lamp", parameters=SWITCH, description="Switch the desk lamp.")
    assert "examples: lamp, heater:" in school.cli("check", "--offline").stdout
    assert ["heater" in prompt for prompt in teach(school, "heater")[1]] == [True] * PER_TOOL
    assert (
        sorted("in German" in prompt for prompt in teach(school)[1]) == [False] * PER_TOOL + [True] * PER_TOOL
    )
    assert len({line["taught"][1] for line in lines(school) if line["taught"][0] == "lamp"}) == 1


def test_the_owners_lines_stay_byte_for_byte_and_are_never_sent(school, upstream):
    teach(school)
    path = school.home / "examples.jsonl"
    first, rest = path.read_bytes().split(b"\n", 1)
    edited = first.replace(b'"on"', b'"off"') + b"\r\n"
    own = (
        b'\n{\n  "say": "Switch the lamp on!",\n  "calls": []\n}\n{ "say":"s\\u00e9same" , "calls":[], "n":1}'
    )
    path.write_bytes(edited + rest + own)
    school.tool("lamp", parameters=SWITCH, description="Changed.")
    teach(school)
    now = path.read_bytes()
    assert now.startswith(edited) and own + b"\n" in now
    assert b'"switch the lamp on"' not in now and now.count(b'"turn the lamp on"') == 1
    assert not any(re.search(b'same"|hidden phrase|turn the lamp', seen.raw) for seen in upstream.requests)


def test_a_new_tool_retires_the_near_misses_that_are_now_its_commands(school):
    def non_commands():
        return {line["say"] for line in lines(school) if not line["calls"]}

    teach(school)
    before = non_commands()
    school.tool("fan", parameters=SWITCH)
    teach(school)
    # The teacher repeats the first as a command; the second takes the matcher to see.
    assert before - non_commands() == {"turn on the fan", "just put on my fan"}


def test_the_lines_of_a_removed_tool_go_but_not_for_a_missing_script(school):
    alone = (school.home / "functions.jsonl").read_bytes()
    school.tool("heater", parameters=SWITCH)
    teach(school)
    (school.home / "scripts/heater.sh").unlink()
    teach(school)
    assert {line["taught"][0] for line in lines(school)} == {"", "lamp", "heater"}
    (school.home / "functions.jsonl").write_bytes(alone)
    teach(school)
    assert {line["taught"][0] for line in lines(school)} == {"", "lamp"}


def test_tools_that_get_confused_are_named(school, upstream):
    school.tool("light", parameters=SWITCH)

    def alike(wire):
        """Both get sentences about the lamp, and `light` gets few."""
        written = teacher(wire).replace("light", "lamp").splitlines()
        is_light = '"name":"light"' in wire.seen.messages[0]["content"]
        return "\n".join(line for n, line in enumerate(written) if (n % 5 == 2) == is_light)

    upstream.default = alike
    assert re.search(r"light: .*confused with lamp", teach(school)[0])


def test_an_interrupted_run_goes_on_where_it_stopped(school, upstream):
    upstream.script(teacher, teacher, hang)
    with subprocess.Popen([*FROUTERD, "teach", "--config", school.home], env=school.environment) as process:
        wait_until(lambda: len(upstream.requests) == 3)
        process.send_signal(signal.SIGKILL)
    assert len(teach(school)[1]) == PER_TOOL + len(TALK) - 2
    assert sorted(os.listdir(school.home)) == ["config.json", "examples.jsonl", "functions.jsonl", "scripts"]


def test_a_useless_answer_is_asked_for_again_and_then_left_for_the_next_run(school, upstream):
    upstream.script("Sorry, no.", teacher, "Sorry.", "")
    ran = school.cli("teach")
    assert ran.returncode == 1 and "1 request brought no usable example" in ran.stderr
    assert len(teach(school)[1]) == 1


def test_a_teacher_that_repeats_itself_without_end_is_cut_off(school, upstream):
    line = json.dumps({"say": "light it up", "arguments": {"state": "on"}}) + "\n"
    event = f"data: {json.dumps({'choices': [{'delta': {'content': line}}]})}\n\n".encode()
    upstream.script(lambda wire: wire.send_stream(repeat(event)))
    teach(school)
    assert [each["say"] for each in lines(school)].count("light it up") == 1


def test_a_fallback_takes_over_and_a_rate_limit_is_waited_out(school, upstream):
    models = [{"base_url": upstream.url, "model": name} for name in ("first", "second")]
    school.configure(routing=None, upstream=models[0], upstream_fallbacks=models[1:])
    upstream.script(error(500), teacher, error(429), error(429))
    teach(school)
    assert [seen.body["model"] for seen in upstream.requests[:5]] == [
        "first",
        "second",
        "second",
        "first",
        "second",
    ]


def test_what_stops_it_is_named(school, upstream):
    upstream.default = error(401, "wrong key upstream-secret")
    ran = school.cli("teach")
    assert (ran.returncode, len(upstream.requests)) == (1, 1) and "wrong key [redacted]" in ran.stderr
    assert "choose from lamp" in school.cli("teach", "lump").stderr
    school.configure(upstream=None)
    assert 'add "upstream"' in school.cli("teach").stderr
    (school.home / "examples.jsonl").write_text("\n{")
    ran = school.cli("teach")
    assert ran.returncode == 78 and "examples.jsonl line 2" in ran.stderr


def test_the_starter_and_the_packs_come_taught(box, upstream):
    box.cli("init", "--upstream-url", upstream.url, "--upstream-model", "big")
    for pack in ("linux", "openwrt", "plug"):
        box.cli("add", pack)
    before = lines(box)
    assert teach(box)[1] == [] and lines(box) == before


def test_an_mcp_tool_is_taught_and_not_run(school, upstream):
    pytest.importorskip("mcp")
    arguments = [str(ROOT / "tests/mcp_server.py"), "stdio", "stateless"]
    school.configure(mcp_servers={"fx": {"command": sys.executable, "args": arguments, "tools": ["ping"]}})
    upstream.default = '{"say": "are you there", "arguments": {}}'
    school.cli("teach", "fx__ping")
    assert lines(school)[0]["calls"] == [{"name": "fx__ping", "arguments": {}}]
    assert not (school.home / "events").exists()


def test_commands_come_before_any_near_miss():
    tools = [Tool(name, "", SWITCH, None) for name in ("lamp", "fan")]
    kinds = [lesson.angle in COMMANDS for lesson in lessons_due(tools, ["English", "German"], set())]
    assert kinds == sorted(kinds, reverse=True)


NOTE = {
    "type": "object",
    "properties": {
        "item": {"type": "string"},
        "list": {"enum": ["shopping", "to do"]},
        "count": {"type": "number"},
    },
    "required": ["item"],
}
GOOD = '{"say": "note Tea", "arguments": {"item": "tea"}}'


def said_in(answer, angle="plain"):
    lesson = Lesson("note", "", "English", angle)
    return [line["say"] for line in lines_in(answer, lesson, {"note": Tool("note", "", NOTE, None)})]


@pytest.mark.parametrize(
    "answer",
    [
        f"Sure! Here you are:\n```json\n{GOOD}\n```\nEnjoy.",
        f"1. {GOOD},\n2. {GOOD[:-1]}",
        json.dumps({"examples": [json.loads(GOOD)]}, indent=2),
        f'{{"say": "broken, "arguments": {{}}\n{GOOD}',
        '{"arguments": {"item": "tea"}, "say": " note Tea "}',
        '{"say": ' + "[" * 5000 + GOOD,
    ],
    ids=["fenced", "cut", "wrapped", "after a broken one", "in another order", "after endless nesting"],
)
def test_a_good_line_is_found_wherever_it_stands(answer):
    assert said_in(answer) == ["note Tea"]


@pytest.mark.parametrize(
    ("say", "arguments"),
    [
        ("note tea", {}),
        ("note tea", {"item": "green tea"}),
        ("note tea", {"item": ""}),
        ("note tea", {"item": "tea", "list": "wishes"}),
        ("note tea", {"item": "tea", "urgent": True}),
        ("note tea", {"item": "tea", "count": float("nan")}),
        ("put tea on the to-do list", {"item": "tea"}),
        ("note tea", ["tea"]),
        ("<the sentence in English>", {"item": "the"}),
        (7, {"item": "7"}),
    ],
)
def test_a_line_that_would_teach_a_mistake_is_dropped(say, arguments):
    assert said_in(json.dumps({"say": say, "arguments": arguments}) + GOOD) == ["note Tea"]


def test_an_enums_value_may_stand_in_free_text():
    assert said_in('{"say": "note shopping bags", "arguments": {"item": "shopping bags"}}')


def test_a_near_miss_with_arguments_is_not_taken_for_one():
    assert said_in(GOOD + '{"say": "do not note it"}', "not-now") == ["do not note it"]
