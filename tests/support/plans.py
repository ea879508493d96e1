"""Plans for the shop, and the moves that people make on tasks."""

from pointsman.audit.live_store import verify_store
from pointsman.engine.tasks import mark
from pointsman.rules.governance import TakeOver
from tests.support.shop import CONTRACTS

ALLOW, REVIEW = f"default: allow\n{CONTRACTS}", f"default: gentle\n{CONTRACTS}"
CLOSE = {
    "id": "close",
    "tool": "close_ticket",
    "args": {"ticket": "T7"},
    "bind": {"refund_id": "steps.pay.id"},
}


def pay(step="pay", amount=10, order="A1"):
    return {"id": step, "tool": "refund", "args": {"order_id": order, "amount": amount}}


def refunded(amount, **timing):
    return [
        {"tool": "get_order", "args": {"order_id": "A1"}, "that": f"result.refunded == {amount}", **timing}
    ]


def plan(*steps, **rest):
    return {"title": "Refund A1", "steps": list(steps), **rest}


async def take_over(world, task, **options):
    return await world.change(
        TakeOver(task=task, seen=(await world.show(task))["phase_at"], person="olga", **options)
    )


async def admitted(world, grade="gentle", people=("olga",), title="Mend it", agent=""):
    task = (await world.service.open_task(title, "olga", grade, agent))["id"]
    await world.approve(task, *people)
    return task


async def pass_stop(world, task, *people):
    await world.service.submit(task, {"report.md": "ab" * 32})
    return await world.approve(task, *people)


async def let_time_pass(world, task, minutes):
    """The entry wakes every process."""
    world.clock.advance(f"{minutes}m")
    await world.service.runtime.store.write(lambda tx: mark(tx, tx.task(task), "later", minutes))


async def assert_verifies(world):
    report = await verify_store(world.service.runtime.store)
    assert report.ok, report.failures()
