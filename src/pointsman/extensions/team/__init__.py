"""A team of agents with separated duties: roles, skills, handoffs, and their export to AgentTeams."""
