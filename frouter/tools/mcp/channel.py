"""What stdio and HTTP have in common: JSON-RPC messages, and the ways an exchange can fail."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from frouter.net.sse import MAX_EVENT_BYTES
from frouter.net.watch import Watch
from frouter.text import Json, dig, parse_or_none

MAX_MESSAGE_BYTES = MAX_EVENT_BYTES
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

_METHOD_NOT_FOUND = -32601


class Failure(Exception):
    def __init__(self, message: str, *, in_doubt: bool = False, advice: str = "") -> None:
        super().__init__(message)
        self.in_doubt = in_doubt
        """The server may have acted on the request."""
        self.advice = advice
        """For whoever runs the daemon. It can quote the server's log, so no model or client sees it."""


class TimedOut(Failure):
    pass


class Exited(Failure):
    """The server's process is gone."""


class Forgotten(Failure):
    """The server no longer knows this HTTP session, and turned the request away unread."""


class Refused(Failure):
    """A JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        self.code, self.data = dig(error, "code"), dig(error, "data")
        super().__init__(f"{dig(error, 'message')} (error {self.code})")


def message(**members: Any) -> Json:
    return {"jsonrpc": "2.0", **members}


def cancellation(request: Json) -> Json:
    return message(method="notifications/cancelled", params={"requestId": request["id"], "reason": "timeout"})


class Channel(ABC):
    """One connection to a server, for any number of threads."""

    def __init__(self, look_again: Callable[[], None]) -> None:
        self.look_again = look_again
        """Says that the tools may have changed, or that the server may be gone."""
        self.handshake_version: str | None = None
        self._ended = threading.Event()
        self._closing = threading.Lock()
        self._closed = False

    @abstractmethod
    def exchange(self, request: Json, watch: Watch) -> Json:
        """The reply, whether it holds a result or an error. Raises `Failure`."""

    @abstractmethod
    def post(self, notice: Json, watch: Watch) -> None:
        """Send a message that gets no reply. It may be lost."""

    @abstractmethod
    def cancel(self, request: Json) -> None:
        """Returns at once."""

    @abstractmethod
    def listen(self, subscription: Json | None) -> None:
        """Hear notifications from now on. Only the stateless revision has a request for that."""

    @abstractmethod
    def admit(self, tool: Json) -> None:
        """Prepare for calls of a listed tool. ValueError if it cannot be called this way."""

    @abstractmethod
    def _release(self) -> None: ...

    def watch(self, seconds: float) -> Watch:
        return Watch(seconds, self._ended.is_set)

    def close(self) -> None:
        with self._closing:  # A second caller waits until the server is really gone.
            if not self._closed:
                self._closed = True
                self._release()

    def _replies(self, data: bytes, watch: Watch) -> Iterator[Json]:
        """The replies in a message or a batch. The server's own requests and notices are dealt with here."""
        parsed = parse_or_none(data)
        for item in parsed if isinstance(parsed, list) else [parsed]:
            if not isinstance(item, dict):
                continue
            if "method" not in item:
                yield item
            elif item["method"] == "notifications/tools/list_changed":
                self.look_again()
            elif isinstance(item.get("id"), (int, str)):
                unknown = {"error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}}
                answer: Json = {"result": {}} if item["method"] == "ping" else unknown
                self.post(message(id=item["id"], **answer), watch)
