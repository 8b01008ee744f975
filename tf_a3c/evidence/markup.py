"""HTML and inline SVG. All that is not already `Html` is escaped, so a user's text stays text."""

import html
from collections.abc import Iterable, Sequence

import numpy as np

Range = tuple[float, float]
_BINS = 300
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: 1080px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em } h2 { font-size: 1.2em; margin: 1.8em 0 .3em; break-after: avoid } p { margin: .4em 0 }
h1, p, li, td:first-child, .facts td { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
tr { break-inside: avoid } th { color: #566; font-weight: 500 }
td, th { padding: 3px 8px; border-bottom: 1px solid #e3e6ea; text-align: right }
td:first-child, th:first-child { text-align: left; width: 17% } .facts td { text-align: left }
td:has(svg) { width: 40% } .scores td + td { white-space: nowrap }
.traces td { border: 0; padding: 7px 8px } .traces th { text-align: center } .traces td svg { background: #f3f5f8 }
.traces td:has(svg) { width: 38% } .scale { display: grid; height: 56px; align-content: space-between; font-size: 11px }
.means { width: 50%; margin-top: 1em } .means td:first-child { width: 60% }
svg { display: block; width: 100%; overflow: visible } text { font-size: 11px; fill: #566 }
.policy { color: #1f5fbf } .baseline { color: #c25e00 } circle { fill: currentColor; opacity: .35 }
rect { fill: currentColor } polyline { fill: none; stroke: currentColor; vector-effect: non-scaling-stroke }
"""
_CLASSES = ("policy", "baseline")


class Html(str):
    """Markup that `tag` has made."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """A keyword loses the underscore that ends it, as in `class_`."""
    listed = "".join(f' {key.rstrip("_")}="{_escaped(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>{''.join(it if isinstance(it, Html) else _escaped(it) for it in children)}</{name}>")


def page(title: str, *body: Html) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" '
        f'content="{policy}">{tag("title", title)}<style>{_STYLE}</style>\n' + "\n".join([tag("h1", title), *body])
    )


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines, class_=kind)


def axis(left: str, right: str) -> Html:
    ends = tag("text", left, y=11), tag("text", right, x="100%", y=11, style="text-anchor: end")
    return tag("svg", *ends, height=14)


def strip(values: Sequence[float], interval: Sequence[float] | None, ends: Range, kind: str) -> Html:
    """A dot for each episode, over a bar for the interval of their mean, which is marked."""
    dots = [tag("circle", cx=f"{x:.1f}%", cy=4 + n * 7 % 13, r=2.5) for n, x in enumerate(_percent(values, ends))]
    mean = np.mean(values, dtype=float)
    low, high, middle = _percent([*(interval or (mean, mean)), mean], ends)
    marks = [tag("rect", x=f"{low:.1f}%", width=f"{high - low:.1f}%", y=22, height=3)]
    marks.append(tag("rect", x=f"{middle:.1f}%", width=2, y=19, height=9))
    return tag("svg", *dots, *marks, height=28, class_=kind)


def bar(share: float) -> Html:
    return tag("svg", tag("rect", width=f"{share:.1%}", height=12), height=12, class_="policy")


def lines(signals: Sequence[np.ndarray], steps: int, ends: Range) -> Html:
    """The policy's over the baseline's. A long one is drawn by the extremes of its stretches, so no spike is lost."""
    drawn = []
    for signal, kind in zip(signals, _CLASSES):
        heights, edges = 100 - _percent(signal, ends), np.unique(np.linspace(0, len(signal), _BINS + 1, dtype=int))
        lows, highs = (extreme.reduceat(heights, edges[:-1]) for extreme in (np.minimum, np.maximum))
        points = " ".join(f"{a},{low:.1f} {b},{high:.1f}" for a, b, low, high in zip(edges, edges[1:], lows, highs))
        drawn.append(tag("polyline", points=points, class_=kind))
    return tag("svg", *reversed(drawn), viewBox=f"0 0 {steps} 100", preserveAspectRatio="none", height=56)


def _percent(values: Sequence[float] | np.ndarray, ends: Range) -> np.ndarray:
    low, high = ends
    return 100 * (np.asarray(values, float) - low) / (high - low) if low < high else np.full(len(values), 50.0)


def _escaped(value: object) -> str:
    """Characters that would hide or reorder others are spelled out."""
    return html.escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)))
