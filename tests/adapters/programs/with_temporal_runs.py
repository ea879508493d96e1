import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

from tests.adapters import till
from tests.adapters.programs.common import guarded
from tests.adapters.programs.story_workflow import Story


@activity.defn
@guarded(framework="temporal")
async def refund(amount: int) -> dict:
    return till.pay("A1", amount)


@activity.defn
@guarded(framework="temporal")
def refund_sync(amount: int) -> dict:
    return till.pay("A1", amount)


async def main(story):
    client, queue = await Client.connect(os.environ["TEMPORAL"]), str(Path.cwd())
    name = f"""{queue} "it's" \\"""

    async def run(story, **options):
        await client.execute_workflow(Story.run, story, id=name, task_queue=queue, **options)

    activities, threads = [refund, refund_sync], ThreadPoolExecutor(100)
    async with Worker(
        client, task_queue=queue, workflows=[Story], activities=activities, activity_executor=threads
    ):
        if story in ("restart", "reuse"):
            with suppress(WorkflowFailureError):
                await run("fail" if story == "restart" else "pay")
            await run("pay")
        elif story == "reset":
            await run("pay")
            request = ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution={"workflow_id": name},
                workflow_task_finish_event_id=4,
                request_id="again",
            )
            reset = await client.workflow_service.reset_workflow_execution(request)
            await client.get_workflow_handle(name, run_id=reset.run_id).result()
        else:
            await run(story, retry_policy=RetryPolicy(timedelta(milliseconds=10), maximum_attempts=2))


asyncio.run(main(sys.argv[1]))
