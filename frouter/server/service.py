"""One config, wired up. A reload builds a new `Service` on the same `Shared`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.models.relay import Upstreams
from frouter.routing.kit import Kit
from frouter.routing.router import Ledger, Router
from frouter.server.access import Access
from frouter.server.metrics import Metrics
from frouter.state.key_file import GeneratedKey
from frouter.state.logs import Logs, RequestRecord
from frouter.tools.catalog import Catalog
from frouter.tools.processes import Processes
from frouter.tools.tool import Tool


class Shared:
    """What lasts as long as the process."""

    def __init__(self, config: Config, logs: Logs | None = None) -> None:
        self.logs = logs or Logs(config, Keys.of(config))
        self.ledger = Ledger(config.state_dir, config.route_memory.max_entries, self.logs.warn)
        self.processes = Processes()
        self.metrics = Metrics()


class Service:
    def __init__(self, config: Config, shared: Shared, generated: GeneratedKey | None = None) -> None:
        """Raises `ConfigError`. It starts nothing and changes nothing shared until `start`."""
        self.config = config
        self.shared = shared
        self.logs = shared.logs
        self.generated_key = generated
        self.keys = Keys.of(config, generated.value if generated else "")
        self.access = Access(config, generated)
        self.upstreams = Upstreams(config.upstreams, config.upstream_timeout_s, self.logs.warn)
        self.catalog = Catalog(config, self.keys, shared.processes, self.logs.warn)
        self.router = self._make_router(self.catalog.tools(), forgiving=False)
        self._keeps_warm = False
        self._changing = threading.Lock()
        self._idle = threading.Condition()
        self._requests = 0
        self._closed = False

    def start(self, keep_warm: bool) -> None:
        self._keeps_warm = keep_warm
        self.logs.configure(self.config, self.keys)
        self.shared.ledger.routes.capacity = self.config.route_memory.max_entries
        with self._changing:
            self._warm_up()
            self.catalog.connect(self._tools_changed)

    def wait_for_tools(self, seconds: float) -> None:
        if self.catalog.mcp:
            self.catalog.mcp.wait(seconds)
            self._tools_changed()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._idle:
            self._requests += 1
        try:
            yield
        finally:
            with self._idle:
                self._requests -= 1
                self._idle.notify_all()

    def wait_until_idle(self, seconds: float | None) -> None:
        with self._idle:
            self._idle.wait_for(lambda: not self._requests, seconds)

    def report(self, record: RequestRecord) -> None:
        self.logs.request(record)
        self.shared.metrics.count(record)

    def close(self) -> None:
        with self._changing:
            self._closed = True
        self.catalog.close()
        self.upstreams.close()
        if self.router.kit.model:
            self.router.kit.model.close()

    def _make_router(self, tools: dict[str, Tool], forgiving: bool) -> Router:
        ledger = self.shared.ledger
        self._tools = tools
        return Router(
            Kit(self.config, self.keys, self._tools, ledger.routes, self.logs.warn, forgiving), ledger
        )

    def _tools_changed(self) -> None:
        with self._changing:
            if self._closed or (tools := self.catalog.tools()) == self._tools:
                return
            old, self.router = self.router.kit.model, self._make_router(tools, forgiving=True)
            self._warm_up()
        if old:
            old.close()

    def _warm_up(self) -> None:
        if self._keeps_warm and self.router.kit.model:
            self.router.kit.model.health.start()
