"""Erasing the values beside the ledger. Their digests stay, so every proof still verifies."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import takewhile

from pointsman.core.actions import ActionRecord
from pointsman.core.errors import Refused
from pointsman.core.tasks import TaskRecord
from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject
from pointsman.store.search import forget
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_PAGE = 200
_CURSOR = "pointsman:erasure"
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
        tx.erase_values(index)
    forget(tx.connection, tx.tenant, task.id)  # its postmortem quotes them; the next search writes a new one
    tx.append(e.TaskErased(subject=task.id, reason=reason))


def _is_due(tx: Transaction, subject: Subject, before: int) -> bool:
    if not isinstance(subject, Erasable) or subject.erased:
        return False
    settled = subject.moved if isinstance(subject, TaskRecord) else subject.settled or subject.requested
    return settled < before and obstacle(tx, subject) is None


async def erasable(store: Store, wanted: Callable[[Erasable], bool], before: int) -> AsyncIterator[list[str]]:
    """In batches, the IDs of what is wanted, was settled before that time, and can be erased."""

    def page(start: int, tx: Transaction) -> list[str]:
        subjects = tx.select("position >= ? AND position < ? ORDER BY position", start, start + _PAGE)
        return [s.id for s in subjects if isinstance(s, Erasable) and wanted(s) and _is_due(tx, s, before)]

    for start in range(0, await store.read(lambda tx: tx.size), _PAGE):
        if ids := await store.read(partial(page, start)):
            yield ids


async def erase_older(store: Store, age_ms: int, reason: str) -> None:
    """Only an entry can make its subject erasable, so each entry is looked at once, when it comes of age."""

    def sweep(tx: Transaction) -> None:
        before, aged = tx.now - age_ms, _aged_entries(tx, age_ms)
        subjects = {entry.subject: tx.subject(entry.subject) for _, entry in aged if entry.subject}
        for task in [each for each in subjects.values() if isinstance(each, TaskRecord)]:
            if task.phase == "closed" and not task.erased:  # its steps were kept in case of an undo
                subjects |= {action.id: action for action in tx.find(f"task {task.id}")}
        erase(tx, [each.id for each in subjects.values() if _is_due(tx, each, before)], reason)
        for index, _ in aged[-1:]:
            tx.query(
                """INSERT INTO cursors VALUES (?, ?, ?, 0)
                ON CONFLICT (tenant, name) DO UPDATE SET position = excluded.position""",
                *(_CURSOR, index + 1),
            )

    for _ in range(0, await store.read(lambda tx: tx.size), _PAGE):  # not for ever: erasing adds entries
        if not await store.read(lambda tx: _aged_entries(tx, age_ms)):
            break
        await store.write(sweep)
    await store.purge_erased()


def _aged_entries(tx: Transaction, age_ms: int) -> list[tuple[int, e.Entry]]:
    """The next of those that no sweep has seen."""
    cursor = tx.query("SELECT position FROM cursors WHERE tenant = ? AND name = ?", _CURSOR)
    start = cursor[0][0] if cursor else 0
    entries = ((index, e.decode(text)) for index, text, _ in tx.entries(start, start + _PAGE))
    return list(takewhile(lambda each: each[1].time < tx.now - age_ms, entries))
