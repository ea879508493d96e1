from unittest.mock import patch

import pytest

from pointsman.rules.versions import NewerVersion
from pointsman.verify import proofs
from tests.verify.forger import failed, unestablished
from tests.verify.forgeries import FORGERIES
from tests.verify.forgeries.versions import LATER, with_a_later_entry


@pytest.fixture(autouse=True)
def own_home():
    """No test here has files, and a folder for each would take longer than the test."""


@pytest.mark.parametrize("name", FORGERIES)
def test_each_forgery_fails_exactly_its_checks_and_its_honest_twin_none(name):
    forgery = FORGERIES[name]
    given = forgery.given()
    report = given.check()
    assert failed(report) == set(forgery.fails), report.failures()
    assert report.ok == (not forgery.fails)
    outside = {"history": given.outside, "witnesses": given.trust.witnesses, "outcomes": given.trust.auditors}
    if (doubts := forgery.doubts()) is None:
        assert {"signed", "plans"} - failed(report) <= unestablished(report)
    else:
        assert unestablished(report) == (
            doubts | {name for name, has in outside.items() if not has}
        ) - failed(report)


@pytest.mark.parametrize("name", list(FORGERIES)[::9])
def test_a_replay_that_spills_to_a_file_finds_the_same(name):
    given = FORGERIES[name].given()
    with patch.object(proofs, "_SPILL_AFTER_BYTES", 1500):
        spilled = given.check()
    assert spilled == given.check()


@pytest.mark.parametrize("entry", LATER)
def test_an_entry_of_a_later_release_asks_for_an_upgrade(entry):
    with pytest.raises(NewerVersion, match="Upgrade"):
        with_a_later_entry(entry).check()
