"""Finding the sessions that are in memory: by key, or by caller for requests without an id."""

import math
import threading
import time
import weakref
from collections.abc import Callable

from frouter.routing.exchange import Exchange
from frouter.routing.handoff import Forward
from frouter.routing.session import Session, retried_by
from frouter.routing.turn import Kind, Turn
from frouter.state.sessions import SessionFiles

MAX_IN_MEMORY = 256
_REWRITTEN_WITHIN_S = 300


class Sessions:
    def __init__(self, files: SessionFiles) -> None:
        self._files = files
        self._capacity = MAX_IN_MEMORY
        self._lock = threading.Lock()
        self._by_key = weakref.WeakValueDictionary[str, Session]()
        self._by_caller: dict[str, dict[Session, None]] = {}

    def keep_at_most(self, count: int) -> None:
        """For a small box."""
        self._capacity = min(count, MAX_IN_MEMORY)
        self._files.max_openings = min(count, self._files.max_openings)

    def at(self, key: str, turn: Turn) -> Session:
        with self._lock:
            return self._by_key.setdefault(key, Session(key, bool(turn.session_id), self._files))

    def open(self, turn: Turn, exchange: Exchange) -> Session:
        """A lone message starts a session of its own, unless it is a retry."""
        key = turn.session_key
        related = (session for session in self._related(turn) if session.key == key)
        alike = {e: session for session in related for e in session.exchanges if e.text == turn.text}
        for earlier in alike:  # Its own continuations must not get the note of the same words before.
            earlier.handoff = Forward()
        if not turn.is_lone:
            return self.keep(self.at(key, turn), turn)
        retried = retried_by(exchange, list(alike))
        return self.keep(alike[retried] if retried else Session(key, False, self._files), turn)

    def keep(self, session: Session, turn: Turn) -> Session:
        """When memory is full, the caller with the most sessions loses its oldest idle one."""
        with self._lock:
            self._by_caller.setdefault(turn.caller.id, {}).pop(session, None)
            self._by_caller[turn.caller.id][session] = None
            if sum(map(len, self._by_caller.values())) > self._capacity:
                caller, most = max(self._by_caller.items(), key=lambda item: len(item[1]))
                idle = (old for old in most if old is not session and not old.is_awaited())
                self._drop(caller, next(idle, next(iter(most))))
        return session

    def release(self, session: Session, turn: Turn) -> None:
        with self._lock:
            if not (session.exchanges or session.held):
                self._drop(turn.caller.id, session)
                return
        self.keep(session, turn)  # A neighbour may have dropped it just before this request joined it.

    def handoff_for(self, turn: Turn, gone: Callable[[], bool]) -> Forward:
        """What was done for the message that a continuation or a rewritten retry goes on from."""
        key, is_rewritten = turn.session_key, turn.about != turn.text.strip()
        since = time.monotonic() - _REWRITTEN_WITHIN_S if turn.kind is Kind.RETRY else -math.inf
        found = [
            (session, earlier)
            for session in self._related(turn)
            if is_rewritten or session.key == key
            for earlier in session.exchanges
            if earlier.text.strip() == turn.about and earlier.ended_at > since
        ]
        if not found:
            return Forward()
        session, original = max(found, key=lambda pair: pair[1].arrived_at)
        if original.is_abandoned():  # A tool may still be running.
            session.wait_until(lambda: not original.is_routing, gone)
        return original.handoff._replace(inserted=()) if is_rewritten else original.handoff

    def forget(self) -> None:
        with self._lock:
            sessions = [session for own in self._by_caller.values() for session in own]
        for session in sessions:
            session.forget()
        self._files.clear()

    def _related(self, turn: Turn) -> list[Session]:
        with self._lock:
            if turn.session_id:
                return [named] if (named := self._by_key.get(turn.session_key)) else []
            return [session for session in self._by_caller.get(turn.caller.id, ()) if not session.is_named]

    def _drop(self, caller: str, session: Session) -> None:
        self._by_caller.get(caller, {}).pop(session, None)
        if not self._by_caller.get(caller):
            self._by_caller.pop(caller, None)
