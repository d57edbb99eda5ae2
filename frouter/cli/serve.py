"""frouterd with no command."""

import argparse
import sys

from frouter.cli.home import load_config
from frouter.server.daemon import CannotListen, Daemon


def run(options: argparse.Namespace) -> int:
    try:
        Daemon(load_config(options, first_run=True)).run()
    except CannotListen as error:
        print(f"frouterd: {error}", file=sys.stderr)
        return 1
    return 0
