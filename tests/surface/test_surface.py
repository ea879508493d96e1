"""What is public keeps working: the code must offer exactly what surface.txt records."""

import pytest

from tests.surface.commands import leaves
from tests.surface.listing import RECORD, RECORDED, surface
from tests.surface.shapes import schema_lines

# These serve, or speak a protocol of their own, so they have no report to write as JSON.
NO_REPORT = {"demo", "review", "proxy", "hook", "serve", "signer", "admission", "witness"}


def complaint(recorded, offered):
    if gone := sorted(recorded - offered):
        words = (
            "This breaks the promise to users that what is public keeps working. Put these back as they were:"
        )
        return "\n  ".join([words, *gone])
    if new := sorted(offered - recorded):
        words = (
            f"These are new, and must then work for ever. Make them private, or record them with `{RECORD}`:"
        )
        return "\n  ".join([words, *new])
    return None


def test_the_public_surface_is_the_recorded_one():
    if words := complaint(set(RECORDED.read_text("utf-8").splitlines()), surface()):
        pytest.fail(words, pytrace=False)


def test_an_optional_field_is_an_addition_and_any_other_change_breaks_the_promise():
    def lines(required=(), **fields):
        return set(schema_lines("plan", {"type": "object", "properties": fields, "required": required}))

    text, before = {"type": "string"}, lines(title={"type": "string"})
    assert RECORD in complaint(before, lines(title=text, note=text))
    for after in (
        lines(),
        lines(name=text),
        lines(title={"type": "integer"}),
        lines(["title"], title=text),
        lines(["note"], title=text, note=text),
    ):
        assert "breaks the promise" in complaint(before, after)


def test_commands_share_their_options_and_say_what_each_is_for():
    for name, command in leaves():
        options = {each.opts[0]: each for each in command.params if each.param_type_name == "option"}
        assert ("--json" in options) == (name not in NO_REPORT), name
        assert "--reason" not in options or {"--as", "--yes"} <= options.keys(), name
        assert all(o.hidden or (o.help and (o.is_flag or o.metavar)) for o in options.values()), name
        assert len(command.short_help) <= 68, name
