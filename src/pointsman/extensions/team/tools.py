"""The MCP tools of a team's member, which take the place of the gateway's general ones."""

import mcp_types as types

from pointsman.extensions.team.member import Member
from pointsman.extensions.team.roles import role_of
from pointsman.mcp.own_tools import OwnCall, OwnTool
from pointsman.mcp.replies import json_result
from pointsman.service.agents import AgentService


def members_tools(agent: AgentService, tools: dict[str, OwnTool]) -> dict[str, OwnTool]:
    if (role := role_of(agent.runtime, agent.name)) is None:
        return tools
    member = Member(agent.runtime, agent.name, agent.person, role, agent.tools)

    async def use(_agent: AgentService, call: OwnCall) -> types.CallToolResult:
        result = json_result(told := await member.use(call.tool, call.args))
        result.structured_content = told
        return result

    return {each["name"]: OwnTool(types.Tool.model_validate(each), use) for each in member.definitions()}
