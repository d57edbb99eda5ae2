"""The daemon's life: start, reload on HUP, drain on TERM. The main thread accepts and takes the signals."""

import contextlib
import errno
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from frouter.apis.errors import stopping
from frouter.app import App, Lasting
from frouter.config import Config, load
from frouter.config.userfiles import ConfigError
from frouter.server import control
from frouter.server.access import Access
from frouter.server.budget import STACK_BYTES, Claim
from frouter.server.connection import Connection
from frouter.server.endpoints import Endpoints
from frouter.server.heap import Heap
from frouter.server.listener import NO_THREAD, Listener
from frouter.server.metrics import Metrics
from frouter.state.key_file import generated_key
from frouter.text import Json
from frouter.version import VERSION

DRAIN_S = 3.0  # procd kills after five, and the MCP servers still have to be ended.
SCRIPT_GRACE_S = 1.0
_MCP_HANDOVER_S = 3.0
_QUIET_S = 2.0
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
_FIXED_AT_START = ("listen_host", "listen_port", "state_dir")


class CannotListen(Exception):
    pass


class Daemon:
    def __init__(self, config: Config) -> None:
        """Raises `ConfigError` or `CannotListen`."""
        self._signals = _queue_signals()  # First, since a small box takes seconds to start.
        self._heap = Heap()
        self._first_config = config
        self._lasting = Lasting(config)
        self._logs = self._lasting.logs
        self._metrics = Metrics()
        self._current = self._build(config)
        self._serving = [self._current]  # With those that still finish their requests after a reload.
        self._requests: dict[Connection, Endpoints] = {}
        self._changing = threading.Condition()
        self._reloading = threading.Lock()
        try:
            self._listener = Listener(config.listen_host, config.listen_port, self._serve, self._logs.warn)
        except (OSError, TypeError) as error:
            _notify_systemd(b"ERRNO=%d" % (getattr(error, "errno", None) or errno.EINVAL))
            cause = getattr(error, "strerror", None) or "not a host name"
            remedy = f"stop what uses it, or change listen_host or listen_port in {config.file}"
            raise CannotListen(
                f"cannot listen on {config.listen_host} port {config.listen_port}: {cause}; {remedy}"
            ) from None

    def run(self) -> None:
        threading.stack_size(STACK_BYTES)
        self._lasting.past.sessions.keep_at_most(self._listener.budget.sessions)
        self._current.app.start(keep_warm=True)
        with selectors.DefaultSelector() as ready:
            ready.register(self._signals, selectors.EVENT_READ, self._take_signal)
            ready.register(self._listener, selectors.EVENT_READ, self._listener.handle_request)
            try:
                orders = control.listen(self._first_config.file)
                ready.register(orders, selectors.EVENT_READ, partial(self._take_order, orders))
            except OSError as error:
                self._logs.warn(f"`frouterd reload` and `forget` cannot reach this daemon ({error.strerror})")
            self._logs.say(self._greeting())
            _notify_systemd(b"READY=1")
            while not self._listener.is_stopping:
                self._listener.close_turned_away()
                self._heap.tidy_when_due()
                for source, _ in ready.select(_QUIET_S):
                    source.data()
        self._stop()

    def _build(self, config: Config) -> Endpoints:
        if config.api_keys and config.trusted_networks:
            self._logs.warn("trusted_networks has no effect while api_keys is set: every caller needs a key")
        generated = None if config.api_keys else generated_key(config, self._logs.warn)
        return Endpoints(App(config, self._lasting, generated), Access(config, generated), self._metrics)

    def _greeting(self) -> str:
        host, port = self._first_config.listen_host.strip("[]"), self._listener.server_address[1]
        key = self._current.access.generated
        access = (
            f"callers from other machines need the key in {key.place}" if key else "every caller needs a key"
        )
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        tools = len(self._current.app.router.tools)
        return f"frouter {VERSION} is listening on {url} with {tools} tools; {access}"

    def _serve(self, client: Connection) -> None:
        with self._changing:
            if self._listener.is_stopping:
                raise stopping()
            self._requests[client] = endpoints = self._current
        try:
            client.claim = Claim(self._listener.budget, endpoints.app.config.max_body_bytes)
            with contextlib.closing(client.claim):
                endpoints.dispatch(client)
        finally:
            self._heap.note_use()
            with self._changing:
                del self._requests[client]
                self._changing.notify_all()
                was_last = endpoints is not self._current and endpoints not in self._requests.values()
            if was_last:
                self._retire(endpoints)

    def _take_signal(self) -> None:
        if os.read(self._signals, 1)[0] == signal.SIGHUP:
            self._in_background(self._reload)
        else:
            self._listener.is_stopping = True

    def _take_order(self, orders: socket.socket) -> None:
        with contextlib.suppress(OSError):
            self._in_background(partial(control.obey, orders.accept()[0], self._carry_out))

    def _in_background(self, work: Callable[[], object]) -> None:
        if not self._listener.start_thread(work):
            self._logs.say(f"reload failed, so nothing has changed: {NO_THREAD}")

    def _carry_out(self, order: Json) -> Json:
        if "forget" not in order:
            return self._reload()
        try:
            self._lasting.forget(order["forget"])
        except OSError as error:
            return {"error": f"{error.filename}: {error.strerror}; give it to the daemon's user"}
        return {}

    def _reload(self) -> Json:
        """How it went, for `frouterd reload`."""
        with self._reloading, self._logs.listening() as warnings:
            try:
                new = self._build(load(self._first_config.file))
                with self._changing:
                    if self._listener.is_stopping:
                        return {"error": "the daemon is stopping"}
                    new.app.start(keep_warm=True)
                    self._serving.append(new)
            except ConfigError as error:
                told = self._logs.say(f"reload failed, so nothing has changed: {error}")
                return {"error": told, "in_files": True}
            new.app.wait_for_tools(_MCP_HANDOVER_S)
            with self._changing:
                old, self._current = self._current, new
                is_unused = old not in self._requests.values()
            for name in _FIXED_AT_START:
                if getattr(new.app.config, name) != getattr(self._first_config, name):
                    self._logs.warn(f"the new {name} takes effect at the next restart")
            told = self._logs.say(f"reloaded, with {len(new.app.router.tools)} tools")
        if is_unused:
            self._retire(old)
        return {"done": told, "warnings": warnings}

    def _retire(self, old: Endpoints) -> None:
        old.app.close()
        with self._changing:
            self._serving.remove(old)
        self._heap.note_use()

    def _stop(self) -> None:
        """No call starts and no model is awaited from here on, so each request tells what it has done."""
        _notify_systemd(b"STOPPING=1")
        started = time.monotonic()
        self._lasting.past.stopping.set()
        self._listener.socket.close()
        with self._changing:
            serving = list(self._serving)
        self._drain(started + SCRIPT_GRACE_S)
        self._lasting.processes.close()
        self._drain(started + DRAIN_S)
        for endpoints in serving:
            endpoints.app.close()
        self._logs.say("stopped")

    def _drain(self, deadline: float) -> None:
        with self._changing:
            self._changing.wait_for(lambda: not self._requests, deadline - time.monotonic())


def _queue_signals() -> int:
    """A descriptor that gives each signal's number as a byte. The handlers themselves do nothing."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)  # Whoever held them back till now loses none.
    return readable


def _notify_systemd(state: bytes) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state, "\0" + address[1:] if address.startswith("@") else address)
