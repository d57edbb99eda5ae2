import json
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from frouter.config import McpServer
from frouter.config.userfiles import ConfigError
from frouter.text import CUT_MARK
from frouter.tools.mcp import http, servers, session, translation
from frouter.tools.mcp.servers import Host, McpServers
from frouter.tools.tool import MAX_OUTPUT_BYTES, NAME_PATTERN, Result

pytest.importorskip("mcp")

SERVER = str(Path(__file__).with_name("mcp_server.py"))
ROGUE = str(Path(__file__).with_name("mcp_rogue.py"))
TOKEN = {"Authorization": "Bearer let-me-in"}
PATIENCE_S = 30


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def python(*args, tools=None, **settings):
    return McpServer(tools=tools, command=sys.executable, args=args, **settings)


class Rig(ExitStack):
    """A client and its servers, in a folder of their own."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        self.warnings = []
        self.changes = []
        self.stopping = threading.Event()
        self.listener = self.enter_context(socket.socket())
        self.listener.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/mcp"

    def serve_http(self, era, style="events"):
        """The port stays ours between two servers, so no other test can take it."""
        self.listener.listen()
        descriptor = self.listener.fileno()
        command = [sys.executable, SERVER, "http", era, str(descriptor), style]
        self.process = self.enter_context(subprocess.Popen(command, cwd=self.home, pass_fds=[descriptor]))
        self.callback(self.process.kill)

    def start(self, wait=PATIENCE_S, **settings):
        host = Host(
            folder=self.home,
            stopping=self.stopping,
            environment={"PATH": "/usr/bin:/bin", "SHARED": "all", "ROOM": "hall"},
            on_change=lambda: self.changes.append(self.names()),
            warn=self.warnings.append,
        )
        self.servers = McpServers(settings, host)
        self.enter_context(closing(self.servers)).start()
        self.servers.wait(wait)
        return self.offer

    def start_real(self, transport, era, style="events"):
        self.transport, self.era = transport, era
        if transport == "stdio":
            self.start(box=python(SERVER, "stdio", era, env={"ROOM": "kitchen"}))
        else:
            self.serve_http(era, style)
            self.start(box=McpServer(tools=None, url=self.url, headers=TOKEN))
        assert self.offer.problem is None

    @property
    def offer(self):
        return self.servers.offers()[0]

    def names(self):
        return [tool.name for tool in self.servers.tools()]

    def call(self, name, seconds=PATIENCE_S, **arguments):
        return self.offer.offered[name].run(arguments, seconds, "")

    def seen(self, event):
        return (self.home / "events").read_text().split().count(event)


@pytest.fixture(scope="module", autouse=True)
def short_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(servers, "LIST_PAUSE_S", 0.02)
        patch.setattr(servers, "FIRST_RETRY_S", 0.02)
        patch.setattr(session, "PROBE_TIMEOUT_S", PATIENCE_S)
        yield


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture(
    scope="module",
    params=["stdio-stateless", "stdio-handshake", "http-stateless", "http-handshake", "http-handshake-json"],
)
def real(request, tmp_path_factory):
    """Shared between tests, because the official package is slow to import."""
    with Rig(tmp_path_factory.mktemp("mcp")) as rig:
        rig.start_real(*request.param.split("-"))
        rig.streams = not request.param.endswith("json")
        yield rig


def test_every_page_is_listed_in_a_stable_order(real):
    assert {"box__echo", "box__meet", "box__slow"} <= set(real.names())
    assert real.names() == sorted(real.names()) == real.changes[-1]
    echo = real.offer.offered["echo"]
    assert (echo.description, echo.origin) == ("The echo tool", "MCP server 'box'")
    assert echo.parameters["properties"]["text"]["type"] == "string"


def test_the_newest_shared_revision_is_spoken(real):
    assert (
        real.call("about").value["version"]
        == {"stateless": "2026-07-28", "handshake": "2025-11-25"}[real.era]
    )


def test_only_tools_marked_harmless_skip_confirmation(real):
    assert [tool.name for tool in real.servers.tools() if not tool.confirm] == ["box__about", "box__echo"]


def test_a_bad_header_mark_matters_only_where_headers_are_sent(real):
    mirrored = (real.transport, real.era) == ("http", "stateless")
    assert ("box__bad_mark" not in real.names()) == mirrored
    assert ["bad.mark" in warning for warning in real.warnings] == [True] * mirrored


def test_text_survives_the_trip(real):
    for text in ("plain", "Grüße, 世界\u2028", " two\r\nlines ", "=?base64?x?=", ""):
        assert real.call("echo", text=text) == Result(text)


def test_long_output_is_cut_between_characters(real):
    assert real.call("echo", text="世", times=50_000).text == "世" * (MAX_OUTPUT_BYTES // 3) + CUT_MARK


def test_an_image_becomes_a_placeholder(real):
    assert real.call("picture").text == "Look:\n[image: image/png]"


def test_errors_are_failures_without_doubt(real):
    assert real.call("fail") == Result.failure("the lamp is unplugged")
    assert real.call("reject") == Result.failure("MCP server 'box': no such room (error -32602)")


def test_a_call_that_takes_a_ping_or_a_second_round_completes(real):
    assert real.call("resume") == Result("done")
    assert not real.streams or real.call("ping") == Result("done")


def test_a_slow_call_is_cancelled_and_not_repeated(real):
    pid = real.call("about").value["pid"]
    result = real.call("slow", seconds=1)
    assert result.in_doubt and "no answer within 1 s" in result.text
    eventually(lambda: real.seen("cancelled"))
    assert real.call("about").value["pid"] == pid
    assert real.seen("slow") == 1


def test_concurrent_calls_overlap_in_one_server(real):
    texts = [f"caller {number}" for number in range(8)]
    with ThreadPoolExecutor(len(texts)) as pool:
        assert list(pool.map(lambda text: real.call("meet", of=len(texts), text=text).text, texts)) == texts


def test_an_announced_change_is_listed(real):
    real.call("grow")
    eventually(lambda: "box__grown" in real.changes[-1])
    assert len(real.changes) == 2


@pytest.mark.parametrize("way", ["stdio-stateless", "http-handshake"])
def test_a_crash_is_reported_and_the_server_comes_back(rig, way):
    rig.start_real(*way.split("-"))
    listed, pid = rig.names(), rig.call("about").value["pid"]
    assert rig.call("crash").in_doubt
    assert rig.names() == listed
    if rig.transport == "http":
        rig.serve_http(rig.era)
    about = eventually(lambda: (result := rig.call("about")).ok and result.value)
    assert about["pid"] != pid
    assert rig.seen("crash") == len(rig.changes) == 1
    rig.servers.close()
    assert rig.seen("DELETE") if rig.transport == "http" else not running(about["pid"])


def test_a_forgotten_session_is_renewed_within_the_call(rig, monkeypatch):
    monkeypatch.setattr(servers, "LIST_PAUSE_S", 600)  # Or the supervisor would notice first.
    rig.start_real("http", "handshake")
    rig.process.kill()
    rig.process.wait()
    rig.serve_http("handshake")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: rig.call("echo", text=text).text, "abcd")) == list("abcd")
    assert rig.seen("echo") == 4


def test_a_restarted_server_that_answers_400_gets_a_new_handshake(rig, monkeypatch):
    monkeypatch.setattr(servers, "LIST_PAUSE_S", 600)
    rig.start_real("http", "handshake", "400")
    rig.process.kill()
    rig.process.wait()
    rig.serve_http("handshake", "400")
    assert rig.call("echo", text="a") == Result("a")
    assert rig.seen("echo") == 1 and rig.seen("400")


@pytest.mark.parametrize("way", ["stdio-stateless", "http-handshake"])
def test_a_stop_cuts_a_call_short(rig, way):
    rig.start_real(*way.split("-"))
    (rig.home / "events").touch()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(rig.call, "slow")
        eventually(lambda: rig.seen("slow"))
        rig.stopping.set()
    assert call.result() == Result.failure("Cut short because frouter is stopping.", in_doubt=True)
    assert rig.call("slow") == Result.failure("Not run because frouter is stopping.")


def test_without_threads_the_reason_is_given_and_the_server_comes_later(rig, monkeypatch):
    start, spare = threading.Thread.start, [0]

    def start_if_spare(thread):
        if not spare[0]:
            raise RuntimeError("can't start new thread")
        spare[0] -= 1
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_if_spare)
    with pytest.raises(ConfigError, match="'box'.*limit of processes and threads"):
        rig.start(box=python(ROGUE, "none"))
    spare[0] = 1
    assert "limit of processes and threads" in rig.start(box=python(ROGUE, "none")).problem
    spare[0] = 100
    eventually(rig.names)
    assert rig.call("act") == Result("done")


def test_a_slow_starter_gets_only_the_given_environment(rig, monkeypatch):
    monkeypatch.setenv("DAEMON_KEY", "secret")
    monkeypatch.setattr(session, "PROBE_TIMEOUT_S", 0.3)
    script = f'sleep 0.4; exec "{sys.executable}" "{SERVER}" stdio stateless'
    rig.start(box=McpServer(tools=None, command="sh", args=("-c", script), env={"ROOM": "kitchen"}))
    about = eventually(lambda: rig.names()) and rig.call("about").value
    assert (about["version"], about["folder"]) == ("2026-07-28", str(rig.home.resolve()))
    assert about["environment"].items() >= {"SHARED": "all", "ROOM": "kitchen"}.items()
    assert "DAEMON_KEY" not in about["environment"]


def test_http_problems_come_with_a_remedy(rig):
    assert re.search('refused.*"url"', rig.start(box=McpServer(tools=None, url=rig.url)).problem)
    rig.serve_http("stateless")
    eventually(lambda: re.search('401.*"headers"', rig.offer.problem))
    assert "redirect" in rig.start(box=McpServer(tools=None, url=rig.url + "/", headers=TOKEN)).problem
    assert "404" in rig.start(box=McpServer(tools=None, url=rig.url + "x", headers=TOKEN)).problem


def test_selection_and_the_confirm_setting(rig):
    offer = rig.start(
        z=python(ROGUE, "none", tools=("act", "absent"), confirm=False),
        unused=python(ROGUE, "none", tools=()),
        a=python(ROGUE, "none", confirm=True),
    )
    assert (offer.selected, offer.missing) == (("act",), ("absent",))
    assert [(tool.name, tool.confirm) for tool in rig.servers.tools()] == [
        ("z__act", False),
        ("a__act", True),
    ]
    assert ["absent" in warning for warning in rig.warnings] == [True]


@pytest.mark.parametrize("fault", ["fragile", "silent", "noisy"])
def test_odd_servers_are_usable(rig, fault, monkeypatch):
    monkeypatch.setattr(session, "PROBE_TIMEOUT_S", 0.2)
    assert rig.start(box=python(ROGUE, fault)).selected == ("act",)
    assert rig.call("act") == Result("done")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        (McpServer(tools=None, command="./absent"), 'could not be started.*"command"'),
        (python("-c", "import sys; sys.exit('no token')"), "status 1.*no token"),
        (python(ROGUE, "futuristic"), "2099-01-01"),
        (python(ROGUE, "endless"), "100 pages"),
    ],
)
def test_unusable_servers_say_why(rig, settings, problem):
    assert re.search(problem, rig.start(box=settings).problem)
    assert rig.names() == rig.changes == []


def test_a_dead_server_keeps_its_tools_and_is_retried_quietly(rig):
    script = f'echo try >> events; test -e broken && exit 1; exec "{sys.executable}" "{ROGUE}" flooding'
    rig.start(box=McpServer(tools=None, command="sh", args=("-c", script)))
    (rig.home / "broken").touch()
    flooded = rig.call("act")
    assert flooded.in_doubt and "a line of over" in flooded.text
    eventually(lambda: rig.seen("try") > 5)
    result = rig.call("act")
    assert "is not available" in result.text and not result.ok and not result.in_doubt
    assert rig.names() == ["box__act"] and len(rig.warnings) == 1


def test_a_mute_server_delays_no_other(rig):
    rig.start(wait=0, box=python(ROGUE, "none"), mute=McpServer(tools=None, command="sleep", args=("60",)))
    eventually(rig.names)
    assert rig.call("act").ok
    assert "not answered yet" in rig.servers.offers()[1].problem


def test_a_server_that_stops_reading_holds_nobody_and_is_replaced(rig, monkeypatch):
    rig.start(box=python(ROGUE, "deaf"))
    monkeypatch.setattr(servers, "LIST_TIMEOUT_S", 1.5)
    assert rig.call("act", seconds=0.3, text="x" * 1_000_000).in_doubt
    never_sent = rig.call("act", seconds=0.1)
    assert not never_sent.ok and not never_sent.in_doubt
    eventually(lambda: rig.warnings and rig.offer.problem is None)


def test_an_exit_is_noticed_while_a_child_holds_the_pipes(rig):
    rig.start(box=python(ROGUE, "orphaning"))
    orphan = (rig.home / "pids").read_text().split()[1]
    assert "status 4" in rig.call("act").text
    eventually(lambda: not running(orphan))


def test_close_ends_stubborn_process_groups_side_by_side(rig):
    rig.start(**{f"box{number}": python(ROGUE, "stubborn") for number in range(8)})
    pids = (rig.home / "pids").read_text().split()
    began = time.monotonic()
    rig.servers.close()
    assert time.monotonic() - began < 4
    eventually(lambda: not any(map(running, pids)))
    assert len(pids) == 16 and not rig.call("act").ok and not rig.warnings


def test_names_are_valid_distinct_and_independent_of_order():
    configured = ["a", "a_", "a__b", "a b", "a_b", "", "世", "s" * 70, "s" * 71]
    tools = ["c", "_c", "b__c", "x.y", "x_y", "x y", "t" * 128, "t" * 127, "世"]
    prefixes = translation.prefixes(configured)
    exposed = [name for prefix in prefixes.values() for name in translation.exposed(prefix, tools).values()]
    assert len(set(exposed)) == len(configured) * len(tools)
    assert all(re.fullmatch(NAME_PATTERN, name) for name in exposed)
    assert (prefixes, translation.exposed("a", tools)) == (
        translation.prefixes(configured[::-1]),
        translation.exposed("a", tools[::-1]),
    )
    assert (prefixes["a_b"], translation.exposed("a", tools)["x_y"]) == ("a_b", "a__x_y")


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({}, ""),
        ({"structuredContent": [1]}, "[1]"),
        ({"content": [{"type": "text", "text": "hi"}], "structuredContent": {"result": "hi"}}, "hi"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "hi"}}]}, "hi"),
        ({"content": [{"type": "resource_link", "uri": "a:b"}]}, "[resource_link: a:b]"),
    ],
)
def test_results_become_text(result, text):
    assert translation.read_result(result) == Result(text)


@pytest.mark.parametrize(("error", "ok"), [("the fan is unreachable", False), (None, True), ("", True)])
def test_a_result_that_holds_an_error_is_a_failure(error, ok):
    body = {"log": "x" * MAX_OUTPUT_BYTES, "success": ok, "error": error}
    as_text = {"content": [{"type": "text", "text": json.dumps(body)}]}
    for result in (as_text, {"structuredContent": body}, {**as_text, "structuredContent": {"result": body}}):
        read = translation.read_result(result)
        assert (read.ok, read.in_doubt) == (ok, False)


def test_a_long_error_stays_json_within_the_cap():
    result = translation.read_result({"isError": True, "content": [{"type": "text", "text": "\0" * 100_000}]})
    assert len(result.text) < MAX_OUTPUT_BYTES and result.value["error"].endswith(CUT_MARK)


def marked(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def test_marked_arguments_become_headers():
    inner = {"properties": {"on": marked("On", "boolean")}}
    marks = http.marks_in({"properties": {"n": marked("N", "integer"), "inner": inner, "unset": marked("U")}})
    headers = http.call_headers({"name": "é", "arguments": {"n": 2, "inner": {"on": False}}}, marks)
    assert headers == {"Mcp-Name": "=?base64?w6k=?=", "Mcp-Param-n": "2", "Mcp-Param-on": "false"}


@pytest.mark.parametrize(
    "properties",
    [
        {"a": marked("")},
        {"a": marked("X\r\nY")},
        {"a": marked("X"), "b": marked("x")},
        {"a": {"items": marked("X")}},
        {"a": {"anyOf": [{"properties": {"b": marked("X")}}]}},
    ],
)
def test_forbidden_marks_are_rejected(properties):
    with pytest.raises(ValueError):
        http.marks_in({"properties": properties})
