"""Examining scripts and MCP servers, for `frouterd check`. No tool runs."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from frouter.app import App
from frouter.cli.findings import Finding
from frouter.cli.output import counted
from frouter.text import encode
from frouter.tools.scripts import BadScript, command_for
from frouter.tools.tool import Tool

if TYPE_CHECKING:
    from frouter.tools.mcp.servers import ServerOffer

_BYTES_PER_TOKEN = 4


def tools(app: App) -> Iterator[Finding]:
    config, catalog, loaded = app.config, app.catalog, app.router.tools
    phrases = counted(sum(len(tool.phrases) for tool in loaded.values()), "phrase")
    yield Finding("ok", "tools", f"{counted(len(loaded), 'tool')} with {phrases}, {_cost(loaded.values())}")
    if not (config.functions_file.exists() or config.mcp_servers):
        yield Finding("warning", "tools", f"{config.functions_file} does not exist; declare your tools there")
    for name in catalog.without_script:
        yield Finding(
            "FAILED", name, f"it has no script and is left out; write {config.scripts_dir / name}.sh"
        )
    for name, script in catalog.scripts.items():
        if name in loaded and (problem := _script_problem(script)):
            yield Finding("FAILED", name, problem)
    for problem in (*catalog.unusable, *app.problems):
        yield Finding("FAILED", "tools", problem)
    if app.skipped:
        yield Finding("warning", "examples", app.skipped)
    for clash in app.phrasebook.clashes():
        yield Finding("warning", "phrases", f"{clash}, so it runs neither; change the phrase of one")


def mcp_servers(app: App) -> Iterator[Finding]:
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


def _listing(offer: "ServerOffer", loaded: Mapping[str, Tool]) -> str:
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
