"""frouterd ask"""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from frouter.cli import local
from frouter.cli.home import load_config, nearest_existing
from frouter.cli.output import show, show_json, to_stderr
from frouter.config import Config
from frouter.models.endpoint import complaint_in
from frouter.models.relay import complaint_within, words_in
from frouter.routing import confirm
from frouter.routing.router import Decision
from frouter.server.chat import Chat
from frouter.server.service import Service
from frouter.text import Json, parse_or_none, printable

_UNANSWERED = ("confirm", "cancelled", "too-late", "no-upstream", "upstream-failed")


class Terminal:
    """Stands where an HTTP client would, and prints the answer's words as they come."""

    address = "cli"

    def __init__(self, echo: bool) -> None:
        self.text = ""
        self.error: str | None = None
        self.echo = echo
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
            complaint = self.error or complaint_in(parse_or_none(self._unread))
            self.error = f"{complaint or 'the upstream failed; run `frouterd check`'} (HTTP {self._status})"
        if self.echo and self.text:
            show("")

    def abort(self) -> None:
        self.error = "the upstream's answer was cut off; try again"

    def _read(self, body: bytes) -> None:
        words = words_in(body, self._is_stream)
        self.text += words
        self.error = self.error or complaint_within(body, self._is_stream)
        if self.echo:
            show(words, end="")


def run(options: argparse.Namespace) -> int:
    text = " ".join(options.text)
    messages = [{"role": "user", "content": text}]
    with _opened(load_config(options, first_run=True)) as service:
        local.prepare_for(text, service)
        decision, terminal = _send(service, messages, echo=not options.json)
        outcomes = decision.outcomes
        while decision.why == "confirm" and (answer := _hear_answer(terminal)):
            messages += [{"role": "assistant", "content": terminal.text}, {"role": "user", "content": answer}]
            decision, terminal = _send(service, messages, echo=not options.json)
            outcomes += decision.outcomes
    if options.json:
        calls = [
            {"name": o.call.name, "arguments": o.call.arguments, "ok": o.result.ok, "result": o.result.value}
            for o in outcomes
        ]
        route = {"route": decision.route, "why": decision.why}
        show_json({"reply": terminal.text, **route, "calls": calls, "error": terminal.error})
    elif terminal.error or not terminal.text:
        to_stderr(terminal.error or f"the answer is empty ({decision.why})")
    return 1 if terminal.error or not terminal.text or decision.why in _UNANSWERED else 0


@contextmanager
def _opened(config: Config) -> Iterator[Service]:
    # No message follows this one, so its context would only crowd out real sessions.
    config = replace(config, fr_context_history=replace(config.fr_context_history, enabled=False))
    owners = {nearest_existing(folder).stat().st_uid for folder in (config.state_dir, config.logs_dir)}
    with ExitStack() as stack:
        logs = None
        if owners - {0, os.geteuid()}:  # As under sudo: the daemon could not write the files that we leave.
            config = replace(config, state_dir=Path(stack.enter_context(TemporaryDirectory())))
            logs = local.Unlogged(config)
        yield stack.enter_context(local.opened(config, logs))


def _send(service: Service, messages: list[Json], echo: bool) -> tuple[Decision, Terminal]:
    terminal, turn = Terminal(echo), local.turn_of(messages, service.config)
    return Chat(service, terminal, {}).answer(turn, time.monotonic()), terminal


def _hear_answer(question: Terminal) -> str | None:
    if not sys.stdin.isatty():
        to_stderr("not run, since a confirmation needs a terminal")
        return None
    if not (question.echo and sys.stdout.isatty()):
        print(printable(question.text, keep="\n"), file=sys.stderr)
    print("> ", end="", file=sys.stderr, flush=True)
    return "yes" if confirm.is_yes(sys.stdin.readline()) else "no"
