"""The tools that the gateway adds."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import mcp_types as types
import msgspec

from pointsman.engine import waiting
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Request
from pointsman.engine.tasks import check_follower
from pointsman.extensions.team.member import Member
from pointsman.gateway import task_of
from pointsman.mcp.replies import json_result, result_of, task_result
from pointsman.rules.errors import BadInput
from pointsman.rules.plans import Plan
from pointsman.rules.tasks import TaskRecord
from pointsman.service.runtime import Runtime

Handler = Callable[[Runtime, Request], Awaitable[types.CallToolResult]]


class OwnTool(NamedTuple):
    definition: types.Tool
    call: Handler


def own_tool(name: str, call: Handler, description: str, schema: Any, **hints: Any) -> dict[str, OwnTool]:
    annotations = types.ToolAnnotations(**hints) if hints else None
    tool = types.Tool(name=name, description=description, input_schema=schema, annotations=annotations)
    return {name: OwnTool(tool, call)}


def text_argument(request: Request, name: str) -> str:
    if not isinstance(value := request.args.get(name), str):
        raise BadInput(f"{request.tool} needs `{name}`, as text.", "invalid_arguments")
    return value


def one_text(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


async def _wait(runtime: Runtime, request: Request) -> types.CallToolResult:
    subject_id = text_argument(request, "id")
    if not (task := await runtime.store.read(lambda tx: tx.task_named(subject_id))):
        return result_of(await waiting.wait(runtime.ctx, subject_id, request.agent))
    check_follower(task, request.agent)
    return _told(runtime, await runtime.engine.follow_task(task.id, runtime.ctx.wait_s, through_review=True))


async def _withdraw(runtime: Runtime, request: Request) -> types.CallToolResult:
    result = result_of(await waiting.withdraw(runtime.ctx, text_argument(request, "id"), request.agent))
    result.is_error = False
    return result


async def _repeat(runtime: Runtime, request: Request) -> types.CallToolResult:
    action_id = text_argument(request, "id")
    return result_of(await runtime.repeat(action_id, request.agent, request.permitted, relay=request.relay))


async def _plan(runtime: Runtime, request: Request) -> types.CallToolResult:
    document = dict(request.args)
    if not isinstance(task_id := document.pop("task", request.task), str):
        raise BadInput("`task` is a task's ID.", "invalid_arguments")
    plan = PlanRequest(
        document, request.agent, request.person, task_id, request.key, permitted=request.permitted
    )
    task, replayed = await submit_plan(runtime.ctx, plan)
    return _told(runtime, await runtime.engine.follow_task(task.id, runtime.ctx.wait_s), replayed)


def _told(runtime: Runtime, task: TaskRecord, replayed: bool = False) -> types.CallToolResult:
    agent_drives = task.plan is not None and task.plan.drive == "agent"
    return task_result(task_of(task, runtime.store.governance, replayed), agent_drives)


def _plan_schema() -> dict[str, Any]:
    parts = msgspec.json.schema(Plan)["$defs"]
    for part in parts.values():
        part.pop("title", None)
    plan: dict[str, Any] = parts.pop("Plan")
    plan["properties"]["task"] = {"type": "string", "description": "The task that this plan is for, if any."}
    return plan | {"$defs": parts}


_WAIT = "Wait for a held or running action, or a task, and get its outcome."
_WITHDRAW = "Take back an action of yours that has not run yet."
_REPEAT = "Do a second time, on purpose, what one of your actions has done."
_PLAN = (
    "Submit several writes that belong together, for one approval. "
    "If a step or an expectation fails, the earlier steps are undone."
)
OWN_TOOLS = {
    **own_tool("pointsman_wait", _wait, _WAIT, one_text("id"), read_only_hint=True),
    **own_tool("pointsman_withdraw", _withdraw, _WITHDRAW, one_text("id"), destructive_hint=False),
    **own_tool("pointsman_repeat", _repeat, _REPEAT, one_text("id")),
    **own_tool("pointsman_plan", _plan, _PLAN, _plan_schema()),
}


def team_tools(member: Member) -> dict[str, OwnTool]:
    """For a team's member these replace the general ones."""

    async def call(_runtime: Runtime, request: Request) -> types.CallToolResult:
        result = json_result(told := await member.use(request.tool, request.args))
        result.structured_content = told
        return result

    return {each["name"]: OwnTool(types.Tool.model_validate(each), call) for each in member.definitions()}
