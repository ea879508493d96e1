"""What is unsafe in production, for `check --production` and `serve --production`."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from pointsman.audit import rollback
from pointsman.audit.keyring import outside_signer
from pointsman.cli.output import REFUSED, say
from pointsman.cli.session import Session
from pointsman.config.load import Config
from pointsman.ledger.note import VerifierKey
from pointsman.rules.errors import PointsmanError, Refused
from pointsman.rules.governance import Activate
from pointsman.service.runtime import Runtime, open_database, store_file
from pointsman.store import schema


class Hazard(NamedTuple):
    code: str
    words: str


def _in_the_file(config: Config) -> Iterator[Hazard]:
    spec = config.spec
    for use in ("log", "passport"):
        if getattr(spec.keys, use) is None:
            yield Hazard("file_key", f"The {use} key is a file that this process reads. Set `keys.{use}`.")
    if not spec.ledger.publishes:
        words = "No checkpoint leaves the store, so a rollback would not show."
        yield Hazard("no_outside_checkpoint", f"{words} Set `folder`, `s3` or `witnesses` under `ledger:`.")
    if not config.public_url.startswith("https://"):
        words = "Tokens would travel in clear. Set `public_url` to https://, with `tls:` or a proxy for it."
        yield Hazard("no_tls", words)
    if spec.mode == "observe":
        yield Hazard("observing", "`mode: observe` lets through what the policy would stop. Remove it.")
    if not any("unknown" in target.on for target in spec.notify):
        yield Hazard("nobody_told", "Nobody is told of an unknown outcome. Add a target under `notify:`.")


async def _in_the_store(config: Config) -> AsyncIterator[Hazard]:
    if (path := store_file(config)) and not path.exists():
        return
    database = open_database(config)
    try:
        tenants = await schema.tenants_of(database)
        for code, words in await database.hazards() if hasattr(database, "hazards") else ():
            yield Hazard(code, words)
    finally:
        await database.close()
    signer = outside_signer(config, "log")
    for tenant in tenants:
        async with Runtime.open(config, "inspects", tenant) as runtime:
            governance = runtime.store.governance
            if signer and signer.public != VerifierKey.parse(governance.log_key).public:
                words = f"`keys.log` is not the key of {tenant}'s ledger. Run `pointsman rotate-key`."
                yield Hazard("other_key", words)
            applies_itself = governance.needs_no_review(Activate(policy={}))
            if config.policy.digest not in governance.policies and not applies_itself:
                yield Hazard("not_applied", f"{tenant}'s writes would be denied. Run `pointsman apply`.")
            sightings, failures = await rollback.look_outside(config, runtime.store)
            if failures and not sightings:
                yield Hazard("outside_unread", f"A rollback of {tenant} would not show. {failures[0]}")


async def _of_signers(config: Config) -> AsyncIterator[Hazard]:
    for signer in filter(None, (outside_signer(config, use) for use in ("log", "passport"))):
        try:
            await asyncio.to_thread(signer.sign, b"pointsman check")
        except PointsmanError as error:
            yield Hazard(error.code, str(error))


async def _found(config: Config) -> list[Hazard]:
    return [*_in_the_file(config), *[hazard async for hazard in _in_the_store(config)]]


def _lines(hazards: list[Hazard]) -> list[str]:
    return ["Unsafe in production:", *(f"  {hazard.words}" for hazard in hazards)]


async def check_production(session: Session, config: Config) -> int:
    hazards = await _found(config) + [hazard async for hazard in _of_signers(config)]
    told = {"ok": not hazards, "unsafe": [{"code": code, "message": words} for code, words in hazards]}
    session.report(told, _lines(hazards) if hazards else ["Nothing unsafe for production was found."])
    return REFUSED if hazards else 0


async def refuse_hazards(config: Config) -> None:
    """Signers are not tried: a replica must be able to start while one is away."""
    if hazards := await _found(config):
        say(_lines(hazards), err=True)
        raise Refused("It was not started. Mend these, or leave out --production.")
