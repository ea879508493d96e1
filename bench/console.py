"""The console's pages over a large store."""

import asyncio
import json
import re
import statistics
import time

import httpx2

from bench.speed.large_store import filled
from pointsman.service.links import sign_in_link

STORED, HELD = 100_000, 50


def median_ms(http, path, times, **options):
    took = []
    for _ in range(times):
        began = time.perf_counter()
        http.get(path, **options).raise_for_status()
        took.append(1000 * (time.perf_counter() - began))
    return round(statistics.median(took), 1)


def pages(rig):
    origin, key = rig.run("checkpoint")["origin"], rig.owners_key()
    with rig.serving() as (port, _), httpx2.Client(base_url=(url := f"http://localhost:{port}")) as http:
        http.post("/console/link", json={"secret": sign_in_link(url, origin, key).partition("#")[2]})
        inbox = http.get("/").raise_for_status().text
        seen, held = re.search(r'data-seen="(\d+)"', inbox)[1], re.search(r'/reviews/[^"]+', inbox)[0]
        return {
            "inbox_ms": median_ms(http, "/", 21),
            "unchanged_inbox_ms": median_ms(http, "/", 21, headers={"x-seen": seen}),
            "review_ms": median_ms(http, held, 21),
            "tasks_ms": median_ms(http, "/tasks", 21),
            "ledger_ms": median_ms(http, "/ledger", 21),
            "search_for_nothing_ms": median_ms(http, "/ledger?q=nowhere", 3),
            "overview_ms": median_ms(http, "/overview", 3),
        }


async def large_store():
    await (rig := await filled(STORED)).hold_exactly(HELD)
    return rig


if __name__ == "__main__":
    print(json.dumps({"stored": STORED} | pages(asyncio.run(large_store()))))
