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


def roles_of(tx: Transaction, agent: str) -> set[str]:
    return {role for role, agents in tx.governance.policy.spec.agent_roles.items() if agent in agents}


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
    able = (agent for (agent,) in alive if agent not in tried and role in roles_of(tx, agent))
    return next((agent for agent in able if not tx.governance.halts_of(f"agent:{agent}")), None)
