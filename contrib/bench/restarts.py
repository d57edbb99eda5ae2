"""The soak's second half: short lives of the daemon, each ended by a signal in the middle of commands."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import checkout  # noqa: F401
import requests
from harness import ROUTE, text_of
from traffic import Caller, Visit

_CLIENTS = 8
_LONGEST_LIFE_S = 0.2
_COMMANDS = ("note {}", "linger {}", "please record {}", "please note {}")


class Regular(Visit):
    """A client that keeps its session from life to life."""

    def live(self, url, under_way):
        self.caller.client.url = url
        try:
            self.caller.take("question", self)  # Its last turn must have outlived the daemon.
        finally:
            under_way.wait()
        while self._command(self.new_id(), random.choice(_COMMANDS)):
            pass

    def _command(self, action, wording):
        try:
            answer = self.send(wording.format(action))
        except requests.RequestException:
            self.accounts.may_have_run(action)
            return False
        self.accounts.answered(self.session, text_of(answer), action)
        self.accounts.told_ran(action)
        self.pending = [action] if answer.headers[ROUTE] != "upstream" else []
        return True


def lives(box, command, accounts, signals):
    """Yields after each life."""
    regulars = [Regular(Caller(box, accounts, number), f"s{10**6 + number}") for number in range(_CLIENTS)]
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for ending in signals:
            box.launch(command=command)
            under_way = threading.Barrier(_CLIENTS + 1)
            clients = [pool.submit(regular.live, box.url, under_way) for regular in regulars]
            try:
                under_way.wait()
                time.sleep(random.uniform(0, _LONGEST_LIFE_S))
                if box.process.poll() is not None:
                    accounts.problem("unexpected", f"the daemon died by itself: {box.stderr}")
            finally:
                box.process.send_signal(ending)
            box.process.wait(10)
            for client in clients:
                client.result()
            accounts.count(ending.name)
            yield


def unreadable(folder, since):
    """State files that a daemon set aside, or that were written since then and are not whole."""
    found = list(folder.rglob("*.damaged"))
    for path in folder.rglob("*.json"):
        try:
            if path.stat().st_mtime >= since:
                json.loads(path.read_bytes())
        except ValueError:
            found.append(path)
    return found
