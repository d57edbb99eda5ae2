"""Step 4: a model proposes calls, words the answer, and judges whether the request is done."""

from frouter.config import Config
from frouter.loop import validate
from frouter.models.answers import Call, Completion, holds_call_markup
from frouter.models.client import BadGeneration, ModelError
from frouter.proposers.model import guard
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.prompts import DECLINE, asks_for_verdict
from frouter.proposers.model.repeats import without_repeats
from frouter.proposers.model.verdict import Verdict, split_verdict
from frouter.proposers.task import Doubt, Ending, Proposal, Proposer, Task

MAX_CALLS_A_ROUND = 16


class ModelProposer(Proposer):
    route = "function"
    is_instant = False

    def __init__(self, model: RoutingModel, config: Config) -> None:
        self._model = model
        self._config = config
        self._check = config.fr_completion_check

    def propose(self, task: Task) -> Proposal:
        if self._model.health.is_down:
            return None if task.is_exact else Doubt("routing-down")
        try:
            return self._word(task) if task.is_exact else self._from_templates(task) or self._ask(task)
        except BadGeneration:
            return Doubt("bad-generation")
        except ModelError as error:
            return Doubt("routing-timeout" if error.timed_out else "routing-error")

    def _word(self, task: Task) -> Ending:
        reply, _ = _words_of(self._model.word(task.transcript.messages, task.cost, task.gone))
        return Ending(task.route, reply, complete=True) if reply else Ending("no-reply")

    def _from_templates(self, task: Task) -> Ending | None:
        """None leaves it to the model, also after an incomplete verdict: half the request may be left."""
        reply = task.templated_reply()
        if not (reply and self._check.enabled) or self._check.always_true:
            return None
        verdict = self._verdict_on(task, reply)
        return None if verdict is Verdict.INCOMPLETE else _judged(reply, verdict)

    def _ask(self, task: Task) -> Proposal:
        if task.model_rounds >= self._config.max_tool_rounds:
            return Ending("max-rounds")
        ask = self._model.go_on if task.transcript.rounds else self._model.open
        completion = ask(task.transcript.messages, task.cost, task.gone)
        task.model_rounds += 1
        return self._screen(task, completion) if completion.calls else self._conclude(task, completion)

    def _screen(self, task: Task, completion: Completion) -> Proposal:
        calls = completion.calls
        if completion.cut_short or len(calls) > MAX_CALLS_A_ROUND:
            return Doubt("bad-generation", calls[:MAX_CALLS_A_ROUND])
        if self._model.reports_confidence:
            if not completion.tokens:
                return Doubt("doubtful", calls)
            heard = "\n".join(m["content"] for m in task.transcript.messages if m["role"] in ("user", "tool"))
            judgement = guard.judge(calls, completion.tokens, task.text, heard, task.tools)
            task.confidence = judgement.confidence
            if judgement.confidence < self._config.routing_confidence:
                return Doubt("doubtful", calls)
            calls = judgement.calls
        checked = [valid if isinstance(valid := validate(call, task.tools), Call) else call for call in calls]
        fresh = without_repeats(checked, task.transcript.rounds, task.last_proposed)
        task.last_proposed = checked
        return completion._replace(calls=tuple(fresh)) if fresh else Ending("stuck")

    def _conclude(self, task: Task, completion: Completion) -> Proposal:
        reply, inline = _words_of(completion)
        if self._check.always_true:
            return Ending("always-true", reply, complete=bool(task.ran))
        if not task.transcript.rounds:
            opening = guard.read_opening(completion.tokens[0]) if completion.tokens else None
            if opening is guard.Opening.CALL and not completion.text:
                task.confidence = completion.tokens[0].probability
                return Doubt("doubtful")
            return Doubt("declined")
        if task.has_open_failure():
            return Ending("tool-failed")
        if not self._check.enabled:
            return Ending("check-off")
        if not (reply := reply or task.templated_reply() or ""):
            return Ending("no-reply")
        is_judged = inline and asks_for_verdict(self._check)
        return _judged(reply, inline if inline and is_judged else self._verdict_on(task, reply))

    def _verdict_on(self, task: Task, reply: str) -> Verdict:
        messages = [*task.transcript.messages, {"role": "assistant", "content": reply}]
        return self._model.check(messages, task.cost, task.gone)


def _judged(reply: str, verdict: Verdict) -> Ending:
    return Ending("complete", reply, complete=True) if verdict is Verdict.COMPLETE else Ending(verdict.value)


def _words_of(completion: Completion) -> tuple[str, Verdict | None]:
    """Half a sentence, or a call that landed in the text, is never shown as an answer."""
    reply, verdict = split_verdict(completion.text)
    if completion.cut_short or holds_call_markup(reply) or reply.rstrip(".") == DECLINE:
        return "", None
    return reply, verdict
