"""schema: the configuration's JSON Schema."""

from pointsman.cli.options import command
from pointsman.cli.output import write_json
from pointsman.cli.session import Session
from pointsman.config.settings import json_schema


@command()
def schema(_session: Session) -> None:
    """Write the configuration's JSON Schema, for editors."""
    write_json(json_schema())
