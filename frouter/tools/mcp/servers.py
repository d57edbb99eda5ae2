"""All the configured servers, as one source of tools."""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from frouter.config import McpServer
from frouter.tools.mcp import names
from frouter.tools.mcp.channel import Channel
from frouter.tools.mcp.http import HttpChannel
from frouter.tools.mcp.stdio import StdioChannel
from frouter.tools.mcp.supervisor import ServerOffer, Supervisor
from frouter.tools.tool import Tool

CLOSE_TIMEOUT_S = 1.5


class McpServers:
    def __init__(
        self,
        settings: Mapping[str, McpServer],
        *,
        home: Path,
        environment: Mapping[str, str],
        on_change: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        """Children start in `home`. The callbacks come from other threads, with no lock held."""

        def connect(server: McpServer, look_again: Callable[[], None]) -> Channel:
            if server.url:
                return HttpChannel(server.url, server.headers, look_again)
            command = [server.command or "", *server.args]
            return StdioChannel(command, home, {**environment, **server.env}, look_again)

        prefixes = names.prefixes(settings)
        self._supervisors = [
            Supervisor(name, prefixes[name], server, connect, on_change, warn)
            for name, server in settings.items()
        ]

    def start(self) -> None:
        for supervisor in self._supervisors:
            threading.Thread(target=supervisor.run, name="mcp", daemon=True).start()

    def wait(self, seconds: float) -> None:
        """Until every server has been listed or has failed once, or the time is up."""
        deadline = time.monotonic() + seconds
        for supervisor in self._supervisors:
            supervisor.tried.wait(max(0, deadline - time.monotonic()))

    def offers(self) -> list[ServerOffer]:
        return [supervisor.offer for supervisor in self._supervisors]

    def tools(self) -> list[Tool]:
        """The selected tools. A server that is down keeps its own, and their calls fail at once."""
        return [offer.offered[name] for offer in self.offers() for name in offer.selected]

    def close(self) -> None:
        """Ends the servers side by side, so that many take no longer than one."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        closers = [threading.Thread(target=each.close, daemon=True) for each in self._supervisors]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join(max(0, deadline - time.monotonic()))
