"""Sets up the Jinja templates, which escape all text, and draws the score curve as SVG.

matplotlib lays out the curve, and the page's style sheet colours it.
"""

import io
import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Protocol
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pawl.core.digests import short
from pawl.core.progress import duration
from pawl.genui import surfaces
from pawl.genui.codec import a2ui_to_outline
from pawl.report.timeline import GenerationPoint
from pawl.report.verdicts import ClauseView
from pawl.report.views import Overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHAPES = {"released": "o", "inconclusive": "D", "refused": "X", "unoffered": "s"}
_DRAWING = threading.Lock()  # matplotlib's settings are global.

_STATUSES = {
    "inconclusive": "inconclusive",
    "fail": "refused",
    "invalid": "refused",
    "pass": "inconclusive",
}


@dataclass(frozen=True)
class _CurveLayout:
    """Sizes the curve. It is drawn for a desk and for a phone, and the style sheet shows one."""

    name: str
    inches: float
    few: int
    """With more points than this, their figures would overlap, and Tab would be slow to pass."""
    ticks: int


_WIDE, _NARROW = _CurveLayout("curve", 14.4, 14, 21), _CurveLayout("narrow", 4.6, 6, 7)


class Links(Protocol):
    """Builds the URLs that a page links to. An empty one means that there is no such page."""

    def verdict(self, name: str) -> str: ...

    def pairs(self, before: str, after: str) -> str: ...


@dataclass(frozen=True)
class IntervalAxis:
    """Places all the intervals of a table on one axis, so that they can be compared by eye."""

    low: float
    high: float

    @classmethod
    def of(cls, lines: Sequence[ClauseView]) -> "IntervalAxis":
        spans = [line.span for line in lines if line.span]
        ends = [end for s in spans for end in (s.low, s.middle, s.high, s.threshold)] or [0]
        room = max(0.01, 0.06 * (max(ends) - min(ends)))
        return cls(min(ends) - room, max(ends) + room)

    def __call__(self, value: float) -> str:
        return f"{(value - self.low) / (self.high - self.low):.1%}"


@cache
def templates(*packages: str) -> Environment:
    """Returns the environment for these packages' templates, and the report's shared ones."""
    loaders = [PackageLoader(package) for package in (*packages, "pawl.report")]
    made = Environment(
        loader=ChoiceLoader(loaders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals["Scale"] = IntervalAxis
    made.filters |= {
        "n": "{:,.0f}".format,
        "share": "{:.1%}".format,
        "points": lambda gain: f"{100 * gain + 0:+.1f}".replace("-0.0", "+0.0").replace("-", "−"),
        "short": short,
        "duration": duration,
        "when": lambda time: f"{datetime.fromisoformat(time):%d %b %Y, %H:%M} UTC",
        "json": lambda value: json.dumps(value, ensure_ascii=False),
        "in_words": surfaces.in_words,
        "outlined": lambda text: surfaces.in_words(a2ui_to_outline(text, "")),
        "prose": prose,
        "cut": lambda text, most: text if len(text) <= most else f"{text[:most]}…",
    }
    return made


def prose(text: str) -> Markup:
    """Escapes one of Pawl's own messages, and sets what is in backticks as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def point_statuses(overview: Overview) -> list[str]:
    """Returns each point's marker: released, inconclusive, refused or unoffered."""
    rated_worse = {entry.pair for entry in overview.audit_log if entry.how == "rolled back"}

    def status(point: GenerationPoint) -> str:
        if point.state in ("live", "replaced"):
            return "released"
        if point.state == "rolled back" or point.pair in rated_worse:
            return "refused"
        return _STATUSES.get(point.outcome or "", "unoffered")

    return list(map(status, overview.points))


@dataclass(frozen=True)
class ChartMarker:
    point: GenerationPoint
    status: str
    """A key of `_SHAPES`."""
    label: str
    href: str


def chart(overview: Overview, links: Links) -> Markup:
    """Returns the score curve as SVG, each point linking to its verdict."""
    markers = []
    for point, status in zip(overview.points, point_statuses(overview), strict=True):
        judged = point.outcome or "not offered"
        fate = judged if point.state in (None, "not released") else point.state
        label = f"g{point.generation}: {fate}"
        if score := point.score:
            label += f", {score.mean:.1%} on {score.n:,} {score.on} tasks"
            label += " (stopped early)" * score.stopped_early
        href = links.verdict(point.verdict) if point.verdict else ""
        markers.append(ChartMarker(point, status, label, href or f"#g{point.generation}"))
    rollbacks = {entry.generation for entry in overview.audit_log if entry.what == "rollback"}
    drawn = partial(_draw_curve, tuple(markers), tuple(sorted(rollbacks)))
    return drawn(_WIDE) + drawn(_NARROW)


@lru_cache(maxsize=4)
def _draw_curve(
    markers: tuple[ChartMarker, ...], rollbacks: tuple[int, ...], layout: _CurveLayout
) -> Markup:
    """Draws the curve. `rollbacks` has the generation after which each rollback came."""
    import matplotlib
    from matplotlib.figure import Figure

    with _DRAWING, matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pawl"}):
        figure = Figure(figsize=(layout.inches, 4.3))
        left, width = 0.64 / layout.inches, 1 - 0.76 / layout.inches
        scores = figure.add_axes((left, 0.27, width, 0.69))
        costs = figure.add_axes((left, 0.075, width, 0.11), sharex=scores)
        _scores(scores, markers, few=len(markers) <= layout.few)
        _costs(costs, [marker.point for marker in markers], layout.ticks)
        for at in rollbacks:
            scores.axvline(at + 0.3, gid=f"rollback {at}", clip_on=False)
        figure.patch.set_visible(False)
        for axes in (scores, costs):
            axes.patch.set_visible(False)
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0, pad=7)
        figure.savefig(drawn := io.BytesIO(), format="svg")
    return _themed(ElementTree.fromstring(drawn.getvalue()), markers, layout)


def _scores(axes: "Axes", markers: Sequence[ChartMarker], *, few: bool) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    line, bounds = [], []
    scored = [(m, m.point.generation, s) for m in markers if (s := m.point.score)]
    alone = [(m.point.generation, s) for m in markers if (s := m.point.harness_only)]
    # Beside the pair's own point, since the two may be one and the same.
    beside = 0.012 * len(markers) * few
    axes.plot([x - beside for x, _ in alone], [s.mean for _, s in alone], gid="alone-line")
    for on in ("sealed", "dev"):
        some = [(x - beside, score) for x, score in alone if score.on == on]
        xs, means = [x for x, _ in some], [s.mean for _, s in some]
        axes.plot(xs, means, "o", ms=6 if few else 3, gid=f"alone {on}", clip_on=False)
        if few:
            axes.vlines(xs, [s.low for _, s in some], [s.high for _, s in some], gid="alone-range")
    for marker, x, score in scored:
        bounds += [score.low, score.high]
        if marker.status == "released":
            line.append((x, score.mean))
        elif line and few:
            axes.plot([line[-1][0], x], [line[-1][1], score.mean], gid="branch")
        if few:
            axes.annotate(
                f"{score.mean:.1%}" + "*" * score.stopped_early,
                (x, score.high),
                (0, 7),
                textcoords="offset points",
                ha="center",
                gid="value",
            )
    axes.plot([x for x, _ in line], [y for _, y in line], gid="line")
    lows, highs = [s.low for _, _, s in scored], [s.high for _, _, s in scored]
    axes.vlines([x for _, x, _ in scored], lows, highs, gid="range")
    for marker, x, score in scored:
        name = f"point {marker.status} {score.on} {x}"
        axes.plot(
            x, score.mean, _SHAPES[marker.status], ms=9 if few else 6, gid=name, clip_on=False
        )
    bounds += [bound for _, score in alone for bound in (score.low, score.high)]
    low, high = min(bounds, default=0), max(bounds, default=1)
    room = max(0.02, 0.1 * (high - low))
    axes.set_ylim(max(0, low - room), min(1.08, high + 1.5 * room))
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*axes.get_ylim())
    axes.set_yticks([t for t in ticks if axes.get_ylim()[0] <= t <= min(1.001, axes.get_ylim()[1])])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.tick_params(labelbottom=False)
    axes.grid(axis="y")
    axes.set_axisbelow(True)


def _costs(axes: "Axes", points: Sequence[GenerationPoint], ticks: int) -> None:
    numbers, seconds = [p.generation for p in points], [p.seconds for p in points]
    width = min(0.6, 0.022 * len(points))
    for bar in axes.bar(numbers, seconds, width):
        bar.set_gid("cost")
    step = next(n for n in (1, 2, 5, 10, 20, 50, 100, len(points)) if len(points) <= ticks * n)
    axes.set_xticks(numbers[::step], [f"g{number}" for number in numbers[::step]])
    axes.set_xlim(-0.35 - 0.005 * len(points), numbers[-1] + 0.45 + 0.005 * len(points))
    longest = max(1.0, *seconds)
    axes.set_ylim(0, longest)
    axes.set_yticks([0, longest], ["", duration(longest)])
    axes.grid(axis="y")
    axes.set_axisbelow(True)


def _themed(svg: Element, markers: Sequence[ChartMarker], layout: _CurveLayout) -> Markup:
    """Replaces every style with a class, since the content security policy forbids styles."""
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
        if anchor := re.search(r"text-anchor: (\w+)", element.attrib.pop("style", "")):
            element.set("text-anchor", anchor[1])
        if element.tag == "g" and (name := element.attrib.pop("id", "")):
            element.set("class", re.sub(r"_\d+$", "", name))
        element.tail = None
    for group in svg.iter():
        group[:] = [child for child in group if child.tag not in ("metadata", "style")]
    for group in [g for g in svg.iter("g") if g.get("class", "").startswith("point ")]:
        kind, _, number = group.attrib["class"].rpartition(" ")
        marker, place = markers[int(number)], next(group.iter("use")).attrib
        group.tag, group.attrib = (
            "a",
            {"class": kind, "href": marker.href, "aria-label": marker.label},
        )
        if len(markers) > layout.few:
            group.set("tabindex", "-1")
        SubElement(group, "title").text = marker.label
        radius = str(min(14, int(31 * layout.inches) // len(markers)))
        SubElement(group, "circle", {"class": "hit"}, cx=place["x"], cy=place["y"], r=radius)
    named = {"role": "group", "aria-label": "The score and the time of each generation"}
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "class": layout.name} | named
    return Markup(ElementTree.tostring(svg, "unicode"))
