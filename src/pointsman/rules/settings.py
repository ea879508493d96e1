"""The settings for buckets, evidence and outside keys, as they are written."""

from typing import Annotated

from msgspec import Meta, field

from pointsman.rules.spec import Section, about


class BucketSpec(Section, frozen=True, kw_only=True):
    bucket: str
    prefix: str = ""
    endpoint: Annotated[str | None, about("The URL of an S3 service other than Amazon's.")] = None
    region: str | None = None
    access_key: Annotated[str | None, about("Without it, the AWS library looks for credentials.")] = None
    secret_key: str | None = None


class EvidenceSpec(Section, frozen=True, kw_only=True):
    places: Annotated[list[str], about("The folders from which files may be attached.")] = field(
        default_factory=lambda: ["evidence"], name="from"
    )
    folder: Annotated[str, about("Where evidence is kept.")] = ".pointsman/evidence"
    s3: Annotated[BucketSpec | None, about("In place of `folder`.")] = None


class RemoteSpec(Section, frozen=True, kw_only=True):
    url: Annotated[str, about("Of the key, as in https://signer:8703/keys/log.")]
    ca: Annotated[str, about("A PEM file of who may vouch for the signer.")]
    certificate: Annotated[str, about("A PEM file by which the signer knows this process.")]
    private_key: str


class Pkcs11Spec(Section, frozen=True, kw_only=True):
    module: Annotated[str, about("The device's PKCS#11 library.")]
    token: Annotated[str, about("The token's label.")]
    label: Annotated[str, about("The label of an Ed25519 key pair on it.")]
    pin: str


class SignerSpec(Section, frozen=True, kw_only=True):
    public: Annotated[str, about("`ssh-ed25519 …`. Every signature is checked against it.")] = ""
    remote: RemoteSpec | None = None
    pkcs11: Pkcs11Spec | None = None


class KeysSpec(Section, frozen=True, kw_only=True):
    log: Annotated[SignerSpec | None, about("Signs checkpoints.")] = None
    passport: Annotated[SignerSpec | None, about("Signs passports.")] = None


Text = str | int | float | bool  # YAML reads `8080` and `true` as values


Command = Annotated[list[Text], Meta(min_length=1)]
