"""Signing keys that never enter this process. A device is trusted for nothing but the secret."""

import ssl
from pathlib import Path
from typing import Protocol

import httpx2
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pointsman.extensions.signer.settings import RemoteSpec, SignerSpec
from pointsman.keys.keys import line_of, public_line
from pointsman.ledger.note import unb64
from pointsman.rules.errors import BadInput, Mistake, PointsmanError, missing_extra
from pointsman.rules.signatures import ed25519_valid

PATIENCE_S = 2.0


class Unusable(Exception):
    """A device's failure, in words that hold no secret."""


class Device(Protocol):
    def public(self) -> bytes: ...

    def sign(self, message: bytes) -> bytes: ...


class OutsideSigner:
    outside = True  # so `sign` blocks: call it on a thread, and never inside a transaction

    def __init__(self, use: str, spec: SignerSpec, folder: Path) -> None:
        """Asks the device nothing, so that a process can start during an outage."""
        self._use, self._device, self.failing = use, _device(use, spec, folder), False
        if not spec.public:
            raise Mistake(("keys", use), f"add the line `public: {self._claimed()}`, if that is the key.")
        try:
            self.public = unb64(public_line(spec.public, "this").split()[1])[-32:]
        except BadInput as error:
            raise Mistake(("keys", use, "public"), str(error)) from None

    def _claimed(self) -> str:
        try:
            return line_of(Ed25519PublicKey.from_public_bytes(self._device.public()))
        except (Unusable, ValueError) as error:
            raise self._failure(error) from None

    def sign(self, message: bytes) -> bytes:
        try:
            signature = self._device.sign(message)
            if not ed25519_valid(self.public, signature, message):
                raise Unusable("what it returned is not a signature by the key under `public`")
        except Unusable as error:
            self.failing = True
            raise self._failure(error) from None
        self.failing = False
        return signature

    def _failure(self, cause: Exception) -> PointsmanError:
        words = f"The signer of the {self._use} key cannot be used: {cause}. Check it, and `keys:`."
        return PointsmanError(words, "signer_unavailable")


def _device(use: str, spec: SignerSpec, folder: Path) -> Device:
    if spec.remote and not spec.pkcs11:
        if not spec.remote.url.startswith("https://"):
            raise Mistake(("keys", use, "remote", "url"), "expected a URL that begins with https://.")
        return Remote(spec.remote, folder)
    if spec.pkcs11 and not spec.remote:
        try:
            from pointsman.extensions.signer.pkcs11_token import Token
        except ImportError:
            raise missing_extra("PKCS#11", "pkcs11") from None
        return Token(spec.pkcs11)
    raise Mistake(("keys", use), "give one of `remote` and `pkcs11`.")


class Remote:
    def __init__(self, spec: RemoteSpec, folder: Path) -> None:
        self._spec, self._folder = spec, folder
        self._http: httpx2.Client | None = None

    def public(self) -> bytes:
        return self._ask("GET", None)

    def sign(self, message: bytes) -> bytes:
        return self._ask("POST", message)

    def _ask(self, method: str, body: bytes | None) -> bytes:
        http = self._http = self._http or self._client()
        try:
            response = http.request(method, self._spec.url, content=body)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            self._http = None  # the next one reads the certificates again, which may have been renewed
            raise Unusable(str(error).rstrip(".") or type(error).__name__) from None
        if response.status_code != 200:
            raise Unusable(f"it answered with the status {response.status_code}")
        return response.content

    def _client(self) -> httpx2.Client:
        spec = self._spec
        ca, certificate, key = (
            self._folder / Path(name).expanduser() for name in (spec.ca, spec.certificate, spec.private_key)
        )
        try:
            context = ssl.create_default_context(cafile=ca)
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise Unusable(f"{ca}, {certificate} and {key} cannot be loaded ({error.strerror})") from None
        return httpx2.Client(verify=context, timeout=PATIENCE_S, trust_env=False)
