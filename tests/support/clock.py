"""Moving every store's time of day forward, so that no test waits for a contract's durations."""

from pointsman.rules.text import millis
from pointsman.store.transaction import Transaction


class Clock:
    def __init__(self, monkeypatch):
        self._ahead_ms, begin = 0, Transaction.__init__

        def begin_later(tx, connection, now, *others, **named):
            begin(tx, connection, now + self._ahead_ms, *others, **named)

        monkeypatch.setattr(Transaction, "__init__", begin_later)

    def advance(self, duration):
        self._ahead_ms += millis(duration)

    def put_right(self):
        self._ahead_ms = 0
