"""A diff is true of any two texts."""

from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from pointsman.rules import diffs
from pointsman.rules.diffs import NO_FINAL_NEWLINE, unified

TEXTS = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", "a", "\r", "\x0b", "@@\n", *(f"{n}\n" for n in range(9))])
)


def applied(old, lines):
    source, result, at = [line + "\n" for line in old.split("\n")], [], 0
    source[-1] = source[-1][:-1]
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        text = line[1:] + "\n" * (following != NO_FINAL_NEWLINE)
        if line[0] == "@":
            start, count = map(int, line.split()[1][1:].split(","))
            result += source[at : (at := start - bool(count))]
        if line[0] in " -":
            assert source[at] == text
            at += 1
        if line[0] in " +":
            result.append(text)
    return "".join(result + source[at:])


@given(TEXTS.map("".join), TEXTS.map("".join))
def test_applying_a_diff_gives_the_new_text(old, new):
    for most_pairs in (0, 4, 90_000):  # so that short texts are also split at their unique lines
        with patch.object(diffs, "_MOST_PAIRS", most_pairs):
            assert applied(old, list(unified(old, new))) == new


def test_changes_far_apart_in_a_long_text_are_shown_alone():
    old = "".join(f"line {n}\n\n" for n in range(20_000))
    new = old.replace("line 7\n", "seven\n").replace("line 19990\n", "")
    assert [line for line in unified(old, new) if line[0] in "+-"] == ["-line 7", "+seven", "-line 19990"]


def test_texts_that_are_hard_to_compare_still_give_a_true_diff():
    for old, new in [
        ("a\nb\n" * 9000, "b\nb\na\n" * 6000),
        tuple("".join(f"{n}\n{side}{n}\n" for n in range(9000)) for side in "xy"),
    ]:
        assert applied(old, list(unified(old, new))) == new
