"""A session: the one owner of a conversation's turn-taking, context, pending turns and tasks.

An action happens once, however often a client sends its request. Not every client says when it retries, so
a request counts as a retry when it is the same as an earlier one whose client left or got no whole answer.
"""

import copy
import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence

from frouter.config import Config
from frouter.models.answers import portable
from frouter.net.watch import Watch, never
from frouter.proposers.task import Task
from frouter.routing.exchange import Exchange, Stage
from frouter.routing.turn import Turn
from frouter.state.sessions import Context, Pending, Question, SessionFiles, Stored
from frouter.text import Json, clip, digest

MAX_ENDED_EXCHANGES = 4
RETRY_WITHIN_S = 60.0
PENDING_LAPSE_S = 86_400
_KEPT_TEXT_CHARS = 1000


class Session:
    def __init__(self, key: str, is_named: bool, files: SessionFiles) -> None:
        self.key = key
        self.is_named = is_named
        self.exchanges: tuple[Exchange, ...] = ()
        """In order of arrival: those in progress, and the ended ones that are still of use."""
        self.held: Task | None = None
        """It waits for a yes."""
        self.held_at = 0.0
        self.was_interrupted = False
        """A message that was not routed came after the question."""
        self._files = files
        self._changed = threading.Condition()

    def take_turn(self, exchange: Exchange) -> None:
        """Waits for the earlier requests. A retry gets the task of the one it repeats. Raises `HungUp`."""

        def is_my_turn() -> bool:
            before = self.exchanges[: self.exchanges.index(exchange)]
            retried = None if exchange.task else retried_by(exchange, before)
            if retried and retried.stage is Stage.UNDELIVERED:
                exchange.task = retried.task
                retried.stage, retried.task, retried = Stage.DONE, None, None
            return not (retried or any(earlier.holds_up_the_next() for earlier in before))

        with self._changed:
            self.exchanges += (exchange,)
            self.wait_until(is_my_turn, exchange.gone)

    def wait_until(self, condition: Callable[[], bool], gone: Callable[[], bool]) -> None:
        with self._changed:
            Watch(math.inf, gone).wait_for(lambda seconds: self._changed.wait_for(condition, seconds))

    def end_turn(self, exchange: Exchange) -> None:
        """After another message a yes is about something else, and after an action a result may be stale."""
        has_acted = any(done.ran for done in exchange.outcomes)
        with self._changed:
            for earlier in self.exchanges[: self.exchanges.index(exchange)] if self.is_named else ():
                if earlier.task and earlier.text != exchange.text and earlier.stage is not Stage.ROUTING:
                    was_a_yes = earlier.text != earlier.task.text
                    if was_a_yes or (has_acted and earlier.is_abandoned()):
                        earlier.fingerprint = None
            exchange.stage = Stage.ANSWERING
            self._changed.notify_all()

    def settle(self, exchange: Exchange) -> None:
        task = exchange.task
        # Starting over would repeat an action, or lose a yes or the context that a hang-up clears.
        is_unfinished = task and (task.ran or task.confirmed or (task.context and task.ending is None))
        with self._changed:
            exchange.ended_at = time.monotonic()
            exchange.stage = Stage.UNDELIVERED if is_unfinished and not exchange.delivered else Stage.DONE
            remains = copy.copy(exchange)
            remains.gone, remains.action, remains.outcomes = never, None, []
            remains.task = task if exchange.stage is Stage.UNDELIVERED else None
            every = [remains if other is exchange else other for other in self.exchanges]
            of_use = [e for e in every if e.ended_at < math.inf and (e.task or any(e.handoff))]
            kept = sorted(of_use, key=lambda e: bool(e.task))[-MAX_ENDED_EXCHANGES:]
            self.exchanges = tuple(e for e in every if e.ended_at == math.inf or e in kept)
            self._changed.notify_all()

    def hold(self, task: Task) -> None:
        self.held, self.held_at, self.was_interrupted, task.was_held = task, time.monotonic(), False, True

    def withdraw(self, task: Task | None) -> None:
        """Nobody can say yes to a question that never arrived."""
        if self.held is task:
            self.held = None

    def is_awaited(self) -> bool:
        """Whether a yes or a retry could still need it."""
        times = [self.held_at if self.held else -math.inf, *(e.ended_at for e in self.exchanges if e.task)]
        return time.monotonic() - max(times) < RETRY_WITHIN_S

    def load(self, turn: Turn, config: Config) -> Stored:
        """Without what has lapsed."""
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
        lapse_s = max(PENDING_LAPSE_S, history.idle_s)
        pending = tuple(local for local in stored.pending if abs(time.time() - local.time) <= lapse_s)
        if pending != stored.pending:
            self.drop_pending([local for local in stored.pending if local not in pending])
        name = stored.name or turn.session_id or f"chat-{secrets.token_hex(4)}"
        return Stored(name, context, pending, stored.question)

    def answered(
        self, turn: Turn, before: Stored, task: Task, reply: str, question: Question | None, config: Config
    ) -> None:
        """Stores a turn that the box answered. Without an id, that is under the next message's key."""
        context = before.context if _preserves(config) else None
        if task.ending and task.ending.complete and config.fr_context_history.enabled and not task.is_private:
            context = self._context_after(task, reply, config) or context

        def change(stored: Stored) -> Stored:
            stored = stored._replace(name=before.name, context=context, question=question or stored.question)
            # A session without an id is known by its history, so it resends every turn.
            is_pending = self.is_named and reply and not task.is_private
            return stored.with_pending(turn.text, reply) if is_pending else stored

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

    def _context_after(self, task: Task, reply: str, config: Config) -> Context | None:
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
    return next((e for e in alike if e.ended_at > since and e.is_abandoned()), None)


def _shortened(message: Json, limit: int) -> Json:
    if message["role"] == "user" or not message["content"]:
        return message
    return {**message, "content": clip(message["content"], limit)}


def _preserves(config: Config) -> bool:
    return config.fr_context_preserve.enabled and config.fr_context_history.enabled


def _model_of(config: Config) -> str:
    return digest(config.routing.base_url, config.routing.model) if config.routing else ""
