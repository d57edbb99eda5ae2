"""frouterd forget"""

import argparse

from frouter.cli.home import load_folders
from frouter.cli.output import Failure, counted, show, show_json, to_stderr
from frouter.server import control
from frouter.state.store import HISTORY, LEARNED, ROUTES, SESSIONS, Store

_NOUNS = {ROUTES: "route", LEARNED: "learned example", SESSIONS: "session", HISTORY: "history record"}


def run(options: argparse.Namespace) -> int:
    config = load_folders(options)
    kinds = {"all": list(_NOUNS), ROUTES: [ROUTES, LEARNED]}.get(options.what, [options.what])
    try:
        counts = {kind: Store(config.state_dir / kind, 0, to_stderr).clear() for kind in kinds}
    except OSError as error:
        raise Failure(f"{error.filename}: {error.strerror}; run this as the daemon's user") from None
    if error_in_daemon := (control.tell(config.file, {"forget": kinds}) or {}).get("error"):
        raise Failure(error_in_daemon)
    counts = {kind: count for kind, count in counts.items() if count or kind != LEARNED}
    if options.json:
        show_json(counts)
    else:
        show(f"Forgot {' and '.join(counted(count, _NOUNS[kind]) for kind, count in counts.items())}.")
    return 0
