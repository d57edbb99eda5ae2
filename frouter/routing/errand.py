"""The work done for one message. It outlives its request when it waits for a yes, or for a retry."""

from dataclasses import dataclass, field
from typing import NamedTuple

from frouter.loop import Outcome, Transcript
from frouter.models.answers import Call, Usage
from frouter.routing.memory import Route
from frouter.text import Json


class Ending(NamedTuple):
    why: str
    reply: str | None = None
    """None sends the request upstream."""
    complete: bool = False


@dataclass
class Cost:
    model_calls: int = 0
    usage: Usage = Usage()


@dataclass
class Errand:
    text: str
    earlier_turns: list[list[Json]] = field(default_factory=list)
    transcript: Transcript = field(init=False)
    """The earlier turns, the message, and the rounds since."""

    route: str = "function"
    """Who proposed the first calls."""
    memory_key: str = ""
    replaying: Route | None = None
    model_rounds: int = 0
    confidence: float | None = None
    """The model's, in its latest call, where that is known."""
    rejected: tuple[Call, ...] = ()
    """Proposed, and kept out of the loop."""

    was_held: bool = False
    confirmed: list[Call] = field(default_factory=list)
    """The calls of the waiting round that the user was shown and said yes to."""
    ending: Ending | None = None
    reported: int = 0
    """How many outcomes an earlier request has put in the logs."""

    def __post_init__(self) -> None:
        self.transcript = Transcript([*self.context, {"role": "user", "content": self.text}])

    @property
    def context(self) -> list[Json]:
        return [message for turn in self.earlier_turns for message in turn]

    @property
    def ran(self) -> list[Outcome]:
        return [done for done in self.transcript.outcomes if done.ran]

    @property
    def not_run(self) -> list[Call]:
        refused = [done.call for done in self.transcript.outcomes if not done.ran]
        return [*refused, *self.transcript.waiting, *self.rejected]

    def take_unreported(self) -> list[Outcome]:
        outcomes = self.transcript.outcomes
        fresh, self.reported = outcomes[self.reported :], len(outcomes)
        return fresh
