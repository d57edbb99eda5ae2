"""The baseline for real_model.py: the flow that one would write first.

No guard, one call a round, a round for the reply, and a check under a prompt of its own. It calls the
model directly, so it is spared the cost of being a proxy.
"""

import json
import subprocess
from dataclasses import dataclass, field

import requests

SYSTEM = (
    "You operate this device's tools. If the user asks for something that a tool does, call it. If not, "
    "say briefly that you cannot. After a tool has returned, tell the user the outcome."
)
CHECK_SYSTEM = (
    "You review a conversation between a user and an assistant that can call tools. Decide whether the "
    "user's request has been carried out. It is complete if the tools succeeded and the assistant said so, "
    "or if the assistant is waiting for the user to choose or confirm. It is incomplete if a tool failed or "
    "part of the request is left. Answer with TASK_COMPLETE or TASK_INCOMPLETE, and nothing else."
)
MAX_ROUNDS = 8


@dataclass
class Handled:
    calls: list = field(default_factory=list)
    model_calls: int = 0
    is_local: bool = False


class Plain:
    def __init__(self, url, model, functions, script):
        self._url, self._model, self._script = f"{url}/chat/completions", model, script
        self._tools = [{"type": "function", "function": function} for function in functions]
        self._http = requests.Session()

    def warm_up(self):
        self._ask(Handled(), _opening("hello"), tools=self._tools, max_tokens=1)

    def handle(self, text):
        handled, messages = Handled(), _opening(text)
        for _ in range(MAX_ROUNDS):
            message = self._ask(handled, messages, tools=self._tools, parallel_tool_calls=False)
            if not message.get("tool_calls"):
                handled.is_local = bool(handled.calls) and self._check(handled, [*messages[1:], message])
                break
            call = message["tool_calls"][0]
            handled.calls.append(call["function"])
            output = subprocess.check_output(
                ["/bin/sh", self._script], input=call["function"]["arguments"], text=True
            )
            messages += [
                {**message, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": output},
            ]
        return handled

    def _check(self, handled, messages):
        lines = [
            f"{m['role']}: {m.get('content') or json.dumps(m.get('tool_calls', [{}])[0].get('function'))}"
            for m in messages
        ]
        review = [{"role": "system", "content": CHECK_SYSTEM}, {"role": "user", "content": "\n".join(lines)}]
        return "TASK_COMPLETE" in (self._ask(handled, review, max_tokens=16).get("content") or "")

    def _ask(self, handled, messages, max_tokens=256, **parameters):
        handled.model_calls += 1
        body = {
            "model": self._model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": max_tokens,
            **parameters,
        }
        response = self._http.post(self._url, json=body, timeout=300)
        response.raise_for_status()
        return response.json()["choices"][0]["message"]


def _opening(text):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
