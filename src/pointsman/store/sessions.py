"""The console's sessions. `token` and `proof` are digests: of the cookie, and of what was used to sign in."""

from pointsman.store.transaction import Transaction


def is_used(tx: Transaction, proof: str) -> bool:
    """In any tenant."""
    return bool(tx.connection.rows("SELECT 1 FROM sessions WHERE proof = ?", proof))


def add(tx: Transaction, token: str, proof: str, person: str, enrolment: int, expires: int) -> None:
    """Also drops those that have expired."""
    tx.query("DELETE FROM sessions WHERE tenant = ? AND expires < ?", tx.now)
    tx.query(
        "INSERT INTO sessions (tenant, token, proof, person, enrolment, expires) VALUES (?, ?, ?, ?, ?, ?)",
        *(token, proof, person, enrolment, expires),
    )


def holder(tx: Transaction, token: str) -> tuple[str, int] | None:
    """The person's name, and the ledger index of their enrolment at the time."""
    statement = "SELECT person, enrolment FROM sessions WHERE tenant = ? AND token = ? AND expires > ?"
    return next(iter(tx.query(statement, token, tx.now)), None)


def end(tx: Transaction, token: str) -> None:
    """The row stays, so that its proof stays used."""
    tx.query("UPDATE sessions SET person = '' WHERE tenant = ? AND token = ?", token)
