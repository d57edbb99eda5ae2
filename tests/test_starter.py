"""The tools of a first run, with no model."""

import json
import re
import shutil
import subprocess
from datetime import datetime, timezone

import pytest
from harness import ROOT, ROUTE, text_of, wait_until

STARTER = ROOT / "frouter" / "starter"
SIZE = r"[\d.]+ [MG]iB"
ANSWERS = {
    rf"{SIZE} of {SIZE} is free on the disk \(\d+% used\)\.": [
        "how much disk space is free?",
        "How much space do I have left on the router?",
        "what's the disk usage",
        "check disk space",
        "磁盘还剩多少空间？",
    ],
    rf"{SIZE} of {SIZE} of memory is free \(\d+% used\)\.": [
        "how much memory is free?",
        "How much RAM is in use?",
        "show me the memory usage",
        "内存还剩多少？",
    ],
    r"Up for \d+ \w+( and \d+ \w+)?, with a load of [\d.]+\.": [
        "how long has the box been up?",
        "uptime",
        "What is the load average?",
        "路由器运行多久了？",
    ],
    r"It is \d\d:\d\d \S+ on \w+day, \d{4}-\d\d-\d\d\.": [
        "what time is it?",
        "What’s the date today?",
        "can you tell me the time?",
        "现在几点了？",
    ],
}
NEW_WORDINGS = [
    ["am I running out of disk space", "is the drive almost full", "硬盘还剩多少"],
    ["how much RAM is the router using", "how full is the memory"],
    ["when did the box last reboot", "how many days has the server been running"],
    ["do you know what day it is", "what month are we in"],
]
NOT_OURS = ["what time is it in Tokyo?", "how much memory does Chrome need?", "what is uptime?", "time"]


@pytest.fixture
def first_run(box):
    assert box.cli("init", "--listen-port", 0).returncode == 0
    return box.launch(wait_for_model=False)


def test_everyday_questions_need_no_model(first_run):
    for answer, questions in ANSWERS.items():
        for question in questions:
            response = first_run.chat(question)
            assert re.fullmatch(answer, text_of(response)), question
            assert response.headers[ROUTE] == "phrase"


def test_wordings_that_no_example_has_need_no_model(first_run):
    wait_until(lambda: first_run.get("/ready").ok)
    examples = (STARTER / "examples.jsonl").read_text(encoding="utf-8").lower()
    for answer, questions in zip(ANSWERS, NEW_WORDINGS, strict=True):
        for question in questions:
            assert f'"{question.lower()}' not in examples
            response = first_run.chat(question + "?")
            assert re.fullmatch(answer, text_of(response)), question
            assert response.headers[ROUTE] == "learned"
    for question in ("is my phone running out of space?", "what time is it in Paris?", "wipe the disk"):
        assert first_run.chat(question).headers.get(ROUTE) != "learned", question


def test_other_questions_are_left_alone(first_run):
    for question in NOT_OURS:
        assert first_run.chat(question).headers.get(ROUTE) != "phrase", question


def test_the_commented_models_work_once_uncommented(box):
    box.cli("init")
    box.config_file.write_text(re.sub(r'"_(routing|upstream)"', r'"\1"', box.config_file.read_text()))
    assert box.cli("check", "--offline").returncode != 0
    box.environment["UPSTREAM_API_KEY"] = "a-test-key"
    assert box.cli("check", "--offline").returncode == 0


@pytest.fixture(params=["sh", "busybox"])
def run(request, tmp_path):
    """Run a script with only basic programs, and with `files` in the place of /proc's."""
    program = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    for name in ("sh", "awk", "date", "df"):
        (tmp_path / name).symlink_to(program if request.param == "busybox" else shutil.which(name))

    def run(tool, **files):
        script = (STARTER / "scripts" / f"{tool}.sh").read_text()
        for name, content in files.items():
            (tmp_path / name).write_text(content)
            script = script.replace(f"/proc/{name}", name)
        env = {"PATH": str(tmp_path), "TZ": "UTC0"}
        return json.loads(subprocess.check_output([tmp_path / "sh", "-c", script], env=env, cwd=tmp_path))

    return run


def test_disk_space(run):
    number, unit = run("disk_space")["total"].split()
    scale = {"MiB": 2**20, "GiB": 2**30}[unit]
    assert float(number) == pytest.approx(shutil.disk_usage("/").total / scale, abs=0.06)


def test_memory_counts_caches_as_free(run):
    meminfo = "MemTotal: 2097152 kB\nMemFree: 1024 kB\nMemAvailable: 524288 kB\n"
    assert run("memory_usage", meminfo=meminfo) == {"free": "512 MiB", "total": "2.0 GiB", "used_percent": 75}


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(59, "0 minutes"), (60, "1 minute"), (3720, "1 hour and 2 minutes"), (176400, "2 days and 1 hour")],
)
def test_uptime(run, seconds, words):
    reading = run("uptime", uptime=f"{seconds}.99 1.00\n", loadavg="0.42 0.30 0.20 1/99 7\n")
    assert reading == {"up": words, "load": "0.42"}


def test_current_time(run):
    said = datetime.strptime("{date} {time} +0000".format(**run("current_time")), "%Y-%m-%d %H:%M %z")
    assert 0 <= (datetime.now(timezone.utc) - said).total_seconds() < 90
