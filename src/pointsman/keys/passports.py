"""A passport as a JWS, for a service that checks authority itself."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, OKPKey

from pointsman.ledger.note import Signer
from pointsman.rules.actions import ActionRecord, Passport
from pointsman.rules.canonical import digest
from pointsman.rules.errors import Refused
from pointsman.rules.signatures import b64url

_TYPE = "pointsman-passport+jwt"


class PassportSigner:
    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._key = OKPKey.import_key({"kty": "OKP", "crv": "Ed25519", "x": b64url(signer.public)})
        self._id = self._key.thumbprint()

    def jwks(self) -> dict[str, Any]:
        return {"keys": [self._key.as_dict(private=False) | {"kid": self._id, "use": "sig"}]}

    def sign(self, origin: str, action: ActionRecord, passport: Passport, args: dict[str, Any]) -> str:
        claims = {
            "iss": origin,
            "sub": passport.agent,
            "aud": list(action.call.tool.spellings()),
            "jti": passport.nonce,
            "exp": passport.expires // 1000,
            "action": action.id,
            "key": action.key,
            "args_sha256": digest(args),
            "passport": msgspec.to_builtins(passport),
        }
        header = {"alg": "EdDSA", "typ": _TYPE, "kid": self._id}
        signed = ".".join(b64url(msgspec.json.encode(part)) for part in (header, claims))
        return f"{signed}.{b64url(self._signer.sign(signed.encode()))}"


def verify_passport(
    passport: str, jwks: Mapping[str, Any], *, tool: str, args: Mapping[str, Any], tenant: str = "default"
) -> dict[str, Any]:
    """The passport's claims, if it is good now for exactly this call. Raises PointsmanError otherwise.

    It does not remember: refuse a `key` that you have already acted on.
    """
    try:
        token = jwt.decode(passport, KeySet.import_key_set(dict(jwks)), ["EdDSA", "Ed25519"])  # type: ignore[arg-type]
        claims: dict[str, Any] = token.claims
        problems = {
            "it is not a passport": token.header.get("typ") != _TYPE,
            "it has expired": not time.time() < claims["exp"],
            "it is for another tenant": claims["passport"]["tenant"] != tenant,
            "it is for another tool": tool not in claims["aud"],
            "it is for other arguments": claims["args_sha256"] != digest(dict(args)),
        }
    except (JoseError, ValueError, LookupError, TypeError, AttributeError):
        problems = {"it is not signed by one of these keys": True}
    if problem := next(filter(problems.get, problems), None):
        raise Refused(f"The passport is not valid: {problem}.", "denied")
    return claims
