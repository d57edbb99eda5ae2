"""frouterd init"""

import argparse
import getpass
import os
import sys
from collections.abc import Callable
from typing import Any

from frouter.cli import EXIT_USAGE
from frouter.cli.home import command_line, config_path, write_home
from frouter.cli.output import Failure, show
from frouter.config.readers import Invalid, Reader, header_value, http_url, whole_number, words
from frouter.text import Json

_ROLES = {"routing": "a small tool-calling model", "upstream": "the model for everything else"}


def run(options: argparse.Namespace) -> int:
    path = config_path(options)
    if os.path.lexists(path):
        raise Failure(f"{path} exists and is left as it is; edit it, or name another with --config")
    try:
        chosen = _from_flags(options) or (_from_questions() if sys.stdin.isatty() else {})
    except Invalid as error:
        raise Failure(f"{error}; nothing was written", EXIT_USAGE) from None
    except EOFError:
        raise Failure("the input ended, so nothing was written") from None
    for written in write_home(path, chosen):
        show(f"wrote {written}")
    show(f"Next: {command_line('check', options)}")
    show(f"For tools of your own, `{command_line('teach', options)}` has the upstream write examples.")
    return 0


def _address(value: Any, key: str) -> str:
    """A `${VAR}` is looked up at each start, and need not be set now."""
    return words(value, key) if "${" in value else http_url(value, key)


def _from_flags(options: argparse.Namespace) -> Json:
    def given(**keys: tuple[str, Reader[Any]]) -> Json:
        return {
            key: read(value, f"--{flag}")
            for key, (flag, read) in keys.items()
            if (value := getattr(options, flag.replace("-", "_"))) is not None
        }

    chosen = given(listen_host=("listen-host", words), listen_port=("listen-port", whole_number(0, 65535)))
    for role in _ROLES:
        if model := given(
            base_url=(f"{role}-url", _address),
            model=(f"{role}-model", words),
            api_key=(f"{role}-key", header_value),
        ):
            if not {"base_url", "model"} <= model.keys():
                raise Failure(f"the {role} model needs both --{role}-url and --{role}-model", EXIT_USAGE)
            chosen[role] = model
    return chosen


def _from_questions() -> Json:
    chosen: Json = {}
    for role, meaning in _ROLES.items():
        question = f"Base URL of {meaning} (Enter to skip): "
        if address := _ask(question, lambda text, key: text and _address(text, key)):
            chosen[role] = {"base_url": address, "model": _ask("  Model name: ", words)}
            if key := _ask("  API key (hidden; Enter for none): ", header_value, getpass.getpass):
                chosen[role]["api_key"] = key
    answer = input("Serve other machines on the LAN, which will need a key? [y/N] ")
    if answer.strip().lower() in ("y", "yes"):
        chosen["listen_host"] = "0.0.0.0"
    return chosen


def _ask(question: str, read: Reader[str], hear: Callable[[str], str] = input) -> str:
    while True:
        try:
            return read(hear(question).strip(), "")
        except Invalid as error:
            show(f"  Try again: {error}.")
