"""The way in for MCP clients."""
