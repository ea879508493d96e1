# mypy: disable-error-code="import-not-found"
"""Which run of a Temporal workflow first asked for what an activity asks now.

A retry, a reset, and a new start after a failure each make a new run that does the same work again.
Continuing as new, a cron tick, and a new start after a success make a new run that does new work.
An activity is told only its own run's ID, so the server is asked which it is.
"""

import asyncio
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from pointsman.rules.errors import Refused

_FINISHED = (WorkflowExecutionStatus.COMPLETED, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_RUNS_KEPT = 10_000
_LIST_PAUSES_S = (0, 0.05, 0.1, 0.2, 0.4, 0.4, 0.8, 1, 2)


class Run(NamedTuple):
    workflow: str
    id: str


_before: dict[Run, Run | None] = {}


async def first_asked(client: Any, info: activity.Info) -> tuple[Run, str]:
    """The first run, and the activity's ID there: a retry may number its activities differently."""
    run = Run(info.workflow_id, info.workflow_run_id)
    earlier = await _earlier(client, run)
    twin = await _twin(
        client, run, earlier, _activities, lambda _, each: each.activity_id == info.activity_id
    )
    return (earlier or [run])[0], twin.activity_id if twin else info.activity_id


async def _earlier(client: Any, run: Run) -> list[Run]:
    """The runs whose work this one does again, the oldest first."""
    runs: list[Run] = []
    while True:
        if run not in _before:
            if len(_before) >= _RUNS_KEPT:
                del _before[next(iter(_before))]
            _before[run] = await _run_before(client, run)
        if (before := _before[run]) is None or before in runs:
            return runs
        runs.insert(0, run := before)


async def _run_before(client: Any, run: Run) -> Run | None:
    if not (first := await _events(client, run, only_first=True)):
        return None
    started = first[0].workflow_execution_started_event_attributes
    if started.original_execution_run_id not in ("", run.id):
        return Run(run.workflow, started.original_execution_run_id)
    if started.continued_execution_run_id:
        return Run(run.workflow, started.continued_execution_run_id) if started.attempt > 1 else None
    if started.parent_workflow_execution.run_id:
        parent = Run(started.parent_workflow_execution.workflow_id, started.parent_workflow_execution.run_id)
        initiated, earlier = started.parent_initiated_event_id, await _earlier(client, parent)
        twin = await _twin(client, parent, earlier, _children, lambda number, _: number == initiated)
        if twin and twin.run:
            return Run(*twin.run)
    return await _failed_before(client, run, first[0].event_time.ToNanoseconds())


async def _failed_before(client: Any, run: Run, began_ns: int) -> Run | None:
    """The latest earlier run with this workflow ID, unless it finished its work."""
    others = [
        each
        for each in await _listed(client, run)
        if each.run_id != run.id and each.raw_info.start_time.ToNanoseconds() < began_ns
    ]
    if not others:
        return None
    latest = max(others, key=lambda each: each.start_time)
    if latest.status == WorkflowExecutionStatus.RUNNING:  # the list lags behind
        latest = await client.get_workflow_handle(run.workflow, run_id=latest.run_id).describe()
    return None if latest.status in _FINISHED else Run(run.workflow, latest.run_id)


async def _listed(client: Any, run: Run) -> list[Any]:
    """Every run with this workflow ID. The list lags, so it is believed once it has this run."""
    plain = re.split(r'["\\]', run.workflow)[0]  # the server matches neither, however it is escaped
    query = f'WorkflowId {"=" if plain == run.workflow else "STARTS_WITH"} "{plain}"' if plain else None
    for pause_s in _LIST_PAUSES_S:
        await asyncio.sleep(pause_s)
        runs = [each async for each in client.list_workflows(query) if each.id == run.workflow]
        if any(each.run_id == run.id for each in runs):
            return runs
    raise Refused("Temporal does not list this workflow yet, so the call did not run. It will be retried.")


class _Asked(NamedTuple):
    what: tuple[Any, ...]  # its type and input
    activity_id: str = ""
    run: Run | None = None  # of a child that started


def _what(kind: Any, given: Any) -> tuple[Any, ...]:
    return (kind.name, *(payload.data for payload in given.payloads))


def _activities(events: list[Any]) -> dict[int, _Asked]:
    scheduled = _of_kind(events, "activity_task_scheduled_event_attributes")
    return {
        n: _Asked(_what(each.activity_type, each.input), each.activity_id) for n, each in scheduled.items()
    }


def _children(events: list[Any]) -> dict[int, _Asked]:
    runs = {
        each.initiated_event_id: Run(each.workflow_execution.workflow_id, each.workflow_execution.run_id)
        for each in _of_kind(events, "child_workflow_execution_started_event_attributes").values()
    }
    initiated = _of_kind(events, "start_child_workflow_execution_initiated_event_attributes")
    return {
        n: _Asked(_what(each.workflow_type, each.input), run=runs[n])
        for n, each in initiated.items()
        if n in runs
    }


def _of_kind(events: list[Any], field: str) -> dict[int, Any]:
    return {event.event_id: getattr(event, field) for event in events if event.HasField(field)}


async def _twin(
    client: Any,
    run: Run,
    earlier: list[Run],
    asked_in: Callable[[list[Any]], dict[int, _Asked]],
    is_it: Callable[[int, _Asked], bool],
) -> _Asked | None:
    """If this is the run's nth request of its type and input: the nth in the first run that got so far."""
    asked = asked_in(await _events(client, run)) if earlier else {}
    if (number := max((n for n, each in asked.items() if is_it(n, each)), default=None)) is None:
        return None
    what = asked[number].what
    nth = sum(each.what == what for n, each in asked.items() if n < number)
    for other in earlier:
        alike = [each for each in asked_in(await _events(client, other)).values() if each.what == what]
        if len(alike) > nth:
            return alike[nth]
    return None


async def _events(client: Any, run: Run, only_first: bool = False) -> list[Any]:
    """None for a run that the server no longer keeps. Any other fault ends the attempt, and nothing runs."""
    handle, events = client.get_workflow_handle(run.workflow, run_id=run.id), []
    try:
        async for event in handle.fetch_history_events(page_size=1 if only_first else None):
            events.append(event)
            if only_first:
                break
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return events
