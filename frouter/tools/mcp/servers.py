"""The configured servers over time: a thread for each keeps it connected, and its list of tools current."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from frouter.config import McpServer
from frouter.config.userfiles import ConfigError
from frouter.net.transport import Transport
from frouter.text import Json, clip, dig
from frouter.tools.mcp import translation
from frouter.tools.mcp.http import HttpSession
from frouter.tools.mcp.session import Failure, Session, in_background
from frouter.tools.mcp.stdio import StdioSession
from frouter.tools.processes import NO_ROOM, start
from frouter.tools.tool import Result, Tool

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 30.0
STEADY_S = 60.0  # A server that lasted this long is not in a loop of crashes.
REPEAT_WARNING_S = 3600.0
LIST_TIMEOUT_S = 30.0
LIST_PAUSE_S = 1.0
REFRESH_S = 300.0  # Not every server announces its changes.
CLOSE_TIMEOUT_S = 1.5


class Host(NamedTuple):
    """What the daemon gives its servers. The callbacks come from other threads, with no lock held."""

    folder: Path
    environment: Mapping[str, str]
    stopping: threading.Event
    on_change: Callable[[], None]
    warn: Callable[[str], None]


class ServerOffer(NamedTuple):
    server: str
    problem: str | None
    """Why it cannot be used now, and what to do about that."""
    offered: Mapping[str, Tool] = {}
    """Every tool, by the server's own name for it."""
    selected: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Names in the `tools` setting that it does not offer."""
    left_out: tuple[str, ...] = ()
    """A remark on each tool that it lists but that cannot be called."""


class McpServers:
    def __init__(self, settings: Mapping[str, McpServer], host: Host) -> None:
        prefixes = translation.prefixes(settings)
        self._servers = [_Server(name, prefixes[name], server, host) for name, server in settings.items()]
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for server in self._servers:
            try:
                self._threads.append(in_background(server.supervise))
            except Failure as failure:
                self.close()
                raise ConfigError(f"{server.origin}: {failure}; make room, and try again") from None

    def wait(self, seconds: float) -> None:
        """Until every server has been listed or has failed once, or the time is up."""
        deadline = time.monotonic() + seconds
        for server in self._servers:
            server.tried.wait(max(0, deadline - time.monotonic()))

    def offers(self) -> list[ServerOffer]:
        return [server.offer for server in self._servers]

    def tools(self) -> list[Tool]:
        """The selected tools. A server that is down keeps its own, and their calls fail at once."""
        return [offer.offered[name] for offer in self.offers() for name in offer.selected]

    def close(self) -> None:
        """Each server is ended by its own thread, so many take no longer than one."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        for server in self._servers:
            for event in (server.closed, server.stale, server.tried):
                event.set()
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


class _Server:
    def __init__(self, name: str, prefix: str, settings: McpServer, host: Host) -> None:
        self.offer = ServerOffer(
            name, "it has not answered yet. Give it longer, or check that it speaks MCP."
        )
        self.origin = f"MCP server '{name}'"
        self.closed, self.stale, self.tried = threading.Event(), threading.Event(), threading.Event()
        self._prefix = prefix
        self._settings = settings
        self._host = host
        self._session: Session | Failure = Failure("it is starting")
        self._busy_until = 0.0

    def supervise(self) -> None:
        delay, warn_after = FIRST_RETRY_S, 0.0
        while not self._is_stopped():
            began = time.monotonic()
            try:
                self._serve(probe=True)
            except Exception as error:  # Nothing that a server sends may end its supervision.
                was_up, failure = isinstance(self._session, Session), _as_failure(error)
                self._session = failure
                if was_up and time.monotonic() - began > STEADY_S:
                    delay, warn_after = FIRST_RETRY_S, 0.0
                self.offer = self.offer._replace(
                    problem=f"{clip(str(failure), 500)}. {failure.advice}".strip()
                )
                if time.monotonic() >= warn_after and not self._is_stopped():
                    warn_after = time.monotonic() + REPEAT_WARNING_S
                    self._host.warn(f"{self.origin} is down and will be retried: {self.offer.problem}")
            self.tried.set()
            self.closed.wait(delay)
            delay = min(2 * delay, LONGEST_RETRY_S)

    def _is_stopped(self) -> bool:
        return self.closed.is_set() or self._host.stopping.is_set()

    def _serve(self, probe: bool) -> None:
        with closing(self._connect()) as session:
            try:
                session.open(probe=probe)
            except Failure:
                if not (probe and session.ended.is_set()):
                    raise
            else:
                return self._follow(session)
        return self._serve(probe=False)  # Some older servers die of any request before the handshake.

    def _connect(self) -> Session:
        settings, host = self._settings, self._host
        if settings.url:
            return HttpSession(Transport(settings.url, settings.headers), self.stale.set, self._is_stopped)
        program = os.path.expanduser(settings.command or "")
        try:
            process = start([program, *settings.args], {**host.environment, **settings.env}, host.folder)
        except OSError as error:
            advice = "" if error.strerror == NO_ROOM else 'Install it, or give its full path as "command".'
            raise Failure(f"{program} could not be started ({error.strerror})", advice=advice) from None
        return StdioSession(process, self.stale.set, self._is_stopped)

    def _follow(self, session: Session) -> None:
        self.stale.clear()
        while not self._is_stopped():
            # This is also the test for a hung server. One that works in turn may finish its calls first.
            listed = session.list_tools(LIST_TIMEOUT_S + max(0, round(self._busy_until - time.monotonic())))
            self._session = session
            self._publish(listed, session)
            self.closed.wait(LIST_PAUSE_S)
            self.stale.wait(REFRESH_S)
            self.stale.clear()

    def _publish(self, listed: list[Any], session: Session) -> None:
        usable, left_out = {}, []
        for tool in listed:
            try:
                session.admit(tool)
                usable[tool["name"]] = tool
            except (ValueError, RecursionError) as error:
                left_out.append(f"lists the tool {dig(tool, 'name')!r}, which is left out because {error}")
        exposed = translation.exposed(self._prefix, usable)
        offered = {name: self._tool(exposed[name], usable[name]) for name in sorted(usable)}
        wanted = sorted(offered if self._settings.tools is None else set(self._settings.tools))
        selected = tuple(name for name in wanted if name in offered)
        missing = tuple(name for name in wanted if name not in offered)
        old = self.offer
        new = self.offer = ServerOffer(old.server, None, offered, selected, missing, tuple(left_out))
        remarks = left_out + [f"does not offer {name}; see `frouterd check`" for name in missing]
        if remarks and (old.left_out, old.missing) != (new.left_out, new.missing):
            self._host.warn(f"{self.origin} {clip('; '.join(remarks), 1000)}")
        if _outline(old) != _outline(new) and not self._is_stopped():
            self._host.on_change()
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
            origin=self.origin,
        )

    def _call(self, name: str, arguments: Json, seconds: float, _caller: str) -> Result:
        if self._is_stopped():
            return Result.stopped(begun=False)
        if isinstance(session := self._session, Failure):
            return translation.failure(f"{self.origin} is not available: {session}")
        self._busy_until = max(self._busy_until, time.monotonic() + seconds)
        try:
            return translation.read_result(session.call(name, arguments, seconds))
        except Exception as error:  # A tool reports its failures and never raises.
            failure = _as_failure(error)
        if self._is_stopped() and failure.error is None:
            return Result.stopped(begun=failure.in_doubt)
        self.stale.set()
        doubt = "; the action may or may not have happened" if failure.in_doubt else ""
        return translation.failure(f"{self.origin}: {failure}{doubt}", in_doubt=failure.in_doubt)


def _as_failure(error: Exception) -> Failure:
    cause = NO_ROOM if isinstance(error, MemoryError) else f"it could not be used ({type(error).__name__})"
    return error if isinstance(error, Failure) else Failure(cause, in_doubt=True)


def _outline(offer: ServerOffer) -> list[tuple[Json, bool | str]]:
    return [(offer.offered[name].spec, offer.offered[name].confirm) for name in offer.selected]
