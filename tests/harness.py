"""frouterd as a real process, in a home of its own."""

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


def wait_until(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def text_of(response):
    assert response.status_code == 200, response.text
    if not response.headers["Content-Type"].startswith("text/event-stream"):
        return response.json()["choices"][0]["message"]["content"]
    events = [json.loads(line[5:]) for line in response.content.splitlines() if line.startswith(b"data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])


class Box:
    """Declare tools, then `start` with the settings that matter to the test."""

    def __init__(self, home, routing, upstream):
        self.home = home
        self.routing = routing
        self.upstream = upstream
        self.config_file = home / "config.json"
        self.environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.environment["HOME"] = str(home)
        self.process = None
        self.http = requests.Session()
        self.http.trust_env = False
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

    def configure(self, **settings):
        """A setting of None is left out. Without tools of the test's own there are `lamp` and `clock`."""
        if not self._tools:
            self.tool("lamp", parameters=LAMP)
            self.tool("clock", 'echo \'{"time":"09:15"}\'')
        defaults = {
            "listen_port": 0,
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
        wait_until(lambda: re.search(listening, self.stderr) or self.process.poll() is not None)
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

    def chat(self, said, session=None, headers=None, timeout=20, **body):
        """`said` is a text or a list of messages."""
        messages = [user(said)] if isinstance(said, str) else said
        headers = {**({"X-Session-Id": session} if session else {}), **(headers or {})}
        body = {"model": "function-router", "messages": messages, **body}
        return self.http.post(f"{self.url}/v1/chat/completions", json=body, headers=headers, timeout=timeout)

    def get(self, path, **options):
        return self.http.get(self.url + path, timeout=20, **options)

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

    def _read(self, name):
        path = self.home / name
        return path.read_text(errors="replace") if path.exists() else ""
