"""frouterd as a real process, in a home of its own, and its client. The benchmarks use them too."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

ROOT = Path(__file__).resolve().parent.parent
FROUTERD = [sys.executable, str(ROOT / "frouterd.py")]
ROUTE = "x-function-router-route"

LAMP = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


def wait_until(condition, seconds=15, pause_s=0.01):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)
    return value


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def text_of(response):
    """What an answer says, from either API, streamed or not."""
    assert response.status_code == 200, response.text
    if not response.headers["Content-Type"].startswith("text/event-stream"):
        body = response.json()
        if "output" in body:
            return "".join(part["text"] for item in body["output"] for part in item.get("content", ()))
        return body["choices"][0]["message"]["content"]
    events = [json.loads(line[5:]) for line in response.content.splitlines() if line.startswith(b"data: {")]
    if events and "type" in events[0]:
        return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])


class Client:
    """A caller with connections of its own. A request that times out hangs up."""

    def __init__(self, url, key=None):
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False
        if key:
            self.http.headers["Authorization"] = f"Bearer {key}"

    def chat(self, said, session=None, headers=None, timeout=20, **body):
        """`said` is a text or a list of messages."""
        messages = [user(said)] if isinstance(said, str) else said
        return self.post("/v1/chat/completions", {"messages": messages, **body}, session, headers, timeout)

    def respond(self, said, session=None, headers=None, timeout=20, **body):
        """As `chat`, through the Responses API."""
        return self.post("/v1/responses", {"input": said, **body}, session, headers, timeout)

    def post(self, path, body, session=None, headers=None, timeout=20, **options):
        headers = {**({"X-Session-Id": session} if session else {}), **(headers or {})}
        body = {"model": "function-router", **body}
        return self.http.post(self.url + path, json=body, headers=headers, timeout=timeout, **options)

    def get(self, path, **options):
        return self.http.get(self.url + path, timeout=20, **options)


class Box(Client):
    """Declare tools, then `start` with the settings that matter to the test."""

    def __init__(self, home, routing, upstream):
        super().__init__(url=None)
        self.home = home
        self.routing = routing
        self.upstream = upstream
        self.config_file = home / "config.json"
        self.environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.environment["HOME"] = str(home)
        self.process = None
        self._tools = {}
        (home / "scripts").mkdir(parents=True)

    def tool(self, name, script='echo \'{"result":"ok"}\'', **keys):
        """The script first notes its run, for `runs`. A script of None writes no file."""
        self._tools[name] = {"name": name, "description": f"The {name}.", **keys}
        lines = "".join(json.dumps(tool) + "\n" for tool in self._tools.values())
        (self.home / "functions.jsonl").write_text(lines)
        if script is not None:
            note = f'IFS= read -r ARGS; printf "%s %s\\n" {name} "$ARGS" >> "{self.home}/runs"'
            (self.home / "scripts" / f"{name}.sh").write_text(f"#!/bin/sh\n{note}\n{script}\n")

    def examples(self, *lines):
        """Each line is a sentence, then any calls as (name, arguments)."""
        with open(self.home / "examples.jsonl", "a") as file:
            for say, *calls in lines:
                calls = [{"name": name, "arguments": arguments} for name, arguments in calls]
                print(json.dumps({"say": say, "calls": calls}), file=file)

    def configure(self, **settings):
        """A setting of None is left out. Without tools of the test's own there are `lamp` and `clock`."""
        if not self._tools:
            self.tool("lamp", parameters=LAMP)
            self.tool("clock", 'echo \'{"time":"09:15"}\'')
        defaults = {
            "listen_port": 0,
            "second_opinion": {"enabled": False},  # It would use up the upstream's scripted replies.
            "routing": {"base_url": self.routing.url, "model": "small", "api_key": "routing-secret"},
            "upstream": {"base_url": self.upstream.url, "model": "big", "api_key": "upstream-secret"},
        }
        self.config_file.write_text(
            json.dumps({k: v for k, v in (defaults | settings).items() if v is not None})
        )

    def start(self, wait_for_model=True, **settings):
        self.configure(**settings)
        return self.launch(wait_for_model)

    def launch(self, wait_for_model=True, command=FROUTERD):
        with open(self.home / "stderr", "wb") as stderr:
            arguments = [*command, "--config", str(self.config_file)]
            self.process = subprocess.Popen(
                arguments, env=self.environment, stdin=subprocess.DEVNULL, stderr=stderr
            )
        listening = r"listening on http://\S+:(\d+)/v1"
        wait_until(lambda: re.search(listening, self.stderr) or self.process.poll() is not None, 60, 0.003)
        assert self.process.poll() is None, self.stderr
        self.port = int(re.search(listening, self.stderr)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        if wait_for_model:
            wait_until(lambda: self.get("/ready").ok)
        return self

    def stop(self):
        self.http.close()
        if self.process:
            self.process.terminate()
            return self.process.wait(10)
        return None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        return self.launch()

    def reload(self):
        before = self.stderr.count("frouterd: reload")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.stderr.count("frouterd: reload") > before)

    def cli(self, *arguments, **options):
        command = [*FROUTERD, *map(str, arguments), "--config", str(self.config_file)]
        options = {"stdin": subprocess.DEVNULL, "timeout": 60, **options}
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, **options)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    @property
    def runs(self):
        """Each run of a script so far, as 'name {arguments}'."""
        return self._read("runs").splitlines()

    @property
    def stderr(self):
        return self._read("stderr")

    @property
    def log(self):
        return self._read("logs/router.log")

    def request_lines(self, count):
        """router.log's request lines as dicts, once there are that many. Each is written after its answer."""
        wait_until(lambda: self.log.count(" client=") >= count)
        lines = [line for line in self.log.splitlines() if " client=" in line]
        return [dict(field.split("=", 1) for field in line.split()[2:]) for line in lines]

    def cpu_s(self):
        """The clock of Linux's clock_getcpuclockid(3): with threads that have ended, without children."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def rss_mb(self):
        return self._status("VmRSS") * 1024 / 10**6

    def peak_mb(self):
        return self._status("VmHWM") * 1024 / 10**6

    def threads(self):
        return self._status("Threads")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def _status(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def _read(self, name):
        path = self.home / name
        return path.read_text(errors="replace") if path.exists() else ""
