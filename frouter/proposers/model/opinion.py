"""Step 5, the second opinion: the upstream, asked as a routing model about what nobody here could settle."""

from collections.abc import Callable, Sequence

from frouter.config import Config
from frouter.language import asks
from frouter.models.answers import Completion, portable, without_thinking
from frouter.models.client import BadGeneration, ModelError
from frouter.models.deltas import Assembly
from frouter.net.watch import Watch
from frouter.proposers.model import prompts
from frouter.proposers.model.asking import has_said_enough, without_words_of
from frouter.proposers.model.proposer import ModelProposer, words_of
from frouter.proposers.model.server import Server
from frouter.proposers.task import Doubt, Ending, Proposal, Task
from frouter.text import Json, utf8
from frouter.tools.tool import Tool

MAX_TOOLS = 30
QUESTION_BYTES = 300
REPLY_BYTES = 8000


class SecondOpinion(ModelProposer):
    route = "second-opinion"
    is_remote = True

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        super().__init__(config)
        self._warn = warn
        prompt = prompts.second_opinion_prompt(self._check)
        self._servers = [Server(model, prompt, warn) for model in config.upstreams]

    def propose(self, task: Task) -> Proposal:
        if not (is_wanted(task) and tools_for(task)):
            return None
        try:
            return self._next(task)
        except ModelError:
            return Doubt("second-opinion-failed")

    def ended(self, task: Task) -> None:
        if task.adviser:
            _make_portable(task)

    def close(self) -> None:
        for server in self._servers:
            server.client.close()

    def _decide(self, task: Task) -> Completion:
        return self._ask(task, {}, (), with_tools=True)

    def _ask(self, task: Task, parameters: Json, more: Sequence[Json], with_tools: bool) -> Completion:
        """No parameter is sent, since each is refused by some provider."""
        failure = ModelError("no upstream answers")
        for server in (server for server in self._servers if server.model not in task.cost.hung):
            try:
                return self._ask_one(server, task, more, tools_for(task) if with_tools else [])
            except ModelError as error:
                complaint = without_words_of(task.transcript.messages, error.complaint)
                self._warn(f"second opinion of {server.model.model}: {error.cause} {complaint}".strip())
                task.cost.hung += (server.model,) if error.timed_out else ()
                if isinstance(failure := error, BadGeneration):
                    break
        raise failure

    def _ask_one(self, server: Server, task: Task, more: Sequence[Json], tools: list[Tool]) -> Completion:
        watch = Watch(self._config.upstream_timeout_s, task.gone)

        def enough(answer: Assembly) -> bool:
            watch.renew()  # As in the relay, the limit is on each silence.
            is_a_reply = task.transcript.rounds or without_thinking(answer.text).startswith(prompts.ABOUT)
            return has_said_enough(answer, REPLY_BYTES if is_a_reply else QUESTION_BYTES)

        if task.adviser is not server.model:
            _make_portable(task)
            task.adviser = server.model
        task.cost.model_calls += 1
        completion = server.complete([*task.transcript.messages, *more], tools, {}, watch, enough)
        task.cost.usage += completion.usage
        return completion

    def _guarded(self, task: Task, completion: Completion) -> Completion | Doubt:
        if any(call.name in task.tools and task.tools[call.name].private for call in completion.calls):
            return Doubt("bad-generation")  # It guessed the name.
        return completion

    def _without_a_call(self, task: Task, completion: Completion) -> Ending:
        """Other words are never shown, since they were written without the client's prompt and history."""
        reply, _ = words_of(completion)
        if reply.startswith(prompts.ABOUT) and (about := reply.removeprefix(prompts.ABOUT).strip()):
            return Ending("about-tools", about, complete=True)
        is_a_question = asks(reply) and len(utf8(reply)) <= QUESTION_BYTES
        if (
            is_a_question
            and self._config.fr_context_history.enabled
            and not reply.startswith(prompts.DECLINE)
        ):
            return Ending("question", reply, complete=True)
        saw_all = len(tools_for(task)) == len(task.tools) and not any(each.refused for each in self._servers)
        is_certain = saw_all and completion.text.startswith(prompts.DECLINE)
        return Ending("declined" if is_certain else "no-opinion")


def is_wanted(task: Task) -> bool:
    """A routing model's decline settles a message, unless somebody else leans to a tool."""
    whys = {doubt.why for doubt in task.doubts} - {"near-miss"}
    if task.is_exact:
        return False
    if task.adviser or task.doubted:
        return True
    if "declined" in whys:
        return task.may_follow_up or task.asks_about_tools
    return bool(whys) or task.answers_a_question


def tools_for(task: Task) -> list[Tool]:
    """In their usual order, so that the same set makes the same prompt."""
    tools = [tool for tool in task.tools.values() if not tool.private]
    if len(tools) <= MAX_TOOLS or task.matcher is None or task.view is None:
        return tools
    used = {message.get("name") for message in task.transcript.messages}
    wanted = {*used, *(call.name for call in task.doubted), *dict(task.view.ranking[:MAX_TOOLS])}
    return [tool for tool in tools if tool.name in wanted or tool.name not in task.matcher.taught]


def _make_portable(task: Task) -> None:
    """A provider's own fields go to nobody else."""
    task.transcript.messages[:] = map(portable, task.transcript.messages)
