"""The work done for one message. It outlives its request when it waits for a yes, or for a retry."""

from collections.abc import Sequence
from typing import NamedTuple

from frouter.loop import Outcome, Transcript
from frouter.models.answers import Call, Usage
from frouter.proposers.memory import Route
from frouter.text import Json


class Ending(NamedTuple):
    why: str
    reply: str | None = None
    """None sends the request upstream."""
    complete: bool = False


class Cost:
    model_calls = 0
    usage = Usage()


class Errand:
    def __init__(
        self,
        text: str,
        earlier_turns: Sequence[list[Json]] = (),
        ending: Ending | None = None,
        route: str = "function",
    ) -> None:
        self.text = text
        self.earlier_turns = earlier_turns
        self.transcript = Transcript([*self.context, {"role": "user", "content": text}])
        """The earlier turns, the message, and the rounds since."""

        self.route = route
        """Who proposed the first calls."""
        self.memory_key = ""
        self.replaying: Route | None = None
        self.model_rounds = 0
        self.confidence: float | None = None
        """The model's, in its latest call, where that is known."""
        self.last_proposed: list[Call] = []
        self.rejected: tuple[Call, ...] = ()
        """Proposed, and kept out of the loop."""

        self.was_held = False
        self.confirmed: list[Call] = []
        """The calls of the waiting round that the user was shown and said yes to."""
        self.ending = ending
        self._reported = 0
        """How many outcomes an earlier request has put in the logs."""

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
        fresh, self._reported = outcomes[self._reported :], len(outcomes)
        return fresh
