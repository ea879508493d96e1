"""What each tool is guaranteed, and what that promise assumes."""

import json
from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict, get_args

from msgspec.structs import replace

from pointsman.config.load import Config
from pointsman.rules.policy import Policy, strictest
from pointsman.rules.spec import CALL_SEVERAL, READ_KEPT, RESTORE_KEPT, STRICTNESS, Contract, Rule, Ruling
from pointsman.rules.text import millis
from pointsman.rules.tools import ELSEWHERE, ToolName

Fate = Literal["read", "allow", "held", "rules", "deny", "call"]  # the last: by its pack's conditions


class Promise(TypedDict):
    """The keys that may be absent are a write's."""

    tool: str
    upstream: str
    effect: str
    rulings: list[str]
    pack: str | None  # that recognises it
    may_read: NotRequired[bool]  # a call that only reads is treated as a read
    after_lost_reply: NotRequired[str]
    rests_on: NotRequired[list[str]]
    after_error: NotRequired[str]
    repeats: NotRequired[str]
    undo: NotRequired[str | None]
    budgets: NotRequired[list[str]]


def promise(config: Config, policy: Policy, tool: ToolName) -> Promise:
    """Say how a tool's calls are decided, and what follows a repeat, a lost reply or an error."""
    (contract, _, budgets), pack = policy.about(tool), policy.pack_of(tool)
    about = Promise(
        tool=tool.name,
        upstream=tool.upstream,
        effect=contract.effect,
        rulings=[*_rulings(policy, tool)],
        pack=pack.name if pack else None,
    )
    if contract.keep and not _is_local(config, tool):
        contract = replace(contract, lookup=None if _looks_at_kept(contract) else contract.lookup)
    if contract.effect == "write":
        about["may_read"] = may_read(contract)
        about["after_lost_reply"], about["rests_on"] = after_lost_reply(contract)
        about["after_error"] = _after_error(contract)
        if tool.upstream == ELSEWHERE:
            about["after_lost_reply"], about["after_error"], about["rests_on"] = _unreported(contract)
        about["repeats"] = _repeats(contract)
        about["undo"] = _undo(contract) if can_undo(config, policy, tool) else None
        about["budgets"] = [budget.name for budget in budgets]
    return about


def _rulings(policy: Policy, tool: ToolName) -> list[Ruling]:
    """All that a call can get: from the file's rules, then its pack's, then the default."""
    contract, own, _ = policy.about(tool)
    fallback = Rule(then="allow" if contract.effect == "read" else policy.spec.default)
    packed = policy.pack_rules(tool) if contract.effect == "write" else []
    rulings: list[Ruling] = []
    for rules in ([rule for _, rule in own], packed, [fallback]):
        always = [rule.then for rule in rules if rule.then and rule.when is True]
        least = STRICTNESS[strictest(always or ["allow"])]
        rulings += [rule.then for rule in rules if rule.then and STRICTNESS[rule.then] >= least]
        if always:
            break
    return [*dict.fromkeys(rulings)]


def hook_tools(policy: Policy) -> list[ToolName]:
    """Those that the hook's pack knows."""
    pack = policy.spec.packs.get(ELSEWHERE)
    return [ToolName(name, ELSEWHERE) for name in pack.tools] if pack else []


def may_read(contract: Contract) -> bool:
    return contract.effect == "write" and contract.read_when is not None


def can_undo(config: Config, policy: Policy, tool: ToolName) -> bool:
    """The gateway keeps the previous state only of what is on this machine."""
    contract = policy.contract(tool)
    if contract.undo is None or contract.effect == "read":
        return False
    return contract.undo.tool != RESTORE_KEPT or _is_local(config, tool)


def _is_local(config: Config, tool: ToolName) -> bool:
    upstream = config.spec.upstreams.get(tool.upstream)
    return bool(upstream.command) if upstream else tool.upstream == ELSEWHERE


def _looks_at_kept(contract: Contract) -> bool:
    return contract.lookup is not None and contract.lookup.tool == READ_KEPT


def _undo(contract: Contract) -> str | None:
    """The name of the tool that is called, or of each."""
    if (undo := contract.undo) and undo.tool == CALL_SEVERAL:
        return ", then ".join(json.loads(call["tool"]) for call in undo.args["calls"])
    return undo.tool if undo else None


def after_lost_reply(contract: Contract) -> tuple[str, list[str]]:
    """Say what is done, and what that rests on, following the rows of `rules.doubt.next_step`."""
    if contract.previewed:
        return "looks for its marker; if absent, sends it again", ["nobody deleting the markers"]
    lookup, rests_on = contract.lookup, []
    looks = f"looks it up with {lookup.tool}; if absent, " if lookup else ""
    if _looks_at_kept(contract):
        looks = "compares with the state that it kept; if nothing changed, "
        rests_on.append("nobody else making the same change meanwhile")
    elif lookup:
        rests_on.append("`found` being true only for this action's effect")
    if contract.idempotent:
        then = "sends it again"
        rests_on.append("a second run doing no more than the first")
    elif contract.key_arg and millis(contract.key_lifetime):
        then = "sends it again with the same key"
        rests_on.append(f"the upstream deduplicating on {contract.key_arg} for {contract.key_lifetime}")
    elif lookup and contract.settles_within:
        then = f"waits {contract.settles_within}, looks again, and only then sends it again"
        rests_on.append(
            f"every lost request having landed, and showing in the lookup, within {contract.settles_within}"
        )
    elif lookup:
        then = f"keeps looking, never sends it again, and asks a person after {contract.give_up_after}"
    else:
        then = "never sends it again, and asks a person (unknown_manual)"
    return looks + then, rests_on


def _unreported(contract: Contract) -> tuple[str, str, list[str]]:
    """For a tool that its agent runs: after no report, after an error, and what that assumes."""
    assumes = ["the agent running it once, as it was let through"]
    if _looks_at_kept(contract):
        return "compares with the state that it kept", "no effect if the file is unchanged", assumes
    return "stays handed_over", "failed, but may have taken effect", assumes


def _after_error(contract: Contract) -> str:
    """Follows `rules.doubt`, and the holds on twins."""
    if contract.previewed:
        return "no effect, since the transaction is rolled back"
    unless = "" if contract.failed_when is None else "no effect if `failed_when` holds; otherwise "
    if contract.once_per is not None or contract.key_arg or contract.lookup:
        return f"{unless}in doubt, as after a lost reply"
    retry = "runs" if contract.idempotent or not millis(contract.repeat_window) else "is held for a person"
    return f"{unless}failed, but may have taken effect; an identical retry {retry}"


def _repeats(contract: Contract) -> str:
    if contract.once_per is not None:
        keys = contract.once_per if isinstance(contract.once_per, list) else [contract.once_per]
        return "once per " + " and ".join(map(str, keys))
    if contract.idempotent or not millis(contract.repeat_window):
        return "runs again once the first has finished"
    return f"an identical call within {contract.repeat_window} is a duplicate"


def fates(policy: Policy, tools: Iterable[ToolName]) -> dict[Fate, list[str]]:
    """Sort tools by what becomes of a call to them."""
    names: dict[Fate, list[str]] = {fate: [] for fate in get_args(Fate)}
    for tool in tools:
        names[_fate(policy, tool)].append(tool.name)
    return {fate: each for fate, each in names.items() if each or fate != "call"}


def _fate(policy: Policy, tool: ToolName) -> Fate:
    contract, rules, _ = policy.about(tool)
    if any(rule.then and rule.when is not True for _, rule in rules):
        return "rules"
    if (rulings := set(_rulings(policy, tool))) == {"allow"}:
        return "read" if contract.effect == "read" else "allow"
    return "deny" if rulings == {"deny"} else "call" if rulings & {"allow", "deny"} else "held"
