"""How much the box can take, and the memory that requests hold at once."""

import contextlib
import os
import resource
import sys
import threading
from pathlib import Path

from frouter.apis.body import IMAGE_COST
from frouter.apis.errors import HttpError, busy
from frouter.net.transport import TransportError
from frouter.net.watch import PIECE_BYTES
from frouter.server import heap

MAX_CONNECTIONS = 256
MAX_BODY_BYTES = 32 * 2**20
MAX_BYTES_IN_FLIGHT = 512 * 2**20
MAX_WAIT_S = 20.0
# Deeply nested JSON must meet a RecursionError before the stack's end. That takes 0.2 MB, or 1.6 MB on 3.13.
STACK_BYTES = (4 if sys.version_info >= (3, 12) else 1) * 2**20
ROUTING_COST = 2000  # For a character. That is twice the most it takes, since small objects leave holes.

_IDLE_BYTES = 32 * 2**20
_ANSWER_COST = 5  # It is gathered, searched for an error and for keys, and framed.
_UNMETERED_BYTES = 32 * 1024
_SHORT_BYTES = 512 * 1024
_KEPT_FOR_SHORT_BYTES = 2**20  # So that photos cannot shut out a command with its prompt.


def box_memory(root: Path = Path("/")) -> int:
    """The machine's, or less where a cgroup or a ulimit says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _address_space()]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):  # A container sees its own group as the top.
            for name in ("memory.max", "memory.limit_in_bytes"):
                if (limit := _read(root / f"sys/fs/cgroup/{controllers}{folder}" / name)).isdigit():
                    limits.append(int(limit))
    return min(limits)


def _address_space() -> int:
    return min(_ulimit(resource.RLIMIT_AS), _ulimit(resource.RLIMIT_DATA))


def _ulimit(kind: int) -> int:
    soft = resource.getrlimit(kind)[0]
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""


class Budget:
    def __init__(self, memory: int) -> None:
        self.sessions = max(1, (memory - _IDLE_BYTES) // 2**21)
        caps = {
            "frouter's limit": MAX_CONNECTIONS,
            "what the box's memory allows": self.sessions,
            "what `ulimit -v` or `-d` allows": _address_space() // STACK_BYTES // 4,
            "what `ulimit -u` allows": _ulimit(resource.RLIMIT_NPROC) // 3,  # Scripts need the rest.
        }
        self.cap_reason = min(caps, key=caps.__getitem__)
        self.connections = max(1, caps[self.cap_reason])
        self.max_body_bytes = min(MAX_BODY_BYTES, memory // 17)
        self.limit = min(MAX_BYTES_IN_FLIGHT, memory * 13 // 100)
        self.used = self.parked = 0  # Parked is what those who wait for more already hold.
        self.freed = 0  # Since the heap was tidied. It may still be resident.
        self.changed = threading.Condition()


class Claim:
    """One request's share of the budget. Asking for more may wait, or raise `HttpError`."""

    def __init__(self, budget: Budget, max_body_bytes: int | None = None) -> None:
        self._budget = budget
        self.max_body_bytes = max_body_bytes or budget.max_body_bytes
        self._limit = max(budget.limit, IMAGE_COST * self.max_body_bytes + _SHORT_BYTES)
        self._cost = self._held = 0
        self._answer_bytes = 2 * PIECE_BYTES  # Every stream may hold this much.

    def resize(self, cost: int, meanwhile: int) -> None:
        """While it waits, it holds no more than `meanwhile`."""
        budget, wanted, is_short = self._budget, max(0, cost - _UNMETERED_BYTES), cost <= _SHORT_BYTES
        room = self._limit + (_KEPT_FOR_SHORT_BYTES if is_short else 0)
        if wanted > room:
            remedy = "Send less at once, or raise max_body_bytes."
            raise HttpError(413, "too-large", f"The body needs over {room >> 20} MB of memory. {remedy}")

        def has_room() -> bool:
            is_its_turn = is_short or self._held > 0 or not budget.parked
            return wanted <= self._held or (is_its_turn and budget.used - self._held + wanted <= room)

        with budget.changed:
            if not has_room():
                self._hold(min(self._held, meanwhile))
                budget.changed.notify_all()
            budget.parked += self._held
            # Two that each wait for what the other holds would wait in vain.
            is_stuck = self._held and budget.parked - self._held + wanted > room
            granted = budget.changed.wait_for(has_room, 0 if is_stuck else MAX_WAIT_S)
            budget.parked -= self._held
            budget.changed.notify_all()
            if not granted:
                raise busy("Too many large requests at once.")
            self._hold(wanted)
        self._cost = cost

    def grow(self, cost: int) -> None:
        self.resize(self._cost + cost, self._cost)

    def hold_answer(self, size: int) -> None:
        """For as much of the upstream's answer as is in memory at once. Raises `TransportError`."""
        if size > self._answer_bytes:
            try:
                self.grow(_ANSWER_COST * (size - self._answer_bytes))
            except HttpError:
                raise TransportError("the box has no memory to spare for so large an answer") from None
            self._answer_bytes = size

    @property
    def is_metered(self) -> bool:
        return self._held > 0

    def close(self) -> None:
        self.resize(0, 0)

    def _hold(self, size: int) -> None:
        budget, more, self._held = self._budget, size - self._held, size
        budget.used += more
        if more < 0:
            budget.freed -= more
        elif more and budget.freed and budget.used + budget.freed > self._limit + _KEPT_FOR_SHORT_BYTES:
            heap.tidy()
            budget.freed = 0
