"""The listening socket, and the threads that its connections take."""

import collections
import contextlib
import errno
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from typing import Any

from frouter.apis.errors import busy
from frouter.net.watch import TICK_S
from frouter.server import heap
from frouter.server.budget import MAX_CONNECTIONS, Budget, box_memory
from frouter.server.connection import LINGER_S, Connection, Server

NO_THREAD = "the system gives frouter no more threads; raise `ulimit -u`, `-v` or `-d`, or TasksMax"
_LINGERING = 64
_THREAD_EXIT_S = 0.002  # The kernel frees a thread a moment after `join` returns.


class Listener(Server):
    request_queue_size = 512
    timeout = 0  # The daemon calls `handle_request` when there is a connection to accept.

    def __init__(
        self, host: str, port: int, serve: Callable[[Connection], None], warn: Callable[[str], None]
    ) -> None:
        self.serve = serve
        self.warn = warn
        self.budget = Budget(box_memory())
        if self.budget.connections < MAX_CONNECTIONS:
            heap.be_frugal()
        self.idle = {}
        self.is_stopping = False
        self._slots = threading.BoundedSemaphore(self.budget.connections)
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
            # The connection stays queued, and we would spin.
            if error.errno in (errno.EMFILE, errno.ENFILE) and not self._close_idlest():
                self.warn("out of file descriptors, so new connections wait; raise `ulimit -n`")
                time.sleep(TICK_S)
            raise

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                self.process_request_thread(request, client_address)
            finally:
                self._slots.release()

        while not self._slots.acquire(blocking=False):
            if not self._close_idlest():
                cap = f"{self.budget.connections} connections are in use, which is {self.budget.cap_reason}"
                return self._turn_away(request, cap)
        if not self.start_thread(serve):
            self._slots.release()
            self._turn_away(request, NO_THREAD)
        return None

    def start_thread(self, job: Callable[[], object]) -> bool:
        """Once threads have run out, all idle connections go: scripts and a reload need some too."""
        for _ in range(2):
            with contextlib.suppress(RuntimeError, MemoryError):
                threading.Thread(target=job, daemon=True).start()
                return True
            while self._close_idlest():
                pass
            time.sleep(_THREAD_EXIT_S)
        return False

    def close_turned_away(self) -> None:
        waiting = self._turned_away
        while waiting and (len(waiting) > _LINGERING or waiting[0][0] < time.monotonic()):
            waiting.popleft()[1].close()

    def _close_idlest(self) -> bool:
        return any(connection.give_way() for connection in list(self.idle))

    def _turn_away(self, client: socket.socket, reason: str) -> None:
        """It stays open for a moment, since closing on an unread request would lose the client our answer."""
        self.warn(f"answering new connections with 503: {reason}")
        body = busy(f"Too busy: {reason}.").body
        head = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
        with contextlib.suppress(OSError):
            client.sendall(
                head + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            client.shutdown(socket.SHUT_WR)
        self._turned_away.append((time.monotonic() + LINGER_S, client))
