"""Which agents have shown that they are alive, for work that must be reassigned."""

from pointsman.core.tasks import TaskRecord
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction


def note_alive(tx: Transaction, agent: str) -> None:
    tx.query(
        """INSERT INTO presence VALUES (?, ?, ?)
        ON CONFLICT (tenant, agent) DO UPDATE SET seen = excluded.seen""",
        *(agent, tx.now),
    )


def has_role(tx: Transaction, agent: str, role: str | None) -> bool:
    return agent in tx.governance.policy.spec.agent_roles.get(role or "", ())


def stand_in(tx: Transaction, task: TaskRecord, role: str | None, within_ms: int) -> str | None:
    """The agent with the role that was heard from last. No agent gets the same task twice."""
    tried = {task.agent}
    for _, entry in tx.history(task):
        if isinstance(entry, e.Reassigned | e.Submitted):
            tried.add(entry.agent if isinstance(entry, e.Reassigned) else entry.submission.agent)
    alive = tx.query(
        "SELECT agent FROM presence WHERE tenant = ? AND seen >= ? ORDER BY seen DESC, agent",
        tx.now - within_ms,
    )
    return next(
        (
            agent
            for (agent,) in alive
            if agent not in tried
            and has_role(tx, agent, role)
            and not tx.governance.halts_of(f"agent:{agent}")
        ),
        None,
    )
