"""frouterd check. No tool runs."""

import argparse
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from frouter.app import App
from frouter.cli import EXIT_CONFIG, local
from frouter.cli.home import load_config, nearest_existing
from frouter.cli.output import counted, show, show_json
from frouter.cli.teach_file import ExamplesFile
from frouter.config import Config, Model
from frouter.config.userfiles import ConfigError
from frouter.models.client import ModelClient, ModelError, Offer
from frouter.net.watch import Watch
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.health import WARM_UP_LIMIT_S
from frouter.proposers.task import Task
from frouter.text import encode
from frouter.tools.mcp.servers import ServerOffer
from frouter.tools.scripts import BadScript, command_for
from frouter.tools.tool import Result, Tool

_BYTES_PER_TOKEN = 4
_UPSTREAM_LIMIT_S = 60.0
_TRIAL_MESSAGE = "What is the weather in Paris?"
_TRIAL_TOOL = Tool(
    "get_weather",
    "Report the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    run=lambda *_: Result.failure("This tool is only shown to the model."),
)


class Finding(NamedTuple):
    level: Literal["ok", "warning", "FAILED"]
    subject: str
    message: str
    """For a warning or a failure: the cause, then the remedy."""


def run(options: argparse.Namespace) -> int:
    findings, status = [], 0
    try:
        config = load_config(options)
        # The daemon's warnings are dropped, since each has a finding of its own.
        with local.opened(config, local.Unlogged(config, lambda _: None)) as app:
            for level, subject, message in _examine(app, options.offline):
                findings.append(finding := Finding(level, subject, app.keys.redact(message)))
                if not options.json:
                    show(f"{level:8}{subject}: {finding.message}")
    except ConfigError as error:
        if not options.json:
            raise
        findings.append(Finding("FAILED", "config", str(error)))
        status = EXIT_CONFIG
    passed = all(finding.level != "FAILED" for finding in findings)
    if options.json:
        show_json({"ok": passed, "checks": [finding._asdict() for finding in findings]})
    return status or int(not passed)


def _examine(app: App, offline: bool) -> Iterator[Finding]:
    yield from _settings(app.config)
    if not offline:
        local.connect(app)
    yield from _tools(app)
    if untaught := ", ".join(ExamplesFile(app.config).untaught(app.router.tools)):
        remedy = "`frouterd teach` has the upstream write them"
        yield Finding("warning", "examples", f"{untaught}: none, or for an older definition; {remedy}")
    if offline:
        return
    yield from _mcp_servers(app)
    yield from _routing(app)
    yield from _upstreams(app.config)


def _settings(config: Config) -> Iterator[Finding]:
    yield Finding("ok", "config", str(config.file))
    if config.api_keys and config.trusted_networks:
        yield Finding("warning", "trusted_networks", "it has no effect while api_keys is set; remove one")
    for key, folder in (("state_dir", config.state_dir), ("logs_dir", config.logs_dir)):
        nearest = nearest_existing(folder)
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Finding("warning", key, f"{folder} cannot be written; fix its permissions, or set {key}")


def _tools(app: App) -> Iterator[Finding]:
    config, catalog, loaded = app.config, app.catalog, app.router.tools
    phrases = counted(sum(len(tool.phrases) for tool in loaded.values()), "phrase")
    yield Finding("ok", "tools", f"{counted(len(loaded), 'tool')} with {phrases}, {_cost(loaded.values())}")
    if not (config.functions_file.exists() or config.mcp_servers):
        yield Finding("warning", "tools", f"{config.functions_file} does not exist; declare your tools there")
    for name in catalog.without_script:
        yield Finding("FAILED", name, f"it has no script; write {config.scripts_dir / name}.sh")
    for name, script in catalog.scripts.items():
        if name in loaded and (problem := _script_problem(script)):
            yield Finding("FAILED", name, problem)
    for problem in (*catalog.unusable, *app.problems):
        yield Finding("FAILED", "tools", problem)
    if app.skipped:
        yield Finding("warning", "examples", app.skipped)
    for clash in app.phrasebook.clashes():
        yield Finding("warning", "phrases", f"{clash}, so it runs neither; change the phrase of one")


def _mcp_servers(app: App) -> Iterator[Finding]:
    offers = app.catalog.mcp.offers() if app.catalog.mcp else []
    for offer in offers:
        subject = f"MCP server {offer.server}"
        if offer.problem:
            yield Finding("FAILED", subject, offer.problem)
            continue
        yield Finding("ok", subject, _listing(offer, app.router.tools))
        for name in offer.missing:
            yield Finding("FAILED", subject, f'it offers no {name}; correct or remove that in "tools"')
        for remark in offer.left_out:
            yield Finding("warning", subject, f"it {remark}")
    if not any(offer.problem for offer in offers):
        for name in app.catalog.awaited():
            remedy = 'correct it in functions.jsonl, or add the tool to the server\'s "tools"'
            yield Finding("FAILED", name, f"no chosen MCP tool has this name; {remedy}")


def _listing(offer: ServerOffer, loaded: Mapping[str, Tool]) -> str:
    offered = {name: loaded.get(tool.name, tool) for name, tool in offer.offered.items()}
    chosen = [offered[name] for name in offer.selected]
    lines = [f"{len(chosen)} of {counted(len(offered), 'tool')} chosen (*), {_cost(chosen)}"]
    for name, tool in offered.items():
        mark = "*" if name in offer.selected else ""
        asks = ", asks for confirmation" if tool.confirm else ""
        lines.append(f"{mark:>9} {name} as {tool.name}: {_cost([tool])}{asks}")
    return "\n".join(lines)


def _cost(tools: Collection[Tool]) -> str:
    return f"about {sum(len(encode(tool.spec)) for tool in tools) // _BYTES_PER_TOKEN} prompt tokens"


def _script_problem(script: Path) -> str | None:
    try:
        interpreter = command_for(script)[:-1]
    except BadScript as error:
        return str(error)
    if not interpreter and not os.access(script, os.X_OK):
        return f"{script} is a binary without the run bit; chmod +x it"
    through_env = len(interpreter) == 2 and interpreter[0].endswith("/env") and interpreter[1][0] != "-"
    for program in interpreter if through_env else interpreter[:1]:
        if not shutil.which(program):
            return f"{script} needs {program}; install it, or fix the first line"
    return None


def _routing(app: App) -> Iterator[Finding]:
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
        with local.waiting_for("the routing model"):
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
    for name in own.server.refused if own else ():
        yield Finding("FAILED", "routing", f"the server refuses the tool {name}; simplify its parameters")
    yield _guard(config, own or trial, trial)


def _guard(config: Config, own: RoutingModel, trial: RoutingModel) -> Finding:
    if config.routing_confidence == 0:
        return Finding("warning", "guard", "off, so every valid call runs; remove routing_confidence")
    if not trial.reports_confidence or own.reports_confidence is False:
        cause = "by words alone, since the server reports no confidence"
        remedy = 'run `frouterd teach`, set "confirm" on risky tools, or use one that does, such as llama.cpp'
        return Finding("warning", "guard", f"{cause}; {remedy}")
    return Finding("ok", "guard", f"the server reports its confidence, and a call needs {own.threshold:.2f}")


def _upstreams(config: Config) -> Iterator[Finding]:
    if config.fr_completion_check.always_true:
        yield Finding("ok", "upstream", "never called, since always_true is set")
    elif not config.upstreams:
        yield Finding("warning", "upstream", 'not set, so only commands are answered; add "upstream"')
    else:
        yield from map(_try_upstream, config.upstreams)


def _try_upstream(model: Model) -> Finding:
    started = time.monotonic()
    try:
        with local.waiting_for(model.model):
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
