"""The daemon's router in this process, for the commands that try it out."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from frouter.apis.chat import ChatRequest
from frouter.app import App, Lasting
from frouter.cli.output import to_stderr
from frouter.config import Config
from frouter.config.keys import Keys
from frouter.models.answers import Completion
from frouter.models.client import ModelError
from frouter.net.watch import Watch
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.health import WARM_UP_LIMIT_S
from frouter.proposers.task import Ending, Proposer, Task
from frouter.routing.turn import Caller, Turn
from frouter.state.key_file import stored_key
from frouter.state.logs import Logs, RequestRecord
from frouter.text import Json

CALLER = Caller("command line")
MCP_WAIT_S = 15.0
_SILENCE_S = 3.0


class Unlogged(Logs):
    """Writes no file. Run as root, a command would leave logs that the daemon cannot write."""

    def __init__(self, config: Config, tell: Callable[[str], None] = to_stderr) -> None:
        self._tell = tell
        super().__init__(config, Keys.of(config))

    def say(self, message: str) -> str:
        self._tell(line := self._keys.redact(message))
        return line

    def request(self, record: RequestRecord) -> None:
        pass

    def transcript(self, session: str, local: list[str], handoff: list[str]) -> None:
        pass


@contextmanager
def opened(config: Config, logs: Logs | None = None) -> Iterator[App]:
    """Without MCP tools until `connect`. Scripts and servers end with the command, also on a signal."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    app = App(config, Lasting(config, logs), stored_key(config))
    app.logs.configure(config, app.keys)
    try:
        yield app
    finally:
        app.lasting.processes.close()
        app.close()


def connect(app: App) -> None:
    with waiting_for("the MCP servers"):
        app.start(keep_warm=False)
        app.wait_for_tools(MCP_WAIT_S)


def wait_for_matcher(app: App, latest: bool = True) -> None:
    """Learning the latest lessons takes as long as learning all the examples."""
    school = app.lasting.school
    with waiting_for("the matcher to learn the examples"):
        while not school.is_ready.wait(0.005) and (latest or school.matcher is None):
            pass


def warm_up(app: App, other: RoutingModel | None = None) -> ModelError | None:
    """Reading the tools for the first time can take longer than a routing call may."""
    try:
        if model := other or app.model:
            with waiting_for("the routing model"):
                model.warm_up(Watch(WARM_UP_LIMIT_S))
    except ModelError as error:
        return error
    return None


def prepare_for(text: str, app: App, latest: bool = True) -> None:
    """Waits for no server or model that this message can do without."""

    if isinstance(_instant_step(app, text), Completion):
        return
    connect(app)
    wait_for_matcher(app, latest)
    if isinstance(step := _instant_step(app, text), Ending) and step.why != "no-command":
        warm_up(app)  # If it fails, the call that follows will say why.


def _instant_step(app: App, text: str) -> Completion | Ending:
    return first_step(app, text, [proposer for proposer in app.router.proposers if proposer.is_instant])[1]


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


def read(messages: list[Json], config: Config) -> tuple[ChatRequest, Turn]:
    request = ChatRequest({"messages": messages, "stream": True})
    return request, request.turn({}, CALLER, config.bypass_patterns)


def first_step(app: App, text: str, proposers: Sequence[Proposer]) -> tuple[Task, Completion | Ending]:
    return app.router.preview(read([{"role": "user", "content": text}], app.config)[1], proposers)
