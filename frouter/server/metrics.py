"""Counts of requests, for /metrics."""

import threading
from collections import defaultdict

from frouter.state.logs import RequestRecord

_BUCKETS_S = ("0.01", "0.1", "0.5", "1.0", "2.5", "5.0", "10.0", "30.0", "+Inf")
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
        self._samples = defaultdict[str, float](int, frouter_routing_calls_total=0)

    def count(self, record: RequestRecord) -> None:
        """Routes and tool names need no escaping."""
        samples, seconds, route = self._samples, record.ms / 1000, f'route="{record.route}"'
        with self._lock:
            samples[f'frouter_requests_total{{{route},status="{record.status}"}}'] += 1
            for bound in _BUCKETS_S:
                samples[f'frouter_request_seconds_bucket{{{route},le="{bound}"}}'] += seconds <= float(bound)
            samples[f"frouter_request_seconds_sum{{{route}}}"] += seconds
            samples[f"frouter_request_seconds_count{{{route}}}"] += 1
            samples["frouter_routing_calls_total"] += record.model_calls
            for tool in record.tools:
                samples[f'frouter_tool_runs_total{{tool="{tool}"}}'] += 1
            for tool in record.failed:
                samples[f'frouter_tool_failures_total{{tool="{tool}"}}'] += 1

    def render(self) -> str:
        """Prometheus text format."""
        with self._lock:
            samples = [f"{name} {round(value, 6)}" for name, value in self._samples.items()]
        lines = []
        for name, kind, meaning in _FAMILIES:
            lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
            lines += [sample for sample in samples if sample.startswith(name)]
        return "\n".join(lines) + "\n"
