"""Compares what a page shows with what was printed.

`…` stands for any text in a line, or alone for any lines. Spacing, times and digests may differ. An ID, a
marker or a token in the page stands for the real one that was first printed in its place.
"""

import re

NAMED = r"\b[act]\d+-[a-z0-9]{4}\b|\bK\d+\b|\bpma_[\w-]+"
VARYING = (
    r"\d{4}-\d\d-\d\dT[\d:.]+Z"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b[0-9a-f]{12,}\b"
    r"|\b(?:\d+[hms] ?)+ left\b"
)


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


class Transcript:
    def __init__(self, real=()):
        self._real = dict(real)

    def as_typed(self, text):
        """The page's text, with the real names in it."""
        return re.sub(rf"{NAMED}|\b\d+\b", lambda name: self._real.get(name[0], name[0]), text)

    def matches(self, shown, printed):
        unknown = []

        def pattern(part):
            word = part[0]
            if word == "…":
                return ".*"
            if re.fullmatch(VARYING, word):
                return f"(?:{VARYING})"
            if word in self._real or not re.fullmatch(NAMED, word):
                return re.escape(self._real.get(word, word))
            if word in unknown:
                return f"(?P=name{unknown.index(word)})"
            unknown.append(word)
            return f"(?P<name{len(unknown) - 1}>{NAMED})"

        whole = "".join(
            r"(?:.*\n)*?" if line == "…" else re.sub(rf"{NAMED}|{VARYING}|\w+|.", pattern, line) + r"\n"
            for line in _lines(shown)
        )
        match = re.fullmatch(whole, "".join(f"{line}\n" for line in _lines(printed)))
        if match:
            self._real |= zip(unknown, match.groups(), strict=True)
        return bool(match)
