"""Who a bearer token, or an issuer's claims, say that a caller is."""

import re
import time
from typing import Any, NamedTuple

from msgspec.structs import replace

from pointsman.config.settings import OidcSpec
from pointsman.engine.proposals import enact_unreviewed
from pointsman.keys import tokens
from pointsman.rules.actions import User
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Enrol, EnrolAgent, Governance
from pointsman.rules.reviews import Person
from pointsman.rules.spec import NAME
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from pointsman.service.tenants import Tenants
from pointsman.store.store import DEFAULT_TENANT


class Principal(NamedTuple):
    runtime: Runtime
    name: str
    is_agent: bool = False
    tools: tuple[str, ...] = ()  # an agent's
    person: str = ""  # for whom an agent acts
    signed_in: Person | None = None  # a person, with the roles of this sign-in
    user: User | None = None  # for whom an agent makes this request

    @property
    def roles(self) -> tuple[str, ...]:
        return self.signed_in.roles if self.signed_in else ()

    def as_person(self) -> PersonService:
        """Raises Refused for an agent."""
        if self.signed_in is None:
            raise Refused("Only a person may do this.", "forbidden")
        return PersonService(self.runtime, self.signed_in)


class _Tokens(NamedTuple):
    agents: dict[str, EnrolAgent]  # from which it was made
    by_digest: dict[str, Principal]


def _agent(runtime: Runtime, enrolled: EnrolAgent) -> Principal:
    return Principal(runtime, enrolled.name, True, enrolled.tools, enrolled.person)


def _unknown(words: str) -> Refused:
    return Refused(words, "unauthenticated")


class Callers:
    def __init__(self, tenants: Tenants) -> None:
        self._tenants = tenants
        self._tokens: dict[Runtime, _Tokens] = {}

    async def authenticate(self, token: str, host: str) -> Principal:
        """Whose token it is: a person's key's, an issuer's, or an agent's own. Raises Refused."""
        tenants = self._tenants
        if token.startswith(tokens.PERSONAL):
            return await self._person_by_key(token, host)
        if tenants.oidc and token.count(".") == 2:
            claims = await tenants.issuer.claims(
                token, tenants.oidc.audience or [tenants.url, f"{tenants.url}/mcp"]
            )
            return await named_by(tenants, tenants.oidc, claims)
        return await self._agent_by_token(tokens.token_digest(token))

    async def for_user(self, agent: Principal, token: str) -> Principal:
        """The agent, acting for the end user whom the token names. Raises Refused."""
        from pointsman.keys.oidc import claim_at

        tenants, spec = self._tenants, self._tenants.oidc
        if spec is None or not spec.user_audience:
            raise _unknown("This server takes no end user's token. It needs `oidc.user_audience`.")
        try:
            claims = await tenants.issuer.claims(token, spec.user_audience)
        except Refused as error:
            raise Refused(str(error).replace("The token", "The end user's token"), error.code) from None
        own = {spec.audience} if spec.audience else {tenants.url, f"{tenants.url}/mcp"}
        audiences = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
        if any(each in audiences for each in own):
            raise _unknown(
                "The end user's token would also let the agent sign in here as that person. "
                "Use one that is only for `oidc.user_audience`, and keep that apart from `oidc.audience`."
            )
        tenant = claim_at(claims, spec.tenant_claim) if spec.tenant_claim else agent.runtime.tenant
        roles = _roles(claim_at(claims, spec.roles_claim))
        if tenant != agent.runtime.tenant or "agent" in roles:
            raise _unknown("The end user's token is an agent's, or of another tenant.")
        person = _holder_of(f"oidc {spec.issuer} {claims['sub']}", await tenants.governance(agent.runtime))
        name = person.name if person else _as_name(str(claim_at(claims, spec.name_claim) or claims["sub"]))
        return agent._replace(user=User(name=name, issuer=spec.issuer, roles=tuple(sorted({*roles}))))

    async def _agent_by_token(self, digest: str) -> Principal:
        if not (runtimes := [holder.runtime for holder in self._holders(digest)]):
            await self._tenants.open_new_tenants()
        for runtime in runtimes or list(self._tenants.runtimes.values()):
            await self._tenants.governance(runtime)
        if len(holders := self._holders(digest)) != 1:
            raise _unknown("The token is not known. `pointsman agents add` or `rotate` gives one.")
        return holders[0]

    def _holders(self, digest: str) -> list[Principal]:
        """As far as this process has heard. A token that was enrolled in two tenants has two."""
        holders = []
        for runtime in self._tenants.runtimes.values():
            agents, known = runtime.store.governance.agents, self._tokens.get(runtime)
            if known is None or known.agents is not agents:
                by_digest = {each.token: _agent(runtime, each) for each in agents.values()}
                known = self._tokens[runtime] = _Tokens(agents, by_digest)
            if digest in known.by_digest:
                holders.append(known.by_digest[digest])
        return holders

    async def _person_by_key(self, token: str, host: str) -> Principal:
        if (claim := tokens.read_personal_token(token, host, time.time_ns() // 1_000_000)) is None:
            raise _unknown("The sign-in is not for this server or this time. Check the URL and your clock.")
        runtime = await _runtime(self._tenants, claim.tenant)
        if person := _holder_of(claim.key, await self._tenants.governance(runtime)):
            return Principal(runtime, person.name, signed_in=person)
        raise _unknown("Nobody has enrolled that key here. Ask an owner for `pointsman people add --key`.")


async def _runtime(tenants: Tenants, tenant: Any) -> Runtime:
    if isinstance(tenant, str) and tenant not in tenants.runtimes:
        await tenants.open_new_tenants()
    if not isinstance(tenant, str) or tenant not in tenants.runtimes:
        raise _unknown("The token names no tenant of this server.")
    return tenants.runtimes[tenant]


def _holder_of(key: str, governance: Governance) -> Person | None:
    return next((person for person in governance.people.values() if key in person.keys), None)


async def named_by(tenants: Tenants, spec: OidcSpec, claims: dict[str, Any]) -> Principal:
    """Whom the issuer's checked claims name."""
    from pointsman.keys.oidc import claim_at

    runtime = await _runtime(
        tenants, claim_at(claims, spec.tenant_claim) if spec.tenant_claim else DEFAULT_TENANT
    )
    governance, roles = await tenants.governance(runtime), _roles(claim_at(claims, spec.roles_claim))
    name = _as_name(str(claim_at(claims, spec.name_claim) or claims["sub"]))
    if "agent" in roles:
        return _agent(runtime, _agent_without_token(name, governance))
    key = f"oidc {spec.issuer} {claims['sub']}"
    trusted = governance.policy.spec.issuers.get(spec.issuer, ())
    vouched = tuple(role for role in trusted if role in roles)
    if person := await _enrolled(runtime, name, key, vouched):
        # Someone whom only the issuer enrolled keeps a role only while the policy trusts it with that role.
        given = vouched if person.keys == (key,) else roles if spec.roles_claim else person.roles
        if held := tuple(role for role in person.roles if role in given):
            return Principal(runtime, person.name, signed_in=replace(person, roles=held))
    advice = "Ask an owner to enrol you, or to list the issuer under `issuers`."
    if spec.roles_claim and not roles:
        advice = (
            f"The token lists no roles under `{spec.roles_claim}`. Ask for one at the issuer. "
            'If it never gives roles, an owner can enrol you and set `oidc.roles_claim` to "".'
        )
    raise Refused(f"{name} has no role here. {advice}", "forbidden")


def _agent_without_token(name: str, governance: Governance) -> EnrolAgent:
    if (agent := governance.agents.get(name)) is None:
        raise Refused(
            f"The agent {name} is not enrolled. Run `pointsman agents add {name} --oidc`.", "forbidden"
        )
    if agent.token:
        raise Refused(f"The agent {name} signs in with a token of its own.", "forbidden")
    return agent


async def _enrolled(runtime: Runtime, name: str, key: str, roles: tuple[str, ...]) -> Person | None:
    """The key's holder. One whom only the issuer vouches for is first enrolled in the roles that it gives."""
    person = _holder_of(key, runtime.store.governance)
    if roles and (person is None or (person.keys == (key,) and person.roles != roles)):
        change = Enrol(name=person.name if person else name, roles=roles, keys=(key,))
        # A tenant's first person needs no review, and that place is not the issuer's to give.
        await runtime.store.write(lambda tx: bool(tx.governance.people) and enact_unreviewed(tx, change))
    return _holder_of(key, runtime.store.governance)


def _as_name(claim: str) -> str:
    name = re.sub(r"[^\w.@+-]", "_", claim)[:64]
    return name if re.fullmatch(NAME, name) else f"_{name[:63]}"


def _roles(claim: Any) -> list[str]:
    """A missing claim gives none: issuers leave it out once a person's last role is taken away."""
    if isinstance(claim, str):
        return claim.split()
    return [each for each in claim if isinstance(each, str)] if isinstance(claim, list) else []
