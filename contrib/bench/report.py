"""Markdown tables, and the targets that the sections' figures are held to."""

import os
import platform
import re
import time
from pathlib import Path

import requests


class Report:
    def __init__(self):
        self._targets = []
        self._started, self._load = time.monotonic(), os.getloadavg()[0]

    def table(self, title, note, rows):
        """`rows` are dicts of the same columns."""
        lines = [rows[0], ["---"] * len(rows[0]), *(map(_cell, row.values()) for row in rows)]
        print(
            f"\n## {title}\n\n{note}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True
        )

    def target(self, measure, limit, unit, figures):
        """`figures` are by case, and the worst of them decides."""
        case = max(figures, key=figures.get)
        missed = sum(figure > limit for figure in figures.values())
        self._targets.append(
            {
                "Measure": measure,
                "At most": f"{limit}{unit}",
                "Measured": f"{figures[case]:.2f}{unit}",
                "Worst case": case,
                "Result": f"MISSED in {missed} of {len(figures)}" if missed else "met",
            }
        )

    def finish(self):
        if self._targets:
            self.table("Targets", "From this run, against scripted (simulated) models.", self._targets)
        print(f"\nHardware: {hardware()}")
        print(f"The run took {time.monotonic() - self._started:.0f} s, from a load of {self._load:.2f}.")


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory_gb:.0f} GiB; Linux {platform.release()}, Python {platform.python_version()}, "
        f"requests {requests.__version__}."
    )


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"
    return str(value)
