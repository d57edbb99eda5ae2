"""One config, wired up. The daemon and every command use it."""

import threading
from collections.abc import Collection

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.config.userfiles import ConfigError
from frouter.language import Language
from frouter.models.relay import Upstreams
from frouter.proposers.learned.examples import fitting, load_examples
from frouter.proposers.learned.proposer import Learned
from frouter.proposers.learned.school import Course, School
from frouter.proposers.memory import Memory
from frouter.proposers.model import prompts
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.opinion import SecondOpinion
from frouter.proposers.model.proposer import RoutingProposer
from frouter.proposers.phrases.book import Phrasebook
from frouter.proposers.phrases.proposer import Phrases
from frouter.proposers.task import Proposer
from frouter.routing import records
from frouter.routing.exchange import Exchange
from frouter.routing.router import Past, Router
from frouter.state.key_file import GeneratedKey
from frouter.state.logs import Logs, RequestRecord
from frouter.state.store import CHAINS, HISTORY, ROUTES, SESSIONS, Store
from frouter.text import digest
from frouter.tools.catalog import Catalog
from frouter.tools.processes import Processes
from frouter.tools.replies import check_template
from frouter.tools.tool import Tool
from frouter.version import VERSION

MAX_CHAINS = 500


class Lasting:
    """What lasts as long as the process. A reload builds a new `App` on it."""

    def __init__(self, config: Config, logs: Logs | None = None) -> None:
        self.logs = logs or Logs(config, Keys.of(config))
        self.past = Past(config.state_dir, self.logs.warn)
        self.routes = Store(config.state_dir / ROUTES, config.route_memory.max_entries, self.logs.warn)
        self.school = School(config.state_dir, self.logs.warn, saves=logs is None)
        self.chains = Store(config.state_dir / CHAINS, MAX_CHAINS, self.logs.warn)
        self.processes = Processes()

    def forget(self, kinds: Collection[str]) -> None:
        """What is in memory too, which `frouterd forget` cannot reach by itself. Raises OSError."""
        if ROUTES in kinds:
            self.routes.clear()
            self.school.forget()
        if SESSIONS in kinds:
            self.past.sessions.forget()
            self.chains.clear()
        if HISTORY in kinds:
            self.past.history.store.clear()


class App:
    def __init__(self, config: Config, lasting: Lasting, generated: GeneratedKey | None = None) -> None:
        """Raises `ConfigError`. It starts nothing and changes nothing shared until `start`."""
        self.config = config
        self.lasting = lasting
        self.logs, self.past = lasting.logs, lasting.past
        self.keys = Keys.of(config, generated.value if generated else "")
        self.language = Language(config.ignore_words, config.yes_words)
        self.upstreams = Upstreams(config, self.logs.warn)
        self._second_opinion = SecondOpinion(config, self.logs.warn)
        remedy = f'Set "upstream" (base_url, model, api_key) in {config.file.name}.'
        self.no_upstream = f"The tools gave no full answer, and there is no upstream model. {remedy}"
        self.catalog = Catalog(config, self.keys, lasting.processes, self.logs.warn)
        self._examples = load_examples(config.examples_file)
        self.skipped: str | None = None
        self._wire(self.catalog.tools(), forgiving=False)
        self._keeps_warm = self._closed = False
        self._changing = threading.Lock()

    def start(self, keep_warm: bool) -> None:
        self._keeps_warm = keep_warm
        self.logs.configure(self.config, self.keys)
        self.lasting.routes.capacity = self.config.route_memory.max_entries
        with self._changing:
            self.catalog.connect(self._tools_changed)
            self._warm_up()

    def wait_for_tools(self, seconds: float) -> None:
        if self.catalog.mcp:
            self.catalog.mcp.wait(seconds)
            self._tools_changed()

    def log(
        self, exchange: Exchange, client: str, ms: float, status: int, relayed: str | None
    ) -> RequestRecord:
        """`relayed` is the upstream's answer, if it accepted the request."""
        record = records.log_record(exchange, self.router.tools, client, ms, status)
        self.logs.request(record)
        if self.config.debug_logging.enabled:
            lines = records.local_lines(exchange), records.handoff_lines(exchange, relayed)
            self.logs.transcript(exchange.session_name, *lines)
        return record

    def close(self) -> None:
        with self._changing:
            self._closed = True
        self.catalog.close()
        self.upstreams.close()
        self._second_opinion.close()
        if self.model:
            self.model.close()

    def _wire(self, listed: dict[str, Tool], forgiving: bool) -> None:
        """A bad phrase or reply raises `ConfigError`, or, when `forgiving`, is dropped with a warning."""
        config, warn = self.config, self.logs.warn
        tools, phrasebook, problems = dict(listed), Phrasebook(self.language), []
        for tool in listed.values():
            try:
                check_template(tool)
                phrasebook.add(tool)
            except ConfigError as error:
                if not forgiving:
                    raise
                warn(str(error))
                problems.append(str(error))
                tools[tool.name] = tool._replace(phrases=(), reply=None)
        model = (
            RoutingModel(config.routing, config, list(tools.values()), warn)
            if config.routing and tools
            else None
        )

        examples, skipped = fitting(self._examples, tools)
        if skipped and skipped != self.skipped:
            warn(skipped)
        self.skipped = skipped

        learned = Learned(examples, self.lasting.school, not config.fr_completion_check.always_true)
        proposers: list[Proposer] = [Phrases(phrasebook), learned]
        if model and config.route_memory.enabled:
            setup = _setup(config, tools)
            proposers.append(Memory(self.lasting.routes, setup, self.language, model.may_report))
        if model:
            proposers.append(RoutingProposer(model, config))
        if config.has_second_opinion:
            proposers.append(self._second_opinion)

        self._listed, self.phrasebook, self.problems, self.model = listed, phrasebook, problems, model
        self.router = Router(config, self.keys, self.language, tools, proposers, self.past)

    def _tools_changed(self) -> None:
        with self._changing:
            if self._closed or (tools := self.catalog.tools()) == self._listed:
                return
            old = self.model
            self._wire(tools, forgiving=True)
            self._warm_up()
        if old:
            old.close()

    def _warm_up(self) -> None:
        course = Course(self._examples, self.router.tools, self.language, self.config.ignore_words)
        self.lasting.school.begin(course)
        if self._keeps_warm and self.model:
            self.model.health.start()


def _setup(config: Config, tools: dict[str, Tool]) -> str:
    """Everything besides the conversation that a remembered route depended on."""
    assert config.routing
    check = config.fr_completion_check
    return digest(
        VERSION,
        [(tool.spec, tool.reply, tool.confirm) for tool in tools.values()],
        (prompts.system_prompt(check), prompts.check_question(check)),
        (config.routing.base_url, config.routing.model, config.routing.extra_body),
        (config.routing_confidence, config.max_tool_rounds, check._asdict()),
    )
