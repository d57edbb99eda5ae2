"""The upstream as the last proposer."""

import json
import time
from types import SimpleNamespace

import pytest
from fake_model import FakeModel, Says, calls, done, error, hang
from harness import LAMP, ROUTE, assistant, text_of, user

from frouter.config import Model
from frouter.net.watch import Watch
from frouter.proposers.model.opinion import tools_for
from frouter.proposers.model.prompts import ABOUT, DECLINE
from frouter.proposers.model.server import Server
from frouter.proposers.task import Task
from frouter.tools.tool import Tool

ON = {"second_opinion": {"enabled": True}}
LAMP_ON = calls("lamp", on=True)
UNSURE = Says(calls=LAMP_ON.calls, sure=0.5)


@pytest.fixture(autouse=True)
def reporting(routing):
    routing.logprobs = True


def opinions(upstream):
    return [seen for seen in upstream.requests if "tools" in seen.body]


def test_by_default_a_refused_call_is_put_to_the_upstream_without_the_clients_words(box, routing, upstream):
    routing.default = UNSURE
    upstream.script(Says(calls=LAMP_ON.calls * 2), done("It is on."))
    said = [
        {"role": "system", "content": "secret"},
        user("secret"),
        assistant("secret"),
        user("light, please"),
    ]
    answer = box.start(second_opinion=None).chat(said, temperature=1)
    assert (text_of(answer), answer.headers[ROUTE]) == ("It is on.", "second-opinion")
    assert box.runs == ['lamp {"on":true}']
    assert [seen.body.keys() for seen in upstream.requests] == [{"model", "messages", "tools", "stream"}] * 2
    assert not any(b"secret" in seen.raw for seen in upstream.requests)
    assert len(routing.requests) == 1


@pytest.mark.parametrize(
    ("reply", "settings", "asked"),
    [
        (DECLINE, {}, 0),
        (UNSURE, {}, 1),
        (error(500), {}, 1),
        (Says(calls=LAMP_ON.calls, finish="length"), {}, 1),
        (UNSURE, {"routing": None}, 0),
        (UNSURE, {"second_opinion": {"enabled": False}}, 0),
        (UNSURE, {"fr_completion_check": {"always_true": True}}, 0),
    ],
)
def test_when_it_is_asked(box, routing, upstream, reply, settings, asked):
    routing.default = reply
    box.start(**ON | settings).chat("light, please")
    assert (len(opinions(upstream)), box.runs) == (asked, [])


@pytest.mark.parametrize(
    "reply",
    [DECLINE, "The lamp is on now.", "Well, " * 99 + "is it?", "<|tool_call>call:lamp{on:?", error(400)],
)
def test_after_a_decline_the_request_is_forwarded_and_told_that_nothing_ran(box, routing, upstream, reply):
    routing.default = UNSURE
    upstream.default = lambda wire: reply if "tools" in wire.seen.body else "From upstream."
    answer = box.start(**ON).chat("light, please")
    assert (text_of(answer), answer.headers[ROUTE]) == ("From upstream.", "upstream")
    assert "Nothing ran" in upstream.requests[-1].messages[-1]["content"]


def test_a_phrases_near_miss_is_noted_with_no_model_at_all(box, upstream):
    box.tool(
        "fan",
        parameters={"properties": {"speed": {"type": "integer", "maximum": 3}}},
        phrases=["fan to {speed}"],
    )
    box.start(routing=None, **ON).chat("fan to 9")
    (forwarded,) = upstream.requests
    assert "Nothing ran" in forwarded.messages[-1]["content"]


def test_a_follow_up_overrules_a_decline_and_gets_the_sessions_context(box, routing, upstream):
    routing.script(Says(calls=LAMP_ON.calls, fields={"reasoning_content": "small's"}), done())
    upstream.script(
        Says(calls=(("lamp", {"on": False}),), fields={"reasoning_content": "big's"}), done("Undone.")
    )
    box.start(**ON).chat("lamp on", "s")
    assert text_of(box.chat("undo that", "s")) == "Undone."
    assert upstream.requests[0].messages[1] == user("lamp on")
    assert b"big's" in upstream.requests[1].raw and b"small's" not in upstream.requests[1].raw
    box.chat("tell me a joke", "s")
    assert b"big's" not in routing.requests[-1].raw and len(opinions(upstream)) == 2


@pytest.mark.parametrize("session", ["s", None])
def test_a_question_is_the_answer_and_the_next_message_goes_on_from_it(box, routing, upstream, session):
    routing.script(UNSURE)
    upstream.script("On or off?", LAMP_ON, done())
    said = [user("the lamp")]
    assert text_of(box.start(**ON).chat(said, session)) == "On or off?"
    said += [assistant("On or off?"), user("on")]
    assert text_of(box.chat(said, session)) == "Done."
    assert (upstream.requests[1].messages[1:], box.runs) == (said, ['lamp {"on":true}'])


def test_it_can_say_what_the_tools_do(box, upstream):
    about = "I can switch the lamp and tell the time. " * 12
    upstream.script(f"{ABOUT} {about}")
    assert text_of(box.start(**ON).chat("what can you do?")) == about.strip()


def test_validation_and_confirmation_apply_and_private_tools_are_not_offered(box, routing, upstream):
    box.tool("lamp", parameters=LAMP, confirm=True)
    box.tool("safe", private=True)
    routing.default = UNSURE
    upstream.script(calls("lamp", on="dim"), LAMP_ON, done())
    assert text_of(box.start(**ON).chat("light, please", "s")).endswith("?")
    assert box.runs == []
    assert (text_of(box.chat("yes", "s")), box.runs) == ("Done.", ['lamp {"on":true}'])
    assert not any(b"safe" in seen.raw for seen in upstream.requests)


def test_a_private_tool_that_it_guesses_is_not_run(box, routing, upstream):
    box.tool("lamp", parameters=LAMP)
    box.tool("safe", private=True)
    routing.default = UNSURE
    upstream.script(calls("safe"))
    box.start(**ON).chat("light, please")
    assert box.runs == []


def test_a_hanging_upstream_is_waited_for_once(box, routing, upstream):
    routing.default, upstream.default = UNSURE, hang
    assert box.start(upstream_timeout_s=0.3, **ON).chat("light, please").status_code == 504
    assert len(upstream.requests) == 1
    upstream.default = "Back."
    assert text_of(box.chat("light, please")) == "Back."


def test_a_fallback_gives_the_opinion_and_the_answer(box, routing, upstream):
    routing.default, upstream.default, spare = UNSURE, hang, FakeModel(is_routing=False)
    try:
        spare.script(DECLINE, "From the spare.")
        box.start(upstream_timeout_s=0.5, upstream_fallbacks=[{"base_url": spare.url, "model": "b"}], **ON)
        assert (text_of(box.chat("light, please")), len(upstream.requests)) == ("From the spare.", 1)
    finally:
        spare.stop()


def test_a_slow_upstream_is_not_held_to_the_routing_models_limit(box, routing, upstream):
    routing.default = UNSURE
    upstream.script(lambda _: time.sleep(1) or DECLINE, "Slow and sure.")
    assert text_of(box.start(routing_timeout_s=0.5, **ON).chat("light, please")) == "Slow and sure."


def test_a_call_without_end_is_hung_up_on_and_runs_once(box, routing, upstream):
    def events():
        for index in range(10**6):
            call = {"index": index, "function": {"name": "clock", "arguments": "{}"}}
            yield b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}).encode()

    routing.default = UNSURE
    upstream.script(lambda wire: wire.send_stream(events()), done())
    assert (text_of(box.start(**ON).chat("the time")), box.runs) == ("Done.", ["clock {}"])
    assert upstream.hung_up.wait(10)


def test_of_many_tools_it_gets_the_matchers_best_and_the_untaught():
    task = Task("anything")
    names = [f"tool{number}" for number in range(50)]
    task.tools = {name: Tool(name, "", {}, run=None) for name in names}
    task.matcher = SimpleNamespace(taught=names[:-2])
    task.view = SimpleNamespace(ranking=[(name, 0.1) for name in reversed(names[:40])])
    assert [tool.name for tool in tools_for(task)] == names[10:40] + names[-2:]


def test_a_call_that_it_leaves_unworded_is_still_learnt(box, upstream):
    box.configure()
    box.examples(("lamp on", ("lamp", {"on": True})))
    upstream.script(calls("clock"), "TASK_COMPLETE")
    box.start(routing=None, **ON)
    assert [box.chat("how late").headers[ROUTE] for _ in range(2)] == ["upstream", "upstream"]
    assert (box.runs, len(opinions(upstream))) == (["clock {}"] * 2, 2)


def test_each_refused_schema_is_found_also_among_tools_that_come_later(upstream):
    upstream.default = lambda wire: error(400) if b"odd" in wire.seen.raw else DECLINE
    server = Server(Model(upstream.url, "big"), "", print)
    for odd in ("odd1", "odd2"):
        tools = [Tool(name, "", {}, run=None) for name in ("plain", odd)]
        assert server.complete([user("hello")], tools, {}, Watch(10)).text == DECLINE
    assert server.refused == ["odd1", "odd2"]
