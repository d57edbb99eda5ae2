"""The soak's bookkeeping: what clients were told, against what the scripts really did.

An action's id, such as s12n345, names its session. The scripted models repeat the ids that they are shown.
"""

import re
import threading
from collections import Counter

ACTION_ID = re.compile(r"\bs\d+n\d+\b")


def ids_under(label, text):
    """From a scripted model's "seen=ID,ID ran=ID"."""
    return ACTION_ID.findall(" ".join(re.findall(rf"\b{label}=(\S*)", text)))


class Accounts:
    def __init__(self):
        self.tally = Counter()
        self._told = Counter()
        self._in_doubt = Counter()
        self._problems = []
        self._lock = threading.Lock()

    def count(self, what, times=1):
        with self._lock:
            self.tally[what] += times

    def problem(self, kind, detail):
        self._problems.append((kind, detail))

    def told_ran(self, action):
        with self._lock:
            self._told[action] += 1

    def may_have_run(self, action):
        """It was killed or cut short, so one run and none are both right."""
        with self._lock:
            self._in_doubt[action] += 1

    def answered(self, session, text, about=None):
        """An answer holds no id of another session, and does hold the one that it is `about`."""
        ids = ACTION_ID.findall(text)
        if any(not action.startswith(f"{session}n") for action in ids) or (about and about not in ids):
            self.problem("crossed", f"{session} asked about {about} and got {text!r}")

    def handed_off(self, text, pending, delivered):
        """The upstream sees each local turn once."""
        seen = ids_under("seen", text)
        for action in set(pending).difference(seen):
            self.problem("lost", f"the upstream never saw the turn of {action}")
        for action in set(delivered).intersection(seen):
            self.problem("doubled", f"the upstream saw the turn of {action} again")

    def problems(self, runs):
        """By kind. `runs` has an id for each time that a script ran."""
        ran, found = Counter(runs), {kind: [] for kind in ("lost", "crossed", "doubled", "unexpected")}
        for kind, detail in self._problems:
            found[kind].append(detail)
        for kind, actions in ("lost", self._told - ran), ("doubled", ran - self._told - self._in_doubt):
            found[kind] += [
                f"{a} ran {ran[a]} times; its client was told of {self._told[a]}" for a in actions
            ]
        return found
