"""The benchmark's sections in which frouter stands beside the other proxies."""

import statistics
import time
from functools import partial

import workloads
from lab import FROUTER, RELAY, expect, forwarding
from scripted import talk
from servers import MB
from workloads import CHINESE, EVENTS

CPU_TARGET = 1.4
FLAT_MB = 2
_START_BUDGET_S = 4


def _columns(label, figures):
    return {f"{name} {label}": figure for name, figure in figures.items()}


def _against_relay(costs):
    return {
        **_columns("CPU", {name: cost.cpu_ms for name, cost in costs.items()}),
        "CPU ratio": costs[FROUTER].cpu_ms / costs[RELAY].cpu_ms,
        **_columns("wall", {name: cost.wall_ms for name, cost in costs.items()}),
    }


def forward(lab, report):
    bodies = {
        "1 kB": workloads.small,
        "270 kB history": workloads.agent_history,
        "270 kB history in Chinese": partial(workloads.agent_history, sentence=CHINESE),
        "1 MB text": partial(workloads.long_text, size=MB),
        "10 MB text": workloads.long_text,
        "10 MB image": workloads.image,
    }
    rows = {}

    def measure(case, body, proxies=lab.proxies):
        jobs = {name: forwarding(server, body) for name, server in proxies.items()}
        costs = _against_relay(lab.compare(jobs))
        rows[case] = {"Request": case, **costs, "frouter's routing calls": lab.routing_calls(jobs[FROUTER])}

    for case, make in bodies.items():
        measure(case, make(stream=False))
        measure(f"{case}, streamed", make(stream=True))
    # Events that arrive together can be passed on together. A real model's come one by one.
    measure("1 kB, streamed, events 0.2 ms apart", workloads.small(True, talk(EVENTS, pause_us=200)))
    with lab.start(FROUTER, routing="no-logprobs") as without:
        measure("1 kB, routing server without logprobs", workloads.small(), lab.proxies | {FROUTER: without})

    note = f"One client, 5 tools. A stream has {EVENTS} events. The ratio is frouter's to the relay's."
    report.table("Forwarded requests", note, list(rows.values()))
    ratios = {case: row["CPU ratio"] for case, row in rows.items()}
    report.target("CPU per forwarded request, to the relay's", CPU_TARGET, "x", ratios)
    growth = {
        f"1 MB to 10 MB text{way}": rows[f"10 MB text{way}"]["frouter CPU"]
        / rows[f"1 MB text{way}"]["frouter CPU"]
        for way in ("", ", streamed")
    }
    report.target("CPU for ten times the request size", 10, "x", growth)


def clients(lab, report):
    jobs = {name: forwarding(server, workloads.small()) for name, server in lab.proxies.items()}
    rows = []
    for count in (1, 16, 64):
        costs = lab.compare(jobs, count, longer=3 if count > 1 else 1)
        slow = _columns("p99", {name: cost.slow_ms for name, cost in costs.items()})
        rates = _columns("per s", {name: cost.per_second for name, cost in costs.items()})
        rows.append({"Clients": count, **_against_relay(costs), **slow, **rates})
    report.table("Clients at once", "1 kB, forwarded. The clients and the models share the cores.", rows)


def tools(lab, report):
    rows = {}
    for count in (5, 50, 500):
        with lab.start(FROUTER, count) as ours, lab.start(RELAY, count) as bare:
            jobs = {FROUTER: forwarding(ours, workloads.small()), RELAY: forwarding(bare, workloads.small())}
            rows[count] = {"Tools": count, **_against_relay(lab.compare(jobs))}
    report.table("Tools", "1 kB, forwarded. Nearly every tool has a phrase.", list(rows.values()))
    growth = {f"{n} to {10 * n}": rows[10 * n]["frouter CPU"] / rows[n]["frouter CPU"] for n in (5, 50)}
    report.target("CPU for ten times the tools", 10, "x", growth)


def start(lab, report):
    times = {name: [] for name in lab.contenders}
    for _ in range(1 if lab.quick else 9):
        for name, own in times.items():
            if sum(own) < _START_BUDGET_S:
                with lab.start(name) as server, server.client() as client:
                    expect(client.chat(workloads.small()))
                    own.append(time.perf_counter() - server.started)
    medians = {name: statistics.median(own) * 1000 for name, own in times.items()}
    ratio = medians[FROUTER] / medians[RELAY]
    note = "From launching the process to the end of a forwarded answer."
    report.table("Start to first answer", note, [{**_columns("wall", medians), "Ratio": ratio}])
    report.target("Start to first answer, to the relay's", 1.5, "x", {"5 tools": ratio})


def memory(lab, report):
    def peaks(bodies, characters=4 * EVENTS, names=lab.contenders):
        """Each contender's peak, and how far that is above where it stood. Fresh, since peaks only rise."""
        peak, growth = (dict.fromkeys(lab.contenders, "not run") for _ in range(2))
        for name in names:
            with lab.start(name) as server, server.client() as client:
                for stream in (False, True):
                    expect(client.chat(workloads.small(stream)))
                before = server.rss_mb()
                for body in bodies:
                    expect(client.chat(body), characters=characters)
                peak[name] = server.peak_mb()
                growth[name] = peak[name] - before
        return {**_columns("peak", peak), **_columns("growth", growth)}

    ordinary = [
        make(stream) for make in (workloads.small, workloads.agent_history) for stream in (False, True)
    ]
    large = {"10 MB text": workloads.long_text(), "10 MB image": workloads.image()}
    large["10 MB text with an escaped emoji"] = workloads.escaped_text()
    usual, streamed = "1 kB and 270 kB, streamed and not", "100 MB stream"
    rows = {
        usual: peaks(ordinary * (1 if lab.quick else 10)),
        # LiteLLM takes minutes over this one.
        streamed: peaks([workloads.small(True, talk(5000, 20_000))], 100 * MB, [FROUTER, RELAY]),
        **{case: peaks([body]) for case, body in large.items()},
    }
    note = "Peak resident MB (VmHWM) of a fresh process, and its growth since two small requests. One client."
    report.table("Memory", note, [{"Requests": case, **row} for case, row in rows.items()])
    above = rows[usual]["frouter peak"] - rows[usual]["relay peak"]
    report.target("Peak memory on ordinary requests, above the relay's", 5, " MB", {usual: above})
    report.target(
        "Memory growth in a stream (flat)", FLAT_MB, " MB", {streamed: rows[streamed]["frouter growth"]}
    )
    multiples = {case: rows[case]["frouter growth"] * MB / len(body) for case, body in large.items()}
    report.target("Memory growth for a 10 MB request, to its size", 4, "x", multiples)
