"""The settings for TLS and for the Kubernetes webhook, as they are written."""

from typing import Annotated

from msgspec import field

from pointsman.core.spec import Section, about

_KUBERNETES_ITSELF = (
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:node:*",
    "system:serviceaccount:kube-system:*",
)


class TlsSpec(Section, frozen=True, kw_only=True):
    certificate: Annotated[str, about("A PEM file, with its chain.")]
    private_key: str
    client_ca: Annotated[str | None, about("With it, a caller needs a certificate from this issuer.")] = None


class AdmissionSpec(Section, frozen=True, kw_only=True):
    tls: TlsSpec
    secret: Annotated[str | None, about("Ends the webhook's path, where there is no `client_ca`.")] = None
    exempt: Annotated[list[str], about("Globs of the users whose changes need no passport.")] = field(
        default_factory=lambda: list(_KUBERNETES_ITSELF)
    )
