"""An action happens once, however often a client sends its request.

Not every client says when it retries. A request counts as a retry when the same caller sent the same body,
and that earlier client hung up or got no whole answer. It then takes over the earlier errand.
"""

import hashlib
import math
import threading
import time
from collections.abc import Callable

from frouter.net.watch import Watch
from frouter.routing.errand import Errand
from frouter.routing.turn import Turn

RETRY_WITHIN_S = 60.0
MAX_UNFINISHED = 512


class Attempt:
    def __init__(self, turn: Turn, gone: Callable[[], bool]) -> None:
        self.owner = turn.caller, turn.session_id
        self.text = turn.text
        self.errand: Errand | None = None
        self.over = threading.Event()
        self.arrived_at = time.monotonic()
        self.expires = math.inf
        self.is_overtaken = False
        self._gone = gone
        self._body = turn.request.raw
        self._body_hash = b""

    def body_hash(self) -> bytes:
        """Most requests are never compared, so this waits until one is."""
        if body := self._body:
            self._body_hash, self._body = hashlib.sha256(body).digest(), b""
        return self._body_hash

    def is_abandoned(self) -> bool:
        return self.over.is_set() or self._gone()


class Attempts:
    """Those in progress, and those whose answer never arrived."""

    def __init__(self) -> None:
        self._attempts: dict[Attempt, None] = {}
        self._lock = threading.Lock()

    def begin(self, turn: Turn, gone: Callable[[], bool]) -> Attempt:
        """The attempt has an errand when it takes one over. Raises `HungUp`."""
        attempt = Attempt(turn, gone)

        def is_the_same(other: Attempt) -> bool:
            alike = other.text == attempt.text and other.owner == attempt.owner and not other.is_overtaken
            return alike and other.is_abandoned() and other.body_hash() == attempt.body_hash()

        while True:
            with self._lock:
                earlier = self._find(is_the_same)
                if earlier is None or earlier.over.is_set():
                    if earlier:
                        attempt.errand = earlier.errand
                        del self._attempts[earlier]
                    self._attempts[attempt] = None
                    return attempt
            Watch(math.inf, gone).wait_for(earlier.over.wait)

    def overtake(self, attempt: Attempt, has_acted: bool) -> None:
        """Its session has moved on. After that a yes is about something else, and a result may be stale."""
        with self._lock:
            for other in self._attempts:
                if other.owner == attempt.owner and other.text != attempt.text and other.errand:
                    was_a_yes = other.text != other.errand.text
                    other.is_overtaken |= was_a_yes or (has_acted and other.is_abandoned())

    def wait_for_original(self, retry: Turn, gone: Callable[[], bool]) -> None:
        """A rewritten retry has to wait for a tool that is still running, to report on it."""
        with self._lock:
            running = self._find(
                lambda a: not a.over.is_set() and retry.retries(a.owner, a.text) and a.is_abandoned()
            )
        if running:
            Watch(math.inf, gone).wait_for(running.over.wait)

    def end(self, attempt: Attempt, delivered: bool) -> None:
        unfinished = not delivered and attempt.errand is not None and _is_worth_keeping(attempt.errand)
        if unfinished:
            attempt.body_hash()
        with self._lock:
            if unfinished:
                attempt.expires = time.monotonic() + RETRY_WITHIN_S
                kept = [other for other in self._attempts if other.over.is_set()]
                if len(kept) >= MAX_UNFINISHED:
                    del self._attempts[kept[0]]
            else:
                del self._attempts[attempt]
            attempt.over.set()

    def _find(self, wanted: Callable[[Attempt], bool]) -> Attempt | None:
        now = time.monotonic()
        for expired in [attempt for attempt in self._attempts if attempt.expires < now]:
            del self._attempts[expired]
        return next(filter(wanted, self._attempts), None)


def _is_worth_keeping(errand: Errand) -> bool:
    """Whether starting over would repeat an action, or lose a yes or the context that a hang-up clears."""
    return bool(errand.ran or errand.confirmed or (errand.earlier_turns and errand.ending is None))
