"""frouterd forget"""

import argparse

from frouter.cli.home import load_config
from frouter.cli.local import show_json, to_stderr
from frouter.routing.router import Ledger


def run(options: argparse.Namespace) -> int:
    config = load_config(options)
    ledger = Ledger(config.state_dir, config.route_memory.max_entries, to_stderr)
    stores = {"routes": ledger.routes, "sessions": ledger.sessions.store}
    try:
        counts = {name: store.clear() for name, store in stores.items() if options.what in (name, "all")}
    except OSError as error:
        to_stderr(f"{error.filename}: {error.strerror}; run this as the daemon's user")
        return 1
    if options.json:
        show_json(counts)
    else:
        print(
            "Forgot "
            + " and ".join(f"{n} {name[:-1] if n == 1 else name}" for name, n in counts.items())
            + "."
        )
    return 0
