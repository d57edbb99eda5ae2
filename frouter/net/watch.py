"""Waiting on a socket, but only until a deadline and only while somebody still wants the answer."""

import io
import socket
import time
from collections.abc import Callable
from typing import Any

TICK_S = 0.1
PIECE_BYTES = 16 * 1024


class Expired(Exception):
    """The deadline passed."""


class HungUp(Exception):
    """Whoever asked is gone."""


def never() -> bool:
    return False


class Watch:
    """A total limit. A socket's own timeout restarts with every byte, so a trickle would outlast it."""

    def __init__(self, seconds: float, gone: Callable[[], bool] = never) -> None:
        self.seconds = seconds
        self._gone = gone
        self._next_look = time.monotonic() + TICK_S
        self.renew()

    def renew(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    def remaining(self) -> float:
        """The seconds left. Raises `Expired` or `HungUp` when the wait is over."""
        now = time.monotonic()
        if now >= self._next_look:
            self._next_look = now + TICK_S / 2
            if self._gone():
                raise HungUp
        if now >= self._deadline:
            raise Expired
        return self._deadline - now

    def wait_for(self, attempt: Callable[[float], bool]) -> None:
        """Repeat a wait that takes a timeout, such as `Event.wait`, until it succeeds."""
        while not attempt(min(TICK_S, self.remaining())):
            pass

    def transfer(self, sock: socket.socket, move: Callable[[Any], int], buffer: Any) -> int:
        """Repeat the socket's `recv_into` or `send`, a tick at a time, until it returns."""
        while True:
            timeout = self.remaining() if self._gone is never else min(TICK_S, self.remaining())
            if sock.gettimeout() != timeout:
                sock.settimeout(timeout)
            try:
                return move(buffer)
            except TimeoutError as error:
                if error.errno:  # The kernel gave up on the peer; this was not our tick.
                    raise


class WatchedReader(io.RawIOBase):
    def __init__(self, sock: socket.socket, watch: Watch) -> None:
        self.watch = watch
        self.latest_size = self._received = 0
        self._sock = sock
        # http.client closes the socket before a close-delimited body is read. A file keeps it open.
        self._file = sock.makefile("rb", buffering=0)

    def makefile(self, mode: str = "rb") -> io.BufferedReader:
        """As a socket's. Its buffer would be 128 kB from Python 3.14 on."""
        return io.BufferedReader(self, 2 * PIECE_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.latest_size = self.watch.transfer(self._sock, self._sock.recv_into, buffer)
        self._received += self.latest_size
        return self.latest_size

    def tell(self) -> int:
        return self._received

    def close(self) -> None:
        self._file.close()
        super().close()
