"""A server's tenants, and who a caller is."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from pointsman.config.load import Config
from pointsman.config.server import OidcSpec, check_url
from pointsman.core.changes import Enrol, EnrolAgent
from pointsman.core.errors import Mistake, PointsmanError, Refused
from pointsman.core.governance import Governance
from pointsman.core.spec import NAME
from pointsman.engine.context import log
from pointsman.engine.reviews.proposals import enact_unreviewed
from pointsman.identity import tokens
from pointsman.identity.oidc import Issuer, claim_at
from pointsman.site import Site
from pointsman.store.store import DEFAULT_TENANT

_NEW_TENANTS_S = 1.0
_FRESH_S = 0.005  # less than it takes a command that revoked someone to end


class Principal(NamedTuple):
    site: Site
    name: str
    roles: tuple[str, ...] = ()  # a person's
    tools: tuple[str, ...] | None = None  # an agent's
    person: str = ""  # for whom an agent acts
    key: str = ""  # with which a person signed in

    @property
    def is_agent(self) -> bool:
        return self.tools is not None


class Oidc(Issuer):
    def __init__(self, spec: OidcSpec) -> None:
        super().__init__(spec.issuer)
        self.spec = spec


def _unknown(words: str) -> Refused:
    return Refused(words, "unauthenticated")


class Hub:
    def __init__(self, config: Config, works: bool, stack: AsyncExitStack) -> None:
        self.config, self.works, self._stack = config, works, stack
        self.sites: dict[str, Site] = {}
        self.url: str = (config.expanded("public_url") or "").rstrip("/")  # `serving` fills in a default
        self.oidc = Oidc(msgspec.convert(config.expanded("oidc"), OidcSpec)) if config.spec.oidc else None
        self._agents: dict[str, tuple[dict[str, EnrolAgent], dict[str, EnrolAgent]]] = {}
        self._refreshed: dict[str, float] = {}
        self.on_call: Callable[[str, float], None] = lambda _state, _seconds: None
        self._opening = asyncio.Lock()
        with config.file.located():
            if self.url:
                check_url(("public_url",), self.url)
                if urlsplit(self.url)[2:] != ("", "", ""):
                    raise Mistake(("public_url",), "give only a scheme, a host and a port.")
            if self.oidc:
                check_url(("oidc", "issuer"), self.oidc.url, secure=True)

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, works: bool = True) -> AsyncIterator["Hub"]:
        """With `works` it starts each tenant's upstreams and serves agents; without, only people."""
        async with AsyncExitStack() as stack:
            hub = cls(config, works, stack)
            await hub._open(DEFAULT_TENANT)
            await hub._open_new()
            watcher = asyncio.create_task(hub._watch_tenants())
            stack.callback(watcher.cancel)
            yield hub

    async def _open(self, tenant: str) -> None:
        async with AsyncExitStack() as stack:
            site = await stack.enter_async_context(
                Site.open(self.config, "acts" if self.works else "reports", tenant)
            )
            if self.works:
                await site.connect()
            await site.work()
            self._stack.push_async_exit(stack.pop_all())
        site.on_call = lambda state, seconds: self.on_call(state, seconds)
        self.sites[tenant] = site

    async def _open_new(self) -> None:
        async with self._opening:
            for tenant in await self.sites[DEFAULT_TENANT].tenants():
                if tenant not in self.sites:
                    await self._open(tenant)

    async def _watch_tenants(self) -> None:
        while True:
            await asyncio.sleep(_NEW_TENANTS_S)
            try:
                await self._open_new()
            except PointsmanError as error:
                log.warning("%s", error)
                await asyncio.sleep(10 * _NEW_TENANTS_S)

    async def _governance(self, site: Site) -> Governance:
        """As it is now, so that a revocation by another process counts at once."""
        tenant, now = site.store.tenant, time.monotonic()
        if now - self._refreshed.get(tenant, -1) > _FRESH_S:
            await site.store.read(lambda _: None)
            self._refreshed[tenant] = now
        return site.store.governance

    async def _site(self, tenant: Any) -> Site:
        if isinstance(tenant, str) and tenant not in self.sites:
            await self._open_new()
        if not isinstance(tenant, str) or tenant not in self.sites:
            raise _unknown("The token names no tenant of this server.")
        return self.sites[tenant]

    async def authenticate(self, token: str, host: str) -> Principal:
        """Raises Refused."""
        if token.startswith(tokens.PERSONAL):
            return await self._person_by_key(token, host)
        if self.oidc and token.count(".") == 2:
            return await self._principal_for(
                await self.oidc.claims(token, self.oidc.spec.audience or [self.url, f"{self.url}/mcp"])
            )
        digest = tokens.token_digest(token)
        if not (holders := self._holders(digest)):
            await self._open_new()
        for site in holders or list(self.sites.values()):
            await self._governance(site)
        holders = self._holders(digest)
        if len(holders) != 1:
            raise _unknown("The token is not known. `pointsman agents add` or `rotate` gives one.")
        agent = self._agents[holders[0].store.tenant][1][digest]
        return Principal(holders[0], agent.name, tools=agent.tools, person=agent.person)

    def _holders(self, digest: str) -> list[Site]:
        for tenant, site in self.sites.items():
            agents = site.store.governance.agents
            if tenant not in self._agents or self._agents[tenant][0] is not agents:
                self._agents[tenant] = agents, {agent.token: agent for agent in agents.values()}
        return [site for tenant, site in self.sites.items() if digest in self._agents[tenant][1]]

    async def _person_by_key(self, token: str, host: str) -> Principal:
        if (claim := tokens.read_personal_token(token, host, time.time_ns() // 1_000_000)) is None:
            raise _unknown("The sign-in is not for this server or this time. Check the URL and your clock.")
        site = self.sites.get(claim.tenant) or await self._site(claim.tenant)
        for person in (await self._governance(site)).people.values():
            if claim.key in person.keys:
                return Principal(site, person.name, person.roles, key=claim.key)
        raise _unknown("Nobody has enrolled that key here. Ask an owner for `pointsman people add --key`.")

    async def person_for(self, claims: dict[str, Any]) -> Principal:
        """The person whom an issuer's checked claims name."""
        if (principal := await self._principal_for(claims)).is_agent:
            raise Refused("An agent cannot sign in as a person.", "forbidden")
        return principal

    async def _principal_for(self, claims: dict[str, Any]) -> Principal:
        spec = self.oidc.spec if self.oidc else OidcSpec(issuer="")
        site = await self._site(claim_at(claims, spec.tenant_claim) if spec.tenant_claim else DEFAULT_TENANT)
        governance, roles = await self._governance(site), _texts(claim_at(claims, spec.roles_claim))
        name = re.sub(r"[^\w.@+-]", "_", str(claim_at(claims, spec.name_claim) or claims["sub"]))[:64]
        key = f"oidc {spec.issuer} {claims['sub']}"
        if not re.fullmatch(NAME, name):
            name = f"_{name[:63]}"
        if "agent" in (roles or ()):
            if (enrolled := governance.agents.get(name)) is None:
                raise Refused(
                    f"The agent {name} is not enrolled. Run `pointsman agents add {name} --oidc`.",
                    "forbidden",
                )
            if enrolled.token:
                raise Refused(f"The agent {name} signs in with a token of its own.", "forbidden")
            return Principal(site, name, tools=enrolled.tools, person=enrolled.person)
        person = next((each for each in governance.people.values() if key in each.keys), None)
        trusted = tuple(
            role for role in governance.policy.spec.issuers.get(spec.issuer, ()) if role in (roles or ())
        )
        if trusted and (person is None or (person.keys == (key,) and person.roles != trusted)):
            change = Enrol(name=person.name if person else name, roles=trusted, keys=(key,))
            # A tenant's first person needs no review, and that place is not the issuer's to give.
            enrolled_now = await site.store.write(
                lambda tx: bool(governance.people) and enact_unreviewed(tx, change)
            )
            if enrolled_now:
                person = site.store.governance.people[change.name]
        held = tuple(role for role in (person.roles if person else ()) if roles is None or role in roles)
        if person is None or not held:
            raise Refused(
                f"{name} has no role here. Ask an owner to enrol you, or to list the issuer under `issuers`.",
                "forbidden",
            )
        return Principal(site, person.name, held)


def _texts(claim: Any) -> list[str] | None:
    """None where the token says nothing of roles."""
    if claim is None:
        return None
    return (
        claim.split()
        if isinstance(claim, str)
        else [each for each in claim if isinstance(each, str)]
        if isinstance(claim, list)
        else []
    )
