"""frouterd stats"""

import argparse
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from frouter.cli.home import load_folders
from frouter.cli.output import counted, show, show_json
from frouter.state.logs import LOG_NAME, RequestRecord, read_records
from frouter.text import Json

_BAR_WIDTH = 12
_TOP = 10


def run(options: argparse.Namespace) -> int:
    logs_dir = load_folders(options).logs_dir
    summary = summarise(read_records(logs_dir))
    if options.json:
        show_json(summary)
    else:
        show(_as_text(summary) if summary["requests"] else f"No requests in {logs_dir / LOG_NAME} yet.")
    return 0


def summarise(records: Iterable[RequestRecord]) -> Json:
    times = defaultdict[str, list[float]](list)
    tools, failures, errors = Counter[str](), Counter[str](), Counter[str]()
    answered_here = 0
    for record in records:
        times[record.route].append(record.ms)
        tools.update(record.tools)
        failures.update(record.failed)
        answered_here += record.route != "upstream" and record.status == 200
        if record.status != 200:
            errors[f"{record.status} {record.why}"] += 1
    requests = sum(map(len, times.values()))
    busiest_first = sorted(times, key=lambda route: -len(times[route]))
    return {
        "requests": requests,
        "answered_locally": answered_here,
        "local_share": answered_here / requests if requests else 0,
        "routes": {route: _row(sorted(times[route])) for route in busiest_first},
        "tools": dict(tools.most_common(_TOP)),
        "tool_failures": dict(failures.most_common(_TOP)),
        "errors": dict(errors.most_common(_TOP)),
    }


def _row(ms: Sequence[float]) -> Json:
    return {"count": len(ms), "p50_ms": percentile(ms, 50), "p95_ms": percentile(ms, 95)}


def percentile(ordered: Sequence[float], percent: int) -> float:
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def _as_text(summary: Json) -> str:
    most = max(row["count"] for row in summary["routes"].values())
    lines = [f"{counted(summary['requests'], 'request')}, {summary['local_share']:.0%} answered locally", ""]
    lines.append(f"{'route':14}{'p50 ms':>8}{'p95 ms':>8}{'count':>8}")
    for route, row in summary["routes"].items():
        bar = "#" * math.ceil(_BAR_WIDTH * row["count"] / most)
        lines.append(f"{route:14}{row['p50_ms']:8.0f}{row['p95_ms']:8.0f}{row['count']:8} {bar}")
    for title, key in (("Top tools", "tools"), ("Tool failures", "tool_failures"), ("Errors", "errors")):
        if summary[key]:
            lines += ["", title, *(f"{count:8} {name}" for name, count in summary[key].items())]
    return "\n".join(lines)
