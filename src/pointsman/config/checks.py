"""Mistakes in the settings that their shape does not rule out. Each check raises Mistake."""

import re
from typing import Any

from pointsman.config.server import check_notify
from pointsman.config.spec import FileSpec
from pointsman.config.upstreams import check_upstream
from pointsman.core.errors import Mistake, Path
from pointsman.core.text import millis

_BLANK = "this has no value. Give one, or remove the line."
_SPLIT = "this has no value. Put a space after a key's colon, and quote text that holds a comma."


def check_document(document: dict[str, Any]) -> None:
    """Before it is typed. The version comes first, since a later one's keys would all look misspelt."""
    if (version := document.get("version", 1)) != 1:
        newer = isinstance(version, int) and version > 1
        raise Mistake(("version",), "upgrade Pointsman to read it." if newer else "write 1, with no quotes.")
    _refuse_blanks(document, ())
    for name in ("evidence", "team"):
        if isinstance(section := document.get(name), dict) and {"folder", "s3"} <= section.keys():
            raise Mistake((name, "s3"), "give `folder` or `s3`, not both.")


def _refuse_blanks(value: Any, path: Path) -> None:
    """A blank `once_per:` would otherwise read as "no guard"."""
    if value is None:
        raise Mistake(path, _SPLIT if re.search("[ :]", str(path[-1])) else _BLANK)
    if isinstance(value, dict | list) and path[:1] != ("tests",):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            if part not in ("args", "schema", "settings"):  # where null is a value
                _refuse_blanks(item, (*path, part))


def check_settings(spec: FileSpec) -> None:
    if millis(spec.lease) < 100:
        raise Mistake(("lease",), "it must be at least 100ms.")
    for name, upstream in spec.upstreams.items():
        check_upstream(name, upstream)
    check_notify(spec.notify)
