"""How far each listener has been told of the ledger, and how far each chat room has been read."""

from typing import NamedTuple

from pointsman.store.transaction import Transaction


class Cursor(NamedTuple):
    position: int
    due: int  # until then a process has it, or it waits to try again


def add_cursor(tx: Transaction, name: str) -> None:
    """At the ledger's end, unless it exists."""
    tx.query("INSERT INTO cursors VALUES (?, ?, ?, 0) ON CONFLICT DO NOTHING", name, tx.size)


def cursor(tx: Transaction, name: str) -> Cursor:
    return Cursor(*tx.query("SELECT position, due FROM cursors WHERE tenant = ? AND name = ?", name)[0])


def move_cursor(tx: Transaction, name: str, to: Cursor) -> None:
    update = "UPDATE cursors SET position = ?, due = ? WHERE tenant = ? AND name = ?"
    tx.connection.rows(update, *to, tx.tenant, name)


def bookmark(tx: Transaction, name: str) -> str:
    """Empty if there is none."""
    rows = tx.query("SELECT place FROM bookmarks WHERE tenant = ? AND name = ?", name)
    return str(rows[0][0]) if rows else ""


def set_bookmark(tx: Transaction, name: str, place: str) -> None:
    replacing = "ON CONFLICT (tenant, name) DO UPDATE SET place = excluded.place"
    tx.query(f"INSERT INTO bookmarks VALUES (?, ?, ?) {replacing}", name, place)


def drop_bookmark(tx: Transaction, name: str) -> None:
    tx.query("DELETE FROM bookmarks WHERE tenant = ? AND name = ?", name)


def note_heard(tx: Transaction, event: str, sent: int, oldest: int) -> bool:
    """Whether the event is new. Those that were sent before `oldest` are forgotten."""
    name = f"{sent:016}{event}"  # so that names sort by age
    if tx.query("SELECT 1 FROM heard WHERE tenant = ? AND event = ?", name):
        return False
    tx.query("DELETE FROM heard WHERE tenant = ? AND event < ?", f"{oldest:016}")
    tx.query("INSERT INTO heard VALUES (?, ?)", name)
    return True
