"""Running totals over a rolling window. Each charge is added once and aged out once, whatever the history."""

from decimal import Decimal
from typing import NamedTuple

from pointsman.rules.budgets import exact_sum
from pointsman.store.database import Connection

_ONE_CHARGE = "charges WHERE tenant = ? AND bucket = ? AND subject = ?"


class Share(NamedTuple):
    """What one subject has spent in one bucket."""

    amount: Decimal = Decimal(0)
    settled: int | None = None

    def counted(self, since: int) -> Decimal:
        return self.amount if self.settled is None or self.settled > since else Decimal(0)


class Tallies:
    """Of one transaction. A bucket's total counts its unsettled charges, and those settled after `since`.

    Rows are written at `flush`, so that the actions of a batch share their statements.
    """

    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant
        self._totals: dict[str, tuple[Decimal, int]] = {}  # each with its `since`
        self._unsaved_totals: set[str] = set()
        self._unsaved_shares: dict[tuple[str, int], Share] = {}

    def total(self, bucket: str, since: int, *, remember: bool = True) -> Decimal:
        total, known_since = self._load(bucket)
        if since == known_since:
            return total
        self.flush()
        crossing = self._connection.rows(
            "SELECT amount FROM charges WHERE tenant = ? AND bucket = ? AND settled > ? AND settled <= ?",
            *(self._tenant, bucket, min(since, known_since), max(since, known_since)),
        )
        if crossing:
            amount = exact_sum(Decimal(amount) for (amount,) in crossing)
            total = exact_sum((total, amount.copy_negate() if since > known_since else amount))
            if remember:
                self._unsaved_totals.add(bucket)
        self._totals[bucket] = total, since
        return total

    def share(self, bucket: str, subject: int) -> Share:
        self.flush()
        rows = self._connection.rows(
            f"SELECT amount, settled FROM {_ONE_CHARGE}", self._tenant, bucket, subject
        )
        return Share(Decimal(rows[0][0]), rows[0][1]) if rows else Share()

    def change(self, bucket: str, subject: int, before: Share, after: Share) -> None:
        total, since = self._load(bucket)
        total = exact_sum((total, before.counted(since).copy_negate(), after.counted(since)))
        self._totals[bucket], self._unsaved_shares[bucket, subject] = (total, since), after
        self._unsaved_totals.add(bucket)

    def _load(self, bucket: str) -> tuple[Decimal, int]:
        if bucket not in self._totals:
            rows = self._connection.rows(
                "SELECT total, since FROM tallies WHERE tenant = ? AND bucket = ?", self._tenant, bucket
            )
            self._totals[bucket] = (Decimal(rows[0][0]), rows[0][1]) if rows else (Decimal(0), 0)
        return self._totals[bucket]

    def flush(self) -> None:
        if not self._unsaved_totals:
            return
        connection, tenant, charges = self._connection, self._tenant, []
        for place, (amount, settled) in self._unsaved_shares.items():
            if amount:
                charges.append((tenant, *place, str(amount), settled))
            else:
                connection.rows(f"DELETE FROM {_ONE_CHARGE}", tenant, *place)
        connection.run_many(
            """INSERT INTO charges VALUES (?, ?, ?, ?, ?) ON CONFLICT (tenant, bucket, subject)
            DO UPDATE SET amount = excluded.amount, settled = excluded.settled""",
            charges,
        )
        totals = ((bucket, *self._totals[bucket]) for bucket in sorted(self._unsaved_totals))
        connection.run_many(
            """INSERT INTO tallies VALUES (?, ?, ?, ?)
            ON CONFLICT (tenant, bucket) DO UPDATE SET total = excluded.total, since = excluded.since""",
            [(tenant, bucket, str(total), since) for bucket, total, since in totals],
        )
        self._unsaved_totals, self._unsaved_shares = set(), {}
