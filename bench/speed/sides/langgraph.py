"""A graph of one node, whose thread is the key. Unlike the others it would run a repeated key again."""

from contextlib import asynccontextmanager
from typing import TypedDict

import aiosqlite
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph


class State(TypedDict):
    key: str


def compiled(node, saver):
    return StateGraph(State).add_node("noop", node).add_edge(START, "noop").compile(checkpointer=saver)


def invocation(key):
    return {"input": {"key": key}, "config": {"configurable": {"thread_id": key}}, "durability": "sync"}


@asynccontextmanager
async def tasks(location, tool):
    async def noop(state):
        return {"key": tool(state["key"])}

    async def call(key):
        return (await graph.ainvoke(**invocation(key)))["key"]

    async with aiosqlite.connect(location, check_same_thread=False) as connection:
        graph = compiled(noop, AsyncSqliteSaver(connection))
        yield call


@asynccontextmanager
async def threads(location, tool):
    with SqliteSaver.from_conn_string(location) as saver:
        graph = compiled(lambda state: {"key": tool(state["key"])}, saver)
        yield lambda key: graph.invoke(**invocation(key))["key"]
