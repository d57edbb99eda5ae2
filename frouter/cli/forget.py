"""frouterd forget"""

import argparse

from frouter.cli.home import load_folders
from frouter.cli.output import Failure, counted, show, show_json, to_stderr
from frouter.server import control
from frouter.state.store import CHAINS, HISTORY, LEARNED, ROUTES, SESSIONS, Store

_FOLDERS = {ROUTES: (ROUTES, LEARNED), SESSIONS: (SESSIONS, CHAINS), HISTORY: (HISTORY,)}
_NOUNS = {ROUTES: "route", LEARNED: "learned example", SESSIONS: "session", HISTORY: "history record"}


def run(options: argparse.Namespace) -> int:
    config = load_folders(options)
    kinds = list(_FOLDERS) if options.what == "all" else [options.what]
    counts = {}
    for folder in (folder for kind in kinds for folder in _FOLDERS[kind]):
        try:
            count = Store(config.state_dir / folder, 0, to_stderr).clear()
        except OSError as error:
            raise Failure(f"{error.filename}: {error.strerror}; run this as the daemon's user") from None
        if folder in kinds or (count and folder in _NOUNS):
            counts[folder] = count
    if refusal := (control.tell(config.file, {"forget": kinds}) or {}).get("error"):
        raise Failure(refusal)
    if options.json:
        show_json(counts)
    else:
        show(f"Forgot {' and '.join(counted(count, _NOUNS[kind]) for kind, count in counts.items())}.")
    return 0
