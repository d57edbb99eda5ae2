"""Asking before a round runs. Code reads the answer; no model has a say in it."""

from collections.abc import Sequence

from frouter.language import Language, asks
from frouter.models.answers import Call
from frouter.proposers.task import Doubt, Ending, Task
from frouter.routing.exchange import Exchange
from frouter.routing.handoff import describe
from frouter.routing.session import Session
from frouter.routing.turn import Turn
from frouter.state.sessions import Question
from frouter.text import digest
from frouter.tools import replies

HOLD_S = 60.0


def question_for(task: Task, calls: Sequence[Call]) -> str:
    asked = replies.question_for(
        [(task.tools[call.name], call.arguments or {}) for call in calls], task.language, task.text
    )
    return "\n".join([*map(describe, task.ran), asked])


def as_asked(text: str, task: Task, calls: Sequence[Call], turn: Turn) -> Question:
    told = [(call.name, None if task.is_private else call.arguments) for call in calls]
    return Question(text, told, digest(turn.answers[:1]))


def resumed(
    session: Session, question: Question, turn: Turn, exchange: Exchange, language: Language
) -> Task | None:
    """What to go on with after a question, or None when the turn is no yes and no no."""
    held, session.held = session.held, None  # Whatever the next message says, it is the only chance.
    echo = f"{held.text if held else ''} {question.text}"
    is_no = language.is_no(turn.text, echo)
    is_answer = not turn.skip and (is_no or language.is_yes(turn.text, echo))
    if is_answer or not held:  # It outlasts the message that drops it, so that a yes after that is told.
        session.drop_question()
    if not is_answer:
        return None
    calls, task = [Call(*call) for call in question.calls], Task(turn.text)
    task.route = held.route if held else task.route
    follows_it = any(question.text in latest for latest in turn.answers[:1])
    if not follows_it and _answers_another(question, turn):
        task.doubts, task.ending = [Doubt("dropped", tuple(calls))], Ending("dropped")
    elif is_no:
        task.ending = Ending("cancelled", language.say("cancelled", like=echo))
    elif held is None or (session.was_interrupted and not follows_it):
        task.ending = Ending("dropped", language.say("not_run", like=echo))
    elif exchange.arrived_at > session.held_at + HOLD_S:
        task.ending = Ending("too-late", language.say("too_late", like=echo))
    else:  # A yes that was sent before the question only has it asked again.
        task, held.confirmed = held, calls if exchange.arrived_at > session.held_at else []
    return task


def _answers_another(question: Question, turn: Turn) -> bool:
    """Whether the client's own history shows that something else was said since our question."""
    answers = turn.answers
    if not answers or digest(answers[:1]) == question.answer_before:  # Some clients resend no local turns.
        return False
    return turn.is_shared or asks(answers[0]) or any(question.text in earlier for earlier in answers[1:2])
