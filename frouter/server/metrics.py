"""Counts of requests, for /metrics."""

import threading
from collections import Counter

from frouter.state.logs import RequestRecord

_BUCKETS_S = (0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, float("inf"))
_FAMILIES = (
    ("frouter_requests_total", "counter", "Chat requests, by route and HTTP status."),
    ("frouter_request_seconds", "histogram", "Time from a chat request to the end of its answer."),
    ("frouter_routing_calls_total", "counter", "Calls to the routing model."),
    ("frouter_tool_runs_total", "counter", "Tool calls that ran."),
    ("frouter_tool_failures_total", "counter", "Tool calls that failed or were refused."),
)


class Metrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests = Counter[tuple[str, int]]()
        self._buckets = Counter[tuple[str, float]]()
        self._seconds: dict[str, float] = {}
        self._runs = Counter[str]()
        self._failures = Counter[str]()
        self._model_calls = 0

    def count(self, record: RequestRecord) -> None:
        seconds = record.ms / 1000
        with self._lock:
            self._requests[record.route, record.status] += 1
            self._buckets[record.route, next(bound for bound in _BUCKETS_S if seconds <= bound)] += 1
            self._seconds[record.route] = self._seconds.get(record.route, 0) + seconds
            self._model_calls += record.model_calls
            if record.tools or record.failed:
                self._runs.update(record.tools)
                self._failures.update(record.failed)

    def render(self) -> str:
        """Prometheus text format. Routes and tool names need no escaping."""
        with self._lock:
            samples = (
                [
                    f'{{route="{route}",status="{status}"}} {n}'
                    for (route, status), n in self._requests.items()
                ],
                [sample for route in self._seconds for sample in self._histogram(route)],
                [f" {self._model_calls}"],
                [f'{{tool="{tool}"}} {n}' for tool, n in self._runs.items()],
                [f'{{tool="{tool}"}} {n}' for tool, n in self._failures.items()],
            )
        lines = []
        for (name, kind, meaning), family in zip(_FAMILIES, samples, strict=True):
            lines += [
                f"# HELP {name} {meaning}",
                f"# TYPE {name} {kind}",
                *(name + sample for sample in family),
            ]
        return "\n".join(lines) + "\n"

    def _histogram(self, route: str) -> list[str]:
        samples, total = [], 0
        for bound in _BUCKETS_S:
            total += self._buckets[route, bound]
            label = str(bound).replace("inf", "+Inf")
            samples.append(f'_bucket{{route="{route}",le="{label}"}} {total}')
        return [
            *samples,
            f'_sum{{route="{route}"}} {self._seconds[route]:.6f}',
            f'_count{{route="{route}"}} {total}',
        ]
