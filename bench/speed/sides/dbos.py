"""A workflow of one step, whose ID is the key."""

from contextlib import asynccontextmanager, contextmanager

from dbos import DBOS, SetWorkflowID


@contextmanager
def launched(location):
    url = location if "://" in location else f"sqlite:///{location}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    yield
    DBOS.destroy()


@asynccontextmanager
async def tasks(location, tool):
    @DBOS.step()
    async def noop(key):
        return tool(key)

    @DBOS.workflow()
    async def workflow(key):
        return await noop(key)

    async def call(key):
        with SetWorkflowID(key):
            return await workflow(key)

    with launched(location):
        yield call


@asynccontextmanager
async def threads(location, tool):
    @DBOS.step()
    def noop(key):
        return tool(key)

    @DBOS.workflow()
    def workflow(key):
        return noop(key)

    def call(key):
        with SetWorkflowID(key):
            return workflow(key)

    with launched(location):
        yield call
