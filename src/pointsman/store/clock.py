"""Following a clock that was ahead and has been put right. Otherwise no deadline would pass for as long."""

from contextlib import suppress
from decimal import Decimal

from msgspec.structs import replace

from pointsman.core.errors import LedgerFault
from pointsman.core.limits import LIMITS
from pointsman.ledger import entries as e
from pointsman.store.tallies import Share
from pointsman.store.transaction import Transaction


def went_back(tx: Transaction) -> bool:
    return tx.ahead > LIMITS.clock_slip_ms


def set_back(tx: Transaction) -> None:
    by, now = tx.ahead, tx.now - tx.ahead
    last_good = (
        "SELECT position, time FROM entries WHERE tenant = ? AND time <= ? ORDER BY position DESC LIMIT 1"
    )
    position, since = next(iter(tx.query(last_good, now)), (-1, 0))
    subject_ids: dict[str, None] = {}
    for _, text, _ in tx.entries(position + 1, tx.size):
        with suppress(LedgerFault):
            subject_ids[e.decode(text).subject] = None
    tx.now, tx.ahead = now, 0
    tx.append(e.ClockSet(by=by))
    for subject_id in filter(None, subject_ids):
        with suppress(LedgerFault):  # a damaged record has no times to mend
            tx.append(e.Retimed(subject=subject_id, by=by, since=since))
    _set_tables_back(tx, by)


def _set_tables_back(tx: Transaction, by: int) -> None:
    """What has times and no entries: leases, counts towards a halt, signs of life and sign-ins."""
    now = tx.now
    for subject in tx.select("due > ? AND state <> 'held'", now + by // 2):
        tx.keep(replace(subject, due=now))
    counted = "SELECT bucket, subject, amount, settled FROM charges WHERE tenant = ? AND settled > ?"
    for bucket, position, amount, settled in tx.query(counted, now):
        tx.tallies.change(bucket, position, Share(Decimal(amount), settled), Share(Decimal(amount), now))
    tx.query("DELETE FROM presence WHERE tenant = ? AND seen > ?", now)
    tx.query("DELETE FROM sessions WHERE tenant = ? AND expires > ?", now + by)
    tx.connection.rows("UPDATE cursors SET due = ? WHERE tenant = ? AND due > ?", now, tx.tenant, now)
