"""`check --offline`, as CI runs it."""

import pytest

from pointsman.config.load import load_config
from pointsman.rules.errors import BadInput
from pointsman.service.checking import check_offline

FILE = """
store: ${NO_SUCH_DATABASE}
upstreams:
  shop: {command: [no-such-program], env: {KEY: "${NO_SUCH_KEY}"}}
  files: {command: [no-such-program], pack: filesystem}
tools:
  get_order: {effect: read}
  refund: {facts: {order: {tool: get_order, args: {order_id: args.order_id}}}}
rules:
  - {tool: shop/refund, when: args.amount > facts.order.total, then: deny}
  - tool: deploy
    when: now.getDayOfWeek("Europe/Berlin") == 5 && now.getHours("Europe/Berlin") >= 16
    then: deny
  - {tool: deploy, when: '"oncall" in user.roles', then: allow}
  - {tool: invite, when: 'args.users.exists(user, user.admin) || args.at.all(now, now > 1)', then: steep}
tests:
  - {tool: refund, args: {amount: 11}, facts: {order: {total: 10}}, expect: deny}
  - {tool: refund, args: {amount: 10}, facts: {order: {total: 10}}, expect: gentle}
  - {tool: deploy, now: 2027-01-08T15:00:00Z, expect: deny}
  - {tool: deploy, now: 2027-01-08T14:59:00Z, user: ann, expect: gentle}
  - {tool: deploy, now: 2027-01-08T14:59:00Z, user: {name: ann, roles: [oncall]}, expect: allow}
  - {tool: invite, args: {users: [{admin: false}], at: [2]}, expect: steep}
  - {tool: read_text_file, args: {path: a}, expect: allow}
  - {tool: write_file, args: {path: a, content: b}, expect: allow}
"""


def test_tests_run_with_no_store_credentials_or_upstreams(tmp_path):
    (path := tmp_path / "pointsman.yaml").write_text(FILE)
    report = check_offline(load_config(path))
    assert [each["passed"] for each in report.tests] == [True] * 7 + [False]
    assert report.warnings == []
    assert not (tmp_path / ".pointsman").exists()
    path.write_text(FILE.replace("15:00:00Z", "15:00:00"))
    with pytest.raises(BadInput, match="with its zone"):
        check_offline(load_config(path))
