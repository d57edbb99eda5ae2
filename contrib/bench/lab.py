"""What every benchmark starts from: the two scripted models, and boxes that use them."""

import contextlib
import signal
import sys
import tempfile
from collections import deque
from pathlib import Path

import checkout
from fake_model import FakeModel
from harness import Box, wait_until

RELAY = [sys.executable, checkout.BENCH / "relay.py"]


class Lab(contextlib.ExitStack):
    """Leaving its `with` block ends every process and removes every file, also after a TERM."""

    def __init__(self):
        super().__init__()
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        self.routing, self.upstream = FakeModel(is_routing=True), FakeModel(is_routing=False)
        self.routing.logprobs = True
        for model in self.routing, self.upstream:
            model.requests = deque(maxlen=1)
            self.callback(model.stop)

    def box(self, tools):
        """Not yet started. Each tool holds the arguments of `Box.tool`."""
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="frouter-bench-"))
        box = Box(Path(folder).resolve() / "home", self.routing, self.upstream)
        self.callback(box.kill)
        for tool in tools:
            box.tool(**tool)
        return box


def until_ready(box):
    """A real model's warm-up, or learning many examples, takes longer than a test may."""
    wait_until(lambda: box.get("/ready").ok, seconds=600, pause_s=0.02)
    return box
