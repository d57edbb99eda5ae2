"""The router takes a `Turn` and decides: an `Answer` from here, or a `Forward` to the upstream."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from frouter.apis.markers import Kind
from frouter.loop import Outcome
from frouter.net.watch import HungUp
from frouter.routing import confirm, handoff
from frouter.routing.conversations import Conversations, Turnstiles
from frouter.routing.errand import Cost, Ending, Errand
from frouter.routing.handoff import Notes, Report
from frouter.routing.kit import Kit
from frouter.routing.retries import Attempt, Attempts
from frouter.routing.run import NeedsConfirmation, Run
from frouter.routing.turn import Turn
from frouter.state.history import History
from frouter.state.sessions import Session, Sessions
from frouter.state.store import ROUTES, Store
from frouter.text import clip

_HISTORY_RESULT_CHARS = 2000


class Answer(NamedTuple):
    text: str


class Forward(NamedTuple):
    pending: Sequence[list[str]] = ()
    inserted: Sequence[list[str]] = ()
    """The pending turns that the client did not resend."""
    report: Report = Report()


class Decision:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.action: Answer | Forward | None = None
        """None when the client hung up first."""
        self.route = "upstream"
        self.why = turn.skip
        self.session_name = turn.session_id or "-"
        self.outcomes: list[Outcome] = []
        self.cost = Cost()
        self.attempt: Attempt | None = None


class Ledger:
    """What the router knows from request to request. It outlives a reload."""

    def __init__(self, state_dir: Path, max_routes: int, warn: Callable[[str], None]) -> None:
        self.sessions = Sessions(state_dir, warn)
        self.history = History(state_dir, warn)
        self.routes = Store(state_dir / ROUTES, max_routes, warn)
        self.turnstiles = Turnstiles()
        self.attempts = Attempts()
        self.holds = confirm.Holds()
        self.notes = Notes()


class Router:
    """Call `route`, carry the decision out, and then always call `settle`."""

    def __init__(self, kit: Kit, ledger: Ledger) -> None:
        self.kit = kit
        self._ledger = ledger
        self._conversations = Conversations(ledger.sessions, kit.config)
        self._never_forwards = kit.config.fr_completion_check.always_true

    def route(self, turn: Turn, gone: Callable[[], bool]) -> Decision:
        decision = Decision(turn)
        try:
            if turn.kind is Kind.HUMAN:
                decision.attempt = self._ledger.attempts.begin(turn, gone)
                with self._ledger.turnstiles.enter(turn, gone):
                    self._take_turn(decision, decision.attempt, gone)
            else:
                self._pass_on(decision, gone)
        except HungUp:
            decision.why = "hung-up"
        except BaseException:
            self.settle(decision, delivered=False)
            raise
        return decision

    def accepted(self, decision: Decision, forward: Forward) -> None:
        """The upstream has taken the request, and with it the pending turns."""
        self._conversations.clear_pending(decision.turn, forward.pending)

    def settle(self, decision: Decision, delivered: bool) -> None:
        if decision.attempt is None:
            return
        errand = decision.attempt.errand
        if errand and not delivered and isinstance(decision.action, Answer):
            # Nobody can say yes to a question that never arrived.
            self._ledger.holds.withdraw(decision.turn.key_after(decision.action.text), errand)
        self._ledger.attempts.end(decision.attempt, delivered)

    def _pass_on(self, decision: Decision, gone: Callable[[], bool]) -> None:
        """No session is read or changed for what a client does by itself."""
        turn, report = decision.turn, Report()
        if turn.kind is Kind.CONTINUATION:
            report = self._ledger.notes.for_continuation(turn)
        elif turn.kind is Kind.RETRY:
            self._ledger.attempts.wait_for_original(turn, gone)
            report = self._ledger.notes.for_retry(turn)
        if self._never_forwards:
            decision.route, decision.action = "function", Answer(report.summary)
        else:
            decision.action = Forward(report=report)

    def _take_turn(self, decision: Decision, attempt: Attempt, gone: Callable[[], bool]) -> None:
        turn = decision.turn
        session = self._conversations.open(turn)
        decision.session_name = session.name
        errand = self._errand_for(turn, session, attempt)
        was_over = errand is attempt.errand and errand.ending is not None
        attempt.errand = errand
        ending = None
        try:
            ending = Run(self.kit, errand, decision.cost, gone).finish()
        except NeedsConfirmation as needed:
            errand.was_held = True
            question = self.kit.keys.redact(confirm.question(errand, needed.calls))
            hold = confirm.Hold(errand, needed.calls, question, time.monotonic(), confirm.last_answer(turn))
            self._ledger.holds.put(turn.key_after(question), hold)
            ending = Ending("confirm", question)
        finally:
            self._record(decision, errand)
            if turn.session_id:
                self._ledger.attempts.overtake(attempt, any(done.ran for done in decision.outcomes))
            # Also for a local answer: a rewritten retry shows that it was lost on the way.
            report = Report(handoff.note_for(errand), handoff.summary_of(errand))
            self._ledger.notes.keep(turn, report)
            if ending is None:
                decision.route = errand.route
                self._conversations.clear_context(turn)
        decision.why = ending.why
        if ending.reply is None and not self._never_forwards:
            self._conversations.clear_context(turn)
            decision.action = Forward(session.pending, handoff.not_resent(session.pending, turn), report)
            return
        reply = self.kit.keys.redact(ending.reply or "")
        decision.route, decision.action = errand.route, Answer(reply)
        if not was_over:  # Or else the request that this one took over has saved it.
            self._conversations.answered(turn, session, reply, errand if ending.complete else None)

    def _errand_for(self, turn: Turn, session: Session, attempt: Attempt) -> Errand:
        # Whatever the next message says, it is the held round's only chance. The question comes before
        # an unfinished request, since every "yes" can have the same body.
        hold = self._ledger.holds.take(turn.session_key)
        if errand := (hold and hold.answered_by(turn, attempt.arrived_at)) or attempt.errand:
            return errand
        earlier_turns = session.context.turns if session.context else []
        return Errand(turn.text, earlier_turns, ending=Ending(turn.skip) if turn.skip else None)

    def _record(self, decision: Decision, errand: Errand) -> None:
        decision.outcomes = outcomes = errand.take_unreported()
        if outcomes:
            entry = {
                "session_key": decision.session_name,
                "user_message": errand.text,
                "tool_calls": [{"name": o.call.name, "arguments": o.call.arguments} for o in outcomes],
                "tool_results": [
                    {
                        "name": o.call.name,
                        "ok": o.result.ok,
                        "result": clip(o.result.text, _HISTORY_RESULT_CHARS),
                    }
                    for o in outcomes
                ],
                "tool_rounds": len(errand.transcript.rounds),
            }
            self._ledger.history.add(decision.turn.caller, entry)
