"""Everything that is derived from one set of tools. A change to the tools makes a new one."""

from collections.abc import Callable

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.config.userfiles import ConfigError
from frouter.proposers.memory import Memory
from frouter.proposers.model import prompts
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.phrases.book import Phrasebook
from frouter.state.store import Store
from frouter.text import digest
from frouter.tools.replies import check_template
from frouter.tools.tool import Tool
from frouter.version import VERSION


class Kit:
    def __init__(
        self,
        config: Config,
        keys: Keys,
        tools: dict[str, Tool],
        routes: Store | None,
        warn: Callable[[str], None],
        forgiving: bool = False,
    ) -> None:
        """A bad phrase or reply raises `ConfigError`, or, when `forgiving`, is dropped with a warning."""
        self.config = config
        self.keys = keys
        self.tools = dict(tools)
        self.problems: list[str] = []
        self.phrasebook = Phrasebook()
        for tool in tools.values():
            try:
                check_template(tool)
                self.phrasebook.add(tool)
            except ConfigError as error:
                if not forgiving:
                    raise
                warn(str(error))
                self.problems.append(str(error))
                self.tools[tool.name] = tool._replace(phrases=(), reply=None)
        self.model = (
            RoutingModel(config.routing, config, list(tools.values()), warn)
            if config.routing and tools
            else None
        )
        self.memory = (
            Memory(routes, self.tools, self._setup())
            if routes and config.route_memory.enabled and self.model
            else None
        )

    def _setup(self) -> str:
        config, check = self.config, self.config.fr_completion_check
        assert config.routing and self.model
        return digest(
            VERSION,
            [(tool.spec, tool.reply, tool.confirm) for tool in self.tools.values()],
            (self.model.system_prompt, prompts.check_question(check)),
            (config.routing.base_url, config.routing.model, config.routing.extra_body),
            (config.routing_confidence, config.max_tool_rounds, vars(check)),
        )
