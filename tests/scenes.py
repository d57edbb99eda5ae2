"""What clients and upstreams send, and ways to stop a request at a chosen moment."""

import http.client
import json

from fake_model import calls
from harness import user, wait_until

from frouter.apis.chat import ChatRequest
from frouter.routing.turn import Caller

LAMP_ON = calls("lamp", on=True)
RAN_LAMP = ['lamp {"on":true}']
HALF_DONE = "Half done.\nTASK_INCOMPLETE"
FORGETFUL = {"route_memory": {"enabled": False}}

STAMP = "[Sat 2027-01-02 16:47 UTC] "
RUNTIME = "\n\nRuntime: agent=main | session=agent:main:explicit:s1 | sessionId=s1"
CONTEXT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nchannel: a\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
CARRIER = user([{"type": "text", "text": CONTEXT}])
GO_ON = "Continue the current task from the existing transcript, preserving completed work."
NO_ANSWER = "The previous attempt did not produce a user-visible answer. Continue from the current state."
TITLE_JOB = "### Task:\nName this chat.\n<chat_history>\nUSER: lamp on\n</chat_history>"
CLIENT_CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
CLIENT_ROUND = [
    {"role": "assistant", "content": None, "tool_calls": [CLIENT_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "found"},
]

WORDS = b'data: {"choices":[{"index":0,"delta":{"role":"assistant","content":"The ans"}}]}\n\n'
STOP = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n'
BUSY = b'data: {"error":{"message":"busy"}}\n\n'


def read(said, headers=None, caller="me", bypass=(), **body):
    messages = [user(said)] if isinstance(said, str) else said
    return ChatRequest({"messages": messages, **body}).turn(headers or {}, Caller(caller), bypass)


def queued(text):
    """OpenClaw's retry of a message that got no answer."""
    return f"{STAMP}[Queued user message from a previous active turn; context only.]\n{text}\n\n{GO_ON}"


def streams(*pieces, chunked=True):
    return lambda wire: wire.send_stream(pieces, chunked)


def drops(wire):
    wire.close_connection = True


def after(event, reply):
    return lambda wire: reply if event.wait(20) else None


def send(box, said, session=None, **body):
    """A request whose answer is not awaited. Closing the connection hangs up."""
    connection = http.client.HTTPConnection("127.0.0.1", box.port, timeout=20)
    messages = [user(said)] if isinstance(said, str) else said
    headers = {"Content-Type": "application/json", **({"X-Session-Id": session} if session else {})}
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": messages, **body}), headers)
    return connection


def answer_on(connection):
    text = json.load(connection.getresponse())["choices"][0]["message"]["content"]
    connection.close()
    return text


class SlowTool:
    """The tool `slow`, which runs until it is released."""

    def __init__(self, box):
        self._box = box
        box.tool("clock")
        box.tool("slow", f'until [ -e "{box.home}/go" ]; do sleep 0.02; done; echo finished')

    def wait_for_start(self):
        wait_until(lambda: "slow {}" in self._box.runs)

    def release(self):
        (self._box.home / "go").touch()


def contents(seen):
    """Of a request's messages, without the system prompt."""
    return [message["content"] for message in seen.messages if message["role"] != "system"]


def report_in(text):
    """The data in a handoff's note, or None."""
    _, found, note = text.partition("<local_tool_report>\n")
    return json.loads(note.splitlines()[1]) if found else None
