"""The settings for a team's server, for notifications and for telemetry, as they are written."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from pointsman.core.errors import Mistake, Path
from pointsman.core.spec import Section, about

Event = Literal["held", "finished", "unknown", "blocked", "halted", "handoff"]
Words = Annotated[list[str], Meta(min_length=1)]
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class OidcSpec(Section, frozen=True, kw_only=True):
    issuer: str
    audience: Annotated[str | None, about("What a bearer token must be for. Default: `public_url`.")] = None
    client_id: Annotated[str | None, about("For signing in to the console.")] = None
    client_secret: str | None = None
    name_claim: str = "sub"
    roles_claim: Annotated[str, about("Holds a person's roles, or `agent`. Dots go into objects.")] = "roles"
    tenant_claim: Annotated[str | None, about("Without it, everyone is in the default tenant.")] = None


class NotifySpec(Section, frozen=True, kw_only=True):
    on: Annotated[list[Event], Meta(min_length=1)] = field(
        default_factory=lambda: ["held", "unknown", "blocked", "halted"]
    )
    webhook: Annotated[str | None, about("A URL. Needs `secret`.")] = None
    secret: Annotated[str | None, about("Signs each webhook.")] = None
    slack: Annotated[str | None, about("The URL of an incoming webhook.")] = None
    command: Annotated[Words | None, about("Reads the event as JSON.")] = None


class TelemetrySpec(Section, frozen=True, kw_only=True):
    otlp: Annotated[str | None, about("The base URL of a collector that takes OTLP over HTTP.")] = None
    headers: dict[str, str] = {}
    file: Annotated[str | None, about("A JSON Lines file.")] = None
    include_args: Annotated[bool, about("Put arguments on spans, with secrets masked.")] = False


def check_url(path: Path, url: str, secure: bool = False) -> None:
    """Never quotes the URL, which may be a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise Mistake(path, "expected a URL that begins with https:// or http://.")
    if secure and parts.scheme == "http" and parts.hostname not in LOOPBACK:
        raise Mistake(path, "it must be https://, unless it is on this machine.")


def check_notify(targets: list[NotifySpec]) -> None:
    for number, target in enumerate(targets):
        if [target.webhook, target.slack, target.command].count(None) != 2:
            raise Mistake(("notify", number), "give one of `webhook`, `slack` and `command`.")
        if (target.webhook is None) != (target.secret is None):
            raise Mistake(("notify", number), "a `webhook`, and only that, needs a `secret`.")
