"""A report as tables."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import evolve

import hab
from hab.record.query import Entry, spell, split
from hab.record.variants import Variant
from hab.terminal import listed
from hab_analysis.report.render import Block, Heading, Notes, Table
from hab_analysis.results import formatting
from hab_analysis.results.columns import columns_of
from hab_analysis.results.summary import (
    Group,
    Report,
    headline_metrics,
    merged_notes,
    short_names,
    shown_columns,
    shown_endings,
)

type Columns = dict[str, Callable[[Group], object]]

_MARKS = "*\u2020\u2021\u00a7"


def filter_blocks(where: Mapping[str, str]) -> Iterator[Block]:
    if where:
        yield f"Only attempts with {' and '.join(f'{key}={value}' for key, value in where.items())} are counted."


def revision_notes(entries: Sequence[Entry]) -> Iterator[str]:
    """A hash says nothing to a reader, so this says which runs have it."""
    for suffix, own in split((entry for entry in entries if entry.agent.suffix), lambda e: e.agent.suffix).items():
        runs = list(dict.fromkeys(str(entry.run.path) for entry in own))
        yield f"{suffix} is in {listed(runs)}, from {min(entry.attempt.started_at for entry in own)[:19]} UTC."


def report_blocks(report: Report, where: Mapping[str, str]) -> Iterator[Block]:
    yield from filter_blocks(where)
    for suite, groups in split(report.groups, lambda group: group.suite).items():
        names = short_names([group.agent for group in groups])
        declared = columns_of(suite)
        yield Heading(suite)
        yield _table("", groups, names, _results(groups, declared) | _counts(groups))
        if marks := dict.fromkeys(" ".join(caution) for group in groups for caution in cautions(group, declared)):
            yield f"({', '.join(marks)})"
        scored = [group for group in groups if group.n_scored]
        for title, rows, columns in (
            ("Endings", groups, {name: _lookup("endings", name, lambda n: n or 0) for name in shown_endings(groups)}),
            ("Reliability", scored, _reliability(scored, declared)),
            ("Metrics (mean over tasks)", scored, _metrics(scored, declared)),
            ("Misses by cause", scored, _causes(scored)),
            ("Effort (per scored attempt, retries included)", groups, _effort(groups)),
        ):
            if columns:
                yield _table(title, rows, names, columns)
        breakdowns = (group for group in report.breakdowns if group.suite == suite)
        for key, parts in split(breakdowns, lambda group: str(group.by)).items():
            table = _table(
                f"By {key}", parts, names, _results(parts, declared) | {"tasks": lambda g: g.n_tasks} | _branched(parts)
            )
            values = {"value" if key == "agent" else key: [spell(part.value) for part in parts]}
            yield evolve(table, names=values if len(groups) == 1 else values | dict(table.names))
        if notes := merged_notes(groups, names):
            yield Notes(notes)


def _table(title: str, groups: Sequence[Group], names: Mapping[Variant, str], columns: Columns) -> Table:
    figures = {heading: [str(cell(group)) for group in groups] for heading, cell in columns.items()}
    return Table({"agent": [names[group.agent] for group in groups]}, figures, title)


def _results(groups: Sequence[Group], declared: Sequence[hab.Column]) -> Columns:
    def marks(group: Group) -> str:
        return "".join(mark for mark, _ in cautions(group, declared))

    columns: Columns = {}
    room = max(len(marks(group)) for group in groups)
    unmarked = any(group.pass_rate is None and group.n_scored for group in groups)
    if not unmarked or any(group.pass_rate is not None for group in groups):
        columns["pass rate"] = lambda g: formatting.percent(g.pass_rate) + marks(g).ljust(room)
        if any(group.pass_rate_bounds for group in groups):
            columns["bounds"] = lambda g: formatting.interval(g.pass_rate_bounds, formatting.percent)
        columns["95% interval"] = lambda g: formatting.interval(g.pass_rate_ci, lambda end: f"{end:.1%}")
    if unmarked:
        title = "its interval" if columns else "95% interval"
        columns["mean reward"] = lambda g: formatting.decimal(g.mean_reward) + marks(g).ljust(room)
        columns[title] = lambda g: formatting.interval(g.mean_reward_ci, formatting.decimal)
    return columns


def cautions(group: Group, declared: Sequence[hab.Column]) -> list[tuple[str, str]]:
    """The mark and the title of each caution that applies."""
    marked = zip(itertools.cycle(_MARKS), (column for column in declared if column.kind == "caution"), strict=False)
    own = [(mark, column.title) for mark, column in marked if group.declared[column.field]]
    return [("!", "biased sampling")] * group.biased + own


def _counts(groups: Sequence[Group]) -> Columns:
    columns: Columns = {"tasks": lambda g: g.n_tasks, "scored": lambda g: g.n_scored, "errors": lambda g: g.n_error}
    if any(group.n_no_verdict for group in groups):
        columns["no verdict"] = lambda g: g.n_no_verdict
    if any(group.n_cancelled for group in groups):
        columns["cancelled"] = lambda g: g.n_cancelled
    if any(group.n_incomplete for group in groups):
        columns["incomplete"] = lambda g: g.n_incomplete
    return columns | _branched(groups)


def _branched(groups: Sequence[Group]) -> Columns:
    if not any(group.n_branched for group in groups):
        return {}
    return {"branches passed": lambda g: f"{g.n_branched_passed} of {g.n_branched}" if g.n_branched else "-"}


def _reliability(groups: Sequence[Group], declared: Sequence[hab.Column]) -> Columns:
    columns: Columns = {}
    if repeated := [max(group.pass_at_k) for group in groups if len(group.pass_at_k) > 1]:
        k = min(repeated)
        columns[f"pass@{k}"] = _lookup("pass_at_k", k, formatting.percent)
        columns[f"pass^{k}"] = _lookup("pass_all_k", k, formatting.percent)
    for column in shown_columns(declared, groups):
        columns[column.title] = _lookup("declared", column.field, formatting.percent if column.kind == "rate" else str)
    return columns


def _metrics(groups: Sequence[Group], declared: Sequence[hab.Column]) -> Columns:
    columns: Columns = {}
    if any(group.pass_rate not in (None, group.mean_reward) for group in groups):
        columns["reward"] = lambda g: formatting.decimal(g.mean_reward)
    titles = {column.field: column.title for column in declared if column.kind == "mean"}
    return columns | {
        titles.get(name, name): _lookup("metrics", name, formatting.decimal) for name in headline_metrics(groups)
    }


def _causes(groups: Sequence[Group]) -> Columns:
    return {cause: _lookup("causes", cause, lambda n: n or 0) for group in groups for cause in group.causes}


def _effort(groups: Sequence[Group]) -> Columns:
    columns: Columns = {
        "steps": lambda g: "-" if g.mean_steps is None else f"{g.mean_steps:.1f}",
        "time": lambda g: formatting.duration(g.mean_time_sec),
        "tokens in/out": lambda g: (
            f"{formatting.tokens(g.input_tokens / g.n_scored)}/{formatting.tokens(g.output_tokens / g.n_scored)}"
            if g.n_scored
            else "-"
        ),
        "cost": lambda g: formatting.dollars(g.cost_usd and g.cost_usd / g.n_scored) if g.n_scored else "-",
        "total cost": lambda g: formatting.dollars(g.cost_usd),
    }
    if any(group.judge_cost_usd != 0 for group in groups):
        columns["judge's part"] = lambda g: formatting.dollars(g.judge_cost_usd)
    return columns


def _lookup(field: str, key: object, show: Callable[[float | None], object]) -> Callable[[Group], object]:
    return lambda group: show(getattr(group, field).get(key))
