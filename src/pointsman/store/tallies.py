"""Running totals over a rolling window. Each charge is added once and aged out once, whatever the history."""

from decimal import Decimal

from pointsman.core.spending import exact_sum
from pointsman.store.database import Connection

_ONE_CHARGE = "charges WHERE tenant = ? AND bucket = ? AND subject = ?"


class Tallies:
    """A bucket's total counts its unsettled charges, and those settled after `since`."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self._rows, self._tenant = connection.rows, tenant

    def total(self, bucket: str, since: int, *, remember: bool = True) -> Decimal:
        total, known_since = self._load(bucket)
        crossing = self._rows(
            "SELECT amount FROM charges WHERE tenant = ? AND bucket = ? AND settled > ? AND settled <= ?",
            *(self._tenant, bucket, min(since, known_since), max(since, known_since)),
        )
        if crossing:
            amount = exact_sum(Decimal(amount) for (amount,) in crossing)
            total = exact_sum((total, amount.copy_negate() if since > known_since else amount))
            if remember:
                self._save(bucket, total, since)
        return total

    def put(self, bucket: str, subject: int, amount: Decimal, settled: int | None) -> None:
        """Set what one subject has spent."""
        total, since = self._load(bucket)
        where = (self._tenant, bucket, subject)
        for earlier, was_settled in self._rows(f"SELECT amount, settled FROM {_ONE_CHARGE}", *where):
            self._rows(f"DELETE FROM {_ONE_CHARGE}", *where)
            if was_settled is None or was_settled > since:
                total = exact_sum((total, Decimal(earlier).copy_negate()))
        if amount:
            self._rows("INSERT INTO charges VALUES (?, ?, ?, ?, ?)", *where, str(amount), settled)
        counts = settled is None or settled > since
        self._save(bucket, exact_sum((total, amount)) if counts else total, since)

    def _load(self, bucket: str) -> tuple[Decimal, int]:
        rows = self._rows(
            "SELECT total, since FROM tallies WHERE tenant = ? AND bucket = ?", self._tenant, bucket
        )
        return (Decimal(rows[0][0]), rows[0][1]) if rows else (Decimal(0), 0)

    def _save(self, bucket: str, total: Decimal, since: int) -> None:
        self._rows(
            """INSERT INTO tallies VALUES (?, ?, ?, ?)
            ON CONFLICT (tenant, bucket) DO UPDATE SET total = excluded.total, since = excluded.since""",
            *(self._tenant, bucket, str(total), since),
        )
