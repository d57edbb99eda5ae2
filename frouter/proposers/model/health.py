"""Keeping the routing model warm, and out of the way while it is down."""

import threading
from collections.abc import Callable

from frouter.models.client import ModelError
from frouter.net.watch import HungUp, Watch

STRIKES = 3
WARM_UP_LIMIT_S = 120.0  # A small box reads the tools slowly, once.
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30.0


class Health:
    def __init__(self, probe: Callable[[Watch], None], timeout_s: float, warn: Callable[[str], None]) -> None:
        self._probe = probe
        self._timeout_s = timeout_s
        self._warn = warn
        self._strikes = 0
        self._warm = False
        self._probing = threading.Lock()
        self._stopped = threading.Event()
        self._started = False

    @property
    def is_down(self) -> bool:
        return self._strikes >= STRIKES

    @property
    def is_ready(self) -> bool:
        return self._warm and not self.is_down

    def start(self) -> None:
        self._started = True
        self._probe_in_background(max(WARM_UP_LIMIT_S, self._timeout_s))

    def stop(self) -> None:
        self._stopped.set()

    def record(self, error: ModelError | None) -> None:
        """Only silence counts against the server. A bad answer is still an answer."""
        self._warm = self._warm or error is None
        if error is None or error.status is not None:
            self._strikes = 0
        elif self._started:  # With nobody to probe, nothing would end the outage.
            self._strikes += 1
            if self.is_down:
                self._warn("the routing model does not answer; skipping it until it does")
                self._probe_in_background(self._timeout_s)

    def wait_for_probe(self, seconds: float) -> None:
        if self._probing.acquire(timeout=seconds):
            self._probing.release()

    def _probe_in_background(self, limit_s: float) -> None:
        if self._probing.acquire(blocking=False):
            threading.Thread(
                target=self._probe_until_it_answers, args=[limit_s], name="probe", daemon=True
            ).start()

    def _probe_until_it_answers(self, limit_s: float) -> None:
        pause_s = _FIRST_PAUSE_S
        try:
            while not self._try_probe(limit_s) and not self._stopped.wait(pause_s):
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                limit_s = max(limit_s, min(2 * limit_s, WARM_UP_LIMIT_S))
        finally:
            self._probing.release()

    def _try_probe(self, limit_s: float) -> bool:
        try:
            self._probe(Watch(limit_s, self._stopped.is_set))
        except HungUp:
            return False
        except ModelError as error:
            self._warn(f"the routing model failed its warm-up ({error}); `frouterd check` says more")
            if error.status is not None and error.status < 500:
                self._strikes = 0
            return False
        self.record(None)
        return True
