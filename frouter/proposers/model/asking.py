"""The routing model: the few questions that it is asked, each as cheaply as its server allows.

How a message is opened depends on whether the server reports log-probabilities for a call:

- It does: a one-token probe, and the whole call only when that token is a confident start of one.
  A first word that may be a preamble is followed up in a stream.
- It does not, or the guard is off: a stream, dropped as soon as it is plainly not a call.
- Not known yet: the whole answer, with log-probabilities, so that nothing runs unguarded.
"""

import random
import re
import time
from collections.abc import Callable, Sequence

from frouter.config import Config, Model
from frouter.models.answers import Completion, Token, holds_call_markup, without_thinking
from frouter.models.client import BadGeneration, ModelClient, ModelError, Offer
from frouter.net.watch import TICK_S, Watch
from frouter.proposers.model import prompts
from frouter.proposers.model.guard import Opening, read_opening
from frouter.proposers.model.health import Health
from frouter.proposers.model.verdict import Verdict, read_verdict
from frouter.proposers.task import Cost
from frouter.text import Json, dump
from frouter.tools.tool import Tool

ANSWER_TOKENS = 1024
VERDICT_TOKENS = 16
PREAMBLE_BYTES = 160
_WARM_UP_WAIT_S = 0.5
_PAST_A_TAG_TOKENS = 8
_JITTER_S = (0.05, 0.25)
_BYTES_PER_TOKEN_AT_MOST = 12
_PROBE = {"max_tokens": 1}
_LOGPROBS = {"logprobs": True, "top_logprobs": 3}
_NO_CALLS = {"tool_choice": "none"}


class RoutingModel:
    def __init__(
        self, server: Model, config: Config, tools: Sequence[Tool], warn: Callable[[str], None]
    ) -> None:
        self._client = ModelClient(server)
        self._config = config
        self._warn = warn
        self._offer = Offer([tool.spec for tool in tools])
        self._first_tool = tools[0].name
        self.system_prompt = prompts.system_prompt(config.fr_completion_check)
        self.reports_confidence: bool | None = None if config.routing_confidence else False
        self._has_reported_on_a_call = False
        self._verdict_tokens = VERDICT_TOKENS
        self.health = Health(self.warm_up, config.routing_timeout_s, warn)

    def close(self) -> None:
        self.health.stop()
        self.health.wait_for_probe(3 * TICK_S)  # Or its connection would come back to the pool afterwards.
        self._client.close()

    def warm_up(self, watch: Watch) -> None:
        messages = self._with_prompt([{"role": "user", "content": prompts.warm_up_message(self._first_tool)}])

        def ask_for(tokens: int) -> Completion:
            parameters = {"temperature": 0, "max_tokens": tokens}
            return self._with_logprobs(
                lambda more: self._client.complete(messages, self._offer, parameters | more, watch)
            )

        try:
            probe = ask_for(1)
            if self.reports_confidence is None and not (probe.tokens or probe.text):
                probe = ask_for(_PAST_A_TAG_TOKENS)  # Ollama swallows a thinking tag, with its probability.
        except BadGeneration:  # The start of a call is no call. The prompt was read all the same.
            return
        if self.reports_confidence is None:
            self._has_reported_on_a_call = _opening_of(probe) is Opening.CALL
            self._learn(bool(probe.tokens))

    def open(self, messages: Sequence[Json], cost: Cost, gone: Callable[[], bool]) -> Completion:
        """The first round. An answer without calls may be a fragment."""
        if self._config.fr_completion_check.always_true:  # Then a decline is the reply, so all of it counts.
            return self.go_on(messages, cost, gone)
        if self.reports_confidence is None:
            self.health.wait_for_probe(_WARM_UP_WAIT_S)
        if self.reports_confidence is None:
            return self.go_on(messages, cost, gone)
        if not self.reports_confidence:
            return self._ask(messages, {}, cost, gone, _is_not_a_call)
        try:
            probe = self._ask(messages, _PROBE | _LOGPROBS, cost, gone)
        except BadGeneration:
            probe = Completion()
        opening = _opening_of(probe)
        is_doubtful = (
            opening is Opening.CALL and probe.tokens[0].probability < self._config.routing_confidence
        )
        if opening is Opening.DECLINE or is_doubtful:
            return Completion(tokens=probe.tokens)
        if opening is Opening.WORDS:
            # llama.cpp refuses log-probabilities with tools in a stream, and only a stream can be dropped.
            streamed = self._ask(messages, {}, cost, gone, _is_not_a_call)
            if not streamed.calls:
                return streamed
        return self.go_on(messages, cost, gone, probe.tokens if opening is Opening.CALL else ())

    def go_on(
        self, messages: Sequence[Json], cost: Cost, gone: Callable[[], bool], probed: tuple[Token, ...] = ()
    ) -> Completion:
        """A whole answer. Its calls have their tokens wherever the guard can have them."""
        completion = self._with_logprobs(lambda more: self._ask(messages, more, cost, gone))
        if not completion.calls or self.reports_confidence is False:
            return completion
        only_for_words = (
            completion.text and "".join(t.text for t in completion.tokens).strip() == completion.text
        )
        tokens = probed if only_for_words else completion.tokens or probed
        # Once the guard has worked, one odd answer must not turn it off: that call counts as doubtful.
        self._has_reported_on_a_call = self._has_reported_on_a_call or bool(tokens)
        self._learn(self._has_reported_on_a_call)
        if self.reports_confidence and not tokens:
            self._warn(
                "a call came without log-probabilities and was not run; reload if the server has changed"
            )
        return completion._replace(tokens=tokens)

    def word(self, messages: Sequence[Json], cost: Cost, gone: Callable[[], bool]) -> Completion:
        """An answer in which no tool can run."""
        return self._ask_without_calls(messages, {}, cost, gone)

    def check(self, messages: Sequence[Json], cost: Cost, gone: Callable[[], bool]) -> Verdict:
        question = {"role": "user", "content": prompts.check_question(self._config.fr_completion_check)}
        limit = self._verdict_tokens
        answer = self._ask_without_calls([*messages, question], {"max_tokens": limit}, cost, gone)
        if answer.cut_short and not answer.text and limit < ANSWER_TOKENS:  # It thinks first.
            self._verdict_tokens = ANSWER_TOKENS
            return self.check(messages, cost, gone)
        return read_verdict(answer.text)

    def _ask_without_calls(
        self, messages: Sequence[Json], parameters: Json, cost: Cost, gone: Callable[[], bool]
    ) -> Completion:
        """The tools stay in the prompt, for the server's cache, unless the model calls them regardless."""
        try:
            completion = self._ask(messages, parameters | _NO_CALLS, cost, gone)
            if not (completion.calls or holds_call_markup(completion.text)):
                return completion
        except BadGeneration:
            pass
        return self._ask(messages, parameters, cost, gone, offer=Offer())._replace(calls=())

    def _with_logprobs(self, ask: Callable[[Json], Completion]) -> Completion:
        if self.reports_confidence is False:
            return ask({})
        try:
            return ask(_LOGPROBS)
        except ModelError as error:
            if (
                self.reports_confidence
                or isinstance(error, BadGeneration)
                or error.status not in (400, 403, 422)
            ):
                raise
        completion = ask({})
        self._learn(False)
        return completion

    def _learn(self, reports: bool) -> None:
        if not reports and self.reports_confidence is not False:
            self._warn("the guard is unavailable: the routing server reports no log-probabilities for calls")
        self.reports_confidence = reports

    def _ask(
        self,
        messages: Sequence[Json],
        parameters: Json,
        cost: Cost,
        gone: Callable[[], bool],
        enough: Callable[[str], bool] | None = None,
        offer: Offer | None = None,
        may_retry: bool = True,
    ) -> Completion:
        cost.model_calls += 1
        whole, offer = self._with_prompt(messages), offer or self._offer
        defaults = {"temperature": 0, "max_tokens": ANSWER_TOKENS}
        watch = Watch(self._config.routing_timeout_s, gone)
        try:
            completion = self._client.complete(whole, offer, defaults | parameters, watch, enough)
        except ModelError as error:
            self.health.record(error)
            self._warn(f"routing model: {error.cause} {_without_words_of(messages, error.complaint)}".strip())
            if not (error.timed_out and may_retry) or self.health.is_down:
                raise
            time.sleep(random.uniform(*_JITTER_S))
            return self._ask(messages, parameters, cost, gone, enough, offer, may_retry=False)
        self.health.record(None)
        cost.usage += completion.usage
        self._give_hints(completion, len(offer.member) + sum(len(m["content"] or "") for m in whole))
        return completion

    def _with_prompt(self, messages: Sequence[Json]) -> list[Json]:
        return [{"role": "system", "content": self.system_prompt}, *messages]

    def _give_hints(self, completion: Completion, prompt_bytes: int) -> None:
        if (
            prompt_bytes > 8000
            and 0 < completion.usage.prompt_tokens < prompt_bytes / _BYTES_PER_TOKEN_AT_MOST
        ):
            self._warn("the routing server seems to cut the prompt short; raise its context length")
        if completion.thought and not (completion.text or completion.calls):
            self._warn(
                "the routing model only thought and gave no answer; turn its thinking off in extra_body"
            )


def _opening_of(probe: Completion) -> Opening | None:
    if probe.thought:
        return Opening.THINKING
    return read_opening(probe.tokens[0]) if probe.tokens else None


def _is_not_a_call(content: str) -> bool:
    text = without_thinking(content)
    if text.startswith(prompts.DECLINE):
        return text != prompts.DECLINE  # The end comes next, and waiting for it saves the connection.
    is_long = len(text.encode(errors="replace")) > PREAMBLE_BYTES
    return is_long and not text.startswith(("<", "[", "{", "`"))


def _without_words_of(messages: Sequence[Json], complaint: str) -> str:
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
