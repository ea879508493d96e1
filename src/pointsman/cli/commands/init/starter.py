"""Writing the configuration, adding servers to one, and starting afresh where its store was lost."""

import glob
import re
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import click
from msgspec.structs import replace

from pointsman.cli.commands.init.servers import (
    Offers,
    Secrets,
    Upstreams,
    from_command,
    part_equal_names,
    survey,
)
from pointsman.cli.connecting import connect
from pointsman.cli.output import at_terminal, say
from pointsman.cli.session import Session
from pointsman.config.files import read_text
from pointsman.config.load import PRIVATE_FOLDER, load_config, load_store_only
from pointsman.config.upstreams import UpstreamSpec
from pointsman.keys.private_files import private_folder
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.text import visible_json
from pointsman.rules.tools import Tool
from pointsman.service.runtime import Runtime, chosen_tenant, loss_detector

_STARTER = """\
# yaml-language-server: $schema=.pointsman/schema.json
# After a change, run `pointsman check`, then `pointsman apply`.
version: 1

upstreams:
{upstreams}

# For a write that no rule matches: allow, deny, or a review (gentle, medium or steep).
default: gentle

# A tool that is not listed here is a write. These follow the servers' hints; look them over.
tools:
{tools}

# The strictest matching rule decides, and the reviewers of every matching rule are needed.
rules:
{rules}
"""
_HINTS = {
    "upstreams": "  # shop: {command: [python, shop.py]}   # an MCP server; Python functions need none",
    "tools": "  # refund: {once_per: args.order_id}",
    "rules": "  # - {tool: refund, when: args.amount > 200000, then: deny, reason: Ask finance.}",
}
_PLAIN = re.compile(r"(?!(true|false|null)$)-{0,2}[A-Za-z_/][\w./@=+-]*", re.ASCII | re.IGNORECASE)


Treatment = Literal["read", "allowed", "held"]


def _treatment(tool: Tool) -> Treatment:
    """A hint that is absent has the protocol's cautious default."""
    hints = tool.definition.get("annotations", {})
    if hints.get("readOnlyHint"):
        return "read"
    harmless = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    return "allowed" if harmless else "held"


def _scalar(value: Any) -> str:
    """A server chooses its tools' names, so none may become YAML of its own."""
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else visible_json(value)


def _upstream(name: str, spec: UpstreamSpec) -> Iterator[str]:
    yield f"  {_scalar(name)}:"
    if spec.command:
        yield f"    command: [{', '.join(map(_scalar, spec.command))}]"
    for key, value in (("url", spec.url), ("prefix", spec.prefix), ("cwd", spec.cwd)):
        if value and value != ".":
            yield f"    {key}: {_scalar(value)}"
    for key, values in (("env", spec.env), ("headers", spec.headers)):
        if values:
            yield f"    {key}:"
            yield from (f"      {_scalar(item)}: {_scalar(value)}" for item, value in values.items())


def sections(upstreams: dict[str, UpstreamSpec], tools: list[Tool]) -> dict[str, list[str]]:
    """The lines under each heading."""
    reads, allowed = ([t.name.name for t in tools if _treatment(t) == kind] for kind in ("read", "allowed"))
    contracts = [f"  {_scalar(name)}: {{effect: read}}" for name in reads]
    contracts += [f"  {_scalar(name)}: {{repeat_window: 0s}}" for name in allowed]
    return {
        "upstreams": [line for name, spec in upstreams.items() for line in _upstream(name, spec)],
        "tools": contracts,
        "rules": _allowing(allowed) if allowed else [],
    }


def _allowing(names: list[str]) -> list[str]:
    listed = ", ".join(_scalar(glob.escape(name)) for name in names)
    first, *more = textwrap.wrap(f"{listed}]", 90, break_long_words=False, break_on_hyphens=False)
    return [
        f"  - tool: [{first}",
        *(f"{'':<11}{line}" for line in more),
        "    then: allow   # local, and not destructive",
    ]


def starter(lines: dict[str, list[str]]) -> str:
    hinted = {heading: lines[heading] or [hint] for heading, hint in _HINTS.items()}
    hinted["rules"] = [*lines["rules"], _HINTS["rules"]]
    return _STARTER.format(**{heading: "\n".join(each) for heading, each in hinted.items()})


def extended(text: str, lines: dict[str, list[str]]) -> str:
    """With these lines at the end of their sections, and all else as it was typed."""
    end_of_line = "\r\n" if "\r\n" in text else "\n"
    old = re.split(r"\r\n|\r|\n", text.rstrip("\r\n"))
    for heading, new in lines.items():
        start = next((n for n, line in enumerate(old) if re.fullmatch(rf"{heading}:\s*(#.*)?", line)), None)
        if start is None:
            old += [f"{heading}:", *new] if new else []
            continue
        end = next((n for n in range(start + 1, len(old)) if re.match(r"[^\s#-]", old[n])), len(old))
        items = [n for n in range(start + 1, end) if old[n].strip() and not old[n].lstrip().startswith("#")]
        indent = " " * (len(old[items[0]]) - len(old[items[0]].lstrip())) if items else "  "
        place = max(items, default=start) + 1
        old[place:place] = [indent + line.removeprefix("  ") for line in new]
    return end_of_line.join([*old, ""])


def new_server(path: Path, words: tuple[str, ...], secrets: Secrets) -> Upstreams:
    """Nothing, where the file starts that very server already."""
    if not words:
        return {}
    old = load_config(path) if path.exists() else None
    present = {name: old.upstream(name) for name in old.spec.upstreams} if old else {}
    if any(list(words) in (each.command, [each.url]) for each in present.values()):
        return {}
    return from_command(words, secrets, present)


async def configure(path: Path, named: Upstreams, secrets: Secrets, can_skip: bool) -> Offers:
    """Write or extend the file. Nothing is written until all of its new servers have started."""
    folder, taken, old = path.absolute().parent, [], load_config(path) if path.exists() else None
    new = {
        name: replace(spec, cwd=".") if Path(spec.cwd) == folder else spec
        for name, spec in named.items()
        if not (old and name in old.spec.upstreams)
    }
    if old and new:
        async with Runtime.open(old, "inspects") as runtime:
            await connect(runtime)
            taken = [listed.name.name for listed in runtime.ctx.catalog]
    try:
        offers = await survey(new, folder, secrets)
    except BadInput as error:
        if can_skip and error.code == "upstream_failed":
            raise BadInput(f"{error} Nothing was changed. --skip NAME leaves a server out.") from None
        raise
    part_equal_names(new, offers, taken)
    declared = old.spec.tools if old else {}  # what a person wrote goes before a server's hints
    tools = [t for each in offers.values() for t in each if not declared.keys() & set(t.name.spellings())]
    written = sections(new, tools)
    private_folder(folder / PRIVATE_FOLDER)
    if not old:
        path.write_text(starter(written), "utf-8")
        await confirm_fresh_start(Session(yes=True), path)  # a new project, where an old one may have been
    elif new:
        _extend(path, written)
    return offers


async def confirm_fresh_start(session: Session, path: Path) -> None:
    """Before `init` opens the store. It asks only if one that is remembered is missing or replaced."""
    if not path.exists():
        return
    remembered = loss_detector(load_store_only(path))
    if losses := await remembered.losses(tenant=chosen_tenant()):
        cost = "A fresh start forgets its people, halts and budgets, and what it sent could be sent again."
        say([*dict.fromkeys(losses.values()), cost], err=True)
        if not (session.yes or (at_terminal() and click.confirm("Start afresh?", err=True))):
            raise Refused("Nothing was changed. A person confirms a fresh start, at a terminal.")
    if losses or not await remembered.tenants():
        remembered.start_afresh(list(losses))


def _extend(path: Path, sections: dict[str, list[str]]) -> None:
    content = extended(read_text(path), sections).encode()
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, path.name)).write_bytes(content)
        try:
            load_config(draft)
        except BadInput:
            for heading in filter(sections.get, sections):
                say([f"{heading}:", *sections[heading]], err=True)
            raise BadInput(f"{path} is laid out so that these lines do not fit. Add them by hand.") from None
    path.write_bytes(content)
