"""A local answer, as an OpenAI response or stream."""

import secrets
import time

from frouter.models.answers import Usage
from frouter.models.request import ChatRequest
from frouter.net import sse
from frouter.text import Json, dig, encode

ROUTER_MODEL = "function-router"
JSON_TYPE = "application/json"


def local_reply(request: ChatRequest, text: str, usage: Usage) -> tuple[str, bytes]:
    """The content type and the body."""
    model = request.field("model")
    head = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": model if isinstance(model, str) else ROUTER_MODEL,
    }
    counts = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
    }
    message = {"role": "assistant", "content": text}
    if request.field("stream") is not True:
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return JSON_TYPE, encode({**head, "object": "chat.completion", "choices": [choice], "usage": counts})
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if dig(request.field("stream_options"), "include_usage"):
        chunks.append({"choices": [], "usage": counts})
    events = (sse.event({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks)
    return "text/event-stream", b"".join(events) + b"data: " + sse.DONE + b"\n\n"
