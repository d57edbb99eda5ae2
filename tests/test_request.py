"""The scanner of request bodies, held against `json.loads`."""

import json
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from frouter.models.request import MAX_DEPTH, MAX_MARKS, MAX_MEMBERS, MAX_MESSAGES, BadRequest, ChatRequest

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


@given(bodies())
@example('{"é":1,"\\u00c3\\u00a9":2,'.encode() + ONE + b"}")
def test_it_reads_what_json_reads(raw):
    request, body = ChatRequest(raw), json.loads(raw)
    assert {name: request.field(name) for name in body} == body
    read = [(role, request.message(n).text) for n, role in enumerate(request.roles)]
    assert read == [(message["role"], message["content"]) for message in body["messages"]]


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
        assert ChatRequest(raw) and is_valid
    except BadRequest:
        assert not is_valid


@given(bodies())
def test_a_rewrite_keeps_every_other_byte(raw):
    request = ChatRequest(raw)
    assert b"".join(request.rewrite({})) == raw
    assert b"".join(request.rewrite({"model": [b'"big"']})) == raw.replace(b'"mine"', b'"big"')


@given(bodies(), TEXT)
def test_a_rewrite_adds_removes_and_edits(raw, note):
    request, body, earlier = ChatRequest(raw), json.loads(raw), {"role": "user", "content": "é"}
    messages = request.edit_message(len(request.roles) - 1, [earlier], note)
    rewritten = b"".join(
        request.rewrite({"model": None, "absent": None, "new": [b"1"], "messages": messages})
    )
    del body["model"]
    body["messages"][-1]["content"] += f"\n\n{note}" if note else ""
    body["messages"].insert(-1, earlier)
    assert json.loads(rewritten) == {**body, "new": 1}


def test_a_repeated_or_escaped_key_cannot_slip_past_a_rewrite():
    request = ChatRequest(b'\xef\xbb\xbf{"model":"a","m\\u006fdel":"b",' + ONE + b"}")
    assert b"".join(request.rewrite({"model": [b'"big"']})) == b'{"m\\u006fdel":"big",' + ONE + b"}"


@pytest.mark.parametrize("written", ["café 灯", "caf\\u00e9 \\u706f", "caf\\u00e9 灯", "café \\u706f"])
def test_the_text_of_a_large_message_is_read_however_it_is_escaped(written):
    raw = f'{{"messages":[{{"role":"user","content":"{written}","images":["{"A" * 100_000}"]}}]}}'
    assert ChatRequest(raw.encode()).message(0).text == "café 灯"


def nested(depth):
    return b"[" * depth + b"1" + b"]" * depth


def test_the_deepest_body_allowed_passes():
    assert ChatRequest(b'{"a":%b,%b}' % (nested(MAX_DEPTH - 1), ONE)).has("a")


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
    "bottomless": (b'{"a":%b}' % nested(50_000), "deeper"),
    "many messages": (b'{"messages":[%b{"role":""}]}' % (b'{"role":""},' * MAX_MESSAGES), "over"),
    "many keys": (b"{%b%b}" % (b"".join(b'"%d":1,' % n for n in range(MAX_MEMBERS)), ONE), "at most"),
    "many values": (b'{"a":[%b1],%b}' % (b"{}," * (MAX_MARKS // 2), ONE), "commas and brackets"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_body_is_refused_with_the_cause(case):
    raw, said = REFUSED[case]
    with pytest.raises(BadRequest, match=said):
        ChatRequest(raw)


def test_an_escaped_emoji_does_not_widen_a_huge_message():
    text = f"é😀灯{'a' * 2**21}C:\\users”"
    raw = json.dumps({"灯": "😀", "messages": [{"role": "user", "content": text}]}).encode()
    tracemalloc.start()
    request = ChatRequest(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * len(raw)
    read = request.message(0).text
    assert (read[:9], read[-9:], request.field("灯")) == (text[:9], text[-9:], "😀")
    with pytest.raises(BadRequest):
        ChatRequest(raw.replace(b"u201d", b"u201x"))
