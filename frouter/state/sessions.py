"""What is kept of a conversation: the routing model's context, and the turns the upstream has not seen."""

import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from frouter.state.store import SESSIONS, Store
from frouter.text import Json, clip, encode

MAX_SESSIONS = 2000
MAX_CONTEXT_TURNS = 4
MAX_CONTEXT_BYTES = 8 * 1024
MAX_PENDING_TURNS = 20
MAX_PENDING_BYTES = 32 * 1024
_PENDING_REPLY_CHARS = 4000

T = TypeVar("T")


class Context(NamedTuple):
    turns: list[list[Json]]
    """The messages of each turn, from the user's to the reply."""
    model: str
    """Whose provider fields the messages hold."""
    run: str
    monotonic: float
    wall: float


class Session(NamedTuple):
    name: str = ""
    """For the tool history and the debug transcript."""
    context: Context | None = None
    pending: Sequence[list[str]] = ()
    """Pairs of message and reply."""

    def with_pending(self, message: str, reply: str) -> "Session":
        pending = [*self.pending, [message, clip(reply, _PENDING_REPLY_CHARS)]]
        return self._replace(pending=_newest(pending, MAX_PENDING_TURNS, MAX_PENDING_BYTES))

    def without_pending(self, seen: Sequence[list[str]]) -> "Session":
        pending = list(self.pending)
        for turn in seen:
            if turn in pending:
                pending.remove(turn)
        return self._replace(pending=pending)


class Sessions:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self._store = Store(state_dir / SESSIONS, MAX_SESSIONS, warn)
        self._run = secrets.token_hex(8)

    def load(self, key: str) -> Session | None:
        saved = self._store.get(key)
        return saved and Session(
            saved["name"], saved["context"] and Context(**saved["context"]), saved["pending"]
        )

    def update(self, key: str, change: Callable[[Session], Session]) -> None:
        with self._store.lock:
            old = self.load(key) or Session()
            new = change(old)
            if new.context == old.context and list(new.pending) == list(old.pending):
                return
            if new.context or new.pending:
                self._store.put(key, {**new._asdict(), "context": new.context and new.context._asdict()})
            else:
                self._store.delete(key)

    def new_context(self, turns: list[list[Json]], model: str) -> Context | None:
        kept = _newest(turns, MAX_CONTEXT_TURNS, MAX_CONTEXT_BYTES)
        return Context(kept, model, self._run, time.monotonic(), time.time()) if kept else None

    def is_live(self, context: Context, idle_s: float, preserve: bool) -> bool:
        # The wall clock can be stepped, so it is asked only across a restart.
        if context.run == self._run:
            return preserve or time.monotonic() - context.monotonic <= idle_s
        return not preserve and 0 <= time.time() - context.wall <= idle_s


def _newest(items: list[T], count: int, size: int) -> list[T]:
    kept: list[T] = []
    for item in reversed(items[-count:]):
        size -= len(encode(item))
        if size < 0:
            break
        kept.insert(0, item)
    return kept
