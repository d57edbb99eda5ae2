"""Events and deltas read the same however a stream is cut up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.models.answers import Call, read_completion
from frouter.models.deltas import Assembly
from frouter.net import sse

WORDS = st.text('ab{}"\\ Å关\u2028', max_size=12)
CALLS = st.lists(
    st.builds(Call, st.sampled_from(["lamp", "clock"]), st.dictionaries(WORDS, WORDS, max_size=2))
)
KEYS = st.sampled_from(
    ["choices", "delta", "content", "tool_calls", "function", "name", "arguments", "index", "id"]
)
JUNK = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def pieces(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def assemble(deltas):
    assembly = Assembly()
    for delta in deltas:
        assembly.add({"choices": [{"delta": delta}]})
    return read_completion(assembly.body(), ())


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b": wait\r\n\r\ndata:a\r\n\r\n", [b"a"]),
        (b"event: x\nid: 1\ndata: a\ndata: b\n\ndata:\n\n", [b"a\nb"]),
        (b"data: a\r\rdata: [DONE] \r", [b"a", sse.DONE]),
        (b"\xef\xbb\xbfdata: a", [b"a"]),
    ],
)
def test_framing(stream, events):
    assert list(sse.read_events([stream])) == events


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["line", "lines"])
def test_an_endless_event_is_refused(piece):
    with pytest.raises(ValueError, match="over"):
        list(sse.read_events([piece] * 5))


@given(st.lists(st.sampled_from([b"data:", b"data: ", b":", b"\n", b"\r", b"\r\n", b"a", b"\x85", b" "])))
def test_whole_or_byte_by_byte(parts):
    stream = b"".join(parts)
    assert list(sse.read_events([stream])) == list(sse.read_events(pieces(stream, 1)))


@given(st.lists(WORDS), st.sampled_from([b"\n", b"\r", b"\r\n"]), st.integers(1, 20))
def test_what_is_written_is_read_back(values, newline, size):
    stream = b"".join(map(sse.event, values)).replace(b"\n", newline)
    assert list(map(json.loads, sse.read_events(pieces(stream, size)))) == values


@given(WORDS, CALLS, st.sampled_from(["counted", "zero", "absent"]), st.integers(1, 9))
def test_deltas_add_up_to_the_answer(text, calls, indexes, size):
    deltas = [{"content": piece} for piece in pieces(text, size)]
    for n, call in enumerate(calls):
        index = {"counted": {"index": n}, "zero": {"index": 0}, "absent": {}}[indexes]
        parts = [{"id": call.id, "function": {"name": call.name}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(json.dumps(call.arguments), size)]
        deltas += [{"tool_calls": [index | part]} for part in parts]
    completion = assemble(deltas)
    assert (completion.text, list(completion.calls)) == (text.strip(), calls)
    assert [call.id for call in completion.calls] == [call.id for call in calls]


@given(CALLS)
def test_whole_calls_with_no_id_stay_apart(calls):
    deltas = [{"tool_calls": [{**call.wire(), "id": "", "index": 0}]} for call in calls]
    assert list(assemble(deltas).calls) == calls


@given(st.lists(JUNK | st.builds(lambda call: {"tool_calls": [call]}, JUNK), max_size=4))
def test_junk_becomes_a_message_that_can_be_replayed(deltas):
    for call in assemble(deltas).wire().get("tool_calls", ()):
        assert call["id"] and call["function"]["name"]
        assert isinstance(json.loads(call["function"]["arguments"]), dict)


def test_interleaved_calls_and_streamed_reasoning():
    parts = [
        (0, {"name": "lamp", "arguments": '{"on":'}),
        (1, {"name": "clock"}),
        (0, {"arguments": "true}"}),
    ]
    deltas = [{"reasoning_content": piece} for piece in ("need ", "both", "", None)]
    completion = assemble([*deltas, *({"tool_calls": [{"index": n, "function": f}]} for n, f in parts)])
    assert completion.calls == (Call("lamp", {"on": True}), Call("clock", {}))
    assert completion.provider_fields == {"reasoning_content": "need both"}
