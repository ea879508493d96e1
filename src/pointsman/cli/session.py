"""One run of a command. The engine is imported only once it is needed: an auditor's commands do without."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from pointsman.cli.output import at_terminal, quoted, say, write_json
from pointsman.rules.errors import BadInput, Refused
from pointsman.service.view_types import HaltMade, PendingView

if TYPE_CHECKING:
    from pointsman.cli.remote import RemoteService
    from pointsman.service.people import PersonService
    from pointsman.service.runtime import Mode

# Both are a `PersonApi`. Testing `remote` tells them apart, for a type checker too.
Service: TypeAlias = "PersonService | RemoteService"


@dataclass(frozen=True)
class Session:
    """What the shared options say: where the command acts, as whom, and how it reports."""

    config: Path | None = None
    tenant: str | None = None
    server: str | None = None
    as_name: str | None = None
    reason: str = ""
    yes: bool = False
    as_json: bool = False

    @asynccontextmanager
    async def service(self, mode: "Mode" = "reports") -> AsyncIterator[Service]:
        """The server's with --server, and else the store's."""
        if self.server:
            from pointsman.cli.remote import remote_service
            from pointsman.service.runtime import chosen_tenant

            async with remote_service(self.server, chosen_tenant(), self.as_name) as remote:
                yield remote
        else:
            async with self.local(mode) as service:
                yield service

    @asynccontextmanager
    async def local(self, mode: "Mode" = "reports") -> AsyncIterator["PersonService"]:
        """For what only the operator can do. Raises BadInput with --server."""
        from pointsman.config.load import load_config
        from pointsman.service.people import PersonService
        from pointsman.service.runtime import Runtime

        if self.server:
            raise BadInput(
                "This needs the store itself. Run it where the configuration is, without --server."
            )
        async with Runtime.open(load_config(self.config), mode) as runtime:
            yield PersonService(runtime)

    def aimed(self, command: str) -> str:
        """A next command that acts where this one did, so that it can be pasted."""
        given = {"--config": self.config, "--tenant": self.tenant, "--server": self.server}
        return command + "".join(f" {name} {quoted(value)}" for name, value in given.items() if value)

    def next_commands(self, view: PendingView | HaltMade) -> list[str]:
        return [self.aimed(command) for command in view["next"]]

    def report(self, value: Any, lines: Iterable[str]) -> None:
        if self.as_json:
            write_json(value)
        else:
            say(lines)

    def confirm(self, lines: Iterable[str], question: str) -> None:
        if not (self.yes and self.as_json):
            say(lines, err=self.as_json)
        if self.yes:
            return
        if not at_terminal():
            raise BadInput("There is no terminal to ask in, so nothing was signed. A person must run this.")
        if not click.confirm(question, err=self.as_json):
            raise Refused("Nothing was signed.")

    def refuse_both_formats(self, as_csv: bool) -> None:
        if self.as_json and as_csv:
            raise BadInput("Give --json or --csv, not both.")
