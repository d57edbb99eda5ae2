"""MCP servers behind the daemon and the commands. test_mcp.py has the protocol."""

import json
import sys
from pathlib import Path

import pytest
from fake_model import calls, done
from harness import FROUTERD, ROOT, ROUTE, text_of, wait_until
from scenes import answer_on, send

pytest.importorskip("mcp")

ECHO = {"phrases": ["repeat {text...}"], "reply": "You said {result}.", "description": "Repeats."}
MUTE = {"command": "sh", "args": ["-c", "echo $$ >> pids; exec sleep 600"], "tools": "*"}
DEAD = {"command": "sh", "args": ["-c", "echo no database >&2; exit 1"], "tools": "*"}


def fixture_server(*tools, **settings):
    arguments = [str(ROOT / "tests/mcp_server.py"), "stdio", "stateless"]
    return {"command": sys.executable, "args": arguments, "tools": tools, **settings}


def rogue_server(fault, **settings):
    return {
        "command": sys.executable,
        "args": [str(ROOT / "tests/mcp_rogue.py"), fault],
        "tools": "*",
        **settings,
    }


def start(box, tools, servers, **settings):
    box.start(mcp_servers=servers, builtin_tools={"enabled": False}, **settings)
    wait_until(lambda: box.get("/health").json()["tools_loaded"] == tools, 60)


def words_in(path):
    return path.read_text().split() if path.exists() else []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_servers_tools_are_treated_like_scripts(box, routing):
    """One server for all of these, since it takes seconds to start."""
    box.tool("fx__echo", None, **ECHO)
    box.tool("fx__about", None, phrases=["about"], reply="{result.environment}")
    box.tool("fx__picture", None, phrases=["picture"], reply="{result}")
    box.tool("fx__slow", None, phrases=["slow"], confirm=False, timeout_s=0.2)
    box.environment |= {"UPSTREAM_KEY": "upstream-secret", "COLOUR": "blue"}
    start(box, 4, {"fx": fixture_server("echo", "about", "picture", "slow", env={"ROOM": "hall"})})

    assert text_of(box.chat("repeat Good Day")) == "You said Good Day."
    environment = json.loads(text_of(box.chat("about")))
    assert [environment.get(name) for name in ("COLOUR", "ROOM", "UPSTREAM_KEY")] == ["blue", "hall", None]

    assert text_of(box.chat("picture", "s")) == "Shall I run fx picture?"
    assert "picture" not in words_in(box.home / "events")
    assert "[image: image/png]" in text_of(box.chat("yes", "s"))

    timed_out = box.chat("slow")
    assert timed_out.headers[ROUTE] == "phrase" and "fx slow failed" in " ".join(text_of(timed_out).split())
    assert box.request_lines(5)[-1]["failed"] == "fx__slow"
    assert routing.requests == []

    routing.script(calls("fx__echo", text=["a"]), calls("fx__echo", text="a"), "TASK_COMPLETE")
    assert text_of(box.chat("say a")) == "You said a."
    assert "is not of type string" in routing.requests[1].messages[-1]["content"]
    offered = {tool["function"]["name"]: tool["function"] for tool in routing.requests[0].body["tools"]}
    assert offered["fx__echo"].keys() == {"name", "description", "parameters"}
    assert offered["fx__echo"]["description"] == "Repeats."

    routing.script(calls("fx__echo", text="b"), "TASK_COMPLETE")
    assert [box.chat("say b").headers[ROUTE] for _ in range(2)] == ["function", "memory"]
    assert words_in(box.home / "events").count("echo") == 4


def test_a_mute_or_dead_server_delays_neither_the_start_nor_other_tools(box, routing):
    box.tool("clock", phrases=["time"], reply="Noon.")
    start(box, 2, {"mute": MUTE, "dead": DEAD, "good": rogue_server("none", confirm=False)})
    routing.script(calls("good__act"), done())
    assert [text_of(box.chat(said)) for said in ("time", "act")] == ["Noon.", "Done."]
    wait_until(lambda: "no database" in box.log)
    assert "'mute'" not in box.log  # It is still being waited for.


def test_a_command_starts_no_server_for_a_scripts_phrase_or_an_offline_check(box):
    box.tool("clock", phrases=["time"], reply="Noon.")
    box.configure(mcp_servers={"mute": MUTE})
    assert box.cli("ask", "time").stdout == "Noon.\n"
    assert box.cli("check", "--offline").returncode == 0
    assert not (box.home / "pids").exists()


def test_reload_term_and_the_end_of_a_command_end_child_servers(box):
    def children():
        return [pid for pid in words_in(box.home / "pids") if is_running(pid)]

    box.tool("fx__act", None, phrases=["act"], reply="Acted.", confirm=False)
    start(box, 1, {"fx": rogue_server("stubborn")})
    first = children()
    box.reload()
    wait_until(lambda: len(children()) == len(first) == 2 and not set(first) & set(children()))
    assert box.stop() == 0
    wait_until(lambda: not children())

    box.configure(mcp_servers={"fx": rogue_server("orphaning")})
    assert box.cli("explain", "act").stdout.startswith("route: phrase")
    assert len(words_in(box.home / "pids")) == 6
    wait_until(lambda: not children())


def test_the_client_is_imported_only_with_a_server(box):
    box.configure()
    box.launch(command=[sys.executable, "-X", "importtime", *FROUTERD[1:]]).chat("hello")
    assert "frouter.tools.catalog" in box.stderr and "mcp" not in box.stderr.replace(str(box.home), "")


def test_check_lists_what_each_server_offers(box):
    box.tool("fx__echo", None, **ECHO)
    box.configure(routing=None, upstream=None, mcp_servers={"fx": fixture_server("echo", "fail")})
    checked = box.cli("check")
    assert checked.returncode == 0, checked.stdout
    assert "tools: 3 tools with 1 phrase," in checked.stdout
    assert "MCP server fx: 2 of 12 tools chosen (*), about " in checked.stdout
    lines = {line.strip().partition(":")[0]: line for line in checked.stdout.splitlines()}
    asks = ["confirmation" in lines[tool] for tool in ("* echo as fx__echo", "bad.mark as fx__bad_mark")]
    assert asks == [False, True]


@pytest.mark.parametrize(
    ("server", "line", "expected"),
    [
        (DEAD, {"name": "fx__act"}, [("FAILED", "no database")]),
        (
            rogue_server("noisy", tools=["act", "dance"]),
            {"name": "fx__atc"},
            [("FAILED", "offers no dance"), ("warning", "'shapeless'"), ("FAILED", "no chosen MCP tool")],
        ),
        (
            rogue_server("none"),
            {"name": "fx__act", "phrases": ["act {now}"]},
            [("FAILED", "not a parameter")],
        ),
    ],
)
def test_check_names_what_is_wrong(box, server, line, expected):
    box.tool(script=None, **line)
    box.configure(routing=None, upstream=None, mcp_servers={"fx": server})
    checked = box.cli("check", "--json")
    found = json.loads(checked.stdout)["checks"]
    assert checked.returncode == 1
    assert [f["level"] for f in found].count("FAILED") == [level for level, _ in expected].count("FAILED")
    for level, words in expected:
        assert any(f["level"] == level and words in f["message"] for f in found), found


@pytest.mark.parametrize("reloads", [False, True])
def test_a_call_in_flight_at_a_stop_is_answered_and_logged(box, reloads):
    box.tool("fx__slow", None, phrases=["slow"], confirm=False)
    start(box, 1, {"fx": fixture_server("slow")})
    asked = send(box, "slow")
    wait_until(lambda: "slow" in words_in(box.home / "events"))
    if reloads:
        box.reload()
    assert box.stop() == 0
    assert "Cut short because frouter is stopping" in answer_on(asked)
    assert [(line["tools"], line["status"]) for line in box.request_lines(1)] == [("fx__slow", "200")]
