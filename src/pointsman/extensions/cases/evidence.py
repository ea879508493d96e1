"""A task's evidence, and the hypotheses that cite it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pointsman.engine.context import Context
from pointsman.engine.plans.steps import roles_of
from pointsman.engine.reading import read, read_now
from pointsman.engine.requests import check_label, check_name, snapshot
from pointsman.engine.tasks import marked
from pointsman.extensions.cases.storage import EvidenceStore
from pointsman.ledger import entries as e
from pointsman.rules.actions import Call, call_variables
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.limits import LIMITS
from pointsman.rules.sealed import scrub, seal
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.text import shorten, timestamp, visible
from pointsman.store.transaction import Transaction

Kind = TypeVar("Kind", bound=e.Entry)


class Author(NamedTuple):
    """An agent, or else a person."""

    agent: str = ""
    person: str = ""


def contributing(tx: Transaction, task_id: str, author: Author, closed_too: bool = False) -> TaskRecord:
    """The task, if this author may add to it: an enrolled person, its agent, or an agent with a role."""
    task = tx.task(task_id)
    if author.agent:
        check_name(author.agent, "an agent")
        if task.agent not in ("", author.agent) and not roles_of(tx, author.agent):
            raise Refused(f"{task.id} belongs to another agent, and {author.agent} has no role.", "denied")
    elif author.person not in tx.governance.people:
        raise Refused(f"{author.person} is not an enrolled person. Enrol one with `pointsman people add`.")
    if task.phase == "closed" and not closed_too:
        raise Refused(f"{task.id} is {task.state}, so nothing can be added to it.")
    return task


def check_text(text: Any, what: str) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > LIMITS.reason_characters:
        raise BadInput(
            f"{what} must be text of 1 to {LIMITS.reason_characters} characters.", "invalid_arguments"
        )
    canonical(text)


def entries_of(tx: Transaction, task: TaskRecord, kind: type[Kind]) -> dict[int, Kind]:
    """By ledger index, the earliest first."""
    return {index: entry for index, entry in reversed(list(tx.history(task))) if isinstance(entry, kind)}


def evidence_store_of(ctx: Context) -> EvidenceStore:
    if not isinstance(ctx.evidence_store, EvidenceStore):
        raise Refused("This process keeps no evidence.")
    return ctx.evidence_store


async def attach_file(ctx: Context, task_id: str, author: Author, path: Path, name: str | None = None) -> int:
    """Returns the evidence's ledger index, as do the other ways to add to a task."""
    await ctx.store.read(lambda tx: contributing(tx, task_id, author))
    content = await asyncio.to_thread(evidence_store_of(ctx).read_allowed, path)
    if not content.strip():
        raise BadInput(f"{path} is empty, so it is evidence of nothing.")
    return await _attach(ctx, task_id, author, name or path.name, content)


async def attach_read(
    ctx: Context,
    task_id: str,
    author: Author,
    tool: str,
    args: Any,
    name: str | None = None,
    permitted: Sequence[str] = ("*",),
) -> int:
    """The gateway makes the read itself, so that nobody can attach a result that was never given."""
    await ctx.store.read(lambda tx: contributing(tx, task_id, author))
    listed, policy = ctx.catalog.find(tool, None, tuple(permitted)), ctx.store.governance.policy
    contract, args = policy.contract(listed.name), snapshot(args, "arguments")
    if contract.effect != "read" or not contract.keep_values:
        raise Refused(f"Only a read whose values may be kept can be evidence. {listed.name.name} is not one.")
    if problem := listed.schema.problem(args):
        raise BadInput(problem, "invalid_arguments")
    call = Call(agent=author.agent, person=author.person, tool=listed.name, task=task_id)
    variables = call_variables(call, "", "", {"args": args}).at(await read_now(ctx))
    if policy.decide(listed.name, variables).ruling != "allow":
        raise Refused("The policy does not allow this read, so it cannot be recorded.", "denied")
    result = await read(ctx, str(listed.name), args)
    # The ledger shows the hash in clear, so a nonce keeps a result from being guessed.
    time, nonce = await ctx.store.read(lambda tx: (timestamp(tx.now), tx.random(16).hex()))
    record = scrub({"args": args, "result": result}, args, contract.secrets)
    content = canonical(record | {"tool": str(listed.name), "time": time, "nonce": nonce})
    return await _attach(ctx, task_id, author, name or f"{listed.name.name}.json", content, str(listed.name))


async def _attach(
    ctx: Context, task_id: str, author: Author, name: str, content: bytes, tool: str = ""
) -> int:
    check_label(name, "The name of evidence")
    digest = await asyncio.to_thread(evidence_store_of(ctx).put, content)

    def attach(tx: Transaction) -> int:
        for index, earlier in entries_of(tx, contributing(tx, task_id, author), e.Attached).items():
            if (earlier.name, earlier.sha256) == (name, digest):
                return index
        tx.append(
            e.Attached(
                subject=task_id, name=name, sha256=digest, size=len(content), tool=tool, **author._asdict()
            )
        )
        return tx.size - 1

    return await ctx.store.write(attach)


def state_hypothesis(tx: Transaction, task_id: str, author: Author, text: str, cites: Sequence[str]) -> int:
    contributing(tx, task_id, author)
    check_text(text, "A hypothesis")
    if not cites or isinstance(cites, str):
        raise BadInput(
            "A hypothesis must cite a list of the task's evidence, such as K12.", "invalid_arguments"
        )
    indexes = []
    for marker in cites:
        if (index := marked(tx, task_id, marker, e.Attached)) is None:
            shown = visible(shorten(str(marker), 40))
            raise Refused(f"`{shown}` is not evidence of {task_id}. `pointsman show {task_id}` lists it.")
        indexes.append(index)
    sealed, cited = seal(text, tx.random), tuple(sorted(set(indexes)))
    tx.append(
        e.Hypothesised(subject=task_id, text=sealed.digest(), cites=cited, **author._asdict()),
        {"text": sealed},
    )
    return tx.size - 1
