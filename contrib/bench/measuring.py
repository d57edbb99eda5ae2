"""Timing contenders against each other.

They take turns in short batches, so that a slow moment of the machine hits them all, and each figure
is the median over the rounds.
"""

import contextlib
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

_AFTERMATH_S = 0.005  # A proxy logs after it has answered, and that is its cost too.


class Job(NamedTuple):
    """One thing to time. `act` gets what `connect` opened; each client opens its own."""

    act: Callable
    cpu_s: Callable = time.process_time
    connect: Callable = contextlib.nullcontext


class Cost(NamedTuple):
    cpu_ms: float
    wall_ms: float
    slow_ms: float
    """The 99th percentile."""
    per_second: float


def compare(jobs, rounds, batch_s, clients=1):
    """A `Cost` for each job, by name."""
    batches = {name: [] for name in jobs}
    with ThreadPoolExecutor(clients) as pool:
        for number in range(rounds + 1):
            for name in list(jobs)[:: -1 if number % 2 else 1]:
                batches[name].append(_batch(jobs[name], pool, clients, batch_s if number else 0))
    # The first round only warms up.
    return {
        name: Cost(*map(statistics.median, zip(*costs[1:], strict=True))) for name, costs in batches.items()
    }


def _batch(job, pool, clients, seconds):
    def repeat(connection):
        times = []
        while not times or time.perf_counter() < started + seconds:
            before = time.perf_counter()
            job.act(connection)
            times.append((time.perf_counter() - before) * 1000)
        return times

    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(job.connect()) for _ in range(clients)]
        time.sleep(_AFTERMATH_S)
        cpu_s, started = job.cpu_s(), time.perf_counter()
        times = sorted(ms for own in pool.map(repeat, connections) for ms in own)
        elapsed = time.perf_counter() - started
        time.sleep(_AFTERMATH_S)
        cpu_ms = (job.cpu_s() - cpu_s) * 1000 / len(times)
    return Cost(cpu_ms, statistics.median(times), times[len(times) * 99 // 100], len(times) / elapsed)
