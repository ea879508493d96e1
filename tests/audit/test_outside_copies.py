"""What is kept beside the store, and outside it."""

import pytest

from pointsman.audit.keyring import Memory
from pointsman.rules.errors import BadInput


def test_tenants_that_differ_only_in_case_remember_checkpoints_apart_on_any_disk(tmp_path):
    names = {Memory(tmp_path, "store.db", tenant).path.name.lower() for tenant in ("Acme", "acme")}
    assert len(names) == 2


@pytest.mark.parametrize("store_location", ["sqlite"], indirect=True)
async def test_a_witness_from_the_environment_is_checked_and_not_quoted(world, monkeypatch):
    monkeypatch.setenv("WITNESS", "hunter2@witness")
    with pytest.raises(BadInput, match=r"line \d+: ledger.witnesses\[0\].url: expected a URL") as refusal:
        await world.open('ledger: {witnesses: [{url: "${WITNESS}", key: k}]}')
        await world.start()
    assert "hunter2" not in str(refusal.value)
