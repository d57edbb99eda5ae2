"""Trying each model, for `frouterd check`."""

import time
from collections.abc import Iterator

from frouter.app import App
from frouter.cli.findings import Finding
from frouter.cli.local import waiting_for
from frouter.config import Config, Model
from frouter.models.client import ModelClient, ModelError, Offer
from frouter.net.watch import Watch
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.health import WARM_UP_LIMIT_S
from frouter.proposers.task import Task
from frouter.tools.tool import Result, Tool

_UPSTREAM_LIMIT_S = 60.0
_TRIAL_MESSAGE = "What is the weather in Paris?"
_TRIAL_TOOL = Tool(
    "get_weather",
    "Report the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    run=lambda *_: Result.failure("This tool is only shown to the model."),
)


def routing(app: App) -> Iterator[Finding]:
    config, own = app.config, app.model
    if config.routing is None:
        yield Finding("warning", "routing", "not set, so no model on the box is asked; it is optional")
        return
    patient = config._replace(routing_timeout_s=WARM_UP_LIMIT_S, routing_confidence=None)
    trial = RoutingModel(config.routing, patient, [_TRIAL_TOOL], lambda _: None)
    task = Task(_TRIAL_MESSAGE)
    task.tools = {_TRIAL_TOOL.name: _TRIAL_TOOL}
    started = time.monotonic()
    try:
        with waiting_for("the routing model"):
            answer = trial.go_on(task)
            seconds = time.monotonic() - started
            if own:  # The server may refuse the user's own tools. This also leaves them in its cache.
                own.warm_up(Watch(WARM_UP_LIMIT_S))
    except ModelError as error:
        yield Finding("FAILED", "routing", f"{error}; {_remedy(error)}")
        return
    if not any(call.name == _TRIAL_TOOL.name and call.arguments for call in answer.calls):
        remedy = "use a tool-calling model, thinking off; llama.cpp needs --jinja, vLLM a --tool-call-parser"
        yield Finding("FAILED", "routing", f"{config.routing.model} answers, but made no tool call; {remedy}")
        return
    yield Finding("ok", "routing", f"{config.routing.model} made a tool call in {seconds:.1f} s")
    if seconds > config.routing_timeout_s:
        remedy = "raise it, unless the model was only loading"
        yield Finding("warning", "routing", f"that is over routing_timeout_s; {remedy}")
    for name in (own and own.server.refused) or ():
        yield Finding("FAILED", "routing", f"the server refuses the tool {name}; simplify its parameters")
    yield _guard(config, own or trial, trial)


def _guard(config: Config, own: RoutingModel, trial: RoutingModel) -> Finding:
    if config.routing_confidence == 0:
        return Finding("warning", "guard", "off, so every valid call runs; remove routing_confidence")
    if not trial.reports_confidence or own.reports_confidence is False:
        remedy = (
            'run `frouterd teach`, set "confirm" on risky tools, or use a server that does, such as llama.cpp'
        )
        return Finding(
            "warning", "guard", f"by words alone, since the server reports no confidence; {remedy}"
        )
    return Finding("ok", "guard", f"the server reports its confidence, and a call needs {own.threshold:.2f}")


def upstreams(config: Config) -> Iterator[Finding]:
    if config.fr_completion_check.always_true:
        yield Finding("ok", "upstream", "never called, since always_true is set")
    elif not config.upstreams:
        yield Finding("warning", "upstream", 'not set, so only commands are answered; add "upstream"')
    else:
        yield from map(_try_upstream, config.upstreams)


def _try_upstream(model: Model) -> Finding:
    started = time.monotonic()
    try:
        with waiting_for(model.model):
            ModelClient(model).complete(
                [{"role": "user", "content": "Say OK."}], Offer(), {}, Watch(_UPSTREAM_LIMIT_S)
            )
    except ModelError as error:
        return Finding("FAILED", "upstream", f"{model.model}: {error}; {_remedy(error)}")
    return Finding("ok", "upstream", f"{model.model} answered in {time.monotonic() - started:.1f} s")


def _remedy(error: ModelError) -> str:
    if error.status is None:
        return "check base_url, and that the server is running"
    if error.status in (401, 403):
        return "check api_key"
    if error.status in (200, 404, 405) or 300 <= error.status < 400:
        return "check model, and base_url, which usually ends in /v1"
    if error.status == 429 or error.status >= 500:
        return "try again later, or see the server's own log or quota"
    return "add or remove (with null) the parameter that it names, in extra_body"
