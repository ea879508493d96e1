"""An upstream's `hubspot:` as it is written, and its ready contracts."""

from typing import Annotated, Any

from msgspec import Meta

from pointsman.config.extensions import Setting, UpstreamKind
from pointsman.config.sections import KEY_ARG
from pointsman.rules.errors import KeyPath, Mistake
from pointsman.rules.spec import Section, about

Property = Annotated[str, Meta(pattern=r"^[\w-]+$")]


class HubSpotSpec(Section, frozen=True, kw_only=True):
    token: Annotated[str, about("An access token with the `tickets` scope. Write ${NAME}.")]
    properties: Annotated[list[Property], Meta(min_length=1), about("All that agents may read or write.")]
    marker: Annotated[Property, about("A ticket property that requires unique values.")] = "pointsman_key"
    requests_per_10s: Annotated[int, Meta(ge=1, description="This process's share of the limit.")] = 100
    url: Annotated[str, about("The address of HubSpot's API.")] = "https://api.hubapi.com"


def _check(path: KeyPath, spec: HubSpotSpec) -> None:
    if spec.marker in spec.properties:
        raise Mistake((*path, "properties"), f"agents must not write the marker, `{spec.marker}`. Remove it.")


def _contracts(upstream: str) -> dict[str, dict[str, Any]]:
    create = {
        "key_arg": KEY_ARG,
        "lookup": {
            "tool": f"{upstream}/find_ticket",
            "args": {"key": "action.key"},
            "found": "result.ticket != null",
            "value": "result.ticket",
        },
        "undo": {"tool": f"{upstream}/archive_ticket", "args": {"ticket_id": "result.id"}},
    }
    touched = {
        "tool": f"{upstream}/get_ticket",
        "args": {"ticket_id": "args.ticket_id", "properties": "args.properties.map(p, p)"},
    }
    # The watched value is what an undo restores, and a second send needs it to be unchanged.
    update = {
        "resource": "args.ticket_id",
        "idempotent": True,
        "watch": touched | {"value": "result.properties"},
        "lookup": touched | {"found": "result.properties == args.properties"},
        "undo": {
            "tool": f"{upstream}/update_ticket",
            "args": {"ticket_id": "args.ticket_id", "properties": "watch", "expected": "result.properties"},
        },
    }
    return {
        "create_ticket": create,
        "update_ticket": update,
        "archive_ticket": {"resource": "args.ticket_id", "idempotent": True},
        "get_ticket": {"effect": "read"},
        "find_ticket": {"effect": "read"},
    }


HUBSPOT = UpstreamKind(
    Setting(Annotated[HubSpotSpec | None, about("HubSpot's tickets, with ready contracts.")]),
    tools="api:tools",
    check=_check,
    contracts=_contracts,
)
