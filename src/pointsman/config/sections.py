"""Parts of pointsman.yaml that the core's settings and the extensions' are both made of."""

from collections.abc import Callable
from typing import Annotated, TypeVar, cast

from msgspec import Meta, defstruct

from pointsman.config.extensions import settings_in
from pointsman.rules.spec import Section, about

PRIVATE_FOLDER = ".pointsman"
KEY_ARG = "idempotency_key"
Text = str | int | float | bool  # YAML reads `8080` and `true` as values
Command = Annotated[list[Text], Meta(min_length=1)]
Kind = TypeVar("Kind", bound=type[Section])


class BucketSpec(Section, frozen=True, kw_only=True):
    bucket: Annotated[str, about("The bucket's name.")]
    prefix: Annotated[str, about("Put before each object's name.")] = ""
    endpoint: Annotated[str | None, about("The URL of an S3 service other than Amazon's.")] = None
    region: Annotated[str | None, about("The bucket's region.")] = None
    access_key: Annotated[str | None, about("Without it, the AWS library looks for credentials.")] = None
    secret_key: Annotated[str | None, about("The secret for `access_key`.")] = None


class TlsSpec(Section, frozen=True, kw_only=True):
    certificate: Annotated[str, about("A PEM file, with its chain.")]
    private_key: Annotated[str, about("A PEM file with the certificate's key.")]
    client_ca: Annotated[str | None, about("With it, a caller needs a certificate from this issuer.")] = None


def extended(section: str) -> Callable[[Kind], Kind]:
    """Give a section's class the keys that extensions add to it. `Config.setting` reads those."""

    def extend(base: Kind) -> Kind:
        added = [(key, each.type, each.default) for key, each in settings_in(section).items()]
        return cast(
            Kind, defstruct(base.__name__, added, bases=(base,), module=base.__module__, kw_only=True)
        )

    return extend
