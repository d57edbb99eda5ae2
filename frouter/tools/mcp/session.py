"""The protocol: agreeing on a revision, listing tools and calling them. A subclass moves the messages."""

import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from frouter.net.watch import Watch
from frouter.text import Json, clip, dig, dump, parse_or_none
from frouter.tools.processes import NO_ROOM
from frouter.version import VERSION

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

PROBE_TIMEOUT_S = 5.0
START_TIMEOUT_S = 60.0  # A launcher may have to download the server first.
NOTICE_S = 0.8  # For a cancellation or a goodbye, which somebody is waiting on.
ROUND_PAUSE_S = 0.05
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_PAGES = 100
MAX_TOOLS = 2000
MAX_CALL_ROUNDS = 10

_CLIENT = {"name": "frouter", "version": VERSION}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}
_UNSUPPORTED_VERSION = -32022
_OTHER_STATELESS_ERRORS = (-32020, -32021)


class Failure(Exception):
    def __init__(self, why: str, *, in_doubt: bool = False, advice: str = "", error: Any = None) -> None:
        super().__init__(why)
        self.in_doubt = in_doubt
        """The server may have acted on the request."""
        self.advice = advice
        """For whoever runs the daemon. It can quote the server's log, so no model or client sees it."""
        self.error = error
        """The JSON-RPC error, when the server answered with one."""


def in_background(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, name="mcp", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise Failure(f"no thread could be started for it: {NO_ROOM}") from None
    return thread


@contextmanager
def holding(lock: threading.Lock, watch: Watch) -> Iterator[None]:
    watch.wait_for(lambda seconds: lock.acquire(timeout=seconds))
    try:
        yield
    finally:
        lock.release()


class Session(ABC):
    """One connection to a server, for any number of threads. The methods raise `Failure`."""

    def __init__(self, look_again: Callable[[], None], is_stopped: Callable[[], bool]) -> None:
        """`look_again` is told that the tools may have changed, or that the server may be gone."""
        self.ended = threading.Event()
        self._look_again = look_again
        self._is_stopped = is_stopped
        self._ids = itertools.count(1)
        self._handshake_version: str | None = None

    @abstractmethod
    def _exchange(self, request: Json, watch: Watch) -> Json:
        """The reply, whether it holds a result or an error."""

    @abstractmethod
    def _post(self, message: Json, watch: Watch) -> object:
        """Send a message and wait for no reply. It may be lost."""

    @abstractmethod
    def _listen(self, subscription: Json | None) -> None:
        """Hear notifications from now on. Only the stateless revision has a request for that."""

    @abstractmethod
    def close(self) -> None: ...

    def admit(self, tool: Any) -> None:
        """Prepare for calls of a listed tool. ValueError if it cannot be called."""
        name = dig(tool, "name")
        if not (name and isinstance(name, str) and isinstance(tool.get("inputSchema"), dict)):
            raise ValueError("it lacks a name or an inputSchema")

    def open(self, *, probe: bool) -> None:
        if probe and self._discover():
            return
        try:
            self._shake_hands(self._watch(START_TIMEOUT_S))
        except Failure as failure:
            # A stateless server that was slow to start has missed the probe's limit, but is up now.
            if failure.error is None or not self._discover():
                raise

    def list_tools(self, seconds: float) -> list[Any]:
        watch = self._watch(seconds)
        tools: list[Any] = []
        params: Json = {}
        for _ in range(MAX_PAGES):
            page = self._ask("tools/list", params, watch)
            if not isinstance(page.get("tools"), list):
                raise Failure("its answer holds no list of tools")
            tools += page["tools"]
            if len(tools) > MAX_TOOLS:
                break
            if page.get("nextCursor") is None:  # An empty string is a cursor too.
                return tools
            params = {"cursor": page["nextCursor"]}
        raise Failure(f"it lists over {MAX_TOOLS} tools or {MAX_PAGES} pages")

    def call(self, name: str, arguments: Json, seconds: float) -> Json:
        watch = self._watch(seconds)
        state: Json = {}
        for _ in range(MAX_CALL_ROUNDS):
            try:
                result = self._ask("tools/call", {"name": name, "arguments": arguments, **state}, watch)
            except Failure as failure:
                failure.in_doubt |= bool(state)  # An earlier round has begun the work.
                raise
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required":
                raise Failure(f"its result is of the unknown type {dump(kind)}", in_doubt=True)
            if result.get("inputRequests") or "requestState" not in result:
                raise Failure("the tool asks for further input, which frouter cannot give")
            state = {"requestState": result["requestState"]}
            time.sleep(ROUND_PAUSE_S)
        raise Failure(f"the tool had not finished after {MAX_CALL_ROUNDS} rounds", in_doubt=True)

    def _discover(self) -> bool:
        """False when the handshake is worth a try. Older servers reject this in many ways, or say nothing."""
        try:
            found = self._ask("server/discover", {}, self._watch(PROBE_TIMEOUT_S))
        except Failure as failure:
            if dig(failure.error, "code") in _OTHER_STATELESS_ERRORS:
                raise
            if dig(failure.error, "code") == _UNSUPPORTED_VERSION:
                _require_handshake_version(dig(failure.error, "data", "supported"))
            return False
        versions = found.get("supportedVersions")
        if not (isinstance(versions, list) and STATELESS_VERSION in versions):
            _require_handshake_version(versions)
            return False
        if dig(found, "capabilities", "tools", "listChanged"):
            self._listen(self._request("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))
        return True

    def _shake_hands(self, watch: Watch) -> None:
        hello = {"protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": _CLIENT}
        found = self._ask("initialize", hello, watch)
        _require_handshake_version([found.get("protocolVersion")])
        self._handshake_version = found["protocolVersion"]
        self._post(_message(method="notifications/initialized"), watch)
        if dig(found, "capabilities", "tools", "listChanged"):
            self._listen(None)

    def _ask(self, method: str, params: Json, watch: Watch) -> Json:
        reply = self._exchange(self._request(method, params), watch)
        if (error := reply.get("error")) is not None:
            raise Failure(f"{dig(error, 'message')} (error {dig(error, 'code')})", error=error)
        if not isinstance(result := reply.get("result"), dict):
            raise Failure("its reply holds no result", in_doubt=True)
        return result

    def _request(self, method: str, params: Json) -> Json:
        if not self._handshake_version and method != "initialize":
            params = {**params, "_meta": _ENVELOPE}
        return _message(id=next(self._ids), method=method, params=params)

    def _cancel(self, request: Json) -> None:
        if request["method"] == "tools/call":
            params = {"requestId": request["id"], "reason": "timeout"}
            self._post(_message(method="notifications/cancelled", params=params), self._watch(NOTICE_S))

    def _replies(self, data: bytes) -> Iterator[Json]:
        """The replies in a message or a batch. The server's own requests and notices are dealt with here."""
        parsed = parse_or_none(data)
        for item in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(item, dict) and "method" not in item:
                yield item
            elif dig(item, "method") == "notifications/tools/list_changed":
                self._look_again()
            elif isinstance(dig(item, "id"), (int, str)):
                answer: Json = {"result": {}} if item["method"] == "ping" else {"error": _METHOD_NOT_FOUND}
                self._post(_message(id=item["id"], **answer), self._watch(PROBE_TIMEOUT_S))

    def _watch(self, seconds: float) -> Watch:
        return Watch(seconds, lambda: self.ended.is_set() or self._is_stopped())


def _message(**members: Any) -> Json:
    return {"jsonrpc": "2.0", **members}


def _require_handshake_version(versions: Any) -> None:
    if isinstance(versions, list) and not any(version in HANDSHAKE_VERSIONS for version in versions):
        advice = f"Use a release of it that speaks one from {HANDSHAKE_VERSIONS[-1]} to {STATELESS_VERSION}."
        raise Failure(f"it speaks only the protocol revisions {clip(dump(versions), 200)}", advice=advice)
