"""A key on a PKCS#11 token."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass
from pkcs11.exceptions import PinIncorrect, PKCS11Error

from pointsman.extensions.signer.outside import PATIENCE_S, Unusable
from pointsman.extensions.signer.settings import Pkcs11Spec

# A login belongs to the whole process, so all keys and tenants share a token's session.
_turn = threading.Lock()
_sessions: dict[tuple[str, str], Any] = {}
_wrong_pins: set[tuple[str, str, str]] = set()


class Token:
    def __init__(self, spec: Pkcs11Spec) -> None:
        self._spec = spec

    def public(self) -> bytes:
        return self._with_key(ObjectClass.PUBLIC_KEY, lambda key: key[Attribute.EC_POINT])[-32:]

    def sign(self, message: bytes) -> bytes:
        return self._with_key(
            ObjectClass.PRIVATE_KEY, lambda key: key.sign(message, mechanism=Mechanism.EDDSA)
        )

    def _with_key(self, half: ObjectClass, use: Callable[[Any], bytes]) -> bytes:
        spec = self._spec
        name = (spec.module, spec.token)
        if not _turn.acquire(timeout=PATIENCE_S):
            raise Unusable("the token does not answer")
        try:
            if name not in _sessions:
                _sessions[name] = self._log_in()
            return use(_sessions[name].get_key(half, KeyType.EC_EDWARDS, spec.label))
        except (PKCS11Error, RuntimeError) as error:
            with suppress(PKCS11Error, KeyError):
                _sessions.pop(name).close()
            raise Unusable(f"PKCS#11 says {type(error).__name__} {error}".strip()) from None
        finally:
            _turn.release()

    def _log_in(self) -> Any:
        spec = self._spec
        attempt = (spec.module, spec.token, spec.pin)
        if attempt not in _wrong_pins:
            try:
                return pkcs11.lib(spec.module).get_token(token_label=spec.token).open(user_pin=spec.pin)
            except PinIncorrect:
                _wrong_pins.add(attempt)
        raise Unusable("the PIN is wrong, and is not tried again, which could lock the token")
