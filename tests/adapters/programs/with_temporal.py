import asyncio
import json
import os
import sys
from pathlib import Path

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import Worker

from tests.adapters import till
from tests.adapters.programs.common import approve, guarded, say
from tests.adapters.programs.refund_workflow import Refund


class Payments:
    declines = 2 * ("declines" in sys.argv)

    @activity.defn
    @guarded(framework="temporal", failed_on=ValueError)
    async def refund(self, order_id: str, amount: int) -> dict:
        assert activity.info().activity_type == "refund"
        if self.declines:
            self.declines -= 1
            raise ValueError("The bank is closed.")
        payment = till.pay(order_id, amount)
        if "errs" in sys.argv:
            raise RuntimeError("502")
        return payment


async def held(handle):
    while True:
        for pending in (await handle.describe()).raw_description.pending_activities:
            if (failure := pending.last_failure.application_failure_info).type == "held":
                say("held")
                return json.loads(failure.details.payloads[0].data)["id"]
        await asyncio.sleep(0.2)


async def main(amount):
    client, name = await Client.connect(os.environ["TEMPORAL"]), str(Path.cwd())
    activities = [Payments().refund]
    async with Worker(
        client, task_queue=name, workflows=[Refund], activities=activities, max_cached_workflows=0
    ):
        existing = WorkflowIDConflictPolicy.USE_EXISTING
        handle = await client.start_workflow(
            Refund.run, amount, id=name, task_queue=name, id_conflict_policy=existing
        )
        if "errs" in sys.argv:
            await held(handle)
            await handle.terminate()
            return
        if 100 < amount <= 1000:
            await asyncio.to_thread(approve, await held(handle))
        try:
            say(json.dumps(await handle.result()))
        except WorkflowFailureError as error:
            say(error.cause.cause.message)


asyncio.run(main(int(sys.argv[1])))
