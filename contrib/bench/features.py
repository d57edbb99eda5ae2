"""Each way that a message can be answered, through each interface, on few tools and on many."""

import itertools
import json
import time
from functools import partial

import checkout  # noqa: F401
import scripted
import workloads
from harness import ROUTE, text_of
from lab import Lab, until_ready
from measuring import Job, children_cpu_s, compare

from frouter import create_executor

SIZES = ((10, 1000), (300, 30_000))  # Tools and examples.
LONG = 2000  # Characters.

_ROUNDS, _BATCH_S = 3, 0.05


def messages(route, is_long):
    """Without end, and each time a new one, but for a remembered route."""
    for number in itertools.repeat(99_999) if route == "memory" else itertools.count(100_000):
        yield workloads.message(route, number, LONG if is_long else 0)


def interfaces(box):
    """Each sends a message and returns the route that answered it."""

    def over_http(send, stream, said):
        answer = send(said, stream=stream)
        assert text_of(answer)
        return answer.headers[ROUTE]

    def on_the_command_line(said):
        done = box.cli("ask", said, "--json", timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["route"]

    return {
        "Chat": Job(partial(over_http, box.chat, False), box.cpu_s),
        "Chat, streamed": Job(partial(over_http, box.chat, True), box.cpu_s),
        "Responses": Job(partial(over_http, box.respond, False), box.cpu_s),
        "Responses, streamed": Job(partial(over_http, box.respond, True), box.cpu_s),
        "Command line": Job(on_the_command_line, children_cpu_s),
    }


def library(lab, tools):
    """It has the routing model's loop and no other proposer. Its tools are functions, not scripts."""
    settings = {"base_url": lab.routing.url, "model": "small", "tools": workloads.specs(tools)}
    executor = create_executor(**settings, execute_tool_call=lambda *_: {"result": "ok"})
    return Job(lambda said: "function" if executor.execute(said).tool_calls else None, time.thread_time)


def row(route, is_long, ways, pace):
    """A short message must take the route that it was made for. A long one shows where it went."""
    said, taken = messages(route, is_long), set()
    if route == "memory":
        ways["Chat"].act(next(said))
    jobs = {
        name: Job(lambda way=way: taken.add(way.act(next(said))), way.cpu_s) for name, way in ways.items()
    }
    cells = {name: f"{cpu:,.1f} / {wall:,.1f}" for name, (cpu, wall) in compare(jobs, *pace).items()}
    assert is_long or taken == {route}, f"{next(said)!r} was answered by {taken} and not by {route}"
    return {
        "Meant for": route,
        "Message": "long" if is_long else "short",
        "Answered by": ", ".join(sorted(taken)),
        **cells,
        "Library": cells.get("Library", "-"),
    }


def until_learnt(box, title):
    box.stop()
    started = time.perf_counter()
    until_ready(box.launch(wait_for_model=False))
    return {
        f"{title}, s": time.perf_counter() - started,
        f"{title}, CPU s": box.cpu_s(),
        f"{title}, peak MB": box.peak_mb(),
    }


def of_size(tool_count, example_count, pace):
    with Lab() as lab:
        model, talks = scripted.obedient(workloads.calls_for), scripted.talks(10)
        lab.routing.default = model
        lab.upstream.default = lambda wire: model if scripted.is_second_opinion(wire.seen) else talks
        box = lab.box(tools := workloads.tools(tool_count))
        box.examples(*workloads.examples(tool_count, example_count))
        box.configure(second_opinion=None)
        learning = until_learnt(box, "Learning") | until_learnt(box, "Restart")
        rows = []
        for route in ("upstream", "phrase", "learned", "memory", "function", "second-opinion"):
            if route == "second-opinion":  # It comes last, since the matcher learns from it.
                box.configure(second_opinion=None, routing=None)
                until_ready(box.restart())
            ways = interfaces(box) | ({"Library": library(lab, tools)} if route == "function" else {})
            rows += [row(route, is_long, ways, pace) for is_long in (False, True)]
        return rows, learning


def features(quick, report):
    learnings = []
    for tools, examples in [(3, 300)] if quick else SIZES:
        rows, learning = of_size(tools, examples, (1, 0) if quick else (_ROUNDS, _BATCH_S))
        note = (
            "frouter's CPU / the caller's wait, in ms. The wait holds the script, the models and the client. "
            f"A long message has {LONG:,} characters."
        )
        report.table(f"Features, with {tools} tools and {examples:,} examples", note, rows)
        learnings.append({"Tools": tools, "Examples": f"{examples:,}", **learning})
    report.table("Learning", "From launching the process until it is ready.", learnings)
