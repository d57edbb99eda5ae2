"""The tool loop as a library: a model, and tools that run in the caller's own process."""

import copy
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import Any, Literal

from frouter import config
from frouter.config.readers import block, seconds, whole_number
from frouter.loop import Transcript, run_loop
from frouter.models import answers
from frouter.models.answers import Completion
from frouter.models.client import ModelClient, Offer
from frouter.models.client import ModelError as ModelError
from frouter.net.watch import Watch
from frouter.text import Json
from frouter.tools.schema_syntax import schema_problem
from frouter.tools.tool import NAME_PATTERN, Result, Tool, no_parameters

Backend = Literal["router-tools", "router"]
ToolCallback = Callable[[str, dict[str, Any], Any], Any]


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=no_parameters)


@dataclass(frozen=True, kw_only=True)
class ExecutorSettings:
    base_url: str
    model: str
    backend: Backend = "router-tools"
    api_key: str | None = field(default=None, repr=False)
    tools: Sequence[ToolSpec | Mapping[str, Any]] = ()
    execute_tool_call: ToolCallback | None = None
    max_turns: int = 8
    system_prompt: str | None = None
    timeout_s: float = 120.0
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class ToolCallRecord:
    name: str
    arguments: dict[str, Any] | None
    """None when the model's arguments were not a JSON object."""
    result: str
    """What the model was given."""
    ok: bool


@dataclass(frozen=True)
class Usage:
    """Tokens, as the server counted them. The daemon has its own, since `dataclasses` takes 0.8 MB."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    known: bool = True

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*answers.Usage(*astuple(self)) + answers.Usage(*astuple(other)))


@dataclass(frozen=True)
class ExecutionResult:
    content: str
    turns: int
    stop_reason: Literal["answered", "max_turns"]
    tool_calls: list[ToolCallRecord]
    usage: Usage
    messages: list[dict[str, Any]]


class Executor:
    """It keeps nothing between tasks but its connections, so threads can share one."""

    def __init__(self, settings: ExecutorSettings) -> None:
        _check(settings)
        self.settings = settings
        given = {name: getattr(settings, name) for name in ("base_url", "model", "api_key")}
        given |= {"extra_body": dict(settings.extra_body), "headers": dict(settings.headers)}
        self._client = ModelClient(block(config.Model)(given, ""))
        self._specs = [_read_spec(tool) for tool in settings.tools]
        self._offer = Offer([tool.spec for tool in self._tools_for(None).values()])
        if len(self._offer.names) < len(self._specs):
            raise ValueError("two tools have the same name; rename one")

    def execute(self, task: Any) -> ExecutionResult:
        """`task` is a string, or an object or mapping with a `prompt`. Raises `ModelError`."""
        system = [{"role": "system", "content": self.settings.system_prompt}]
        user = [{"role": "user", "content": _prompt_of(task)}]
        transcript = Transcript(system + user if self.settings.system_prompt else user)
        completions: list[Completion] = []

        def propose() -> Completion | None:
            if len(completions) == self.settings.max_turns:
                return None
            watch = Watch(self.settings.timeout_s)
            completions.append(self._client.complete(transcript.messages, self._offer, {}, watch))
            return completions[-1] if self._specs else Completion(completions[-1].text)

        answer = run_loop(
            transcript,
            self._tools_for(task),
            propose,
            lambda tool, given: tool.run(given, self.settings.timeout_s, ""),
        )
        if answer:
            transcript.add(answer)
        return ExecutionResult(
            content=completions[-1].text,
            turns=len(completions),
            stop_reason="answered" if answer else "max_turns",
            tool_calls=[
                ToolCallRecord(done.call.name, done.call.arguments, done.result.text, done.result.ok)
                for done in transcript.outcomes
            ],
            usage=sum((Usage(*completion.usage) for completion in completions), Usage()),
            messages=transcript.messages,
        )

    def close(self) -> None:
        """Drops the idle connections to the model."""
        self._client.close()

    def _tools_for(self, task: Any) -> dict[str, Tool]:
        return {
            spec.name: Tool(
                spec.name, spec.description, spec.parameters, partial(self._call_back, spec.name, task)
            )
            for spec in self._specs
        }

    def _call_back(self, name: str, task: Any, arguments: Json, _limit_s: float, _caller: str) -> Result:
        assert self.settings.execute_tool_call
        try:
            value = self.settings.execute_tool_call(name, copy.deepcopy(arguments), task)
            return Result(
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            )
        except Exception as error:
            return Result.failure(f"{type(error).__name__}: {error}")


def create_executor(settings: ExecutorSettings | None = None, /, **fields: Any) -> Executor:
    """Takes an `ExecutorSettings`, or its fields by name. Raises ValueError for one that cannot work."""
    if settings and fields:
        raise TypeError("give an ExecutorSettings or its fields, not both")
    return Executor(settings or ExecutorSettings(**fields))


def _check(settings: ExecutorSettings) -> None:
    whole_number(1, 10_000)(settings.max_turns, "max_turns")
    seconds(settings.timeout_s, "timeout_s")
    if settings.backend not in ("router-tools", "router"):
        raise ValueError(f'there is no backend {settings.backend!r}; use "router-tools" or "router"')
    if settings.backend == "router" and settings.tools:
        raise ValueError('the backend "router" runs no tools; use "router-tools"')
    if settings.tools and not callable(settings.execute_tool_call):
        raise ValueError("tools need execute_tool_call, a function of (name, arguments, task)")
    if inspect.iscoroutinefunction(settings.execute_tool_call):
        raise ValueError("execute_tool_call would never be awaited; use a plain function")


def _read_spec(tool: ToolSpec | Mapping[str, Any]) -> ToolSpec:
    if not isinstance(tool, ToolSpec):
        function = tool.get("function", tool) if isinstance(tool, Mapping) else None
        if not isinstance(function, Mapping):
            raise ValueError("tools must be a list of OpenAI tool specs or of ToolSpec")
        parameters = function.get("parameters") or no_parameters()
        tool = ToolSpec(function.get("name", ""), function.get("description") or "", parameters)
    if not (isinstance(tool.name, str) and re.fullmatch(NAME_PATTERN, tool.name)):
        raise ValueError(f"the tool name {tool.name!r} must be 1 to 64 letters, digits, _ or -")
    if problem := schema_problem(tool.parameters):
        raise ValueError(f"the parameters of {tool.name}: {problem}")
    return replace(tool, parameters={"type": "object", **tool.parameters})


def _prompt_of(task: Any) -> str:
    prompt = task.get("prompt") if isinstance(task, Mapping) else getattr(task, "prompt", task)
    if not isinstance(prompt, str):
        raise TypeError("a task is a string, or an object or mapping with a string `prompt`")
    return prompt
