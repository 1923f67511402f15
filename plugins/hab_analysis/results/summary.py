"""Results by suite and variant: the rows of a report."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import asdict, evolve, frozen

import hab
from hab.record.query import Entry, installed_suite, split
from hab.record.variants import UNRECORDED, Variant
from hab.terminal import count, dollars
from hab.where import Value, in_order, require_keys
from hab_analysis.results import formatting, report_columns, stats
from hab_analysis.results.by_task import TaskResult, by_task, mean_bounds, means, task_result, total_cost
from hab_analysis.results.notes import group_notes, merge_notes, suite_notes
from hab_analysis.results.report_columns import Section
from hab_analysis.results.suite_columns import columns_of, combine, with_measures

_MAX_K = 32


@frozen(kw_only=True)
class Group:
    """One variant's results on one suite. In a breakdown, only over the attempts whose key `by` has `value`."""

    suite: str
    agent: Variant
    by: str | None
    value: Value
    pass_rate: float | None
    pass_rate_ci: stats.Interval | None
    #: The pass rate if all the attempts with no verdict had failed, and had passed. None if there are none.
    pass_rate_bounds: stats.Interval | None
    pass_at_k: Mapping[int, float]
    pass_all_k: Mapping[int, float]
    mean_reward: float | None
    mean_reward_ci: stats.Interval | None
    metrics: Mapping[str, float]
    biased: bool
    #: The values of `report_columns.COLUMNS`, by field.
    figures: Mapping[str, Any]
    #: The values of the suite's columns, by field.
    suite_figures: Mapping[str, float | None]
    causes: Mapping[str, int]
    stop_reasons: Mapping[str, int]
    errors: Mapping[str, int]
    notes: Sequence[str] = ()

    @property
    def n_scored(self) -> int:
        return int(self.figures["n_scored"])

    @property
    def score(self) -> float | None:
        """The pass rate or, with no pass mark, the mean reward."""
        return self.mean_reward if self.pass_rate is None else self.pass_rate

    @property
    def misses_per_attempt(self) -> float:
        return sum(self.causes.values()) / max(self.n_scored, 1)

    @property
    def endings(self) -> dict[str, int]:
        """How many attempts ended in each way. Errors get a prefix, since a stop reason may have the same name."""
        return {**self.stop_reasons, **{f"error: {kind}": n for kind, n in self.errors.items()}}

    def to_json(self) -> hab.Json:
        """A row of `hab report --json`."""
        agent, fields = self.agent, asdict(self)
        del fields["agent"], fields["figures"], fields["suite_figures"]
        row = {"suite": self.suite, "harness": agent.harness, "model": agent.model, "by": self.by, "value": self.value}
        row |= {column.field: self.figures[column.field] for column in report_columns.COLUMNS if column.in_json}
        row |= fields | {"variant": str(agent), "options": agent.options_text, "instruction": agent.instruction}
        row |= {key: None if value == UNRECORDED else value for key, value in agent.revision.shown().items()}
        return row | {field: value for field, value in self.suite_figures.items() if field not in row}


@frozen
class Report:
    """Each variant's results on each suite, best first, and the same broken down by metadata."""

    groups: Sequence[Group]
    breakdowns: Sequence[Group]
    #: For each suite, a sentence on all its attempts and their cost, replays and branches included.
    totals: Mapping[str, str]


#: A table's columns: for each title, the function that gives a row's text.
type Cells = dict[str, Callable[[Group], str]]


def summarise(entries: Sequence[Entry], by: Sequence[str] = ()) -> Report:
    """For the key `split`, the entries must come from `with_values`."""
    require_keys(entries, by)
    groups, breakdowns, totals = [], [], {}
    for suite, stored in sorted(split(entries, lambda entry: entry.attempt.suite).items()):
        columns, members = columns_of(suite), with_measures(stored)
        results = (by_task(part, columns) for part in split(members, lambda entry: entry.agent).values())
        ranked = sorted(((_group(tasks, columns), tasks) for tasks in results), key=_rank)
        shared_notes = suite_notes([tasks for _, tasks in ranked])
        groups += [evolve(group, notes=[*shared_notes, *group_notes(tasks)]) for group, tasks in ranked]
        totals[suite] = _totals(stored, len(ranked))
        for key in breakdown_keys(members, by):
            parts = [_by_value(tasks, columns, key) for _, tasks in ranked]
            values = sorted({value for part in parts for value in part}, key=in_order)
            breakdowns += [_group(part[v], columns, key, v) for v in values for part in parts if v in part]
    return Report(groups, breakdowns, totals)


def _totals(entries: Sequence[Entry], n_agents: int) -> str:
    attempts = [entry.attempt for entry in entries]
    cost = total_cost(attempts)
    sizes = {"agent": n_agents, "task": len({attempt.task_id for attempt in attempts}), "attempt": len(attempts)}
    return f"In all: {', '.join(count(n, noun) for noun, n in sizes.items())}, cost {dollars(cost)}."


def breakdown_keys(entries: Sequence[Entry], by: Sequence[str]) -> list[str]:
    """`by` if it is given, and otherwise the suite's `report_by` keys that vary among these attempts."""
    if by or not (suite := installed_suite(entries[0].attempt.suite)):
        return list(dict.fromkeys(by))
    firsts = {key: entries[0].values(key)[:1] for key in suite.report_by}
    return [key for key, first in firsts.items() if any(entry.values(key) != first for entry in entries)]


def short_names(agents: Sequence[Variant]) -> dict[Variant, str]:
    """Names without the model's provider, unless two of them would then be equal."""
    short = {agent: agent.short_name for agent in agents}
    return short if len(set(short.values())) == len(short) else {agent: str(agent) for agent in agents}


def merged_notes(groups: Sequence[Group], names: Mapping[Variant, str]) -> list[str]:
    return merge_notes({names[group.agent]: group.notes for group in groups})


def shown_endings(groups: Sequence[Group]) -> list[str]:
    """Every ending that occurred, with errors last. Empty if all attempts completed."""
    totals = sum((Counter(group.endings) for group in groups), Counter[str]())
    names = sorted(totals, key=lambda name: (name.startswith("error: "), name != hab.Ending.COMPLETED, -totals[name]))
    return [] if names == [hab.Ending.COMPLETED] else names


def table_cells(groups: Sequence[Group]) -> dict[Section, Cells]:
    """The columns of each table of one suite's groups, for every text format and the viewer."""
    tables: dict[Section, Cells] = {"results": {}, "reliability": {}, "metrics": {}, "effort": {}}
    if repeats := [max(group.pass_at_k) for group in groups if len(group.pass_at_k) > 1]:
        k = min(repeats)
        tables["reliability"][f"pass@{k}"] = cell("pass_at_k", k, formatting.percent)
        tables["reliability"][f"pass^{k}"] = cell("pass_all_k", k, formatting.percent)
    if any(group.pass_rate not in (None, group.mean_reward) for group in groups):
        tables["metrics"]["reward"] = lambda group: formatting.decimal(group.mean_reward)
    suite_columns = columns_of(groups[0].suite)
    titles = {column.field: column.title for column in suite_columns if column.kind == "mean"}
    for name in dict.fromkeys(name for group in groups for name in group.metrics):
        # Counts, and metrics that repeat the verdict, are only in JSON and CSV.
        if not name.startswith("n_") and name not in ("passed", "reward"):
            tables["metrics"][titles.get(name, name)] = cell("metrics", name, formatting.decimal)
    for common in report_columns.COLUMNS:
        if common.title and any(group.figures[common.field] != common.hide_if_all for group in groups):
            tables[common.section][common.title] = cell("figures", common.field, common.format)
    for column in suite_columns:
        values = [group.suite_figures[column.field] for group in groups]
        if column.kind == "rate" and any(value is not None for value in values):
            tables["reliability"][column.title] = cell("suite_figures", column.field, formatting.percent)
        elif column.kind == "count" and any(values):
            tables["reliability"][column.title] = cell("suite_figures", column.field, formatting.whole)
    return tables


def cell(mapping: str, key: object, format: Callable[[Any], str]) -> Callable[[Group], str]:
    """A function that formats one entry of the mapping of this name in a `Group`."""
    return lambda group: format(getattr(group, mapping).get(key))


def _group(
    tasks: Sequence[TaskResult], columns: Sequence[hab.Column], by: str | None = None, value: Value = None
) -> Group:
    first = tasks[0].entries[0]
    scored = [task for task in tasks if task.scored]
    counts = [(sum(task.verdicts), len(task.verdicts)) for task in scored if task.verdicts]
    rates = [passes / tries for passes, tries in counts]
    rewards = [stats.mean(task.rewards) for task in scored if task.rewards]
    ks = range(1, min(min((tries for _, tries in counts), default=0), _MAX_K) + 1)
    rate_ci = stats.mean_interval(rates, sum(tries for _, tries in counts)) if rates else None
    has_bounds = rates and any(task.n_no_verdict for task in tasks)
    causes: Counter[str] = Counter()
    for task in scored:
        causes.update(task.causes)
    suite_figures = {c.field: combine(c, (task.suite_figures[c.field] for task in tasks)) for c in columns}
    measures = {c.field: mean for c in columns if c.kind == "mean" and (mean := suite_figures[c.field]) is not None}
    return Group(
        suite=first.attempt.suite,
        agent=first.agent,
        by=by,
        value=value,
        pass_rate=stats.mean(rates) if rates else None,
        pass_rate_ci=rate_ci,
        pass_rate_bounds=mean_bounds(task.bounds for task in tasks) if has_bounds else None,
        pass_at_k={k: 1 - _all_of(k, [(tries - passes, tries) for passes, tries in counts]) for k in ks},
        pass_all_k={k: _all_of(k, counts) for k in ks},
        mean_reward=stats.mean(rewards) if rewards else None,
        mean_reward_ci=rate_ci if rewards == rates else stats.mean_interval(rewards) if rewards else None,
        metrics=means([task.metrics for task in scored]) | measures,
        biased=any(task.sampling - {"fixed"} for task in tasks),
        figures={column.field: column.value(tasks) for column in report_columns.COLUMNS},
        suite_figures=suite_figures,
        causes=dict(causes.most_common()),
        stop_reasons=dict(Counter(reason for task in scored for reason in task.stop_reasons).most_common()),
        errors=dict(Counter(kind for task in tasks for kind in task.errors).most_common()),
    )


def _by_value(tasks: Sequence[TaskResult], columns: Sequence[hab.Column], key: str) -> dict[Value, list[TaskResult]]:
    """The results for each value of `key`. A task whose attempts all have the value is not computed again."""
    results: dict[Value, list[TaskResult]] = {}
    for task in tasks:
        parts: dict[Value, list[Entry]] = {}
        for entry in task.entries:
            for value in entry.values(key):
                parts.setdefault(value, []).append(entry)
        for value, part in parts.items():
            results.setdefault(value, []).append(task if len(part) == len(task.entries) else task_result(part, columns))
    return results


def _all_of(k: int, counts: Sequence[tuple[int, int]]) -> float:
    return sum(n * stats.all_of(k, hits, tries) for (hits, tries), n in Counter(counts).items()) / len(counts)


def _rank(pair: tuple[Group, object]) -> tuple[bool, float, str]:
    group = pair[0]
    return group.score is None, -(group.score or 0), str(group.agent)
