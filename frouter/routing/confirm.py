"""Asking before a round runs. Code reads the answer; no model has a say in it."""

import re
import threading
import time
import unicodedata
from collections.abc import Sequence

from frouter.models.answers import Call
from frouter.routing.errand import Errand
from frouter.routing.handoff import describe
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
_HAN = re.compile("[\u4e00-\u9fff]")


def _plain(text: str) -> str:
    """A question mark stays, so that "yes?" is no yes."""
    return " ".join(re.sub("[,.!。]", " ", unicodedata.normalize("NFKC", text).casefold()).split())


def is_yes(text: str) -> bool:
    return _plain(text) in _YES


def is_no(text: str) -> bool:
    return _plain(text) in _NO


def _in_language_of(errand: Errand, english: str, chinese: str) -> str:
    return chinese if _HAN.search(errand.text) else english


def question(errand: Errand, calls: Sequence[Call]) -> str:
    listed = "\n".join(f"- {printable(str(call))}" for call in calls)
    asked = _in_language_of(
        errand,
        f'This would run:\n{listed}\nReply "yes" within a minute to go ahead.',
        f"将要执行：\n{listed}\n请在一分钟内回复“是”以确认。",
    )
    return f"{describe(errand.ran)}\n{asked}".lstrip()


def cancelled(errand: Errand) -> str:
    return _in_language_of(errand, "Cancelled. It was not run.", "已取消，未执行。")


def too_late(errand: Errand) -> str:
    return _in_language_of(
        errand,
        "That came too late, so it was not run. Please ask again.",
        "确认已超时，未执行。请重新提出请求。",
    )


class Holds:
    """Errands waiting for a yes, by session. They are in memory only: a restart forgets them."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[Errand, float]] = {}
        self._lock = threading.Lock()

    def hold(self, session_key: str, errand: Errand) -> None:
        with self._lock:
            self._held[session_key] = errand, time.monotonic() + HOLD_S
            if len(self._held) > MAX_HOLDS:
                del self._held[next(iter(self._held))]

    def take(self, session_key: str) -> tuple[Errand | None, bool]:
        """The held errand, which is held no longer, and whether it is still in time."""
        with self._lock:
            errand, deadline = self._held.pop(session_key, (None, 0.0))
        return errand, time.monotonic() <= deadline

    def withdraw(self, session_key: str, errand: Errand) -> None:
        with self._lock:
            if session_key in self._held and self._held[session_key][0] is errand:
                del self._held[session_key]
