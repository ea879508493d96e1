"""A side's process, in that side's environment: it takes one order a line, and answers each with a line."""

import asyncio
import contextlib
import functools
import gc
import importlib
import json
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor


class Callers:
    def __init__(self):
        self._ran, self._keys, self._times = [], [], []

    def tool(self, key):
        self._ran.append(key)
        return key

    def _timed_keys(self, until):
        while True:
            key, began = os.urandom(16).hex(), time.perf_counter()
            yield key
            ended = time.perf_counter()
            self._keys.append(key)
            self._times.append(ended - began)
            if ended > until:
                return

    async def tasks(self, call, callers, until):
        async def caller():
            for key in self._timed_keys(until):
                assert await call(key) == key

        await asyncio.gather(*(caller() for _ in range(callers)))

    async def threads(self, call, callers, until):
        def caller():
            for key in self._timed_keys(until):
                assert call(key) == key

        await asyncio.gather(*(asyncio.wrap_future(pool(callers).submit(caller)) for _ in range(callers)))

    async def turn(self, way, call, callers, seconds):
        self._ran, self._keys, self._times = [], [], []
        began, cpu = time.perf_counter(), time.process_time()
        await getattr(self, way)(call, callers, began + seconds)
        took, cpu = time.perf_counter() - began, time.process_time() - cpu
        assert sorted(self._ran) == sorted(self._keys), "The tool did not run exactly once for each key."
        return {"times": self._times, "seconds": took, "cpu": cpu}


@functools.cache
def pool(size):
    """Kept between turns, since a library may hold a connection for each thread."""
    return ThreadPoolExecutor(size)


def pragmas():
    """As the side's own open connections have them."""
    for each in gc.get_objects():
        if issubclass(type(each), sqlite3.Connection):
            with contextlib.suppress(sqlite3.ProgrammingError):  # a closed one
                return [each.execute(f"PRAGMA {n}").fetchone()[0] for n in ("journal_mode", "synchronous")]
    return None


async def main(module, way, location):
    callers, side = Callers(), importlib.import_module(f"{__package__}.{module}")
    async with getattr(side, way)(location, callers.tool) as call:
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            answer = pragmas() if order == "pragmas" else await callers.turn(way, call, **order)
            print(json.dumps(answer), flush=True)


asyncio.run(main(*sys.argv[1:]))
