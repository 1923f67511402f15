"""A report's SVG plot: each variant's result with its interval, and its result against its cost."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree as ET

import hab
from hab.files import write_atomic
from hab.record.query import split
from hab.terminal import one_line, say
from hab_analysis.report.tables import cautions
from hab_analysis.results import formatting, plotting
from hab_analysis.results.summary import Group, Report, short_names

_ROW, _CHAR, _MARGIN, _PLOT_WIDTH, _PLOT_HEIGHT, _FIGURES = 24, 7.4, 16, 360, 220, 230
_GRID, _GREY = "#dddddd", "#555555"

type _Point = tuple[float, float]


def write_plot(path: Path, report: Report, colours: Mapping[hab.Variant, plotting.Colour]) -> None:
    if path.exists() and path.suffix.lower() != ".svg":
        raise hab.HabError(f"{path} exists, and is not an SVG file.", "Give --svg a name that ends in .svg.")
    scored = [group for group in report.groups if group.score is not None]
    if not scored:
        raise hab.HabError("No attempt has a verdict or a reward, so there is nothing to plot.", "Leave out --svg.")
    root = ET.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "13"})
    _add(root, "title", "Results by variant")
    _add(root, "rect", width="100%", height="100%", fill="white")
    names = short_names([group.agent for group in scored])
    left = 3 * _MARGIN + _CHAR * max(8, *(len(one_line(name)) for name in names.values())) + _MARGIN
    y = 0.0
    for groups in split(scored, lambda group: (group.suite, group.pass_rate is None)).values():
        panel = _Panel(root, groups, left, [colours[group.agent].light for group in groups])
        y = panel.against_cost(panel.rows([names[group.agent] for group in groups], y + 2 * _MARGIN))
    width = round(left + _PLOT_WIDTH + _FIGURES)
    root.attrib |= {"width": str(width), "height": str(round(y)), "viewBox": f"0 0 {width} {round(y)}"}
    try:
        write_atomic(path, ET.tostring(root, encoding="utf-8"))
    except OSError as error:
        raise hab.HabError(f"Cannot write {path}: {error.strerror}.", "Choose another --svg.") from error
    say(f"Wrote {path}.")


class _Panel:
    """Draws the variants of one suite. The public methods take the y to start at, and return the y they end at."""

    def __init__(self, root: ET.Element, groups: Sequence[Group], left: float, colours: Sequence[str]) -> None:
        self._root, self._groups, self._left, self._colours = root, groups, left, colours
        is_rate = groups[0].pass_rate is not None
        self._measure = "Pass rate" if is_rate else "Mean reward"
        self._format = formatting.percent if is_rate else formatting.decimal
        self._scale = plotting.score_scale(groups, is_rate=is_rate)
        self._scores = [group.score or 0.0 for group in groups]
        self._intervals = [group.pass_rate_ci if is_rate else group.mean_reward_ci for group in groups]

    def rows(self, names: Sequence[str], top: float) -> float:
        root, suite, bottom = self._root, self._groups[0].suite, top + _ROW * (len(names) + 0.7)
        judged = ", by a judge's verdicts" * any(group.agent.revision.judge is not None for group in self._groups)
        title = f"{suite}: {self._measure.lower()} with its 95% interval{judged}"
        _add(root, "text", title, x=_MARGIN, y=top, font_weight="bold")
        for value in self._scale.ticks:
            x = self._left + _PLOT_WIDTH * self._scale.place(value)
            _add(root, "line", x1=x, x2=x, y1=top + _ROW / 2, y2=bottom, stroke=_GRID)
            _add(root, "text", self._scale.format(value), x=x, y=bottom + _MARGIN, text_anchor="middle", fill=_GREY)
        marks = [cautions(group) for group in self._groups]
        for at, name in enumerate(names):
            y = top + _ROW * (at + 1.1)
            figure = self._format(self._scores[at]) + "".join(mark for mark, _ in marks[at])
            figure += f" ({formatting.interval(self._intervals[at], self._format)})"
            if bounds := self._groups[at].pass_rate_bounds:
                words = f"bounds {formatting.interval(bounds, self._format)}"
                _add(root, "text", words, x=self._left + _PLOT_WIDTH + _MARGIN, y=y + 16, fill=_GREY, font_size=11)
            _add(root, "text", name, x=3 * _MARGIN, y=y + 4)
            _add(
                root,
                "text",
                str(at + 1),
                x=2.4 * _MARGIN,
                y=y + 4,
                text_anchor="end",
                fill=self._colours[at],
                font_weight="bold",
            )
            _add(root, "text", figure, x=self._left + _PLOT_WIDTH + _MARGIN, y=y + 4, fill=_GREY)
            self._mark(at, (self._left, y), (_PLOT_WIDTH, 0))
        if legend := ", ".join(dict.fromkeys(" ".join(mark) for mark in itertools.chain(*marks))):
            bottom += _ROW
            _add(root, "text", legend, x=_MARGIN, y=bottom + _MARGIN, fill=_GREY)
        return bottom + 2 * _MARGIN

    def against_cost(self, top: float) -> float:
        """Nothing is drawn unless something cost money. A variant whose price is unknown has no mark."""
        effort = plotting.EFFORTS["cost"]
        costs = {at: cost for at, group in enumerate(self._groups) if (cost := effort.of(group)) is not None}
        if not any(costs.values()):
            return top
        root, left, top = self._root, 4.0 * _MARGIN, top + _ROW
        width, bottom = self._left + _PLOT_WIDTH - left, top + _ROW + _PLOT_HEIGHT
        across = effort.scale(list(costs.values()))
        _add(
            root, "text", f"{self._measure} against the cost of a scored attempt", x=_MARGIN, y=top, font_weight="bold"
        )
        for value in self._scale.ticks:
            y = bottom - _PLOT_HEIGHT * self._scale.place(value)
            _add(root, "line", x1=left, x2=left + width, y1=y, y2=y, stroke=_GRID)
            _add(root, "text", self._scale.format(value), x=left - 12, y=y + 4, text_anchor="end", fill=_GREY)
        for value in across.ticks:
            x = left + width * across.place(value)
            _add(root, "text", across.format(value), x=x, y=bottom + 20, text_anchor="middle", fill=_GREY)
        labels: list[_Point] = []
        for at, cost in costs.items():
            x, y = self._mark(at, (left + width * across.place(cost), bottom), (0, -_PLOT_HEIGHT))
            while any(abs(x - other[0]) < _MARGIN and abs(y - other[1]) < 12 for other in labels):
                x += _MARGIN
            labels.append((x, y))
            _add(root, "text", str(at + 1), x=x + 8, y=y - 4, fill=self._colours[at], font_weight="bold")
        return bottom + 2 * _MARGIN

    def _mark(self, at: int, origin: _Point, axis: _Point) -> _Point:
        """Draw a result and its interval along an axis, and return where the result is."""

        def place(value: float) -> _Point:
            return origin[0] + axis[0] * self._scale.place(value), origin[1] + axis[1] * self._scale.place(value)

        if interval := self._intervals[at]:
            (x1, y1), (x2, y2) = map(place, interval)
            _add(self._root, "line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=self._colours[at], stroke_width=2, opacity=0.6)
        x, y = place(self._scores[at])
        _add(self._root, "circle", cx=x, cy=y, r=5, fill=self._colours[at])
        return x, y


def _add(parent: ET.Element, tag: str, text: str = "", **attributes: str | float) -> None:
    texts = {key.replace("_", "-"): v if isinstance(v, str) else f"{round(v, 1):g}" for key, v in attributes.items()}
    ET.SubElement(parent, tag, texts).text = one_line(text)
