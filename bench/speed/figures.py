"""What a section reports, and how it is printed."""

from dataclasses import dataclass


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    """`must` and `aim` are upper limits, or lower ones with `at_least`."""

    what: str
    value: float
    unit: str
    must: float | None = None
    aim: float | None = None
    at_least: bool = False

    def _verdict(self, word, limit):
        met = self.value >= limit if self.at_least else self.value <= limit
        return f"{word} {'≥' if self.at_least else '≤'} {limit:g}: {'met' if met else 'MISSED'}"

    def __str__(self):
        limits = {"must": self.must, "aim": self.aim}
        verdicts = "; ".join(
            self._verdict(word, limit) for word, limit in limits.items() if limit is not None
        )
        return f"{self.what}: {number(self.value)} {self.unit}" + (f"  [{verdicts}]" if verdicts else "")


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    note: str = ""
    detail: str = ""  # printed, but not drawn

    def row(self, unit):
        remarks = "; ".join(filter(None, [self.note, self.detail]))
        return f"  {self.name:<24}{number(self.value):>8} {unit}" + (f"  ({remarks})" if remarks else "")


@dataclass(frozen=True)
class Comparison:
    title: str
    unit: str
    bars: list[Bar]

    def __str__(self):
        return "\n".join([self.title, *(bar.row(self.unit) for bar in self.bars)])
