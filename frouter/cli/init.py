"""frouterd init"""

import argparse
import getpass
import json
import os
import sys
from collections.abc import Callable

from frouter.cli.home import config_path, starter_config, write_home
from frouter.config import Config, Model
from frouter.settings import Invalid, block, url, words
from frouter.text import Json
from frouter.userfiles import ConfigError

_ROLES = {"routing": "a small tool-calling model", "upstream": "the model for everything else"}
_FLAGS = {"base_url": "url", "model": "model", "api_key": "key"}


def run(options: argparse.Namespace) -> int:
    path = config_path(options)
    if os.path.lexists(path):
        print(
            f"frouterd: {path} exists and is left as it is; edit it, or name another with --config",
            file=sys.stderr,
        )
        return 1
    chosen = _from_flags(options)
    if not chosen and sys.stdin.isatty():
        try:
            chosen = _from_questions()
        except EOFError:
            return 1
    _validate(chosen)
    settings = {
        key: value for key, value in json.loads(starter_config()).items() if key[1:] not in chosen
    } | chosen
    for written in write_home(path, json.dumps(settings, indent=2).encode() + b"\n"):
        print(f"wrote {written}")
    print("Next: frouterd check" + (f" --config {options.config}" if options.config else ""))
    return 0


def _from_flags(options: argparse.Namespace) -> Json:
    given = {name: value for name, value in vars(options).items() if value is not None}
    chosen: Json = {name: given[name] for name in ("listen_host", "listen_port") if name in given}
    for role in _ROLES:
        if model := {
            key: given[f"{role}_{flag}"] for key, flag in _FLAGS.items() if f"{role}_{flag}" in given
        }:
            if not {"base_url", "model"} <= model.keys():
                raise ConfigError(f"the {role} model needs both --{role}-url and --{role}-model")
            chosen[role] = model
    return chosen


def _from_questions() -> Json:
    chosen: Json = {}
    for role, meaning in _ROLES.items():
        if address := _ask(f"Base URL of {meaning} (Enter to skip): ", lambda text: text and url(text, "")):
            chosen[role] = {
                "base_url": address,
                "model": _ask("  Model name: ", lambda text: words(text, "")),
            }
            if key := getpass.getpass("  API key (hidden; Enter for none): ").strip():
                chosen[role]["api_key"] = key
    if input("Serve other machines on the LAN, which will need a key? [y/N] ").strip().lower() in (
        "y",
        "yes",
    ):
        chosen["listen_host"] = "0.0.0.0"
    return chosen


def _ask(question: str, read: Callable[[str], str]) -> str:
    while True:
        try:
            return read(input(question).strip())
        except Invalid as error:
            print(f"  Try again: {error}.")


def _validate(chosen: Json) -> None:
    """A `${VAR}` is looked up at each start, and need not be set now."""
    try:
        block(Config)({key: value for key, value in chosen.items() if key not in _ROLES}, "")
        for role in _ROLES.keys() & chosen.keys():
            block(Model)(
                chosen[role] | ({"base_url": "http://later"} if "${" in chosen[role]["base_url"] else {}),
                role,
            )
    except Invalid as error:
        raise ConfigError(f"{error}; nothing was written") from None
