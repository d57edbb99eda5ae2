"""Tools that are scripts."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_model import calls, done
from harness import LAMP, ROOT, text_of, wait_until
from rig import catalog, gated, is_running

from frouter.text import CUT_MARK
from frouter.tools import processes
from frouter.tools.tool import MAX_OUTPUT_BYTES, Result


@pytest.fixture
def run(tmp_path):
    def run(script, arguments=None, limit_s=20, file="t.sh", caller="", **settings):
        parameters = {"properties": {name: {} for name in arguments or {}}}
        (tmp_path / "functions.jsonl").write_text(json.dumps({"name": "t", "parameters": parameters}))
        (tmp_path / "scripts").mkdir(exist_ok=True)
        (tmp_path / "scripts" / file).write_bytes(script.encode())
        return catalog(tmp_path, **settings).tools()["t"].run(arguments or {}, limit_s, caller)

    return run


@pytest.mark.parametrize(
    "script, ok, value",
    [
        ("echo '{\"a\": 1}'", True, {"a": 1}),
        ("echo plain text; echo noise >&2", True, "plain text"),
        ("true", True, {"result": "ok"}),
        (r"printf 'a\377'", True, "a\ufffd"),
        ("echo '{\"error\": null}'", True, {"error": None}),
        ('echo \'{"error": "jammed"}\'', False, {"error": "jammed"}),
        (
            "echo out; echo err >&2; exit 2",
            False,
            {"error": "Exit status 2.", "output": "out", "stderr": "err"},
        ),
        ("kill -9 $$", False, {"error": "Ended by signal 9."}),
        ("#!/no/such\n", False, {"error": "Could not start /no/such: No such file or directory"}),
    ],
)
def test_what_a_script_does_becomes_a_result(run, script, ok, value):
    result = run(script)
    assert (result.ok, result.value) == (ok, value)


@pytest.mark.parametrize(
    "script, said", [("#!/bin/sh\r\necho\r\n", "CRLF"), ("\ufeff#!/bin/sh\n", "byte order")]
)
def test_a_script_saved_on_windows_is_explained_at_the_start_and_when_run(run, script, said):
    warnings = []
    assert said in run(script, warn=warnings.append).value["error"]
    assert said in warnings[0]


@pytest.mark.parametrize("file", ["t", "t.py", "t.sh"])
def test_it_runs_by_its_shebang_without_the_run_bit(run, file):
    assert run(f"#!{sys.executable} -S\nprint(6 * 7)", file=file).value == 42


def test_an_editors_leftover_is_not_a_script(run):
    with pytest.raises(KeyError):
        run("#!/bin/sh\n", file="t.sh~")


def test_arguments_arrive_as_a_line_of_json_and_as_variables_and_stay_text(run, tmp_path):
    arguments = {"a-b": "$(touch made) 灯", "on": True, "list": [1], "nul": "\0\n"}
    script = 'read -r line; printf "%s|" "$line" "$FR_ARG_A_B" "$FR_ARG_ON" "$FR_ARG_LIST$FR_ARG_NUL"'
    line, *variables = run(script, arguments).text.split("|")
    assert (json.loads(line), variables) == (arguments, ["$(touch made) 灯", "true", "", ""])
    assert not (tmp_path / "made").exists()


def test_a_script_need_not_read_its_input(run):
    assert run("echo fine", {"text": "x" * 2**20}).text == "fine"


def test_the_environment_has_the_base_folder_and_no_keys(run, tmp_path, monkeypatch):
    for name, value in {
        "KEY": "sk-secret",
        "HEADER": "Bearer sk-secret",
        "SHORT": "abc",
        "KEPT": "yes",
    }.items():
        monkeypatch.setenv(name, value)
    script = 'echo "$KEY$HEADER$SHORT$KEPT $FR_TOOLS_BASE_DIR $(pwd)"'
    result = run(script, api_keys=["${KEY}", "${SHORT}"], tools_base_dir="base")
    assert result.text == f"yes {tmp_path}/base {tmp_path}"


@pytest.mark.parametrize("caller", ["kid", ""])
def test_the_caller_is_named_and_never_inherited(run, monkeypatch, caller):
    monkeypatch.setenv("FR_CALLER", "parent")
    assert run('echo "<$FR_CALLER>"', caller=caller).text == f"<{caller}>"


def test_a_timeout_kills_the_whole_group(run):
    result = run("sleep 60 & echo $!; wait", limit_s=0.5)
    assert "Timed out after 0.5 s" in result.value["error"] and result.in_doubt
    wait_until(lambda: not is_running(result.value["output"]))


TIDY = "trap 'echo bye; rmdir lock$$; exit' TERM; mkdir lock$$; sleep 60"
STUBBORN = "trap '' TERM; echo $$; sleep 60"


def test_a_timeout_lets_a_trap_tidy_up_and_then_kills(run, tmp_path):
    assert run(f"{TIDY} & touch began; wait", limit_s=0.5).in_doubt
    assert (tmp_path / "began").exists() and not list(tmp_path.glob("lock*"))
    pid = run(STUBBORN, limit_s=0.5).value["output"]
    wait_until(lambda: not is_running(pid))


def queued(tool, limit_s=60, **arguments):
    with tool.queue:
        return tool.run(arguments, limit_s, "")


def test_a_stop_cuts_every_call_short_and_runs_no_more(box):
    box.tool("tidy", TIDY)
    box.tool("stubborn", "trap '' TERM; exec >&- 2>&-; touch pid$$; sleep 60")
    shared = processes.Processes()
    tools = catalog(box.home, processes=shared).tools()
    with ThreadPoolExecutor(7) as pool:
        running = [pool.submit(queued, tools[name]) for name in ["tidy", "stubborn"] * 3]
        running.append(pool.submit(queued, tools["sleep"], seconds=60))
        wait_until(lambda: len([*box.home.glob("lock*"), *box.home.glob("pid*")]) == 6)
        shared.close()
    for result in (call.result() for call in running):
        assert result.in_doubt and result.value["error"] == "Cut short because frouter is stopping."
    assert not list(box.home.glob("lock*"))
    wait_until(lambda: not any(is_running(file.name[3:]) for file in box.home.glob("pid*")))
    assert queued(tools["tidy"]) == Result.failure("Not run because frouter is stopping.")


def test_a_dead_devices_tools_leave_slots_for_others_also_across_a_reload(box, monkeypatch):
    monkeypatch.setattr(processes, "MAX_QUEUE_S", 0.05)
    release, _ = gated(box, "on"), gated(box, "off")
    box.tool("clock", "echo noon")
    shared = processes.Processes()
    old, new = (catalog(box.home, processes=shared).tools() for _ in range(2))
    with ThreadPoolExecutor(12) as pool:
        try:
            for name, slots, total in (("on", 8, 8), ("off", 4, 12)):
                for _ in range(slots):
                    pool.submit(queued, old[name])
                wait_until(lambda total=total: len(box.runs) == total)
                refusal = queued(new[name])
                assert "Not run" in refusal.text and not refusal.ok and not refusal.in_doubt
            assert len(box.runs) == 12 and queued(new["clock"]).text == "noon"
        finally:
            release()
    assert queued(new["on"]).ok


def test_a_box_without_room_for_a_process_says_so_and_recovers(box, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    box.tool("clock", "echo noon")
    clock = catalog(box.home).tools()["clock"]
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", refuse)
        assert all("limit of processes" in queued(clock).text for _ in range(processes.MAX_RUNNING + 1))
    assert queued(clock).text == "noon"


@pytest.mark.parametrize("shell", ["sh", "busybox"])
def test_the_manuals_background_job(tmp_path, monkeypatch, shell):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    for folder in ("scripts", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/sh").symlink_to(program)
    slow_tar = f'until [ -e go ]; do sleep 0.05; done; exec {shutil.which("tar")} "$@"'
    (tmp_path / "bin/slow_tar").write_text(slow_tar)
    example = re.search(r"### Long jobs.*?```sh\n(.*?)```", (ROOT / "docs/tools.md").read_text(), re.S)[1]
    example = example.replace("/bin/sh", f"{tmp_path}/bin/sh").replace(" tar ", " sh bin/slow_tar ")
    subprocess.run(["sh", "-ec", example], cwd=tmp_path, check=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    backup, status, _ = catalog(tmp_path).tools().values()
    try:
        assert queued(status).text == "has never run"
        assert queued(backup).ok and queued(status).text == "is running"
        assert queued(backup).value == {"error": "A backup is already running."}
    finally:
        (tmp_path / "go").touch()
    wait_until(lambda: not list(tmp_path.glob("*.lock")))
    assert queued(status).text == "is done" and (tmp_path / "backup.tar.gz").stat().st_size


def test_a_script_that_cannot_be_killed_does_not_hold_the_reply(run, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_S", 0.05)
    monkeypatch.setattr(os, "killpg", lambda *_: None)
    pid = int(run("echo $$; exec sleep 60", limit_s=0.5).value["output"])
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_background_child_does_not_hold_the_reply_and_lives_on(run):
    result = run("sleep 60 & echo $!")
    assert result.ok and is_running(result.value)
    os.kill(result.value, signal.SIGKILL)


def test_output_is_capped_and_marked(run):
    result = run("head -c 5000000 /dev/zero | tr '\\0' x; head -c 5000000 /dev/zero >&2")
    assert (result.ok, result.text) == (True, "x" * MAX_OUTPUT_BYTES + CUT_MARK)


def test_refusals_and_timeouts_go_back_to_the_model(box, routing):
    box.tool("lamp", "sleep 60", parameters=LAMP, timeout_s=0.2)
    (box.home / "scripts/hidden.sh").write_text(f"echo hidden >> {box.home}/runs")
    routing.script(calls("hidden"), calls("lamp"), calls("lamp", on=True), done())
    assert text_of(box.start(max_tool_rounds=4).chat("lamp on")) == "From upstream."
    undeclared, invalid, slow = (m["content"] for m in routing.requests[-1].messages if m["role"] == "tool")
    assert "no tool named hidden" in undeclared and "Not run" in invalid and "Timed out after 0.2 s" in slow
    assert box.runs == ['lamp {"on":true}']


@pytest.mark.parametrize(("error", "ok"), [('"jammed"', False), ("null", True)])
def test_an_error_counts_in_output_that_was_cut(run, error, ok):
    assert run(f"""printf '{{"error": {error}, "log": "%0{MAX_OUTPUT_BYTES}d"}}' 0""").ok is ok
