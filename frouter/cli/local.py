"""What the commands that route a message in this process have in common."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from frouter.config import Config
from frouter.keys import Keys
from frouter.models.client import ModelError
from frouter.models.request import ChatRequest
from frouter.routing.errand import Cost, Ending, Errand
from frouter.routing.health import WARM_UP_LIMIT_S
from frouter.routing.kit import Kit
from frouter.routing.run import Run, Step
from frouter.routing.turn import MAX_COMMAND_CHARS, Turn, read_turn
from frouter.server.access import stored_key
from frouter.server.service import Service, Shared
from frouter.state.logs import Logs
from frouter.text import Json, encode, printable
from frouter.watch import Watch, never

CALLER = "command line"
MCP_WAIT_S = 15.0


class Unlogged(Logs):
    """For commands that only look. Run as root, they would leave log files that the daemon cannot write."""

    def __init__(self, config: Config, tell: Callable[[str], None]) -> None:
        self._tell = tell
        super().__init__(config, Keys.of(config))

    def say(self, message: str) -> None:
        self._tell(self._keys.redact(message))


def to_stderr(message: str) -> None:
    print(f"frouterd: {printable(message)}", file=sys.stderr)


@contextmanager
def running(config: Config, logs: Logs | None = None) -> Iterator[Service]:
    service = Service(config, Shared(config, logs), stored_key(config))
    try:
        service.start(keep_warm=False)
        service.wait_for_tools(MCP_WAIT_S)
        yield service
    finally:
        service.shared.processes.close()
        service.close()


def turn_of(messages: list[Json], config: Config) -> Turn:
    body = {"messages": messages, "stream": True}
    return read_turn(ChatRequest(encode(body)), {}, CALLER, config.bypass_patterns)


def needs_model(kit: Kit, text: str) -> bool:
    remembered = kit.memory and kit.memory.recall(kit.memory.key(text, []), text)
    return not (remembered or kit.phrasebook.match(text[:MAX_COMMAND_CHARS]))


def warm_up(kit: Kit) -> None:
    """Reading the tools for the first time can take longer than a routing call may."""
    if kit.model:
        with suppress(ModelError):  # The call that follows will say what is wrong.
            kit.model.warm_up(Watch(WARM_UP_LIMIT_S))


def first_step(kit: Kit, text: str) -> tuple[Errand, Step, Cost]:
    """What would be done first for a message that starts a session. No tool runs."""
    turn, cost = turn_of([{"role": "user", "content": text}], kit.config), Cost()
    errand = Errand(turn.text)
    return errand, Ending(turn.skip) if turn.skip else Run(kit, errand, cost, never).next_step(), cost


def show(text: str) -> None:
    print(printable(text, keep="\n\t"))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
