"""Who may use which route, and how often."""

from typing import Literal

from starlette.types import Scope

from pointsman.core.errors import Refused
from pointsman.core.reviews import VIEWER
from pointsman.doors.callers import Callers, Principal
from pointsman.doors.http.limits import RateLimit, address_of
from pointsman.hub import Hub

Who = Literal["agent", "person", "reviewer", "anyone"]  # a reviewer is a person who is no mere viewer
_FAILED_SIGN_INS_PER_S = 20


class Doorman:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._callers = hub, Callers(hub)
        self._known = RateLimit(hub.config.spec.requests_per_second)
        self._unknown = RateLimit(_FAILED_SIGN_INS_PER_S)

    async def admit(self, scope: Scope, who: Who) -> Principal:
        """Raises Refused."""
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        try:
            if scheme.lower() != "bearer" or not (token := token.strip()):
                raise Refused("Send a token, as `Authorization: Bearer TOKEN`.", "unauthenticated")
            caller = await self._callers.authenticate(token, headers.get(b"host", b"").decode("latin-1"))
        except Refused:
            self._unknown.spend(address_of(scope))
            raise
        self._known.spend((caller.site, caller.is_agent, caller.name))
        if who != "anyone" and caller.is_agent != (who == "agent"):
            raise Refused(f"Only {'an agent' if who == 'agent' else 'a person'} may do this.", "forbidden")
        if who == "reviewer" and set(caller.roles) <= {VIEWER}:
            raise Refused(f"{caller.name} is a viewer, who only reads.", "forbidden")
        if caller.is_agent and not self._hub.works:
            raise Refused("This is only the console. Agents need `pointsman serve`.", "forbidden")
        return caller
