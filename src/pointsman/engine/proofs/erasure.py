"""Erasing the values beside the ledger. Their digests stay, so every proof still verifies."""

from collections.abc import AsyncIterator, Callable
from functools import partial

from pointsman.core.actions import ActionRecord
from pointsman.core.errors import Refused
from pointsman.core.tasks import TaskRecord
from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject, position_of
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_PAGE = 200
Erasable = ActionRecord | TaskRecord


def obstacle(tx: Transaction, subject: Subject) -> str | None:
    """Why its values are still needed, if they are."""
    if isinstance(subject, TaskRecord):
        return None if subject.phase == "closed" else f"{subject.id} is {subject.state}, and not closed."
    if not isinstance(subject, ActionRecord):
        return f"{subject.id} is a change, which is part of the ledger itself."
    if subject.unfinished or subject.contradicted:
        return f"{subject.id} is not settled. `pointsman show {subject.id}` says what it waits for."
    task = tx.task_named(subject.call.task)
    if task and task.phase != "closed" and subject.call.plan:
        return f"{subject.id} is a step of {task.id}, which may still have to undo it."
    return None


def with_what_repeats_it(tx: Transaction, subject: Subject) -> list[Subject]:
    """An undo repeats an action's values, and a plan those of its steps."""
    found = {subject.id: subject}
    if isinstance(subject, ActionRecord) and subject.call.plan:
        found |= {task.id: task for task in [tx.task_named(subject.call.task)] if task}
    if isinstance(subject, TaskRecord):
        found |= {action.id: action for action in tx.find(f"task {subject.id}")}
    for each in list(found):
        found |= {undo.id: undo for undo in tx.find(f"undoes {each}")}
    return list(found.values())


def erase(tx: Transaction, subject_ids: list[str], reason: str) -> list[str]:
    """All of them or none. Returns those that had not been erased before."""
    subjects = [tx.subject(subject_id) for subject_id in subject_ids]
    for subject in subjects:
        if problem := obstacle(tx, subject):
            raise Refused(f"{problem} Nothing was erased.")
    fresh = [each for each in subjects if isinstance(each, Erasable) and not each.erased]
    for subject in fresh:
        if isinstance(subject, ActionRecord):
            tx.erase(subject, reason)
        else:
            _erase_task(tx, subject, reason)
    return [subject.id for subject in fresh]


def _erase_task(tx: Transaction, task: TaskRecord, reason: str) -> None:
    tx.has_erased = True
    for index in [index for index, entry in tx.history(task) if entry.digests()]:
        tx.query("UPDATE entries SET sealed = NULL WHERE tenant = ? AND position = ?", index)
    tx.append(e.TaskErased(subject=task.id, reason=reason))


def settled_at(subject: Erasable) -> int:
    return subject.moved if isinstance(subject, TaskRecord) else subject.settled or subject.requested


async def erasable(store: Store, wanted: Callable[[Erasable], bool], before: int) -> AsyncIterator[list[str]]:
    """In batches, the IDs of what is wanted, was settled before that time, and can be erased."""

    def page(after: int, tx: Transaction) -> tuple[list[str], int | None]:
        unerased = "kind IN ('a', 't') AND position > ? AND body NOT LIKE ? ORDER BY position LIMIT ?"
        subjects = [
            s for s in tx.select(unerased, after, '%"erased":true,"last"%', _PAGE) if s.requested < before
        ]
        ids = [
            subject.id
            for subject in subjects
            if isinstance(subject, Erasable) and not subject.erased and settled_at(subject) < before
            if wanted(subject) and obstacle(tx, subject) is None
        ]
        return ids, position_of(subjects[-1].id) if len(subjects) == _PAGE else None

    after: int | None = -1
    while after is not None:
        ids, after = await store.read(partial(page, after))
        if ids:
            yield ids


async def erase_older(store: Store, age_ms: int, reason: str) -> None:
    def erase_ready(ids: list[str], tx: Transaction) -> None:
        erase(tx, [each for each in ids if obstacle(tx, tx.subject(each)) is None], reason)

    now = await store.read(lambda tx: tx.now)
    async for ids in erasable(store, lambda _: True, now - age_ms):
        await store.write(partial(erase_ready, ids))
    await store.purge_erased()
