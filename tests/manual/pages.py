"""The manual's pages and their fenced blocks."""

import re
from dataclasses import dataclass

from tests.support.outside import ROOT

PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md"))
)
FENCED = re.compile(r"^ *```(\w*) ?([^\n]*)\n(.*?)^ *```", re.M | re.S)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    label: str  # what follows the language, or else a comment on the first line
    text: str

    @property
    def first_line(self):
        return self.text.partition("\n")[0]

    @property
    def file_name(self):
        return self.label if re.fullmatch(r"[\w-]+\.\w+", self.label) else None

    @property
    def commands(self):
        """Each command of a `console` or `sh` block, with the output that the page shows for it, or None."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)
        return [(line, None) for line in text.splitlines() if line] if self.language == "sh" else []


def read(page):
    return (ROOT / page).read_text("utf-8")


def prose(page):
    return FENCED.sub("", read(page))


def blocks(page):
    source = read(page)
    for match in FENCED.finditer(source):
        language, label, text = match.groups()
        line, comment = source.count("\n", 0, match.start()) + 1, re.match(r"# (.*)", text)
        yield Block(f"{page}:{line}", language, label or (comment[1] if comment else ""), text)
