"""The router takes a `Turn` and decides: an `Answer` from here, or a `Forward` to the upstream."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.language import Language
from frouter.models.answers import Completion
from frouter.net.watch import HungUp, never
from frouter.proposers.task import Ending, Proposer, Task
from frouter.routing import confirm, records
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.handoff import Forward, note_for, summary_of, with_pending, without_upstream
from frouter.routing.session import Session
from frouter.routing.sessions import Sessions
from frouter.routing.steps import Runs, Steps, next_step
from frouter.routing.turn import Kind, Turn
from frouter.state.history import History
from frouter.state.private import PrivateLines
from frouter.state.sessions import SessionFiles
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
        self._steps = Steps(proposers, config, keys, past.runs, past.private)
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
                session.take_turn(exchange, self._config)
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
        if turn.skip in ("bypass-pattern", "retry"):  # A person may have typed it.
            self._sessions.at(turn.session_key, turn).was_interrupted = True
        if turn.kind is Kind.RETRY and turn.about and self._is_private(turn.about, turn):
            self._past.private.add(turn.about)  # Its first try may never have reached us.
        forward = Forward() if turn.about is None else self._sessions.handoff_for(turn, exchange.gone)
        exchange.why = turn.skip
        if self._never_forwards:
            exchange.route, exchange.action = "function", Answer(forward.summary)
        else:
            exchange.action = forward

    def _is_private(self, text: str, turn: Turn) -> bool:
        instant = [proposer for proposer in self.proposers if proposer.is_instant]
        task, step = self.preview(Turn(text, turn.caller), instant)
        if isinstance(step, Completion):
            task.transcript.add(step)
        return task.is_private

    def _decide(self, turn: Turn, session: Session, exchange: Exchange) -> None:
        task = self._task_for(turn, session, exchange)
        is_stored = session.is_named and task is exchange.task and task.ending is not None
        exchange.task = task
        ending = self._finish(task, exchange)
        exchange.why = ending.why
        if ending.reply is None:
            if exchange.sets_context:
                session.drop_context(self._config)
            if ending.why != "hung-up":
                self._hand_off(turn, session, exchange, task)
            return
        reply = self._answer(exchange, task, task.caveat + ending.reply)
        question = confirm.as_asked(reply, task, turn) if ending.why == "confirm" else None
        if not is_stored:  # By the request that this one repeats.
            session.answered(turn, exchange, reply, question, self._config)
        if question:
            self._next_session(turn, reply).hold(task, question)

    def _task_for(self, turn: Turn, session: Session, exchange: Exchange) -> Task:
        """That of the request which this one repeats, the one that waited for this yes, or a new one."""
        stored = session.load(turn, self._config)
        exchange.session_name = stored.name
        if task := exchange.task:
            session.held = None
            ran_since = self._past.runs.since(task)
            if task.ran and task.run_numbers.keys() <= ran_since:
                task = Task(task.text, task.context)
            elif ran_since:
                task.caveat = self._language.say("earlier_run", like=task.text) + " "
        else:
            context = stored.context.turns if stored.context else []
            task = Task(turn.text, context, Ending(turn.skip) if turn.skip else None)
            if stored.question:
                task = confirm.resumed(session, stored.question, turn, exchange, self._equipped(task, turn))
        return self._equipped(task, turn)

    def _equipped(self, task: Task, turn: Turn) -> Task:
        task.all_tools = task.tools = self.tools
        if turn.caller.tools is not None:
            task.tools = {name: tool for name, tool in self.tools.items() if turn.caller.may_use(name)}
        task.caller, task.language = turn.caller.id, self._language
        task.is_known_private |= not turn.skip and self._past.private.holds(task.text)
        return task

    def _finish(self, task: Task, exchange: Exchange) -> Ending:
        """However it ends, what was done is on record, and a rewritten retry finds its note."""
        stopping, client_gone = self._past.stopping, exchange.gone
        task.cost, task.gone = exchange.cost, lambda: stopping.is_set() or client_gone()
        reported = len(task.transcript.outcomes)
        try:
            return self._steps.finish(task, exchange)
        except HungUp:
            return Ending("hung-up" if client_gone() else "stopping")
        finally:
            task.gone = never
            vars(task).pop("speech", None)  # It can take half a megabyte, and a session may keep the task.
            exchange.route, exchange.outcomes = task.route, task.transcript.outcomes[reported:]
            exchange.handoff = Forward(note_for(task), summary_of(task))
            if task.is_private:
                own_words = "" if confirm.is_bare_answer(exchange.text, self._language) else exchange.text
                self._past.private.add(own_words, exchange.handoff.summary)
            if exchange.outcomes:
                self._past.history.add(exchange.caller.id, records.history_entry(task, exchange))

    def _hand_off(self, turn: Turn, session: Session, exchange: Exchange, task: Task) -> None:
        """To the upstream, if there is one and the task may leave the box."""
        has_a_place = bool(self._config.upstreams) or turn.skip in _PROGRAMS
        if exchange.why == "stopping" or (has_a_place and not (self._never_forwards or task.is_private)):
            forward = with_pending(exchange.handoff, turn, session.pending(self._config))
            exchange.route, exchange.action = "upstream", forward
            exchange.handoff = forward._replace(pending=())
        elif self._never_forwards:
            self._answer(exchange, task, task.caveat)
        else:
            self._answer(exchange, task, without_upstream(task, exchange.why, self.proposers))
            exchange.route = task.route if task.is_private else "upstream"
            exchange.why = "private" if task.is_private else "no-upstream"

    def _answer(self, exchange: Exchange, task: Task, text: str) -> str:
        exchange.action = answer = Answer(self._keys.redact(text))
        if task.is_private:
            self._past.private.add(answer.text)
        return answer.text

    def _next_session(self, turn: Turn, reply: str) -> Session:
        return self._sessions.keep(self._sessions.at(turn.key_after(reply), turn), turn)
