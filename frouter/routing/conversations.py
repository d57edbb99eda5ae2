"""What a turn reads from its session and leaves in it."""

import math
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from frouter.config import Config
from frouter.net.watch import Watch
from frouter.routing.errand import Errand
from frouter.routing.turn import Turn
from frouter.state.sessions import Context, Session, Sessions
from frouter.text import Json, clip, digest

_KEPT_TEXT_CHARS = 1000
_PRESERVED_LOOK_BACK = 64
_PORTABLE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "name")


class Turnstiles:
    """Requests in one session take turns. A lock lasts only while somebody holds or awaits it."""

    def __init__(self) -> None:
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()
        self._guard = threading.Lock()

    @contextmanager
    def enter(self, turn: Turn, gone: Callable[[], bool]) -> Iterator[None]:
        with self._guard:
            lock = (
                threading.Lock()
                if turn.starts_session
                else self._locks.setdefault(turn.session_key, threading.Lock())
            )
        if not lock.acquire(blocking=False):
            Watch(math.inf, gone).wait_for(lambda seconds: lock.acquire(timeout=seconds))
        try:
            yield
        finally:
            lock.release()


class Conversations:
    def __init__(self, sessions: Sessions, config: Config) -> None:
        self._sessions = sessions
        self._history = config.fr_context_history
        self._preserve = config.fr_context_preserve.enabled and self._history.enabled
        self._model = digest(config.routing.base_url, config.routing.model) if config.routing else ""

    def open(self, turn: Turn) -> Session:
        """Its context is None when that has lapsed."""
        keys = [] if turn.starts_session else [turn.session_key]
        if self._preserve:  # Without an id, the turns that went upstream since have left no trace.
            keys += turn.earlier_keys(_PRESERVED_LOOK_BACK)
        session = next(filter(None, map(self._sessions.load, keys)), None)
        if session is None:
            return Session(turn.session_id or f"chat-{secrets.token_hex(4)}")
        context = session.context
        if not (
            context
            and self._history.enabled
            and self._sessions.is_live(context, self._history.idle_s, self._preserve)
        ):
            return session._replace(context=None)
        if context.model != self._model:
            turns = [[_portable(message) for message in messages] for messages in context.turns]
            return session._replace(context=context._replace(turns=turns))
        return session

    def answered(self, turn: Turn, session: Session, reply: str, completed: Errand | None) -> None:
        context = session.context if self._preserve else None
        if completed and self._history.enabled:
            latest = [
                *completed.transcript.messages[len(completed.context) :],
                {"role": "assistant", "content": reply},
            ]
            usual = [_shortened(message, _KEPT_TEXT_CHARS) for message in latest]
            context = (
                self._context_of(completed, usual)
                # Too big, so keep little more than its calls.
                or self._context_of(completed, [_shortened(_portable(m), 100) for m in latest])
                or context
            )

        def change(stored: Session) -> Session:
            stored = stored._replace(name=session.name, context=context)
            # A session without an id is known by its history, so it resends every turn.
            return stored.with_pending(turn.text, reply) if turn.session_id and reply else stored

        self._sessions.update(turn.key_after(reply), change)

    def _context_of(self, errand: Errand, latest: list[Json]) -> Context | None:
        return self._sessions.new_context([*errand.earlier_turns, latest], self._model)

    def clear_context(self, turn: Turn) -> None:
        if turn.session_id and not self._preserve:
            self._sessions.update(turn.session_key, lambda stored: stored._replace(context=None))

    def clear_pending(self, turn: Turn, seen: Sequence[list[str]]) -> None:
        if seen:
            self._sessions.update(turn.session_key, lambda stored: stored.without_pending(seen))


def _shortened(message: Json, limit: int) -> Json:
    if message["role"] == "user" or not message["content"]:
        return message
    return {**message, "content": clip(message["content"], limit)}


def _portable(message: Json) -> Json:
    """Without the fields that only the provider that made them may see."""
    plain = {name: message[name] for name in _PORTABLE_FIELDS if name in message}
    if "tool_calls" in plain:
        plain["tool_calls"] = [
            {name: call[name] for name in ("id", "type", "function")} for call in plain["tool_calls"]
        ]
    return plain
