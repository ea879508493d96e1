"""`http:`, `stripe:` and `hubspot:` as they are written."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from pointsman.core.errors import Mistake, Path
from pointsman.core.spec import Name, Section, about

Text = str | int | float | bool  # YAML reads `8080` and `true` as values
Property = Annotated[str, Meta(pattern=r"^[\w-]+$")]

KEY_ARG = "idempotency_key"
PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_OBJECT = {"type", "properties", "additionalProperties"}  # the schema of one has some of these keys


class HttpToolSpec(Section, frozen=True, kw_only=True):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: Annotated[str, about("After `url`. Each {NAME} takes that argument.")]
    description: str = ""
    schema: Annotated[dict[str, Any], about("JSON Schema of the arguments.")] = {}
    body: Annotated[Literal["json", "form"], about("How POST, PUT and PATCH carry arguments.")] = "json"
    idempotency_header: Annotated[str, about("The header on which the API deduplicates.")] = ""
    key_field: Annotated[str, about("A field that carries the action's key, for a lookup to find.")] = ""
    missing_ok: Annotated[bool, about("404 is a success whose result is null.")] = False
    done_on: Annotated[list[Literal[202, 206, 207]], about("Statuses that, here, mean all is done.")] = []

    @property
    def key_arg(self) -> str:
        return self.key_field or (KEY_ARG if self.idempotency_header else "")


class HttpSpec(Section, frozen=True, kw_only=True):
    url: Annotated[str, about("What every tool's path is added to.")]
    headers: Annotated[dict[str, Text], about("Sent with every request. Write ${NAME} for a secret.")] = {}
    tools: dict[Name, HttpToolSpec]


class StripeSpec(Section, frozen=True, kw_only=True):
    api_key: Annotated[str, about("A secret or restricted key. Write ${NAME}.")]
    live: Annotated[bool, about("Allow a key that moves real money.")] = False
    url: str = "https://api.stripe.com"


class HubSpotSpec(Section, frozen=True, kw_only=True):
    token: Annotated[str, about("An access token with the `tickets` scope. Write ${NAME}.")]
    properties: Annotated[list[Property], Meta(min_length=1), about("All that agents may read or write.")]
    marker: Annotated[Property, about("A ticket property that requires unique values.")] = "pointsman_key"
    requests_per_10s: Annotated[int, Meta(ge=1, description="This process's share of the limit.")] = 100
    url: str = "https://api.hubapi.com"


def check_http(path: Path, spec: HttpSpec) -> None:
    if not spec.tools:
        raise Mistake((*path, "tools"), "declare at least one tool, with its `method` and `path`.")
    for header in spec.headers:
        _check_header((*path, "headers", header), header)
    for name, tool in spec.tools.items():
        _check_tool((*path, "tools", name), tool)


def _check_tool(path: Path, tool: HttpToolSpec) -> None:
    if not tool.path.startswith("/"):
        raise Mistake((*path, "path"), "it must begin with /. The host belongs in `url`.")
    if re.search(r"[{}#\s]", re.sub(r"\$\{\w+\}", "", PLACEHOLDER.sub("", tool.path))):
        raise Mistake((*path, "path"), "it has a space, a # or a stray brace. Write an argument as {NAME}.")
    if tool.schema.get("type", "object") != "object" or (tool.schema and not tool.schema.keys() & _OBJECT):
        raise Mistake((*path, "schema"), "it must describe an object. List the arguments under `properties`.")
    for key, kind, words in (("properties", dict, "a mapping"), ("required", list, "a list")):
        if not isinstance(tool.schema.get(key, kind()), kind):
            raise Mistake((*path, "schema", key), f"expected {words}.")
    if tool.idempotency_header:
        _check_header((*path, "idempotency_header"), tool.idempotency_header)


def _check_header(path: Path, name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise Mistake(path, "a header's name has only letters, digits, - and _.")


def check_hubspot(path: Path, spec: HubSpotSpec) -> None:
    if spec.marker in spec.properties:
        raise Mistake((*path, "properties"), f"agents must not write the marker, `{spec.marker}`. Remove it.")
