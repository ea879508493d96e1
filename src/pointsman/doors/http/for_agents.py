"""The routes that agents call, which are the methods of `Client`."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from pointsman.action import Action, Task
from pointsman.case import Case, CaseRequest, carry_out
from pointsman.core.errors import Refused
from pointsman.core.lifecycle import UNFINISHED
from pointsman.core.tasks import TaskRecord
from pointsman.desk import Desk
from pointsman.doors.http.problems import json_response, problem
from pointsman.doors.http.routing import Body, Call, Items, Label, Routes, Wait
from pointsman.engine import calls, handover
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Answer, Request, place_in
from pointsman.engine.tasks import memory
from pointsman.engine.tasks.evidence import Author
from pointsman.engine.tasks.following import check_follower
from pointsman.engine.views.tools import tools_shown
from pointsman.gateway import action_of, task_of
from pointsman.team.roles import reachable_tools, role_of

routes = Routes()


class ActionRequest(Body, kw_only=True):
    tool: Label
    args: dict[str, Any] = {}
    task: Label | None = None
    context: dict[str, Any] | None = None


class PassportRequest(ActionRequest, kw_only=True):
    folder: Annotated[str | None, Meta(description="Where it is to run.")] = None


class PlanSubmission(Body, kw_only=True):
    plan: Annotated[dict[str, Any], Meta(description="As in a plan's file.")]
    task: Label | None = None


class Report(Body, kw_only=True):
    succeeded: bool
    result: Any = None
    error: str = ""
    no_effect: Annotated[bool, Meta(description="False for a failure that may have taken effect.")] = True


class Search(Struct):
    query: str
    limit: int = 10


def _wait(call: Call, default: float = float("inf")) -> float:
    return min(default if call.query.wait is None else call.query.wait, call.who.site.ctx.wait_s)


def _key(call: Call) -> str | None:
    """As UTF-8, so that a key means the same here as at the other doors."""
    key = call.headers.get(b"idempotency-key")
    return None if key is None else key.decode(errors="backslashreplace")


def _permitted(call: Call) -> tuple[str, ...]:
    return reachable_tools(call.who.site, call.who.name, call.who.tools)


def _refuse_team_member(call: Call) -> None:
    if role := role_of(call.who.site, call.who.name):
        raise Refused(f"A team's {role} works through its own tools, at /mcp.", "forbidden")


def _request(call: Call, elsewhere: bool = False) -> Request:
    trace = None
    if b"traceparent" in call.headers:
        trace = {name.decode("latin-1"): value.decode("latin-1") for name, value in call.headers.items()}
    return Request(
        tool=call.body.tool,
        args=call.body.args,
        agent=call.who.name,
        person=call.who.person,
        key=_key(call),
        context=call.body.context,
        task=call.body.task or "",
        permitted=_permitted(call),
        elsewhere=elsewhere,
        place=place_in(call.body.folder) if elsewhere else None,
        trace=trace,
    )


def _action(answer: Answer, passport: str | None = None, refusals: bool = True) -> Response:
    action: dict[str, Any] = vars(action_of(answer)) | {"passport": passport}
    if answer.conflict or (refusals and action["state"] == "denied"):
        code, detail = answer.conflict or action["code"], answer.reason or action["reason"]
        return problem(code, detail, id=action["id"], state=action["state"], action=action)
    return json_response(action, 202 if action["state"] in UNFINISHED else 200)


def _task(call: Call, record: TaskRecord, replayed: bool = False) -> Response:
    task = task_of(record, call.who.site.store.governance, replayed)
    return json_response(task, 200 if task.verdict or task.state == "turned_back" else 202)


@routes.add("GET", "/tools", "anyone", returns=Items)
async def list_tools(call: Call) -> Items:
    """The tools that this agent may call, or for a person all of them, with their accepted definitions."""
    site, is_agent = call.who.site, call.who.is_agent
    shown = await tools_shown(site.ctx, _permitted(call) if is_agent else ("*",))
    definitions = {definition["name"]: definition for definition in shown}
    tools = [each for each in await Desk(site).tools() if each["name"] in definitions or not is_agent]
    return Items([tool | {"definition": definitions.get(tool["name"])} for tool in tools])


@routes.add("POST", "/actions", "agent", body=ActionRequest, query=Wait, returns=Action, keyed=True)
async def call_tool(call: Call) -> Response:
    """Call a tool. A held call is answered at once."""
    return _action(await call.who.site.call(_request(call), _wait(call)))


@routes.add("GET", "/actions/{id}", "agent", query=Wait, returns=Action)
async def get_action(call: Call) -> Response:
    """An action, after waiting for it. Only its own agent gets more than its ID and state."""
    site, agent = call.who.site, call.who.name
    action = await site.store.read(lambda tx: tx.action(call.id))
    if action.call.agent != agent:
        return _action(Answer(action=action, own=False), refusals=False)
    return _action(await calls.wait(site.ctx, call.id, agent, _wait(call, 0)), refusals=False)


@routes.add("POST", "/actions/{id}/withdraw", "agent", returns=Action)
async def withdraw_action(call: Call) -> Response:
    """Take back an action that has not run."""
    return _action(await calls.withdraw(call.who.site.ctx, call.id, call.who.name))


@routes.add("POST", "/actions/{id}/repeat", "agent", query=Wait, returns=Action)
async def repeat_action(call: Call) -> Response:
    """Do a second time, on purpose, what an action did."""
    return _action(await call.who.site.repeat(call.id, call.who.name, _permitted(call), _wait(call)))


@routes.add("POST", "/passports", "agent", body=PassportRequest, returns=Action, keyed=True)
async def request_passport(call: Call) -> Response:
    """Ask for the authority to run something elsewhere. After a hold, send the same request again."""
    site = call.who.site
    return _action(*await handover.redeem(site.ctx, await site.call(_request(call, elsewhere=True), 0)))


@routes.add("POST", "/actions/{id}/report", "agent", body=Report, returns=Action)
async def report_action(call: Call) -> Response:
    """Say how an action that was handed over ended."""
    body = call.body
    reply = handover.reported(body.succeeded, body.result, body.error, body.no_effect)
    return _action(await handover.report(call.who.site.ctx, call.id, call.who.name, reply))


@routes.add("POST", "/plans", "agent", body=PlanSubmission, query=Wait, returns=Task, keyed=True)
async def run_plan(call: Call) -> Response:
    """Submit a plan, and follow its task as far as it can go."""
    _refuse_team_member(call)
    who, body = call.who, call.body
    request = PlanRequest(body.plan, who.name, who.person, body.task or "", _key(call), permitted=who.tools)
    task, replayed = await submit_plan(who.site.ctx, request)
    return _task(call, await who.site.engine.follow_task(task.id, _wait(call)), replayed)


@routes.add("GET", "/tasks/{id}", "anyone", query=Wait, returns=Task)
async def get_task(call: Call) -> Response:
    """A task, after waiting for it."""
    who = call.who
    task = await who.site.store.read(lambda tx: tx.task(call.id))
    if who.is_agent:
        check_follower(task, who.name)
    return _task(call, await who.site.engine.follow_task(call.id, _wait(call, 0), through_review=True))


@routes.add("POST", "/tasks/{id}/case", "agent", body=CaseRequest)
async def work_on_case(call: Call) -> Any:
    """Read or add to a task's evidence, hypotheses, registers and shared state. `do` names the method."""
    _refuse_team_member(call)
    who = call.who
    return await carry_out(Case(who.site.ctx, call.id, Author(agent=who.name), who.tools), call.body)


@routes.add("GET", "/memory", "anyone", query=Search, returns=Items)
async def recall(call: Call) -> Items:
    """Search the postmortems and lessons of earlier tasks."""
    return Items(await memory.recall(call.who.site.store, call.query.query, call.query.limit))


@routes.add("POST", "/presence", "agent")
async def show_alive(call: Call) -> Any:
    """Show that this agent could take over a stalled plan."""
    await call.who.site.engine.alive(call.who.name)
    return {"agent": call.who.name}
