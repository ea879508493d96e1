"""A node that calls a subgraph, which pays; then it fails once, and is retried."""

import asyncio
import sys
from contextlib import suppress

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from pointsman import Conflict
from tests.adapters import till
from tests.adapters.programs.common import guarded

shape, failures = sys.argv[1], [ConnectionError()]


@guarded(framework="langgraph")
def refund(amount: int) -> dict:
    return till.pay("A1", amount)


@guarded(framework="langgraph")
async def refund_async(amount: int) -> dict:
    return till.pay("A1", amount)


async def pay_async(state):
    return await refund_async(42)


inner = StateGraph(dict).add_node("pay", pay_async if shape == "async" else lambda state: refund(42))
inner = inner.add_edge(START, "pay").compile()


def fail_once(state):
    if failures:
        raise failures.pop()
    return state


async def outer_async(state):
    return fail_once(await inner.ainvoke(state))


outer = outer_async if shape == "async" else lambda state: fail_once(inner.invoke(state))
builder = StateGraph(dict).add_node(
    "outer", outer, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
)
graph = builder.add_edge(START, "outer").compile(
    checkpointer=None if shape == "no_saver" else InMemorySaver()
)
thread = {"configurable": {"thread_id": "1"}}
if shape == "async":
    asyncio.run(graph.ainvoke({}, thread))
elif shape == "no_saver":
    with suppress(Conflict):
        graph.invoke({}, thread)
else:
    graph.invoke({}, thread, durability="exit" if shape == "exit" else None)
assert not failures
