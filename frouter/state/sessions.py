"""What is stored of a session: the models' context, the turns that the upstream has not seen, a question."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from frouter.state.store import SESSIONS, Store, newest
from frouter.text import Json, clip

MAX_SESSIONS = 2000
MAX_OPENINGS = 256
MAX_CONTEXT_TURNS = 4
MAX_CONTEXT_BYTES = 8 * 1024
MAX_PENDING_TURNS = 20
MAX_PENDING_BYTES = 32 * 1024
_PENDING_REPLY_CHARS = 4000


Moment = tuple[str, float, float]
"""The daemon's run, its monotonic clock and the wall clock."""


class Context(NamedTuple):
    turns: list[list[Json]]
    """The messages of each turn, from the user's to the reply."""
    model: str
    """Whose provider fields the messages hold."""
    run: str
    monotonic: float
    wall: float


class Pending(NamedTuple):
    message: str
    reply: str
    at: Moment


class Question(NamedTuple):
    """It is stored so that a yes after a restart can be told that nothing ran."""

    text: str
    calls: list[tuple[str, Json | None]]
    answer_before: str
    """A digest of the latest answer in the client's history when we asked."""
    route: str

    @property
    def is_private(self) -> bool:
        return any(arguments is None for _, arguments in self.calls)


class Stored(NamedTuple):
    name: str = ""
    """For the tool history and the debug transcript."""
    context: Context | None = None
    pending: tuple[Pending, ...] = ()
    question: Question | None = None

    def with_pending(self, message: str, reply: str, at: Moment) -> "Stored":
        pending = [*self.pending, Pending(message, clip(reply, _PENDING_REPLY_CHARS), at)]
        return self._replace(pending=tuple(newest(pending, MAX_PENDING_TURNS, MAX_PENDING_BYTES)))


class SessionFiles:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self.store = Store(state_dir / SESSIONS, MAX_SESSIONS, warn, upgrade=_from_format_1)
        self.max_openings = MAX_OPENINGS
        self._run = secrets.token_hex(8)
        self._openings: dict[str, tuple[str, Stored]] = {}

    def load(self, key: str) -> Stored:
        if opening := self._openings.get(key):
            return opening[1]
        if not (saved := self.store.get(key)):
            return Stored()
        return Stored(
            saved["name"],
            saved["context"] and Context(**saved["context"]),
            tuple(Pending(message, reply, tuple(at)) for message, reply, at in saved["pending"]),
            saved["question"] and Question(*saved["question"]),
        )

    def update(self, key: str, change: Callable[[Stored], Stored]) -> None:
        with self.store.lock:
            old = self.load(key)
            new = change(old)
            if new._replace(name=old.name) == old:
                return
            self._openings.pop(key, None)
            if new.context or new.pending or new.question:
                self.store.put(key, {**new._asdict(), "context": new.context and new.context._asdict()})
            else:
                self.store.delete(key)

    def keep_opening(self, key: str, message: str, stored: Stored) -> None:
        """A first turn without an id stays in memory: most are polls, which no second turn follows."""
        with self.store.lock:
            self._openings[key] = message, stored
            if len(self._openings) > self.max_openings:
                ((commonest, _),) = Counter(said for said, _ in self._openings.values()).most_common(1)
                del self._openings[next(k for k, (said, _) in self._openings.items() if said == commonest)]

    def clear(self) -> None:
        with self.store.lock:
            self._openings.clear()
            self.store.clear()

    def new_context(self, turns: Sequence[list[Json]], model: str) -> Context | None:
        kept = newest(turns, MAX_CONTEXT_TURNS, MAX_CONTEXT_BYTES)
        return Context(kept, model, *self.now()) if kept else None

    def is_live(self, context: Context, idle_s: float, preserve: bool) -> bool:
        if preserve:
            return context.run == self._run
        return self.age_s((context.run, context.monotonic, context.wall)) <= idle_s

    def now(self) -> Moment:
        return self._run, time.monotonic(), time.time()

    def age_s(self, moment: Moment) -> float:
        """The wall clock can be stepped, so it is asked only across a restart."""
        run, monotonic, wall = moment
        age = time.monotonic() - monotonic if run == self._run else time.time() - wall
        return age if age >= 0 else math.inf


def _from_format_1(saved: Json, written: float) -> Json:
    pending = [[*turn, ("", 0, written)] for turn in saved["pending"]]
    return {**saved, "pending": pending, "question": None}
