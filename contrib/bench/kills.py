"""Random `kill -9`s under a load that writes state all the time."""

import contextlib
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import checkout  # noqa: F401
import servers
from client import BROKEN, chat_body

from frouter.state.store import Store

_CLIENTS = 8
_SESSIONS = 50
_LONGEST_LIFE_S = 0.1
_FIRST_ANSWER_S = 30


class StateReader:
    """Reads state files as the daemon does, checksum and all. It skips those that it has read unchanged."""

    def __init__(self, folder):
        self._folder = folder
        self._seen = set()

    @property
    def versions(self):
        return len(self._seen)

    def unreadable(self):
        found = []
        for store in filter(os.path.isdir, self._folder.glob("*")):
            reader = Store(store, 0, warn=lambda _: None)
            for entry in list(os.scandir(store)):
                version = entry.path, entry.inode(), entry.stat().st_mtime_ns, entry.stat().st_size
                if version in self._seen or entry.name.endswith(".tmp"):  # A draft is not state yet.
                    continue
                self._seen.add(version)
                if entry.name.endswith(".damaged") or reader.peek(entry.name.removesuffix(".json")) is None:
                    found.append(entry.path)
        return found


def kill_under_load(home, models, serials):
    """One life of the daemon. Returns whether it answered a command before it was killed."""
    answered = threading.Event()

    def load():
        with contextlib.suppress(*BROKEN), server.client() as client:
            for said in itertools.cycle(("note", "please record", "please note", "tell me about")):
                session = f"s{random.randrange(_SESSIONS)}"
                reply = client.chat(chat_body(f"{said} {session}n{next(serials)}"), session)
                if reply.status == 200 and reply.route != "upstream":
                    answered.set()

    with ThreadPoolExecutor(_CLIENTS) as pool, servers.frouter(home, models) as server:
        clients = [pool.submit(load) for _ in range(_CLIENTS)]
        answered.wait(_FIRST_ANSWER_S)
        time.sleep(random.uniform(0, _LONGEST_LIFE_S))
        was_alive = server.process.poll() is None
    for client in clients:
        client.result()
    return answered.is_set() and was_alive
