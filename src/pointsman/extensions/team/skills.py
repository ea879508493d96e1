"""Skills in the Agent Skills format. Each file is also the only definition of its tools."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pointsman.config.files import read_text
from pointsman.engine.catalog import Schema
from pointsman.extensions.team.roles import ROLES
from pointsman.rules.errors import BadInput, Mistake, Refused
from pointsman.rules.spec import Section
from pointsman.rules.validation import convert

PACKAGED = Path(__file__).with_name("skill_files")
_SECTIONS = ("When to use it", "Failure handling", "Safety boundary", "Schemas")
_VERSION = re.compile(r"\d{1,9}\.\d{1,9}\.\d{1,9}")


class _Head(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(max_length=64)]
    description: Annotated[str, Meta(min_length=1, max_length=1024)]
    license: str = ""
    compatibility: Annotated[str, Meta(max_length=500)] = ""
    tools: str = field(name="allowed-tools")
    metadata: dict[str, str]


class ToolSchemas(Section, frozen=True, kw_only=True):
    description: str
    input: dict[str, Any]
    output: dict[str, Any]


class Skill(NamedTuple):
    name: str
    description: str
    version: str
    owner: str  # a role, or `all`
    tools: dict[str, ToolSchemas]
    text: str

    def definition(self, tool: str) -> dict[str, Any]:
        """In the shape of an MCP tool."""
        schemas = self.tools[tool]
        version = {
            "type": "string",
            "description": f"Of the skill {self.name} that you follow. Now: {self.version}",
        }
        arguments = schemas.input.get("properties", {}) | {"skill_version": version}
        taken = {"type": "object", **schemas.input, "properties": arguments, "additionalProperties": False}
        return {
            "name": tool,
            "description": schemas.description,
            "inputSchema": taken,
            "outputSchema": {"type": "object", **schemas.output},
        }

    def check_version(self, version: str, retired: list[str]) -> None:
        """An earlier version goes on working until it is retired, or the major number changes."""
        now = f"Its version is now {self.version}: `pointsman skills show {self.name}`."
        if not _VERSION.fullmatch(version) or _numbers(version) > _numbers(self.version):
            raise Refused(f"The skill {self.name} has no such version. {now}", "denied")
        if f"{self.name}@{version}" in retired or _numbers(version)[0] != _numbers(self.version)[0]:
            raise Refused(f"Version {version} of the skill {self.name} is retired. {now}", "denied")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def read_skill(folder: Path) -> Skill:
    """Raises BadInput for a skill that breaks the format, or lacks what a team needs."""
    path = folder / "SKILL.md"
    text = "".join(f"{line.rstrip()}\n" for line in read_text(path).splitlines())
    try:
        return _parse(folder.absolute().name, text)
    except Mistake as mistake:
        raise BadInput(f"{path}: {mistake}") from None
    except YAMLError as error:
        raise BadInput(f"{path} holds YAML that is not valid: {getattr(error, 'problem', None)}.") from None


def _parse(folder_name: str, text: str) -> Skill:
    front = re.match(r"\s*---\n(.*?\n)---\n", text, re.DOTALL)
    block = re.search(r"## Schemas\s+```yaml\n(.*?)```", text, re.DOTALL)
    if front is None:
        raise Mistake((), "it must begin with front matter between two lines of ---.")
    head = convert(YAML(typ="safe").load(front[1]), _Head)
    tools = convert(YAML(typ="safe").load(block[1]), dict[str, ToolSchemas]) if block else {}
    version, owner = head.metadata.get("version", ""), head.metadata.get("owner", "")
    skill = Skill(head.name, head.description, version, owner, tools, text)
    if problem := next(_problems(skill, folder_name, head.tools.split()), None):
        raise Mistake((), f"{problem}.")
    return skill


def _problems(skill: Skill, folder_name: str, allowed_tools: list[str]) -> Iterator[str]:
    if skill.name != folder_name or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", skill.name):
        yield "`name` must be the folder's, in lower case with single hyphens"
    if not _VERSION.fullmatch(skill.version):
        yield "`metadata.version` must be like 1.0.0"
    if skill.owner not in (*ROLES, "all"):
        yield f"`metadata.owner` must be `all` or one of {', '.join(ROLES)}"
    for name in _SECTIONS:
        if not re.search(rf"^## {name}\s+[^#\s]", skill.text, re.MULTILINE):
            yield f"the section `## {name}` is missing or empty"
    if set(allowed_tools) != set(skill.tools):
        yield "the YAML under `## Schemas` must describe each of `allowed-tools`"
    for name, each in skill.tools.items():
        if not (Schema(each.input).valid and Schema(each.output).valid):
            yield f"a schema of {name} is not valid"


@cache
def packaged_skills() -> dict[str, Skill]:
    return {folder.name: read_skill(folder) for folder in sorted(PACKAGED.iterdir()) if folder.is_dir()}


def skills_of(role: str) -> list[Skill]:
    return [skill for skill in packaged_skills().values() if skill.owner in (role, "all")]
