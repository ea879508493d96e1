from contextlib import asynccontextmanager

from agentbarrier.runtime import PolicyEffect, RuntimeBarrier, RuntimePolicy, SQLiteRuntimeStore


def protected(location, function):
    policy = RuntimePolicy(version="1", rules=(), default_effect=PolicyEffect.ALLOW)
    barrier = RuntimeBarrier(policy=policy, store=SQLiteRuntimeStore(location))
    return barrier.protect(function, tool_name="noop", idempotency_key="key")


@asynccontextmanager
async def tasks(location, tool):
    async def noop(key):
        return tool(key)

    yield protected(location, noop)


@asynccontextmanager
async def threads(location, tool):
    yield protected(location, tool)
