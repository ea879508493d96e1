"""Writing the configuration, adding servers to one, and starting afresh where its store was lost."""

import tempfile
from pathlib import Path

import click
from msgspec.structs import replace

from pointsman.cli.commands.init import starter
from pointsman.cli.commands.init.servers import (
    Offers,
    Secrets,
    Upstreams,
    from_command,
    part_equal_names,
    survey,
)
from pointsman.cli.connecting import connect
from pointsman.cli.output import at_terminal, say
from pointsman.cli.session import Session
from pointsman.config.files import read_text
from pointsman.config.load import PRIVATE_FOLDER, load_config, load_store_only
from pointsman.core.errors import BadInput, Refused
from pointsman.identity.private_files import private_folder
from pointsman.site import Site, chosen_tenant, remembered_of


def new_server(path: Path, words: tuple[str, ...], secrets: Secrets) -> Upstreams:
    """Nothing, where the file starts that very server already."""
    if not words:
        return {}
    old = load_config(path) if path.exists() else None
    present = {name: old.upstream(name) for name in old.spec.upstreams} if old else {}
    if any(list(words) in (each.command, [each.url]) for each in present.values()):
        return {}
    return from_command(words, secrets, present)


async def configure(path: Path, named: Upstreams, secrets: Secrets, can_skip: bool) -> Offers:
    """Write or extend the file. Nothing is written until all of its new servers have started."""
    folder, taken, old = path.absolute().parent, [], load_config(path) if path.exists() else None
    new = {
        name: replace(spec, cwd=".") if Path(spec.cwd) == folder else spec
        for name, spec in named.items()
        if not (old and name in old.spec.upstreams)
    }
    if old and new:
        async with Site.open(old, "inspects") as site:
            await connect(site)
            taken = [listed.name.name for listed in site.ctx.catalog]
    try:
        offers = await survey(new, folder, secrets)
    except BadInput as error:
        if can_skip and error.code == "upstream_failed":
            raise BadInput(f"{error} Nothing was changed. --skip NAME leaves a server out.") from None
        raise
    part_equal_names(new, offers, taken)
    declared = old.spec.tools if old else {}  # what a person wrote goes before a server's hints
    tools = [t for each in offers.values() for t in each if not declared.keys() & set(t.name.spellings())]
    sections = starter.sections(new, tools)
    private_folder(folder / PRIVATE_FOLDER)
    if not old:
        path.write_text(starter.starter(sections), "utf-8")
        await confirm_fresh_start(Session(yes=True), path)  # a new project, where an old one may have been
    elif new:
        _extend(path, sections)
    return offers


async def confirm_fresh_start(session: Session, path: Path) -> None:
    """Before `init` opens the store. It asks only if one that is remembered is missing or replaced."""
    if not path.exists():
        return
    remembered = remembered_of(load_store_only(path))
    if losses := await remembered.losses(tenant=chosen_tenant()):
        cost = "A fresh start forgets its people, halts and budgets, and what it sent could be sent again."
        say([*dict.fromkeys(losses.values()), cost], err=True)
        if not (session.yes or (at_terminal() and click.confirm("Start afresh?", err=True))):
            raise Refused("Nothing was changed. A person confirms a fresh start, at a terminal.")
    if losses or not await remembered.tenants():
        remembered.start_afresh(list(losses))


def _extend(path: Path, sections: dict[str, list[str]]) -> None:
    content = starter.extended(read_text(path), sections).encode()
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, path.name)).write_bytes(content)
        try:
            load_config(draft)
        except BadInput:
            for heading in filter(sections.get, sections):
                say([f"{heading}:", *sections[heading]], err=True)
            raise BadInput(f"{path} is laid out so that these lines do not fit. Add them by hand.") from None
    path.write_bytes(content)
