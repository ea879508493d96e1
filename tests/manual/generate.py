"""Writes the reference pages for commands and configuration keys from the code. `make docs` runs it."""

import json
import re
from collections import Counter
from pathlib import Path

import click
from click.testing import CliRunner

from pointsman.cli.main import program

ROOT = Path(__file__).parents[2]
NOTICE = "<!-- `make docs` writes this page from the code. Change the text there. -->"
COMMON_FROM = 10  # an option that so many commands share is described once
COMMANDS = """# Commands

Put options after the command's name, as in `pointsman pending --json`. A command that you sign shows what
you are signing and asks first. Where there is no terminal to ask in, it needs `--yes`.

| Exit status | Meaning |
|---|---|
| 0 | Done. A vote that was counted is done, even if the review needs more. |
| 1 | Refused, a check failed, or a task did not resolve |
| 2 | Bad usage or input. Nothing ran. |
| 3 | Still waiting |"""
KEYS = """# Configuration keys

These are all the keys of `pointsman.yaml`. [The configuration file](configuration.md) shows how to write
them. In a heading, `NAME` is a name that you choose, and `[]` is an item of a list."""


def table(heads, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (heads, *rows)]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(heads) + "|", *body])


def link(heading, text=""):
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[`{text or heading}`](#{anchor})"


def commands(group=program, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def options(command):
    records = (
        each.get_help_record(click.Context(command))
        for each in command.params
        if isinstance(each, click.Option)
    )
    return [(f"`{name}`", " ".join(text.split())) for name, text in filter(None, records)]


def command_sections():
    every = dict(commands())
    uses = Counter(option for command in every.values() for option in options(command))
    common = [option for option, count in uses.items() if count >= COMMON_FROM]
    yield COMMANDS
    yield " · ".join(map(link, every))
    yield "## Common options"
    yield table(("Option", "Meaning"), common)
    for name, command in every.items():
        # With the settings of a real run, because click keeps the first help option that it makes.
        usage = command.collect_usage_pieces(click.Context(command, **program.context_settings))[1:]
        yield f"## {name}"
        yield f"`{' '.join(['pointsman', name, *usage])}`"
        yield " ".join(command.help.split())
        if own := [option for option in options(command) if option not in common]:
            yield table(("Option", "Meaning"), own)
        if shared := [re.search(r"--[\w-]+", each[0])[0] for each in common if each in options(command)]:
            yield "Also: " + ", ".join(f"`{each}`" for each in shared)


def parts(schema, path):
    """A key's schema and those inside it, each with its path in the file."""
    yield schema, path
    for each in schema.get("anyOf", ()):
        yield from parts(each, path)
    for key, step in (("items", "[]"), ("additionalProperties", ".NAME")):
        if isinstance(schema.get(key), dict):
            yield from parts(schema[key], path + step)


def default(schema):
    value = schema.get("default")
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def key_sections(section, path, definitions, headings):
    """A section that several keys take is described under the first."""
    rows, inner = [], []
    for key, schema in section["properties"].items():
        meaning = [schema.get("description", "")]
        for part, where in parts(schema, f"{path}.{key}".lstrip(".")):
            if "enum" in part:
                meaning.append("Values: " + ", ".join(f"`{each}`" for each in part["enum"]) + ".")
            if name := part.get("$ref", "").rpartition("/")[2]:
                if name not in headings:
                    headings[name] = where
                    inner += key_sections(definitions[name], where, definitions, headings)
                meaning.append(f"See {link(headings[name])}.")
        required = key in section["required"]
        rows.append((f"`{key}`", "required" if required else default(schema), " ".join(meaning).strip()))
    return [f"## `{path}`" if path else "## Top level", table(("Key", "Default", "Meaning"), rows), *inner]


def pages():
    schema = json.loads(CliRunner().invoke(program, ["schema"], catch_exceptions=False).stdout)
    sections = {
        "docs/reference/commands.md": command_sections(),
        "docs/reference/configuration-keys.md": [KEYS, *key_sections(schema, "", schema["$defs"], {})],
    }
    return {page: "\n\n".join([NOTICE, *each]) + "\n" for page, each in sections.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        (ROOT / page).write_text(text, "utf-8", newline="\n")
