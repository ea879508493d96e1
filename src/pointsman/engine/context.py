"""What every part of the engine shares in one process."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from pointsman.core.actions import ActionRecord, Passport, Place
from pointsman.core.errors import PointsmanError, StoreUnavailable
from pointsman.core.tools import ToolName
from pointsman.engine.alarms import Alarms
from pointsman.engine.catalog import Catalog
from pointsman.engine.places import Places
from pointsman.engine.sending import Sending
from pointsman.evidence.locker import Locker
from pointsman.store.store import Store

log = logging.getLogger("pointsman")
_UNTRACED = nullcontext()


@dataclass
class Context:
    store: Store
    sender: str  # this process, as attempts name it
    lease_ms: int = 10_000
    wait_s: float = 45.0
    poll_s: float = 0.04  # how soon other processes' entries are noticed, while any are awaited
    file_policy: str = ""  # the digest of the policy in this process's file
    is_dead: Callable[[str], bool] = lambda _sender: False
    # Given an attempt's action, passport and arguments. Raises Refused where the process has no key.
    sign_passport: Callable[[ActionRecord, Passport, dict[str, Any]], str] | None = None
    # Wraps the call of a tool, given its action, the attempt's number and the caller's trace.
    trace: Callable[[ActionRecord, int, Any], AbstractContextManager[Any]] = lambda *_: _UNTRACED
    locker: Locker | None = None  # where evidence is kept
    upstreams: frozenset[str] = frozenset()  # all that the file declares, whether or not they are started
    places: Places = field(default_factory=Places)
    catalog: Catalog = field(default_factory=Catalog)
    sending: dict[tuple[str, int], Sending] = field(default_factory=dict)  # by action and attempt
    abandoned: set[tuple[str, int]] = field(default_factory=set)  # perhaps sent, with no word recorded
    left_running: bool = False  # a tool that cannot be interrupted was abandoned, and may yet send
    working_since: int = 0  # when this process first looked for due work, by the store's clock
    draining: bool = False
    jobs: set[asyncio.Task[Any]] = field(default_factory=set)
    alarms: Alarms = field(default_factory=Alarms)
    # What a tool sees of Python's context variables when no caller is there.
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)

    def __post_init__(self) -> None:
        self.loop = asyncio.get_running_loop()  # kept, because asking costs a system call
        self.clock = self.loop.time  # for lengths of time; the store gives the time of day
        self.catalog.names = lambda: self.store.governance.names

    def has(self, tool: ToolName, place: Place | None) -> bool:
        """Whether this process has the tool, and works in that place."""
        listed = self.catalog.own(tool)
        return listed is not None and self.places.can_run(listed.name.upstream, place)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run work that belongs to no caller."""
        job = self.loop.create_task(work)
        self.jobs.add(job)
        job.add_done_callback(self._finished)
        return job

    def _finished(self, job: asyncio.Task[Any]) -> None:
        self.jobs.discard(job)
        complain_of(job)


def complain_of(work: asyncio.Future[Any]) -> None:
    if not work.cancelled() and (error := work.exception()):
        complain(error)


def complain(error: BaseException) -> None:
    """Of work that has no caller to raise to."""
    if not isinstance(error, StoreUnavailable):
        log.error("%s", error, exc_info=None if isinstance(error, PointsmanError) else error)
