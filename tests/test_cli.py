"""The commands, as a user runs them. test_eval.py has `eval`."""

import json
import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from fake_model import calls, done, error
from harness import FROUTERD, LAMP, ROOT, ROUTE, wait_until

from frouter import __version__, config
from frouter.cli import main, make_parser
from frouter.cli.stats import summarise
from frouter.state.logs import RequestRecord
from frouter.tools.declarations import Declaration

LAMP_ON = calls("lamp", on=True)
WEATHER = calls("get_weather", city="Paris")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In this process, which is quicker, for the commands that start nothing."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


class Screen:
    def __init__(self, descriptor):
        self.descriptor, self.text, self.answered = descriptor, "", 0

    def read(self):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0] and (data := os.read(self.descriptor, 4096)):
                self.text += data.decode()
        return self.text

    def answer(self, question, keys):
        wait_until(lambda: question in self.read()[self.answered :])
        self.answered = len(self.text)
        os.write(self.descriptor, keys.encode())

    def status(self):
        wait_until(lambda: (self.read(), self.process.poll())[1] is not None)
        self.read()
        return self.process.returncode


@contextmanager
def on_a_terminal(box, *arguments, **streams):
    ours, theirs = pty.openpty()
    screen = Screen(ours)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | streams
    command = [*FROUTERD, *arguments, "--config", box.config_file]
    with subprocess.Popen(command, env=box.environment, start_new_session=True, **streams) as screen.process:
        try:
            yield screen
        finally:
            screen.process.kill()
            os.close(ours)
            os.close(theirs)


def parsers():
    (commands,) = make_parser()._subparsers._group_actions
    return commands.choices


def findings(box, *flags):
    checked = box.cli("check", "--json", *flags)
    report = json.loads(checked.stdout)
    assert report["ok"] == (checked.returncode == 0)
    return checked.returncode, "\n".join(" ".join(finding.values()) for finding in report["checks"])


def test_version_help_and_wrong_usage(run):
    assert run("--version") == (0, f"frouterd {__version__}\n")
    for name in parsers():
        assert name in run("--help")[1]
        status, text = run(name, "--help")
        assert status == 0 and "--config" in text
    assert [run(*wrong)[0] for wrong in (["dance"], ["ask"], ["forget", "it"])] == [2, 2, 2]


def test_the_manual_has_every_command_and_flag():
    page = (ROOT / "docs/commands.md").read_text()
    general, *sections = page.split("\n## ")
    described = {section.split()[0]: section for section in sections}
    for name, parser in parsers().items():
        assert f"$ frouterd {name}" in described[name]
        for action in [*parser._actions, *make_parser()._actions]:
            for flag in filter(lambda flag: flag != "-h", action.option_strings):
                assert f"`{flag}" in general + described[name]


def test_commands_that_need_no_model_do_not_load_the_http_client(box):
    program = "import sys; from frouter.cli import main; "
    program += "print([main([name]) for name in ('init', 'stats', 'forget')], 'requests' in sys.modules)"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT, env=box.environment, stdin=subprocess.DEVNULL, text=True
    )
    assert printed.endswith("[0, 0, 0] False\n")


def test_the_daemon_does_without_the_large_modules_that_it_can_spare():
    program = "import sys, requests; spare = {'dataclasses', 'difflib'} - sys.modules.keys(); "
    program += "import frouter.cli.serve, frouter.tools.mcp.servers; print(spare & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize("command", [[], ["check"], ["ask", "hi"], ["explain", "hi"], ["stats"], ["forget"]])
def test_a_missing_or_broken_config_has_its_own_status(run, tmp_path, command):
    path = tmp_path / "my config.json"
    status, text = run("--config", path, *command)
    assert status == 78 and f"`frouterd init --config '{path}'`" in text
    path.write_text("{")
    status, text = run(*command, "--config", path)
    assert status == 78 and f"{path} line 1" in text and text.count("\n") == 1


def test_init_writes_the_flags_privately_and_never_overwrites(run, tmp_path, monkeypatch):
    flags = "--listen-host 0.0.0.0 --listen-port 9 --routing-url ${URL} --routing-model small"
    flags += " --upstream-url http://127.0.0.1:9/v1 --upstream-model big --upstream-key ${KEY}"
    assert run("init", *flags.split())[0] == 0
    path = tmp_path / ".function-router/config.json"
    monkeypatch.setenv("KEY", "a-secret")
    monkeypatch.setenv("URL", "http://127.0.0.1:8/v1")
    loaded, written = config.load(path), path.read_text()
    assert (loaded.listen_host, loaded.listen_port) == ("0.0.0.0", 9)
    assert (loaded.routing.base_url, loaded.upstream.api_key) == ("http://127.0.0.1:8/v1", "a-secret")
    assert path.stat().st_mode & 0o077 == 0 and '"_routing"' not in written
    assert (run("init")[0], path.read_text()) == (1, written)

    path.unlink()
    (path.parent / "functions.jsonl").write_text("mine")
    status, text = run("init")
    assert (
        status == 0 and text.startswith(f"wrote {path}\nNext: frouterd check\n") and "frouterd teach" in text
    )
    assert (path.parent / "functions.jsonl").read_text() == "mine"


def test_a_folder_stands_for_its_config(run, tmp_path):
    assert run("init", "--config", f"{tmp_path}/new/")[0] == 0
    assert os.listdir(tmp_path) == ["new"] and (tmp_path / "new/config.json").is_file()
    assert run("stats", "--config", tmp_path / "new")[0] == 0


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--listen-port 99999", "--listen-port"),
        ("--routing-url localhost --routing-model small", "--routing-url"),
        ("--upstream-key a-secret", "--upstream-model"),
    ],
)
def test_init_names_a_wrong_flag_and_writes_nothing(run, tmp_path, flags, named):
    status, text = run("init", *flags.split())
    assert (status, named in text, os.listdir(tmp_path)) == (2, True, [])


def test_init_asks_again_after_a_slip_and_hides_keys(box):
    with on_a_terminal(box, "init") as screen:
        screen.answer("Base URL", "localhost\n")
        screen.answer("Base URL", "http://127.0.0.1:9/v1\n")
        screen.answer("Model name", "small\n")
        screen.answer("API key", "“a-secret”\n")
        screen.answer("API key", "a-secret\n")
        screen.answer("Base URL", "\n")
        screen.answer("LAN", "y\n")
        assert screen.status() == 0
    loaded = config.load(box.config_file)
    assert (loaded.routing.api_key, loaded.upstream, loaded.listen_host) == ("a-secret", None, "0.0.0.0")
    assert "small" in screen.text and "a-secret" not in screen.text


def test_init_writes_nothing_when_the_input_ends(box):
    with on_a_terminal(box, "init") as screen:
        screen.answer("Base URL", "\x04")
        assert screen.status() == 1
    assert "nothing was written" in screen.text and not box.config_file.exists()


def test_check_passes_a_good_set_up_and_leaves_no_trace(box, routing):
    box.configure()
    routing.logprobs, routing.default = True, WEATHER
    checked = box.cli("check")
    subjects = re.findall(r"^ok +(\w+):", checked.stdout, re.MULTILINE)
    assert (checked.returncode, subjects) == (0, ["config", "tools", "routing", "guard", "upstream"])
    assert sorted(os.listdir(box.home)) == ["config.json", "functions.jsonl", "scripts"]


@pytest.mark.parametrize(
    ("routed", "answered", "expected"),
    [
        (
            WEATHER,
            error(401, "upstream-secret?"),
            ["warning guard by words alone", "[redacted]?; check api_key"],
        ),
        ("It is sunny.", error(404), ["made no tool call", "usually ends in /v1"]),
        (lambda wire: setattr(wire, "close_connection", True), error(400), ["is running", "extra_body"]),
    ],
)
def test_check_gives_a_remedy_for_each_model(box, routing, upstream, routed, answered, expected):
    box.configure()
    routing.default, upstream.default = routed, answered
    status, text = findings(box)
    assert status == 1 and all(words in text for words in expected), text


def test_check_leaves_an_upstream_alone_that_is_never_used(box, upstream):
    box.configure(routing=None, fr_completion_check={"always_true": True})
    (box.home / "functions.jsonl").unlink()
    status, text = findings(box)
    assert (status, upstream.requests) == (0, [])
    assert "functions.jsonl does not exist" in text


def test_an_offline_check_finds_every_bad_script_and_calls_no_model(box, routing, upstream):
    scripts = {
        "crlf": (b"#!/bin/sh\r\n", "CRLF"),
        "direct": (b"#!/no/such/shell\n", "needs /no/such/shell"),
        "indirect": (b"#!/usr/bin/env no-such-shell\n", "needs no-such-shell"),
        "no_env": (b"#!/no/env sh\n", "needs /no/env"),
        "binary": (b"\x7fELF\0", "chmod"),
        "absent": (None, "has no script"),
    }
    for name, (content, _) in scripts.items():
        box.tool(name, None)
        if content:
            (box.home / f"scripts/{name}.sh").write_bytes(content)
    box.configure(logs_dir="config.json/logs")
    status, text = findings(box, "--offline")
    assert (status, routing.requests, routing.warm_ups, upstream.requests) == (1, [], [], [])
    assert all(re.search(f"FAILED {name} .*{words}", text) for name, (_, words) in scripts.items()), text
    assert "warning logs_dir" in text
    box.tool("lamp", phrases=["lamp (on"])
    status, text = findings(box, "--offline")
    assert status == 78 and "never closes" in text


def test_ask_on_a_fresh_account_answers_and_keeps_no_session(box):
    command = [*FROUTERD, "ask", "what", "time", "is", "it"]
    asked = subprocess.run(command, env=box.environment, capture_output=True, text=True)
    assert (asked.returncode, asked.stdout[:6]) == (0, "It is ")
    assert "wrote a starter" in asked.stderr
    assert "client=cli route=phrase" in (box.home / ".function-router/logs/router.log").read_text()
    assert not (box.home / ".function-router/state/sessions").exists()


def test_ask_reports_the_calls_and_explain_sees_the_remembered_route(box, routing):
    box.configure()
    routing.script(LAMP_ON, done())
    assert json.loads(box.cli("ask", "--json", "lamp on").stdout) == {
        **{"reply": "Done.", "route": "function", "why": "complete", "error": None},
        "calls": [{"name": "lamp", "arguments": {"on": True}, "ok": True, "result": {"result": "ok"}}],
    }
    assert box.cli("explain", "lamp on").stdout.startswith("route: memory\n")
    assert (len(routing.warm_ups), len(routing.requests), len(box.runs)) == (4, 2, 1)


@pytest.mark.parametrize(
    ("encoding", "reply", "status", "stdout", "stderr"),
    [
        ("utf-8", "10\xa0km\n\x1b[2J远", 0, "10\xa0km\n\\x1b[2J远\n", ""),
        ("ascii", "远", 0, "\\u8fdc\n", ""),
        ("utf-8", error(401, "bad key"), 1, "", "bad key (HTTP 401)"),
        ("utf-8", "", 1, "", "the answer is empty"),
    ],
)
def test_ask_prints_the_upstreams_answer_safely(box, upstream, encoding, reply, status, stdout, stderr):
    box.configure(routing=None)
    box.environment["PYTHONIOENCODING"] = encoding
    upstream.script(reply)
    asked = box.cli("ask", "how far?", encoding="utf-8")
    assert (asked.returncode, asked.stdout, stderr in asked.stderr) == (status, stdout, True)


@pytest.mark.parametrize(
    ("typed", "streams", "runs"),
    [("yes\n", {}, 1), ("what?\n", {}, 0), ("y\n", {"stdout": subprocess.DEVNULL}, 1)],
)
def test_ask_confirms_on_the_terminal(box, typed, streams, runs):
    box.tool("reboot", phrases=["reboot"], reply="Rebooting.", confirm=True)
    box.configure()
    with on_a_terminal(box, "ask", "reboot", **streams) as screen:
        screen.answer("> ", typed)
        assert (screen.status(), len(box.runs), screen.text.count("Shall I run reboot?")) == (
            1 - runs,
            runs,
            1,
        )


@pytest.mark.parametrize("locale", [{}, {"LC_ALL": "C"}, {"LC_ALL": "POSIX"}])
@pytest.mark.parametrize("python", [{}, {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}])
def test_any_language_can_be_typed_and_read_in_the_c_locale(box, locale, python):
    takes_item = {"properties": {"item": {"type": "string"}}}
    script = 'printf \'{"reply": "记下了%s"}\' "$FR_ARG_ITEM"'
    box.tool("note", script, parameters=takes_item, phrases=["记下{item}"], confirm=True)
    box.configure()
    box.environment |= locale | python
    with on_a_terminal(box, "ask", "记下crème") as screen:
        screen.answer("> ", "是\n")
        assert screen.status() == 0 and "记下了crème" in screen.text, screen.text


def test_stats_counts_every_route_that_answers_on_the_box():
    routes = ("phrase", "learned", "memory", "function", "second-opinion", "upstream")
    summary = summarise(RequestRecord("cli", route, "", (), (), 0, 1, 200) for route in routes)
    assert (summary["answered_locally"], tuple(summary["routes"])) == (5, routes)


def test_a_pipe_cannot_confirm(box):
    box.tool("reboot", phrases=["reboot"], confirm=True)
    box.configure()
    asked = box.cli("ask", "reboot", stdin=None, input="yes\n")
    assert (asked.returncode, box.runs, "needs a terminal" in asked.stderr) == (1, [], True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_ask_ends_its_script(box, number):
    if signal.getsignal(number) is signal.SIG_IGN:
        pytest.skip("the shell that started the tests ignores this signal for them")
    box.tool("nap", "echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600", phrases=["nap"])
    box.configure()
    with on_a_terminal(box, "ask", "nap") as screen:
        wait_until((box.home / "pid").exists)
        screen.process.send_signal(number)
        assert screen.status() == 128 + number
    with pytest.raises(ProcessLookupError):
        os.kill(int((box.home / "pid").read_text()), 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_ask_leaves_no_files_in_another_users_home(box):
    box.tool("clock", phrases=["time"], reply="Noon.")
    box.configure(debug_logging={"enabled": True})
    os.chown(box.home, 12345, -1)
    assert box.cli("ask", "time").stdout == "Noon.\n"
    assert not {"logs", "state"} & set(os.listdir(box.home))


@pytest.mark.parametrize(
    ("said", "reply", "route", "why", "shown"),
    [
        ("lamp on", None, "phrase", "phrase", 'call:  lamp({"on":true}) - asks for confirmation'),
        ("light", calls("lamp", on="dim"), "function", "function", "is not of type boolean"),
        ("light", replace(LAMP_ON, sure=0.6), "upstream", "doubtful", "sure:  0.600"),
        ("light", error(500), "upstream", "routing-error", "frouterd check"),
    ],
)
def test_explain_says_why_and_runs_nothing(box, routing, upstream, said, reply, route, why, shown):
    box.tool("lamp", parameters=LAMP, phrases=["lamp {on}"], confirm=True)
    box.configure()
    routing.logprobs, routing.default = True, reply
    text = box.cli("explain", said).stdout
    assert text.startswith(f"route: {route}\n") and f"({why})" in text and shown in text, text
    assert (box.runs, upstream.requests, box.log) == ([], [], "")


def test_explain_tells_a_near_miss_from_a_message_that_is_never_routed(box):
    speed = {"type": "integer", "maximum": 3}
    box.tool("fan", parameters={"properties": {"speed": speed}}, phrases=["fan to {speed}"])
    box.configure(routing=None)
    assert "a phrase nearly matches" in box.cli("explain", "fan to 9").stdout


def test_explain_as_json(box, routing):
    box.configure()
    routing.script(LAMP_ON)
    report = json.loads(box.cli("explain", "--json", "light").stdout)
    assert (report["route"], report["rejected"], box.runs) == ("function", [], [])
    assert report["calls"] == [{"name": "lamp", "arguments": {"on": True}, "confirm": False, "refused": None}]


def test_stats_sums_both_logs_without_needing_the_daemons_keys(run, box):
    box.configure(api_keys=["${NOT_IN_THIS_SHELL}"], logs_dir="elsewhere")
    assert run("stats", "--config", box.home)[1].startswith("No requests in")
    quick = [RequestRecord("cli", "phrase", "phrase", ("lamp",), (), 0, ms, 200) for ms in range(1, 20)]
    failed = RequestRecord("cli", "upstream", "tool-failed", ("fan",), ("fan",), 2, 900, 502)
    (box.home / "elsewhere").mkdir()
    for name, lines in (("router.log.1", quick), ("router.log", ["warning: noise", failed])):
        (box.home / "elsewhere" / name).write_text("".join(f"2027-01-02 09:15:04 {x}\n" for x in lines))
    assert json.loads(run("stats", "--json", "--config", box.home)[1]) == {
        **{"requests": 20, "answered_locally": 19, "local_share": 0.95, "tools": {"lamp": 19, "fan": 1}},
        **{"tool_failures": {"fan": 1}, "errors": {"502 tool-failed": 1}},
        "routes": {
            "phrase": {"count": 19, "p50_ms": 10, "p95_ms": 19},
            "upstream": {"count": 1, "p50_ms": 900, "p95_ms": 900},
        },
    }
    text = " ".join(run("stats", "--config", box.home)[1].split())
    assert "95% answered locally" in text and "phrase 10 19 19 ############ upstream 900 900 1 #" in text


def test_forget_reaches_a_running_daemon(run, box, routing):
    routing.script(LAMP_ON, done())
    box.start().chat("lamp on", "a")
    assert box.chat("lamp on", "b").headers[ROUTE] == "memory"
    assert run("forget", "--config", box.home) == (0, "Forgot 1 route.\n")
    assert box.chat("lamp on", "c").headers[ROUTE] == "upstream"
    box.chat("again", "a")
    assert len(routing.requests[-1].messages) > 2
    counts = json.loads(run("forget", "all", "--json", "--config", box.home)[1])
    assert counts.items() >= {"routes": 0, "sessions": 1, "history": 2}.items()
    box.chat("again", "b")
    assert len(routing.requests[-1].messages) == 2


@pytest.mark.parametrize("command", [["add", "plug"], ["stats"]])
def test_a_path_that_cannot_be_looked_at_is_one_plain_line(run, box, command):
    box.configure(scripts_dir="x" * 300, logs_dir="x" * 300)
    status, text = run(*command, "--config", box.home)
    assert status == 1 and "too long" in text.splitlines()[-1]


def test_a_port_in_use_is_one_plain_line(run, box):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        box.configure(listen_port=taken.getsockname()[1])
        status, text = run("--config", box.home)
    assert status == 1 and "cannot listen" in text and text.count("\n") == 1


def test_the_first_tool_and_the_tools_page_can_be_followed(box):
    first_tool = re.search(r"## A first tool.*?\n## ", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    page = first_tool + (ROOT / "docs/tools.md").read_text()
    script = f'set -e; frouterd() {{ {shlex.join(FROUTERD)} "$@"; }}; frouterd init\n'
    expected = []
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page, re.DOTALL):
        lines = block.splitlines(keepends=True)
        script += block if kind == "sh" else "".join(line[2:] for line in lines if line.startswith("$ "))
        expected += [line for line in lines if kind == "console" and not line.startswith("$ ")]
    followed = subprocess.run(
        ["sh", "-c", script], env=box.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert followed.returncode == 0, followed.stderr
    assert expected and followed.stdout.replace(str(box.home), "/home/user").endswith("".join(expected))
    assert [name for name in Declaration._fields if f"`{name}`" not in page] == ["origin"]


def test_ask_is_asked_back_as_the_daemons_clients_are(box, upstream):
    box.configure(routing=None, second_opinion=None)
    box.examples(("lamp on", ("lamp", {"on": True})))
    upstream.script("On or off?", "On or off?", calls("lamp", on=False), done("It is off."))
    asked = box.cli("ask", "the lamp")
    assert (asked.returncode, asked.stdout, box.runs) == (1, "On or off?\n", [])
    with on_a_terminal(box, "ask", "the lamp") as screen:
        screen.answer("> ", "off\n")
        assert (screen.status(), box.runs) == (0, ['lamp {"on":false}'])
