"""What we know about particular clients. A new quirk is a new row in one of these tables."""

import re
from enum import Enum
from typing import NamedTuple

from frouter.routing.turn import Kind


class Place(Enum):
    CURRENT = "the latest user message, without its wrappers"
    UNANSWERED = "any user message since the last answer"
    SYSTEM = "a system message at the top"


class Marker(NamedTuple):
    why: str
    kind: Kind
    place: Place
    starts: str = ""
    holds: str = ""

    def is_in(self, text: str) -> bool:
        return text.startswith(self.starts) and self.holds in text


_QUEUED = "[Queued user message from a previous active turn"

# The first that matches decides.
MARKERS = (
    # OpenClaw's retries come first, because they quote the message.
    Marker("retry", Kind.RETRY, Place.CURRENT, _QUEUED),
    Marker("retry", Kind.RETRY, Place.CURRENT, "Continue the current task from the existing transcript"),
    Marker("retry", Kind.RETRY, Place.CURRENT, "The previous ", "did not produce a user-visible answer"),
    # Open WebUI
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "### Task:", "<chat_history>"),
    Marker("documents", Kind.HUMAN, Place.CURRENT, holds="</context>"),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "### Task:"),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, holds="</chat_history>"),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "Available Tools:"),
    Marker("background", Kind.BACKGROUND, Place.SYSTEM, "Available Tools:"),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "Your task is to reflect the speaker's likely"),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "You have been provided with a set of responses"),
    # LibreChat
    Marker("title", Kind.BACKGROUND, Place.CURRENT, holds="5-word-or-less title for the conversation"),
    # OpenCode
    Marker("title", Kind.BACKGROUND, Place.SYSTEM, "You are a title generator"),
    Marker("compaction", Kind.BACKGROUND, Place.CURRENT, "Provide a detailed prompt for continuing our"),
    Marker("compaction", Kind.BACKGROUND, Place.CURRENT, "Continue if you have next steps"),
    Marker("title", Kind.BACKGROUND, Place.UNANSWERED, "Generate a title for this conversation:"),
    # OpenClaw
    Marker("title", Kind.BACKGROUND, Place.SYSTEM, "Generate a concise session title"),
    Marker("compaction", Kind.BACKGROUND, Place.SYSTEM, "You are a context summarization assistant"),
    Marker("compaction", Kind.BACKGROUND, Place.CURRENT, "<conversation>"),
    Marker("compaction", Kind.BACKGROUND, Place.CURRENT, "Pre-compaction memory flush."),
    Marker("compaction", Kind.BACKGROUND, Place.CURRENT, "The conversation history before this point was"),
    Marker("heartbeat", Kind.BACKGROUND, Place.CURRENT, "Follow the heartbeat monitor"),
    Marker("heartbeat", Kind.BACKGROUND, Place.CURRENT, holds="HEARTBEAT_OK"),
    Marker("heartbeat", Kind.BACKGROUND, Place.CURRENT, "[OpenClaw "),
    Marker("background", Kind.BACKGROUND, Place.CURRENT, "A new session was started via /new or /reset"),
    Marker("title", Kind.BACKGROUND, Place.CURRENT, holds="filename slug (lowercase, hyphen-separated"),
    Marker("attachment", Kind.HUMAN, Place.CURRENT, "[media attached"),
)

TASK_HEADER = "x-openwebui-task"

# In order of precedence. Body fields count at the top level and under "metadata"; "user" comes last.
SESSION_HEADERS = (
    "x-openclaw-session-key",
    "x-openclaw-session-id",
    "x-session-id",
    "session_id",
    "x-session-affinity",
    "x-openwebui-chat-id",
)
SESSION_FIELDS = (
    *("session_key", "sessionKey", "session_id", "sessionId"),
    *("conversation_id", "conversationId", "chat_id", "chatId"),
)

# OpenClaw's wrappers around what a person typed.
_CARRIER_ENDS = ("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>")
_TIMESTAMP = r"\[(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)? [^\]\n]{1,40}\] ?"
_METADATA_HEADING = r"[^\n]{0,80}(?:\(untrusted(?: metadata|, for context)\)|⟦openclaw:ctx⟧)[^\n]{0,80}\n"
_METADATA_BODY = r"(?:```(?:json)?\n(?s:.*?)\n```|\{[^\n]*\}|\{\n(?s:.*?)\n\})(?:\n+|\Z)"
_PROSE_BLOCK = r"[^\n]{1,160}⟦openclaw:ctx⟧\n(?:[^\n]+\n)+\n+"
_PREFIXES = re.compile(f"(?:{_TIMESTAMP}|{_METADATA_HEADING}{_METADATA_BODY}|{_PROSE_BLOCK}){{0,8}}")
_CHANNEL_CONTEXT = "\n\nContext: ⟦openclaw:ctx⟧\n"
_RUNTIME_LINE = "\n\nRuntime: agent="


def is_carrier(text: str) -> bool:
    """A user message that only carries the client's own context."""
    return text.startswith(_CARRIER_ENDS[0]) and text.rstrip().endswith(_CARRIER_ENDS[1])


def unwrap(text: str) -> str:
    before, found, rest = text.partition(_CARRIER_ENDS[0])
    if found and _CARRIER_ENDS[1] in rest:
        text = (before + rest.rpartition(_CARRIER_ENDS[1])[2]).strip()
    if prefixes := _PREFIXES.match(text):
        text = text[prefixes.end() :]
    text = text.partition(_CHANNEL_CONTEXT)[0]
    before, found, rest = text.rpartition(_RUNTIME_LINE)
    return before if found and " | " in rest and "\n" not in rest.rstrip() else text


def retried(text: str) -> str | None:
    """What a user message asks: itself, what a retry quotes, or None for a retry that quotes nothing."""
    if text.startswith(_QUEUED):
        return unwrap(text.partition("\n")[2].rpartition("\n\n")[0]).strip()
    return None if any(marker.kind is Kind.RETRY and marker.is_in(text) for marker in MARKERS) else text
