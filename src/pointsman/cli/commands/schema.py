"""schema: the configuration's JSON Schema."""

from typing import Any

import msgspec

from pointsman.cli.options import command
from pointsman.cli.output import write_json
from pointsman.cli.session import Session
from pointsman.config.settings import FileSpec


def json_schema() -> dict[str, Any]:
    parts = msgspec.json.schema(FileSpec)["$defs"]
    root: dict[str, Any] = parts.pop("FileSpec") | {"title": "pointsman.yaml", "$defs": parts}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | root


@command()
def schema(_session: Session) -> None:
    """Write the configuration's JSON Schema, for editors."""
    write_json(json_schema())
