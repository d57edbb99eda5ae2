"""The daemon's life: start, reload on HUP, drain on TERM. The main thread accepts and takes the signals."""

import contextlib
import errno
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from frouter.config import Config, load
from frouter.config.userfiles import ConfigError
from frouter.server.errors import HttpError
from frouter.server.heap import Heap
from frouter.server.listener import Listener
from frouter.server.service import Service, Shared
from frouter.state.key_file import generated_key
from frouter.version import VERSION

DRAIN_S = 3.0  # procd kills after five, and the scripts and MCP servers still have to be ended.
_LAST_WORDS_S = 0.2
_MCP_HANDOVER_S = 3.0
_QUIET_S = 2.0
_STACK_BYTES = 4 * 2**20  # With musl's 128 kB, deeply nested JSON would crash before a RecursionError.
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
        self._shared = Shared(config)
        self._logs = self._shared.logs
        self._service = self._build(config)
        self._services = [self._service]  # With those that still finish their requests after a reload.
        self._swapping = threading.Lock()
        self._reloading = threading.Lock()
        try:
            self._listener = Listener(config.listen_host, config.listen_port, self._admit, self._logs.warn)
        except (OSError, TypeError) as error:
            _notify_systemd(b"ERRNO=%d" % (getattr(error, "errno", None) or errno.EINVAL))
            cause = getattr(error, "strerror", None) or "not a host name"
            remedy = f"stop what uses it, or change listen_host or listen_port in {config.file}"
            raise CannotListen(
                f"cannot listen on {config.listen_host} port {config.listen_port}: {cause}; {remedy}"
            ) from None

    def run(self) -> None:
        threading.stack_size(_STACK_BYTES)
        self._service.start(keep_warm=True)
        self._logs.say(self._greeting())
        _notify_systemd(b"READY=1")
        with selectors.DefaultSelector() as ready:
            ready.register(self._signals, selectors.EVENT_READ)
            ready.register(self._listener, selectors.EVENT_READ)
            while not self._listener.is_stopping:
                self._listener.close_turned_away()
                self._heap.tidy_when_due()
                for source, _ in ready.select(_QUIET_S):
                    if source.fileobj is self._listener:
                        self._listener.handle_request()
                    elif os.read(self._signals, 1)[0] == signal.SIGHUP:
                        threading.Thread(target=self._reload, name="reload", daemon=True).start()
                    else:
                        self._listener.is_stopping = True
        self._stop()

    def _build(self, config: Config) -> Service:
        if config.api_keys and config.trusted_networks:
            self._logs.warn("trusted_networks has no effect while api_keys is set: every caller needs a key")
        return Service(
            config, self._shared, None if config.api_keys else generated_key(config, self._logs.warn)
        )

    def _greeting(self) -> str:
        host, port = self._first_config.listen_host.strip("[]"), self._listener.server_address[1]
        key = self._service.generated_key
        access = (
            f"callers from other machines need the key in {key.place}" if key else "every caller needs a key"
        )
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        tools = len(self._service.router.kit.tools)
        return f"frouter {VERSION} is listening on {url} with {tools} tools; {access}"

    @contextmanager
    def _admit(self) -> Iterator[Service]:
        with ExitStack() as using:
            with self._swapping:
                if self._listener.is_stopping:
                    raise HttpError(
                        503, "stopping", "frouter is stopping. Try again soon.", {"Retry-After": "5"}
                    )
                service = self._service
                using.enter_context(service.in_use())
            using.callback(self._heap.note_use)
            yield service

    def _reload(self) -> None:
        with self._reloading:
            try:
                new = self._build(load(self._first_config.file))
            except ConfigError as error:
                self._logs.say(f"reload failed, so nothing has changed: {error}")
                return
            with self._swapping:
                if self._listener.is_stopping:
                    return
                self._services.append(new)
                new.start(keep_warm=True)
            new.wait_for_tools(_MCP_HANDOVER_S)
            with self._swapping:
                old, self._service = self._service, new
            for name in _FIXED_AT_START:
                if getattr(new.config, name) != getattr(self._first_config, name):
                    self._logs.warn(f"the new {name} takes effect at the next restart")
            self._logs.say(f"reloaded, with {len(new.router.kit.tools)} tools")
        old.wait_until_idle(None)
        old.close()
        with self._swapping:
            self._services.remove(old)
        self._heap.note_use()

    def _stop(self) -> None:
        _notify_systemd(b"STOPPING=1")
        self._listener.socket.close()
        with self._swapping:
            services = list(self._services)
        _drain(services, DRAIN_S)
        self._shared.processes.close()
        _drain(services, _LAST_WORDS_S)
        for service in services:
            service.close()
        self._logs.say("stopped")


def _drain(services: list[Service], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for service in services:
        service.wait_until_idle(deadline - time.monotonic())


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
