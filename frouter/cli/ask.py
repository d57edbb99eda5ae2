"""frouterd ask"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from frouter.app import App
from frouter.cli import local
from frouter.cli.home import load_config, nearest_existing
from frouter.cli.output import show, show_json, to_stderr
from frouter.config import Config
from frouter.models.relay import CHAT, words_in
from frouter.net.transport import TransportError
from frouter.net.watch import never
from frouter.routing.exchange import Answer, Exchange
from frouter.text import Json, printable

_QUESTIONS = ("confirm", "question")
_UNANSWERED = (*_QUESTIONS, "cancelled", "too-late", "no-upstream", "tool-failed", "private")
_ERROR_BYTES = 2**20


class Reply:
    """Its words are printed as they come."""

    def __init__(self, echo: bool) -> None:
        self.text = ""
        self.error: str | None = None
        self.echo = echo

    def add(self, words: str) -> None:
        self.text += words
        if self.echo:
            show(words, end="")


def run(options: argparse.Namespace) -> int:
    text = " ".join(options.text)
    messages = [{"role": "user", "content": text}]
    with _opened(load_config(options, first_run=True)) as app:
        local.prepare_for(text, app, latest=False)
        exchange = _send(app, messages, reply := Reply(echo=not options.json))
        outcomes = exchange.outcomes
        while exchange.why in _QUESTIONS and (answer := _hear_answer(app, reply, exchange.why)):
            messages += [{"role": "assistant", "content": reply.text}, {"role": "user", "content": answer}]
            exchange = _send(app, messages, reply := Reply(reply.echo))
            outcomes += exchange.outcomes
    if options.json:
        calls = [
            {"name": call.name, "arguments": call.arguments, "ok": result.ok, "result": result.value}
            for call, result, _ in outcomes
        ]
        route = {"route": exchange.route, "why": exchange.why}
        show_json({"reply": reply.text, **route, "calls": calls, "error": reply.error})
    elif reply.error or not reply.text:
        to_stderr(reply.error or f"the answer is empty ({exchange.why})")
    is_unanswered = isinstance(exchange.action, Answer) and exchange.why in _UNANSWERED
    return 1 if reply.error or not reply.text or is_unanswered else 0


@contextmanager
def _opened(config: Config) -> Iterator[App]:
    owners = {nearest_existing(folder).stat().st_uid for folder in (config.state_dir, config.logs_dir)}
    with ExitStack() as stack:
        logs = None
        if owners - {0, os.geteuid()}:  # As under sudo: the daemon could not write the files that we leave.
            config = config._replace(state_dir=Path(stack.enter_context(TemporaryDirectory())))
            logs = local.Unlogged(config)
        yield stack.enter_context(local.opened(config, logs))


def _send(app: App, messages: list[Json], reply: Reply) -> Exchange:
    started, status = time.monotonic(), 200
    request, turn = local.read(messages, app.config)
    with app.router.route(turn, never) as exchange:
        if isinstance(action := exchange.action, Answer):
            reply.add(action.text)
        elif action is not None:
            status = _ask_upstream(app, request.forwarded(action), reply, exchange)
            if reply.error and not reply.text:
                reply.add(action.summary)
        exchange.delivered = True
        app.log(exchange, "cli", (time.monotonic() - started) * 1000, status, reply.text)
    if reply.echo and reply.text:
        show("")
    reply.error = reply.error and app.keys.redact(reply.error)
    return exchange


def _ask_upstream(app: App, body: Json, reply: Reply, exchange: Exchange) -> int:
    if not app.upstreams:
        reply.error = app.no_upstream
        return 503
    try:
        with app.upstreams.open(CHAT, body, {}, never, exchange.cost.hung) as relayed:
            is_streamed = relayed.is_event_stream
            for piece in relayed.pieces(app.keys) if is_streamed else [relayed.read(_ERROR_BYTES)]:
                reply.add(words_in(piece, is_streamed))
    except TransportError as error:
        reply.error = f"the upstream model failed ({error}); try again, or run `frouterd check`"
        return 502
    reply.error = relayed.complaint
    if relayed.status != 200:
        reply.error = f"{reply.error or 'the upstream failed; run `frouterd check`'} (HTTP {relayed.status})"
    return relayed.status


def _hear_answer(app: App, question: Reply, why: str) -> str | None:
    if not sys.stdin.isatty():
        to_stderr("not run, since an answer needs a terminal")
        return None
    if not (question.echo and sys.stdout.isatty()):
        print(printable(question.text, keep="\n"), file=sys.stderr)
    print("> ", end="", file=sys.stderr, flush=True)
    typed = sys.stdin.readline().strip()
    if why == "confirm":
        return "yes" if app.language.is_yes(typed, question.text) else "no"
    return typed
