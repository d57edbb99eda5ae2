"""create_executor, against a scripted model."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from types import SimpleNamespace

import pytest
from fake_model import Says, calls, error, hang
from harness import LAMP, ROOT, assistant, user

import frouter
from frouter import (
    ExecutionResult,
    ExecutorSettings,
    ModelError,
    ToolCallRecord,
    ToolSpec,
    Usage,
    create_executor,
)

FUNCTION = {"name": "lamp", "description": "The lamp.", "parameters": LAMP}
LAMP_ON = calls("lamp", on=True)
PAGE = (ROOT / "docs/library.md").read_text()


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make(upstream, ran):
    made = []

    def make(**settings):
        defaults = {"base_url": upstream.url, "model": "small", "tools": [FUNCTION]}
        defaults["execute_tool_call"] = lambda *call: ran.append(call) or "lit"
        made.append(create_executor(**defaults | settings))
        return made[-1]

    yield make
    for executor in made:
        executor.close()


async def coroutine(name, arguments, task):
    pass


def test_the_manuals_example_prints_what_the_manual_shows(upstream, capsys):
    code, shown = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
    upstream.script(calls("get_weather", city="Paris"), shown.splitlines()[0])
    exec(code.replace("http://127.0.0.1:8080/v1", upstream.url), {})
    assert capsys.readouterr().out == shown
    assert json.loads(upstream.requests[1].messages[-1]["content"])["city"] == "Paris"


def test_the_manual_names_every_export_setting_and_field():
    exported = [getattr(frouter, name).__name__ for name in frouter.__all__ if name != "__version__"]
    members = [field.name for kind in (ExecutorSettings, ExecutionResult, Usage) for field in fields(kind)]
    assert [name for name in exported + members if f"`{name}`" not in PAGE] == ["Executor"]
    assert not hasattr(frouter, "no_such_name")


@pytest.mark.parametrize(
    "spec",
    [
        FUNCTION,
        {"type": "function", "function": FUNCTION},
        ToolSpec(**FUNCTION),
        FUNCTION | {"parameters": {"properties": LAMP["properties"], "required": ["on"]}},
    ],
)
def test_a_tool_runs_and_the_model_answers(make, upstream, ran, spec):
    upstream.script(LAMP_ON, "It is on.")
    result = make(tools=[spec]).execute("lamp on")
    assert (result.content, result.turns, result.stop_reason) == ("It is on.", 2, "answered")
    assert result.tool_calls == [ToolCallRecord("lamp", {"on": True}, "lit", True)]
    assert ran == [("lamp", {"on": True}, "lamp on")]
    assert (result.usage, result.usage.total_tokens) == (Usage(20, 10), 30)
    first, second = upstream.requests
    tools = [{"type": "function", "function": FUNCTION}]
    assert first.body == {"model": "small", "messages": [user("lamp on")], "tools": tools}
    assert result.messages == [*second.messages, assistant("It is on.")]


@pytest.mark.parametrize("task", [{"prompt": "lamp on"}, SimpleNamespace(prompt="lamp on")])
def test_the_callback_gets_the_callers_own_task(make, upstream, ran, task):
    upstream.script(LAMP_ON)
    assert make().execute(task).messages[0] == user("lamp on")
    assert ran[0][2] is task


@pytest.mark.parametrize("task", [None, {"text": "hello"}, SimpleNamespace(prompt=1)])
def test_a_task_needs_a_prompt(make, task):
    with pytest.raises(TypeError, match="prompt"):
        make().execute(task)


def test_the_last_turns_calls_still_run_in_order(make, upstream, ran):
    upstream.script(LAMP_ON, Says(calls=(("lamp", {"on": "false"}), ("lamp", {"on": True}))))
    result = make(max_turns=2).execute("blink")
    assert (result.stop_reason, result.turns, len(upstream.requests)) == ("max_turns", 2, 2)
    assert [arguments["on"] for _, arguments, _ in ran] == [True, False, True]
    assert len({message["tool_call_id"] for message in result.messages if message["role"] == "tool"}) == 3


BROKEN = Says(fields={"tool_calls": [{"id": "a", "function": {"name": "lamp", "arguments": '{"on": '}}]})


@pytest.mark.parametrize(
    ("proposal", "complaint"),
    [
        (calls("fan"), "no tool named fan"),
        (calls("lamp"), "on is required"),
        (BROKEN, "not one whole JSON object"),
        (LAMP_ON, "ZeroDivisionError"),
    ],
)
def test_mistakes_go_back_to_the_model(make, upstream, proposal, complaint):
    upstream.script(proposal, "Sorry.")
    result = make(execute_tool_call=lambda *_: 1 / 0).execute("lamp on")
    assert (result.content, result.tool_calls[0].ok) == ("Sorry.", False)
    assert complaint in json.loads(upstream.requests[1].messages[-1]["content"])["error"]


@pytest.mark.parametrize(
    ("value", "read"), [({"名": 1}, '{"名": 1}'), (None, "null"), ([ROOT], f'["{ROOT}"]')]
)
def test_results_become_json_and_the_record_is_not_the_callbacks_to_change(make, upstream, value, read):
    upstream.script(LAMP_ON)
    result = make(execute_tool_call=lambda _, arguments, __: arguments.clear() or value).execute("lamp on")
    assert result.tool_calls == [ToolCallRecord("lamp", {"on": True}, read, True)]


def test_usage_is_unknown_when_one_answer_has_none(make, upstream):
    upstream.script(LAMP_ON, lambda wire: wire.send_json({"choices": [{"message": assistant("On.")}]}))
    assert make().execute("lamp on").usage == Usage(10, 5, known=False)


def test_the_router_backend_is_one_completion_without_tools(upstream):
    upstream.script(Says("<think>Hm.</think>Hello.", calls=(("lamp", {}),)))
    settings = ExecutorSettings(
        backend="router",
        base_url=upstream.url,
        model="small",
        api_key="a-secret",
        system_prompt="Be brief.",
        extra_body={"seed": 1},
        headers={"X-Room": "hall"},
    )
    result = create_executor(settings).execute("hi")
    messages = [{"role": "system", "content": "Be brief."}, user("hi")]
    assert result == ExecutionResult(
        "Hello.", 1, "answered", [], Usage(10, 5), [*messages, assistant("Hello.")]
    )
    (seen,) = upstream.requests
    assert seen.body == {"model": "small", "seed": 1, "messages": messages}
    assert (seen.headers["authorization"], seen.headers["x-room"]) == ("Bearer a-secret", "hall")
    assert "a-secret" not in repr(settings)
    with pytest.raises(TypeError, match="not both"):
        create_executor(settings, max_turns=1)


@pytest.mark.parametrize(
    ("reply", "timeout_s", "status"),
    [
        (error(401, "bad key a-secret"), 20, 401),
        (lambda wire: wire.send_json({}), 20, 200),
        (hang, 0.2, None),
    ],
)
def test_a_model_failure_raises_without_the_key(make, upstream, reply, timeout_s, status):
    upstream.script(reply)
    with pytest.raises(ModelError) as raised:
        make(api_key="a-secret", timeout_s=timeout_s).execute("hi")
    assert (raised.value.status, raised.value.timed_out) == (status, status is None)
    assert "a-secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"backend": "other"}, "no backend"),
        ({"backend": "router"}, "runs no tools"),
        ({"base_url": "localhost"}, "base_url"),
        ({"max_turns": 0}, "max_turns"),
        ({"timeout_s": -1}, "timeout_s"),
        ({"execute_tool_call": None}, "execute_tool_call"),
        ({"execute_tool_call": coroutine}, "awaited"),
        ({"tools": FUNCTION}, "a list of"),
        ({"tools": [FUNCTION, FUNCTION]}, "same name"),
        ({"tools": [{"name": None}]}, "tool name"),
        ({"tools": [ToolSpec("lamp", "", {"type": "string"})]}, "parameters of lamp"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(make, settings, named):
    with pytest.raises(ValueError, match=named):
        make(**settings)


def test_threads_share_an_executor_and_not_their_tasks(make, upstream):
    def reply(wire):
        last = wire.seen.messages[-1]
        return LAMP_ON if last["role"] == "user" else last["content"]

    def meet(name, arguments, task):
        together.wait(15)
        return task

    upstream.default, together, tasks = reply, threading.Barrier(3), ["one", "two", "three"]
    with ThreadPoolExecutor(3) as pool:
        assert [result.content for result in pool.map(make(execute_tool_call=meet).execute, tasks)] == tasks
