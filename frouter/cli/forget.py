"""frouterd forget"""

import argparse

from frouter.cli.home import load_folders
from frouter.cli.output import Failure, counted, show, show_json, to_stderr
from frouter.server import control
from frouter.state.store import CHAINS, HISTORY, LEARNED, ROUTES, SESSIONS, Store

_NOUNS = {ROUTES: "route", LEARNED: "learned example", SESSIONS: "session", HISTORY: "history record"}


def run(options: argparse.Namespace) -> int:
    config = load_folders(options)
    groups = {ROUTES: [ROUTES, LEARNED], SESSIONS: [SESSIONS, CHAINS], HISTORY: [HISTORY]}
    kinds = [kind for name, group in groups.items() if options.what in (name, "all") for kind in group]
    try:
        counts = {kind: Store(config.state_dir / kind, 0, to_stderr).clear() for kind in kinds}
    except OSError as error:
        raise Failure(f"{error.filename}: {error.strerror}; run this as the daemon's user") from None
    if error_in_daemon := (control.tell(config.file, {"forget": kinds}) or {}).get("error"):
        raise Failure(error_in_daemon)
    counts = {kind: counts[kind] for kind in _NOUNS if kind in counts and (counts[kind] or kind in groups)}
    if options.json:
        show_json(counts)
    else:
        show(f"Forgot {' and '.join(counted(count, _NOUNS[kind]) for kind, count in counts.items())}.")
    return 0
