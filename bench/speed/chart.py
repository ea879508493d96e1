"""Comparisons as bars, in one SVG with a background of its own, so that it reads on any page."""

from html import escape

from bench.speed.figures import number

_WIDTH, _MARGIN, _BARS_LEFT, _LONGEST, _ROW = 720, 20, 170, 410, 24
_STYLE = """
text { font: 14px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title, text.ours { font-weight: 600 } .note { fill: #59636e; font-weight: 400 }
rect { fill: #9ba5b0 } rect.ours { fill: #0969da } rect.page { fill: #fff; stroke: #d1d9e0 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  rect { fill: #59636e } rect.ours { fill: #4493f8 } rect.page { fill: #0d1117; stroke: #3d444d }
}
"""


def _note(words):
    return f' <tspan class="note">({escape(words)})</tspan>' if words else ""


def _row(bar, length, y):
    kind = ' class="ours"' if bar.name == "Pointsman" else ""
    return [
        f'<text{kind} x="{_BARS_LEFT - 10}" y="{y}" text-anchor="end">{escape(bar.name)}</text>',
        f'<rect{kind} x="{_BARS_LEFT}" y="{y - 13}" width="{length:.0f}" height="16" rx="2"/>',
        f'<text{kind} x="{_BARS_LEFT + length + 8:.0f}" y="{y}">{number(bar.value)}{_note(bar.note)}</text>',
    ]


def svg(comparisons):
    parts, y = [], 0
    for each in comparisons:
        y += _ROW + 14
        scale = f"{each.unit}; {'shorter' if each.unit == 'ms' else 'longer'} is better"
        parts.append(f'<text class="title" x="{_MARGIN}" y="{y}">{escape(each.title)}{_note(scale)}</text>')
        greatest = max(bar.value for bar in each.bars)
        for bar in each.bars:
            y += _ROW
            parts += _row(bar, max(2, _LONGEST * bar.value / greatest), y)
    height = y + _ROW
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}">',
        "<title>Pointsman's speed beside its peers</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="6"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
