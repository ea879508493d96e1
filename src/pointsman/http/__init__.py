"""The HTTP server: the REST API, MCP over HTTP, and what guards both."""
