"""agents add, rotate, remove and list."""

import os
import re

from click import argument, option

from pointsman.cli.options import ANYWHERE, SIGNS, command, flag, group
from pointsman.cli.output import items, table
from pointsman.cli.session import Session
from pointsman.cli.signing import make_change, report_change
from pointsman.keys.tokens import PERSONAL, new_agent_token, token_digest
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.governance import EnrolAgent, RevokeAgent
from pointsman.service.view_types import EnactedView, ProposalView


def _enrolment(name: str, person: str, tools: tuple[str, ...], token: str | None) -> EnrolAgent:
    return EnrolAgent(name=name, person=person, tools=tools, token=token_digest(token) if token else "")


def _report_token(session: Session, view: ProposalView | EnactedView, name: str, token: str | None) -> None:
    lines = ["Its token is shown only this once:", "", f"  {token}", ""] if token else []
    report_change(session, view, f"{name} is enrolled.", *lines, name=name, token=token)


def _brought_token(variable: str) -> str:
    """From the environment, so that it is in no shell history or process list."""
    token = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[A-Za-z0-9_~+/=-]{24,}", token) or token.startswith(PERSONAL):
        raise BadInput(
            "--token-from names a variable that holds a random token of 24 characters or more, with no dots."
        )
    return token


@command(SIGNS, ANYWHERE)
@argument("name")
@option("--for", "person", metavar="PERSON", default="", help="The person for whom it acts.")
@option("--tool", "tools", metavar="GLOB", multiple=True, help="Only these tools. May be repeated.")
@flag("--oidc", help="It brings tokens from the OIDC issuer, and gets none here.")
@option("--token-from", metavar="VARIABLE", help="Enrol the token that it has, from this variable.")
async def add(
    session: Session, name: str, person: str, tools: tuple[str, ...], oidc: bool, token_from: str | None
) -> None:
    """Enrol an agent, and print its token."""
    if oidc and token_from:
        raise BadInput("Give --oidc or --token-from, not both.")
    new_token = None if oidc or token_from else new_agent_token()
    token = _brought_token(token_from) if token_from else new_token
    async with session.service() as service:
        if name in (await service.governance())["agents"]:
            raise Refused(
                f"{name} is enrolled already. `pointsman agents rotate {name}` gives it a new token."
            )
        view = await make_change(session, service, _enrolment(name, person, items(tools) or ("*",), token))
    _report_token(session, view, name, new_token)


@command(SIGNS, ANYWHERE)
@argument("name")
@option("--tool", "tools", metavar="GLOB", multiple=True, help="Also replace its tools. May be repeated.")
async def rotate(session: Session, name: str, tools: tuple[str, ...]) -> None:
    """Give an agent a new token. The old one stops working."""
    async with session.service() as service:
        if (agent := (await service.governance())["agents"].get(name)) is None:
            raise BadInput(f"{name} is not an enrolled agent. `pointsman agents list` lists them.")
        token = None if agent["oidc"] else new_agent_token()
        change = _enrolment(name, agent["person"] or "", items(tools or agent["tools"]), token)
        view = await make_change(session, service, change)
    _report_token(session, view, name, token)


@command(SIGNS, ANYWHERE)
@argument("name")
async def remove(session: Session, name: str) -> None:
    """Revoke an agent. Its actions that have not run are denied."""
    async with session.service() as service:
        view = await make_change(session, service, RevokeAgent(name=name))
    report_change(session, view, f"{name} is revoked.")


@command(ANYWHERE)
async def list_agents(session: Session) -> None:
    """List the enrolled agents."""
    async with session.service() as service:
        found = (await service.governance())["agents"]
    rows = [
        (name, f"for {a['person']}" if a["person"] else "", ", ".join(a["tools"]))
        for name, a in found.items()
    ]
    session.report(
        [{"name": name, **each} for name, each in found.items()], table(rows) or ["No agent is enrolled."]
    )


agents = group(
    "Give agents tokens for the server, and take them away.",
    add=add,
    rotate=rotate,
    remove=remove,
    list=list_agents,
)
