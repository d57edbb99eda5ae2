"""Asking before a round runs. Code reads the answer; no model has a say in it."""

import re
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from frouter.language import asks
from frouter.models.answers import Call
from frouter.routing.errand import Ending, Errand
from frouter.routing.handoff import describe
from frouter.routing.turn import Turn
from frouter.text import printable

HOLD_S = 60.0
MAX_HOLDS = 256

_YES = frozenset(
    {
        "yes",
        "y",
        "yeah",
        "yep",
        "yes please",
        "yes do it",
        "ok",
        "okay",
        "sure",
        "confirm",
        "go ahead",
        "do it",
    }
    | {"是", "是的", "好", "好的", "对", "對", "可以", "确认", "確認", "确定", "確定", "执行", "執行"}
)
_NO = frozenset({"no", "n", "nope", "no thanks", "cancel", "不", "不要", "不用", "不是", "否", "取消"})


def _plain(text: str) -> str:
    """A question mark stays, so that "yes?" is no yes."""
    return " ".join(re.sub("[,.!。]", " ", unicodedata.normalize("NFKC", text).casefold()).split())


def is_yes(text: str) -> bool:
    return _plain(text) in _YES


def is_no(text: str) -> bool:
    return _plain(text) in _NO


def _in_language_of(errand: Errand, english: str, chinese: str) -> str:
    return chinese if any("\u4e00" <= character <= "\u9fff" for character in errand.text) else english


def question(errand: Errand, calls: Sequence[Call]) -> str:
    listed = "\n".join(f"- {printable(str(call))}" for call in calls)
    asked = _in_language_of(
        errand,
        f'This would run:\n{listed}\nReply "yes" within a minute to go ahead.',
        f"将要执行：\n{listed}\n请在一分钟内回复“是”以确认。",
    )
    return f"{describe(errand.ran)}\n{asked}".lstrip()


def last_answer(turn: Turn) -> str:
    return next(_answers_before(turn), "")


def _answers_before(turn: Turn) -> Iterator[str]:
    return (text for role, text in turn.lines_before() if role == "assistant")


class Hold(NamedTuple):
    errand: Errand
    calls: list[Call]
    question: str
    asked_at: float
    answer_before: str = ""
    """The latest one in the client's history when we asked."""

    def answered_by(self, turn: Turn, arrived_at: float) -> Errand | None:
        """What to go on with, or None when the turn is about something else."""
        if turn.skip or not (is_yes(turn.text) or is_no(turn.text)) or self._answers_another(turn):
            return None
        if is_no(turn.text):
            return self._dropped(turn, "cancelled", "Cancelled. It was not run.", "已取消，未执行。")
        if arrived_at > self.asked_at + HOLD_S:
            english = "That came too late, so it was not run. Please ask again."
            return self._dropped(turn, "too-late", english, "确认已超时，未执行。请重新提出请求。")
        if arrived_at > self.asked_at:  # A yes sent before the question only has it asked again.
            self.errand.confirmed = self.calls
        return self.errand

    def _answers_another(self, turn: Turn) -> bool:
        """Whether the client's own history shows that something else was said since our question."""
        answers = _answers_before(turn)
        latest = next(answers, self.question)
        if self.question in latest or latest == self.answer_before:  # Some clients resend no local turns.
            return False
        # `user` can name a person, whose chats then share one session.
        is_shared = turn.session_id == str(turn.request.field("user")).strip()
        return is_shared or asks(latest) or self.question in next(answers, "")

    def _dropped(self, turn: Turn, why: str, english: str, chinese: str) -> Errand:
        ending = Ending(why, _in_language_of(self.errand, english, chinese))
        return Errand(turn.text, ending=ending, route=self.errand.route)


class Holds:
    """Errands waiting for a yes, by session. They are in memory only: a restart forgets them."""

    def __init__(self) -> None:
        self._held: dict[str, Hold] = {}
        self._lock = threading.Lock()

    def put(self, session_key: str, hold: Hold) -> None:
        with self._lock:
            self._held[session_key] = hold
            if len(self._held) > MAX_HOLDS:
                del self._held[next(iter(self._held))]

    def take(self, session_key: str) -> Hold | None:
        with self._lock:
            return self._held.pop(session_key, None)

    def withdraw(self, session_key: str, errand: Errand) -> None:
        with self._lock:
            if session_key in self._held and self._held[session_key].errand is errand:
                del self._held[session_key]
