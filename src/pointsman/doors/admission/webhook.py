"""Answering the API server. Admitting a change is redeeming its passport."""

import hmac
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pointsman.config.production import AdmissionSpec
from pointsman.core.actions import Call, call_variables
from pointsman.core.authority import halt_on, halt_words
from pointsman.core.errors import BadInput, PointsmanError
from pointsman.core.tools import Reply
from pointsman.doors.admission import pods
from pointsman.doors.admission.changes import TOOL, Attempted, agent_of, arguments
from pointsman.doors.http.limits import read_body
from pointsman.doors.http.problems import json_response, problem
from pointsman.engine import handover, requests
from pointsman.site import Site

_LONGEST_REVIEW = 16 * 2**20
_EDITED = "A reviewer edited it, and a webhook can admit only what was sent."


class _Review(msgspec.Struct):
    request: Attempted


class Verdict(NamedTuple):
    refusal: str = ""
    warnings: tuple[str, ...] = ()
    audit: dict[str, str] = {}

    def review(self, uid: str) -> dict[str, Any]:
        response = {"uid": uid, "allowed": not self.refusal, "warnings": self.warnings}
        status = {"code": 403, "message": self.refusal}
        response |= {"status": status} if self.refusal else {"auditAnnotations": self.audit}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


class Webhook:
    def __init__(self, site: Site, spec: AdmissionSpec) -> None:
        self._site, self._spec = site, spec

    def application(self) -> Starlette:
        paths = ("/{rules}", "/{rules}/{secret}")
        return Starlette(routes=[Route(path, self._answer, methods=["POST"]) for path in paths])

    async def _answer(self, request: Request) -> Response:
        judge = {"changes": self._change, "pods": self._pod}.get(request.path_params["rules"])
        given, secret = request.path_params.get("secret", ""), self._spec.secret or ""
        if judge is None or not hmac.compare_digest(given.encode(), secret.encode()):
            return problem("not_found", "The paths are /changes and /pods, each followed by any `secret`.")
        try:
            body = await read_body(request.receive, _LONGEST_REVIEW)
        except BadInput as error:
            return problem(error.code, str(error))
        try:
            attempted = msgspec.json.decode(body, type=_Review).request
            verdict = await judge(attempted)
        except PointsmanError as error:
            verdict = Verdict(str(error))
        except (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError, UnicodeError):
            return problem("malformed", "The body is not an AdmissionReview of this kind of object.")
        return json_response(verdict.review(attempted.uid))

    async def _pod(self, attempted: Attempted) -> Verdict:
        """Nobody is exempt, since it is a controller that makes most pods."""
        new, old = attempted.object or {}, attempted.old_object
        policy = None if old else await self._site.store.read(lambda tx: tx.governance.policy.digest)
        known = set(pods.objections(old, None)) if old else set()  # so that an older pod can be let go of
        found = [each for each in pods.objections(new, policy) if each not in known]
        return Verdict(f"For an agent's pod: {'; '.join(found)}." if found else "")

    async def _change(self, attempted: Attempted) -> Verdict:
        site, user = self._site, attempted.user_info.username
        if any(fnmatchcase(user, glob) for glob in self._spec.exempt):
            return Verdict()
        keyed = await site.store.read(lambda tx: tx.keyed)
        args = arguments(attempted, lambda value: f"(concealed {keyed('secret', value)})")
        request = requests.Request(
            tool=TOOL, args=args, agent=agent_of(user), context={"user": user}, elsewhere=True
        )
        if attempted.dry_run:
            return self._forecast(request)
        answer, passport = await handover.redeem(site.ctx, await site.call(request, 0))
        if (action := answer.action) is None or answer.conflict:
            return Verdict(f"Its passport is used. {answer.reason}")
        if passport and answer.edited_args is not None:
            await handover.report(site.ctx, action.id, request.agent, Reply("error", error=_EDITED))
            return Verdict(f"{_EDITED} `pointsman show {action.id}` shows what to send.")
        if passport:
            return Verdict(audit={"action": action.id, "passport": passport})
        if action.state == "held":
            return Verdict(f"It waits for review, as {action.id}. Once that passes, send exactly this again.")
        advice = "Send it again." if action.state == "ready" else action.reason
        return Verdict(f"{action.id} is {action.state}. {advice}".strip())

    def _forecast(self, request: requests.Request) -> Verdict:
        """A dry run records nothing and uses no passport."""
        ctx = handover.with_tool(self._site.ctx, TOOL)
        call, governance = Call(agent=request.agent, tool=ctx.catalog.find(TOOL).name), ctx.store.governance
        if halt := halt_on(call, governance):
            return Verdict(halt_words(halt))
        values = {"args": request.args, "context": request.context}
        decision = governance.policy.decide(call.tool, call_variables(call, "", "", values))
        if decision.ruling == "deny":
            return Verdict(decision.reason or "The policy denies it.")
        return Verdict(warnings=(f"This needs a {decision.ruling} review.",) * (decision.ruling != "allow"))
