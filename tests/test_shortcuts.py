"""Answers with no model call, or with fewer: phrases, remembered routes and reply templates."""

import random

import pytest
from fake_model import Says, calls, done, error
from harness import LAMP, ROUTE, text_of

NOTE = {"type": "object", "properties": {"text": {"type": "string"}, "ink": {"enum": ["red", "blue"]}}}


@pytest.fixture
def box(box):
    box.tool("lamp", parameters=LAMP, phrases=["lamp {on}"], reply="Lamp: {on}.")
    box.tool("gauge", "cat level", phrases=["read the gauge"])
    box.tool("meter", "cat level", reply="It reads {result}.")
    box.tool("note", parameters=NOTE)
    (box.home / "level").write_text("1")
    return box


def route_of(response):
    return response.headers[ROUTE]


def test_a_phrase_with_a_reply_works_with_both_models_down(box, routing, upstream):
    routing.stop()
    upstream.stop()
    response = box.start(wait_for_model=False).chat("Lamp ON!")
    assert (text_of(response), route_of(response)) == ("Lamp: on.", "phrase")
    assert box.runs == ['lamp {"on":true}']


def test_a_phrase_turn_is_complete_and_leaves_its_context(box, routing):
    box.start(fr_completion_check={"mode": "strict"}).chat("lamp on", "s")
    assert routing.requests == []
    box.chat("again", "s")
    assert [m["role"] for m in routing.requests[0].messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]


def test_a_phrase_without_a_reply_is_worded_by_a_model_that_cannot_act(box, routing):
    routing.script(calls("lamp", on=True), done("It is 1."))
    assert text_of(box.start().chat("read the gauge")) == "It is 1."
    assert box.runs == ["gauge {}"]


def test_a_script_can_word_its_own_reply(box):
    (box.home / "level").write_text('{"reply": "Half full."}')
    assert text_of(box.start(routing=None).chat("read the gauge")) == "Half full."


def test_a_phrase_that_fails_is_answered_at_once_with_the_reason(box, routing, upstream):
    (box.home / "level").unlink()
    response = box.start().chat("read the gauge")
    assert text_of(response).startswith("gauge failed: Exit status 1") and "level" in text_of(response)
    assert (route_of(response), routing.requests, upstream.requests) == ("phrase", [], [])


def test_a_template_skips_the_wording_round_but_not_the_check(box, routing):
    routing.script(Says(calls=(("lamp", {"on": True}), ("meter", {}))), "TASK_COMPLETE")
    assert text_of(box.start().chat("light and reading")) == "Lamp: on. It reads 1."
    assert [seen.body.get("tool_choice") for seen in routing.requests] == [None, "none"]


def test_an_incomplete_verdict_on_a_template_resumes_the_loop_without_the_check(box, routing):
    routing.script(calls("lamp", on=True), "TASK_INCOMPLETE", calls("meter"), "TASK_COMPLETE")
    assert text_of(box.start().chat("light, then reading")) == "Lamp: on. It reads 1."
    assert [m["role"] for m in routing.requests[2].messages] == ["system", "user", "assistant", "tool"]


def test_the_prefix_is_the_same_in_every_call(box, routing):
    routing.script(calls("gauge"), "It is 1.", "TASK_COMPLETE")
    box.start().chat("how full?", "s")
    box.chat("tell me a story", "s")
    everything = routing.warm_ups + routing.requests
    assert len(everything) == 6
    assert len({repr((seen.messages[0], seen.body["tools"])) for seen in everything}) == 1


def test_a_remembered_route_really_runs_needs_no_model_and_survives_a_restart(box, routing):
    routing.script(calls("gauge"), done("It is 1."))
    box.start().chat("How full is it")
    response = box.restart().chat("how full is it.")
    assert (text_of(response), route_of(response)) == ("It is 1.", "memory")
    assert (box.runs, len(routing.requests)) == (["gauge {}"] * 2, 2)


def test_a_changed_result_is_worded_anew_by_the_model(box, routing):
    routing.script(calls("gauge"), done("It is 1."), done("It is 2."))
    box.start().chat("how full?")
    (box.home / "level").write_text("2")
    assert text_of(box.chat("how full?")) == "It is 2."
    assert (box.runs, routing.requests[-1].messages[-1]["content"]) == (["gauge {}"] * 2, "2")


def test_a_changed_result_goes_into_the_template_and_is_judged_again(box, routing):
    routing.script(calls("meter"), "TASK_COMPLETE", "TASK_COMPLETE")
    box.start().chat("reading?")
    (box.home / "level").write_text("2")
    assert (text_of(box.chat("reading?")), len(routing.requests)) == ("It reads 2.", 3)


def test_a_condition_that_was_false_when_it_was_learnt_is_acted_on_once_it_is_true(box, routing):
    routing.script(
        calls("meter"), "TASK_COMPLETE", "TASK_INCOMPLETE", calls("lamp", on=True), "TASK_COMPLETE"
    )
    box.start().chat("light the lamp if it reads over 25")
    (box.home / "level").write_text("30")
    assert box.chat("light the lamp if it reads over 25").ok
    assert box.runs == ["meter {}", "meter {}", 'lamp {"on":true}']


def test_a_message_that_stands_by_itself_is_remembered_in_any_context(box, routing):
    known = {
        "how full is it?": calls("gauge"),
        "light up": calls("lamp", on=True),
        "note tea": calls("note", text="tea"),
    }

    def obey(wire):
        last = wire.seen.messages[-1]
        return known.get(last["content"], "TASK_COMPLETE") if last["role"] == "user" else done()

    routing.default = obey
    box.start()
    routes = [route_of(box.chat(said, "s")) for said in random.Random(1).choices(list(known), k=60)]
    assert routes.count("memory") >= 52 and set(routes[-30:]) == {"memory"}


@pytest.mark.parametrize("follow_up", ["again", "ancora", "the other way"])
def test_a_follow_up_never_replays_from_another_context(box, routing, follow_up):
    box.start()
    for session in "abc":  # Also when it has meant the same several times.
        routing.script(calls("lamp", on=True), "TASK_COMPLETE")
        box.chat("Lamp on" + "!" * "abc".index(session), session)
        box.chat(follow_up, session)
    box.chat("lamp off", "d")
    assert route_of(box.chat(follow_up, "d")) == "upstream"


def test_a_later_step_is_replayed_only_after_the_same_results(box, routing):
    routing.script(calls("gauge"), calls("note", text="low"), done("Noted."), done("Nothing to note."))
    box.start().chat("note it if low")
    assert text_of(box.chat("note it if low")) == "Noted."
    (box.home / "level").write_text("9")
    assert text_of(box.chat("note it if low")) == "Nothing to note."
    assert box.runs == ["gauge {}", 'note {"text":"low"}'] * 2 + ["gauge {}"]


def test_again_is_remembered_only_in_its_own_context(box, routing):
    routing.script(calls("lamp", on=True), "TASK_COMPLETE")
    box.start()
    for session, first, expected in (
        ("a", "lamp on", "function"),
        ("b", "lamp off", "upstream"),
        ("c", "lamp on", "memory"),
    ):
        box.chat(first, session)
        assert route_of(box.chat("again", session)) == expected
    assert route_of(box.chat("again", "fresh")) == "upstream"


@pytest.mark.parametrize(
    ("again", "route"),
    [("WRITE Rose in RED", "memory"), ("write rose in red", "upstream"), ("write Rose in red?", "upstream")],
)
def test_which_messages_are_the_same(box, routing, again, route):
    routing.script(calls("note", text="Rose", ink="red"), done())
    box.start().chat("write Rose in red")
    assert route_of(box.chat(again)) == route


def test_the_dots_of_a_path_are_no_full_stop(box, routing):
    routing.script(calls("note", text=".."), done())
    box.start().chat("write ..")
    assert route_of(box.chat("write .")) == "upstream"


def test_a_failure_forgets_the_route(box, routing):
    routing.script(calls("gauge"), done("It is 1."), "It broke.")
    box.start().chat("how full?")
    (box.home / "level").unlink()
    assert route_of(box.chat("how full?")) == "upstream"
    box.chat("how full?")
    assert box.runs == ["gauge {}"] * 2


@pytest.mark.parametrize(
    ("settings", "script"),
    [
        ({}, [calls("gauge"), "It is 1.\nTASK_INCOMPLETE"]),
        ({}, [calls("note", ink="green"), calls("note", ink="red"), done()]),
        ({"route_memory": {"enabled": False}}, [calls("gauge"), done()]),
        ({"fr_completion_check": {"always_true": True}}, [calls("gauge"), done()]),
    ],
)
def test_what_is_not_remembered(box, routing, settings, script):
    routing.script(*script)
    box.start(**settings).chat("do it")
    box.chat("do it")
    assert len(box.runs) == 1


@pytest.mark.parametrize("change", ["nothing", "tools", "model", "guard", "check"])
def test_a_route_belongs_to_the_settings_it_was_made_under(box, routing, change):
    routing.script(calls("gauge"), done())
    box.start().chat("how full?")
    if change == "tools":
        box.tool("fan")
    changes = {
        "model": {"routing": {"base_url": routing.url, "model": "other"}},
        "guard": {"routing_confidence": 0.5},
        "check": {"fr_completion_check": {"mode": "strict"}},
    }
    box.configure(**changes.get(change, {}))
    box.reload()
    assert route_of(box.chat("how full?")) == ("memory" if change == "nothing" else "upstream")


def test_memory_drops_the_route_used_longest_ago(box, routing):
    routing.script(*[calls("gauge"), done()] * 3)
    box.start(route_memory={"max_entries": 2})
    routes = [route_of(box.chat(said)) for said in ("one", "two", "one", "three", "one", "two")]
    assert routes == ["function", "function", "memory", "function", "memory", "upstream"]


@pytest.mark.parametrize(
    ("again", "route"),
    [
        ("Please light up, thanks!", "memory"),
        ("Jarvis, light up", "memory"),
        ("Jarvis, light up?", "upstream"),
    ],
)
def test_politeness_and_wake_words_do_not_hide_a_route(box, routing, again, route):
    routing.script(calls("lamp", on=True), "TASK_COMPLETE")
    box.start(ignore_words=["jarvis"]).chat("light up")
    assert route_of(box.chat(again)) == route


def test_the_answer_to_a_question_neither_replays_a_route_nor_replaces_it(box, routing, upstream):
    routing.script(calls("lamp", on=True), "TASK_COMPLETE", error(500))
    upstream.script("What shall the note say?", calls("note", text="light up"), done("Noted."))
    box.start(second_opinion=None).chat("light up")
    assert text_of(box.chat("take a note", "s")) == "What shall the note say?"
    assert text_of(box.chat("light up", "s")) == "Noted."
    assert route_of(box.chat("light up")) == "memory"
    assert box.runs == ['lamp {"on":true}', 'note {"text":"light up"}', 'lamp {"on":true}']


def test_a_route_that_stands_by_itself_stays_so_when_its_results_change(box, routing):
    routing.script(calls("meter"))
    routing.default = "TASK_COMPLETE"
    box.start().chat("how warm?")
    for level in "2345":
        (box.home / "level").write_text(level)
        response = box.chat("how warm?", "s")
        assert (route_of(response), text_of(response)) == ("memory", f"It reads {level}.")


def test_a_reply_that_was_worded_in_one_callers_chat_is_not_told_to_another(box, routing):
    kim, lee = ({"Authorization": f"Bearer key-of-{name}"} for name in ("kim", "lee"))
    routing.script(calls("gauge"), done("It is 1, and your lamp is on."), done("It is 1."))
    box.start(api_keys=["key-of-kim", "key-of-lee"]).chat("lamp on", "s", kim)
    told = [text_of(box.chat("gauge level", "s", key)) for key in (kim, kim, lee, kim)]
    assert told == ["It is 1, and your lamp is on."] * 2 + ["It is 1."] * 2
