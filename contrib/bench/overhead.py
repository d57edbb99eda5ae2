"""What frouter costs beside a bare relay, against scripted (simulated) models. Linux only."""

import argparse
import time
from functools import partial
from statistics import median

import checkout  # noqa: F401
import scripted
import workloads
from harness import FROUTERD, ROUTE, text_of
from lab import RELAY, Lab, until_ready
from measuring import Job, compare
from report import Report

EVENTS = 500
TOOLS, EXAMPLES = 10, 1000
BARE, UNTAUGHT = "relay", "no examples"


class Contest(Lab):
    """frouter and the relay, each with the same ten tools and both models."""

    def __init__(self, quick):
        super().__init__()
        self.rounds, self.batch_s = (1, 0.01) if quick else (9, 0.1)
        self.upstream.default = scripted.talks(EVENTS)
        tools = workloads.tools(TOOLS)
        plain = [{key: tool[key] for key in ("name", "description", "parameters")} for tool in tools]
        self.boxes = {BARE: self.box(plain), UNTAUGHT: self.box(plain)}
        for box in self.boxes.values():
            box.configure()

    def launch(self, name):
        self.boxes[name].stop()
        return self.boxes[name].launch(wait_for_model=False, command=RELAY if name == BARE else FROUTERD)

    def ready(self, name):
        return self.launch(name) if name == BARE else until_ready(self.launch(name))


def forward(box, request):
    """An error is quick, so it must never be timed as an answer."""
    answer = box.chat(**request)
    assert answer.headers.get(ROUTE, "upstream") == "upstream" and text_of(answer) == "word " * EVENTS


def cpu(contest, report):
    boxes, rows = {name: contest.ready(name) for name in contest.boxes}, {}
    small, streamed = workloads.small(), workloads.small() | {"stream": True}
    cases = {
        "1 kB": (small, 0),
        "270 kB": (workloads.agent_history(), 0),
        f"{EVENTS} events, all at once": (streamed, 0),
        f"{EVENTS} events, 0.2 ms apart": (streamed, 0.0002),  # A real model's come one by one.
    }
    for case, (request, pause_s) in cases.items():
        contest.upstream.default = scripted.talks(EVENTS, pause_s)
        jobs = {name: Job(partial(forward, box, request), box.cpu_s) for name, box in boxes.items()}
        costs = compare(jobs, contest.rounds, contest.batch_s)
        rows[case] = {name: cost.cpu_ms for name, cost in costs.items()}
    contest.upstream.default = scripted.talks(EVENTS)
    report.table("CPU for a forwarded request", "In ms.", [{"Request": c, **row} for c, row in rows.items()])
    ratios = {case: row[UNTAUGHT] / row[BARE] for case, row in rows.items()}
    report.target(f"CPU to the relay's, {UNTAUGHT}", 1.2, "x", ratios)


def memory(contest, report):
    peaks, bodies = {}, [workloads.small(), workloads.agent_history()]
    for name in contest.boxes:
        box = contest.ready(name)
        for body in bodies * contest.rounds:
            for stream in False, True:
                forward(box, body | {"stream": stream})
        peaks[name] = box.peak_mb()
    report.table("Peak memory", "In MB, after requests of 1 kB and 270 kB, streamed and not.", [peaks])
    report.target("Peak memory above the relay's", 5, " MB", {UNTAUGHT: peaks[UNTAUGHT] - peaks[BARE]})


def start(contest, report):
    times = {name: [] for name in contest.boxes}
    for name in list(times) * contest.rounds:
        contest.boxes[name].stop()
        started = time.perf_counter()
        forward(contest.launch(name), workloads.small())
        times[name].append((time.perf_counter() - started) * 1000)
    row = {name: median(own) for name, own in times.items()}
    report.table("Start", "In ms, from launching the process to the end of a forwarded answer.", [row])
    report.target("Start, to the relay's", 2, "x", {UNTAUGHT: row[UNTAUGHT] / row[BARE]})


def main():
    sections = {"cpu": cpu, "memory": memory, "start": start}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--quick", action="store_true", help="only show that each row works")
    options = parser.parse_args()
    report = Report()
    print("# frouter's overhead, against scripted (simulated) models")
    if options.quick:
        print("\n**A quick run: its figures are too rough to quote.**")
    with Contest(options.quick) as contest:
        for name in options.only:
            sections[name](contest, report)
    report.finish()


if __name__ == "__main__":
    main()
