"""`admission:` as it is written."""

from typing import Annotated

from msgspec import field

from pointsman.config.extensions import Setting
from pointsman.config.sections import TlsSpec
from pointsman.rules.spec import Section, about

_KUBERNETES_ITSELF = (
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:node:*",
    "system:serviceaccount:kube-system:*",
)


class AdmissionSpec(Section, frozen=True, kw_only=True):
    tls: Annotated[TlsSpec, about("The webhook's certificate.")]
    secret: Annotated[str | None, about("Ends the webhook's path, where there is no `client_ca`.")] = None
    exempt: Annotated[
        list[str],
        about("Globs of the users whose changes are not checked. Default: the control plane's own."),
    ] = field(default_factory=lambda: list(_KUBERNETES_ITSELF))


ADMISSION = Setting(Annotated[AdmissionSpec | None, about("For `pointsman admission`.")])
