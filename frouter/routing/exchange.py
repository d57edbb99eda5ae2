"""One request and what became of it."""

import math
import time
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from frouter.loop import Outcome
from frouter.proposers.task import Cost, Task
from frouter.routing.handoff import Forward
from frouter.routing.turn import Turn

SCRIPT_PATIENCE_S = 3.0


class Answer(NamedTuple):
    text: str


class Stage(Enum):
    ROUTING = "waiting for its turn, or in the loop"
    ANSWERING = "decided, and on its way to the client"
    UNDELIVERED = "its client got no whole answer, so a retry takes its task over"
    DONE = "only its note is kept"


class Exchange:
    """It holds no `Turn`, since its session keeps it for a while and a resent history can be large."""

    def __init__(self, turn: Turn, gone: Callable[[], bool]) -> None:
        self.text = turn.text
        self.caller = turn.caller
        self.fingerprint: int | None = hash((turn.text, turn.skip, turn.history))
        """The same in a retry. None once the session has moved on."""
        self.gone = gone
        self.arrived_at = time.monotonic()
        self.stage = Stage.ROUTING
        self.ended_at = math.inf
        self.calling_since = math.inf
        """While a tool runs for it."""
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
        return self.stage is Stage.ROUTING and time.monotonic() - self.calling_since < SCRIPT_PATIENCE_S

    def is_abandoned(self) -> bool:
        return self.stage is not Stage.DONE and (self.stage is Stage.UNDELIVERED or self.gone())
