"""What proposers work on, and what they may give back."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from frouter.config import Model
from frouter.language import Language, Speech, asks
from frouter.loop import Outcome, Transcript
from frouter.models.answers import Call, Completion, Usage
from frouter.net.watch import never
from frouter.proposers.learned.matcher import Matcher, View
from frouter.text import Json
from frouter.tools.replies import in_words, reply_for
from frouter.tools.tool import Tool

_LEANINGS = ("near-miss", "doubtful", "bad-generation", "dropped")


class Ending(NamedTuple):
    """The task is over, and no later proposer is asked."""

    why: str
    reply: str | None = None
    """None sends the request upstream."""
    complete: bool = False
    """The turn becomes the session's context."""


class Doubt(NamedTuple):
    """A proposer cannot settle it. The next one is asked, and finds this in `Task.doubts`."""

    why: str
    calls: tuple[Call, ...] = ()
    """What it leaned to. If nobody runs anything, the upstream is told that these did not run."""
    detail: str = ""


Proposal = Completion | Ending | Doubt | None


class Cost:
    model_calls = 0
    usage = Usage()
    hung: tuple[Model, ...] = ()
    """The upstreams that the request has waited for in vain."""


class Task:
    """The work for one message. It outlives its request when it waits for a yes, or for a retry."""

    def __init__(self, text: str, context: Sequence[list[Json]] = (), ending: Ending | None = None) -> None:
        self.text = text
        self.context = context
        """The session's earlier turns, each from the user's message to the reply."""
        earlier = [message for turn in context for message in turn]
        self.transcript = Transcript([*earlier, {"role": "user", "content": text}])
        self.route = "function"
        """Who proposed the first calls."""
        self.is_exact = False
        """Those calls are known to be all that was asked for, so only the wording is left."""
        self.doubts: list[Doubt] = []
        """Those since the latest round."""
        self.ending = ending
        self.asked: list[Call] = []
        """The calls of its latest question."""
        self.confirmed: list[Call] = []
        """Those, from the yes until their round has run."""
        self.dropped: Sequence[Call] = ()
        """The calls of a question that this message takes up without confirming it."""
        self.is_known_private = False
        """Even if no call names a private tool."""
        self.caveat = ""
        """Opens what is told of it, when its results may be stale."""
        self.run_numbers: dict[str, int] = {}
        """For each tool that it ran, the place of that run among everybody's."""

        self.matcher: Matcher | None = None
        """None without examples, and until they are learnt."""
        self.view: View | None = None
        self.adviser: Model | None = None
        """The upstream that took the task on as the second opinion."""
        self.model_rounds = 0
        self.last_proposed: list[Call] = []
        self.confidence: float | None = None
        """The model's, in its latest call, where that is known."""

        # These belong to the request that carries the task now.
        self.caller = ""
        self.all_tools: Mapping[str, Tool] = {}
        self.tools: Mapping[str, Tool] = {}
        """Those that the caller may use."""
        self.language: Language
        self.gone: Callable[[], bool] = never
        self.cost = Cost()

    @cached_property
    def speech(self) -> Speech:
        return self.language.read(self.text)

    @property
    def messages(self) -> list[Json]:
        """Of this turn alone."""
        return self.transcript.messages[sum(map(len, self.context)) :]

    @property
    def answers_a_question(self) -> bool:
        """The turn before ran nothing, and asked the user something."""
        return bool(self.context) and len(self.context[-1]) == 2 and asks(self.context[-1][1]["content"])

    @property
    def may_follow_up(self) -> bool:
        return self.answers_a_question or bool(self.context and self.speech.has("reference"))

    @property
    def _is_question(self) -> bool:
        return self.speech.has("question") or (self.speech.asks and not self.speech.is_polite)

    @property
    def asks_about_tools(self) -> bool:
        return self.speech.has("abilities")

    @property
    def ran(self) -> list[Outcome]:
        return [done for done in self.transcript.outcomes if done.ran]

    @property
    def doubted(self) -> tuple[Call, ...]:
        return next((doubt.calls for doubt in reversed(self.doubts) if doubt.calls), ())

    @property
    def looks_like_a_command(self) -> bool:
        leanings = (doubt.calls or doubt.why in _LEANINGS for doubt in self.doubts)
        return any(leanings) or self.answers_a_question

    @property
    def not_run(self) -> list[Call]:
        refused = [done.call for done in self.transcript.outcomes if not done.ran]
        dropped = () if self.transcript.rounds else self.dropped  # They may have been asked for anew.
        return [*refused, *self.transcript.waiting, *self.doubted, *dropped]

    @property
    def is_private(self) -> bool:
        """It has to do with a private tool, so none of it may leave the box."""
        calls = [*(done.call for done in self.ran), *self.not_run, *(c for d in self.doubts for c in d.calls)]
        tools = (self.all_tools.get(call.name) for call in calls)
        return self.is_known_private or any(tool and tool.private for tool in tools)

    def has_open_failure(self) -> bool:
        """A later round makes a failure good with the same tool; a made-up name, with any tool."""
        failed: set[str] = set()
        for outcomes in self.transcript.rounds:
            if succeeded := {done.call.name for done in outcomes if done.result.ok}:
                failed = {name for name in failed - succeeded if name in self.tools}
            failed |= {done.call.name for done in outcomes if not done.result.ok}
        return bool(failed)

    def templated_reply(self) -> str | None:
        """The answer, if all went well and every tool that ran words its own."""
        succeeded = [done for done in self.transcript.outcomes if done.result.ok]
        if self.has_open_failure() or any(done.call.name not in self.tools for done in succeeded):
            return None
        replies = [self._reply_to(done) for done in succeeded]
        return " ".join(filter(None, replies)) if replies and all(replies) else None

    def _reply_to(self, done: Outcome) -> str | None:
        tool, arguments = self.tools[done.call.name], done.call.arguments or {}
        if self.is_exact and done.result.is_silent and not (tool.reply or self._is_question):
            call = in_words(tool, {} if tool.private else arguments)  # The answer may be read aloud.
            return self.language.say("done", self.text, call=call)
        return reply_for(tool, arguments, done.result, self.language)


class Proposer:
    """The router asks each in turn, before every round, until one gives calls or an `Ending`."""

    route: str
    is_instant = True
    """It waits for no model."""
    is_remote = False
    """Asking it sends the message off the box."""

    def propose(self, task: Task) -> Proposal:
        raise NotImplementedError

    def ended(self, task: Task) -> None:
        """Hears how a task ended, whoever proposed its calls."""

    def saying_for(self, tool: Tool) -> str | None:
        """A message that it would take for that tool, to suggest to a user."""
        return None


class ExactProposer(Proposer):
    """One that reads the whole message, so that nobody has to judge whether its calls were enough."""

    def match(self, task: Task) -> Proposal:
        raise NotImplementedError

    def propose(self, task: Task) -> Proposal:
        if not task.transcript.rounds:
            proposal = self.match(task)
            task.is_exact = isinstance(proposal, Completion)
            return proposal
        if task.route != self.route:
            return None
        if task.has_open_failure():
            call, result, _ = next(done for done in task.transcript.outcomes if not done.result.ok)
            told = task.language.say(
                "failed", task.text, tool=call.name.replace("_", " "), reason=result.reason
            )
            return Ending("tool-failed", told)
        reply = task.templated_reply()
        return Ending(self.route, reply, complete=True) if reply else Doubt("no-reply")
