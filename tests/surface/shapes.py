"""A JSON Schema as lines, so that a new optional field or choice only adds one."""

import json
from functools import reduce
from operator import getitem

import msgspec


def type_lines(path, kind):
    return schema_lines(path, msgspec.json.schema(kind))


def schema_lines(path, schema, document=None, within=()):
    """References are resolved in `document`, or else in the schema itself."""
    document = document or schema
    if schema.get("default"):
        yield f"{path}: default {json.dumps(schema['default'])}"
    if reference := schema.get("$ref"):
        target = reduce(getitem, reference.split("/")[1:], document)
        if reference not in within:
            yield from schema_lines(path, target, document, (*within, reference))
    elif "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from schema_lines(path, choice, document, within)
    elif "enum" in schema:
        yield from (f"{path}: {json.dumps(value)}" for value in schema["enum"])
    else:
        fields, required = schema.get("properties", {}), sorted(schema.get("required", ()))
        path += _tag(fields)
        yield f"{path}: {schema.get('type', 'any')}" + (f" with {', '.join(required)}" if required else "")
        parts = {f".{name}": part for name, part in fields.items()}
        parts |= {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
        for suffix, part in parts.items():
            if isinstance(part, dict):
                yield from schema_lines(path + suffix, part, document, within)


def _tag(fields):
    """Which member of a tagged union this is."""
    tags = [fields.get(name, {}).get("enum", ()) for name in ("type", "kind")]
    return "".join(f"({tag[0]})" for tag in tags if len(tag) == 1)
