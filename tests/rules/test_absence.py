"""When a contract may conclude that something is not there."""

from unittest.mock import AsyncMock, patch

import pytest

from pointsman.engine import reading
from pointsman.rules.doubt import finding_of
from pointsman.rules.errors import BadInput
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.spec import Contract, Lookup, PolicySpec, Watch
from pointsman.rules.tools import Reply
from pointsman.rules.validation import check_policy, convert
from tests.rules.makers import REFUND

NOT_FOUND = "error.contains('not found')"


def finding(result, absent):
    lookup = Lookup(tool="find", found="result.ours", absent=absent)
    return finding_of(result, lookup, Contract(lookup=lookup), Variables({}))[0]


def test_a_lookup_with_absent_has_a_third_answer():
    unchanged = "!result.changed"
    assert finding({"ours": True, "changed": True}, unchanged) == "found"
    assert finding({"ours": False, "changed": False}, unchanged) == "absent"
    assert finding({"ours": False, "changed": True}, None) == "absent"
    for result in ({"ours": False, "changed": True}, {"ours": False}):
        with pytest.raises(ExpressionError):
            finding(result, unchanged)


async def watched(error, absent_when):
    refused = reading.ReadRefused("get", Reply("error", error=error))
    with patch.object(reading, "use", AsyncMock(side_effect=refused)):
        return await reading._watched(None, Watch(tool="get", absent_when=absent_when), Variables({}), REFUND)


async def test_only_the_error_that_absent_when_names_makes_the_watched_value_null():
    assert await watched("404 not found", NOT_FOUND) is None
    for error, absent_when in (("500", NOT_FOUND), ("404 not found", None), ("404 not found", "args.gone")):
        with pytest.raises(ExpressionError):
            await watched(error, absent_when)


@pytest.mark.parametrize(
    "contract",
    [
        {"watch": {"tool": "get", "absent_when": "size(error)"}},
        {"watch": {"tool": "get", "absent_when": "watch == null"}},
        {"lookup": {"tool": "find", "found": "result.ours", "absent": "size(result)"}},
    ],
)
def test_a_condition_of_absence_is_checked_when_it_is_loaded(contract):
    with pytest.raises(BadInput, match="absent"):
        check_policy(convert({"tools": {"put": contract}}, PolicySpec))
