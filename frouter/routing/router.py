"""The router takes a `Turn` and decides: an `Answer` from here, or a `Forward` to the upstream."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.language import Language
from frouter.models.answers import Call, Completion
from frouter.net.watch import HungUp, never
from frouter.proposers.task import Ending, Proposer, Task
from frouter.routing import confirm, records
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.handoff import Forward, forward_for, without_upstream
from frouter.routing.session import Session
from frouter.routing.sessions import Sessions
from frouter.routing.steps import NeedsConfirmation, Runs, Steps, next_step
from frouter.routing.turn import Kind, Turn
from frouter.state.history import History
from frouter.state.private import PrivateLines
from frouter.state.sessions import SessionFiles, Stored
from frouter.tools.tool import Tool

_PROGRAMS = ("json-output", "tool-choice", "several-choices")  # Those need an error, not an excuse.


class Past:
    """What the router knows from request to request. It outlives a reload."""

    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self.sessions = Sessions(SessionFiles(state_dir, warn))
        self.history = History(state_dir, warn)
        self.private = PrivateLines(state_dir, warn)
        self.runs = Runs()
        self.stopping = threading.Event()


class Router:
    def __init__(
        self,
        config: Config,
        keys: Keys,
        language: Language,
        tools: Mapping[str, Tool],
        proposers: Sequence[Proposer],
        past: Past,
    ) -> None:
        self.tools = tools
        self.proposers = proposers
        self._config = config
        self._keys = keys
        self._language = language
        self._past = past
        self._sessions = past.sessions
        self._steps = Steps(proposers, config, keys, past.runs)
        self._never_forwards = config.fr_completion_check.always_true

    @contextmanager
    def route(self, turn: Turn, gone: Callable[[], bool]) -> Iterator[Exchange]:
        """Carry out the exchange's `action` inside the block, and set its `delivered`."""
        exchange = Exchange(turn, gone)
        if turn.kind is not Kind.HUMAN:
            with suppress(HungUp):
                self._pass_on(turn, exchange)
            yield exchange
            return
        session = self._sessions.open(turn, exchange)
        try:
            with suppress(HungUp):
                session.take_turn(exchange)
                self._decide(turn, session, exchange)
            session.end_turn(exchange)
            yield exchange
        finally:
            if exchange.why == "confirm" and isinstance(exchange.action, Answer) and not exchange.delivered:
                self._next_session(turn, exchange.action.text).withdraw(exchange.task)
            session.settle(exchange)
            self._sessions.release(session, turn)

    def accepted(self, turn: Turn, forward: Forward) -> None:
        """The upstream has taken the request, and with it the pending turns."""
        if forward.pending:
            self._sessions.at(turn.session_key, turn).drop_pending(forward.pending)

    def preview(
        self, turn: Turn, proposers: Sequence[Proposer] | None = None
    ) -> tuple[Task, Completion | Ending]:
        """What would be done first for a message that starts a session. No tool runs and nothing is kept."""
        task = self._equipped(Task(turn.text), turn)
        asked = self.proposers if proposers is None else proposers
        return task, Ending(turn.skip) if turn.skip else next_step(task, asked)

    def _pass_on(self, turn: Turn, exchange: Exchange) -> None:
        """What a client does by itself leaves the session's context and pending turns alone."""
        if turn.skip == "bypass-pattern":  # A person may have typed it.
            self._sessions.at(turn.session_key, turn).was_interrupted = True
        forward = Forward() if turn.about is None else self._sessions.handoff_for(turn, exchange.gone)
        exchange.why = turn.skip
        if self._never_forwards:
            exchange.route, exchange.action = "function", Answer(forward.summary)
        else:
            exchange.action = forward

    def _decide(self, turn: Turn, session: Session, exchange: Exchange) -> None:
        stored = session.load(turn, self._config)
        exchange.session_name, retried = stored.name, exchange.task
        task = exchange.task = self._equipped(self._task_for(turn, session, stored, exchange), turn)
        is_stale = task is retried and self._past.runs.since(task)
        caveat = self._language.say("earlier_run", like=task.text) + " " if is_stale else ""
        is_stored = task is retried and task.ending is not None and session.is_named
        held: list[Call] = []
        ending = None
        try:
            ending = self._finish(turn, task, exchange)
        except NeedsConfirmation as needed:
            held, ending = needed.calls, Ending("confirm", confirm.question_for(task, needed.calls))
        finally:
            # Also for a local answer or none: a rewritten retry shows that it was lost on the way.
            forward = forward_for(task, turn, stored.pending, caveat)
            exchange.route, exchange.handoff = task.route, forward._replace(inserted=(), pending=())
            self._mark_if_private(task, task.text)
            if ending is None or ending.reply is None:
                session.drop_context(self._config)
        exchange.why, reply = ending.why, ending.reply
        if reply is None and (self._forwards(turn, task) or ending.why == "stopping"):
            exchange.route, exchange.action, exchange.handoff = (
                "upstream",
                forward,
                forward._replace(pending=()),
            )
            self._mark_if_private(task, forward.summary)
            return
        if reply is None and not self._never_forwards:
            reply = without_upstream(task, ending.why, self.proposers)
            exchange.route, exchange.why = (
                ("upstream", "no-upstream") if not task.is_private else (task.route, "private")
            )
        reply = self._keys.redact(caveat + (reply or ""))
        exchange.action = Answer(reply)
        self._mark_if_private(task, reply)
        if ending.reply is not None and not is_stored:
            question = confirm.as_asked(reply, task, held, turn) if held else None
            session.answered(turn, stored, task, reply, question, self._config)
        if held:
            self._next_session(turn, reply).hold(task)

    def _forwards(self, turn: Turn, task: Task) -> bool:
        has_a_place = bool(self._config.upstreams) or turn.skip in _PROGRAMS
        return has_a_place and not (self._never_forwards or task.is_private)

    def _mark_if_private(self, task: Task, text: str) -> None:
        if text and task.is_private:
            self._past.private.add(text)

    def _equipped(self, task: Task, turn: Turn) -> Task:
        task.all_tools = task.tools = self.tools
        if turn.caller.tools is not None:
            task.tools = {name: tool for name, tool in self.tools.items() if turn.caller.may_use(name)}
        task.language = self._language
        return task

    def _task_for(self, turn: Turn, session: Session, stored: Stored, exchange: Exchange) -> Task:
        context = stored.context.turns if stored.context else []
        if retried := exchange.task:
            session.held = None
            is_outdated = retried.ran and retried.run_numbers.keys() <= self._past.runs.since(retried)
            return Task(retried.text, retried.context) if is_outdated else retried
        resumed = stored.question and confirm.resumed(
            session, stored.question, turn, exchange, self._language
        )
        return resumed or Task(turn.text, context, Ending(turn.skip) if turn.skip else None)

    def _finish(self, turn: Turn, task: Task, exchange: Exchange) -> Ending:
        stopping, client_gone = self._past.stopping, exchange.gone
        task.cost, task.gone = exchange.cost, lambda: stopping.is_set() or client_gone()
        reported = len(task.transcript.outcomes)
        try:
            return self._steps.finish(task, exchange)
        except HungUp:
            if client_gone():
                raise
            return Ending("stopping")
        finally:
            task.gone = never
            exchange.outcomes = task.transcript.outcomes[reported:]
            if exchange.outcomes:
                self._past.history.add(turn.caller.id, records.history_entry(task, exchange))

    def _next_session(self, turn: Turn, reply: str) -> Session:
        return self._sessions.keep(self._sessions.at(turn.key_after(reply), turn), turn)
