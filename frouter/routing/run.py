"""Taking one errand through the loop: who proposes the next calls, and when it is over."""

from collections.abc import Callable
from functools import partial

from frouter.loop import run_loop, valid_calls, validate
from frouter.models.answers import Call, Completion, holds_call_markup
from frouter.models.client import BadGeneration, ModelError
from frouter.net.watch import HungUp
from frouter.proposers.model import guard
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.prompts import DECLINE, asks_for_verdict
from frouter.proposers.model.repeats import without_repeats
from frouter.proposers.model.verdict import Verdict, has_open_failure, split_verdict
from frouter.routing.errand import Cost, Ending, Errand
from frouter.routing.kit import Kit
from frouter.text import Json, clip
from frouter.tools.replies import reply_for
from frouter.tools.tool import Result, Tool

MAX_CALLS_A_ROUND = 16
SHOWN_RESULT_CHARS = 8000

Step = Completion | Ending


class NeedsConfirmation(Exception):
    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls


class Run:
    def __init__(self, kit: Kit, errand: Errand, cost: Cost, gone: Callable[[], bool]) -> None:
        self._kit = kit
        self._check = kit.config.fr_completion_check
        self._errand = errand
        self._transcript = errand.transcript
        self._cost = cost
        self._gone = gone

    def finish(self) -> Ending:
        """Raises `NeedsConfirmation` or `HungUp`. A later `Run` of the same errand goes on from there."""
        show = partial(clip, limit=SHOWN_RESULT_CHARS)
        if self._errand.ending is None:
            run_loop(self._transcript, self._kit.tools, self._propose, self._perform, show)
        assert self._errand.ending
        return self._errand.ending

    def next_step(self) -> Step:
        """The calls to make next, or the end. It runs no tool."""
        try:
            if not self._transcript.rounds:
                return self._without_model() or self._ask_model()
            if self._errand.route == "phrase":
                return self._after_phrase()
            return self._replay() or self._from_templates() or self._ask_model()
        except ModelError as error:
            if self._errand.route == "memory" and error.status == 400:  # Some refuse calls they did not sign.
                self._forget_route()
            if isinstance(error, BadGeneration):
                return Ending("bad-generation")
            return Ending("routing-timeout" if error.timed_out else "routing-error")

    def _propose(self) -> Completion | None:
        self._errand.confirmed = []
        step = self.next_step()
        if isinstance(step, Completion):
            return step
        self._errand.ending = step
        return None

    def _perform(self, tool: Tool, arguments: Json) -> Result:
        tools, waiting = self._kit.tools, self._transcript.waiting
        risky = (call for call in waiting if call.name in tools and tools[call.name].confirm)
        if any(call not in self._errand.confirmed for call in valid_calls(risky, tools)):
            raise NeedsConfirmation(valid_calls(waiting, tools))
        with tool.queue:
            if self._gone():
                raise HungUp
            result = tool.run(arguments, tool.timeout_s or self._kit.config.tool_exec_timeout_s, "")
        if not result.ok:
            self._forget_route()
        return result._replace(text=self._kit.keys.redact(result.text))

    def _forget_route(self) -> None:
        if self._kit.memory and self._errand.memory_key:
            self._kit.memory.forget(self._errand.memory_key)

    def _without_model(self) -> Completion | None:
        errand, memory = self._errand, self._kit.memory
        if matched := self._kit.phrasebook.match(errand.text):
            errand.route = "phrase"
            return Completion(calls=(Call(*matched),))
        if memory:
            errand.memory_key = memory.key(errand.text, errand.context)
            errand.replaying = memory.recall(errand.memory_key, errand.text, self._is_guarded())
        if errand.replaying:
            errand.route = "memory"
            return Completion(calls=errand.replaying.calls(0))
        return None

    def _after_phrase(self) -> Ending:
        failed = self._has_open_failure()
        if failed and not self._check.always_true:
            return Ending("tool-failed")
        reply = self._templated_reply()
        if reply is None and (model := self._available_model()):
            reply, _ = _words_of(model.word(self._transcript.messages, self._cost, self._gone))
        return Ending("phrase", reply, complete=True) if reply else Ending("no-reply")

    def _replay(self) -> Step | None:
        route, rounds = self._errand.replaying, self._transcript.rounds
        if route is None:
            return None
        same, finished = route.went_the_same(rounds), len(rounds) == len(route.steps)
        if same and not finished:
            return Completion(calls=route.calls(len(rounds)))
        if finished and (reply := route.reply if same else self._templated_reply()):
            return Ending("remembered", reply, complete=True)
        self._errand.replaying = None
        return None

    def _from_templates(self) -> Ending | None:
        """None leaves it to the model, also after an incomplete verdict: half the request may be left."""
        model, reply = self._available_model(), self._templated_reply()
        if not (model and reply and self._check.enabled) or self._check.always_true:
            return None
        verdict = self._verdict_on(reply, model)
        return None if verdict is Verdict.INCOMPLETE else self._judged(reply, verdict)

    def _ask_model(self) -> Step:
        errand, model = self._errand, self._available_model()
        if model is None:
            return Ending("routing-down" if self._kit.model else "no-routing-model")
        if errand.model_rounds >= self._kit.config.max_tool_rounds:
            return Ending("max-rounds")
        ask = model.go_on if self._transcript.rounds else model.open
        completion = ask(self._transcript.messages, self._cost, self._gone)
        errand.model_rounds += 1
        return self._screen(completion, model) if completion.calls else self._conclude(completion, model)

    def _screen(self, completion: Completion, model: RoutingModel) -> Step:
        errand, tools, calls = self._errand, self._kit.tools, completion.calls
        if completion.cut_short or len(calls) > MAX_CALLS_A_ROUND:
            return self._reject(calls[:MAX_CALLS_A_ROUND], "bad-generation")
        if model.reports_confidence:
            if not completion.tokens:
                return self._reject(calls, "doubtful")
            heard = "\n".join(
                m["content"] for m in self._transcript.messages if m["role"] in ("user", "tool")
            )
            judgement = guard.judge(calls, completion.tokens, errand.text, heard, tools)
            errand.confidence = judgement.confidence
            if judgement.confidence < self._kit.config.routing_confidence:
                return self._reject(calls, "doubtful")
            calls = judgement.calls
        checked = [valid if isinstance(valid := validate(call, tools), Call) else call for call in calls]
        fresh = without_repeats(checked, self._transcript.rounds, errand.last_proposed)
        errand.last_proposed = checked
        return completion._replace(calls=tuple(fresh)) if fresh else Ending("stuck")

    def _reject(self, calls: tuple[Call, ...], why: str) -> Ending:
        self._errand.rejected = calls
        return Ending(why)

    def _conclude(self, completion: Completion, model: RoutingModel) -> Ending:
        reply, inline = _words_of(completion)
        if self._check.always_true:
            return Ending("always-true", reply, complete=bool(self._errand.ran))
        if not self._transcript.rounds:
            opening = guard.read_opening(completion.tokens[0]) if completion.tokens else None
            if opening is guard.Opening.CALL and not completion.text:
                self._errand.confidence = completion.tokens[0].probability
                return Ending("doubtful")
            return Ending("declined")
        if self._has_open_failure():
            return Ending("tool-failed")
        if not self._check.enabled:
            return Ending("check-off")
        reply = reply or self._templated_reply() or ""
        if not reply:
            return Ending("no-reply")
        return self._judged(
            reply, inline if inline and asks_for_verdict(self._check) else self._verdict_on(reply, model)
        )

    def _verdict_on(self, reply: str, model: RoutingModel) -> Verdict:
        messages = [*self._transcript.messages, {"role": "assistant", "content": reply}]
        return model.check(messages, self._cost, self._gone)

    def _judged(self, reply: str, verdict: Verdict) -> Ending:
        if verdict is not Verdict.COMPLETE:
            return Ending(verdict.value)
        errand, memory = self._errand, self._kit.memory
        went_well = all(o.result.ok and o.call.name in self._kit.tools for o in self._transcript.outcomes)
        if memory and went_well and not errand.was_held:
            memory.remember(
                errand.memory_key, errand.text, self._transcript.rounds, reply, self._is_guarded()
            )
        return Ending("complete", reply, complete=True)

    def _is_guarded(self) -> bool:
        return bool(self._kit.model and self._kit.model.reports_confidence)

    def _available_model(self) -> RoutingModel | None:
        return self._kit.model if self._kit.model and not self._kit.model.health.is_down else None

    def _has_open_failure(self) -> bool:
        return has_open_failure(self._transcript.rounds, self._kit.tools)

    def _templated_reply(self) -> str | None:
        tools = self._kit.tools
        if self._has_open_failure():
            return None
        replies = [
            reply_for(tools[done.call.name], done.call.arguments or {}, done.result)
            if done.call.name in tools
            else None
            for done in self._transcript.outcomes
            if done.result.ok
        ]
        return " ".join(filter(None, replies)) if replies and all(replies) else None


def _words_of(completion: Completion) -> tuple[str, Verdict | None]:
    """Half a sentence, or a call that landed in the text, is never shown as an answer."""
    reply, verdict = split_verdict(completion.text)
    if completion.cut_short or holds_call_markup(reply) or reply.rstrip(".") == DECLINE:
        return "", None
    return reply, verdict
