"""A team of agents with separated duties: roles, skills, handoffs, and their export to AgentTeams."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    needs=("cases", "claims"),
    heading="For work of several steps",
    commands={"skills": "commands:skills", "team": "commands:team"},
    settings={"team": "settings:TEAM"},
    hooks={"mcp_tools": "tools:members_tools", "agent_limit": "roles:limit_of"},
)
