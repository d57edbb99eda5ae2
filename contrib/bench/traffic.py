"""The soak's tools and models, and each thing that one of its clients may do."""

import contextlib
import fcntl
import itertools
import json
import random
import re
import threading
import time
from functools import partial

import checkout  # noqa: F401
import requests
import scripted
from accounts import ACTION_ID, ids_under
from fake_model import Says
from harness import ROUTE, Client, text_of, user

CLIENTS = 16  # With those that have hung up, they fit the 32 connections of the smallest box.
# The timeouts are short, so that a model that hangs holds a client for seconds and not minutes.
SETTINGS = {
    "routing_timeout_s": 1.5,
    "upstream_timeout_s": 3,
    "second_opinion": {"enabled": True},
    "api_keys": [
        {"name": "parent", "key": "the-parent-key"},
        {"name": "kid", "key": "the-kid-key", "tools": ["no*"]},
    ],
}
STAGES = ("routing", "wording", "upstream")

_STREAM_EVENTS = 20
_PHOTO_BYTES = 4 * 10**6
_SERIALS = itertools.count()


def tools():
    def tool(name, script="echo ok", **keys):
        parameters = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
        return {"name": name, "script": script, "parameters": parameters, **keys}

    def spoken(name, script="echo ok", **keys):
        return tool(name, script, phrases=[f"{name} {{id}}"], reply="Done {id}.", **keys)

    # A retry rightly runs again once its tool has run for anyone else, so each client has one to itself.
    # It adds a byte to its gate for each run, and waits while the client holds the gate locked.
    gated = 'gate="$HOME/gate{}"; printf x >> "$gate"; flock "$gate" echo ok'
    return [
        tool("record"),
        tool("consult"),
        tool("risk"),
        spoken("note"),
        spoken("unlock", confirm=True),
        spoken("linger", "sleep 0.2; echo ok"),
        spoken("outlast", "sleep 3; echo ok"),  # A stop does not wait that long.
        spoken("fail", "exit 1"),
        spoken("stall", "sleep 60", timeout_s=1),
        *(spoken(f"wait{number}", gated.format(number)) for number in range(CLIENTS)),
    ]


def examples():
    """Only `note` is taught, so the matcher can rule a command out for the kid alone."""
    for number in range(100):
        action = f"s{number}n{number * 37}"
        yield (
            random.choice(("jot down {}", "jot {} down", "scribble {}")).format(action),
            ("note", {"id": action}),
        )
        yield (random.choice(("tell me about {}", "who wrote {}?", "explain {} to me")).format(action),)


def routing_model(wire):
    """It takes "run TOOL ID" for a call. Of any other verb it is unsure, which asks for a second opinion."""
    last = wire.seen.messages[-1]
    if fault := _fault(wire, "wording" if last["role"] == "tool" else "routing"):
        return fault
    reply = _obedient(wire)
    if isinstance(reply, Says) and reply.calls and not last["content"].startswith("run "):
        reply.sure = 0.01
    return reply


def upstream_model(wire):
    if scripted.is_second_opinion(wire.seen):
        return _obedient
    if b"talk at length" in wire.seen.raw:
        return scripted.talks(_STREAM_EVENTS, pause_s=0.001)
    return _fault(wire, "upstream") or f"Upstream. {_seen(wire.seen.messages)}"


def _obedient(wire):
    def calls_for(said):
        return [(name, {"id": id}) for name, id in re.findall(r"^\w+ (record|consult|risk) (\w+)", said)]

    return scripted.obedient(calls_for, lambda messages: f"Done. {_seen(messages)}")(wire)


def _fault(wire, stage):
    said = next(m["content"] for m in reversed(wire.seen.messages) if m["role"] == "user")
    asked = re.search(rf"despite {stage}-(\w+)", said)
    return asked and scripted.FAULTS[asked[1]]


def _seen(messages):
    """A model repeats the ids that it was shown, so that a client can tell whose words reached it."""
    said = " ".join(m["content"] for m in messages if m["role"] == "user")
    ran = ACTION_ID.findall("".join(re.findall(r'"ran":\[(.*?)\],"not_run"', said)))
    return f"seen={','.join(dict.fromkeys(ACTION_ID.findall(said)))} ran={','.join(ran[:1])}"


class Visit:
    """A client's stay in one session, which nobody else uses meanwhile."""

    def __init__(self, caller, session, who="parent"):
        self.caller, self.accounts, self.session = caller, caller.accounts, session
        self.client, self._headers = caller.client, {"Authorization": f"Bearer the-{who}-key"}
        self.pending, self._delivered = [], []

    def question(self):
        action = self.new_id()
        self.accounts.handed_off(
            self._ask(f"tell me about {action}", "upstream", action), self.pending, self._delivered
        )
        self._delivered += self.pending
        self.pending = []

    def command(self, wording, route=None):
        """The faults of other clients can pass a model's command on to the next proposer, but not lose it."""
        action, verb = self.new_id(), "".join(random.choices("bdfgklmnprst", k=8))
        self._carried_out(wording.format(action, new_verb=verb), route, action)

    def memory(self):
        action = self.new_id()
        for _ in range(2):
            self._carried_out(f"run record {action}", None, action, in_session=False)

    def kid(self):
        """It names its parent's session, but gets neither those turns nor those tools."""
        kid = Visit(self.caller, self.session, "kid")
        kid._delivered = self.pending + self._delivered
        for wording in "unlock {}", "run record {}":
            text = kid._ask(wording.format(action := self.new_id()), None)
            assert not text.startswith("Done"), f"the kid's {action} was answered with {text}"
        kid._ask("yes", None)
        kid.command("note {}", "phrase")
        kid.question()

    def photo(self):
        image = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "A" * _PHOTO_BYTES}}
        text = self._ask([user([image, {"type": "text", "text": "talk at length"}])], "upstream")
        assert text == "word " * _STREAM_EVENTS, "the answer to a photo came through changed"
        self.pending = []

    def confirm(self):
        action = self.new_id()
        self._ask(f"unlock {action}", "phrase", action)
        if random.random() < 0.7:
            self._ask("yes", "phrase", action)
            self._ran_here(action)
        else:
            self._ask("no", "phrase")
        self._ask("yes", None)  # Nothing is held any more, so this one must run nothing.
        self.pending = []

    def retry(self, in_session=True):
        """Time out, retry, then repeat: the retry must not run again, and the repeat must."""
        action, stream = self.new_id(), random.random() < 0.5
        api = random.choice((Client.chat, Client.respond))
        said = f"wait{self.caller.number} {action}"
        ask = partial(self._ask, said, "phrase", action, in_session, stream=stream, api=api)
        with open(self.caller.gate, "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            for _ in range(random.choice((1, 1, 2))):  # The first retry may time out as well.
                # Before the script starts, or in it. A timeout in a stream is the second error.
                with contextlib.suppress(requests.Timeout, requests.ConnectionError):
                    text = ask(timeout=(20, random.choice((0.002, 0.02, 0.15))))
                    raise AssertionError(f"{said!r} was answered before its script ended: {text}")
            # The script ends before the retry arrives, as it arrives, or while it waits.
            opening = threading.Timer(random.uniform(0, 0.02), fcntl.flock, [gate, fcntl.LOCK_UN])
            opening.start()
            time.sleep(random.uniform(0, 0.02))
            try:
                for wanted, after in (1, "retry"), (2, "repeat"):
                    ask()
                    if random.random() < 0.5:  # Like curl, it leaves the moment that it has its answer.
                        self.client.http.close()
                    self._ran_here(action, in_session)
                    if (runs := self.caller.gate.stat().st_size) != wanted:
                        kind = "lost" if runs < wanted else "doubled"
                        self.accounts.problem(kind, f"{action} had run {runs} times after its {after}")
            finally:
                opening.join()

    def hang_up_on_stream(self):
        body = {"messages": [user("talk at length")], "stream": True}
        with self.client.post(
            "/v1/chat/completions", body, self.session, self._headers, stream=True
        ) as answer:
            next(answer.iter_content(1))
        text = self._ask("talk at length", "upstream", stream=True)
        assert text == "word " * _STREAM_EVENTS, "a stream came through changed"
        self.pending = []

    def failing_script(self, tool):
        action = self.new_id()
        text = self._ask(f"{tool} {action}", "phrase")
        assert "failed" in text, f"a failure was answered with {text}"
        self.accounts.told_ran(action)

    def model_fault(self, stage, fault):
        action = self.new_id()
        if stage != "upstream":
            text = self._ask(f"run risk {action} despite {stage}-{fault}", None, action, in_session=False)
            return (
                self.handed_off(text, action)
                if text.startswith("Upstream.")
                else self._ran_here(action, False)
            )
        self.pending = []
        try:
            status = self.send(f"tell me about {action} despite {stage}-{fault}").status_code
        except requests.exceptions.ChunkedEncodingError:  # An answer that has begun can only be cut.
            return None
        assert status in (502, 504), f"status {status} for an upstream's {fault}"
        return None

    def new_id(self):
        return f"{self.session}n{next(_SERIALS)}"

    def send(self, said, in_session=True, api=Client.chat, **options):
        self.accounts.count("requests")
        options.setdefault("stream", random.random() < 0.5)
        return api(self.client, said, self.session if in_session else None, self._headers, **options)

    def _carried_out(self, said, route, action, in_session=True):
        text = self._ask(said, route, action, in_session)
        self.accounts.count("commands")
        if not text.startswith("Upstream."):
            return self._ran_here(action, in_session)
        self.accounts.count("commands that went upstream")
        return self.handed_off(text, action)

    def handed_off(self, text, action):
        if action in ids_under("ran", text):
            self.accounts.told_ran(action)
        self.pending = []

    def _ran_here(self, action, in_session=True):
        self.accounts.told_ran(action)
        self.pending += [action] * in_session

    def _ask(self, said, route, about=None, in_session=True, **options):
        answer = self.send(said, in_session, **options)
        text, taken = text_of(answer), answer.headers[ROUTE]
        assert route in (None, taken), f"{said!r} was answered by {taken} and not {route}: {text}"
        self.accounts.count(f"route {taken}")
        self.accounts.answered(self.session, text, about)
        return text


class Caller:
    """One of the soak's clients."""

    def __init__(self, box, accounts, number):
        self.accounts, self.number, self.gate = accounts, number, box.home / f"gate{number}"
        self.client = Client(box.url)

    def take(self, name, visit):
        """Returns whether that step went as it should."""
        self.accounts.count(name)
        try:
            STEPS[name][0](visit)
        except (AssertionError, json.JSONDecodeError, requests.RequestException) as error:
            self.accounts.problem("unexpected", f"{name} in {visit.session}: {error!r}")
            return False
        return True


# Each kind of step, with its share of the mix.
STEPS = {
    "question": (Visit.question, 1000),
    "phrase": (partial(Visit.command, wording="note {}", route="phrase"), 200),
    "learned": (partial(Visit.command, wording="jot down {}"), 200),
    "function": (partial(Visit.command, wording="run record {}"), 130),
    "second-opinion": (partial(Visit.command, wording="{new_verb} consult {}"), 110),
    "kid": (Visit.kid, 40),
    "photo": (Visit.photo, 5),
    "memory": (Visit.memory, 70),
    "confirm": (Visit.confirm, 60),
    "retry": (Visit.retry, 40),
    "retry-no-id": (partial(Visit.retry, in_session=False), 40),
    "hang-up": (Visit.hang_up_on_stream, 20),
    "failing-script": (partial(Visit.failing_script, tool="fail"), 20),
    "stalled-script": (partial(Visit.failing_script, tool="stall"), 4),
    **{
        f"{stage}-{fault}": (partial(Visit.model_fault, stage=stage, fault=fault), 2)
        for stage in STAGES
        for fault in scripted.FAULTS
    },
}
