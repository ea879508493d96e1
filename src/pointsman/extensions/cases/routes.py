"""The REST routes for a task's case, and for what earlier tasks taught."""

from typing import Any

from msgspec import Struct

from pointsman.extensions.cases import memory
from pointsman.extensions.cases.case import CaseRequest, carry_out, case_of
from pointsman.http.agents import agent_of
from pointsman.http.routing import Incoming, Items, Routes

routes = Routes()


class SearchQuery(Struct):
    query: str
    limit: int = 10


@routes.add("POST", "/tasks/{id}/case", "agent", body=CaseRequest)
async def work_on_case(call: Incoming) -> Any:
    """Read or add to a task's evidence, hypotheses, registers and shared state. `do` names the method."""
    return await carry_out(case_of(agent_of(call.who), call.id), call.body)


@routes.add("GET", "/memory", "anyone", query=SearchQuery, returns=Items)
async def recall(call: Incoming) -> Items:
    """Search the postmortems and lessons of earlier tasks."""
    return Items(await memory.recall(call.who.runtime, call.query.query, call.query.limit))
