"""A cheap chat client, so that the cores go to what is measured."""

import http.client
import json
from typing import NamedTuple

BROKEN = (OSError, http.client.HTTPException)


class Reply(NamedTuple):
    status: int
    route: str | None
    body: bytes

    @property
    def text(self):
        if not self.body.startswith(b"data:"):
            return json.loads(self.body)["choices"][0]["message"]["content"]
        events = [json.loads(line[5:]) for line in self.body.splitlines() if line.startswith(b"data: {")]
        return "".join(c["delta"].get("content") or "" for event in events for c in event.get("choices", ()))


def chat_body(said, stream=False, history=(), **fields):
    messages = [*history, {"role": "user", "content": said}]
    body = {"model": "function-router", "stream": stream, **fields, "messages": messages}
    return json.dumps(body, ensure_ascii=False).encode()


class Client(http.client.HTTPConnection):
    """One kept-alive connection, which opens again after `close`."""

    def __init__(self, port, key=None):
        super().__init__("127.0.0.1", port, timeout=60)
        self._headers = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {key}"} if key else {}),
        }

    def post(self, body, session=None):
        headers = self._headers | ({"X-Session-Id": session} if session else {})
        self.request("POST", "/v1/chat/completions", body, headers)

    def reply(self):
        response = self.getresponse()
        return Reply(response.status, response.getheader("x-function-router-route"), response.read())

    def chat(self, body, session=None):
        self.post(body, session)
        return self.reply()

    def get(self, path):
        self.request("GET", path)
        response = self.getresponse()
        return Reply(response.status, None, response.read())
