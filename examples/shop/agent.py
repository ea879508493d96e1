"""Stands in for an agent. It makes one call through `pointsman proxy`, and prints what a model would read.

python agent.py refund order_id=A1 amount=4200
"""

import asyncio
import os
import re
import sys

from mcp import Client, StdioServerParameters


async def call(tool: str, *words: str) -> None:
    pairs = (word.split("=", 1) for word in words)
    args = {name: int(value) if re.fullmatch("0|-?[1-9][0-9]*", value) else value for name, value in pairs}
    proxy = StdioServerParameters(
        command="pointsman", args=["proxy", "--agent", "support"], env=dict(os.environ)
    )
    async with Client(proxy) as client:
        for block in (await client.call_tool(tool, args)).content:
            print(block.text)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    asyncio.run(call(*sys.argv[1:]))
