"""The OpenAPI file, from the routes as they are declared."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from pointsman.doors.http.problems import STATUS, Problem
from pointsman.doors.http.routing import Label, Operation

Schema = dict[str, Any]
_TEXT = {"type": "string"}


def openapi(operations: Sequence[Operation]) -> Schema:
    used = dict.fromkeys(shape for each in operations for shape in (each.body, each.returns, Problem))
    shapes = [shape for shape in used if shape and not isinstance(shape, str)]
    listed, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(shapes, listed, strict=True))
    paths: dict[str, Schema] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _described(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Pointsman", "version": version("pointsman")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }


def _described(operation: Operation, schemas: dict[Any, Schema]) -> Schema:
    for_agents, returns = operation.who in ("agent", "anyone"), operation.returns
    media_type, schema = (
        (returns, _TEXT) if isinstance(returns, str) else ("application/json", schemas[returns])
    )
    content = {media_type: {"schema": schema}}
    responses = {"200": {"description": "Done, however it ended.", "content": content}}
    if for_agents:
        responses["202"] = {"description": "Not finished yet.", "content": content}
    problem = {"application/problem+json": {"schema": schemas[Problem]}}
    for status in sorted(set(STATUS.values())):
        responses[str(status)] = {"description": "A refusal.", "content": problem}
    described: Schema = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__,
        "tags": ["agents" if for_agents else "people"],
        "parameters": _parameters(operation),
        "responses": responses,
    }
    if operation.body:
        body = {"application/json": {"schema": schemas[operation.body]}}
        described["requestBody"] = {"required": True, "content": body}
    return described


def _parameters(operation: Operation) -> list[Schema]:
    parameters: list[Schema] = []
    if "{id}" in operation.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": _TEXT})
    for field in msgspec.structs.fields(operation.query) if operation.query else ():
        schema = msgspec.json.schema(field.type)
        plain = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
        parameters.append({"name": field.name, "in": "query", "required": field.required, "schema": plain})
    if operation.keyed:
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": msgspec.json.schema(Label)})
    return parameters
