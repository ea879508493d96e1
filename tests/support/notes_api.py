"""An API of notes and settings, with its OpenAPI document. It can duplicate, and decodes %2F as it routes."""

import json
from itertools import count
from urllib.parse import unquote

from examples.stand_ins.server import Answer, StandIn

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
NOTE, DRAFT = ({"$ref": f"#/components/schemas/{name}"} for name in ("Note", "Draft"))
KEY = {"in": "header", "name": "Idempotency-Key", "schema": TEXT}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def operation(name, takes=None, gives=None, status=200, parameters=()):
    def content(schema):
        return {"content": {"application/json": {"schema": schema}}} if schema else {}

    described = {"operationId": name, "summary": f"About {name}", "parameters": list(parameters)}
    described["responses"] = {str(status): {"description": "Done", **content(gives)}}
    return described | ({"requestBody": content(takes)} if takes else {})


DOCUMENT = {
    "openapi": "3.0.3",
    "info": {"title": "Notes API", "version": "1"},
    "servers": [{"url": "/v1"}],
    "paths": {
        "/notes": {
            "get": operation(
                "listNotes",
                gives={"type": "array", "items": NOTE},
                parameters=[{"in": "query", "name": "page", "schema": NUMBER}],
            ),
            "post": operation("createNote", {"allOf": [DRAFT, record(["title"])]}, NOTE, 201, [KEY]),
        },
        "/notes/{noteId}": {
            "parameters": [{"in": "path", "name": "noteId", "required": True, "schema": NUMBER}],
            "get": operation("getNote", gives=NOTE),
            "patch": operation("editNote", DRAFT, NOTE),
            "delete": operation("deleteNote", status=204),
        },
        "/notes/{noteId}/replies": {
            "get": operation("listReplies", gives={"type": "array", "items": TEXT}),
            "post": operation("reply", record(text=TEXT)),
        },
        "/settings": {"post": operation("saveSetting", record(["value"], name=TEXT, value=TEXT))},
        "/settings/{name}": {
            "get": operation("getSetting", gives=record(value=TEXT)),
            "put": operation("putSetting", record(["value"], value=TEXT), record(value=TEXT)),
            "delete": operation("deleteSetting", status=204),
        },
        "/settings/{name}/lock": {"put": operation("lockSetting", status=204)},
    },
    "components": {
        "schemas": {
            "Draft": record(title=TEXT, text=TEXT, pin=TEXT, folder=TEXT),
            "Note": record(
                id=NUMBER, title=TEXT, text=TEXT, folder=TEXT, touched=TEXT | {"format": "date-time"}
            ),
        }
    },
}


class NotesApi(StandIn):
    def __init__(self):
        super().__init__()
        self.notes, self.settings, self.replies = {}, {}, {}
        self.first_page, self.ignores, self.replies_status = 1, (), 200
        self._ids, self._clock = count(1), count()

    def upstream(self, folder, more=""):
        (folder / "notes.json").write_text(json.dumps(DOCUMENT))
        return f"upstreams:\n  notes:\n    openapi: {{document: notes.json, url: '{self.url}', {more}}}\n"

    def add(self, **fields):
        number = next(self._ids)
        self.notes[number] = {"id": number, "text": "", "folder": None}
        return self._change(number, fields)

    def _change(self, number, fields):
        shown = {name: value for name, value in fields.items() if name not in ("pin", *self.ignores)}
        self.notes[number] |= shown | {"touched": str(next(self._clock))}
        return self.notes[number]

    def answer(self, request):
        body = json.loads(request.body or b"{}")
        match request.method, unquote(request.path).split("/")[1:]:
            case "GET", ["v1", "notes"]:
                start = 2 * max(int(request.query.get("page", 0)) - self.first_page, 0)
                return Answer(200, list(self.notes.values())[start : start + 2])
            case "POST", ["v1", "notes"]:
                same = [note for note in self.notes.values() if note["title"] == body["title"] == "Inbox"]
                return Answer(200, same[0]) if same else Answer(201, self.add(**body))
            case "GET", ["v1", "notes", number, "replies"]:
                return Answer(self.replies_status, self.replies.get(int(number), []))
            case "GET" | "PATCH" as method, ["v1", "notes", number] if int(number) in self.notes:
                return Answer(
                    200, self._change(int(number), body) if method == "PATCH" else self.notes[int(number)]
                )
            case "DELETE", ["v1", "notes", number] if self.notes.pop(int(number), None):
                return Answer(204, b"")
            case "POST", ["v1", "settings"]:
                self.settings[body.get("name", "default")] = body["value"]
                return Answer(200, b"")
            case "PUT", ["v1", "settings", *name]:
                self.settings["/".join(name)] = body["value"]
                return Answer(200, body)
            case "GET", ["v1", "settings", *name] if "/".join(name) in self.settings:
                return Answer(200, {"value": self.settings["/".join(name)]})
            case "DELETE", ["v1", "settings", *name] if self.settings.pop("/".join(name), None):
                return Answer(204, b"")
        return Answer(404, {"message": "There is none."})
