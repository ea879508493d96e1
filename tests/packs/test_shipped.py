from pathlib import Path

import pytest

from pointsman.config.packs import load_pack, shipped_names
from pointsman.rules.validation import check_pack
from pointsman.service.packs import run_tests


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_pack_is_valid_and_passes_its_own_tests(name):
    loaded = load_pack(name, Path())
    check_pack((), loaded.pack)
    assert (loaded.pack.name, bool(loaded.tests), run_tests(loaded)) == (name, True, [])


@pytest.mark.parametrize(
    ("test", "failure"),
    [
        ("{tool: sned}", "no such tool"),
        ("{tool: send, args: {to: a}}", "expected a read, but it is steep"),
        ("{tool: send, args: {dry: true}, expect: steep}", "expected steep, but it is a read"),
        ("{tool: send, args: {to: a}, expect: steep, summary: Send to b}", "but it is `Send to a`"),
        ("{tool: send, args: {to: a}, expect: steep, writes: [outbox]}", "to name `outbox`"),
        ("{tool: send, expect: steep}", "could not be evaluated"),
    ],
)
def test_a_failing_test_of_a_users_pack_says_what_it_found(tmp_path, test, failure):
    (tmp_path / "mail.yaml").write_text(
        f"""
name: mail
tools:
  send: {{read_when: has(args.dry), summary: '"Send to " + args.to'}}
rules: [{{then: steep}}]
tests: [{test}]
"""
    )
    first = run_tests(load_pack("mail.yaml", tmp_path))[0]
    assert first.startswith("Test 1 of the mail pack") and failure in first
