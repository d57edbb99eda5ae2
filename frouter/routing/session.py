"""A session: the one owner of a conversation's turn-taking, context, pending turns and tasks.

An action happens once, however often a client sends its request. Not every client says when it retries, so
a request counts as a retry when it is the same as an earlier one whose client left or got no whole answer.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from frouter.config import Config
from frouter.language import asks
from frouter.models.answers import portable
from frouter.net.watch import HungUp, Watch
from frouter.proposers.task import Task
from frouter.routing.exchange import Exchange
from frouter.routing.handoff import Forward
from frouter.routing.turn import Turn
from frouter.state.sessions import Context, Pending, Question, SessionFiles, Stored
from frouter.text import Json, clip, digest

MAX_ENDED_EXCHANGES = 4
RETRY_WITHIN_S = 60.0
PENDING_LAPSE_S = 86_400
_KEPT_TEXT_CHARS = 1000


class Held(NamedTuple):
    """A task that waits for a yes."""

    task: Task
    question: Question
    since: float


class Session:
    def __init__(self, key: str, is_named: bool, files: SessionFiles) -> None:
        self.key = key
        self.is_named = is_named
        self.held: Held | None = None
        self.was_interrupted = False
        """A yes could be meant for something other than the question that is held."""
        self._active: tuple[Exchange, ...] = ()
        self._ended: tuple[Exchange, ...] = ()
        self._files = files
        self._changed = threading.Condition()

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        """Read in this order, one that is just ending is not missed."""
        return self._active + self._ended

    def take_turn(self, exchange: Exchange, config: Config) -> None:
        """Waits for the earlier requests. A retry gets the task of the one it repeats. Raises `HungUp`."""
        with self._changed:
            self._active += (exchange,)
            self.wait_until(lambda: self._may_begin(exchange), exchange.gone)
            for earlier in self._before(exchange):
                if earlier.is_routing and earlier.sets_context:  # "Again" would mean the turn before that.
                    earlier.sets_context = False
                    self.drop_context(config)

    def wait_until(self, condition: Callable[[], bool], gone: Callable[[], bool]) -> None:
        with self._changed:
            Watch(math.inf, gone).wait_for(lambda seconds: self._changed.wait_for(condition, seconds))

    def end_turn(self, exchange: Exchange) -> None:
        """After another message a yes is about something else, and after an action a result may be stale."""
        has_acted = any(done.ran for done in exchange.outcomes)
        with self._changed:
            before = (e for e in self.exchanges if self.is_named and e.arrived_at < exchange.arrived_at)
            for earlier in before:
                if earlier.task and earlier.text != exchange.text and not earlier.is_routing:
                    was_a_yes = earlier.text != earlier.task.text
                    if was_a_yes or (has_acted and earlier.is_abandoned()):
                        earlier.fingerprint = None
            exchange.is_routing = False
            self._changed.notify_all()

    def settle(self, exchange: Exchange) -> None:
        """When room is short, a task that a retry could need outlasts the mere notes."""
        with self._changed:
            exchange.is_routing = False
            of_use = [e for e in (*self._ended, exchange.remains()) if e.task or any(e.handoff)]
            self._ended = tuple(sorted(of_use, key=lambda e: bool(e.task))[-MAX_ENDED_EXCHANGES:])
            self._active = tuple(other for other in self._active if other is not exchange)
            self._changed.notify_all()

    def hold(self, task: Task, question: Question) -> None:
        self.was_interrupted = self.held is not None  # A task that was overtaken asks too.
        self.held = Held(task, question, time.monotonic())

    def withdraw(self, task: Task | None) -> None:
        """Nobody can say yes to a question that never arrived."""
        if self.held and self.held.task is task:
            self.held = None

    def is_awaited(self) -> bool:
        """Whether a yes or a retry could still need it."""
        since, held = time.monotonic() - RETRY_WITHIN_S, self.held
        return bool(held and held.since > since) or any(e.task and e.ended_at > since for e in self.exchanges)

    def forget(self) -> None:
        """All but what keeps a retry from acting twice."""
        since = time.monotonic() - RETRY_WITHIN_S
        with self._changed:
            self.held = None
            self._ended = tuple(e for e in self._ended if e.task and e.task.ran and e.ended_at > since)
            for exchange in self.exchanges:
                exchange.sets_context, exchange.handoff = False, Forward()

    def load(self, turn: Turn, config: Config) -> Stored:
        """With a name, and without a context that has lapsed."""
        history = config.fr_context_history
        keys = [] if turn.is_lone else [self.key]
        if _preserves(config) and not self.is_named:  # The turns that went upstream since left no trace.
            keys += [turn.key_of(turn.history[start:]) for start in range(1, len(turn.history))]
        stored = next((found for found in map(self._files.load, keys) if any(found)), Stored())
        context = stored.context if history.enabled else None
        if context and not self._files.is_live(context, history.idle_s, _preserves(config)):
            context = None
        if context and context.model != _model_of(config):
            context = context._replace(turns=[list(map(portable, messages)) for messages in context.turns])
        name = stored.name or turn.session_id or f"chat-{secrets.token_hex(4)}"
        return stored._replace(name=name, context=context)

    def pending(self, config: Config) -> Sequence[Pending]:
        """Without those that have lapsed. A session without an id has none, since it resends every turn."""
        stored = self._files.load(self.key).pending if self.is_named else ()
        lapse_s = max(PENDING_LAPSE_S, config.fr_context_history.idle_s)
        if lapsed := [local for local in stored if self._files.age_s(local.at) > lapse_s]:
            self.drop_pending(lapsed)
        return [local for local in stored if local not in lapsed]

    def answered(
        self, turn: Turn, exchange: Exchange, reply: str, question: Question | None, config: Config
    ) -> None:
        """Stores a turn that the box answered. Without an id, that is under the next message's key."""
        task = exchange.task
        assert task
        context = self._context_after(task, reply, config)
        asks_back = context is not None and not task.ran and asks(reply)  # A yes would now answer this.
        if context is None and _preserves(config):
            context = self.load(turn, config).context

        def change(stored: Stored) -> Stored:
            stored = stored._replace(
                name=exchange.session_name,
                context=context if exchange.sets_context else stored.context,
                question=question or (None if asks_back else stored.question),
            )
            is_pending = self.is_named and reply and not task.is_private
            return stored.with_pending(turn.text, reply, self._files.now()) if is_pending else stored

        if turn.is_lone and not question:
            self._files.keep_opening(turn.key_after(reply), turn.text, change(Stored()))
        else:
            self._files.update(turn.key_after(reply), change)

    def drop_context(self, config: Config) -> None:
        if self.is_named and not _preserves(config):
            self._files.update(self.key, lambda stored: stored._replace(context=None))

    def drop_question(self) -> None:
        self._files.update(self.key, lambda stored: stored._replace(question=None))

    def drop_pending(self, seen: Sequence[Pending]) -> None:
        self._files.update(
            self.key, lambda s: s._replace(pending=tuple(p for p in s.pending if p not in seen))
        )

    def _before(self, exchange: Exchange) -> tuple[Exchange, ...]:
        return self._ended + self._active[: self._active.index(exchange)]

    def _may_begin(self, exchange: Exchange) -> bool:
        before = self._before(exchange)
        retried = None if exchange.task else retried_by(exchange, before)
        if retried and retried in self._active:
            exchange.calling_since = retried.calling_since  # It holds up the next no longer than that one.
            return False
        if retried and exchange.gone():  # It was read late, and the live retry before it needs the task.
            raise HungUp
        if retried:
            exchange.task, retried.task = retried.task, None
        exchange.calling_since = math.inf
        return not any(earlier.holds_up_the_next() for earlier in before)

    def _context_after(self, task: Task, reply: str, config: Config) -> Context | None:
        is_complete = task.ending and task.ending.complete
        if task.is_private or not (is_complete and config.fr_context_history.enabled):
            return None
        latest = [*task.messages, {"role": "assistant", "content": reply}]
        usual = [_shortened(message, _KEPT_TEXT_CHARS) for message in latest]
        bare = [_shortened(portable(message), 100) for message in latest]  # For a turn that is too big.
        contexts = (
            self._files.new_context([*task.context, turn], _model_of(config)) for turn in (usual, bare)
        )
        return next(filter(None, contexts), None)


def retried_by(exchange: Exchange, earlier: Sequence[Exchange]) -> Exchange | None:
    since = exchange.arrived_at - RETRY_WITHIN_S
    alike = (e for e in earlier if e.fingerprint == exchange.fingerprint and e.text == exchange.text)
    abandoned = (e for e in alike if e.ended_at > since and e.is_abandoned())
    return max(abandoned, key=lambda e: bool(e.task and e.task.run_numbers), default=None)


def _shortened(message: Json, limit: int) -> Json:
    if message["role"] == "user" or not message["content"]:
        return message
    return {**message, "content": clip(message["content"], limit)}


def _preserves(config: Config) -> bool:
    return config.fr_context_preserve.enabled and config.fr_context_history.enabled


def _model_of(config: Config) -> str:
    return digest(config.routing.base_url, config.routing.model) if config.routing else ""
