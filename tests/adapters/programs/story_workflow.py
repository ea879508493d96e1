from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ApplicationError


@workflow.defn
class Story:
    """Each pays, and then comes to pay again in its own way."""

    @workflow.run
    async def run(self, story: str) -> None:
        first = workflow.info().attempt == 1
        if story == "child":
            await workflow.execute_child_workflow(Story.run, "pay")
        for _ in range({"instalments": 2, "child": 0}.get(story, 1)):
            await workflow.execute_activity(
                "refund_sync" if story == "sync_retry" else "refund",
                42,
                activity_id=str(workflow.uuid4()) if story in ("renumbered", "instalments") else None,
                start_to_close_timeout=timedelta(seconds=60),
            )
        if story == "continue":
            workflow.continue_as_new("pay")
        if story != "pay" and first:
            raise ApplicationError("A later step failed.")
