"""tenants add and list."""

from click import argument

from pointsman.cli.options import ON_FILE, SIGNS, command, group
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory
from pointsman.service import stores


@command(SIGNS, ON_FILE)
@argument("name")
async def add(session: Session, name: str) -> None:
    """Make a tenant, with you as its first owner.

    It has a ledger of its own, and begins with this file's policy.
    """
    async with session.local() as service:
        settings, founder = service.runtime.config, await Signatory.at(session, service)
    origin = await stores.add_tenant(settings, name, founder.name, founder.key().line)
    session.report(
        {"tenant": name, "origin": origin, "owner": founder.name},
        [f"The tenant {name} is made, with {founder.name} as owner. Give commands --tenant {name}."],
    )


@command(ON_FILE)
async def list_tenants(session: Session) -> None:
    """List the tenants."""
    async with session.local() as service:
        names = await stores.tenant_names(service.runtime)
    session.report(names, names)


tenants = group("Keep teams apart on one server.", add=add, list=list_tenants)
