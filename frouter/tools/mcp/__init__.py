"""A client for the tools of MCP servers."""

from frouter.tools.mcp.servers import McpServers
from frouter.tools.mcp.supervisor import ServerOffer

__all__ = ["McpServers", "ServerOffer"]
