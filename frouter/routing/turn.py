"""One request as the router sees it, whichever API it came by."""

from enum import Enum
from fnmatch import fnmatchcase
from typing import NamedTuple

from frouter.text import digest

MAX_HISTORY_LINES = 48
_IDENTIFYING_LINES = 8
_IDENTIFYING_CHARS = 1000

Line = tuple[str, str]
"""A role, "user" or "assistant", and what it said."""


class Kind(Enum):
    HUMAN = "a fresh message from a person"
    CONTINUATION = "the client's own tool loop going on"
    BACKGROUND = "a job that the client made up"
    RETRY = "an earlier message, rewritten after a failure"


class Caller(NamedTuple):
    id: str
    """Whose sessions, retries and history these are."""
    is_owner: bool = False
    """It sees everyone's history."""
    name: str = ""
    """Of its key."""
    tools: tuple[str, ...] | None = None
    """Those that it may use, with wildcards. None stands for all."""

    def may_use(self, tool: str) -> bool:
        return self.tools is None or any(fnmatchcase(tool, pattern) for pattern in self.tools)


class Turn(NamedTuple):
    text: str
    caller: Caller
    session_id: str | None = None
    history: tuple[Line, ...] = ()
    """The end of what the client resent, newest first."""
    kind: Kind = Kind.HUMAN
    skip: str = ""
    """Why it is not routed, or empty."""
    about: str | None = None
    """For a continuation or a rewritten retry, the person's message that it goes on from."""
    is_shared: bool = False
    """The id may name a person, whose chats then share one session."""

    @property
    def is_lone(self) -> bool:
        return not (self.session_id or self.history)

    @property
    def answers(self) -> list[str]:
        return [text for role, text in self.history if role == "assistant"]

    @property
    def session_key(self) -> str:
        """Without an id, a session is found under the history that led up to this message."""
        return self.key_of(self.history)

    def key_after(self, reply: str) -> str:
        """The session key that the next message will have."""
        latest = ("assistant", reply.strip()), ("user", self.text.strip())
        return self.key_of((*(line for line in latest if line[1]), *self.history))

    def key_of(self, lines: tuple[Line, ...]) -> str:
        recent = [(role, text[:_IDENTIFYING_CHARS]) for role, text in lines[:_IDENTIFYING_LINES]]
        return digest(self.caller.id, self.session_id or recent)
