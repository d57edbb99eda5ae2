"""The route `learned`, in the daemon and in the commands."""

import json
import subprocess

import pytest
import taught
from fake_model import calls, done
from harness import ROUTE, text_of, wait_until
from rig import patched

from frouter.language import Language
from frouter.proposers.learned.examples import Call, Example
from frouter.proposers.learned.learning import learn
from frouter.proposers.learned.lessons import Lessons
from frouter.proposers.learned.school import Course, School
from frouter.proposers.model.prompts import DECLINE
from frouter.tools.tool import Tool

OPINION = {"second_opinion": None, "routing": None}
QUESTION = "why do cats purr"


@pytest.fixture
def home(box):
    for tool in taught.TOOLS:
        box.tool(tool["name"], parameters=tool["parameters"], reply="Done.")
    lines = (json.dumps(line) + "\n" for line in taught.lines("taught_en"))
    (box.home / "examples.jsonl").write_text("".join(lines))
    return box


def route(box, text, session=None):
    return box.chat(text, session).headers[ROUTE]


def opinions(box):
    return sum("tools" in seen.body for seen in box.upstream.requests)


def test_a_command_runs_and_a_question_leaves_with_no_routing_call(home):
    answer = home.start(second_opinion=None).chat("Please switch off the hallway light.")
    assert (text_of(answer), answer.headers[ROUTE]) == ("Done.", "learned")
    assert route(home, QUESTION) == "upstream"
    assert home.runs == ['light {"on":false,"room":"hallway"}']
    assert (home.routing.requests, len(home.upstream.requests)) == ([], 1)


HALL_OFF, WORDED = "Please switch off the hallway light.", "Worded by the model."


@pytest.mark.parametrize(
    ("script", "keys", "say", "reply"),
    [
        ("true", {}, HALL_OFF, "Done: light (on: false, room: hallway)."),
        ("true", {}, "Can you switch off the hallway light?", "Done: light (on: false, room: hallway)."),
        ("echo", {}, "mach bitte das Licht aus", "Erledigt: light (on: false)."),
        ("true", {"private": True}, HALL_OFF, "Done: light."),
        ("true", {"reply": "Dark."}, HALL_OFF, "Dark."),
        ("true", {"reply": "It says {result}."}, HALL_OFF, WORDED),
        ("true", {}, "Is it dark?", WORDED),
        ("echo 3 lamps", {}, HALL_OFF, WORDED),
    ],
)
def test_an_order_whose_script_prints_nothing_needs_no_model(box, script, keys, say, reply):
    light = next(tool for tool in taught.TOOLS if tool["name"] == "light")
    box.examples(("switch off the hallway light", ("light", {"on": False, "room": "hallway"})))
    phrases = [{"say": s, "arguments": {"on": False}} for s in ("mach bitte das Licht aus", "is it dark?")]
    box.tool("light", script, parameters=light["parameters"], phrases=phrases, **keys)
    box.routing.default = WORDED
    assert text_of(box.start(second_opinion=None).chat(say)) == reply
    assert (len(box.runs), len(box.routing.requests), box.upstream.requests) == (1, reply == WORDED, [])


def test_each_call_of_a_line_keeps_its_own_reply(box):
    box.tool("backup", "true", reply="The backup has started.")
    box.tool("beep", "true")
    box.examples(("good night", ("backup", {}), ("beep", {})))
    assert text_of(box.start().chat("good night")) == "The backup has started. Done: beep."


def test_a_trap_is_passed_on_and_the_upstream_hears_that_nothing_ran(home):
    assert route(home.start(routing=None), "reboot the router tonight") == "upstream"
    assert home.runs == [] and "not_run" in home.upstream.requests[0].raw.decode()


def test_nothing_is_ruled_out_beside_an_untaught_tool_or_in_a_follow_up(home):
    home.routing.default = DECLINE
    home.start().chat("lights on", "s")
    home.chat("why is that", "s")
    assert len(home.routing.requests) == 1
    home.tool("cat_facts", phrases=["cat fact"])
    home.reload()
    wait_until(lambda: home.get("/ready").ok)
    home.chat(QUESTION)
    assert len(home.routing.requests) == 2


def test_an_owners_line_corrects_at_a_reload(home):
    home.start()
    home.examples(
        ("reboot the router",), ("good night", ("light", {"on": False}), ("disk", {})), ("x", ("oven", {}))
    )
    home.reload()
    assert [route(home, text) for text in ("Reboot the router.", "good night")] == ["upstream", "learned"]
    assert route(home, "lock my garage door") == "learned"  # The old matcher serves until the new is learnt.
    assert [run.split()[0] for run in home.runs] == ["light", "disk", "door"]
    assert home.stderr.count("is skipped") == 1 and home.routing.requests == []


def test_an_owners_line_beats_a_remembered_route(box):
    box.routing.script(calls("lamp", on=True), done())
    assert [route(box.start(), "lamp on"), route(box, "lamp on")] == ["function", "memory"]
    box.examples(("lamp on",))
    box.reload()
    assert route(box, "lamp on") == "upstream"


def test_bad_json_stops_the_start(box):
    box.configure()
    (box.home / "examples.jsonl").write_text('{"say": "x", "calls": []}\n{oops}\n')
    stopped = box.cli()
    assert stopped.returncode and "examples.jsonl line 2" in stopped.stderr


def test_a_restart_learns_again_only_if_it_must(home):
    home.start()
    cache = home.home / "state/learned/matcher"
    first = cache.stat().st_mtime_ns
    assert route(home.restart(), "lock my garage door") == "learned"
    assert cache.stat().st_mtime_ns == first
    whole = cache.read_bytes()
    cache.write_bytes(whole[: len(whole) // 2])
    assert route(home.restart(), "lock my garage door") == "learned"
    assert cache.read_bytes() == whole


def test_a_second_opinion_teaches_a_word_until_it_is_forgotten(home):
    home.upstream.default = lambda wire: (
        calls("light", on="off" not in wire.seen.messages[-1]["content"].split(), room="living_room")
        if wire.seen.messages[-1]["role"] == "user" and "tools" in wire.seen.body
        else done()
    )
    home.start(**OPINION)
    taught_by = ["turn on the snug light", "snug lights off", "switch on the lights in the snug"]
    assert route(home, taught_by[0]) == "second-opinion"
    assert [route(home, text) for text in taught_by][0] == "learned"
    explained = lambda: home.cli("explain", "turn off the snug lights").stdout  # noqa: E731
    assert "route: learned" in explained()
    assert route(home.restart(), "turn off the snug lights") == "learned"
    assert home.runs[-1] == 'light {"on":false,"room":"living_room"}'
    assert "learned example" in home.cli("forget").stdout
    assert route(home, "turn off the snug lights") == "second-opinion"


def test_ask_does_not_learn_everything_again_for_one_new_lesson(home):
    home.upstream.script(calls("light", on=True, room="living_room"), done())
    home.configure(**OPINION)
    assert json.loads(home.cli("ask", "--json", "turn on the snug light").stdout)["route"] == "second-opinion"
    saved = (home.home / "state/learned/matcher").read_bytes()
    never = patched("import frouter.proposers.learned.school as s, time; s.learn = lambda *_: time.sleep(60)")
    command = [*never, "ask", "--json", "lock my garage door", "--config", home.config_file]
    asked = subprocess.run(command, env=home.environment, capture_output=True, timeout=30)
    assert json.loads(asked.stdout)["route"] == "learned"
    assert (home.home / "state/learned/matcher").read_bytes() == saved


def test_the_running_daemon_learns_a_word_too(home):
    home.upstream.script(calls("reboot"), done())
    assert route(home.start(**OPINION), "recycle the router") == "second-opinion"
    cache = home.home / "state/learned/matcher"
    wait_until(lambda: b"recycle" in cache.read_bytes())
    assert route(home, "recycle my router") == "learned"


def test_a_decline_is_asked_for_once_and_still_says_that_nothing_ran(home):
    home.upstream.default = DECLINE
    home.start(**OPINION)
    assert [route(home, "reboot the router tonight") for _ in range(2)] == ["upstream"] * 2
    assert opinions(home) == 1 and b"not_run" in home.upstream.requests[-1].raw


def test_a_decline_teaches_nothing_while_a_private_tool_is_unseen(home):
    """The message may be meant for that tool."""
    home.tool("disk", private=True)
    home.upstream.default = DECLINE
    home.start(**OPINION)
    assert [route(home, "reboot the router tonight") for _ in range(2)] == ["upstream"] * 2
    assert opinions(home) == 2


def test_nothing_is_learnt_from_a_small_model_a_follow_up_a_failure_or_a_worked_out_value(home):
    home.tool("disk", "exit 1")
    home.routing.script(calls("reboot"), done())
    assert route(home.start(second_opinion=None, routing_confidence=0), "recycle the router") == "function"
    home.stop()
    home.start(**OPINION).chat("lights on", "s")
    for text, call, session in [
        ("and the hallway too", calls("light", on=True, room="hallway"), "s"),
        ("audit the disk space", calls("disk"), None),
        ("ping my usual machine", calls("ping", host="nas"), None),
    ]:
        home.upstream.script(call)
        home.upstream.default = done()
        home.chat(text, session)
        assert home.runs[-1].startswith(call.calls[0][0])
    assert list((home.home / "state/learned").glob("*.json")) == []


def test_explain_names_the_words_and_eval_needs_no_model(home):
    home.configure(routing=None, upstream=None)
    explained = home.cli("explain", "turn off the attic light").stdout
    assert "match: light" in explained and "words: attic" in explained
    cases = taught.parse(f"[reboot]\nreboot the gateway | recycle the router\n[]\n{QUESTION}")
    (home.home / "cases").write_text("".join(json.dumps(case) + "\n" for case in cases))
    report = json.loads(home.cli("eval", home.home / "cases", "--json").stdout)
    assert report["proposers"]["learned"] == {
        "right": 1,
        "wrong_action": 0,
        "acted_on": 0,
        "ruled_out": 1,
        "lost": 0,
    }
    assert not (home.home / "state").exists()
    assert home.cli("ask", "lock my garage door").stdout == "Done.\n"


def test_explain_does_not_ask_for_the_second_opinion_that_it_foresees(home):
    home.configure(**OPINION)
    assert "route: second-opinion" in home.cli("explain", "recycle the router").stdout
    assert home.upstream.requests == []


def test_free_text_in_another_case_is_not_taken_for_a_lessons(home):
    home.tool("password", parameters={"properties": {"new": {"type": "string"}}}, reply="Done.")
    home.upstream.script(calls("password", new="Hunter"), done())
    home.upstream.default = DECLINE
    home.start(**OPINION)
    assert route(home, "password Hunter") == "second-opinion"
    assert [route(home, text) for text in ("Password Hunter.", "password hunter")] == ["learned", "upstream"]


TOOLS = {"reboot": Tool("reboot", "", {}, None)}
REBOOT = (Call("reboot", {}),)


def test_lessons_are_still_learnt_after_a_reload_that_overtook_the_first_learning(tmp_path):
    school, course = School(tmp_path, print, saves=False), Course([], TOOLS, Language(), ())
    with school._lock:
        school.begin(course._replace(examples=[Example("reboot", REBOOT)]))
        school.begin(course)
    school.add("recycle", REBOOT)
    wait_until(lambda: school.matcher)
    assert "recycle" in school.matcher.model.known


def test_what_is_forgotten_while_it_is_learnt_stays_forgotten(tmp_path, monkeypatch):
    school = School(tmp_path, print, saves=True)
    Lessons(tmp_path / "learned", print).add("recycle", REBOOT, TOOLS)
    interruptions = [school.forget]

    def interrupted(*given):
        matcher = learn(*given)
        if interruptions:
            interruptions.pop()()
        return matcher

    monkeypatch.setattr("frouter.proposers.learned.school.learn", interrupted)
    school.begin(Course([Example("reboot", REBOOT)], TOOLS, Language(), ()))
    assert school.is_ready.wait(30) and not interruptions
    assert list(school.matcher.model.known) == ["reboot"]
    assert [b"recycle" in file.read_bytes() for file in (tmp_path / "learned").iterdir()] == [False]


def test_declines_make_room_before_calls(tmp_path):
    lessons = Lessons(tmp_path, print)
    lessons.store.capacity = 3
    for say, made in [("recycle", (Call("reboot", {}),)), *((f"hello {number}", ()) for number in range(5))]:
        lessons.add(say, made, {})
        kept = lessons.all({})
    assert [lesson.say for lesson in kept] == ["hello 3", "hello 4", "recycle"]
    assert [lesson.say for lesson in lessons.all({"greet": None})] == ["recycle"]
