"""`pointsman serve`: its memory under load, REST beside an empty route, and the inbox over a large store."""

import asyncio
import re
import statistics
import time

import httpx2

from bench.speed import usage
from bench.speed.figures import Bar, Comparison, Figure
from bench.speed.large_store import filled
from bench.speed.rig import Rig, fresh_number
from bench.speed.run import CALLERS, median_ms
from pointsman.keys import tokens

_SAMPLES, _HELD = 10, 50


async def _rate(port, requests, expected):
    """Plain sockets, so that the load takes little of the machine."""
    began, done = time.perf_counter(), 0

    async def connection():
        nonlocal done
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in requests:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert expected in body, body
            done += 1
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CALLERS)))
    return done / (time.perf_counter() - began)


async def _empty_route_rate(port, count):
    return await _rate(
        port, (b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" for _ in range(count)), b"ok"
    )


async def _write_rate(port, token, count):
    head = f"POST /v1/actions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n".encode()
    bodies = (b'{"tool": "noop", "args": {"n": %d}}' % fresh_number() for _ in range(count))
    requests = (b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies)
    return await _rate(port, requests, b"succeeded")


def _with_an_agent(run):
    (rig := Rig.made(run.folder())).enrol_owner()
    return rig, rig.run("agents", "add", "load", "--yes")["token"]


async def memory(run):
    (rig, token), step = _with_an_agent(run), run.served // _SAMPLES
    with rig.serving() as (port, pid):
        samples = [usage.of(pid).megabytes]
        for _ in range(_SAMPLES):
            await _write_rate(port, token, step)
            samples.append(usage.of(pid).megabytes)
    yield f"MB at the start, and after every {step:,} writes: " + " ".join(f"{mb:.1f}" for mb in samples)
    yield Figure(f"Memory of `serve` after {run.served:,} writes", samples[-1], "MB", must=200, aim=120)
    yield Figure(
        "Against halfway, which is flat at 1", samples[-1] / samples[_SAMPLES // 2], "times", must=1.05
    )


async def server(run):
    rig, token = _with_an_agent(run)
    with rig.serving() as (port, _):
        rounds = [
            (
                await _empty_route_rate(port, run.times(10_000)),
                await _write_rate(port, token, run.times(4000)),
            )
            for _ in range(run.times(5))
        ]
    empty, writes = map(statistics.median, zip(*rounds, strict=True))
    bars = [Bar("An empty route", empty), Bar("A write", writes)]
    yield Comparison(f"REST requests on {CALLERS} connections", "a second", bars)
    yield Figure("Against the empty route", writes / empty, "times", aim=0.25, at_least=True)
    yield Figure(f"The inbox, with {run.stored:,} stored and {_HELD} held", await _inbox_ms(run), "ms", 100)


async def _inbox_ms(run):
    await (rig := await filled(run.stored)).hold_exactly(_HELD)
    with rig.serving() as (port, _), httpx2.Client(base_url=f"http://localhost:{port}") as http:
        key = rig.owners_key()
        claim = tokens.Claim(key.line, f"localhost:{port}", "default", round(time.time() * 1000) + 60_000)
        http.headers["Authorization"] = f"Bearer {tokens.personal_token(claim, key.sign)}"

        async def inbox():
            assert len(http.get("/v1/reviews").json()["items"]) == _HELD

        [took] = await median_ms([inbox], run.times(21))
    return took
