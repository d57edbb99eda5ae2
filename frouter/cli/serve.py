"""frouterd with no command."""

import argparse

from frouter.cli.home import load_config
from frouter.cli.output import Failure
from frouter.server.daemon import CannotListen, Daemon


def run(options: argparse.Namespace) -> int:
    try:
        Daemon(load_config(options, first_run=True)).run()
    except CannotListen as error:
        raise Failure(str(error)) from None
    return 0
