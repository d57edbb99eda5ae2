"""Keeping the routing model warm, not overrunning it, and staying out of its way while it is down."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from frouter.models.client import ModelError
from frouter.net.watch import HungUp, Watch

STRIKES = 3
WARM_UP_LIMIT_S = 120.0  # A small box reads the tools slowly, once.
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30.0
_FIRST_PLACES = 2


class Health:
    def __init__(self, probe: Callable[[Watch], None], timeout_s: float, warn: Callable[[str], None]) -> None:
        self._probe = probe
        self._timeout_s = timeout_s
        self._warn = warn
        self._strikes = 0
        self._warm = False
        self._answered_at = 0.0
        self._probing = threading.Lock()
        self._stopped = threading.Event()
        self._started = False

    @property
    def is_down(self) -> bool:
        # Only a probe ends an outage. Without one, as when no thread could be had, requests go on trying.
        return self._strikes >= STRIKES and self._probing.locked()

    @property
    def is_ready(self) -> bool:
        if not self._warm or self._strikes >= STRIKES:
            self._probe_in_background(WARM_UP_LIMIT_S)
        return self._warm and not self.is_down

    def start(self) -> None:
        self._started = True
        self._probe_in_background(max(WARM_UP_LIMIT_S, self._timeout_s))

    def stop(self) -> None:
        self._stopped.set()

    def record(self, error: ModelError | None, asked_at: float) -> None:
        """Only silence counts against the server. A bad answer, or one to somebody else, is none."""
        self._warm = self._warm or error is None
        if error is None or error.status is not None:
            self._strikes, self._answered_at = 0, time.monotonic()
        elif self._answered_at < asked_at:
            self._strikes += 1
            if self._strikes >= STRIKES:
                self._warn("the routing model does not answer; skipping it until it does")
                self._probe_in_background(self._timeout_s)

    def wait_for_probe(self, seconds: float) -> None:
        if self._probing.acquire(timeout=seconds):
            self._probing.release()

    def _probe_in_background(self, limit_s: float) -> None:
        if self._started and self._probing.acquire(blocking=False):
            try:
                threading.Thread(target=self._keep_probing, args=[limit_s], name="probe", daemon=True).start()
            except RuntimeError:
                self._probing.release()

    def _keep_probing(self, limit_s: float) -> None:
        pause_s = _FIRST_PAUSE_S
        try:
            while not self._try_probe(limit_s) and not self._stopped.wait(pause_s):
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                limit_s = max(limit_s, min(2 * limit_s, WARM_UP_LIMIT_S))
        except HungUp:
            pass
        finally:
            self._probing.release()

    def _try_probe(self, limit_s: float) -> bool:
        try:
            self._probe(Watch(limit_s, self._stopped.is_set))
        except ModelError as error:
            self._warn(f"the routing model failed its warm-up ({error}); `frouterd check` says more")
            if error.status is not None and error.status < 500:
                self._strikes = 0
            return False
        self.record(None, 0)
        return True


class Places:
    """How many may ask at once: more while a full server answers quickly, and fewer when it gets slow."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._limit = _FIRST_PLACES
        self._taken = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, watch: Watch) -> Iterator[None]:
        """Raises `Expired` when none came free in time."""
        with self._changed:
            watch.wait_for(lambda tick_s: self._changed.wait_for(lambda: self._taken < self._limit, tick_s))
            self._taken += 1
            was_full = self._taken == self._limit
        started = time.monotonic()
        try:
            yield
        finally:
            share = (time.monotonic() - started) / self._timeout_s
            with self._changed:
                self._taken -= 1
                if share > 1 / 2:
                    self._limit = max(1, self._limit // 2)
                elif share < 1 / 4 and was_full:
                    self._limit += 1
                self._changed.notify(2)
