"""The gateway inside a Python program."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from pointsman.audit import export
from pointsman.config.files import YamlFile
from pointsman.config.load import PYTHON_UPSTREAM, load_config
from pointsman.engine import handover, intake, waiting
from pointsman.engine.context import Context
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.requests import Answer, Request, check_name, place_in
from pointsman.engine.tasks import check_follower
from pointsman.extensions.cases.case import Case
from pointsman.extensions.cases.evidence import Author
from pointsman.extensions.cases.memory import recall
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.governance import Governance
from pointsman.rules.tasks import TaskRecord, track_of
from pointsman.rules.tools import Tool, ToolName
from pointsman.service.results import Action, Conflict, Task
from pointsman.service.runtime import Runtime

Function = TypeVar("Function", bound=Callable[..., Any])


class Gateway:
    """Made by `Gateway.open`. While it is open it also sends approved actions and recovers others' work."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._ctx = runtime, runtime.ctx
        self._functions: dict[str, Tool] = {}
        self._submitters: dict[str, str] = {}  # by task

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: str | os.PathLike[str] | None = None, *, tenant: str | None = None
    ) -> AsyncIterator["Gateway"]:
        """Makes the store if there is none, and starts the upstreams. Leaving waits for calls under way."""
        async with Runtime.open(load_config(config), tenant=tenant) as runtime:
            await runtime.connect()
            await runtime.work()
            yield cls(runtime)

    @overload
    def tool(self, function: Function, /, *, name: str | None = None) -> Function: ...
    @overload
    def tool(self, /, *, name: str | None = None) -> Callable[[Function], Function]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Register a function under its name. Its contract and rules come from the file."""
        if function is None:
            return lambda function: self.tool(function, name=name)
        from pointsman.upstreams.python import PythonTool

        name = name or getattr(function, "__name__", "")
        check_name(name, "a tool")
        if PYTHON_UPSTREAM in self._runtime.config.spec.upstreams:
            raise BadInput(f"Functions belong to the upstream `{PYTHON_UPSTREAM}`. Rename the file's one.")
        functions = self._functions | {name: PythonTool(ToolName(name, PYTHON_UPSTREAM), function)}
        self._ctx.catalog.replace(PYTHON_UPSTREAM, functions.values())
        self._functions = functions
        return function

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        agent: str = "agent",
        person: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        task: str | None = None,
        wait: float | None = None,
    ) -> Action:
        """A held call returns at once; one under way is awaited for `wait` seconds. Raises Conflict."""
        self._open()
        return _returned(
            await self._runtime.call(_request(tool, args, agent, person, key, context, task), wait)
        )

    async def wait(self, id: str, *, agent: str = "agent", wait: float | None = None) -> Action:
        """Wait for an action, through its review too. `wait=0` only looks."""
        return _returned(await waiting.wait(self._open(), id, agent, wait))

    async def withdraw(self, id: str, *, agent: str = "agent") -> Action:
        return _returned(await waiting.withdraw(self._open(), id, agent))

    async def repeat(self, id: str, *, agent: str = "agent", wait: float | None = None) -> Action:
        """Do a second time, on purpose, what an action did."""
        return _returned(await intake.repeat(self._open(), id, agent, wait))

    async def passport(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        agent: str = "agent",
        person: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        task: str | None = None,
        folder: str | None = None,
    ) -> Action:
        """Ask to run something elsewhere, such as in `folder`. Only one answer has the `passport`."""
        ctx, request = self._open(), _request(tool, args, agent, person, key, context, task)
        request.elsewhere, request.place = True, place_in(folder)
        answer, passport = await handover.redeem(ctx, await self._runtime.call(request, 0))
        return replace(_returned(answer), passport=passport)

    async def report(
        self,
        id: str,
        *,
        succeeded: bool,
        result: Any = None,
        error: str = "",
        no_effect: bool = True,
        agent: str = "agent",
    ) -> Action:
        """Say how something that ran elsewhere ended. If a failure may have acted, set `no_effect=False`."""
        reply = handover.reported(succeeded, result, error, no_effect)
        return _returned(await handover.report(self._open(), id, agent, reply))

    async def plan(
        self,
        plan: Mapping[str, Any] | str | os.PathLike[str],
        *,
        agent: str = "agent",
        person: str | None = None,
        key: str | None = None,
        task: str | None = None,
        wait: float | None = None,
    ) -> Task:
        """Submit a plan, or the file that holds one, and drive it as far as it can go."""
        ctx, request = self._open(), PlanRequest(None, agent, person or "", task or "", key)
        if isinstance(plan, Mapping):
            record, replayed = await submit_plan(ctx, request._replace(document=dict(plan)))
        else:
            with (file := YamlFile(Path(plan))).located():
                record, replayed = await submit_plan(ctx, request._replace(document=file.document))
        self._submitters[record.id] = agent
        record = await self._runtime.engine.follow_task(record.id, ctx.wait_s if wait is None else wait)
        return task_of(record, ctx.store.governance, replayed)

    async def task(self, id: str, *, agent: str | None = None, wait: float | None = None) -> Task:
        """Wait for one of this agent's tasks, through its reviews too. `wait=0` only looks.

        By default the agent is the one for which this gateway submitted it.
        """
        ctx, agent = self._open(), agent or self._submitters.get(id, "agent")
        check_follower(await ctx.store.read(lambda tx: tx.task(id)), agent)
        record = await self._runtime.engine.follow_task(
            id, ctx.wait_s if wait is None else wait, through_review=True
        )
        return task_of(record, ctx.store.governance)

    async def receipt(self, id: str) -> bytes:
        """A settled action's request and outcome under a signed checkpoint, for `pointsman verify`."""
        return await export.receipt(self._open().store, self._runtime.engine.checkpoints, id)

    def case(self, task: str, *, agent: str = "agent") -> Case:
        """A task's evidence, hypotheses, registers and shared state, as this agent adds to them."""
        return Case(self._open(), task, Author(agent=agent))

    async def recall(self, query: str, *, limit: int = 10) -> list[dict[str, Any]]:
        """Search the postmortems and lessons of earlier tasks."""
        return await recall(self._open().store, query, limit)

    async def alive(self, *, agent: str = "agent") -> None:
        """Show that an agent could take over a stalled plan."""
        check_name(agent, "an agent")
        await self._runtime.engine.alive(agent)

    def _open(self) -> Context:
        if self._ctx.draining:
            raise Refused("This gateway is closed. Make calls inside its `async with` block.")
        return self._ctx


def _request(
    tool: str, args: Any, agent: str, person: str | None, key: str | None, context: Any, task: str | None
) -> Request:
    args = {} if args is None else _plain(args)
    return Request(
        tool=tool,
        args=args,
        agent=agent,
        person=person or "",
        key=key,
        context=_plain(context),
        task=task or "",
    )


def _plain(value: Any) -> Any:
    return value if value is None or type(value) is dict or not isinstance(value, Mapping) else dict(value)


def action_of(answer: Answer) -> Action:
    record, reply = answer.action, answer.reply
    ok = reply is not None and reply.kind == "ok"
    result, error = reply.value if reply else None, reply.error if reply and not ok else None
    if record is None:
        return Action(id=None, state="succeeded" if ok else "failed", result=result, error=error)
    if not answer.own:
        return Action(id=record.id, state=record.state, replayed=True)
    return Action(
        id=record.id,
        state=record.state,
        effect=record.effect,
        result=result,
        error=error,
        code=record.code or None,
        reason=record.reason,
        replayed=answer.replayed,
        edited_args=answer.edited_args,
    )


def task_of(task: TaskRecord, governance: Governance, replayed: bool = False) -> Task:
    return Task(
        id=task.id,
        state=task.state,
        track=track_of(task, governance),
        verdict=task.verdict,
        checked=task.checked,
        reason=task.reason,
        replayed=replayed,
    )


def _returned(answer: Answer) -> Action:
    if answer.conflict:
        raise Conflict(answer.reason, answer.conflict, action_of(answer))
    return action_of(answer)
