"""Asking before a round runs. Code reads the answer; no model has a say in it."""

from frouter.language import Language, asks, split
from frouter.models.answers import Call
from frouter.proposers.task import Doubt, Ending, Task
from frouter.routing.exchange import Exchange
from frouter.routing.handoff import describe
from frouter.routing.session import Held, Session
from frouter.routing.turn import Turn
from frouter.state.sessions import Question
from frouter.text import as_text, digest
from frouter.tools import replies

HOLD_S = 60.0


def question_for(task: Task) -> str:
    calls = [(task.tools[call.name], call.arguments or {}) for call in task.asked]
    return "\n".join([*map(describe, task.ran), replies.question_for(calls, task.language, task.text)])


def as_asked(text: str, task: Task, turn: Turn) -> Question:
    calls = [(call.name, None if task.is_private else call.arguments) for call in task.asked]
    return Question(text, calls, digest(turn.answers[:1]), task.route)


def resumed(session: Session, question: Question, turn: Turn, exchange: Exchange, fresh: Task) -> Task:
    """What to go on with after a question: the task that was held, or `fresh`, which may be ended here."""
    held, session.held = session.held, None  # Whatever the next message says, it is the only chance.
    question, language = held.question if held else question, fresh.language
    echo = f"{held.task.text if held else ''} {question.text}"
    is_no = language.is_no(turn.text, echo)
    is_answer = not turn.skip and (is_no or language.is_yes(turn.text, echo))
    calls = tuple(Call(*call) for call in question.calls)
    if _takes_up(turn.text, held, language):
        fresh.dropped, fresh.is_known_private = calls, question.is_private
    if is_answer or not held:  # It outlasts the message that drops it, so that a yes after that is told.
        session.drop_question()
    if not is_answer:
        return fresh

    follows_it = any(question.text in latest for latest in turn.answers[:1])
    fresh.route = question.route
    if not follows_it and _answers_another(question, turn):
        fresh.dropped = () if question.is_private else calls
        fresh.doubts, fresh.ending = [Doubt("dropped")], Ending("dropped")
    elif is_no:
        fresh.ending = Ending("cancelled", language.say("cancelled", like=echo))
    elif held is None or (session.was_interrupted and not follows_it):
        fresh.ending = Ending("dropped", language.say("not_run", like=echo))
    elif exchange.arrived_at > held.since + HOLD_S:
        fresh.ending = Ending("too-late", language.say("too_late", like=echo))
    else:  # A yes that was sent before the question only has it asked again.
        held.task.confirmed = held.task.asked if exchange.arrived_at > held.since else []
        return held.task
    return fresh


def is_bare_answer(text: str, language: Language) -> bool:
    return language.is_yes(text) or language.is_no(text)


def _takes_up(text: str, held: Held | None, language: Language) -> bool:
    """Whether the message says more about the question: it repeats a value, or goes on after a yes or no."""
    if is_bare_answer(text, language):
        return False
    asked = held.task.asked if held else []
    values = (as_text(value).casefold() for call in asked for value in (call.arguments or {}).values())
    repeats = any(len(value) > 2 and value in text.casefold() for value in values)
    return repeats or any(is_bare_answer(text[: word.end], language) for word in split(text)[:3])


def _answers_another(question: Question, turn: Turn) -> bool:
    """Whether the client's own history shows that something else was said since our question."""
    answers = turn.answers
    if not answers or digest(answers[:1]) == question.answer_before:  # Some clients resend no local turns.
        return False
    return turn.is_shared or asks(answers[0]) or any(question.text in earlier for earlier in answers[1:2])
