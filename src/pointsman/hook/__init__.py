"""The way in for a coding agent's own tools."""
