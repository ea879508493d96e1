"""people add, invite, protect, remove and list."""

import re
from pathlib import Path

from click import argument, option

from pointsman.cli.commands.console import team_url
from pointsman.cli.options import ANYWHERE, AS_PERSON, PORT, SIGNS, command, group
from pointsman.cli.output import items, table, warn
from pointsman.cli.session import Session
from pointsman.cli.signing import (
    OWN_KEY,
    Signatory,
    issuers_keys,
    make_change,
    new_passphrase,
    personal_key,
    report_change,
)
from pointsman.config.settings import MATRIX_ID, SLACK_ID
from pointsman.keys.keys import Home
from pointsman.keys.private_files import replace_private
from pointsman.rules.errors import BadInput
from pointsman.rules.governance import Enrol, Revoke
from pointsman.rules.reviews import VIEWER
from pointsman.rules.text import millis, suggestion
from pointsman.service.links import invitation
from pointsman.service.people import check_enrolment
from pointsman.service.view_types import GovernanceView

_USUAL_ROLES = ("owner", "professional", "public", VIEWER)
_ROLE_HELP = f"{', '.join(_USUAL_ROLES)}, or your own. May be repeated."


def _checked_roles(name: str, given: tuple[str, ...], governance: GovernanceView) -> tuple[str, ...]:
    """An unused role only gets a warning, since the policy that uses it may be applied next."""
    policy = governance["policies"].get(governance["policy"], {})
    graded = [role for roles in policy.get("grades", {}).values() for role in roles]
    asking = [*policy.get("rules", ()), *policy.get("budgets", ())]
    graded += [role for each in asking for role in each.get("reviewers", ())]
    used = {*_USUAL_ROLES, *graded, *policy.get("state_writers", ())}
    check_enrolment(name, roles := items(given))
    for role in roles:
        if role not in used:
            warn(f"the active policy has no use for the role `{role}`. {suggestion(role, used)}")
    return roles


def _matrix_id(text: str) -> str:
    if not re.fullmatch(MATRIX_ID, text.strip()):
        raise BadInput("--matrix takes a whole Matrix ID, such as @olga:example.org.")
    return text.strip()


def _slack_id(text: str) -> str:
    if not re.fullmatch(SLACK_ID, text.strip()):
        raise BadInput("--slack takes a member ID, such as U0123ABCD. It is in the menu of their profile.")
    return text.strip()


@command(OWN_KEY, SIGNS, ANYWHERE)
@argument("name")
@option("--role", "roles", metavar="ROLE", multiple=True, required=True, help=_ROLE_HELP)
@option("--issuer", metavar="URL", help="Trust this OIDC issuer's word for them.")
@option("--subject", metavar="SUB", help="With --issuer: their `sub`.")
@option("--matrix", type=_matrix_id, metavar="ID", help="Also let them vote from this Matrix account.")
@option("--slack", type=_slack_id, metavar="ID", help="Also let them vote from this Slack account.")
async def add(
    session: Session,
    name: str,
    roles: tuple[str, ...],
    key_file: Path | None,
    protect: bool | None,
    issuer: str | None,
    subject: str | None,
    matrix: str | None,
    slack: str | None,
) -> None:
    """Enrol a person, or give one new roles and a new key.

    With only --matrix or --slack, a person who is enrolled keeps their keys.
    """
    accounts = {kind: each for kind, each in (("matrix", matrix), ("slack", slack)) if each}
    wants_key = bool(key_file or protect)
    if bool(issuer) != bool(subject) or (issuer and wants_key):
        raise BadInput("Give --issuer and --subject together, without --key or --passphrase.")
    async with session.service() as service:
        governance = await service.governance()
        roles, enrolled = _checked_roles(name, roles, governance), governance["people"].get(name)
        if issuer and subject:
            keys = await issuers_keys(issuer, subject)
        elif accounts and enrolled and not wants_key:
            keys = [key for key in enrolled["keys"] if key.partition(" ")[0] not in accounts]
        else:
            keys = [personal_key(name, key_file, protect)]
        keys += map(" ".join, accounts.items())  # enrolled like keys, though they sign nothing
        notes = [f"  This replaces the keys and roles that {name} has now."] if enrolled else []
        view = await make_change(session, service, Enrol(name=name, roles=roles, keys=tuple(keys)), notes)
    if not governance["people"]:
        Home().set_default_person(governance["origin"], name)
    path = Home().private_key(keys)
    report_change(session, view, f"{name} is enrolled." + (f" The private key is {path}" if path else ""))


@command(SIGNS, ANYWHERE)
@argument("name")
@option("--role", "roles", metavar="ROLE", multiple=True, help=_ROLE_HELP)
@option("--expires", metavar="DURATION", default="3d", help="How long the link works. Default: 3d.")
async def invite(session: Session, name: str, roles: tuple[str, ...], expires: str) -> None:
    """Make a one-time link to join with a passkey, or to add one."""
    url = team_url(session)
    async with session.service() as service:
        governance = await service.governance()
        wanted, enrolled = _checked_roles(name, roles, governance), governance["people"].get(name)
        has = enrolled["roles"] if enrolled else []
        if not has and not wanted:
            raise BadInput(f"Say what {name} is to be, with --role.")
        if has and wanted and set(wanted) != set(has):
            raise BadInput(
                f"{name} is enrolled as {', '.join(has)}, and an invitation only adds a passkey. "
                "Leave out --role, or remove the person first."
            )
        change, link = invitation(
            url or f"http://localhost:{PORT}", name, has or list(wanted), millis(expires)
        )
        notes = [f"  {name} is enrolled already. Whoever opens the link can vote as {name}."] if has else []
        view = await make_change(session, service, change, notes)
    lines = [f"Send this link privately. It works once, within {expires}:", "", f"  {link}", ""]
    if not url:
        lines.append(
            "`pointsman console` or `serve` must be running. On another port, change it in the link."
        )
    report_change(session, view, f"{name} is invited.", *lines, link=link)


@command(AS_PERSON, ANYWHERE)
async def protect_key(session: Session) -> None:
    """Give your key a passphrase, or change it."""
    async with session.service() as service:
        signatory = await Signatory.at(session, service)
    key, path = signatory.key(), Path(signatory.key_file or "").resolve()
    replace_private(path, key.exported(new_passphrase(signatory.name)))
    session.report({"key": str(path)}, [f"The key of {signatory.name} now needs that passphrase: {path}"])


@command(SIGNS, ANYWHERE)
@argument("name")
async def remove(session: Session, name: str) -> None:
    """Revoke a person. Their votes in open reviews stop counting."""
    async with session.service() as service:
        view = await make_change(session, service, Revoke(name=name))
    report_change(session, view, f"{name} is revoked.")


@command(ANYWHERE)
async def list_people(session: Session) -> None:
    """List the enrolled people."""
    async with session.service() as service:
        found = (await service.governance())["people"]
    rows = [
        (name, ", ".join(p["roles"]), "key here" if Home().private_key(p["keys"]) else "")
        for name, p in found.items()
    ]
    lines = table(rows) or ["Nobody is enrolled. Run `pointsman init`."]
    session.report([{"name": name, **each} for name, each in found.items()], lines)


people = group(
    "Enrol, invite, revoke and list the people who review.",
    add=add,
    invite=invite,
    protect=protect_key,
    remove=remove,
    list=list_people,
)
