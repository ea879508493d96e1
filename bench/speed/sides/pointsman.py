import json
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from pointsman import Gateway


@asynccontextmanager
async def tasks(location, tool):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "pointsman.yaml")).write_text(f"store: {json.dumps(location)}\ndefault: allow")
        async with Gateway.open(path) as gateway:

            @gateway.tool
            async def noop(key: str) -> str:
                return tool(key)

            async def call(key):
                return (await gateway.call("noop", {"key": key}, key=key)).result

            yield call
