"""Timing jobs against each other.

They take turns in short batches, so that a slow moment of the machine hits them all, and each figure
is the median over the rounds.
"""

import resource
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

_AFTERMATH_S = 0.005  # A proxy logs after it has answered, and that is its cost too.


class Job(NamedTuple):
    act: Callable
    cpu_s: Callable
    """The clock of whoever does the work."""


class Cost(NamedTuple):
    cpu_ms: float
    wall_ms: float


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(jobs, rounds, batch_s):
    """A `Cost` for each job, by name."""
    batches = {name: [] for name in jobs}
    for job in jobs.values():
        job.act()  # To warm up.
    for number in range(rounds):
        for name in list(jobs)[:: -1 if number % 2 else 1]:
            batches[name].append(_batch(jobs[name], batch_s))
    return {name: Cost(*map(median, zip(*costs, strict=True))) for name, costs in batches.items()}


def _batch(job, seconds):
    time.sleep(_AFTERMATH_S)
    cpu_s, started, times = job.cpu_s(), time.perf_counter(), []
    while not times or time.perf_counter() < started + seconds:
        before = time.perf_counter()
        job.act()
        times.append(time.perf_counter() - before)
    time.sleep(_AFTERMATH_S)
    return Cost((job.cpu_s() - cpu_s) * 1000 / len(times), median(times) * 1000)
