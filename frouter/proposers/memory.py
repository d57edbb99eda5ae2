"""Step 3: the calls that once fulfilled a message, made again without the model."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from frouter.language import Language, split
from frouter.loop import Outcome
from frouter.models.answers import Call, Completion
from frouter.proposers.task import Ending, Proposal, Proposer, Task
from frouter.state.store import Store
from frouter.text import Json, as_text, dig, digest, parse_or_none

# Not the question mark, which can turn an order into a question, nor the dots of a path such as "..".
_FINAL_MARK = re.compile(r"(?<=\w)[.!。！]$")
_LONGEST_REPLY = 4000
_STEM_CHARS = 5
_FLAG_WORDS = {True: "true on", False: "false off"}


class Route(NamedTuple):
    steps: list[list[tuple[str, Json]]]
    results: list[str]
    """A digest for each step."""
    reply: str
    told_to: str | None
    """The only caller who may hear the reply, if a model worded it with their earlier turns in view."""
    verbatim: list[str]
    """The words of the message that became arguments, whose case therefore counts."""
    was_guarded: bool
    context: str | None
    """The only context in which it holds. None for a message that stands by itself."""
    after: str
    """The calls of the turn before it."""


class Memory(Proposer):
    route = "memory"

    def __init__(self, store: Store, setup: str, language: Language, is_guarded: Callable[[], bool]) -> None:
        """`setup` names everything besides the conversation that the model's choice depended on."""
        self._store = store
        self._setup = setup
        self._language = language
        self._is_guarded = is_guarded

    def propose(self, task: Task) -> Proposal:
        """Once a result differs, it is for the model to judge what is left to do."""
        rounds = task.transcript.rounds
        if task.answers_a_question or (rounds and (task.route != self.route or task.model_rounds)):
            return None
        route = self._recall(task)
        if route is None or list(map(_results, rounds)) != route.results[: len(rounds)]:
            return None
        if len(rounds) < len(route.steps):
            return Completion(calls=tuple(Call(*call) for call in route.steps[len(rounds)]))
        return (
            Ending("remembered", route.reply, complete=True) if route.told_to in (None, task.caller) else None
        )

    def ended(self, task: Task) -> None:
        assert task.ending
        outcomes, reply = task.transcript.outcomes, task.ending.reply or ""
        if not outcomes or task.is_exact or task.answers_a_question:
            return
        # Some servers refuse calls that they did not sign.
        if not all(done.result.ok for done in outcomes) or task.ending.why == "routing-error":
            self._store.delete(self._key(task, task.tools))
        elif task.ending.why == "complete" and not task.asked and len(reply) <= _LONGEST_REPLY:
            self._remember(task, reply)

    def _key(self, task: Task, tools: Collection[str]) -> str:
        """What a model chose among a caller's few tools does not hold for a caller with more."""
        barred = [name for name in task.all_tools if name not in tools]
        said = task.text.strip() if task.speech.asks else task.speech.text  # "Can you" unmakes a question.
        return digest(self._setup, barred, _FINAL_MARK.sub("", said).casefold())

    def _recall(self, task: Task) -> Route | None:
        keys = dict.fromkeys(self._key(task, tools) for tools in (task.all_tools, task.tools))
        route = next((Route(**saved) for saved in map(self._store.get, keys) if saved), None)
        if not route or (not route.was_guarded and self._is_guarded()):
            return None
        fits_context = route.context is None or route.context == _said_in(task.context)
        return route if fits_context and route.verbatim == _verbatim(task, route.steps) else None

    def _remember(self, task: Task, reply: str) -> None:
        rounds, key = task.transcript.rounds, self._key(task, task.tools)
        steps = [[(done.call.name, done.call.arguments or {}) for done in outcomes] for outcomes in rounds]
        after, known = digest(list(_calls_in(task.context[-1:]))), self._store.peek(key)
        is_same = bool(known) and digest(known["steps"]) == digest(steps)
        stood_alone = is_same and known["context"] is None
        stands_alone = stood_alone or self._stands_alone(task, steps[0], is_same and known["after"] != after)
        route = Route(
            steps,
            list(map(_results, rounds)),
            reply,
            task.caller if task.context and reply != task.templated_reply() else None,
            _verbatim(task, steps),
            self._is_guarded(),
            None if stands_alone else _said_in(task.context),
            after,
        )
        self._store.put(key, route._asdict())

    def _stands_alone(self, task: Task, calls: list[tuple[str, Json]], same_elsewhere: bool) -> bool:
        """Whether nothing in the calls can have come from the context, also in a language without a table."""
        speech = self._language.read(task.text, trim=False)
        if speech.has("reference"):
            return False
        if not task.context:
            return True
        said, numbers = _stems(task.text), {word.number for word in speech.words}

        def is_stated(value: Any) -> bool:
            if isinstance(value, bool):
                return bool(said & _stems(_FLAG_WORDS[value]))
            return value in numbers if isinstance(value, int | float) else _stems(as_text(value)) <= said

        unstated = [item for _, arguments in calls for item in arguments.items() if not is_stated(item[1])]
        earlier = [item for _, arguments in _calls_in(task.context) for item in arguments.items()]
        if any(item in earlier or not isinstance(item[1], bool | str) for item in unstated):
            return False
        return same_elsewhere or (not unstated and all(_stems(name) <= said for name, _ in calls))


def _stems(text: str) -> set[str]:
    return {word.folded[:_STEM_CHARS] for word in split(text)}


def _calls_in(context: Sequence[list[Json]]) -> Iterator[tuple[str, Json]]:
    for message in (message for turn in context for message in turn):
        for call in message.get("tool_calls", ()):
            yield call["function"]["name"], parse_or_none(call["function"]["arguments"]) or {}


def _said_in(context: Sequence[list[Json]]) -> str:
    return digest([message["content"] for turn in context for message in turn], list(_calls_in(context)))


def _results(outcomes: Sequence[Outcome]) -> str:
    return digest([(str(done.call), done.result.ok, done.result.text) for done in outcomes])


def _verbatim(task: Task, steps: list[list[tuple[str, Json]]]) -> list[str]:
    calls = [call for step in steps for call in step if call[0] in task.all_tools]
    values = (value for name, given in calls for value in _free_text(given, task.all_tools[name].parameters))
    pieces = {piece for value in values for piece in re.findall(r"\w+", value.casefold())}
    return [word for word in task.text.split() if any(piece in word.casefold() for piece in pieces)]


def _free_text(value: Any, schema: Any) -> Iterator[str]:
    if isinstance(value, str) and not dig(schema, "enum"):
        yield value
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _free_text(member, dig(schema, "properties", name))
    elif isinstance(value, list):
        for item in value:
            yield from _free_text(item, dig(schema, "items"))
