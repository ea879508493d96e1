"""Declaring a command, and the options that commands share."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import click
from click import argument, option

from pointsman.cli.output import path, say
from pointsman.cli.session import Session

Function = Callable[..., Any]
Option = Callable[[Function], Function]
HOST, PORT = "127.0.0.1", 8700  # of a server, unless it is told otherwise
_INTERRUPTED = 130


def flag(*names: str, help: str) -> Option:
    return option(*names, is_flag=True, help=help)


def file_option(*names: str, help: str, metavar: str = "FILE", **more: Any) -> Option:
    return option(*names, type=path, metavar=metavar, help=help, **more)


def port_option(default: int | None, help: str = "0 takes a free one.") -> Option:
    kind = click.IntRange(0, 65535)
    return option("--port", type=kind, metavar="PORT", default=default, show_default=True, help=help)


SUBJECT: Option = argument("subject", metavar="ID")
SUBJECTS: Option = argument("subjects", metavar="ID...", nargs=-1, required=True)
TASK: Option = argument("task_id", metavar="ID")
ROLE: Option = option("--role", metavar="ROLE", help="In which role you vote, if you have several.")
CSV = flag("--csv", "as_csv", help="Write CSV.")

# These are gathered in the command's Session.
_JSON = flag("--json", "as_json", help="Write JSON.")
ON_FILE = (file_option("--config", help="Default: POINTSMAN_CONFIG, or your pointsman.yaml."),)
ON_STORE = (*ON_FILE, option("--tenant", metavar="NAME", help="Default: POINTSMAN_TENANT, or `default`."))
ANYWHERE = (
    *ON_STORE,
    option(
        "--server",
        metavar="URL",
        envvar="POINTSMAN_SERVER",
        help="Work through this server. Default: POINTSMAN_SERVER.",
    ),
)
AS_PERSON = (
    option("--as", "as_name", metavar="NAME", help="Who you are. Default: the person who ran init."),
)
SIGNS = (
    *AS_PERSON,
    option("--reason", metavar="TEXT", default="", help="Recorded with your signature."),
    flag("--yes", "-y", help="Sign without asking."),
)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name == "--server":
                ctx.fail("This does not work through a server. Run it where its files are, without --server.")
            if self.name == "init" and args[0] != error.option_name and "--" not in args:
                ctx.fail(f"{error.format_message()} Put `--` before the server's command.")
            raise


def command(
    *shared: tuple[Option, ...], reports: bool = True, finds: bool = True
) -> Callable[[Function], click.Command]:
    """Its function, async or not, takes a Session and its own options, and may return an exit status.

    Without `finds`, it looks for the configuration only in the current folder. That is for a command that
    makes one, or that a program starts, since nobody would read which was chosen.
    """
    finds = finds and any(ON_FILE[0] in options for options in shared)

    def declare(function: Function) -> click.Command:
        def run(**given: Any) -> None:
            session = Session(**{f.name: given.pop(f.name) for f in fields(Session) if f.name in given})
            if session.tenant is not None:  # an empty name is a mistake, not the default
                os.environ["POINTSMAN_TENANT"] = session.tenant or " "
            session = with_found(session) if finds else session
            try:
                sys.exit(_finished(function(session, **given)) or 0)
            except KeyboardInterrupt:
                sys.exit(_INTERRUPTED)

        text = inspect.getdoc(function) or ""
        declared = click.command(function.__name__, _Command, short_help=text.partition("\n")[0])(function)
        declared.callback = run
        for add in [*(each for options in shared for each in options), *([_JSON] if reports else [])]:
            add(declared)
        return declared

    return declare


def with_found(session: Session) -> Session:
    """With the configuration of another folder, if this one has none. It says which."""
    from pointsman.service.finding import find_elsewhere

    if session.config or session.server:
        return session
    if found := find_elsewhere():
        say([f"Using {found}"], err=True)
    return replace(session, config=found)


def _finished(outcome: Any) -> Any:
    if not inspect.iscoroutine(outcome):
        return outcome
    import asyncio

    return asyncio.run(outcome)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def group(help: str, **commands: click.Command) -> click.Group:
    return _InOrder(commands=commands, help=help, short_help=help)
