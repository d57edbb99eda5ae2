"""Step 4: a model proposes calls, words the answer, and judges whether the request is done."""

import contextlib
import math
from collections.abc import Sequence

from frouter.config import Config
from frouter.loop import validate
from frouter.models.answers import Call, Completion, holds_call_markup
from frouter.models.client import BadGeneration, ModelError
from frouter.models.endpoint import is_far
from frouter.net.watch import Expired, Watch
from frouter.proposers.model import prompts
from frouter.proposers.model.asking import ANSWER_TOKENS, MAX_CALLS_A_ROUND, RoutingModel, opening_of
from frouter.proposers.model.confidence import Opening
from frouter.proposers.model.guard import Guard
from frouter.proposers.model.health import Places
from frouter.proposers.model.prompts import Verdict, read_verdict, split_verdict
from frouter.proposers.model.repeats import each_once, without_repeats
from frouter.proposers.task import Doubt, Ending, Proposal, Proposer, Task
from frouter.text import Json

VERDICT_TOKENS = 16
QUEUE_WAIT_S = 2.0


class ModelProposer(Proposer):
    """The rounds of a task, as they go with any model."""

    is_instant = False

    def __init__(self, config: Config) -> None:
        self._config = config
        self._check = config.fr_completion_check
        self._verdict_tokens = VERDICT_TOKENS

    def _decide(self, task: Task) -> Completion:
        raise NotImplementedError

    def _ask(self, task: Task, parameters: Json, more: Sequence[Json], with_tools: bool) -> Completion:
        raise NotImplementedError

    def _without_a_call(self, task: Task, completion: Completion) -> Proposal:
        raise NotImplementedError

    def _guarded(self, task: Task, completion: Completion) -> Completion | Doubt:
        raise NotImplementedError

    def _next(self, task: Task) -> Proposal:
        """Raises `ModelError`."""
        reply = task.templated_reply()
        if reply and self._check.enabled and not self._check.always_true:
            verdict = self._verdict_on(task, reply)
            if verdict is not Verdict.INCOMPLETE:  # Then half the request may be left.
                return _judged(reply, verdict)
        if task.model_rounds >= self._config.max_tool_rounds:
            return Ending("max-rounds")
        completion = self._decide(task)
        proposal = self._screen(task, completion) if completion.calls else self._conclude(task, completion)
        task.model_rounds += not isinstance(proposal, Doubt)
        return proposal

    def _screen(self, task: Task, completion: Completion) -> Proposal:
        calls, tools = completion.calls, task.tools
        if len(completion.before_repeating) == 1:  # One call without end is that call.
            calls = completion.before_repeating
        elif completion.cut_short or len(calls) > MAX_CALLS_A_ROUND:
            return Doubt("bad-generation", calls[:MAX_CALLS_A_ROUND])
        guarded = self._guarded(task, completion._replace(calls=tuple(_unblanked(c, task) for c in calls)))
        if isinstance(guarded, Doubt):
            return guarded
        calls = tuple(valid if isinstance(valid := validate(c, tools), Call) else c for c in guarded.calls)
        checked = list(each_once(calls, task.text))
        fresh = without_repeats(checked, task.transcript.rounds, task.last_proposed)
        task.last_proposed = checked
        return completion._replace(calls=tuple(fresh)) if fresh else Ending("stuck")

    def _conclude(self, task: Task, completion: Completion) -> Proposal:
        reply, inline = words_of(completion)
        if self._check.always_true:
            return Ending("always-true", reply, complete=bool(task.ran))
        if not task.transcript.rounds:
            return self._without_a_call(task, completion)
        if task.has_open_failure():
            return Ending("tool-failed")
        if not self._check.enabled:
            return Ending("check-off")
        if not (reply := reply or task.templated_reply() or ""):
            return Ending("no-reply")
        is_judged = prompts.asks_for_verdict(self._check)
        return _judged(reply, inline if inline and is_judged else self._verdict_on(task, reply))

    def _verdict_on(self, task: Task, reply: str) -> Verdict:
        question = {"role": "user", "content": prompts.check_question(self._check)}
        limit = self._verdict_tokens
        answer = self._in_words(
            task, {"max_tokens": limit}, [{"role": "assistant", "content": reply}, question]
        )
        if answer.cut_short and not answer.text and limit < ANSWER_TOKENS:  # It thinks first.
            self._verdict_tokens = ANSWER_TOKENS
            return self._verdict_on(task, reply)
        return read_verdict(answer.text)

    def _in_words(self, task: Task, parameters: Json, more: Sequence[Json] = ()) -> Completion:
        """The tools stay in the prompt, for the server's cache, unless the model calls them regardless."""
        with contextlib.suppress(BadGeneration):
            completion = self._ask(task, parameters | {"tool_choice": "none"}, more, with_tools=True)
            if not (completion.calls or holds_call_markup(completion.text)):
                return completion
        return self._ask(task, parameters, more, with_tools=False)


class RoutingProposer(ModelProposer):
    route = "function"

    def __init__(self, model: RoutingModel, config: Config) -> None:
        super().__init__(config)
        self._model = model
        self._places = Places(config.routing_timeout_s)
        self._is_far = config.routing is not None and is_far(config.routing, config.upstreams)

    def propose(self, task: Task) -> Proposal:
        if task.adviser or not task.tools or (task.answers_a_question and self._config.has_second_opinion):
            return None
        if self._is_far and task.is_private and task.ran:
            return None
        try:
            with self._places.take(Watch(self._patience_s(task), task.gone)):
                if self._model.health.is_down:
                    return None if task.is_exact else Doubt("routing-down")
                if not task.is_exact:
                    return self._next(task)
                reply, _ = words_of(self._in_words(task, {}))
                return Ending(task.route, reply, complete=True) if reply else Ending("no-reply")
        except Expired:
            return Doubt("routing-busy")
        except BadGeneration:
            return Doubt("bad-generation")
        except ModelError as error:
            return Doubt("routing-timeout" if error.timed_out else "routing-error")

    def _patience_s(self, task: Task) -> float:
        """What nobody else could take on waits for its turn."""
        is_ours = task.transcript.rounds or any(tool.private for tool in task.tools.values())
        return QUEUE_WAIT_S if self._config.has_second_opinion and not is_ours else math.inf

    def _decide(self, task: Task) -> Completion:
        return self._model.go_on(task) if task.transcript.rounds else self._model.open(task)

    def _ask(self, task: Task, parameters: Json, more: Sequence[Json], with_tools: bool) -> Completion:
        return self._model.ask(task, parameters, more, with_tools=with_tools)

    def _without_a_call(self, task: Task, completion: Completion) -> Doubt:
        if opening_of(completion) is Opening.CALL and not completion.text:
            task.confidence = completion.tokens[0].probability
            return Doubt("doubtful")
        return Doubt("bad-generation" if holds_call_markup(completion.text) else "declined")

    def _guarded(self, task: Task, completion: Completion) -> Completion | Doubt:
        model, calls = self._model, completion.calls
        if not model.threshold:
            return completion
        if model.reports_confidence and not completion.tokens:
            return Doubt("doubtful", calls, "it came without log-probabilities")
        kept, objection, task.confidence = Guard(task).judge(calls, completion.tokens)
        if objection or (task.confidence is not None and task.confidence < model.threshold):
            return Doubt("doubtful", calls, objection or "the model was not sure enough")
        return completion._replace(calls=kept)


def _unblanked(call: Call, task: Task) -> Call:
    """Some models fill in every argument, with blanks for the optional ones that they mean to leave out."""
    if not call.arguments or call.name not in task.tools:
        return call
    required = task.tools[call.name].parameters.get("required", ())
    given = {name: value for name, value in call.arguments.items() if name in required or value != ""}
    return call.with_arguments(given)


def _judged(reply: str, verdict: Verdict) -> Ending:
    return Ending("complete", reply, complete=True) if verdict is Verdict.COMPLETE else Ending(verdict.value)


def words_of(completion: Completion) -> tuple[str, Verdict | None]:
    """Half a sentence, or a call that landed in the text, is never shown as an answer."""
    reply, verdict = split_verdict(completion.text)
    if completion.cut_short or holds_call_markup(reply) or reply.rstrip(".") == prompts.DECLINE:
        return "", None
    return reply, verdict
