"""The tools with which an agent builds a task's case. They are listed where the file has `evidence:`."""

import json
from typing import Any

import mcp_types as types

from pointsman.case import Case
from pointsman.core.errors import BadInput
from pointsman.doors.mcp.replies import text_result
from pointsman.engine.catalog import Schema
from pointsman.engine.context import Context
from pointsman.engine.requests import Request
from pointsman.engine.tasks.evidence import Author
from pointsman.engine.tasks.memory import recall

_TEXT, _WHOLE, _TEXTS = (
    {"type": "string"},
    {"type": "integer"},
    {"type": "array", "items": {"type": "string"}},
)
# The arguments of each method of Case. A question mark makes one optional.
_METHODS: dict[str, dict[str, Any]] = {
    "contents": {},
    "attach": {"path": _TEXT, "name?": _TEXT},
    "read": {"tool": _TEXT, "args?": {"type": "object"}, "name?": _TEXT},
    "hypothesis": {"text": _TEXT, "cites": _TEXTS},
    "risk": {"title": _TEXT, "score": _WHOLE, "mitigation": _TEXT, "responsible": _TEXT},
    "right": dict.fromkeys(("asset", "licence", "origin", "owner"), _TEXT),
    "submit": {"files": _TEXTS},
    "set_state": {"value": {}, "if_version": _WHOLE},
    "lesson": {"text": _TEXT},
}


def _schema(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name.rstrip("?"): shape for name, shape in arguments.items()},
        "required": [name for name in arguments if not name.endswith("?")],
        "additionalProperties": False,
    }


_COMMON = {"task": _TEXT, "do": {"enum": list(_METHODS), "type": "string"}}
_ANY_METHOD = {f"{name.rstrip('?')}?": shape for each in _METHODS.values() for name, shape in each.items()}
_USAGE = [f"{name}({', '.join(each)}): {getattr(Case, name).__doc__}" for name, each in _METHODS.items()]

CASE_TOOLS = [
    types.Tool(
        name="pointsman_case",
        description="\n".join(
            ["Add to a task's case. `do` is one of these, each with its arguments:", *_USAGE]
        ),
        input_schema=_schema(_COMMON | _ANY_METHOD),
        annotations=types.ToolAnnotations(destructive_hint=False),
    ),
    types.Tool(
        name="pointsman_recall",
        description="Search the postmortems and lessons of earlier tasks, in English or Chinese.",
        input_schema=_schema({"query": _TEXT}),
        annotations=types.ToolAnnotations(read_only_hint=True),
    ),
]


def _fitting(args: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    if problem := Schema(schema).problem(args):
        raise BadInput(problem, "invalid_arguments")
    return dict(args)


async def call_case_tool(ctx: Context, request: Request) -> types.CallToolResult:
    if request.problem:
        raise request.problem
    if request.tool == "pointsman_recall":
        told: Any = await recall(ctx.store, _fitting(request.args, CASE_TOOLS[1].input_schema)["query"])
    else:
        method = _fitting(request.args, CASE_TOOLS[0].input_schema)["do"]
        args = _fitting(request.args, _schema(_COMMON | _METHODS[method]))
        case = Case(ctx, args.pop("task"), Author(agent=request.agent), request.permitted)
        told = await getattr(case, args.pop("do"))(**args)
    failed = isinstance(told, dict) and bool(told.get("failures"))
    return text_result(
        json.dumps({"marker": told} if isinstance(told, str) else told, ensure_ascii=False), failed, {}
    )
