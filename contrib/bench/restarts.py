"""The soak's second half: short lives of the daemon, each ended by a signal in the middle of commands.

A stop tells every client what ran, so a client without an answer sends its command again, as an SDK does.
A kill cannot tell, so then the command may have run once or not at all.
"""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import checkout  # noqa: F401
import requests
from harness import ROUTE, text_of
from lab import until_ready
from traffic import Caller, Visit

_CLIENTS = 8
_LONGEST_LIFE_S = 0.2
_COMMANDS = {
    "note {}": 40,
    "jot down {}": 20,
    "run record {}": 40,
    "ponder consult {}": 5,
    "linger {}": 4,
    "run risk {} despite wording-hang": 2,
    "outlast {}": 1,
}


class Regular(Visit):
    """A client that keeps its session from life to life."""

    unanswered = None

    def live(self, url, under_way, ending):
        """Returns how many answers it got."""
        self.client.url, answers = url, 1
        try:
            self.caller.take("question", self)  # Its last turn must have outlived the daemon.
        finally:
            under_way.wait()
        while True:
            action, wording = self.unanswered or (
                self.new_id(),
                *random.choices(*zip(*_COMMANDS.items(), strict=True)),
            )
            self.accounts.count("resent after a stop", bool(self.unanswered))
            if not self._is_answered(action, wording):
                break
            self.unanswered, answers = None, answers + 1
        if ending == signal.SIGKILL:
            self.accounts.may_have_run(action)
        self.unanswered = (action, wording) if ending == signal.SIGTERM else None
        return answers

    def _is_answered(self, action, wording):
        try:
            answer = self.send(wording.format(action))
        except requests.RequestException:
            return False
        if answer.status_code == 503:
            return False
        text, is_local = text_of(answer), answer.headers[ROUTE] != "upstream"
        self.accounts.answered(self.session, text)
        self.accounts.count("told of a stop", "stopping" in text)
        if "cut short" in text.lower():
            self.accounts.count("cut short")
            self.accounts.may_have_run(action)
        elif text.startswith("Upstream."):
            self.handed_off(text, action)
        else:
            self.accounts.told_ran(action)
        self.pending = [action] if is_local and "stopping" not in text else []
        return True


def lives(box, command, accounts, endings):
    """Yields after each life."""
    regulars = [Regular(Caller(box, accounts, number), f"s{10**6 + number}") for number in range(_CLIENTS)]
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for ending in endings:
            (box.home / "logs" / "router.log").unlink(missing_ok=True)
            until_ready(box.launch(False, command))
            under_way = threading.Barrier(_CLIENTS + 1)
            clients = [pool.submit(regular.live, box.url, under_way, ending) for regular in regulars]
            try:
                under_way.wait()
                time.sleep(random.uniform(0, _LONGEST_LIFE_S))
            finally:
                box.process.send_signal(ending)
            if (status := box.process.wait(10)) != (0 if ending == signal.SIGTERM else -ending):
                accounts.problem("unexpected", f"status {status} after {ending.name}: {box.stderr}")
            answers, logged = sum(client.result() for client in clients), box.log.count(" client=")
            if ending == signal.SIGTERM and logged < answers:
                accounts.problem("lost", f"a stopped daemon logged {logged} of its {answers} answers")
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
