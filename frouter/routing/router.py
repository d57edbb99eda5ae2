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
from frouter.routing.handoff import Forward, forward_for
from frouter.routing.session import Session
from frouter.routing.sessions import Sessions
from frouter.routing.steps import NeedsConfirmation, Runs, Steps, next_step
from frouter.routing.turn import Kind, Turn
from frouter.state.history import History
from frouter.state.sessions import SessionFiles, Stored
from frouter.tools.tool import Tool


class Past:
    """What the router knows from request to request. It outlives a reload."""

    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self.sessions = Sessions(SessionFiles(state_dir, warn))
        self.history = History(state_dir, warn)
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
        task = Task(turn.text)
        task.tools, task.language = self.tools, self._language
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
        task = exchange.task = self._task_for(turn, session, stored, exchange)
        is_stale = task is retried and self._past.runs.since(task)
        caveat = self._language.say("earlier_run", like=task.text) + " " if is_stale else ""
        is_stored = task is retried and task.ending is not None and session.is_named
        held: list[Call] = []
        ending = None
        try:
            ending = self._finish(turn, task, exchange)
        except NeedsConfirmation as needed:
            held, ending = (
                needed.calls,
                Ending("confirm", confirm.question_for(task, needed.calls, self._language)),
            )
        finally:
            # Also for a local answer or none: a rewritten retry shows that it was lost on the way.
            forward = forward_for(task, turn, stored.pending, caveat)
            exchange.route, exchange.handoff = task.route, forward._replace(inserted=(), pending=())
            if ending is None:
                session.drop_context(self._config)
        exchange.why = ending.why
        if ending.reply is None and (ending.why == "stopping" or not self._never_forwards):
            session.drop_context(self._config)
            exchange.route, exchange.action = "upstream", forward
            exchange.handoff = forward._replace(pending=())
            return
        reply = self._keys.redact(caveat + (ending.reply or ""))
        exchange.action = Answer(reply)
        if not is_stored:
            question = confirm.as_asked(reply, held, turn) if held else None
            session.answered(turn, stored, task, reply, question, self._config)
        if held:
            self._next_session(turn, reply).hold(task)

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
        task.tools, task.language, task.cost = self.tools, self._language, exchange.cost
        task.gone = lambda: stopping.is_set() or client_gone()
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
