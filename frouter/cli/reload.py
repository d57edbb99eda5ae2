"""frouterd reload"""

import argparse

from frouter.cli.home import load_folders
from frouter.cli.output import Failure, show, to_stderr
from frouter.config.userfiles import ConfigError
from frouter.server import control


def run(options: argparse.Namespace) -> int:
    """The daemon itself checks the files, since only it is sure to have its `${KEYS}`."""
    file = load_folders(options).file
    told = control.tell(file, {"reload": True})
    if told is None:
        raise Failure(f"no daemon is running on {file}; start one, or name its config with --config")
    for warning in told.get("warnings", ()):
        to_stderr(warning)
    if "error" in told:
        raise (ConfigError if told.get("in_files") else Failure)(told["error"])
    show(told["done"])
    return 0
