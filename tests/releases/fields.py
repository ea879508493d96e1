"""The fields of a JSON report, without their values."""

import json


def fields_of(value, path=""):
    """Each as its path and its type, such as `.review.votes[].person str`. A null has no type to keep."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields_of(item, f"{path}.{key}")} | {path}
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item, f"{path}[]")} | {path}
    return {path} if value is None else {path, f"{path} {type(value).__name__}"}


def reported(project, command):
    lines = project.run(*command.split(), "--json").stdout
    one_a_line = command.startswith(("log", "query"))
    return fields_of(json.loads(f"[{','.join(lines.splitlines())}]" if one_a_line else lines))
