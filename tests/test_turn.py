"""Whose turn it is, what was said, and in whose session."""

import pytest
from fake_model import done
from harness import ROUTE, assistant, text_of, user
from scenes import (
    CARRIER,
    CLIENT_ROUND,
    CONTEXT,
    GO_ON,
    LAMP_ON,
    NO_ANSWER,
    RAN_LAMP,
    RUNTIME,
    STAMP,
    TITLE_JOB,
    contents,
    queued,
    read,
)

from frouter.routing.turn import Kind

METADATA = 'Conversation info (untrusted metadata):\n{"sender":"kim"}\n\n'
FENCED = '\n```json\n{\n  "sender": "kim"\n}\n```\n\n'
CLIENT_TOOLS = [{"type": "function", "function": {"name": "ls"}}]


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize(
    "said",
    [
        [system("You are a personal assistant."), user(f"{STAMP}lamp on{RUNTIME}"), CARRIER],
        [user("a turn that failed"), user("lamp on")],
        [user("hi"), *CLIENT_ROUND, assistant("Hello."), user("lamp on"), system("Be brief.")],
        [user([{"type": "text", "text": "lamp on"}])],
        f"{METADATA}{STAMP}lamp on",
        f"{STAMP}Sender (untrusted metadata):{FENCED}Reply (untrusted, for context):{FENCED}lamp on",
        f"Conversation info: ⟦openclaw:ctx⟧{FENCED}lamp on",
        "Chat history: ⟦openclaw:ctx⟧\nkim: lamp off\nlee: no\n\nlamp on",
        "lamp on\n\nContext: ⟦openclaw:ctx⟧\ntopic: lamp off",
        f"{CONTEXT}\n\n{STAMP}lamp on",
    ],
)
def test_wrappers_are_removed(said):
    turn = read(said)
    assert (turn.kind, turn.skip, turn.text) == (Kind.HUMAN, "", "lamp on")


@pytest.mark.parametrize(
    "text",
    [
        "  Lamp   ON \n",
        "[kitchen] lamp on",
        "[2027-01-02] lamp on",
        f"write {STAMP}in the log",
        "note this\n\nRuntime: 90 minutes",
        'Sender:\n{"name":"kim"}\n\nlamp on',
        "what is my heartbeat?",
        "The previous song, please",
    ],
)
def test_other_text_is_routed_as_typed(text):
    assert (read(text).text, read(text).skip) == (text, "")


@pytest.mark.parametrize(
    "said",
    [
        TITLE_JOB,
        "### Task:\nYou are an autocompletion system.\n<text>lamp on</text>",
        [system("Available Tools: []"), user("Query: lamp on")],
        "Your task is to reflect the speaker's likely facial expression.\n\nMessage: ```lamp on```",
        'You have been provided with a set of responses from various models to the query: "lamp on"',
        "Provide a concise, 5-word-or-less title for the conversation.\n\nUser: lamp on",
        [user("Generate a title for this conversation:\n"), user("lamp on")],
        [system("You are a title generator."), user("lamp on")],
        "Provide a detailed prompt for continuing our conversation above.",
        "Continue if you have next steps",
        [system("Generate a concise session title (3-6 words"), user("lamp on")],
        [system("You are a context summarization assistant."), user("lamp on")],
        [user([{"type": "text", "text": "<conversation>\n[User]: lamp on</conversation>"}])],
        f"{STAMP}Pre-compaction memory flush. Store memories now.",
        [user(f"{STAMP}Follow the heartbeat monitor scratch context when provided."), CARRIER],
        "If nothing needs attention, reply HEARTBEAT_OK.",
        f"{STAMP}[OpenClaw heartbeat poll]",
        "A new session was started via /new or /reset. Execute your Session Startup sequence now",
        "[My-Job] lamp on",
        [system("This is [my-job]."), user("lamp on")],
    ],
)
def test_background_jobs(said):
    turn = read(said, bypass=["[my-job]"])
    assert turn.kind is Kind.BACKGROUND and turn.skip


def test_a_task_header_marks_a_job_unless_it_is_empty():
    kinds = [read("lamp on", {"x-openwebui-task": task}).kind for task in ("title_generation", "")]
    assert kinds == [Kind.BACKGROUND, Kind.HUMAN]


def test_a_marker_in_an_answered_turn_is_history():
    said = [user("Generate a title for this conversation: [my-job]"), assistant("Lamps"), user("lamp on")]
    assert read(said, bypass=["[my-job]"]).skip == ""


@pytest.mark.parametrize("rest", [CLIENT_ROUND, [*CLIENT_ROUND, CARRIER], [assistant("It is")]])
def test_continuations(rest):
    assert read([user("lamp on"), *rest]).kind is Kind.CONTINUATION


@pytest.mark.parametrize(
    ("said", "original"),
    [
        (queued("lamp on") + RUNTIME, "lamp on"),
        (queued(f"{STAMP}lamp on\n\nplease"), "lamp on\n\nplease"),
        ([user("lamp on"), assistant("Done."), user(queued("why is the lamp on"))], "why is the lamp on"),
        ([user(f"{STAMP}lamp on{RUNTIME}"), *CLIENT_ROUND, user(STAMP + GO_ON), CARRIER], "lamp on"),
        ([user("lamp on"), assistant(""), user(NO_ANSWER), user(NO_ANSWER)], "lamp on"),
        ([user(queued("lamp on")), user(NO_ANSWER)], "lamp on"),
    ],
)
def test_a_rewritten_retry_is_about_one_message(said, original):
    turn = read(said)
    assert turn.kind is Kind.RETRY
    assert turn.about == original


@pytest.mark.parametrize(
    ("said", "body", "why"),
    [
        ("lamp on", {"response_format": {"type": "json_object"}}, "json-output"),
        ("lamp on", {"response_format": {"type": "json_schema", "json_schema": "x" * 70_000}}, "json-output"),
        ("lamp on", {"tool_choice": "none"}, "tool-choice"),
        ("lamp on", {"tool_choice": "required"}, "tool-choice"),
        ("lamp on", {"tool_choice": CLIENT_TOOLS[0]}, "tool-choice"),
        ("lamp on", {"n": 2}, "several-choices"),
        ("lamp on", {"model": "upstream"}, "model-name"),
        ([user([{"type": "text", "text": "lamp on"}, {"type": "image_url"}])], {}, "attachment"),
        ([user([{"type": "file"}])], {}, "attachment"),
        (f"{STAMP}[media attached: a.pdf (application/pdf)]\nlamp on", {}, "attachment"),
        ("### Task:\nRespond.\n<context>lamp on</context>\nwhat does it say?", {}, "documents"),
        ("lamp on " * 300, {}, "too-long"),
        (" ", {}, "empty"),
        ("lamp on", {"tools": CLIENT_TOOLS, "tool_choice": "auto", "n": 1, "model": "any"}, ""),
        ("lamp on", {"response_format": {"type": "text"}, "tool_choice": None, "n": None}, ""),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_human_turn_may_skip_routing(said, body, why):
    turn = read(said, **body)
    assert (turn.kind, turn.skip) == (Kind.HUMAN, why)


def test_session_ids_in_order_of_precedence():
    in_headers = ["x-openclaw-session-key", "x-openclaw-session-id", "x-session-id", "session_id"]
    in_headers += ["x-session-affinity", "x-openwebui-chat-id"]
    in_body = ["session_key", "sessionKey", "session_id", "sessionId"]
    in_body += ["conversation_id", "conversationId", "chat_id", "chatId"]
    headers, body, metadata = {}, {"user": "kim"}, {}
    assert read("hi", **body).session_id == "kim"
    for place, names in ((metadata, in_body), (body, in_body), (headers, in_headers)):
        for name in reversed(names):
            place[name] = f"{name} {len(metadata) + len(body) + len(headers)}"
            assert read("hi", headers, metadata=metadata, **body).session_id == place[name]


def test_an_id_is_text_or_a_whole_number():
    assert read("hi", {"x-session-id": " "}, chat_id={}, metadata="x", user=True).session_id is None
    assert read("hi", chat_id=7).session_id == "7"


@pytest.mark.parametrize("reply", ["Done. ", ""])
def test_without_an_id_the_history_names_the_session(reply):
    history = [message for n in range(9) for message in (user(f"say {n}"), assistant(str(n)))]
    first = read([*history, user(f"{STAMP}lamp on{RUNTIME}"), CARRIER])
    later = [*history, user(f"{STAMP}lamp on"), assistant(reply), user("retry")]
    assert first.key_after(reply) == read(later).session_key != read(later, caller="you").session_key
    assert first.key_after("Another reply.") != read(later).session_key


def test_wrappers_are_removed_for_routing_only(box, routing, upstream):
    said = [system("You are a personal assistant."), user(f"{METADATA}{STAMP}lamp on{RUNTIME}"), CARRIER]
    box.start().chat(said, tools=CLIENT_TOOLS)
    assert contents(routing.requests[0]) == ["lamp on"]
    assert "You are a personal" not in routing.requests[0].raw.decode()
    assert upstream.requests[0].body == {"model": "big", "messages": said, "tools": CLIENT_TOOLS}


def test_only_the_fresh_human_turn_reaches_the_routing_model(box, routing, upstream):
    box.start(bypass_patterns=["[my-job]"])
    routing.script(LAMP_ON, done())
    for said in ([user("lamp on"), *CLIENT_ROUND, CARRIER], [user(TITLE_JOB)], [user("[my-job] lamp on")]):
        assert box.chat(said).headers[ROUTE] == "upstream"
        assert upstream.requests[-1].messages == said
    assert box.chat("lamp on", model="upstream").headers[ROUTE] == "upstream"
    assert routing.requests == []
    assert text_of(box.chat([user("lamp on"), CARRIER], tools=CLIENT_TOOLS)) == "Done."
    assert box.runs == RAN_LAMP
