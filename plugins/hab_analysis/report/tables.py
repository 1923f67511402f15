"""The layout of `hab report`: its tables and notes."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import evolve

from hab.record.query import split
from hab.record.variants import Variant
from hab.where import Where, spell
from hab_analysis.report.render import Block, Notes, TextTable, Title
from hab_analysis.results import formatting
from hab_analysis.results.suite_columns import columns_of
from hab_analysis.results.summary import (
    Cells,
    Group,
    Report,
    cell,
    merged_notes,
    short_names,
    shown_endings,
    table_cells,
)

_MARKS = "*\u2020\u2021\u00a7"
#: A breakdown's rows have long names, so it shows only these beside the result.
_BREAKDOWN_TITLES = ("tasks", "branches passed")


def filter_blocks(where: Where) -> Iterator[str]:
    if where:
        yield f"Only attempts with {where} are counted."


def report_blocks(report: Report, where: Where) -> Iterator[Block]:
    yield from filter_blocks(where)
    for suite, groups in split(report.groups, lambda group: group.suite).items():
        names, tables = short_names([group.agent for group in groups]), table_cells(groups)
        yield Title(suite)
        yield _table("", groups, names, score_cells(groups, _marks) | tables["results"])
        if legend := dict.fromkeys(" ".join(caution) for group in groups for caution in cautions(group)):
            yield f"({', '.join(legend)})"
        scored = [group for group in groups if group.n_scored]
        for title, rows, cells in (
            ("Endings", groups, ending_cells(groups)),
            ("Reliability", scored, tables["reliability"]),
            ("Metrics (mean over tasks)", scored, tables["metrics"]),
            ("Misses by cause", scored, _cause_cells(scored)),
            ("Effort (per scored attempt, retries included)", groups, tables["effort"]),
        ):
            if rows and cells:
                yield _table(title, rows, names, cells)
        counts = {title: text for title, text in tables["results"].items() if title in _BREAKDOWN_TITLES}
        breakdowns = (group for group in report.breakdowns if group.suite == suite)
        for key, parts in split(breakdowns, lambda group: str(group.by)).items():
            table = _table(f"By {key}", parts, names, score_cells(parts, _marks) | counts)
            values = {"value" if key == "agent" else key: [spell(part.value) for part in parts]}
            yield evolve(table, names=values if len(groups) == 1 else values | dict(table.names))
        if notes := merged_notes(groups, names):
            yield Notes(notes)
        yield report.totals[suite]


def cautions(group: Group) -> list[tuple[str, str]]:
    """The mark and the title of each caution that applies to the group."""
    columns = (column for column in columns_of(group.suite) if column.kind == "caution")
    marked = zip(itertools.cycle(_MARKS), columns, strict=False)
    applying = [(mark, column.title) for mark, column in marked if group.suite_figures[column.field]]
    return [("!", "biased sampling")] * group.biased + applying


def _table(title: str, groups: Sequence[Group], names: Mapping[Variant, str], cells: Cells) -> TextTable:
    figures = {heading: list(map(text, groups)) for heading, text in cells.items()}
    return TextTable({"agent": [names[group.agent] for group in groups]}, figures, title)


def ending_cells(groups: Sequence[Group]) -> Cells:
    return {name: cell("endings", name, _count) for name in shown_endings(groups)}


def _cause_cells(groups: Sequence[Group]) -> Cells:
    cells = {name: cell("causes", name, _count) for group in groups for name in group.causes}
    return cells and cells | {"all, per attempt": lambda group: formatting.tenths(group.misses_per_attempt)}


def _marks(group: Group) -> str:
    return "".join(mark for mark, _ in cautions(group))


def score_cells(groups: Sequence[Group], marks: Callable[[Group], str] = lambda _: "") -> Cells:
    """The pass rate, the mean reward where there is no pass mark, and their intervals. `marks` follow a figure."""
    cells: Cells = {}
    width = max(len(marks(group)) for group in groups)
    needs_reward = any(group.pass_rate is None and group.n_scored for group in groups)
    if not needs_reward or any(group.pass_rate is not None for group in groups):
        cells["pass rate"] = lambda g: formatting.percent(g.pass_rate) + marks(g).ljust(width)
        if any(group.pass_rate_bounds for group in groups):
            cells["bounds"] = lambda g: formatting.interval(g.pass_rate_bounds, formatting.percent)
        cells["95% interval"] = lambda g: formatting.interval(g.pass_rate_ci, lambda end: f"{end:.1%}")
    if needs_reward:
        title = "its interval" if cells else "95% interval"
        cells["mean reward"] = lambda g: formatting.decimal(g.mean_reward) + marks(g).ljust(width)
        cells[title] = lambda g: formatting.interval(g.mean_reward_ci, formatting.decimal)
    return cells


def _count(number: int | None) -> str:
    return formatting.whole(number or 0)
