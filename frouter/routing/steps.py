"""Taking a task through the loop: who proposes the next calls, and how each is carried out."""

import itertools
import math
import time
from collections.abc import Sequence
from functools import partial

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.loop import run_loop, valid_calls
from frouter.models.answers import Call, Completion
from frouter.net.watch import HungUp
from frouter.proposers.task import Doubt, Ending, Proposer, Task
from frouter.routing import confirm
from frouter.routing.exchange import Exchange
from frouter.routing.handoff import describe
from frouter.state.private import PrivateLines
from frouter.text import Json, clip
from frouter.tools.tool import Result, Tool

SHOWN_RESULT_CHARS = 8000


class _NeedsConfirmation(Exception):
    pass


class Runs:
    """Everybody's tool runs, numbered, to tell whether a task's results are still the latest."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._latest: dict[str, int] = {}

    def note(self, task: Task, tool: Tool) -> None:
        self._latest[tool.name] = task.run_numbers[tool.name] = next(self._numbers)

    def since(self, task: Task) -> set[str]:
        """The tools that have run for others after this task's own."""
        own, first = task.run_numbers, min(task.run_numbers.values(), default=math.inf)
        return {name for name, number in self._latest.copy().items() if number > own.get(name, first)}


def next_step(task: Task, proposers: Sequence[Proposer]) -> Completion | Ending:
    """The calls to make next, or the end. It runs no tool."""
    task.doubts, step = [], None
    for proposer in proposers:
        proposal = None if proposer.is_remote and task.is_private else proposer.propose(task)
        if isinstance(proposal, Doubt):
            task.doubts.append(proposal)
        elif step := proposal:
            task.route = task.route if task.transcript.rounds else proposer.route
            break
    if isinstance(step, Completion):
        if refusal := _refusal(task, step.calls):
            return refusal
        task.doubts = []
        return step
    ending = step or Ending(task.doubts[-1].why if task.doubts else "no-routing-model")
    return (ending.reply is None and _refusal(task, task.doubted)) or ending


def _refusal(task: Task, calls: Sequence[Call]) -> Ending | None:
    """The one filter on what a caller may use. Models are offered no other tools to begin with."""
    for call in calls:
        if call.name in task.all_tools and call.name not in task.tools:
            told = task.language.say("not_allowed", task.text, tool=call.name.replace("_", " "))
            task.doubts.append(Doubt("not-allowed", tuple(calls)))
            return Ending("not-allowed", "\n".join([*map(describe, task.ran), told]))
    return None


class Steps:
    def __init__(
        self, proposers: Sequence[Proposer], config: Config, keys: Keys, runs: Runs, private: PrivateLines
    ) -> None:
        self._proposers = proposers
        self._timeout_s = config.tool_exec_timeout_s
        self._keys = keys
        self._runs = runs
        self._private = private

    def finish(self, task: Task, exchange: Exchange) -> Ending:
        """Raises `HungUp`. After that, or after a question, it goes on from there when called again."""

        def propose() -> Completion | None:
            task.confirmed = []
            if isinstance(step := next_step(task, self._proposers), Completion):
                return step
            task.ending = step
            for proposer in self._proposers:
                proposer.ended(task)
            return None

        perform, show = partial(self._perform, task, exchange), partial(clip, limit=SHOWN_RESULT_CHARS)
        try:
            if task.ending is None:
                run_loop(task.transcript, task.tools, propose, perform, show, stops_at_failure=True)
        except _NeedsConfirmation:
            task.asked = valid_calls(task.transcript.waiting, task.tools)
            return Ending("confirm", confirm.question_for(task))
        assert task.ending
        return task.ending

    def _perform(self, task: Task, exchange: Exchange, tool: Tool, arguments: Json) -> Result:
        tools, waiting = task.tools, task.transcript.waiting
        risky = (call for call in waiting if call.name in tools and tools[call.name].confirm)
        if any(call not in task.confirmed for call in valid_calls(risky, tools)):
            raise _NeedsConfirmation
        if tool.private:  # The client's job that names the chat does not wait for the answer.
            self._private.add(task.text)
        exchange.calling_since = time.monotonic()
        with tool.queue:
            if task.gone():
                raise HungUp
            self._runs.note(task, tool)
            result = tool.run(arguments, tool.timeout_s or self._timeout_s, exchange.caller.name)
        self._runs.note(task, tool)
        exchange.calling_since = math.inf
        return result._replace(text=self._keys.redact(result.text))
