"""`reconcile`, against a bank that keeps its books in a file."""

import json

import pytest

from pointsman import Gateway
from pointsman.config.load import load_config
from pointsman.service.journal import events_from
from pointsman.service.tenants import Tenants
from tests.support.vendors import stripe_upstream
from tests.support.world import until

BANK = """
import json, pathlib, time

BOOKS = pathlib.Path(__file__).with_name("books.json")

def refund(order: str, amount: int, reference: str = ""):
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    row = {"order": order, "amount": amount, "reference": reference, "at": at, "status": "paid"}
    BOOKS.write_text(json.dumps([*json.loads(BOOKS.read_text()), row]))
    return row

def list_refunds(start: str, end: str):
    return {"refunds": [row for row in json.loads(BOOKS.read_text()) if start <= row["at"] < end]}
"""
POLICY = """
default: allow
upstreams:
  bank: {python: bank.py}
tools:
  list_refunds: {effect: read}
  refund:
    once_per: args.order
    key_arg: reference
    failed_when: result.status == "failed"
    statement:
      tool: list_refunds
      args: {start: since, end: until}
      rows: result.refunds
      key: row.reference
      agrees: row.amount == args.amount
"""
LISTS = ("unrecorded", "missing", "different")


class Bank:
    def __init__(self, cli):
        self._cli, self.file = cli, cli.config.with_name("books.json")

    async def open(self, policy=POLICY):
        self._cli.config.with_name("bank.py").write_text(BANK)
        self.write([])
        self._cli.write(policy)
        await self._cli("init", "--as", "olga")

    @property
    def rows(self):
        return json.loads(self.file.read_text())

    def write(self, rows):
        self.file.write_text(json.dumps(rows))

    async def refund(self, *orders):
        async with Gateway.open(self._cli.config) as gateway:
            return [await gateway.call("refund", {"order": order, "amount": 10}) for order in orders]


@pytest.fixture
def bank(cli):
    return Bank(cli)


async def test_books_that_agree_and_each_way_in_which_they_do_not(cli, bank):
    await bank.open()
    gone, altered, twice, failed, _ = await bank.refund(*"ABCDE")
    clean = await cli.data("reconcile")
    assert ([clean[name] for name in LISTS], clean["agreed"]) == ([[], [], []], 5)
    _, b, c, d, e = bank.rows
    stray = {"order": "Z", "amount": 7, "at": e["at"], "password": "hunter2"}
    bank.write([b | {"amount": 99}, c, c, d | {"status": "failed"}, e, stray])
    found = await cli.data("reconcile", status=1)
    assert [each["row"]["order"] for each in found["unrecorded"]] == ["Z"] and "hunter2" not in str(found)
    assert [each["id"] for each in found["missing"]] == [gone.id]
    assert [each["id"] for each in found["different"]] == [altered.id, twice.id, failed.id]
    assert found["agreed"] == 1
    assert "1 agreed, 1 unrecorded, 1 missing, 3 different" in await cli("log")
    assert "The upstream has it 2 times." in await cli("reconcile", status=1)
    await cli("verify")


@pytest.mark.parametrize(("reconciles", "state", "paid"), [(True, "held", 2), (False, "succeeded", 3)])
async def test_a_business_key_that_a_restore_forgot_counts_again(cli, bank, reconciles, state, paid):
    await bank.open()
    await bank.refund("A")
    await cli("store", "backup", backup := str(cli.config.with_name("backup.db")))
    await bank.refund("B")
    cli.write(f"store: restored.db\n{POLICY}")
    await cli("store", "restore", backup)
    if reconciles:
        found = await cli.data("reconcile", status=1)
        assert ([each["row"]["order"] for each in found["unrecorded"]], found["booked"]) == (["B"], 1)
    await cli("resume", "--yes")
    [again] = await bank.refund(" b" if reconciles else "B")
    assert (again.state, len(bank.rows)) == (state, paid)
    assert (await bank.refund("C"))[0].state == "succeeded"


async def test_a_row_from_a_clock_that_is_behind_is_not_missing(cli, bank):
    await bank.open()
    await bank.refund("A")
    [row] = bank.rows
    minute = int(row["at"][14:16])
    bank.write([row | {"at": f"{row['at'][:14]}{(minute + 30) % 60:02}:00Z"}])
    assert (await cli.data("reconcile"))["agreed"] == 1


async def test_what_is_erased_is_matched_by_its_key(cli, bank):
    await bank.open()
    [action] = await bank.refund("A")
    await cli("erase", action.id, "--yes")
    assert (await cli.data("reconcile"))["unchecked"] == [action.id]


async def test_a_statement_that_cannot_be_read_is_no_agreement(cli, bank):
    await bank.open()
    await bank.refund("A")
    bank.file.write_text("?")
    found = await cli.data("reconcile", status=1)
    assert (found["missing"], [each["tool"] for each in found["unread"]]) == ([], ["refund"])


async def test_with_no_statement_nothing_is_called_reconciled(cli, bank):
    await bank.open(POLICY.partition("    statement:")[0])
    await cli("reconcile", status=2)


async def test_a_loop_variable_may_still_be_called_row(cli, bank):
    await bank.open(POLICY + "rules: [{tool: refund, when: '[args].all(row, row.amount > 5)', then: deny}]")
    assert (await bank.refund("A"))[0].state == "denied"


async def test_a_server_compares_on_schedule_and_tells_of_each_finding_once(cli, bank):
    await bank.open(POLICY + "reconcile: {every: 1s}")
    await bank.refund("A")
    bank.write([])
    async with Tenants.open(load_config(cli.config)) as tenants:

        def compared(tx):
            return sum('"type":"reconciled"' in text for _, text, _ in tx.entries(0, tx.size)) >= 2

        await until(lambda: tenants.default.store.read(compared))
        events, _ = await tenants.default.store.read(lambda tx: events_from(tx, 0))
    assert [each["state"] for each in events if each["event"] == "unknown"] == ["unreconciled"]


async def test_stripe_brings_its_own_statement(cli, stripe):
    cli.write(
        f"default: allow\n{stripe_upstream(stripe)}\ntools: {{create_refund: {{once_per: args.charge}}}}"
    )
    await cli("init", "--as", "olga")
    ours, theirs = ({"charge": stripe.charge(1000), "amount": 300} for _ in range(2))
    async with Gateway.open(cli.config) as gateway:
        action = await gateway.call("create_refund", ours)
        assert (await cli.data("reconcile"))["agreed"] == 1
        stripe.refunds[0]["status"] = "failed"
        stripe.refund({"charge": theirs["charge"], "amount": "300"})
        found = await cli.data("reconcile", status=1)
        assert [each["id"] for each in found["different"]] == [action.id]
        assert [each["row"]["id"] for each in found["unrecorded"]] == ["re_2"]
        assert (await gateway.call("create_refund", theirs)).state == "held"
