"""pointsman.yaml as it is written: this process's own settings, then the policy."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from pointsman.config.ledger import LedgerSpec
from pointsman.config.matrix import MatrixSpec
from pointsman.config.production import AdmissionSpec, TlsSpec
from pointsman.config.server import NotifySpec, OidcSpec, TelemetrySpec
from pointsman.config.team import TeamSpec
from pointsman.config.upstreams import UpstreamSpec
from pointsman.core.places import EvidenceSpec
from pointsman.core.signers import KeysSpec
from pointsman.core.spec import Duration, Name, PolicySpec, Ruling, Section, about


class PolicyTest(Section, frozen=True, kw_only=True):
    name: str = ""
    tool: str
    args: dict[str, Any] = {}
    context: dict[str, Any] = {}
    watch: Any = None
    agent: str = "agent"
    expect: Ruling


class FileSpec(PolicySpec, frozen=True, kw_only=True):
    version: Literal[1] = 1
    store: Annotated[str, about("A file, or postgresql://…")] = ".pointsman/store.db"
    wait: Annotated[Duration, about("The longest that a caller is kept.")] = "45s"
    lease: Annotated[Duration, about("Silence after which another process takes over.")] = "10s"
    upstreams: dict[Name, UpstreamSpec] = {}
    evidence: Annotated[EvidenceSpec | None, about("Where evidence comes from, and is kept.")] = None
    team: Annotated[TeamSpec | None, about("Separates the duties of the agents in `agent_roles`.")] = None
    ledger: Annotated[LedgerSpec, about("Where checkpoints go, and how long values are kept.")] = LedgerSpec()
    notify: Annotated[list[NotifySpec], about("Who is told of what.")] = []
    matrix: Annotated[MatrixSpec | None, about("The room in which `serve` posts and listens.")] = None
    telemetry: Annotated[TelemetrySpec | None, about("Where OpenTelemetry data goes.")] = None
    public_url: Annotated[str | None, about("The address by which people and agents reach `serve`.")] = None
    requests_per_second: Annotated[int, Meta(ge=1), about("The limit for each agent or person.")] = 1000
    oidc: Annotated[OidcSpec | None, about("The issuer whose tokens `serve` takes.")] = None
    tls: Annotated[TlsSpec | None, about("With it, `serve` speaks HTTPS itself.")] = None
    keys: Annotated[KeysSpec, about("The gateway's own keys, where they are not files.")] = KeysSpec()
    admission: Annotated[AdmissionSpec | None, about("For `pointsman admission`.")] = None
    tests: Annotated[list[PolicyTest], about("Calls, and what the policy must decide. For `check`.")] = []
