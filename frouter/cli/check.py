"""frouterd check"""

import argparse
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from frouter.cli import EXIT_CONFIG, local
from frouter.cli.home import load_config
from frouter.config import Config, Model
from frouter.models.client import ModelClient, ModelError, Offer
from frouter.routing.errand import Cost
from frouter.routing.health import WARM_UP_LIMIT_S
from frouter.routing.model import RoutingModel
from frouter.server.access import stored_key
from frouter.server.service import Service, Shared
from frouter.text import encode
from frouter.tools.scripts import BadScript, command_for
from frouter.tools.tool import Result, Tool
from frouter.userfiles import ConfigError
from frouter.watch import Watch, never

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


def run(options: argparse.Namespace) -> int:
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not options.json:
            local.show(f"{finding.level:8}{finding.subject}: {finding.message}")

    code = 0
    try:
        _examine(load_config(options), options.offline, report)
    except ConfigError as error:
        if not options.json:
            raise
        report(Finding("FAILED", "config", str(error)))
        code = EXIT_CONFIG
    passed = all(finding.level != "FAILED" for finding in findings)
    if options.json:
        local.show_json({"ok": passed, "checks": [finding._asdict() for finding in findings]})
    return code or int(not passed)


def _examine(config: Config, offline: bool, report: Callable[[Finding], None]) -> None:
    quiet = local.Unlogged(config, lambda _: None)  # Each warning has a finding of its own.
    service = Service(config, Shared(config, quiet), stored_key(config))
    report(Finding("ok", "config", str(config.file)))
    findings = [_tools(service), _folders(config)]
    if not offline:
        findings += [_mcp_servers(service), _routing(service), _upstreams(config)]
    try:
        for finding in itertools.chain(*findings):
            report(finding._replace(message=service.keys.redact(finding.message)))
    finally:
        service.close()


def _tools(service: Service) -> Iterator[Finding]:
    tools = service.router.kit.tools
    phrases = sum(len(tool.phrases) for tool in tools.values())
    yield Finding("ok", "tools", f"{len(tools)} tools with {phrases} phrases, {_prompt_cost(tools.values())}")
    for name in service.catalog.without_script:
        yield Finding(
            "FAILED", name, f"it has no script and is left out; write {service.config.scripts_dir / name}.sh"
        )
    for name, script in service.catalog.scripts.items():
        if name in tools and (problem := _script_problem(script)):
            yield Finding("FAILED", name, problem)


def _script_problem(script: Path) -> str | None:
    try:
        command = command_for(script)
    except BadScript as error:
        return str(error)
    if command == [str(script)]:
        return (
            None if os.access(script, os.X_OK) else f"{script} is a binary without the run bit; chmod +x it"
        )
    program = command[1] if command[0].endswith("/env") and not command[1].startswith("-") else command[0]
    return None if shutil.which(program) else f"{script} needs {program}; install it, or fix the first line"


def _folders(config: Config) -> Iterator[Finding]:
    for key, folder in (("state_dir", config.state_dir), ("logs_dir", config.logs_dir)):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Finding("warning", key, f"{folder} cannot be written; fix its permissions, or set {key}")


def _mcp_servers(service: Service) -> Iterator[Finding]:
    service.start(keep_warm=False)
    service.wait_for_tools(local.MCP_WAIT_S)
    offers = service.catalog.mcp.offers() if service.catalog.mcp else []
    for offer in offers:
        subject = f"MCP server {offer.server}"
        if offer.problem:
            yield Finding("FAILED", subject, offer.problem)
            continue
        chosen = [offer.offered[name] for name in offer.selected]
        lines = [f"{len(chosen)} of {len(offer.offered)} tools chosen (*), {_prompt_cost(chosen)}"]
        for name, tool in offer.offered.items():
            asks = ", asks for confirmation" if service.router.kit.tools.get(tool.name, tool).confirm else ""
            mark = "*" if name in offer.selected else ""
            lines.append(f"{mark:>9} {name} as {tool.name}: {_prompt_cost([tool])}{asks}")
        yield Finding("ok", subject, "\n".join(lines))
        for name in offer.missing:
            yield Finding("FAILED", subject, f'it offers no {name}; correct or remove that in "tools"')
    if not any(offer.problem for offer in offers):
        for name in service.catalog.awaited():
            yield Finding(
                "FAILED",
                name,
                "no MCP server's chosen tool has this name; correct its line in functions.jsonl",
            )
    yield from (
        Finding("FAILED", "tools", problem)
        for problem in (*service.catalog.unusable, *service.router.kit.problems)
    )


def _prompt_cost(tools: Iterable[Tool]) -> str:
    return f"about {sum(len(encode(tool.spec)) for tool in tools) // _BYTES_PER_TOKEN} prompt tokens"


def _routing(service: Service) -> Iterator[Finding]:
    config, own = service.config, service.router.kit.model
    if config.routing is None:
        yield Finding("warning", "routing", 'not set, so only phrases run tools; add "routing" for the rest')
        return
    patient = replace(
        config, routing_timeout_s=WARM_UP_LIMIT_S, routing_confidence=config.routing_confidence or 1
    )
    trial = RoutingModel(config.routing, patient, [_TRIAL_TOOL], lambda _: None)
    started = time.monotonic()
    try:
        answer = trial.go_on([{"role": "user", "content": _TRIAL_MESSAGE}], Cost(), never)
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
        yield Finding(
            "warning",
            "routing",
            "that is over routing_timeout_s; raise it, unless the model was only loading",
        )
    if not trial.reports_confidence:
        remedy = 'set "confirm" on risky tools, or use a server that does, such as llama.cpp'
        yield Finding(
            "warning", "guard", f"unavailable, since the server reports no confidence for calls; {remedy}"
        )
    elif config.routing_confidence:
        yield Finding("ok", "guard", "the server reports its confidence in a call")
    else:
        yield Finding(
            "warning", "guard", "off, though the server reports confidence; remove routing_confidence"
        )


def _upstreams(config: Config) -> Iterator[Finding]:
    if not config.upstreams:
        yield Finding("warning", "upstream", 'not set, so what no tool answers gets a 503; add "upstream"')
    yield from map(_try_upstream, config.upstreams)


def _try_upstream(model: Model) -> Finding:
    started = time.monotonic()
    try:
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
