"""Chat Completions."""

import secrets
import time

from frouter.apis.request import ApiRequest, check_messages
from frouter.models.answers import Usage
from frouter.models.relay import CHAT
from frouter.net import sse
from frouter.routing.handoff import Forward
from frouter.text import Json, dig, encode


class ChatRequest(ApiRequest):
    dialect = CHAT
    text_part = "text"

    def __init__(self, body: Json) -> None:
        """Raises `HttpError`."""
        super().__init__(body, check_messages(body.get("messages"), "messages"))

    def wants_json(self) -> bool:
        wanted = self.body.get("response_format")
        return wanted is not None and dig(wanted, "type") != "text"

    def forwarded(self, forward: Forward) -> Json:
        return {**self.body, "messages": self.amended(forward)}

    def error_event(self, error: Json) -> bytes:
        return sse.event({"error": error})

    def answer(self, text: str, usage: Usage) -> bytes:
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": self.model}
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        }
        message = {"role": "assistant", "content": text}
        if not self.is_streamed:
            choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
            return encode({**head, "object": "chat.completion", "choices": [choice], "usage": counts})
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        ]
        if dig(self.body, "stream_options", "include_usage"):
            chunks.append({"choices": [], "usage": counts})
        events = (sse.event({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks)
        return b"".join(events) + b"data: " + sse.DONE + b"\n\n"
