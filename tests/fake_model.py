"""A scripted OpenAI-compatible server on loopback, as the routing model or the upstream.

The benchmarks use it too.
"""

import contextlib
import json
import math
import re
import select
import socket
import sys
import threading
import weakref
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from frouter.proposers.model.prompts import DECLINE

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Says:
    """One answer, given streamed or not as the request asks."""

    text: str = ""
    calls: tuple = ()
    sure: float = 1.0
    """The probability of its first token."""
    finish: str | None = None
    fields: dict = field(default_factory=dict)

    def message(self):
        calls = [
            {
                "id": f"call{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for n, (name, arguments) in enumerate(self.calls)
        ]
        message = {"role": "assistant", "content": self.text or None, **self.fields}
        return {"tool_calls": calls, **message} if calls else message

    def tokens(self):
        texts = self.text.split(" ") if self.text else []
        if self.calls:
            written = [{"name": name, "arguments": arguments} for name, arguments in self.calls]
            texts += ["<tool_call>", json.dumps(written), "</tool_call>"]
        return [{"token": text, "logprob": 0.0 if n else math.log(self.sure)} for n, text in enumerate(texts)]


def calls(name, /, **arguments):
    return Says(calls=((name, arguments),))


def done(text="Done."):
    return Says(f"{text}\nTASK_COMPLETE")


def error(status, message="no", **headers):
    return lambda wire: wire.send_json({"error": {"message": message}}, status, headers)


def hang(wire):
    wire.wait_for_hang_up()


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes
    port: int
    """The caller's, which tells connections apart."""

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def is_probe(self):
        return 1 in (self.body.get("max_tokens"), self.body.get("max_completion_tokens"))

    @property
    def is_warm_up(self):
        return bool(re.fullmatch(r"Call \S+ now\.", str(self.messages[-1]["content"])))


class Wire(BaseHTTPRequestHandler):
    """A reply that is a function gets this, with the request in `seen`. It may return another reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(raw) < length:
            raise ConnectionAbortedError("the caller went away")
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.seen = Seen(self.path, headers, raw, self.client_address[1])
        reply = self.server.next_reply(self.seen)
        try:
            while callable(reply):
                reply = reply(self)
            if reply is not None:
                self.send_answer(Says(reply) if isinstance(reply, str) else reply)
        except OSError:
            self.close_connection = True
            self.server.hung_up.set()

    def send_answer(self, says):
        body, message, tokens = self.seen.body, says.message(), says.tokens()
        finish = says.finish or ("tool_calls" if says.calls else "stop")
        if self.seen.is_probe and self.server.is_routing:
            tokens, finish = tokens[:1], "length"
            message = {"role": "assistant", "content": tokens[0]["token"] if says.text else ""}
        head = {"id": "fake", "created": 1, "model": body["model"]}
        if not body.get("stream"):
            logprobs = {"content": tokens} if body.get("logprobs") and self.server.logprobs else None
            choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": logprobs}
            return self.send_json({**head, "object": "chat.completion", "choices": [choice], "usage": USAGE})
        pieces = [{"index": n, **call} for n, call in enumerate(message.pop("tool_calls", []))]
        deltas = [{**message, "content": ""}]
        deltas += [{"content": says.text[n : n + 8]} for n in range(0, len(says.text), 8)]
        deltas += [{"tool_calls": [piece]} for piece in pieces]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": USAGE})
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        return self.send_stream(f"data: {event}\n\n".encode() for event in [*events, "[DONE]"])

    def send_json(self, value, status=200, headers=None):
        data = json.dumps(value).encode()
        self.send_head(
            status, {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}
        )
        self.wfile.write(data)

    def send_stream(self, pieces, chunked=True):
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Connection": "close"}
        self.send_head(200, {"Content-Type": "text/event-stream", **framing})
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        self.wfile.write(b"0\r\n\r\n" if chunked else b"")

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def wait_for_hang_up(self):
        if select.select([self.connection], [], [], 30)[0]:
            self.server.hung_up.set()
        self.close_connection = True

    def log_message(self, *_):
        pass


class FakeModel(ThreadingHTTPServer):
    """Gives the scripted replies in turn, then `default`. A probe sees the next reply without using it up."""

    request_queue_size = 256

    def __init__(self, is_routing, port=0):
        super().__init__(("127.0.0.1", port), Wire)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.is_routing = is_routing
        self.logprobs = False
        self.default = DECLINE if is_routing else "From upstream."
        self.warm_up_reply = calls("any")
        self.count = 0
        self.requests = []
        """These two leave out the warm-ups."""
        self.warm_ups = []
        self.hung_up = threading.Event()
        self._script = deque()
        self._connections = weakref.WeakSet()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def script(self, *replies):
        self._script.extend(replies)

    def next_reply(self, seen):
        if self.is_routing and seen.is_warm_up:
            self.warm_ups.append(seen)
            return self.warm_up_reply
        self.count += 1
        self.requests.append(seen)
        if not self._script:
            return self.default
        return self._script[0] if self.is_routing and seen.is_probe else self._script.popleft()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
