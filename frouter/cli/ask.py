"""frouterd ask"""

import argparse
import sys
import time
from collections.abc import Mapping

from frouter.cli import local
from frouter.cli.home import load_config
from frouter.models.endpoint import complaint_in
from frouter.models.relay import complaint_within, words_in
from frouter.routing import confirm
from frouter.routing.router import Decision
from frouter.server.chat import Chat
from frouter.server.service import Service
from frouter.text import Json, parse_or_none, printable


class Terminal:
    """Stands where an HTTP client would, and prints the answer's words as they come."""

    address = "cli"

    def __init__(self, echo: bool) -> None:
        self.text = ""
        self.error: str | None = None
        self._echo = echo
        self._status = 200
        self._is_stream = False
        self._unread = b""

    def gone(self) -> bool:
        return False

    def start(self, status: int, headers: Mapping[str, str], length: int | None) -> None:
        self._status = status
        self._is_stream = any(value.startswith("text/event-stream") for value in headers.values())

    def write(self, data: bytes) -> None:
        self._unread += data
        if self._is_stream:
            events, _, self._unread = self._unread.replace(b"\r\n", b"\n").rpartition(b"\n\n")
            self._read(events)

    def end(self) -> None:
        self._read(self._unread)
        if self._status != 200:
            self.error = (
                complaint_in(parse_or_none(self._unread)) or f"the upstream answered HTTP {self._status}"
            )
        if self._echo and self.text:
            print()

    def abort(self) -> None:
        self.error = "the upstream's answer was cut off; try again"

    def _read(self, body: bytes) -> None:
        words = words_in(body, self._is_stream)
        self.text += words
        self.error = self.error or complaint_within(body, self._is_stream)
        if self._echo:
            print(printable(words, keep="\n\t"), end="", flush=True)


def run(options: argparse.Namespace) -> int:
    text = " ".join(options.text)
    messages = [{"role": "user", "content": text}]
    with local.running(load_config(options, first_run=True)) as service:
        if local.needs_model(service.router.kit, text):
            local.warm_up(service.router.kit)
        decision, terminal = _send(service, messages, echo=not options.json)
        outcomes = decision.outcomes
        while decision.why == "confirm" and (answer := _hear_answer(terminal.text if options.json else "")):
            messages += [{"role": "assistant", "content": terminal.text}, {"role": "user", "content": answer}]
            decision, terminal = _send(service, messages, echo=not options.json)
            outcomes += decision.outcomes
    if options.json:
        calls = [
            {"name": o.call.name, "arguments": o.call.arguments, "ok": o.result.ok, "result": o.result.value}
            for o in outcomes
        ]
        local.show_json(
            {
                "reply": terminal.text,
                "route": decision.route,
                "why": decision.why,
                "calls": calls,
                "error": terminal.error,
            }
        )
    elif terminal.error:
        local.to_stderr(terminal.error)
    unanswered = decision.why in ("confirm", "cancelled", "too-late", "no-upstream", "upstream-failed")
    return 1 if terminal.error or unanswered else 0


def _send(service: Service, messages: list[Json], echo: bool) -> tuple[Decision, Terminal]:
    terminal = Terminal(echo)
    return Chat(service, terminal, {}).answer(
        local.turn_of(messages, service.config), time.monotonic()
    ), terminal


def _hear_answer(question: str) -> str | None:
    if not sys.stdin.isatty():
        local.to_stderr("not run, since a confirmation needs a terminal")
        return None
    print(f"{question}\n> ".lstrip(), end="", file=sys.stderr, flush=True)
    return "yes" if confirm.is_yes(sys.stdin.readline()) else "no"
