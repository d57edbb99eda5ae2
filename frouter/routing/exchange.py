"""One request and what became of it."""

import copy
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from frouter.loop import Outcome
from frouter.net.watch import never
from frouter.proposers.task import Cost, Task
from frouter.routing.handoff import Forward
from frouter.routing.turn import Turn

SCRIPT_PATIENCE_S = 3.0


class Answer(NamedTuple):
    text: str


class Exchange:
    """It holds no `Turn`, since its session keeps it for a while and a resent history can be large."""

    def __init__(self, turn: Turn, gone: Callable[[], bool]) -> None:
        self.text = turn.text
        self.caller = turn.caller
        self.fingerprint: int | None = hash((turn.text, turn.skip, turn.history))
        """The same in a retry. None once the session has moved on."""
        self.gone = gone
        self.arrived_at = time.monotonic()
        self.ended_at = math.inf
        self.is_routing = True
        """It waits for its turn, or is in the loop."""
        self.sets_context = True
        """Not once the next message has overtaken it, or its session was forgotten."""
        self.calling_since = math.inf
        """While it waits for a tool."""
        self.task: Task | None = None

        self.action: Answer | Forward | None = None
        """None when the client hung up first."""
        self.delivered = False
        self.handoff = Forward()
        """For the continuations and rewritten retries of its message."""
        self.route = "upstream"
        self.why = "hung-up"
        self.session_name = turn.session_id or "-"
        self.outcomes: list[Outcome] = []
        self.cost = Cost()

    def holds_up_the_next(self) -> bool:
        return self.is_routing and time.monotonic() - self.calling_since < SCRIPT_PATIENCE_S

    def is_abandoned(self) -> bool:
        return self.gone() if self.ended_at == math.inf else self.task is not None

    def remains(self) -> "Exchange":
        """What is kept once it has ended: its handoff, and its task if a retry has to take that over."""
        kept, task = copy.copy(self), self.task
        kept.ended_at, kept.gone, kept.action, kept.outcomes = time.monotonic(), never, None, []
        # Starting over would repeat an action, or lose a yes or the context that a hang-up clears.
        is_unfinished = task and (task.ran or task.confirmed or (task.context and task.ending is None))
        kept.task = task if is_unfinished and not self.delivered else None
        return kept
