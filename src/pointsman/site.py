"""One process's view of an installation: its file, store, engine and upstreams, wired together."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, TextIO, cast

from pointsman.config.load import Config
from pointsman.core.actions import Place
from pointsman.core.errors import BadInput, PointsmanError
from pointsman.core.text import millis, suggestion
from pointsman.core.tools import ToolName
from pointsman.custody.custodian import Custodian
from pointsman.custody.keyring import Keyring
from pointsman.custody.opening import Remembered
from pointsman.custody.rollback import halt_if_rolled_back
from pointsman.databases import open_database, store_file
from pointsman.engine import calls
from pointsman.engine.context import Context, log
from pointsman.engine.engine import Engine
from pointsman.engine.handover import with_tool
from pointsman.engine.places import Places
from pointsman.engine.requests import Answer, Request, check_name
from pointsman.evidence.locker import Locker
from pointsman.identity.liveness import Liveness
from pointsman.identity.private_files import private_folder
from pointsman.observers.watch import start_notifiers, start_telemetry
from pointsman.store.database import Database
from pointsman.store.sqlite import Sqlite
from pointsman.store.store import DEFAULT_TENANT, Store
from pointsman.upstreams.registry import Upstream, make_upstream

if TYPE_CHECKING:
    from pointsman.observers.telemetry import Telemetry
    from pointsman.upstreams.mcp import McpUpstream

# What a process does with its file's policy: acts under it; activates it only in a new store; leaves it.
Stance = Literal["acts", "reports", "inspects"]


def chosen_tenant() -> str:
    return os.environ.get("POINTSMAN_TENANT") or DEFAULT_TENANT


def remembered_of(config: Config) -> Remembered:
    return Remembered(config, store_file(config), open_database)


class Site:
    def __init__(self, config: Config, store: Store, keys: Keyring, liveness: Liveness) -> None:
        self.config, self.store, self.keys, self._liveness = config, store, keys, liveness
        self.ctx = Context(
            store,
            liveness.sender,
            lease_ms=millis(config.spec.lease),
            wait_s=millis(config.spec.wait) / 1000,
            is_dead=liveness.is_dead,
            upstreams=frozenset(config.spec.upstreams),
            places=_places(config),
            locker=Locker(config.folder, lambda: config.expanded("evidence")),
            sign_passport=lambda *what: keys.passport_signer().sign(store.governance.origin, *what),
        )
        self.engine = Engine(self.ctx, lambda: keys.log_signer(store.governance.log_key))
        self._custodian = Custodian(config, self.ctx, self.engine.checkpoints)
        self.connected: dict[str, Upstream] = {}
        self.upstreams: dict[str, McpUpstream] = {}  # those of them that speak MCP
        self.on_call: Callable[[str, float], None] | None = None  # hears each answer's state and seconds
        self._observers = AsyncExitStack()
        self._telemetry: Telemetry | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: Config,
        stance: Stance = "acts",
        tenant: str | None = None,
        database: Database | None = None,
        create: bool = False,
    ) -> AsyncIterator["Site"]:
        """The default tenant is made on first use; any other only with `create`. Raises StoreLost.

        `database` stands in for the one that `store:` names, and leaves no marks.
        """
        tenant = tenant or chosen_tenant()
        check_name(tenant, "a tenant")
        makes = create or tenant == DEFAULT_TENANT or database is not None
        remembered, is_marked = remembered_of(config), database is None
        if lost := await remembered.objection(tenant):
            # Another ledger in its place can still be looked at, and halted.
            if stance != "inspects" or (is_marked and tenant not in await remembered.tenants()):
                raise lost
            log.warning("%s", lost)
            is_marked = False
        private_folder(config.private_folder)
        database = database or open_database(config)
        liveness = Liveness(config.private_folder / "run")
        try:
            keys = Keyring(config)
            store = await Store.open(database, keys.for_new_ledger if makes else None, tenant)
            if is_marked := is_marked and not (isinstance(database, Sqlite) and database.is_retired()):
                await remembered.halt_if_behind(store)
            site = cls(config, store, keys, liveness)
            try:
                if is_marked:
                    await remembered.watch(store, site.ctx.spawn)
                sound = stance == "inspects" or await site.engine.checkpoints.check()
                if sound and (stance == "acts" or (stance == "reports" and not store.governance.policies)):
                    await site.engine.adopt(config.policy)
                if stance == "acts":
                    await start_notifiers(config, site.ctx, site._observers)
                    site._telemetry = start_telemetry(config, site.ctx, site._observers)
                yield site
            finally:
                await _to_the_end(site._close())
        finally:
            await database.close()

    async def _close(self) -> None:
        await self.engine.close()
        await self._custodian.close()
        await asyncio.gather(*(upstream.close() for upstream in self.connected.values()))
        await self._observers.aclose()
        if not self.ctx.left_running:  # else others could prove this process dead while a tool still sends
            self._liveness.leave()

    async def call(
        self, request: Request, wait_s: float | None = None, mcp: Mapping[str, Any] | None = None
    ) -> Answer:
        """Every door's way in. `mcp` holds that protocol's attributes, for telemetry."""
        ctx, began = with_tool(self.ctx, request.tool) if request.elsewhere else self.ctx, self.ctx.clock()
        ctx.catalog.find(request.tool, permitted=request.permitted)
        if self.store.governance.policy.spec.agent_roles:
            await self.engine.alive(request.agent)
        if self._telemetry:
            answer = await self._telemetry.call(ctx, request, mcp, lambda: calls.call(ctx, request, wait_s))
        else:
            answer = await calls.call(ctx, request, wait_s)
        if self.on_call:
            self.on_call(
                answer.conflict or (answer.action.state if answer.action else "read"), ctx.clock() - began
            )
        return answer

    def move_to(self, place: Place | None) -> None:
        """Work where an earlier call was made, or else in the configuration's folder. Before `connect`."""
        places = self.ctx.places
        places.here = place or Place(folder=places.home)
        if places.modules:
            try:
                os.chdir(places.here.folder)
            except OSError as error:
                raise BadInput(f"It belongs in {places.here.folder}: {error.strerror}.") from None

    def serve_others(self) -> None:
        """A server's callers are somewhere else, so their calls belong to the configuration's folder."""
        places = self.ctx.places
        places.here, places.recorded = Place(folder=places.home), False

    async def repeat(
        self,
        action_id: str,
        agent: str,
        permitted: Sequence[str],
        wait_s: float | None = None,
        relay: Any = None,
    ) -> Answer:
        call = (await self.store.read(lambda tx: tx.action(action_id))).call
        if call.agent == agent and not call.elsewhere:
            self.ctx.catalog.find(str(call.tool), permitted=permitted)
        return await calls.repeat(self.ctx, action_id, agent, wait_s, relay)

    async def connect(self, names: Iterable[str] | None = None, errors: TextIO | None = None) -> None:
        """Start upstreams, all by default. `errors` takes what they write to standard error."""
        declared, roots = (
            self.config.spec.upstreams,
            self.ctx.places.here.roots if self.ctx.places.here else (),
        )
        for name in (wanted := list(declared if names is None else names)):
            if name not in declared:
                raise BadInput(f"The file has no upstream `{name}`. {suggestion(name, declared)}")
        for name in wanted:
            spec, stream = self.config.upstream(name), errors or sys.__stderr__ or sys.stderr
            self.connected[name] = make_upstream(
                name, spec, self.config.folder, self.engine.offer, stream, self._secrets_of
            )
            if spec.speaks_mcp:
                self.upstreams[name] = cast("McpUpstream", self.connected[name])
                self.upstreams[name].roots.folders = roots
        starts = [self.connected[name].start() for name in wanted]
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if outcome is not None:
                raise outcome
        if roots:
            await asyncio.gather(*(upstream.roots.taken_up() for upstream in self.upstreams.values()))

    def _secrets_of(self, tool: ToolName) -> list[str]:
        return self.store.governance.policy.contract(tool).secrets

    async def catch_up(self) -> None:
        """Expire what is due and take note of dead senders, as a live process would have."""
        dead = self._liveness.known_dead()
        with suppress(PointsmanError):
            self._liveness.forget(dead - await self.engine.keeper.catch_up())

    async def work(self) -> None:
        """Begin to send, recover and drive. Only the first call does anything."""
        if self.engine.started:
            return
        await halt_if_rolled_back(self.config, self.store, remembered_of(self.config))
        self._liveness.announce()
        await self.catch_up()
        self.engine.start()
        self._custodian.start()


def _places(config: Config) -> Places:
    upstreams = config.spec.upstreams.items()
    return Places(
        home=os.path.realpath(config.folder),
        here=Place(folder=os.path.realpath(os.curdir)),
        programs=frozenset(name for name, spec in upstreams if spec.command),
        modules=frozenset(name for name, spec in upstreams if spec.python or spec.plugin),
    )


async def _to_the_end(work: Awaitable[None]) -> None:
    """A drain goes on although its caller is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
