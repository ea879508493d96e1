"""tenants add and list."""

from click import argument

from pointsman.cli.options import ON_FILE, SIGNS, command, group
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory
from pointsman.engine.requests import check_name
from pointsman.keys.keys import Home
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Enrol
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from pointsman.store.schema import tenants_of


@command(SIGNS, ON_FILE)
@argument("name")
async def add(session: Session, name: str) -> None:
    """Make a tenant, with you as its first owner.

    It has a ledger of its own, and begins with this file's policy.
    """
    check_name(name, "a tenant")
    async with session.local() as service:
        settings, founder = service.runtime.config, await Signatory.at(session, service)
    enrolment = Enrol(name=founder.name, roles=("owner",), keys=(founder.key().line,))
    async with Runtime.open(settings, "reports", name, create=True) as runtime:
        if runtime.store.governance.people:
            raise Refused(f"The tenant {name} exists already.")
        await PersonService(runtime).propose(enrolment, "")
        Home().set_default_person(origin := runtime.store.governance.origin, founder.name)
    session.report(
        {"tenant": name, "origin": origin, "owner": founder.name},
        [f"The tenant {name} is made, with {founder.name} as owner. Give commands --tenant {name}."],
    )


@command(ON_FILE)
async def list_tenants(session: Session) -> None:
    """List the tenants."""
    async with session.local() as service:
        names = await tenants_of(service.runtime.store.database)
    session.report(names, names)


tenants = group("Keep teams apart on one server.", add=add, list=list_tenants)
