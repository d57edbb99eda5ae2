"""All the tools on offer: scripts, then MCP servers' tools, then builtins."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from frouter.config import Config
from frouter.config.keys import Keys
from frouter.tools.builtins import builtin_tools
from frouter.tools.declarations import Declaration, read_declarations
from frouter.tools.processes import Launch, Processes
from frouter.tools.schema_syntax import schema_problem
from frouter.tools.scripts import BadScript, command_for, find_scripts, run_script
from frouter.tools.tool import Tool, no_parameters

if TYPE_CHECKING:
    from frouter.tools.mcp.servers import McpServers


class Catalog:
    def __init__(self, config: Config, keys: Keys, processes: Processes, warn: Callable[[str], None]) -> None:
        """Raises `ConfigError`. Nothing is started until `connect`."""
        self._config = config
        self._warn = warn
        self._stopping = processes.stopping
        self._environment = keys.child_environment()
        base = {"FR_TOOLS_BASE_DIR": str(config.tools_base_dir)} if config.tools_base_dir else {}
        self._launch_for = partial(Launch, processes, {**self._environment, **base}, config.file.parent)
        self._declared = self._read_declarations()
        self.scripts = find_scripts(config.scripts_dir)
        self._builtins = {tool.name: tool for tool in builtin_tools(config, self._launch_for)}
        self.without_script: list[str] = []
        self.unusable: list[str] = []
        self._own = [tool for line in self._declared.values() if (tool := self._script_tool(line))]
        self.mcp: McpServers | None = None

    def connect(self, on_change: Callable[[], None]) -> None:
        """Raises `ConfigError`, with nothing left running, when the box has no thread to spare."""
        if self._config.mcp_servers:
            from frouter.tools.mcp.servers import Host, McpServers

            host = Host(self._config.file.parent, self._environment, self._stopping, on_change, self._warn)
            self.mcp = McpServers(self._config.mcp_servers, host)
            self.mcp.start()

    def tools(self) -> dict[str, Tool]:
        tools, self.unusable = {tool.name: tool for tool in self._own}, []
        for tool in self.mcp.tools() if self.mcp else ():
            tool = self._declared[tool.name].applied_to(tool) if tool.name in self._declared else tool
            if problem := schema_problem(tool.parameters):
                self.unusable.append(f"{tool.origin}: {tool.name} is left out: {problem}")
                self._warn(self.unusable[-1])
            else:
                tools.setdefault(tool.name, tool)
        return tools | {name: tool for name, tool in self._builtins.items() if name not in self._declared}

    def awaited(self) -> list[str]:
        """The names in functions.jsonl of MCP tools that no server has listed."""
        listed = self.tools()
        return [name for name in self._declared if name not in listed and self._is_for_mcp(name)]

    def close(self) -> None:
        if self.mcp:
            self.mcp.close()

    def _read_declarations(self) -> dict[str, Declaration]:
        path = self._config.functions_file
        if path == self._config.file.parent / Config().functions_file and not os.path.lexists(path):
            if not self._config.mcp_servers:
                self._warn(f"{path} does not exist, so there are no scripts; declare your tools there")
            return {}
        return read_declarations(path)

    def _is_for_mcp(self, name: str) -> bool:
        return "__" in name and bool(self._config.mcp_servers) and name not in self.scripts

    def _script_tool(self, line: Declaration) -> Tool | None:
        script = self.scripts.get(line.name)
        if script is None:
            if line.name in self._builtins and line.parameters is None:
                return line.applied_to(self._builtins[line.name])
            if not self._is_for_mcp(line.name):
                self.without_script.append(line.name)
                wanted = self._config.scripts_dir / f"{line.name}.sh"
                self._warn(f"{line.origin}: {line.name} has no script and is left out; write {wanted}")
            return None
        try:
            command_for(script)
        except BadScript as error:
            self._warn(str(error))
        parameters = line.parameters or no_parameters()
        launch = self._launch_for(line.name)
        run = partial(run_script, launch, script, parameters.get("properties", {}))
        return line.applied_to(Tool(line.name, "", parameters, run, queue=launch))
