"""The listening socket, and the cap on connections."""

import collections
import contextlib
import errno
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from frouter.net.watch import TICK_S
from frouter.server.connection import LINGER_S, Connection, Server
from frouter.server.endpoints import Endpoints
from frouter.server.errors import busy
from frouter.server.framing import Budget

MAX_CONNECTIONS = 256
_LINGERING = 64


class Listener(Server):
    request_queue_size = 512
    timeout = 0  # The daemon calls `handle_request` when there is a connection to accept.

    def __init__(
        self,
        host: str,
        port: int,
        admit: Callable[[], AbstractContextManager[Endpoints]],
        warn: Callable[[str], None],
    ) -> None:
        self.admit = admit
        self.warn = warn
        self.budget = Budget()
        self.is_stopping = False
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._turned_away = collections.deque[tuple[float, socket.socket]]()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host.strip("[]"), port), Connection)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        socketserver.TCPServer.server_bind(self)  # HTTPServer's own asks DNS for our name, which can stall.

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):  # The connection stays queued, and we would spin.
                self.warn("out of file descriptors, so new connections wait; raise `ulimit -n`")
                time.sleep(TICK_S)
            raise

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._slots.acquire(blocking=False):
            try:
                return super().process_request(request, client_address)
            except RuntimeError:  # No memory for another thread.
                self._slots.release()
        return self._turn_away(request)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def close_turned_away(self) -> None:
        waiting = self._turned_away
        while waiting and (len(waiting) > _LINGERING or waiting[0][0] < time.monotonic()):
            waiting.popleft()[1].close()

    def _turn_away(self, client: socket.socket) -> None:
        """It stays open for a moment, since closing on an unread request would lose the client our answer."""
        self.warn(f"over {MAX_CONNECTIONS} connections; answering new ones with 503")
        body = busy("connections").body
        head = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
        with contextlib.suppress(OSError):
            client.sendall(
                head + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            client.shutdown(socket.SHUT_WR)
        self._turned_away.append((time.monotonic() + LINGER_S, client))
