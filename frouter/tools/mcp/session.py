"""The protocol over one channel: agreeing on a revision, listing tools and calling them."""

import itertools
import threading
import time
from contextlib import suppress
from typing import Any

from frouter.net.watch import Expired, HungUp, Watch
from frouter.text import Json, clip, dig, dump
from frouter.tools.mcp.channel import VERSION_KEY, Channel, Failure, Forgotten, Refused, TimedOut, message
from frouter.version import VERSION

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

PROBE_TIMEOUT_S = 5.0
START_TIMEOUT_S = 60.0  # A launcher may have to download the server first.
MAX_PAGES = 100
MAX_TOOLS = 2000
MAX_CALL_ROUNDS = 10
ROUND_PAUSE_S = 0.05

_UNSUPPORTED_VERSION = -32022
_OTHER_STATELESS_ERRORS = (-32020, -32021)


class Session:
    """Every method raises `Failure`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._ids = itertools.count(1)
        self._client = {"name": "frouter", "version": VERSION}
        self._renewing = threading.Lock()
        self._handshakes = 0

    def open(self, *, probe: bool) -> None:
        if probe and self._discover(PROBE_TIMEOUT_S):
            return
        try:
            self._shake_hands(self._channel.watch(START_TIMEOUT_S))
        except Refused:
            # A stateless server that was slow to start has missed the probe's limit, but is up now.
            if not self._discover(PROBE_TIMEOUT_S):
                raise

    def list_tools(self, seconds: float) -> list[Any]:
        watch = self._channel.watch(seconds)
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
        watch = self._channel.watch(seconds)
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

    def _discover(self, seconds: float) -> bool:
        """False when the handshake is worth a try. Older servers reject this in many ways, or say nothing."""
        try:
            found = self._exchange(self._request("server/discover", {}), self._channel.watch(seconds))
        except Refused as refusal:
            if refusal.code in _OTHER_STATELESS_ERRORS:
                raise
            if refusal.code == _UNSUPPORTED_VERSION:
                _require_handshake_version(dig(refusal.data, "supported"))
            return False
        except Failure:
            return False
        versions = found.get("supportedVersions")
        if not (isinstance(versions, list) and STATELESS_VERSION in versions):
            _require_handshake_version(versions)
            return False
        if _announces_changes(found):
            wanted = {"notifications": {"toolsListChanged": True}}
            self._channel.listen(self._request("subscriptions/listen", wanted))
        return True

    def _shake_hands(self, watch: Watch) -> None:
        hello = {"protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": self._client}
        found = self._exchange(message(id=next(self._ids), method="initialize", params=hello), watch)
        _require_handshake_version([found.get("protocolVersion")])
        self._channel.handshake_version = found["protocolVersion"]
        self._channel.post(message(method="notifications/initialized"), watch)
        self._handshakes += 1
        if _announces_changes(found):
            self._channel.listen(None)

    def _renew(self, handshakes: int, watch: Watch) -> None:
        """One new handshake serves all the callers that found the session gone."""
        with suppress(Expired, HungUp):
            watch.wait_for(lambda seconds: self._renewing.acquire(timeout=seconds))
            try:
                if handshakes == self._handshakes:
                    self._shake_hands(watch)
                    self._channel.look_again()
                return
            except Failure as failure:
                failure.in_doubt = False  # It was the handshake's doubt, not the call's.
                raise
            finally:
                self._renewing.release()
        raise Failure("it has ended the session, and a new one took too long")

    def _ask(self, method: str, params: Json, watch: Watch) -> Json:
        request, handshakes = self._request(method, params), self._handshakes
        try:
            return self._exchange(request, watch)
        except Forgotten:
            self._renew(handshakes, watch)
        return self._exchange(self._request(method, params), watch)

    def _request(self, method: str, params: Json) -> Json:
        if not self._channel.handshake_version:
            envelope = {
                VERSION_KEY: STATELESS_VERSION,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": self._client,
            }
            params = {**params, "_meta": envelope}
        return message(id=next(self._ids), method=method, params=params)

    def _exchange(self, request: Json, watch: Watch) -> Json:
        try:
            reply = self._channel.exchange(request, watch)
        except TimedOut as failure:
            if failure.in_doubt and request["method"] == "tools/call":
                self._channel.cancel(request)
            raise
        if reply.get("error") is not None:
            raise Refused(reply["error"])
        result = reply.get("result")
        if not isinstance(result, dict):
            raise Failure("its reply holds no result", in_doubt=True)
        return result


def _announces_changes(greeting: Json) -> bool:
    return dig(greeting, "capabilities", "tools", "listChanged") is True


def _require_handshake_version(versions: Any) -> None:
    if isinstance(versions, list) and not any(version in HANDSHAKE_VERSIONS for version in versions):
        advice = f"Use a release of it that speaks one from {HANDSHAKE_VERSIONS[-1]} to {STATELESS_VERSION}."
        raise Failure(f"it speaks only the protocol revisions {clip(dump(versions), 200)}", advice=advice)
