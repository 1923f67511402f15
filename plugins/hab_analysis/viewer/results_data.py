"""The JSON for the results view: what `hab report` prints, and where each mark of a plot goes."""

from collections.abc import Mapping, Sequence

import hab
from hab.record.query import split
from hab.where import spell
from hab_analysis.report import tables
from hab_analysis.results import formatting, plotting, stats
from hab_analysis.results.rescues import replaces_rates
from hab_analysis.results.summary import Cells, Group, merged_notes, summarise, table_cells
from hab_analysis.viewer.contents import ViewedRuns
from hab_analysis.viewer.studies_data import fixes, searches

type _Names = Mapping[hab.Variant, str]


def results(contents: ViewedRuns) -> hab.Json:
    report = summarise(contents.entries, contents.by)
    breakdowns = split(report.breakdowns, lambda group: group.suite)
    tried = list(fixes(contents))
    return {
        "suites": [
            {**_suite(groups, breakdowns.get(suite, []), contents.names), "totals": report.totals[suite]}
            for suite, groups in split(report.groups, lambda group: group.suite).items()
        ],
        "searches": list(searches(contents)),
        "fixes": tried,
        "hasRates": not replaces_rates(len(tried), contents.scope.runs, contents.scope.by),
    }


def mark(scale: plotting.Scale, value: float | None, interval: stats.Interval | None) -> list[float] | None:
    """The places of a value and of its interval's ends."""
    return None if value is None else [scale.place(each) for each in (value, *(interval or (value, value)))]


def _suite(groups: Sequence[Group], breakdowns: Sequence[Group], names: _Names) -> hab.Json:
    is_rate = any(group.pass_rate is not None for group in groups) or not any(group.n_scored for group in groups)
    scale = plotting.score_scale([*groups, *breakdowns], is_rate=is_rate)
    columns: dict[str, Cells] = {"score": tables.score_cells(groups), "endings": tables.ending_cells(groups)}
    columns |= {str(section): cells for section, cells in table_cells(groups).items()}

    def row(group: Group) -> hab.Json:
        score = (group.pass_rate, group.pass_rate_ci) if is_rate else (group.mean_reward, group.mean_reward_ci)
        return {
            "agent": names[group.agent],
            "by": group.by,
            "value": spell(group.value),
            "cautions": [title for _, title in tables.cautions(group)],
            "mark": mark(scale, *score),
            "noMark": _why_no_mark(group),
            "cells": {section: [text(group) for text in cells.values()] for section, cells in columns.items()},
        }

    plotted = [group for group in groups if (group.pass_rate if is_rate else group.mean_reward) is not None]
    return {
        "name": groups[0].suite,
        "measure": "pass rate" if is_rate else "mean reward",
        "ticks": scale.labels,
        "groups": list(map(row, groups)),
        "breakdowns": list(map(row, breakdowns)),
        "titles": {section: list(cells) for section, cells in columns.items()},
        "efforts": {name: _effort(effort, plotted, names) for name, effort in plotting.EFFORTS.items()},
        "misses": _misses([group for group in groups if group.n_scored], names),
        "notes": merged_notes(groups, names),
    }


def _why_no_mark(group: Group) -> str:
    return (
        "no pass mark" if group.n_scored else "branches do not count" if group.figures["n_branched"] else "no verdict"
    )


def _effort(effort: plotting.Effort, groups: Sequence[Group], names: _Names) -> hab.Json:
    known = {names[group.agent]: value for group in groups if (value := effort.of(group)) is not None}
    scale = effort.scale(list(known.values()) or [0])
    points = {name: {"place": scale.place(value), "text": effort.format(value)} for name, value in known.items()}
    return {"ticks": scale.labels, "points": points, "isZero": not any(known.values())}


def _misses(groups: Sequence[Group], names: _Names) -> list[hab.Json]:
    """Each agent's bar. The longest has a width of 1."""
    if not (most := max((group.misses_per_attempt for group in groups), default=0)):
        return []
    return [
        {
            "agent": names[group.agent],
            "perAttempt": formatting.tenths(group.misses_per_attempt),
            "causes": [[cause, n, n / group.n_scored / most] for cause, n in sorted(group.causes.items())],
        }
        for group in groups
    ]
