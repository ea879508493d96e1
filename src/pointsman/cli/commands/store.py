"""store migrate, backup, restore and copy. Each acts on every tenant."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from click import argument

from pointsman.audit import recovery
from pointsman.audit.live_store import verify_store
from pointsman.cli import output
from pointsman.cli.options import ON_FILE, command, group
from pointsman.cli.output import REFUSED
from pointsman.cli.session import Session
from pointsman.config.load import Config, load_store_only
from pointsman.rules.errors import BadInput, Refused
from pointsman.service.runtime import loss_detector, open_database, open_postgres, store_file
from pointsman.store import schema, transfer
from pointsman.store.database import Database
from pointsman.store.sqlite import Sqlite
from pointsman.store.store import DEFAULT_TENANT, Store
from pointsman.store.transaction import Transaction


@asynccontextmanager
async def _closing(database: Database) -> AsyncIterator[Database]:
    try:
        yield database
    finally:
        await database.close()


async def _verified(database: Database) -> tuple[dict[str, int], list[str]]:
    """Each tenant's number of entries, and what is wrong."""
    sizes, faults = {}, []
    for tenant in await schema.tenants_of(database):
        store = await Store.open(database, None, tenant)
        sizes[tenant], checked = store.size, await verify_store(store)
        faults += [f"{tenant}: {check.findings[0]}" for check in checked.checks if check.status == "failed"]
    return sizes, faults


async def _refuse_unless_sound(path: Path, copy: Path | None = None) -> None:
    """This also brings it, or its working copy, to this release's format."""
    async with _closing(Sqlite(copy or path)) as database:
        sizes, faults = await _verified(database)
    if not sizes:
        raise BadInput(f"{path} holds no ledger. Name a store, or a file that `store backup` wrote.")
    if faults:
        raise Refused(f"{path} does not verify, so nothing was done. {faults[0]}")


async def _conclude(session: Session, database: Database, done: str, *advice: str, **more: object) -> int:
    sizes, faults = await _verified(database)
    counts = ", ".join(f"{tenant} ({size:,} entries)" for tenant, size in sizes.items())
    lines = [f"{done}: {counts}.", "It does NOT verify." if faults else "It verifies.", *faults, *advice]
    session.report({"tenants": sizes, "verified": not faults, "faults": faults} | more, lines)
    return REFUSED if faults else 0


async def _refuse_if_lost(settings: Config) -> None:
    if lost := await loss_detector(settings).objection(DEFAULT_TENANT):
        raise lost


async def _existing_file(settings: Config) -> Path | None:
    if (path := store_file(settings)) and not path.is_file():
        await _refuse_if_lost(settings)
        raise BadInput(f"There is no store at {path}. Check `store:`.")
    return path


@command(ON_FILE)
async def migrate(session: Session) -> None:
    """Make the store's tables, or bring them to this release's format."""
    if store_file(
        settings := load_store_only(session.config)
    ):  # PostgreSQL may need its tables for a restore
        await _refuse_if_lost(settings)
    async with _closing(open_database(settings)) as database:
        before = await database.transact(schema.format_of, None)
        await schema.migrate(database)
        after = await database.transact(schema.format_of, None)
    words = f"The store has format {after}" + (" already." if before == after else " now.")
    session.report({"from": before, "to": after}, [words])


@command(ON_FILE)
@argument("path", metavar="FILE", type=output.path)
async def backup(session: Session, path: Path) -> int:
    """Write the store to a new file, and verify that file.

    The store may be in use. The file holds arguments and results, and no keys.
    """
    settings = load_store_only(session.config)
    if path.exists() or not path.absolute().parent.is_dir():
        raise BadInput(f"{path} exists already, or its folder does not. Name a new file.")
    file = await _existing_file(settings)
    async with _closing(open_database(settings)) as database:
        if not await schema.tenants_of(database):
            raise BadInput("The store holds no ledger. Check `store:`.")
        with tempfile.TemporaryDirectory(dir=path.absolute().parent) as scratch:  # never half a backup
            await transfer.back_up(file or database, draft := Path(scratch, "backup"))
            draft.rename(path)
    async with _closing(Sqlite(path)) as written:
        return await _conclude(session, written, f"Wrote {path}")


@command(ON_FILE)
@argument("path", metavar="FILE", type=output.path)
async def restore(session: Session, path: Path) -> int:
    """Fill an empty store from a backup.

    It starts halted, since it has forgotten what ran later. Whoever was revoked since is revoked again.
    """
    settings = load_store_only(session.config)
    if not path.is_file():
        raise BadInput(f"There is no file {path}.")
    remembered, told = loss_detector(settings), dict[str, list[str]]()

    def halt(tx: Transaction) -> None:
        reason = f"The store was restored, and knows of nothing after K{tx.size - 1}"
        done = recovery.halt(tx, reason, "", remembered.survivors(tx.tenant, tx.governance.origin))
        told[tx.tenant] = [*done.lines(), *recovery.trusted(tx.governance)]

    with transfer.working_copy(path) as copy:
        await _refuse_unless_sound(path, copy)
        async with _closing(open_database(settings)) as database:
            await transfer.restore(copy, database, halt)
            for tenant in told:  # the halt now stands for what they would notice
                remembered.forget(tenant)
                await remembered.mark(await Store.open(database, None, tenant))
            return await _conclude(
                session,
                database,
                "Restored",
                *(
                    line
                    for tenant in told
                    for line in (f"In {tenant}:", *(f"  {each}" for each in told[tenant]))
                ),
                "Every tenant is halted: a write that ran after the backup could now run again.",
                "Check who is trusted, compare with your upstreams' records, then run `pointsman resume`.",
                trust=told,
            )


@command(ON_FILE)
@argument("url")
async def copy(session: Session, url: str) -> int:
    """Copy an SQLite store to an empty PostgreSQL database.

    The file takes no writes afterwards, so stop its gateways. PGPASSWORD keeps a password out of the URL.
    """
    path = await _existing_file(settings := load_store_only(session.config))
    if path is None or not url.startswith(("postgresql://", "postgres://")):
        raise BadInput("This copies the SQLite file that `store:` names to a URL that begins postgresql://.")
    await _refuse_if_lost(settings)
    await _refuse_unless_sound(path)
    async with _closing(Sqlite(path)) as source:  # its marks do not follow it, so a loss must show first
        for tenant in await schema.tenants_of(source):
            await loss_detector(settings).halt_if_behind(await Store.open(source, None, tenant))
    async with _closing(open_postgres(url)) as database:
        await transfer.move(path, database)
        return await _conclude(session, database, "Copied", "Set `store:` to that URL, and start again.")


store = group(
    "Migrate, back up, restore and copy the store.",
    migrate=migrate,
    backup=backup,
    restore=restore,
    copy=copy,
)
