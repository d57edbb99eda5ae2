"""Knowing a private turn again when a client resends it, without keeping its words."""

import re
from collections.abc import Callable
from pathlib import Path

from frouter.state.store import Store
from frouter.text import digest

PRIVATE = "[private]"
MAX_PRIVATE_LINES = 2000
_KEY = "lines"
_TELLING = re.compile(r"(?:\W*\w){3}")  # A line with less, such as "}", would be blanked in other texts too.
_LABEL_END = re.compile(r"(?<=[]:]) ")
_SENTENCE_END = re.compile(r"(?<=[.!?]) +|(?<=[。！？])|\n")
_QUOTING = " \t\r\"'`*"


class PrivateLines:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self._store = Store(state_dir / "private", 1, warn)
        self._known = dict.fromkeys((self._store.get(_KEY) or {}).get("marks", ()))

    def __bool__(self) -> bool:
        return bool(self._known)

    def add(self, *texts: str) -> None:
        """Sentences too, since clients have a reply spoken one at a time."""
        parts = (part for text in texts for part in (*text.split("\n"), *_SENTENCE_END.split(text)))
        marks = list(
            dict.fromkeys(_mark(part) for part in parts if part and (part in texts or _TELLING.match(part)))
        )
        with self._store.lock:
            if not self._known.keys() >= set(marks):
                kept = [*(mark for mark in self._known if mark not in marks), *marks][-MAX_PRIVATE_LINES:]
                self._known = dict.fromkeys(kept)
                self._store.put(_KEY, {"marks": kept})

    def holds(self, text: str) -> bool:
        return bool(self._known) and _mark(text) in self._known

    def blank(self, text: str) -> str:
        """Also after a label or two, as where a client quotes the chat to have it named or summed up."""
        return "\n".join(PRIVATE if self._is_private(line) else line for line in text.split("\n"))

    def _is_private(self, line: str) -> bool:
        parts = _LABEL_END.split(line, maxsplit=2)
        return any(parts[n] and _mark(" ".join(parts[n:])) in self._known for n in range(len(parts)))


def _mark(line: str) -> str:
    before, tag, _ = line.rpartition("</")
    return digest((before if tag and line.rstrip().endswith(">") else line).strip(_QUOTING))[:12]
