"""Scripted (simulated) models, as a process of their own: `python scripted.py PORT`.

/routing/v1     reports log-probabilities as llama.cpp does. "please TOOL ID" is a call; it declines the rest.
/no-logprobs/v1 the same, without log-probabilities.
/upstream/v1    answers with the action ids that it was shown, or at length when asked to "talk".
GET /           the number of routing calls so far.

A message that ends in "despite STAGE-FAULT" gets that fault at that stage.
"""

import contextlib
import json
import re
import select
import socket
import struct
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import checkout  # noqa: F401

from frouter.proposers.model.prompts import COMPLETE, DECLINE

ACTION_ID = re.compile(r"\bs\d+n\d+\b")
STAGES = ("routing", "wording", "upstream")
FAULTS = ("hang", "trickle", "reset", "garbage")

_COMMAND = re.compile(r"(?:please|Call) (\w+) (\w+)")
_TALK = re.compile(rb"talk for (\d+) events of (\d+) characters, (\d+) us apart")
_FAULT = re.compile(r"despite (\w+)-(\w+)$")
_HEAD = {"id": "chatcmpl-scripted", "created": 1, "model": "scripted"}
_USAGE = {"prompt_tokens": 100_000, "completion_tokens": 5, "total_tokens": 100_005}
_LONGEST_FAULT_S = 30


def talk(events, characters=4, pause_us=0):
    """The message that asks the upstream for an answer of that shape."""
    return f"talk for {events} events of {characters} characters, {pause_us} us apart"


def _completion(message, finish, logprobs=None):
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": logprobs}
    return json.dumps({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}).encode()


def _event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _logprob(text):
    token = {"id": 1, "token": text, "bytes": list(text.encode()), "logprob": -0.001}
    return {**token, "top_logprobs": [token]}


def _seen(messages):
    """Which session's words reached this model shows in its answer, for the soak to check."""
    said = " ".join(m["content"] for m in messages if m["role"] == "user" and isinstance(m["content"], str))
    ran = "".join(re.findall(r'"ran":\[(.*?)\],"not_run"', said))
    return (
        f"seen={','.join(dict.fromkeys(ACTION_ID.findall(said)))} ran={','.join(ACTION_ID.findall(ran)[:1])}"
    )


def _decide(messages):
    """The routing model's message, and its tokens."""
    last = messages[-1]
    if last["role"] == "tool":
        text = f"Done. {_seen(messages)}\n{COMPLETE}"
    elif COMPLETE in last["content"]:
        text = COMPLETE
    elif command := _COMMAND.match(last["content"]):
        name, arguments = command[1], {"id": command[2]}
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": "call00001", "type": "function", "function": function}]
        written = re.findall(r"\w+|\W+", json.dumps([{"name": name, "arguments": arguments}]))
        return {"content": None, "tool_calls": calls}, ["<tool_call>", *written, "</tool_call>"]
    else:
        text = DECLINE
    return {"content": text}, re.findall(r"\s*\S+", text)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.send_whole(b"%d" % self.server.routing_calls)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        raw = self.rfile.read(length)
        if len(raw) < length:  # The proxy was killed.
            self.close_connection = True
        elif self.path.startswith("/upstream/"):
            self.answer_as_upstream(raw)
        else:
            self.answer_as_router(json.loads(raw))

    def answer_as_router(self, body):
        with self.server.lock:
            self.server.routing_calls += 1
        messages = body["messages"]
        if self.misbehaves("wording" if messages[-1]["role"] == "tool" else "routing", messages):
            return
        message, tokens = _decide(messages)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if body.get("max_tokens") == 1:
            message, tokens, finish = (
                {"content": tokens[0] if message["content"] else ""},
                tokens[:1],
                "length",
            )
        reports = body.get("logprobs") and self.path.startswith("/routing/")
        logprobs = {"content": list(map(_logprob, tokens))} if reports else None
        self.send_message(message, finish, body.get("stream"), logprobs)

    def answer_as_upstream(self, raw):
        # A benchmark's body is searched and not parsed, so that 10 MB cost this side little.
        if asked := _TALK.search(raw, max(0, len(raw) - 4096)) or _TALK.search(raw):
            events, characters, pause_us = map(int, asked.groups())
            if b'"stream":true' in raw or b'"stream": true' in raw:
                # LiteLLM ends a stream whose events are all alike.
                pair = [_event({"content": "x" * characters + end}) for end in " ,"]
                self.send_stream(pair * (events // 2), "stop", pause_us / 1e6)
            else:
                self.send_message({"content": "x" * characters * events}, "stop", stream=False)
            return
        body = json.loads(raw)
        if not self.misbehaves("upstream", body["messages"]):
            self.send_message({"content": f"Upstream. {_seen(body['messages'])}"}, "stop", body.get("stream"))

    def send_message(self, message, finish, stream, logprobs=None):
        message = {"role": "assistant", **message}
        if not stream:
            return self.send_whole(_completion(message, finish, logprobs))
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        return self.send_stream([_event(message)], finish)

    def send_whole(self, body):
        self.send_head(b"application/json", b"Content-Length: %d" % len(body), body)

    def send_stream(self, events, finish, pause_s=0):
        self.send_head(b"text/event-stream", b"Transfer-Encoding: chunked")
        for event in [*events, _event({}, finish), b"data: [DONE]\n\n", b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
            if pause_s:
                time.sleep(pause_s)

    def send_head(self, content_type, framing, body=b""):
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n%b\r\n\r\n%b" % (content_type, framing, body)
        )

    def misbehaves(self, stage, messages):
        said = next(m["content"] for m in reversed(messages) if m["role"] == "user")
        asked = _FAULT.search(said)
        if not asked or asked[1] != stage:
            return False
        self.close_connection = True
        getattr(self, asked[2])()
        return True

    def hang(self):
        select.select([self.connection], [], [], _LONGEST_FAULT_S)

    def trickle(self):
        self.send_head(b"application/json", b"Content-Length: 100000")
        for _ in range(_LONGEST_FAULT_S * 10):
            self.wfile.write(b" ")
            time.sleep(0.1)

    def reset(self):
        self.send_head(b"application/json", b"Content-Length: 100000", b'{"choices":')
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def garbage(self):
        self.wfile.write(bytes(range(256)) * 4)


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    routing_calls = 0
    lock = threading.Lock()


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
