"""Who may do what, and what stays on the box."""

import json
import time

import pytest
from fake_model import Says, calls, done, error
from harness import LAMP, ROUTE, assistant, text_of, user, wait_until
from rig import gated, lowered
from scenes import (
    CLIENT_ROUND,
    FORGETFUL,
    GO_ON,
    HALF_DONE,
    LAMP_ON,
    RAN_LAMP,
    STAMP,
    answer_on,
    contents,
    queued,
    send,
)

from frouter.config import Model, from_json
from frouter.config.userfiles import ConfigError
from frouter.models.endpoint import is_far

KID, PARENT = ({"Authorization": f"Bearer key-of-{name}"} for name in ("kid", "parent"))
KEYS = [{"name": "kid", "key": "key-of-kid", "tools": ["la*"]}, {"name": "parent", "key": "key-of-parent"}]
DOOR = {"type": "object", "properties": {"door": {"enum": ["front", "back"]}}, "required": ["door"]}
WIFI = {"type": "object", "properties": {"network": {"type": "string"}}}
ASKED, TOLD = "password of batcave", "It is hunter22."


@pytest.fixture
def box(box):
    box.tool("lamp", 'echo "[$FR_CALLER]"', parameters=LAMP, phrases=["lamp {on}"], reply="For {result}.")
    box.tool(
        "unlock", parameters=DOOR, phrases=["unlock {door}"], confirm="Unlock the {door} door?", reply="Open."
    )
    box.tool("gauge")
    box.tool(
        "wifi",
        "echo hunter22",
        parameters=WIFI,
        phrases=["password of {network}"],
        private=True,
        reply="It is {result}.",
    )
    return box


def test_a_key_uses_only_its_own_tools_whoever_proposes(box, routing):
    routing.script(calls("gauge"), done(), calls("gauge"))
    box.start(api_keys=KEYS).chat("how full?", headers=PARENT)
    for said in ("unlock front", "how full?", "made up by the model"):
        assert "not allowed to use" in text_of(box.chat(said, "s", KID))
    box.chat("yes", "s", KID)
    assert text_of(box.chat("lamp on", "s", KID)) == "For [kid]."
    assert box.runs == ["gauge {}", *RAN_LAMP]
    lines = box.request_lines(6)
    assert [(line["route"], line["why"]) for line in lines[1:4]] == [
        (route, "not-allowed") for route in ("phrase", "memory", "function")
    ]
    assert [line["caller"] for line in lines] == ["parent"] + ["kid"] * 5
    assert json.loads(box.cli("stats", "--json").stdout)["requests"] == 6


def test_what_was_learnt_among_a_few_tools_is_not_replayed_among_more(box, routing):
    routing.script(LAMP_ON, "TASK_COMPLETE")
    box.start(api_keys=KEYS)
    routes = [box.chat("open up", headers=key).headers[ROUTE] for key in (KID, KID, PARENT)]
    assert routes == ["function", "memory", "upstream"]


def test_a_right_that_is_taken_away_ends_a_held_call(box):
    assert text_of(box.start(api_keys=KEYS).chat("unlock back", "s", PARENT)) == "Unlock the back door?"
    box.configure(api_keys=[KEYS[1] | {"tools": []}])
    box.reload()
    box.chat("yes", "s", PARENT)
    assert box.runs == []


def test_each_key_sees_only_its_own_history_on_loopback_too(box):
    box.start(api_keys=[*KEYS, "key-of-guest"]).chat("lamp on", headers=PARENT)
    keys = PARENT, KID, {"Authorization": "Bearer key-of-guest"}
    assert [len(box.get("/v1/tool_history", headers=key).json()["entries"]) for key in keys] == [1, 0, 0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ([{"key": "k"}], "name' is missing"),
        ([{"name": "a b", "key": "k"}], "letters"),
        ([{"name": "a", "key": "k", "tool": []}], "did you mean 'tools'"),
        ([{"name": "a", "key": "k", "tools": "lamp"}], "list of tool names"),
        (["k", {"name": "a", "key": "k", "tools": []}], "same key"),
    ],
)
def test_a_mistake_in_a_key_is_named(tmp_path, keys, said):
    with pytest.raises(ConfigError, match=said):
        from_json({"api_keys": keys}, tmp_path / "config.json")


@pytest.mark.parametrize(
    ("answer", "runs"),
    [
        ("Ja.", 1),
        ("Yes, please", 1),
        ("yes, unlock it", 1),
        ("aye aye", 1),
        ("yes but later", 0),
        ("yes, the back door", 0),
    ],
)
def test_confirming_by_voice(box, answer, runs):
    assert text_of(box.start(yes_words=["aye aye"]).chat("unlock front", "s")) == "Unlock the front door?"
    box.chat(answer, "s")
    assert len(box.runs) == runs


def assert_kept_private(box):
    history = box.get("/v1/tool_history").text.encode()
    for sent in [history, *(seen.raw for seen in box.upstream.requests)]:
        assert b"hunter22" not in sent and b"batcave" not in sent, sent


@pytest.mark.parametrize("session", [None, "s"])
def test_a_private_turn_never_reaches_the_upstream(box, upstream, session):
    assert text_of(box.start().chat(ASKED, session)) == TOLD
    turn = [user(STAMP + ASKED), assistant([{"type": "text", "text": TOLD}])]
    resent = [
        "why?",
        queued(ASKED),
        [user(ASKED), user(GO_ON)],
        [*turn, user("why?")],
        [*turn, user("search"), *CLIENT_ROUND],
        f"### Task:\nName it.\n<chat_history>\nUSER: {ASKED}\nASSISTANT: {TOLD}\n</chat_history>",
        f"<conversation>\n[User]: {STAMP}{ASKED}\n\n[Assistant]: {TOLD}</conversation>",
    ]
    for between in (box.reload, box.restart, lambda: box.cli("forget", "all")):
        assert [text_of(box.chat(said, session)) for said in resent] == ["From upstream."] * len(resent)
        assert_kept_private(box)
        between()
    box.chat([user("hello"), assistant("It is late."), *turn, user("why?")], session)
    assert [m["content"] for m in upstream.requests[-1].messages[:3]] == ["hello", "It is late.", "[private]"]
    assert not [f for f in (box.home / "state").rglob("*.json") if b"hunter22" in f.read_bytes()]


@pytest.mark.parametrize("then", [HALF_DONE, error(500), Says(calls=(("wifi", {}),), finish="length")])
def test_a_private_task_that_is_not_finished_stays_on_the_box(box, routing, upstream, then):
    routing.script(calls("wifi", network="batcave"))
    routing.default = then
    answer = text_of(box.start().chat("batcave, and a poem", "s"))
    assert ("hunter22" in answer, upstream.requests) == (True, [])
    box.chat([user("batcave, and a poem"), assistant(answer), user("why?")], "s")
    assert_kept_private(box)


def test_a_private_question_that_is_dropped_shows_the_upstream_no_value(box):
    box.tool("set_wifi", parameters=WIFI, phrases=["call it {network}"], private=True, confirm=True)
    question = text_of(box.start().chat("call it batcave", "s"))
    box.chat([user("call it batcave"), assistant(question), user("what?")], "s")
    box.chat([user("what?"), assistant("Do you want that?"), user("yes")], "s")
    assert_kept_private(box)


def test_forget_all_forgets_the_history_too(box):
    box.start().chat("lamp on", "s")
    assert box.cli("forget", "all").returncode == 0
    assert box.get("/v1/tool_history").json() == {"entries": []}
    assert list((box.home / "state").rglob("*.json")) == []
    box.chat("lamp off", "s")
    assert len(box.get("/v1/tool_history").json()["entries"]) == 1


def test_a_failed_call_stops_the_rest_of_its_round(box, routing):
    routing.script(Says(calls=(("sleep", {"seconds": 9}), *LAMP_ON.calls)), "It timed out.")
    box.start(tool_exec_timeout_s=0.1).chat("wait, and then light up")
    assert box.runs == []
    assert "Not run, because an earlier call" in routing.requests[1].messages[-1]["content"]


def test_a_long_script_holds_up_its_session_only_briefly_and_its_retry_still_waits(box):
    release = gated(box)
    box.configure()
    first = send(box.launch(command=lowered("routing.exchange", SCRIPT_PATIENCE_S=0.1)), "slow", "s")
    wait_until(lambda: box.runs)
    assert text_of(box.chat("lamp on", "s")) == "For ."
    first.close()
    retry = send(box, "slow", "s")
    box.get("/health")
    release()
    assert (answer_on(retry), box.runs) == ("Finished.", ["slow {}", *RAN_LAMP])


def test_a_box_with_no_upstream_suggests_the_callers_own_tools(box):
    box.start(routing=None, upstream=None, api_keys=KEYS)
    helps = [text_of(box.chat("help", headers=key, stream=key is KID)) for key in (KID, PARENT)]
    assert all(text.startswith('Nothing on this box can answer that. You can say: "lamp ') for text in helps)
    assert ["unlock" in text for text in helps] == [False, True]
    assert text_of(box.chat(helps[0].split('"')[1], headers=KID)) == "For [kid]."
    for not_a_person in ({"said": [user("hi"), *CLIENT_ROUND]}, {"said": "hi", "n": 2}):
        assert box.chat(headers=KID, **not_a_person).status_code == 503


def test_reload_reports_how_it_went(box):
    box.configure()
    assert (box.cli("reload").returncode, "no daemon is running" in box.cli("reload").stderr) == (1, True)
    box.launch().tool("ping", phrases=["ping"], reply="Pong.")
    box.tool("ghost", script=None)
    went = box.cli("reload")
    assert (went.returncode, went.stdout) == (0, "reloaded, with 6 tools\n")
    assert "ghost has no script" in went.stderr and text_of(box.chat("ping")) == "Pong."
    (box.home / "functions.jsonl").write_text("{")
    went = box.cli("reload")
    assert went.returncode == 78 and "nothing has changed" in went.stderr and "line 1" in went.stderr
    assert text_of(box.chat("ping")) == "Pong."


@pytest.fixture
def renames(box):
    """A private tool that asks first, on a box with the second opinion."""
    box.tool(
        "rename", parameters=WIFI, phrases=["call it {network}"], private=True, confirm=True, reply="Renamed."
    )
    return box.start(second_opinion=None)


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize(
    ("answer", "restarts", "runs"),
    [
        ("yes", False, 1),
        ("yes, call it batcave", False, 1),
        ("yes, call it batcave", True, 0),
        ("no", False, 0),
        ("no, make it hunter22", False, 0),
        ("is Batcave a good name?", False, 0),
    ],
)
def test_the_answer_to_a_private_question_stays_on_the_box(renames, session, answer, restarts, runs):
    box, said = renames, []
    for text in ("call it batcave", answer, "why?"):
        if restarts and text == answer:
            box.restart()
        said += [user(text), assistant(text_of(box.chat([*said, user(text)], session)))]
    assert box.runs == ['rename {"network":"batcave"}'] * runs
    assert_kept_private(box)
    assert [text_of(box.chat(plain)) for plain in ("yes", "no")] == ["From upstream."] * 2
    assert [seen.messages for seen in box.upstream.requests[-2:]] == [[user("yes")], [user("no")]]


def test_a_private_question_does_not_swallow_a_yes_to_the_upstream(renames, upstream):
    renames.chat("call it batcave", "s")
    renames.chat("write a poem", "s")
    answer = renames.chat([user("write a poem"), assistant("Shall it rhyme?"), user("yes")], "s")
    assert text_of(answer) == "From upstream."
    assert upstream.requests[-1].messages[-1]["content"].startswith("yes\n")
    assert_kept_private(renames)


def test_a_private_phrase_with_a_bad_value_stays_on_the_box(box, upstream):
    pin = {"type": "object", "properties": {"pin": {"type": "integer", "maximum": 9999}}}
    box.tool("pin", parameters=pin, phrases=["set the pin to {pin}"], private=True)
    assert box.start(second_opinion=None).chat("set the pin to 54321").headers[ROUTE] != "upstream"
    explained = json.loads(box.cli("explain", "--json", "set the pin to 54321").stdout)
    assert (explained["route"], explained["why"]) == ("function", box.request_lines(1)[0]["why"])
    assert (box.runs, upstream.requests) == ([], [])


def test_a_message_that_was_private_once_is_kept_when_the_routing_model_fails(box, routing, upstream):
    routing.script(calls("wifi", network="batcave"), "TASK_COMPLETE", error(500))
    box.start(second_opinion=None, **FORGETFUL)
    assert [text_of(box.chat("batcave's key?")) == TOLD for _ in range(2)] == [True, False]
    assert upstream.requests == []


def test_what_a_rewritten_retry_was_told_of_a_private_call_is_not_resent(box, upstream):
    box.start().chat(ASKED, "s")
    upstream.script(error(500))
    told = text_of(box.chat(queued(ASKED), "s"))
    assert "hunter22" in told
    box.chat([user(ASKED), assistant(told), user("why?")], "s")
    assert_kept_private(box)


def impatient(box):
    box.configure()
    return box.launch(command=lowered("routing.exchange", SCRIPT_PATIENCE_S=0.1))


def test_a_retry_that_waits_for_a_long_script_holds_up_nothing_either(box):
    release = gated(box)
    first = send(impatient(box), "slow", "s")
    wait_until(lambda: box.runs)
    first.close()
    retry = send(box, "slow", "s")
    time.sleep(0.3)  # For it to arrive, which nothing outside shows.
    assert text_of(box.chat("lamp on", "s", timeout=5)) == "For ."
    release()
    assert (answer_on(retry), box.runs) == ("Finished.", ["slow {}", *RAN_LAMP])


def test_a_script_that_was_overtaken_is_not_what_again_means(box, routing, upstream):
    release = gated(box)
    first = send(impatient(box), "slow", "s")
    wait_until(lambda: box.runs)
    box.chat("lamp on", "s")
    release()
    assert answer_on(first) == "Finished."
    box.chat("again", "s")
    assert [m["content"] for m in routing.requests[0].messages if m["role"] == "user"] == ["lamp on", "again"]
    assert contents(upstream.requests[0]) == ["lamp on", "For .", "slow", "Finished.", "again"]


def test_nor_is_it_the_turn_before_a_script_that_still_runs(box, routing):
    release = gated(box)
    impatient(box).chat("lamp on", "s")
    first = send(box, "slow", "s")
    wait_until(lambda: len(box.runs) == 2)
    box.chat("again", "s")
    release()
    assert (answer_on(first), contents(routing.requests[0])) == ("Finished.", ["again"])


def test_a_bare_yes_confirms_neither_of_two_open_questions(box, routing):
    release = gated(box)
    routing.script(calls("slow"), "TASK_INCOMPLETE", calls("unlock", door="back"))
    first = send(impatient(box), "back up, then open up", "s")
    wait_until(lambda: box.runs)
    assert text_of(box.chat("unlock front", "s")) == "Unlock the front door?"
    release()
    assert answer_on(first).endswith("Unlock the back door?")
    assert "nothing was run" in text_of(box.chat("yes", "s")).lower()
    assert box.runs == ["slow {}"]


@pytest.mark.parametrize("session", [None, "s"])
def test_forget_in_mid_request_runs_nothing_twice(box, session):
    release = gated(box)
    first = send(box.start(), "slow", session)
    wait_until(lambda: box.runs)
    first.close()
    assert box.cli("forget", "all").returncode == 0
    retry = send(box, "slow", session)
    box.get("/health")
    release()
    assert (answer_on(retry), box.runs) == ("Finished.", ["slow {}"])


@pytest.mark.parametrize("verdict", ["TASK_COMPLETE", "Unclear."])
def test_a_request_in_progress_brings_back_nothing_that_was_forgotten(box, routing, upstream, verdict):
    release = gated(box)
    routing.script(calls("slow"), verdict)
    box.start().chat("lamp on", "s")
    asked = send(box, "back up", "s")
    wait_until(lambda: len(box.runs) == 2)
    box.cli("forget", "all")
    release()
    answer_on(asked)
    box.chat("why?", "s")
    assert not [seen for seen in (routing.requests[-1], *upstream.requests) if b"lamp on" in seen.raw]


def test_a_private_message_is_blanked_while_it_runs_and_when_only_its_retry_arrives(box, upstream):
    wait = f"until [ -e {box.home}/go ]; do sleep 0.02; done"
    box.tool("join", wait, parameters=WIFI, phrases=["join {network}"], private=True, reply="Joined.")
    asked = send(box.start(), "join batcave", "s")
    wait_until(lambda: box.runs)
    box.chat([user("Generate a title for this conversation:"), user("join batcave")], "s")
    (box.home / "go").touch()
    assert answer_on(asked) == "Joined."
    box.chat(queued(ASKED))
    assert len(upstream.requests) == 2
    assert_kept_private(box)


def test_a_routing_model_at_the_upstream_sees_no_private_result(box, upstream):
    box.start(
        wait_for_model=False, routing={"base_url": upstream.url, "model": "small"}, routing_confidence=0
    )
    upstream.default = calls("wifi")
    assert text_of(box.chat("what is the key?")).startswith(TOLD)
    assert_kept_private(box)


@pytest.mark.parametrize(
    ("host", "far"),
    [
        ("localhost:8080", False),
        ("192.168.1.9", False),
        ("[::1]:80", False),
        ("nas.lan", False),
        ("api.example.com", True),
        ("8.8.8.8", True),
        ("nas:4000", True),
    ],
)
def test_which_routing_servers_are_far(host, far):
    assert is_far(Model(f"http://{host}/v1", "small"), [Model("http://nas:4000/v1", "big")]) == far


def test_a_private_reply_is_neither_spoken_nor_embedded_by_the_upstream(box, upstream):
    box.tool("pin", phrases=["pin"], private=True, reply="It is hunter22. Keep it safe!")
    told = text_of(box.start().chat("pin"))
    upstream.default = lambda wire: wire.send_json({})
    for path, given in [("audio/speech", told), ("audio/speech", TOLD), ("embeddings", ["Tea.", told, [1]])]:
        assert box.post(f"/v1/{path}", {"input": given}).ok
    assert [seen.body["input"] for seen in upstream.requests] == ["[private]"] * 2 + [
        ["Tea.", "[private]", [1]]
    ]
