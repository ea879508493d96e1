"""A passkey and an outside issuer, which sign as their specifications say unless told otherwise."""

import hashlib
import json
from functools import cache

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from msgspec.structs import replace

from pointsman.rules.signatures import b64url

_rsa_key = cache(lambda: rsa.generate_private_key(65537, 2048))


class _Signer:
    def __init__(self, algorithm):
        makers = {
            "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
            "EdDSA": ed25519.Ed25519PrivateKey.generate,
            "RS256": _rsa_key,
        }
        self.algorithm, self._private = algorithm, makers[algorithm]()
        der = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        self.spki = b64url(self._private.public_key().public_bytes(*der))

    def _sign(self, message):
        ways = {
            "ES256": [ec.ECDSA(hashes.SHA256())],
            "EdDSA": [],
            "RS256": [padding.PKCS1v15(), hashes.SHA256()],
        }
        return self._private.sign(message, *ways[self.algorithm])

    def signed(self, vote, origin):
        return replace(vote, signature=self.signature(vote.statement(origin)))


class Passkey(_Signer):
    def __init__(self, algorithm="ES256", flags=0x05, runtime="gate.example", **client):
        super().__init__(algorithm)
        self.line = f"webauthn gate.example {b64url(b'credential')} {self.spki}"
        self._device = hashlib.sha256(runtime.encode()).digest() + bytes([flags, 0, 0, 0, 1])
        self._client = {"type": "webauthn.get", "origin": "https://gate.example"} | client

    def signature(self, statement):
        client = json.dumps({"challenge": b64url(hashlib.sha256(statement).digest())} | self._client).encode()
        signature = self._sign(self._device + hashlib.sha256(client).digest())
        return "webauthn." + ".".join(map(b64url, (self._device, client, signature)))


class Issuer(_Signer):
    def __init__(self, algorithm="ES256", alg=None, **claims):
        super().__init__(algorithm)
        self.line = f"jws https://id.example piet {self.spki}"
        self._header, self._claims = (
            {"alg": alg or algorithm},
            {"iss": "https://id.example", "sub": "piet"} | claims,
        )

    def signature(self, statement):
        claims = {"vote": hashlib.sha256(statement).hexdigest()} | self._claims
        text = ".".join(b64url(json.dumps(part).encode()) for part in (self._header, claims))
        signature = self._sign(text.encode())
        if self.algorithm == "ES256":
            signature = b"".join(number.to_bytes(32) for number in utils.decode_dss_signature(signature))
        return f"{text}.{b64url(signature)}"
