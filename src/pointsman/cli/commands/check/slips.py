"""The warnings and refusals that `check` and `apply` share."""

from collections.abc import Collection, Iterator

from pointsman.cli.output import View
from pointsman.config.load import Config
from pointsman.config.scalars import cut_short, misread_value
from pointsman.core.policy import Policy
from pointsman.core.reviews import Person
from pointsman.core.tools import ToolName
from pointsman.desk import Desk
from pointsman.engine.trials.known import Schemas, recent_actions
from pointsman.engine.trials.lint import Finding, findings
from pointsman.identity.home import Home
from pointsman.identity.keys import is_locked

_IN_TESTS = {f"tests.*.{key}": misread_value for key in ("args", "context", "watch")}


def as_read_here(desk: Desk, policy: Policy) -> Policy:
    """With the names that tools had before, under which its rules still reach them."""
    return policy if desk.remote else Policy(policy.document, desk.site.store.governance.names)


async def found_in(desk: Desk, config: Config | None, policy: Policy, tools: Schemas) -> list[Finding]:
    """`config` is the file that holds the policy, if one does."""
    governance = await desk.governance()
    people = [
        Person(name, tuple(p["roles"]), tuple(p["keys"]), 0) for name, p in governance["people"].items()
    ]
    found = findings(
        as_read_here(desk, policy), tools, people, await _called(desk), config.spec if config else None
    )
    if config:
        found += [Finding(each.path, each.problem, fatal=True) for each in config.file.misread(_IN_TESTS)]
        found += [
            Finding(each.path, each.problem) for each in config.file.misread({"rules.*.reason": cut_short})
        ]
    return found + [Finding((), words) for words in _of_this_place(governance, people)]


async def _called(desk: Desk) -> set[ToolName]:
    actions = [] if desk.remote else await desk.site.store.read(recent_actions)
    return {action.call.tool for action in actions}


def refuse(config: Config, found: list[Finding], misspelt_too: bool = False) -> None:
    with config.file.located():
        for each in found:
            if each.fatal or (misspelt_too and each.misspelt):
                raise each.mistake


def warnings(config: Config | None, found: list[Finding]) -> list[str]:
    return [
        f"Line {config.file.line(each.path)}: {each.problem}" if config and each.path else str(each.mistake)
        for each in found
    ]


def _of_this_place(governance: View, people: Collection[Person]) -> Iterator[str]:
    if changed := [name for offered in governance["offered"].values() for name in offered]:
        yield f"New or changed, and so refused until `pointsman tools accept`: {', '.join(changed)}."
    if open_keys := [p.name for p in people if (path := Home().private_key(p.keys)) and not is_locked(path)]:
        risk = "a determined agent with a shell in this account could sign with it"
        yield f"The key of {', '.join(open_keys)} has no passphrase: {risk}. Run `pointsman people protect`."
