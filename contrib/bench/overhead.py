"""What frouter costs beside a bare relay, against scripted (simulated) models. Linux only."""

import argparse
import itertools
import shutil
import subprocess
import time
from functools import partial
from statistics import mean, median

import checkout  # noqa: F401
import features
import scripted
import workloads
from harness import FROUTERD, ROUTE, text_of
from lab import RELAY, Lab, until_ready
from measuring import Job, children_cpu_s, compare
from report import Report

EVENTS = 500
TOOLS, EXAMPLES = 10, 1000
BARE, UNTAUGHT, TAUGHT = "relay", "frouter, no examples", "frouter, taught"
BAREST = "relay, no routing call"


class Contest(Lab):
    """frouter and the relay, each with the same ten tools."""

    def __init__(self, quick):
        super().__init__()
        self.rounds, self.batch_s, self.idle_s = (1, 0.01, 0) if quick else (9, 0.1, 6)
        self.launches = 1 if quick else 8
        self.upstream.default = scripted.talks(EVENTS)
        tools = workloads.tools(TOOLS)
        unspoken = [tool | {"phrases": []} for tool in tools]  # Phrases would count as examples.
        self.boxes = {name: self.box(unspoken) for name in (BARE, BAREST, UNTAUGHT)}
        self.boxes[TAUGHT] = self.box(tools)
        self.boxes[TAUGHT].examples(*workloads.examples(TOOLS, EXAMPLES))
        for name, box in self.boxes.items():
            box.configure(second_opinion=None, **{"routing": None} if name == BAREST else {})

    def launch(self, name, wait=True):
        box, is_relay = self.boxes[name], name in (BARE, BAREST)
        box.stop()
        box.launch(False, RELAY if is_relay else FROUTERD)
        return until_ready(box) if wait and not is_relay else box


def forward(box, request):
    """An error is quick, so it must never be timed as an answer."""
    answer = box.chat(**request)
    assert answer.headers.get(ROUTE, "upstream") == "upstream" and text_of(answer) == "word " * EVENTS


def cpu(contest, report):
    small, streamed = workloads.small(), workloads.small() | {"stream": True}
    cases = {
        "1 kB": (small, 0),
        "270 kB": (workloads.agent_history(), 0),
        f"{EVENTS} events, all at once": (streamed, 0),
        f"{EVENTS} events, 0.2 ms apart": (streamed, 0.0002),  # A real model's come one by one.
    }
    costs = {case: [] for case in cases}
    for _ in range(contest.launches):  # Two processes of the same program can differ by a tenth.
        boxes = {name: contest.launch(name) for name in contest.boxes}
        for case, (request, pause_s) in cases.items():
            contest.upstream.default = scripted.talks(EVENTS, pause_s)
            jobs = {name: Job(partial(forward, box, request), box.cpu_s) for name, box in boxes.items()}
            costs[case].append(compare(jobs, contest.rounds, contest.batch_s))
    rows = {case: {name: mean(c[name].cpu_ms for c in costs[case]) for name in boxes} for case in cases}
    contest.upstream.default = scripted.talks(EVENTS)
    calls = {}
    for name, box in boxes.items():
        before = contest.routing.count
        forward(box, small)
        calls[name] = contest.routing.count - before
    assert calls[TAUGHT] == 0, "the matcher did not decide"
    table = [{"Request": case, **row} for case, row in [*rows.items(), ("(Routing calls)", calls)]]
    report.table("CPU for a forwarded request", "In ms.", table)
    for name, limit in (TAUGHT, 1.0), (UNTAUGHT, 1.2):
        ratios = {case: row[name] / row[BARE] for case, row in rows.items()}
        report.target(f"CPU to the relay's: {name}", limit, "x", ratios)


def memory(contest, report):
    shutil.rmtree(contest.boxes[TAUGHT].home / "state", ignore_errors=True)  # Learning counts too.
    boxes = {name: contest.launch(name) for name in (BARE, UNTAUGHT, TAUGHT)}
    bodies = [workloads.small(), workloads.agent_history()] * contest.rounds
    for pause_s in 0, contest.idle_s:  # What a daemon does when idle counts too.
        time.sleep(pause_s)
        for box, body, stream in itertools.product(boxes.values(), bodies, (False, True)):
            forward(box, body | {"stream": stream})
    peaks = {name: box.peak_mb() for name, box in boxes.items()}
    report.table("Peak memory", "In MB, after requests of 1 kB and 270 kB, streamed and not.", [peaks])
    for name, limit in (TAUGHT, 10), (UNTAUGHT, 5):
        report.target("Peak memory above the relay's", limit, " MB", {name: peaks[name] - peaks[BARE]})


def start(contest, report):
    times = {name: [] for name in (BARE, UNTAUGHT, TAUGHT)}
    contest.launch(TAUGHT)  # So that it has learnt.
    for name in list(times) * contest.rounds:
        contest.boxes[name].stop()
        started = time.perf_counter()
        forward(contest.launch(name, wait=False), workloads.small())
        times[name].append((time.perf_counter() - started) * 1000)
    row = {name: median(own) for name, own in times.items()}
    report.table("Start", "In ms, from launching the process to the end of a forwarded answer.", [row])
    report.target(
        "Start, to the relay's", 2, "x", {name: row[name] / row[BARE] for name in (UNTAUGHT, TAUGHT)}
    )


def learned(contest, report):
    box, said = contest.launch(TAUGHT), features.messages("learned", is_long=False)
    script = box.home / "scripts" / f"{workloads.tools(2)[1]['name']}.sh"

    def command():
        assert box.chat(next(said)).headers[ROUTE] == "learned"

    def alone():
        subprocess.run(["/bin/sh", script], input=b"{}\n", capture_output=True, check=True)

    jobs = {
        "A learned command": Job(command, box.cpu_s),
        "Its script alone": Job(alone, children_cpu_s),
        "GET /health": Job(partial(box.get, "/health"), box.cpu_s),
    }
    waits = {name: cost.wall_ms for name, cost in compare(jobs, contest.rounds, contest.batch_s).items()}
    report.table("A learned command", "The caller's wait in ms, with the client's own time.", [waits])
    beyond = waits["A learned command"] - waits["Its script alone"]
    report.target("A learned command, beyond its script", 3, " ms", {TAUGHT: beyond})


def main():
    sections = {"cpu": cpu, "memory": memory, "start": start, "learned": learned}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(names := [*sections, "features"]), default=names)
    parser.add_argument("--quick", action="store_true", help="only show that each row works")
    options = parser.parse_args()
    report = Report()
    print("# frouter's overhead, against scripted (simulated) models")
    if options.quick:
        print("\n**A quick run: its figures are too rough to quote.**")
    with Contest(options.quick) as contest:
        for name in filter(options.only.__contains__, sections):
            sections[name](contest, report)
    if "features" in options.only:
        features.features(options.quick, report)
    report.finish()


if __name__ == "__main__":
    main()
