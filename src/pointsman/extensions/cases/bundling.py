"""Making a task's bundle. Its list of members goes into the ledger first, so that its proof holds it."""

import asyncio

from pointsman.audit import export
from pointsman.audit.checkpoints import Checkpoints
from pointsman.engine.context import Context
from pointsman.extensions.cases.evidence import entries_of, evidence_store_of
from pointsman.extensions.cases.memory import postmortem, postmortem_lines
from pointsman.ledger import entries as e
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import Refused
from pointsman.store.transaction import Transaction
from pointsman.verify.bundle import POSTMORTEM, PROOF, artifact_path, write_bundle


async def make_bundle(ctx: Context, checkpoints: Checkpoints, task_id: str) -> bytes:
    def load(tx: Transaction) -> tuple[str, dict[int, e.Attached]]:
        task = tx.task(task_id)
        return "\n".join(postmortem_lines(postmortem(tx, task))) + "\n", entries_of(tx, task, e.Attached)

    text, attached = await ctx.store.read(load)
    members = {POSTMORTEM: text.encode()}
    for index, each in attached.items():
        if (content := await asyncio.to_thread(evidence_store_of(ctx).get, each.sha256)) is None:
            raise Refused(f"K{index} ({each.name}) is missing from its store, or altered. Attach it again.")
        members[artifact_path(index, each.name)] = content
    files = {name: sha256(content) for name, content in members.items()}

    def record(tx: Transaction) -> None:
        earlier = list(entries_of(tx, tx.task(task_id), e.Bundled).values())
        if not earlier or earlier[-1].files != files:
            tx.append(e.Bundled(subject=task_id, files=files))

    await ctx.store.write(record)
    proof = b"".join([lines async for lines in export.proof(ctx.store, checkpoints, task_id)])
    if await ctx.store.read(load) != (text, attached):
        raise Refused(f"{task_id} changed while it was bundled. Try again.")
    return write_bundle(members | {PROOF: proof})
