"""A client for the tools of MCP servers."""

from frouter.tools.mcp.servers import Host, McpServers, ServerOffer

__all__ = ["Host", "McpServers", "ServerOffer"]
