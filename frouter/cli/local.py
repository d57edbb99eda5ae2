"""The daemon's router in this process, for the commands that try it out."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from frouter.cli.output import to_stderr
from frouter.config import Config
from frouter.config.keys import Keys
from frouter.models.client import ModelError
from frouter.models.request import ChatRequest
from frouter.net.watch import Watch, never
from frouter.proposers.model.health import WARM_UP_LIMIT_S
from frouter.routing.errand import Cost, Ending, Errand
from frouter.routing.kit import Kit
from frouter.routing.run import Run, Step
from frouter.routing.turn import Turn, read_turn
from frouter.server.service import Service, Shared
from frouter.state.key_file import stored_key
from frouter.state.logs import Logs, RequestRecord
from frouter.text import Json, encode

CALLER = "command line"
MCP_WAIT_S = 15.0
_SILENCE_S = 3.0


class Unlogged(Logs):
    """Writes no file. Run as root, a command would leave logs that the daemon cannot write."""

    def __init__(self, config: Config, tell: Callable[[str], None] = to_stderr) -> None:
        self._tell = tell
        super().__init__(config, Keys.of(config))

    def say(self, message: str) -> None:
        self._tell(self._keys.redact(message))

    def request(self, record: RequestRecord) -> None:
        pass

    def transcript(self, session: str, local: list[str], handoff: list[str]) -> None:
        pass


@contextmanager
def opened(config: Config, logs: Logs | None = None) -> Iterator[Service]:
    """Without MCP tools until `connect`. Scripts and servers end with the command, also on a signal."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    service = Service(config, Shared(config, logs), stored_key(config))
    service.logs.configure(config, service.keys)
    try:
        yield service
    finally:
        service.shared.processes.close()
        service.close()


def connect(service: Service) -> None:
    with waiting_for("the MCP servers"):
        service.start(keep_warm=False)
        service.wait_for_tools(MCP_WAIT_S)


def warm_up(kit: Kit) -> ModelError | None:
    """Reading the tools for the first time can take longer than a routing call may."""
    try:
        if kit.model:
            with waiting_for("the routing model"):
                kit.model.warm_up(Watch(WARM_UP_LIMIT_S))
    except ModelError as error:
        return error
    return None


def prepare_for(text: str, service: Service) -> None:
    """Waits for no server or model that this message can do without."""
    if service.router.kit.phrasebook.match(text):
        return
    connect(service)
    kit = service.router.kit
    if not (kit.phrasebook.match(text) or (kit.memory and kit.memory.recall(kit.memory.key(text, []), text))):
        warm_up(kit)  # If it fails, the call that follows will say why.


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Says so on a terminal, once it takes long."""
    notice = threading.Timer(_SILENCE_S, to_stderr, [f"waiting for {what}..."])
    if sys.stderr.isatty():
        notice.start()
    try:
        yield
    finally:
        notice.cancel()


def turn_of(messages: list[Json], config: Config) -> Turn:
    body = {"messages": messages, "stream": True}
    return read_turn(ChatRequest(encode(body)), {}, CALLER, config.bypass_patterns)


def first_step(kit: Kit, text: str) -> tuple[Errand, Step]:
    """What would be done first for a message that starts a session. No tool runs."""
    turn = turn_of([{"role": "user", "content": text}], kit.config)
    errand = Errand(turn.text)
    return errand, Ending(turn.skip) if turn.skip else Run(kit, errand, Cost(), never).next_step()
