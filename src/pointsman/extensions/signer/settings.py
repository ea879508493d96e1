"""`keys:` as it is written."""

from typing import Annotated

from pointsman.config.extensions import Setting
from pointsman.rules.spec import Section, about


class RemoteSpec(Section, frozen=True, kw_only=True):
    url: Annotated[str, about("Of the key, as in https://signer:8703/keys/log.")]
    ca: Annotated[str, about("A PEM file of who may vouch for the signer.")]
    certificate: Annotated[str, about("A PEM file by which the signer knows this process.")]
    private_key: Annotated[str, about("A PEM file with the key of `certificate`.")]


class Pkcs11Spec(Section, frozen=True, kw_only=True):
    module: Annotated[str, about("The device's PKCS#11 library.")]
    token: Annotated[str, about("The token's label.")]
    label: Annotated[str, about("The label of an Ed25519 key pair on it.")]
    pin: Annotated[str, about("The token's PIN.")]


class SignerSpec(Section, frozen=True, kw_only=True):
    public: Annotated[str, about("`ssh-ed25519 …`. Every signature is checked against it.")] = ""
    remote: Annotated[RemoteSpec | None, about("A signer that is reached over mutual TLS.")] = None
    pkcs11: Annotated[Pkcs11Spec | None, about("A hardware token.")] = None


class KeysSpec(Section, frozen=True, kw_only=True):
    log: Annotated[SignerSpec | None, about("Signs checkpoints.")] = None
    passport: Annotated[SignerSpec | None, about("Signs passports.")] = None


KEYS = Setting(
    Annotated[KeysSpec, about("The gateway's own keys, where they are not files.")],
    KeysSpec(),
    as_typed=("*.pkcs11.pin",),
)
