"""A client for the tools of MCP servers."""
