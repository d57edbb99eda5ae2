"""The benchmark and the soak run, and the soak's checks can fail."""

import importlib
import json
import subprocess
import sys

import pytest
import taught
from harness import ROOT

BENCH = ROOT / "contrib" / "bench"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


def run(program, *arguments):
    command = [sys.executable, BENCH / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scripted (simulated) models" in done.stdout
    return done.stdout


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


@pytest.fixture
def accounts(bench):
    accounts = bench("accounts").Accounts()
    accounts.told_ran("s1n1")
    accounts.told_ran("s2n2")
    return accounts


def kinds(accounts, runs=("s1n1", "s2n2")):
    return [kind for kind, problems in accounts.problems(runs).items() if problems]


def test_the_benchmark_runs():
    output = run("overhead.py", "--quick")
    for heading in ("CPU for a forwarded request", "Peak memory", "Start", "Learning", "Targets"):
        assert f"## {heading}\n" in output
    for route in ("phrase", "learned", "memory", "function", "second-opinion", "upstream"):
        assert f"| {route} | short | {route} |" in output


def test_the_soak_runs():
    assert "| SIGKILL | 2 |" in run("soak.py", "--requests", "300", "--stops", "2", "--kills", "2")


def test_the_worst_case_decides_a_target(bench, capsys):
    report = bench("report").Report()
    report.target("Light", 1.4, "x", {"small": 0.9, "large": 1.4})
    report.target("Heavy", 1.4, "x", {"small": 1.5, "large": 0.9})
    report.finish()
    output = capsys.readouterr().out
    assert "| Light | 1.4x | 1.40x | large | met |" in output
    assert "| Heavy | 1.4x | 1.50x | small | MISSED in 1 of 2 |" in output


@pytest.mark.parametrize(
    ("runs", "found"),
    [
        (["s2n2", "s1n1"], []),
        (["s1n1", "s2n2", "s1n1"], ["doubled"]),
        (["s1n1", "s2n2", "s3n3"], ["doubled"]),
        (["s1n1"], ["lost"]),
    ],
)
def test_runs_are_held_to_what_clients_were_told(accounts, runs, found):
    assert kinds(accounts, runs) == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Upstream. seen=s1n1,s1n5 ran=", []),
        ("Done s2n2.", ["crossed"]),
        ("Done s1n1.", ["crossed"]),
        ("Upstream. seen=s11n3,s1n5 ran=", ["crossed"]),
    ],
)
def test_an_answer_or_turn_from_elsewhere_is_caught(accounts, text, found):
    accounts.answered("s1", text, about="s1n5")
    assert kinds(accounts) == found


@pytest.mark.parametrize(("seen", "found"), [("s1n2", []), ("s1n3", ["lost"]), ("s1n1,s1n2", ["doubled"])])
def test_a_pending_turn_reaches_the_upstream_once(accounts, seen, found):
    accounts.handed_off(f"Upstream. seen={seen} ran=", pending=["s1n2"], delivered=["s1n1"])
    assert kinds(accounts) == found


@pytest.mark.parametrize(("runs", "found"), [(0, []), (1, []), (2, ["doubled"])])
def test_an_action_in_doubt_runs_at_most_once(accounts, runs, found):
    accounts.may_have_run("s3n3")
    assert kinds(accounts, ["s1n1", "s2n2", *["s3n3"] * runs]) == found


def test_a_torn_or_set_aside_state_file_is_caught(bench, tmp_path):
    for name, text in {"whole.json": "{}", "torn.json": '{"a', "bent.json.damaged": "{}"}.items():
        (tmp_path / name).write_text(text)
    found = bench("restarts").unreadable(tmp_path, since=0)
    assert {path.name for path in found} == {"torn.json", "bent.json.damaged"}


def test_understanding_is_scored_through_the_daemon(tmp_path):
    cases = taught.parse("[reboot]\nreboot the gateway | recycle the router\n[]\nwhy do cats purr")
    (tmp_path / "small").mkdir()
    for name, lines in [
        ("functions", taught.TOOLS),
        ("examples", taught.lines("taught_en")),
        ("cases", cases),
    ]:
        (tmp_path / "small" / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    report = run("understanding.py", tmp_path, "--lines", "all")
    assert "| small cases | 1 of 2 (50.0%) | 0 of 3 (0.0%) | 1 of 1 (100.0%) | 0 of 2 (0.0%) |" in report
