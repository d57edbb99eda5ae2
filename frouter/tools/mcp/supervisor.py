"""One server over time: keeping it connected, and its list of tools current."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from frouter.config import McpServer
from frouter.text import Json, clip, dig
from frouter.tools.mcp import names, results
from frouter.tools.mcp.channel import Channel, Exited, Failure
from frouter.tools.mcp.session import Session
from frouter.tools.tool import Result, Tool

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 30.0
STEADY_S = 60.0  # A server that lasted this long is not in a loop of crashes.
REPEAT_WARNING_S = 3600.0
LIST_TIMEOUT_S = 30.0
LIST_PAUSE_S = 1.0
REFRESH_S = 300.0  # Not every server announces its changes.


@dataclass(frozen=True)
class ServerOffer:
    server: str
    problem: str | None
    """Why it cannot be used now, and what to do about that."""
    offered: dict[str, Tool] = field(default_factory=dict)
    """Every tool, by the server's own name for it."""
    selected: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Names in the `tools` setting that it does not offer."""
    left_out: tuple[str, ...] = ()
    """A remark on each tool that it lists but that cannot be called."""


class Supervisor:
    def __init__(
        self,
        name: str,
        prefix: str,
        settings: McpServer,
        connect: Callable[[McpServer, Callable[[], None]], Channel],
        on_change: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self.offer = ServerOffer(
            name, "it has not answered yet. Give it longer, or check that it speaks MCP."
        )
        self.tried = threading.Event()
        self._origin = f"MCP server '{name}'"
        self._prefix = prefix
        self._settings = settings
        self._connect = connect
        self._on_change = on_change
        self._warn = warn
        self._stopped = threading.Event()
        self._stale = threading.Event()
        self._connecting = threading.Lock()
        self._channel: Channel | None = None
        self._session: Session | None = None
        self._why_down = "it is starting"
        self._busy_until = 0.0
        self._remarks: list[str] = []

    def run(self) -> None:
        delay, warn_after = FIRST_RETRY_S, 0.0
        while True:
            began = time.monotonic()
            failure = self._serve()
            was_up, self._why_down, self._session = self._session, clip(str(failure), 500), None
            if self._stopped.is_set():
                return
            now = time.monotonic()
            if was_up and now - began > STEADY_S:
                delay, warn_after = FIRST_RETRY_S, 0.0
            self.offer = replace(self.offer, problem=f"{self._why_down}. {failure.advice}".strip())
            if now >= warn_after:
                warn_after = now + REPEAT_WARNING_S
                self._warn(f"{self._origin} is down and will be retried: {self.offer.problem}")
            self.tried.set()
            self._disconnect()
            if self._stopped.wait(delay):
                return
            delay = min(2 * delay, LONGEST_RETRY_S)

    def close(self) -> None:
        self._stopped.set()
        self._stale.set()
        self.tried.set()
        self._disconnect()

    def _serve(self) -> Failure:
        try:
            try:
                channel, session = self._open(probe=True)
            except Exited:  # Some older servers die of any request that comes before the handshake.
                channel, session = self._open(probe=False)
            while True:
                self._stale.clear()
                if self._stopped.is_set():
                    return Failure("it was stopped")
                # This is also the test for a hung server. One that works in turn may finish its calls first.
                listed = session.list_tools(
                    LIST_TIMEOUT_S + max(0, round(self._busy_until - time.monotonic()))
                )
                self._session = session
                self._publish(listed, channel)
                self._stopped.wait(LIST_PAUSE_S)
                self._stale.wait(REFRESH_S)
        except Failure as failure:
            return failure
        except Exception as error:  # Nothing that a server sends may end its supervision.
            return Failure(f"it could not be used ({type(error).__name__})")

    def _open(self, *, probe: bool) -> tuple[Channel, Session]:
        self._disconnect()
        with self._connecting:
            if self._stopped.is_set():
                raise Failure("it was stopped")
            channel = self._channel = self._connect(self._settings, self._stale.set)
        session = Session(channel)
        session.open(probe=probe)
        return channel, session

    def _disconnect(self) -> None:
        with self._connecting:
            if self._channel:
                self._channel.close()

    def _publish(self, listed: list[Any], channel: Channel) -> None:
        usable, left_out = _sort_out(listed, channel)
        exposed = names.exposed(self._prefix, usable)
        offered = {name: self._tool(exposed[name], usable[name]) for name in sorted(usable)}
        wanted = sorted(offered if self._settings.tools is None else set(self._settings.tools))
        selected = tuple(name for name in wanted if name in offered)
        missing = tuple(name for name in wanted if name not in offered)
        remarks = list(left_out)
        if missing:
            remarks.append(f"does not offer {', '.join(missing)}; `frouterd check` lists what it does offer")
        before = self.offer
        self.offer = ServerOffer(before.server, None, offered, selected, missing, tuple(left_out))
        if self._stopped.is_set():
            return
        if remarks and remarks != self._remarks:
            self._warn(f"{self._origin} {clip('; '.join(remarks), 1000)}")
        self._remarks = remarks
        if _outline(before) != _outline(self.offer):
            self._on_change()
        self.tried.set()

    def _tool(self, name: str, declared: Json) -> Tool:
        hint = partial(dig, declared, "annotations")
        harmless = hint("readOnlyHint") is True or hint("destructiveHint") is False
        description = declared.get("description") or declared.get("title")
        return Tool(
            name=name,
            description=description if isinstance(description, str) else "",
            parameters=declared["inputSchema"],
            run=partial(self._call, declared["name"]),
            confirm=not harmless if self._settings.confirm is None else self._settings.confirm,
            origin=self._origin,
        )

    def _call(self, name: str, arguments: Json, seconds: float, _caller: str) -> Result:
        if not (session := self._session):
            return results.failure(f"{self._origin} is not available: {self._why_down}")
        self._busy_until = max(self._busy_until, time.monotonic() + seconds)
        try:
            return results.read(session.call(name, arguments, seconds))
        except Failure as error:
            failure = error
        except Exception as error:  # A tool reports its failures and never raises.
            failure = Failure(f"the call failed ({type(error).__name__})", in_doubt=True)
        self._stale.set()
        doubt = "; the action may or may not have happened" if failure.in_doubt else ""
        return results.failure(f"{self._origin}: {failure}{doubt}", in_doubt=failure.in_doubt)


def _sort_out(listed: list[Any], channel: Channel) -> tuple[dict[str, Json], list[str]]:
    """The tools that can be called, and a remark on each of the others."""
    usable: dict[str, Json] = {}
    remarks = []
    for tool in listed:
        name = dig(tool, "name")
        try:
            if not (name and isinstance(name, str) and isinstance(tool.get("inputSchema"), dict)):
                raise ValueError("it lacks a name or an inputSchema")
            channel.admit(tool)
            usable[name] = tool
        except (ValueError, RecursionError) as error:
            remarks.append(f"lists the tool {name!r}, which is left out because {error}")
    return usable, remarks


def _outline(offer: ServerOffer) -> list[tuple[str, Json, bool | str]]:
    return [(name, offer.offered[name].spec, offer.offered[name].confirm) for name in offer.selected]
