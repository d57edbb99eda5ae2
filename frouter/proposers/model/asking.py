"""The routing model: the few questions that it is asked, each as cheaply as its server allows.

How a message is opened depends on whether the server reports log-probabilities for a call:

- It does: a one-token probe, and the whole call only when that token is a confident start of one.
  A first word that may be a preamble is followed up in a stream.
- It does not, or the guard is off: a stream, dropped as soon as it is plainly not a call.
- Not known yet: the whole answer, with log-probabilities, so that nothing runs unguarded.
"""

import contextlib
import random
import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from frouter.config import Config, Model
from frouter.models.answers import Completion, without_thinking
from frouter.models.client import BadGeneration, ModelError
from frouter.models.deltas import Assembly
from frouter.net.watch import TICK_S, Watch
from frouter.proposers.model import prompts
from frouter.proposers.model.confidence import USUAL, Opening, read_opening, threshold_for
from frouter.proposers.model.health import Health
from frouter.proposers.model.server import Server
from frouter.proposers.task import Task
from frouter.text import Json, dump, utf8
from frouter.tools.tool import Tool

ANSWER_TOKENS = 1024
PREAMBLE_BYTES = 160
MARKUP_BYTES = 4000
MAX_CALLS_A_ROUND = 16
MAX_REPEATS = 4
_FEW_CALLS_TOKENS = 96
_WARM_UP_WAIT_S = 0.5
_WARM_UP_TOOLS = 3
_PAST_A_TAG_TOKENS = 8
_JITTER_S = (0.05, 0.25)
_LOGPROBS = {"logprobs": True, "top_logprobs": 3}


class RoutingModel:
    def __init__(
        self, model: Model, config: Config, tools: Sequence[Tool], warn: Callable[[str], None]
    ) -> None:
        self.server = Server(model, prompts.system_prompt(config.fr_completion_check), warn)
        self.health = Health(self.warm_up, config.routing_timeout_s, warn)
        self.reports_confidence: bool | None = False if config.routing_confidence == 0 else None
        self._config = config
        self._tools = tools
        self._warn = warn
        self._usual = USUAL
        self._has_reported_on_a_call = False

    @property
    def threshold(self) -> float:
        chosen = self._config.routing_confidence
        return threshold_for(self._usual) if chosen is None else chosen

    def may_report(self) -> bool:
        """Whether calls come with log-probabilities. Until that is known, it has to be assumed."""
        if self.reports_confidence is None:
            self.health.wait_for_probe(_WARM_UP_WAIT_S)
        return self.reports_confidence is not False

    def close(self) -> None:
        self.health.stop()
        self.health.wait_for_probe(3 * TICK_S)  # Or its connection would come back to the pool afterwards.
        self.server.client.close()

    def warm_up(self, watch: Watch) -> None:
        """It also finds how sure this model is, at best, when it is plainly told to make a call."""

        def ask(tool: Tool, tokens: int, more: Json) -> Completion:
            parameters = {"temperature": 0, "max_tokens": tokens, **more}
            return self.server.complete([prompts.warm_up_message(tool.name)], self._tools, parameters, watch)

        best = 0.0
        for tool in self._tools[:_WARM_UP_TOOLS]:
            try:
                probe = self._with_logprobs(partial(ask, tool, 1))
                if self.reports_confidence is None and not (probe.tokens or probe.text):
                    # Ollama swallows a thinking tag, with its probability.
                    probe = self._with_logprobs(partial(ask, tool, _PAST_A_TAG_TOKENS))
            except BadGeneration:  # The start of a call is no call. The prompt was read all the same.
                return
            is_a_call = opening_of(probe) is Opening.CALL
            if self.reports_confidence is None:
                self._has_reported_on_a_call = is_a_call
                self._learn(bool(probe.tokens))
            if not is_a_call or (best := max(best, probe.tokens[0].probability or USUAL)) >= USUAL:
                break
        self._usual = best or USUAL

    def open(self, task: Task) -> Completion:
        """The first round. An answer without calls may be a fragment."""
        if self._config.fr_completion_check.always_true:  # Then a decline is the reply, so all of it counts.
            return self.go_on(task)
        if not self.may_report():
            return self.ask(task, {}, enough=has_said_enough)
        if self.reports_confidence is None:
            return self.go_on(task)
        probe = Completion()
        with contextlib.suppress(BadGeneration):
            probe = self.ask(task, {"max_tokens": 1, **_LOGPROBS})
        opening = opening_of(probe)
        is_doubtful = opening is Opening.CALL and (probe.tokens[0].probability or 1) < self.threshold
        if opening is Opening.DECLINE or is_doubtful:
            return Completion(tokens=probe.tokens[:1])
        # llama.cpp refuses log-probabilities with tools in a stream, and only a stream can be dropped.
        if opening is Opening.WORDS and not (streamed := self.ask(task, {}, enough=has_said_enough)).calls:
            return streamed
        return self.go_on(task, probe if opening is Opening.CALL else None)

    def go_on(self, task: Task, probe: Completion | None = None) -> Completion:
        """A whole answer. Its calls have their tokens wherever the guard can have them."""
        completion = probe and self._few_calls(task) or self._with_logprobs(partial(self.ask, task))
        if not completion.calls or self.reports_confidence is False:
            return completion
        is_for_words = completion.text == "".join(token.text for token in completion.tokens).strip()
        tokens = (probe.tokens if probe else ()) if is_for_words else completion.tokens
        # Once the guard has worked, one odd answer must not turn it off: that call counts as doubtful.
        self._has_reported_on_a_call |= bool(tokens)
        self._learn(self._has_reported_on_a_call)
        if self.reports_confidence and not tokens:
            self._warn(
                "a call came without log-probabilities and was not run; reload if the server has changed"
            )
        return completion._replace(tokens=tokens)

    def ask(
        self,
        task: Task,
        parameters: Json,
        more: Sequence[Json] = (),
        *,
        enough: Callable[[Assembly], bool] | None = None,
        with_tools: bool = True,
        may_retry: bool = True,
    ) -> Completion:
        task.cost.model_calls += 1
        messages, tools = [*task.transcript.messages, *more], list(task.tools.values()) * with_tools
        sent = {"temperature": 0, "max_tokens": ANSWER_TOKENS, "stream_options": {"include_usage": True}}
        watch, asked_at = Watch(self._config.routing_timeout_s, task.gone), time.monotonic()
        try:
            completion = self.server.complete(messages, tools, sent | parameters, watch, enough)
        except ModelError as error:
            self.health.record(error, asked_at)
            self._warn(f"routing model: {error.cause} {without_words_of(messages, error.complaint)}".strip())
            if not (error.timed_out and may_retry) or self.health.is_down:
                raise
            time.sleep(random.uniform(*_JITTER_S))
            return self.ask(task, parameters, more, enough=enough, with_tools=with_tools, may_retry=False)
        self.health.record(None, asked_at)
        task.cost.usage += completion.usage
        if completion.thought and not (completion.text or completion.calls):
            self._warn("the routing model only thought; turn its thinking off in extra_body")
        return completion

    def _few_calls(self, task: Task) -> Completion | None:
        """None if it needs more room. Only a low limit stops an unstreamed model that repeats itself."""
        limit = min(_FEW_CALLS_TOKENS + len(utf8(task.text)), ANSWER_TOKENS)
        try:
            answer = self.ask(task, {"max_tokens": limit, **_LOGPROBS})
        except BadGeneration:
            return None
        is_full = answer.cut_short and max(len(answer.tokens), answer.usage.completion_tokens) >= limit
        return None if is_full and not answer.before_repeating else answer

    def _with_logprobs(self, ask: Callable[[Json], Completion]) -> Completion:
        """They are given up only when refused both before and after an answer without them."""
        plain = None
        while self.reports_confidence is not False:
            try:
                return ask(_LOGPROBS)
            except ModelError as error:
                is_refused = error.status in (400, 403, 422) and not isinstance(error, BadGeneration)
                if self.reports_confidence or not is_refused:
                    raise
            if plain:
                self._learn(False)
            plain = plain or ask({})
        return plain or ask({})

    def _learn(self, reports: bool) -> None:
        if not reports and self.reports_confidence is not False:
            self._warn("the guard goes by words alone: the routing server reports no log-probabilities")
        self.reports_confidence = reports


def opening_of(probe: Completion) -> Opening | None:
    if probe.thought:
        return Opening.THINKING
    return read_opening(probe.tokens[0]) if probe.tokens else None


def has_said_enough(answer: Assembly, prose_bytes: int = PREAMBLE_BYTES) -> bool:
    """Whether a stream is plainly no call, or one call without end."""
    text = without_thinking(answer.text)
    if answer.calls:
        written = [call["function"] for call in answer.calls]
        return written.count(written[-1]) > MAX_REPEATS or len(written) > MAX_CALLS_A_ROUND
    if text.startswith(prompts.DECLINE):
        return text != prompts.DECLINE  # The end comes next, and waiting for it saves the connection.
    return len(utf8(text)) > (MARKUP_BYTES if text.startswith(("<", "[", "{", "`")) else prose_bytes)


def without_words_of(messages: Sequence[Json], complaint: str) -> str:
    """Servers quote the request in their complaints, and router.log holds no message text."""
    texts = [m["content"] or dump(m.get("tool_calls")) for m in messages]
    said = " ".join(texts).casefold()
    words = set(re.findall(r"\w+", said))

    def shown(found: re.Match[str]) -> str:
        word = found[0].casefold()  # A quotation can be escaped, or cut in the middle of a word.
        is_quoted = (
            word in words or word[0] == "\\" or ((len(word) > 3 or not word.isascii()) and word in said)
        )
        return "…" if is_quoted else found[0]

    return re.sub(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-f]{2}|[nrt])|\w+", shown, complaint)
