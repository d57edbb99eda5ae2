"""The benchmark's sections on what only frouter does."""

import itertools
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import checkout  # noqa: F401
import requests
import servers
import workloads
from client import chat_body
from lab import FROUTER, expect, forwarding
from measuring import Job

from frouter import create_executor
from frouter.state.sessions import MAX_SESSIONS

SAME_COST = 1.1  # "Nothing", with room for the noise between two processes.


def _children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _running(command, home, stdin=b""):
    options = {"input": stdin, "env": servers.environment(home), "capture_output": True, "check": True}
    return Job(lambda _: subprocess.run(command, **options), _children_cpu_s)


def routes(lab, report):
    server, serials = lab.proxies[FROUTER], itertools.count()
    script = _running(["/bin/sh", server.home / "scripts" / "note.sh"], server.home, b'{"id":"a"}\n')

    def saying(said, route, stream):
        def act(client):
            expect(client.chat(chat_body(said.format(next(serials)), stream)), route)

        return Job(act, server.cpu_s, server.client)

    with server.client() as client:
        client.chat(chat_body("please record this"))
    cases = {
        "phrase": ("note a{}", "phrase"),
        "memory": ("please record this", "memory"),
        "function": ("please record a{}", "function"),
        "function with a reply template": ("please note a{}", "function"),
    }
    rows, beyond, calls = [], {}, {}
    for (name, (said, route)), stream in itertools.product(cases.items(), (False, True)):
        case, job = name + ", streamed" * stream, saying(said, route, stream)
        ours, alone = lab.compare({FROUTER: job, "script": script}).values()
        row = {"Route": case, "CPU": ours.cpu_ms, "Wall": ours.wall_ms, "Script alone": alone.wall_ms}
        row |= {"Beyond the script": ours.wall_ms - alone.wall_ms, "Routing calls": lab.routing_calls(job)}
        rows.append(row)
        if route != "function":
            beyond[case], calls[case] = row["Beyond the script"], row["Routing calls"]
    note = "A one-line shell script, also run directly. Routing calls include the guard's one-token probe."
    report.table("Local routes", note, rows)
    report.target("Phrase or remembered route, beyond the script", 3, " ms", beyond)
    report.target("Phrase or remembered route, routing calls", 0, "", calls)


def sessions(lab, report):
    command, question = chat_body("note a"), workloads.small()

    def fill(server, count):
        """Both get the same commands, so that only the sessions differ, and not the history or the log."""
        with server.client() as client:
            for number in range(many):
                expect(client.chat(command, f"session{number % count}"), "phrase")

    def command_then_question(client):
        expect(client.chat(command, "active"), "phrase")
        expect(client.chat(question, "active"))

    many = 100 if lab.quick else 10_000
    with lab.start(FROUTER) as quiet, lab.start(FROUTER) as busy:
        proxies = {10: quiet, many: busy}
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, proxies.values(), proxies))
        cases = {
            "question": {n: forwarding(server, question, "active") for n, server in proxies.items()},
            "command and question": {
                n: Job(command_then_question, s.cpu_s, s.client) for n, s in proxies.items()
            },
        }
        costs = {case: lab.compare(jobs, longer=4) for case, jobs in cases.items()}
        rows = [
            {
                "Sessions": f"{count:,}",
                "On disk": len(os.listdir(server.home / "state" / "sessions")),
                **{f"CPU for a {case}": by_count[count].cpu_ms for case, by_count in costs.items()},
                "Resident MB": server.rss_mb(),
            }
            for count, server in proxies.items()
        ]
    note = f"One more session, after {many:,} commands in that many. The latest {MAX_SESSIONS:,} are kept."
    report.table("Sessions", note, rows)
    ratios = {case: by_count[many].cpu_ms / by_count[10].cpu_ms for case, by_count in costs.items()}
    report.target(f"CPU with {many:,} sessions, to that with 10", SAME_COST, "x", ratios)


def cli(lab, report):
    home = lab.home()
    config = ["--config", servers.write_config(home, lab.models)]
    commands = {
        f"frouterd {line}": [*servers.FROUTERD, *line.split(), *config]
        for line in ("ask note a", "explain note a", "explain please record a", "check --offline")
    }
    commands["python -c 'import requests'"] = [sys.executable, "-c", "import requests"]
    costs = lab.compare({name: _running(command, home) for name, command in commands.items()})
    rows = [
        {"Command": f"`{name}`", "CPU": cost.cpu_ms, "Wall": cost.wall_ms} for name, cost in costs.items()
    ]
    note = '"note a" is a phrase, and "please record a" needs the model. The last row is for scale.'
    report.table("Command line", note, rows)


def library(lab, report):
    url, specs, task = lab.models.url("routing"), workloads.specs(workloads.tools()), "please record a"
    executor = create_executor(
        base_url=url, model="small", tools=specs, execute_tool_call=lambda *_: {"ok": True}
    )
    session = lab.enter_context(requests.Session())
    session.trust_env = False  # Or its cost would depend on the size of the caller's environment.

    def by_hand():
        messages = [{"role": "user", "content": task}]
        while True:
            body = {"model": "small", "messages": messages, "tools": specs}
            message = session.post(f"{url}/chat/completions", json=body, timeout=60).json()["choices"][0][
                "message"
            ]
            messages.append(message)
            if not message.get("tool_calls"):
                return
            for call in message["tool_calls"]:
                json.loads(call["function"]["arguments"])
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"ok": True})}
                )

    jobs = {
        "create_executor": Job(lambda _: executor.execute(task)),
        "a requests loop written by hand": Job(lambda _: by_hand()),
    }
    rows = []
    for name, cost in lab.compare(jobs).items():
        turns = lab.routing_calls(jobs[name])
        rows.append({"Loop": name, "Turns": turns, "CPU": cost.cpu_ms / turns, "Wall": cost.wall_ms / turns})
    report.table("Library", "Per turn, in a task of one call and an answer, with 5 tools.", rows)
