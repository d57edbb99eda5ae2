"""The router as a plain object: no socket, no process and no model."""

import ast
from pathlib import Path

import pytest

import frouter
from frouter.config import Config, Model
from frouter.config.keys import Keys
from frouter.language import Language
from frouter.models.answers import Call, Completion
from frouter.proposers.task import Doubt, Ending, ExactProposer, Proposer, Task
from frouter.routing import session
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.router import Past, Router
from frouter.routing.turn import Caller, Turn
from frouter.tools.tool import Result, Tool, no_parameters

ME = Caller("me")
FAN = Call("fan", {})


class Fixed(Proposer):
    def __init__(self, route, proposal=None):
        self.route, self.proposal, self.doubts, self.endings = route, proposal, [], []

    def propose(self, task):
        self.doubts.append(list(task.doubts))
        return self.proposal

    def ended(self, task):
        self.endings.append(task.ending.why)


class ByName(ExactProposer):
    route = "phrase"

    def match(self, task):
        return Completion(calls=(Call(task.text, {}),)) if task.text in task.tools else None


class Bench:
    def __init__(self, folder, *proposers):
        self.runs = []
        fan = Tool(
            "fan", "", no_parameters(), lambda *_: self.runs.append("fan") or Result("{}"), reply="Whirr."
        )
        self.router = Router(
            Config(upstream=Model("http://127.0.0.1:1/v1", "never asked")),
            Keys(),
            Language(),
            {"fan": fan},
            proposers,
            Past(folder, print),
        )

    def send(self, turn, delivered=True):
        with self.router.route(turn, lambda: False) as exchange:
            exchange.delivered = delivered
        return exchange


def test_doubt_is_handed_on_until_somebody_proposes(tmp_path):
    doubt = Doubt("doubtful", (FAN,))
    first, second, last = Fixed("a", doubt), Fixed("b"), Fixed("c", Ending("said", "Hello."))
    exchange = Bench(tmp_path, first, second, last, never := Fixed("d")).send(Turn("hi", ME))
    assert (exchange.action, exchange.route, exchange.why) == (Answer("Hello."), "c", "said")
    assert (first.doubts, last.doubts, never.doubts) == ([[]], [[doubt]], [])
    assert first.endings == never.endings == ["said"]


def test_doubt_is_never_acted_on_and_the_upstream_is_told(tmp_path):
    bench = Bench(tmp_path, Fixed("a", Doubt("doubtful", (FAN,))), Fixed("b", Doubt("routing-down")))
    exchange = bench.send(Turn("breeze", ME))
    assert (exchange.route, exchange.why, bench.runs) == ("upstream", "routing-down", [])
    assert '"not_run":[{"tool":"fan"' in exchange.action.note


def test_a_preview_agrees_with_the_real_thing_and_runs_nothing(tmp_path):
    bench = Bench(tmp_path, Fixed("a"), ByName())
    task, step = bench.router.preview(Turn("fan", ME))
    assert (task.route, step.calls, bench.runs) == ("phrase", (FAN,), [])
    exchange = bench.send(Turn("fan", ME))
    assert (exchange.route, exchange.action, bench.runs) == ("phrase", Answer("Whirr."), ["fan"])


@pytest.mark.parametrize(
    ("again", "delivered", "within_s", "runs"),
    [
        (Turn("fan", ME), False, 60, 1),
        (Turn("fan", ME), True, 60, 2),
        (Turn("fan", ME), False, -1, 2),
        (Turn("fan", Caller("you")), False, 60, 2),
        (Turn("fan", ME, "other"), False, 60, 2),
        (Turn("fan", ME, history=(("assistant", "Hello."),)), False, 60, 2),
    ],
)
def test_what_counts_as_a_retry(tmp_path, monkeypatch, again, delivered, within_s, runs):
    monkeypatch.setattr(session, "RETRY_WITHIN_S", within_s)
    bench = Bench(tmp_path, ByName())
    bench.send(Turn("fan", ME), delivered)
    assert (bench.send(again).action, len(bench.runs)) == (Answer("Whirr."), runs)


@pytest.mark.parametrize("session_id", [None, "s"])
def test_a_repeat_after_a_delivered_retry_runs_again(tmp_path, session_id):
    bench = Bench(tmp_path, ByName())
    for count in range(1, 20):
        for delivered in (False, False, True):
            bench.send(Turn("fan", ME, session_id), delivered)
        assert len(bench.runs) == count


def test_imports_point_down():
    order = ["cli", "server", "app", "apis", "routing", "proposers", "executor", "loop", "models", "tools"]
    order += ["language", "net", "state", "config", "text", "version"]
    root, upward = Path(frouter.__file__).parent, set()
    for file in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("frouter."):
                other = node.module.split(".")[1]
                upward |= {(file.name, other)} if order.index(other) < order.index(own) else set()
    assert upward == set()


@pytest.mark.parametrize("session_id", [None, "s"])
@pytest.mark.parametrize("moment", ["propose", "ended"])
def test_a_fault_after_an_action_is_on_record_and_its_retry_runs_nothing(tmp_path, session_id, moment):
    class Faulty(Fixed):
        def fail_once(self, task):
            if task.ran:
                delattr(self, moment)
                raise RuntimeError

    setattr(faulty := Faulty("a"), moment, faulty.fail_once)
    bench = Bench(tmp_path, faulty, ByName())
    with pytest.raises(RuntimeError):
        bench.send(Turn("fan", ME, session_id))
    assert (bench.send(Turn("fan", ME, session_id)).action, bench.runs) == (Answer("Whirr."), ["fan"])
    assert len(list((tmp_path / "history").iterdir())) == 1


def test_of_two_abandoned_tries_a_retry_takes_the_one_that_acted():
    idle, acted, retry = (Exchange(Turn("fan", ME), lambda: True) for _ in range(3))
    idle.task, acted.task = Task("fan"), Task("fan")
    acted.task.run_numbers["fan"] = 1
    assert session.retried_by(retry, [idle, acted]) is acted
