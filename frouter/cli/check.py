"""frouterd check"""

import argparse
import os
from collections.abc import Iterator

from frouter.app import App
from frouter.cli import EXIT_CONFIG, check_models, check_tools, local
from frouter.cli.findings import Finding
from frouter.cli.home import load_config, nearest_existing
from frouter.cli.output import show, show_json
from frouter.cli.teach_file import ExamplesFile
from frouter.config import Config
from frouter.config.userfiles import ConfigError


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
    yield from check_tools.tools(app)
    if untaught := ", ".join(ExamplesFile(app.config).untaught(app.router.tools)):
        remedy = "`frouterd teach` has the upstream write them"
        yield Finding("warning", "examples", f"{untaught}: none, or for an older definition; {remedy}")
    if offline:
        return
    yield from check_tools.mcp_servers(app)
    yield from check_models.routing(app)
    yield from check_models.upstreams(app.config)


def _settings(config: Config) -> Iterator[Finding]:
    yield Finding("ok", "config", str(config.file))
    if config.api_keys and config.trusted_networks:
        yield Finding("warning", "trusted_networks", "it has no effect while api_keys is set; remove one")
    for key, folder in (("state_dir", config.state_dir), ("logs_dir", config.logs_dir)):
        nearest = nearest_existing(folder)
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Finding("warning", key, f"{folder} cannot be written; fix its permissions, or set {key}")
