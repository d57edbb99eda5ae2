"""The soak's tools, and what its clients do in a session."""

import itertools
import os
import random
from functools import partial

from accounts import ids_under
from client import BROKEN, chat_body
from scripted import FAULTS, STAGES, talk
from servers import eventually
from workloads import ID_PARAMETER

# Short, so that a model that hangs holds a client for seconds and not minutes.
SETTINGS = {"routing_timeout_s": 1.5, "upstream_timeout_s": 3}
_STEPS_A_VISIT = 3


def tools(home):
    def tool(name, then="echo ok", **keys):
        script = f'echo "$FR_ARG_ID" >> "{home}/runs"\n{then}'
        return {
            "name": name,
            "description": f"The {name}.",
            "parameters": ID_PARAMETER,
            "script": script,
            **keys,
        }

    def spoken(name, then="echo ok", **keys):
        return tool(name, then, phrases=[f"{name} {{id}}"], reply="Done {id}.", **keys)

    gate = f'"{home}/$FR_ARG_ID.gate"'
    return [
        tool("record"),
        spoken("note"),
        spoken("unlock", confirm=True),
        spoken("wait", f"[ -p {gate} ] && read -r _ < {gate}; echo ok"),
        spoken("fail", "exit 1"),
        spoken("stall", "sleep 60", timeout_s=1),
    ]


class Unexpected(Exception):
    pass


class Visit:
    """A client's stay in one session, which nobody else uses meanwhile."""

    def __init__(self, traffic, client, session):
        self._traffic, self._accounts, self._client, self._session = (
            traffic,
            traffic.accounts,
            client,
            session,
        )
        self._pending, self._delivered = [], []

    def question(self):
        action = self._new_id()
        text = self._ask(f"tell me about {action}", "upstream", action).text
        self._accounts.handed_off(text, self._pending, self._delivered)
        self._delivered += self._pending
        self._pending = []

    def phrase(self):
        action = self._new_id()
        self._ask(f"note {action}", "phrase", action)
        self._ran_here(action)

    def function(self):
        action = self._new_id()
        if self._through_model(f"please {random.choice(('note', 'record'))} {action}", action):
            self._pending.append(action)

    def memory(self):
        """Outside any session, since a route is remembered for the context that it was said in."""
        action = self._new_id()
        for _ in range(2):
            self._through_model(f"please record {action}", action, in_session=False)

    def confirm(self):
        action = self._new_id()
        self._ask(f"unlock {action}", "phrase", action)
        if random.random() < 0.7:
            self._ask("yes", "phrase", action)
            self._ran_here(action)
        else:
            self._ask("no", "phrase")
        self._ask("yes", "upstream")  # Nothing is held any more, so this one must run nothing.
        self._pending = []

    def hang_up_on_script(self):
        """The script waits at a FIFO: a client that left after its answer would rightly get a second run."""
        action = self._new_id()
        body, gate = self._body(f"wait {action}"), self._traffic.home / f"{action}.gate"
        os.mkfifo(gate)
        self._post(body)
        writer = eventually(partial(_open_gate, gate), self._client.timeout)
        self._client.close()
        gate.unlink()
        if writer is None:
            raise Unexpected(f"the script of {action} never started")
        with open(writer, "wb") as open_gate:
            if random.random() < 0.5:  # The script ends before the retry, or during it.
                open_gate.close()
            self._post(body)
        self._hear("phrase", action)
        self._ran_here(action)

    def hang_up_on_stream(self):
        body = chat_body(talk(20, pause_us=1000), stream=True)
        self._post(body)
        with self._client.getresponse() as response:
            response.read(1)
            self._client.close()
        self._post(body)
        if self._hear("upstream").text != "xxxx xxxx," * 10:
            raise Unexpected("a stream came through changed")
        self._pending = []

    def failing_script(self, tool):
        action = self._new_id()
        self._handed_off(self._ask(f"{tool} {action}", "upstream", action), action)

    def model_fault(self, stage, fault):
        action, said = self._new_id(), "tell me about" if stage == "upstream" else "please record"
        self._post(self._body(f"{said} {action} despite {stage}-{fault}"))
        if stage != "upstream":
            return self._handed_off(self._hear("upstream", action), action)
        self._pending = []
        try:
            status = self._client.reply().status
        except BROKEN:  # An answer that has begun can only be cut.
            return self._client.close()
        if status not in (502, 504):
            raise Unexpected(f"status {status} for an upstream's {fault}")
        return None

    def _through_model(self, said, action, in_session=True):
        """Whether it was answered locally. The faults of other clients can have the routing model skipped."""
        self._post(self._body(said), in_session)
        reply = self._hear(None, action)
        self._accounts.count("commands for the model")
        if reply.route == "upstream":
            self._accounts.count("commands missed")
            self._handed_off(reply, action)
            return False
        self._accounts.told_ran(action)
        return True

    def _handed_off(self, reply, action):
        if action in ids_under("ran", reply.text):
            self._accounts.told_ran(action)
        self._pending = []

    def _ran_here(self, action):
        self._accounts.told_ran(action)
        self._pending.append(action)

    def _new_id(self):
        return f"{self._session}n{next(self._traffic.serials)}"

    def _body(self, said):
        return chat_body(said, stream=random.random() < 0.5)

    def _ask(self, said, route, about=None):
        self._post(self._body(said))
        return self._hear(route, about)

    def _post(self, body, in_session=True):
        self._accounts.count("requests")
        self._client.post(body, self._session if in_session else None)

    def _hear(self, route, about=None):
        reply = self._client.reply()
        if reply.status != 200 or route not in (None, reply.route):
            raise Unexpected(f"wanted {route} for {about} in {self._session}, and got {reply}")
        self._accounts.count(f"route {reply.route}")
        self._accounts.answered(self._session, reply.text, about)
        return reply


def _open_gate(path):
    try:
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:  # Nobody reads it yet.
        return None


# Each kind of step, with its share of the mix.
STEPS = {
    "question": (Visit.question, 1300),
    "phrase": (Visit.phrase, 350),
    "function": (Visit.function, 130),
    "memory": (Visit.memory, 70),
    "confirm": (Visit.confirm, 60),
    "hang-up on a script": (Visit.hang_up_on_script, 30),
    "hang-up on a stream": (Visit.hang_up_on_stream, 20),
    "failing script": (partial(Visit.failing_script, tool="fail"), 20),
    "timed-out script": (partial(Visit.failing_script, tool="stall"), 4),
    **{
        f"{stage} {fault}": (partial(Visit.model_fault, stage=stage, fault=fault), 2)
        for stage in STAGES
        for fault in FAULTS
    },
}


class Traffic:
    """The clients' common plan. It starts with one step of each kind, so that a short run has them all."""

    def __init__(self, home, accounts):
        self.home, self.accounts = home, accounts
        self.serials = itertools.count()
        self.sessions = set()
        mix = [name for name, (_, share) in STEPS.items() for _ in range(share)]
        self._plan = itertools.chain(STEPS, itertools.cycle(random.sample(mix, len(mix))))

    def drive(self, server, sessions, requests):
        """One client, visiting its own sessions in turn until all have sent `requests` between them."""
        with server.client() as client:
            for session in itertools.cycle(f"s{number}" for number in sessions):
                visit = Visit(self, client, session)
                for _ in range(_STEPS_A_VISIT):
                    if self.accounts.tally["requests"] >= requests or server.process.poll() is not None:
                        return
                    self.sessions.add(session)
                    name = next(self._plan)
                    self.accounts.count(name)
                    try:
                        STEPS[name][0](visit)
                    except (Unexpected, ValueError, *BROKEN) as error:
                        self.accounts.problem("unexpected", f"{name}: {error!r}")
                        client.close()
                        break
