"""The models and the proxies as real processes on loopback, and what Linux says about them."""

import contextlib
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from checkout import BENCH, ROOT
from client import Client

FROUTERD = [sys.executable, str(ROOT / "frouterd.py")]
MB = 10**6

_START_LIMIT_S = 120


def environment(home):
    """The same for every contender, and without the caller's proxy settings and keys."""
    return {"HOME": str(home), **{k: os.environ[k] for k in ("PATH", "PYTHONPATH") if k in os.environ}}


def eventually(condition, seconds, pause_s=0.01):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(pause_s)
    return value


def exit_on_term():
    """Through the `with` blocks, so that no server is left running."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A process that listens. Leaving its `with` block kills it."""

    def __init__(self, command, port, home, key=None, **variables):
        self.port, self.home, self._key = port, home, key
        with open(home / "output", "ab") as output:
            self.started = time.perf_counter()
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=home,
                env=environment(home) | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.pid = self.process.pid

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.kill)
            eventually(lambda: self.process.poll() is not None or self._listens(), _START_LIMIT_S, 0.002)
            if self.process.poll() is not None:
                raise SystemExit(f"{self.process.args} did not start:\n{self.output}")
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        client = Client(self.port, self._key)
        client.connect()
        return contextlib.closing(client)

    @property
    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def cpu_s(self):
        """The clock of clock_getcpuclockid(3): exact, with threads that have ended, without children."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def rss_mb(self):
        return self._status("VmRSS") * 1024 / MB

    def peak_mb(self):
        return self._status("VmHWM") * 1024 / MB

    def threads(self):
        return self._status("Threads")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def children(self):
        """With zombies, and with orphans, which are known by working in its home."""
        count = 0
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                parent = int((entry / "stat").read_text(errors="replace").rpartition(")")[2].split()[1])
                if int(entry.name) != self.pid:
                    count += parent == self.pid or (entry / "cwd").readlink().is_relative_to(self.home)
        return count

    def _status(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1])

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Models(Server):
    def __init__(self, home):
        port = free_port()
        super().__init__([sys.executable, BENCH / "scripted.py", port], port, home)

    def url(self, role):
        return f"http://127.0.0.1:{self.port}/{role}/v1"

    def routing_calls(self):
        with self.client() as client:
            return int(client.get("/").body)


def write_tools(home, tools):
    """A tool's "script" key is its shell script."""
    (home / "scripts").mkdir(exist_ok=True)
    with open(home / "functions.jsonl", "w") as functions:
        for tool in map(dict, tools):
            script = home / "scripts" / f"{tool['name']}.sh"
            script.write_text(f"#!/bin/sh\n{tool.pop('script')}\n")
            script.chmod(0o755)
            print(json.dumps(tool), file=functions)


def write_config(home, models, routing="routing", **settings):
    config = {
        "routing": {"base_url": models.url(routing), "model": "small", "api_key": "scripted-key"},
        "upstream": {"base_url": models.url("upstream"), "model": "big", "api_key": "scripted-key"},
    }
    (home / "config.json").write_text(json.dumps(config | settings))
    return home / "config.json"


def frouter(home, models, **settings):
    port = free_port()
    return Server(
        [*FROUTERD, "--config", write_config(home, models, listen_port=port, **settings)], port, home
    )


def relay(home, models, routing="routing"):
    port, urls = free_port(), [models.url(routing), models.url("upstream")]
    return Server([sys.executable, BENCH / "relay.py", port, *urls, home / "functions.jsonl"], port, home)


def litellm(program, home, models):
    model = {"model": "openai/big", "api_base": models.url("upstream"), "api_key": "scripted-key"}
    config = {
        "model_list": [{"model_name": "function-router", "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
    }
    (home / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    command = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port]
    key = f"sk-{secrets.token_hex(32)}"  # It does not start without one.
    fetched = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in fetched}
    return Server([*command, "--telemetry", "False"], port, home, key, LITELLM_MASTER_KEY=key, **offline)
