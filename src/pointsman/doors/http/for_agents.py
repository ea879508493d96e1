"""The routes that agents call."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from pointsman.action import Task
from pointsman.core.errors import Refused
from pointsman.core.lifecycle import UNFINISHED, State
from pointsman.core.tools import Reply
from pointsman.doors.http.problems import json_response, problem
from pointsman.doors.http.routing import Api, Body, Call
from pointsman.engine import calls, handover
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Answer, Request
from pointsman.engine.views.tools import tools_shown
from pointsman.gateway import action_of, task_of
from pointsman.team.roles import role_of

api = Api()
Label = Annotated[str, Meta(min_length=1, max_length=255)]


class Wait(Struct):
    wait: (
        Annotated[float, Meta(ge=0, le=1e6, description="Seconds, up to the server's own `wait`.")] | None
    ) = None


class ActionRequest(Body, kw_only=True):
    tool: Label
    args: dict[str, Any] = {}
    task: Label | None = None
    context: dict[str, Any] | None = None


class PlanSubmission(Body, kw_only=True):
    plan: Annotated[dict[str, Any], Meta(description="As in a plan's file.")]
    task: Label | None = None


class Outcome(Body, kw_only=True):
    state: Literal["succeeded", "failed"]
    result: Any = None
    error: str = ""


class Action(Struct, kw_only=True):
    id: str | None
    state: State
    result: Any = None
    error: str | None = None
    code: str | None = None
    reason: str = ""
    replayed: bool = False
    edited_args: dict[str, Any] | None = None
    passport: str | None = None


def _wait(call: Call, default: float = float("inf")) -> float:
    return min(default if call.query.wait is None else call.query.wait, call.who.site.ctx.wait_s)


def _told(answer: Answer, passport: str | None = None, refusals: bool = True) -> Response:
    action: dict[str, Any] = vars(action_of(answer)) | {"passport": passport}
    if answer.conflict:
        return problem(answer.conflict, answer.reason, id=action["id"], state=action["state"], action=action)
    if refusals and action["state"] == "denied":
        return problem(action["code"], action["reason"], id=action["id"], state="denied", action=action)
    return json_response(action, 202 if action["state"] in UNFINISHED else 200)


def _request(call: Call, elsewhere: bool = False) -> Request:
    body, who, headers = call.body, call.who, call.request.headers
    key = headers.get("idempotency-key")
    return Request(
        tool=body.tool,
        args=body.args,
        agent=who.name,
        person=who.person,
        key=key and _header_text(key),
        context=body.context,
        task=body.task or "",
        permitted=who.tools or (),
        elsewhere=elsewhere,
        trace=headers if "traceparent" in headers else None,
    )


def _header_text(value: str) -> str:
    """A key means the same here as at the other doors."""
    return value.encode("latin-1").decode(errors="backslashreplace")


@api.route("GET", "/tools", "agent", returns=list[dict[str, Any]])
async def list_tools(call: Call) -> Any:
    """The tools that this agent may call."""
    return await tools_shown(call.who.site.ctx, call.who.tools or ())


@api.route("POST", "/actions", "agent", body=ActionRequest, query=Wait, returns=Action, keyed=True)
async def call_tool(call: Call) -> Response:
    """Call a tool. A held call is answered at once."""
    return _told(await call.who.site.call(_request(call), _wait(call)))


@api.route("GET", "/actions/{id}", "anyone", query=Wait, returns=Action)
async def get_action(call: Call) -> Response:
    """An action, after waiting for it. Only its own agent gets more than its ID and state."""
    who = call.who
    action = await who.site.store.read(lambda tx: tx.action(call.id))
    if not who.is_agent or action.call.agent != who.name:
        return _told(Answer(action=action, own=False), refusals=False)
    return _told(await calls.wait(who.site.ctx, call.id, who.name, _wait(call, 0)), refusals=False)


@api.route("POST", "/actions/{id}/withdraw", "agent", returns=Action)
async def withdraw_action(call: Call) -> Response:
    """Take back an action that has not run."""
    return _told(await calls.withdraw(call.who.site.ctx, call.id, call.who.name))


@api.route("POST", "/actions/{id}/repeat", "agent", query=Wait, returns=Action)
async def repeat_action(call: Call) -> Response:
    """Do a second time, on purpose, what an action did."""
    who = call.who
    return _told(await who.site.repeat(call.id, who.name, who.tools or (), _wait(call)))


@api.route("POST", "/passports", "agent", body=ActionRequest, returns=Action, keyed=True)
async def request_passport(call: Call) -> Response:
    """Ask for the authority to run something elsewhere. After a hold, send the same request again."""
    site = call.who.site
    return _told(*await handover.redeem(site.ctx, await site.call(_request(call, elsewhere=True), 0)))


@api.route("POST", "/actions/{id}/outcome", "agent", body=Outcome, returns=Action)
async def report_outcome(call: Call) -> Response:
    """Say how an action that was handed over ended. `failed` means that it certainly had no effect."""
    body = call.body
    reply = Reply("ok", body.result) if body.state == "succeeded" else Reply("error", body.result, body.error)
    return _told(await handover.report(call.who.site.ctx, call.id, call.who.name, reply))


def _task_told(task: Task) -> Response:
    return json_response(asdict(task), 200 if task.verdict or task.state == "turned_back" else 202)


@api.route("POST", "/plans", "agent", body=PlanSubmission, query=Wait, returns=Task, keyed=True)
async def run_plan(call: Call) -> Response:
    """Submit a plan, and follow its task as far as it can go."""
    who, site, key = call.who, call.who.site, call.request.headers.get("idempotency-key")
    if role_of(site, who.name):
        raise Refused("In a team, the planner submits plans, with `team_plan`.", "forbidden")
    request = PlanRequest(
        call.body.plan, who.name, who.person, call.body.task or "", key and _header_text(key)
    )
    task, replayed = await submit_plan(site.ctx, request._replace(permitted=who.tools or ()))
    return _task_told(
        task_of(await site.engine.follow_task(task.id, _wait(call)), site.store.governance, replayed)
    )


@api.route("GET", "/tasks/{id}", "anyone", query=Wait, returns=Task)
async def get_task(call: Call) -> Response:
    """A task, after waiting for it."""
    who, site = call.who, call.who.site
    task = await site.store.read(lambda tx: tx.task(call.id))
    if who.is_agent and task.agent != who.name:
        raise Refused(f"{task.id} ({task.state}) is another agent's task.", "denied")
    task = await site.engine.follow_task(call.id, _wait(call, 0), through_review=True)
    return _task_told(task_of(task, site.store.governance))


@api.route("POST", "/presence", "agent")
async def show_alive(call: Call) -> Any:
    """Show that this agent could take over a stalled plan."""
    await call.who.site.engine.alive(call.who.name)
    return {"agent": call.who.name}
