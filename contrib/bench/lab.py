"""What the benchmark's sections share: the models, the contenders and the pace."""

import contextlib
import tempfile
from functools import cached_property, partial
from pathlib import Path

import measuring
import servers
import workloads
from measuring import Job

FROUTER, RELAY, LITELLM = "frouter", "relay", "LiteLLM"


class Lab(contextlib.ExitStack):
    def __init__(self, litellm, quick):
        super().__init__()
        self.quick = quick
        self.rounds, self._batch_s = (1, 0.01) if quick else (5, 0.15)
        self._starters = {FROUTER: servers.frouter, RELAY: servers.relay}
        if litellm:
            self._starters[LITELLM] = partial(servers.litellm, litellm)
        self.contenders = list(self._starters)

    def home(self, tools=5):
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="frouter-bench-")))
        servers.write_tools(home, workloads.tools(tools))
        return home

    @cached_property
    def models(self):
        return self.enter_context(servers.Models(self.home()))

    def start(self, name, tools=5, **options):
        return self._starters[name](self.home(tools), self.models, **options)

    @cached_property
    def proxies(self):
        """One of each contender, for the sections that need no fresh one."""
        return {name: self.enter_context(self.start(name)) for name in self.contenders}

    def compare(self, jobs, clients=1, longer=1):
        return measuring.compare(jobs, self.rounds, self._batch_s * longer, clients)

    def routing_calls(self, job):
        with job.connect() as connection:
            before = self.models.routing_calls()
            job.act(connection)
            return self.models.routing_calls() - before


def expect(reply, route="upstream", characters=4 * workloads.EVENTS):
    """An error is quick, so it must never be timed as an answer."""
    is_whole = b"[DONE]" in reply.body[-20:] or not reply.body.startswith(b"data:")
    is_long_enough = route != "upstream" or reply.body.count(b"x") >= characters
    if reply.status != 200 or reply.route not in (route, None) or not (is_whole and is_long_enough):
        raise SystemExit(
            f"wanted a whole answer by {route}: {reply.status} {reply.route} {reply.body[-500:]}"
        )


def forwarding(server, body, session=None):
    return Job(lambda client: expect(client.chat(body, session)), server.cpu_s, server.client)
