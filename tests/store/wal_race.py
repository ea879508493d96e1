"""Stages SQLite's WAL-reset race, and prints how many of two committed rows are left.

A checkpoint unmaps the database after it has read the WAL's header. Another connection writes just then.
"""

import _sqlite3
import ctypes
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

from pointsman.store.sqlite import Sqlite

POINTER = ctypes.c_void_p
Unmap = ctypes.CFUNCTYPE(ctypes.c_int, POINTER, ctypes.c_size_t)
meanwhile = []


class Vfs(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_int * 3),
        ("others", POINTER * 16),
        ("set_system_call", ctypes.CFUNCTYPE(ctypes.c_int, POINTER, ctypes.c_char_p, POINTER)),
    )


@Unmap
def unmap(address, length):
    with suppress(IndexError, sqlite3.OperationalError):
        meanwhile.pop()()
    return Unmap(("munmap", ctypes.CDLL(None)))(address, length)


def race(path, guarded):
    find = ctypes.CDLL(_sqlite3.__file__).sqlite3_vfs_find
    find.restype = POINTER
    Vfs.from_address(find(None)).set_system_call(find(None), b"munmap", ctypes.cast(unmap, POINTER))
    other = sqlite3.connect(path, 0, isolation_level=None)
    other.executescript("""PRAGMA journal_mode=WAL; CREATE TABLE filler (x); CREATE TABLE paid (x UNIQUE);
        PRAGMA wal_checkpoint(TRUNCATE)""")
    ours = Sqlite(path)
    ours.rows("PRAGMA mmap_size=1000000")
    ours.rows("SELECT * FROM filler")
    other.executescript("INSERT INTO filler VALUES (1);" * 9 + "PRAGMA wal_checkpoint")
    meanwhile.append(lambda: other.execute("INSERT INTO paid VALUES (1)"))
    ours._checkpoint() if guarded else ours.rows("PRAGMA wal_checkpoint(PASSIVE)")
    assert not meanwhile
    other.executescript("""INSERT OR IGNORE INTO paid VALUES (1), (2);
        INSERT INTO filler VALUES (zeroblob(99999)); PRAGMA wal_checkpoint(TRUNCATE)""")
    return len(sqlite3.connect(path).execute("SELECT x FROM paid NOT INDEXED").fetchall())


if __name__ == "__main__":
    print(race(Path(sys.argv[1], "plain.db"), False), race(Path(sys.argv[1], "guarded.db"), True))
