"""The routes that agents call, which are the methods of `Client`."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from pointsman.engine import handover, waiting
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Answer, Request, place_in
from pointsman.engine.tasks import check_follower
from pointsman.extensions.cases import memory
from pointsman.extensions.cases.case import Case, CaseRequest, carry_out
from pointsman.extensions.cases.evidence import Author
from pointsman.extensions.team.roles import reachable_tools, role_of
from pointsman.gateway import action_of, task_of
from pointsman.http.perimeter import json_response, problem
from pointsman.http.routing import Body, Incoming, Items, Label, Routes, Wait
from pointsman.rules.errors import Refused
from pointsman.rules.lifecycle import UNFINISHED
from pointsman.rules.tasks import TaskRecord
from pointsman.service.people import PersonService
from pointsman.service.results import Action, Task
from pointsman.service.views import tools_shown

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


class ReportBody(Body, kw_only=True):
    succeeded: bool
    result: Any = None
    error: str = ""
    no_effect: Annotated[bool, Meta(description="False for a failure that may have taken effect.")] = True


class SearchQuery(Struct):
    query: str
    limit: int = 10


def _wait(call: Incoming, default: float = float("inf")) -> float:
    return min(default if call.query.wait is None else call.query.wait, call.who.runtime.ctx.wait_s)


def _key(call: Incoming) -> str | None:
    """As UTF-8, so that a key means the same here as at the other doors."""
    key = call.headers.get(b"idempotency-key")
    return None if key is None else key.decode(errors="backslashreplace")


def _permitted(call: Incoming) -> tuple[str, ...]:
    return reachable_tools(call.who.runtime, call.who.name, call.who.tools)


def _refuse_team_member(call: Incoming) -> None:
    if role := role_of(call.who.runtime, call.who.name):
        raise Refused(f"A team's {role} works through its own tools, at /mcp.", "forbidden")


def _request(call: Incoming, elsewhere: bool = False) -> Request:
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


def _task(call: Incoming, record: TaskRecord, replayed: bool = False) -> Response:
    task = task_of(record, call.who.runtime.store.governance, replayed)
    return json_response(task, 200 if task.verdict or task.state == "turned_back" else 202)


@routes.add("GET", "/tools", "anyone", returns=Items)
async def list_tools(call: Incoming) -> Items:
    """The tools that this agent may call, or for a person all of them, with their accepted definitions."""
    runtime, is_agent = call.who.runtime, call.who.is_agent
    shown = await tools_shown(runtime.ctx, _permitted(call) if is_agent else ("*",))
    definitions = {definition["name"]: definition for definition in shown}
    tools = [
        each for each in await PersonService(runtime).tools() if each["name"] in definitions or not is_agent
    ]
    return Items([tool | {"definition": definitions.get(tool["name"])} for tool in tools])


@routes.add("POST", "/actions", "agent", body=ActionRequest, query=Wait, returns=Action, keyed=True)
async def call_tool(call: Incoming) -> Response:
    """Call a tool. A held call is answered at once."""
    return _action(await call.who.runtime.call(_request(call), _wait(call)))


@routes.add("GET", "/actions/{id}", "agent", query=Wait, returns=Action)
async def get_action(call: Incoming) -> Response:
    """An action, after waiting for it. Only its own agent gets more than its ID and state."""
    runtime, agent = call.who.runtime, call.who.name
    action = await runtime.store.read(lambda tx: tx.action(call.id))
    if action.call.agent != agent:
        return _action(Answer(action=action, own=False), refusals=False)
    return _action(await waiting.wait(runtime.ctx, call.id, agent, _wait(call, 0)), refusals=False)


@routes.add("POST", "/actions/{id}/withdraw", "agent", returns=Action)
async def withdraw_action(call: Incoming) -> Response:
    """Take back an action that has not run."""
    return _action(await waiting.withdraw(call.who.runtime.ctx, call.id, call.who.name))


@routes.add("POST", "/actions/{id}/repeat", "agent", query=Wait, returns=Action)
async def repeat_action(call: Incoming) -> Response:
    """Do a second time, on purpose, what an action did."""
    return _action(await call.who.runtime.repeat(call.id, call.who.name, _permitted(call), _wait(call)))


@routes.add("POST", "/passports", "agent", body=PassportRequest, returns=Action, keyed=True)
async def request_passport(call: Incoming) -> Response:
    """Ask for the authority to run something elsewhere. After a hold, send the same request again."""
    runtime = call.who.runtime
    return _action(*await handover.redeem(runtime.ctx, await runtime.call(_request(call, elsewhere=True), 0)))


@routes.add("POST", "/actions/{id}/report", "agent", body=ReportBody, returns=Action)
async def report_action(call: Incoming) -> Response:
    """Say how an action that was handed over ended."""
    body = call.body
    reply = handover.reported(body.succeeded, body.result, body.error, body.no_effect)
    return _action(await handover.report(call.who.runtime.ctx, call.id, call.who.name, reply))


@routes.add("POST", "/plans", "agent", body=PlanSubmission, query=Wait, returns=Task, keyed=True)
async def run_plan(call: Incoming) -> Response:
    """Submit a plan, and follow its task as far as it can go."""
    _refuse_team_member(call)
    who, body = call.who, call.body
    request = PlanRequest(body.plan, who.name, who.person, body.task or "", _key(call), permitted=who.tools)
    task, replayed = await submit_plan(who.runtime.ctx, request)
    return _task(call, await who.runtime.engine.follow_task(task.id, _wait(call)), replayed)


@routes.add("GET", "/tasks/{id}", "anyone", query=Wait, returns=Task)
async def get_task(call: Incoming) -> Response:
    """A task, after waiting for it."""
    who = call.who
    task = await who.runtime.store.read(lambda tx: tx.task(call.id))
    if who.is_agent:
        check_follower(task, who.name)
    return _task(call, await who.runtime.engine.follow_task(call.id, _wait(call, 0), through_review=True))


@routes.add("POST", "/tasks/{id}/case", "agent", body=CaseRequest)
async def work_on_case(call: Incoming) -> Any:
    """Read or add to a task's evidence, hypotheses, registers and shared state. `do` names the method."""
    _refuse_team_member(call)
    who = call.who
    return await carry_out(Case(who.runtime.ctx, call.id, Author(agent=who.name), who.tools), call.body)


@routes.add("GET", "/memory", "anyone", query=SearchQuery, returns=Items)
async def recall(call: Incoming) -> Items:
    """Search the postmortems and lessons of earlier tasks."""
    return Items(await memory.recall(call.who.runtime.store, call.query.query, call.query.limit))


@routes.add("POST", "/presence", "agent")
async def show_alive(call: Incoming) -> Any:
    """Show that this agent could take over a stalled plan."""
    await call.who.runtime.engine.alive(call.who.name)
    return {"agent": call.who.name}
