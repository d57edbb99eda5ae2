"""What the scripted (simulated) models say in the benchmarks, as replies for the tests' FakeModel."""

import json
import re
import socket
import struct
import time
from functools import cache

import checkout  # noqa: F401
from fake_model import Says, done, hang

from frouter.proposers.model.prompts import COMPLETE, DECLINE


def obedient(calls_for, wording=lambda _: "Done."):
    """A routing model that makes the calls that `calls_for` gives for a message, or else declines."""

    def reply(wire):
        messages = wire.seen.messages
        if messages[-1]["role"] == "tool":
            return done(wording(messages))
        if COMPLETE in messages[-1]["content"]:
            return COMPLETE
        calls = calls_for(messages[-1]["content"])
        return Says(calls=calls) if calls else DECLINE

    return reply


def is_second_opinion(seen):
    """Only frouter's own prompt holds the word to decline with."""
    return DECLINE.encode() in seen.raw


def talks(events, pause_s=0):
    """An upstream that says "word " that often. It does not parse the request, to leave the cores free."""

    def paced(pieces):
        for piece in pieces:
            yield piece
            time.sleep(pause_s)

    def reply(wire):
        is_responses = wire.path.endswith("/responses")
        if not re.search(rb'"stream": ?true', wire.seen.raw):
            return wire.send_json(_response("word " * events)) if is_responses else "word " * events
        pieces = _stream(events, is_responses)
        return wire.send_stream(paced(pieces) if pause_s else pieces)

    return reply


def _response(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    return {"id": "resp_1", "object": "response", "status": "completed", "model": "big", "output": output}


@cache
def _stream(events, is_responses):
    if is_responses:
        word = {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "delta": "word "}
        end = {"type": "response.completed", "response": _response("word " * events)}
        return [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in [*[word] * events, end]]
    head = {"id": "chatcmpl-scripted", "object": "chat.completion.chunk", "created": 1, "model": "big"}
    word, end = (
        json.dumps({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
        for delta, finish in (({"content": "word "}, None), ({}, "stop"))
    )
    return [f"data: {event}\n\n".encode() for event in [*[word] * events, end, "[DONE]"]]


def _trickle(wire):
    wire.send_head(200, {"Content-Type": "application/json", "Content-Length": 300})
    for _ in range(300):
        wire.wfile.write(b" ")
        time.sleep(0.1)


def _reset(wire):
    wire.send_head(200, {"Content-Type": "application/json", "Content-Length": 300})
    wire.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.connection.close()
    wire.close_connection = True


def _garbage(wire):
    wire.wfile.write(bytes(range(256)) * 4)
    wire.close_connection = True


FAULTS = {"hang": hang, "trickle": _trickle, "reset": _reset, "garbage": _garbage}
