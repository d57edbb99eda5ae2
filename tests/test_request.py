"""Reading a chat request's body, and writing it again for the upstream."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.apis.body import MAX_DEPTH, MAX_MARKS, read_body
from frouter.apis.chat import ChatRequest
from frouter.apis.errors import HttpError
from frouter.apis.request import MAX_MESSAGES
from frouter.routing.handoff import Forward
from frouter.routing.turn import Caller
from frouter.state.sessions import Pending

TEXT = st.text('a"\\,:]}{ \né\x85灯😀', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
MESSAGES = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["user", "tool"]), "content": TEXT}, optional={"x": VALUES}
    ),
    min_size=1,
    max_size=3,
)
ONE = b'"messages":[{"role":"user","content":"hi"}]'


@st.composite
def bodies(draw):
    members = [*draw(st.dictionaries(TEXT, VALUES, max_size=3)).items(), ("messages", draw(MESSAGES))]
    return json.dumps(
        dict(draw(st.permutations([*members, ("model", "mine")]))),
        ensure_ascii=draw(st.booleans()),
        indent=draw(st.sampled_from([None, 1, "\t\r"])),
        separators=draw(st.sampled_from([(",", ":"), (" , ", " : ")])),
    ).encode()


def read(raw):
    return ChatRequest(read_body(bytearray(raw)))


@given(
    bodies(),
    st.integers(0, 150),
    st.integers(0, 2),
    st.sampled_from([b"", b"\xff", *b'" , ] } { : 1 \\'.split()]),
)
def test_it_accepts_a_damaged_body_exactly_when_json_does(raw, at, dropped, added):
    raw = raw[:at] + added + raw[at + dropped :]
    try:
        messages = json.loads(raw.decode())["messages"]
        is_valid = bool(messages) and all(
            isinstance(m["role"], str) and isinstance(m.get("content"), str | list | None) for m in messages
        )
    except (ValueError, LookupError, TypeError):
        is_valid = False
    try:
        assert read(raw) and is_valid
    except HttpError:
        assert not is_valid


@given(bodies(), TEXT)
def test_a_handoff_adds_its_turns_and_its_note_and_nothing_else(raw, note):
    body = json.loads(raw)
    body["messages"].append({"role": "user", "content": "now"})
    request = ChatRequest(json.loads(json.dumps(body)))
    assert request.forwarded(Forward()) == body
    *earlier, _ = body["messages"]
    added = [("user", "é"), ("assistant", "So."), ("user", f"now\n\n{note}" if note else "now")]
    assert request.forwarded(Forward(note, inserted=[Pending("é", "So.", 0)])) == body | {
        "messages": earlier + [{"role": role, "content": text} for role, text in added]
    }


def test_a_bom_is_skipped_and_a_repeated_key_is_sent_on_once():
    assert read(b'\xef\xbb\xbf{"model":"a","m\\u006fdel":"b",' + ONE + b"}").body["model"] == "b"


def nested(depth):
    return b"[" * depth + b"1" + b"]" * depth


def test_the_deepest_body_allowed_passes():
    assert read(b'{"a":%b,%b}' % (nested(MAX_DEPTH - 1), ONE)).body["a"]


REFUSED = {
    "empty": (b"", "not valid JSON"),
    "list": (b"[]", "not valid JSON"),
    "nan": (b'{"a":NaN,%b}' % ONE, "NaN"),
    "latin-1": (b'{"a":"\xe9",%b}' % ONE, "UTF-8"),
    "no messages": (b"{}", "messages"),
    "empty messages": (b'{"messages":[]}', "at least one"),
    "no role": (b'{"messages":[{}]}', "role"),
    "odd content": (b'{"messages":[{"role":"user","content":1}]}', "content"),
    "deep": (b'{"a":%b,%b}' % (nested(MAX_DEPTH), ONE), "deeper"),
    "deep message": (b'{"messages":[{"role":"user","content":%b}]}' % nested(MAX_DEPTH - 2), "deeper"),
    "bottomless": (b'{"a":%b}' % nested(50_000), "deep"),
    "many messages": (b'{"messages":[%b{"role":""}]}' % (b'{"role":""},' * MAX_MESSAGES), "over"),
    "many values": (b'{"a":[%b1],%b}' % (b"{}," * (MAX_MARKS // 2), ONE), "commas and brackets"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_body_is_refused_with_the_cause(case):
    raw, said = REFUSED[case]
    with pytest.raises(HttpError, match=said):
        read(raw)


def test_of_a_huge_message_both_ends_are_read():
    text = f"### Task:é😀{'a' * 2**21}</context>"
    turn = ChatRequest({"messages": [{"role": "user", "content": text}]}).turn({}, Caller("me"), ())
    assert (turn.skip, turn.text[:11], len(turn.text) < 2**16) == ("documents", text[:11], True)
