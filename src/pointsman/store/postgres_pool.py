"""The connections that a process has to one PostgreSQL database. All its tenants share them."""

import asyncio
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pointsman.core.errors import BadInput, StoreUnavailable
from pointsman.store.database import Row, T

Link = psycopg.Connection[Row]
MOST_CONNECTIONS = 16
_LISTENS_S, _LISTEN_AGAIN_S = 0.5, 1.0
_SESSION = """SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '5min';
SET synchronous_commit = on"""
_DEFAULTS = {
    "application_name": "pointsman",
    "connect_timeout": 5,
    "tcp_user_timeout": 15000,
    "keepalives_idle": 10,
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",  # of several hosts, the primary; a standby could be behind
}


def unavailable(error: psycopg.Error) -> StoreUnavailable:
    first, *others = str(error).split("\n")
    # Where several hosts were tried, the first line tells only of the last.
    by_host = [line.rpartition("connection failed: ")[2] for line in others if line.startswith("- host")]
    cause = re.sub(r"\s+", " ", "; ".join(by_host) or first).rstrip(".")
    advice = "Check it, and `store:`."
    if isinstance(error, psycopg.errors.UndefinedTable):
        advice = "If the store was emptied, `pointsman pending` says what to do."
    return StoreUnavailable(f"PostgreSQL cannot be used: {cause}. {advice}")


class Pool:
    """A connection is used by one thread at a time, so the number of threads bounds both."""

    _open: ClassVar[dict[str, "Pool"]] = {}
    _opening = threading.Lock()

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:  # its message would repeat the password
            raise BadInput("`store:` is not a URL like postgresql://USER:PASSWORD@HOST/DATABASE.") from None
        self._url, self._users = url, 0
        self._threads = ThreadPoolExecutor(MOST_CONNECTIONS, "pointsman-store")
        self._idle: list[Link] = []
        self._name = os.urandom(6).hex()
        self._hearers: dict[Callable[[], object], str] = {}
        self._listener = threading.Thread(target=self._listen, name="pointsman-listener", daemon=True)
        self._closed = threading.Event()

    @classmethod
    def join(cls, url: str) -> "Pool":
        with cls._opening:
            pool = cls._open[url] = cls._open.get(url) or cls(url)
            pool._users += 1
            return pool

    async def leave(self) -> None:
        with self._opening:
            self._users -= 1
            if self._users:
                return
            del self._open[self._url]
        self._closed.set()
        await asyncio.to_thread(self._threads.shutdown)
        for link in self._idle:
            link.close()

    @property
    def is_exposed(self) -> bool:
        """Whether a connection may cross a network without checking the server's certificate."""
        hosts, mode = (
            str(self._options.get(key) or os.environ.get(f"PG{key.upper()}", ""))
            for key in ("host", "sslmode")
        )
        local = all(re.fullmatch(r"|/.*|localhost|127\.0\.0\.1|::1", host) for host in hosts.split(","))
        return not local and mode not in ("verify-ca", "verify-full")

    def _connect(self) -> Link:
        link: Link = psycopg.connect(**self._options, autocommit=True, cursor_factory=psycopg.RawCursor)
        link.execute(_SESSION)
        return link

    async def run(self, begin: Callable[[Link], int], work: Callable[[Link, int], T]) -> T:
        """`begin` changes nothing, and so may be tried on several connections."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, begin, work)

    def _run(self, begin: Callable[[Link], int], work: Callable[[Link, int], T]) -> T:
        while True:
            try:
                link, may_be_stale = self._idle.pop(), True
            except IndexError:
                link, may_be_stale = None, False
            try:
                link = link or self._connect()
                begun = begin(link)
                may_be_stale = False
                return work(link, begun)
            except psycopg.Error as error:
                if not (may_be_stale and link and link.closed):
                    raise unavailable(error) from None
            finally:
                if link:
                    self._give_back(link)

    def _give_back(self, link: Link) -> None:
        try:
            link.rollback()
            self._idle.append(link)
        except psycopg.Error:
            link.close()

    def news_of(self, tenant: str) -> str:
        return f"{self._name} {tenant}"

    def hear(self, tenant: str, hearer: Callable[[], object]) -> Callable[[], object]:
        """Call `hearer`, on another thread, after other processes' writes. Returns what ends that."""
        with self._opening:
            self._hearers[hearer] = tenant
            if self._listener.ident is None:
                self._listener.start()
        return lambda: self._hearers.pop(hearer)

    def _listen(self) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), self._connect() as link:
                link.execute("LISTEN pointsman")
                while not self._closed.is_set():
                    for news in link.notifies(timeout=_LISTENS_S):
                        self._tell(*news.payload.partition(" ")[::2])
            self._closed.wait(_LISTEN_AGAIN_S)

    def _tell(self, sender: str, tenant: str) -> None:
        for hearer, wanted in self._hearers.copy().items():
            if wanted == tenant and sender != self._name:
                with suppress(RuntimeError):  # its event loop has just ended
                    hearer()
