"""The tools that the gateway adds."""

from typing import Any

import mcp_types as types
import msgspec

from pointsman.core.errors import BadInput, Refused
from pointsman.core.plans import Plan
from pointsman.core.tasks import TaskRecord
from pointsman.doors.mcp.replies import result_of, task_result
from pointsman.engine import calls
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Request
from pointsman.gateway import task_of
from pointsman.site import Site


def _by_id(name: str, description: str, **hints: Any) -> types.Tool:
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    return types.Tool(
        name=name, description=description, input_schema=schema, annotations=types.ToolAnnotations(**hints)
    )


def _plan_schema() -> dict[str, Any]:
    parts = msgspec.json.schema(Plan)["$defs"]
    for part in parts.values():
        part.pop("title", None)
    plan: dict[str, Any] = parts.pop("Plan")
    plan["properties"]["task"] = {"type": "string", "description": "The task that this plan is for, if any."}
    return plan | {"$defs": parts}


OWN_TOOLS = [
    _by_id(
        "pointsman_wait",
        "Wait for a held or running action, or a task, and get its outcome.",
        read_only_hint=True,
    ),
    _by_id(
        "pointsman_withdraw", "Take back an action of yours that has not run yet.", destructive_hint=False
    ),
    _by_id("pointsman_repeat", "Do a second time, on purpose, what one of your actions has done."),
    types.Tool(
        name="pointsman_plan",
        description="Submit several writes that belong together, for one approval. "
        "If a step or an expectation fails, the earlier steps are undone.",
        input_schema=_plan_schema(),
    ),
]


async def call_own_tool(site: Site, request: Request) -> types.CallToolResult:
    if request.problem:
        raise request.problem
    if request.tool == "pointsman_plan":
        document = dict(request.args)
        task_id = document.pop("task", request.task)
        if not isinstance(task_id, str):
            raise BadInput("`task` is a task's ID.", "invalid_arguments")
        plan = PlanRequest(
            document, request.agent, request.person, task_id, request.key, permitted=request.permitted
        )
        task, replayed = await submit_plan(site.ctx, plan)
        return _told(site, await site.engine.follow_task(task.id, site.ctx.wait_s), replayed)
    subject_id = request.args.get("id")
    if not isinstance(subject_id, str):
        raise BadInput("Give the `id` that the gateway named.", "invalid_arguments")
    if request.tool == "pointsman_withdraw":
        result = result_of(await calls.withdraw(site.ctx, subject_id, request.agent))
        result.is_error = False
        return result
    if request.tool == "pointsman_repeat":
        return result_of(await site.repeat(subject_id, request.agent, request.permitted, relay=request.relay))
    if named := await site.store.read(lambda tx: tx.task_named(subject_id)):
        if named.agent != request.agent:
            raise Refused(f"{named.id} ({named.state}) is another agent's task.", "denied")
        return _told(site, await site.engine.follow_task(named.id, site.ctx.wait_s, through_review=True))
    return result_of(await calls.wait(site.ctx, subject_id, request.agent))


def _told(site: Site, task: TaskRecord, replayed: bool = False) -> types.CallToolResult:
    agent_drives = task.plan is not None and task.plan.drive == "agent"
    return task_result(task_of(task, site.store.governance, replayed), agent_drives)
