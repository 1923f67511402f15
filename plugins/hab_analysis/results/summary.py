"""Results by suite and variant. The fields of `Group` are those of `hab report --json`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from attrs import asdict, evolve, frozen

import hab
from hab.record.query import Entry, Value, installed_suite, require_key, split
from hab.record.variants import UNRECORDED, Variant
from hab_analysis.results import stats
from hab_analysis.results.by_task import TaskResult, by_task, mean_bounds, means, task_result, total
from hab_analysis.results.columns import columns_of, combine, with_measures
from hab_analysis.results.notes import group_notes, merge_notes, suite_notes

_LARGEST_K = 32


@frozen(kw_only=True)
class Group:
    """One agent on one suite. In a breakdown, only on the attempts whose key `by` has `value`."""

    suite: str
    agent: Variant
    by: str | None
    value: Value
    n_tasks: int
    n_scored: int
    n_passed: int | None
    n_error: int
    n_cancelled: int
    n_no_verdict: int
    n_incomplete: int
    #: Attempts that began with another's steps, which no other figure counts.
    n_branched: int
    n_branched_passed: int
    n_unscored_tasks: int
    pass_rate: float | None
    pass_rate_ci: stats.Interval | None
    #: With the attempts that have no verdict all as fails, and all as passes. None if there are none.
    pass_rate_bounds: stats.Interval | None
    pass_at_k: Mapping[int, float]
    pass_all_k: Mapping[int, float]
    mean_reward: float | None
    mean_reward_ci: stats.Interval | None
    metrics: Mapping[str, float]
    mean_steps: float | None
    mean_time_sec: float | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None
    judge_cost_usd: float | None
    biased: bool
    #: The figures of the suite's own columns, by field.
    declared: Mapping[str, float | None]
    causes: Mapping[str, int]
    stop_reasons: Mapping[str, int]
    errors: Mapping[str, int]
    notes: Sequence[str] = ()

    @property
    def score(self) -> float | None:
        """The pass rate or, with no pass mark, the mean reward."""
        return self.mean_reward if self.pass_rate is None else self.pass_rate

    @property
    def endings(self) -> dict[str, int]:
        """How many attempts ended in each way. An error's kind may also be a stop reason, so it is marked."""
        return {**self.stop_reasons, **{f"error: {kind}": n for kind, n in self.errors.items()}}

    def to_json(self) -> hab.Json:
        fields = asdict(self)
        declared, _ = fields.pop("declared"), fields.pop("agent")
        fields = {"suite": self.suite, "harness": self.agent.harness, "model": self.agent.model} | fields
        fields |= {
            "variant": str(self.agent),
            "options": self.agent.options_text,
            "instruction": self.agent.instruction,
        }
        fields |= {key: None if value == UNRECORDED else value for key, value in self.agent.revision.shown().items()}
        return fields | {name: value for name, value in declared.items() if name not in fields}


@frozen
class Report:
    """Each agent's results on each suite, best first, and the same broken down by metadata."""

    groups: Sequence[Group]
    breakdowns: Sequence[Group]


def summarise(entries: Sequence[Entry], by: Sequence[str] = ()) -> Report:
    for key in by:
        require_key(entries, key)
    groups, breakdowns = [], []
    for suite, members in sorted(split(entries, lambda entry: entry.attempt.suite).items()):
        columns = columns_of(suite)
        agents = split(with_measures(members, columns), lambda entry: entry.agent)
        parts = (by_task(own, columns) for own in agents.values())
        ranked = sorted(((_group(tasks, columns), tasks) for tasks in parts), key=_rank)
        shared_notes = suite_notes([tasks for _, tasks in ranked])
        groups += [evolve(group, notes=[*shared_notes, *group_notes(tasks)]) for group, tasks in ranked]
        for key in breakdown_keys([entry for own in agents.values() for entry in own], by):
            shares = [_share_out(tasks, columns, key) for _, tasks in ranked]
            values = sorted({value for share in shares for value in share}, key=_order)
            breakdowns += [_group(share[v], columns, key, v) for v in values for share in shares if v in share]
    return Report(groups, breakdowns)


def breakdown_keys(entries: Sequence[Entry], by: Sequence[str]) -> list[str]:
    """`by`, or else those of the suite's own keys that vary among its attempts."""
    if by or not (suite := installed_suite(entries[0].attempt.suite)):
        return list(dict.fromkeys(by))
    firsts = {key: entries[0].values(key)[:1] for key in suite.report_by}
    return [key for key, first in firsts.items() if any(entry.values(key) != first for entry in entries)]


def short_names(agents: Sequence[Variant]) -> dict[Variant, str]:
    """A model's provider is left off where that confuses no two agents."""
    short = {agent: agent.short_name for agent in agents}
    return short if len(set(short.values())) == len(short) else {agent: str(agent) for agent in agents}


def merged_notes(groups: Sequence[Group], names: Mapping[Variant, str]) -> list[str]:
    """Each note once, with the agents that it concerns unless that is all of them."""
    return merge_notes({names[group.agent]: group.notes for group in groups})


def shown_columns(columns: Sequence[hab.Column], groups: Sequence[Group]) -> list[hab.Column]:
    """The rates that some group has, and the counts that are above zero in some group."""
    blank = {"rate": None, "count": 0}
    return [c for c in columns if c.kind in blank and any(g.declared[c.field] != blank[c.kind] for g in groups)]


def shown_endings(groups: Sequence[Group]) -> list[str]:
    """Every ending that occurred, with errors last. There is nothing to show if all attempts completed."""
    totals = sum((Counter(group.endings) for group in groups), Counter[str]())
    names = sorted(totals, key=lambda name: (name.startswith("error: "), name != hab.Ending.COMPLETED, -totals[name]))
    return [] if names == [hab.Ending.COMPLETED] else names


def headline_metrics(groups: Sequence[Group]) -> list[str]:
    """Counts, and what repeats the verdict, are left to JSON and CSV."""
    names = dict.fromkeys(name for group in groups for name in group.metrics)
    return [name for name in names if not name.startswith("n_") and name not in ("passed", "reward")]


def _group(
    tasks: Sequence[TaskResult], columns: Sequence[hab.Column], by: str | None = None, value: Value = None
) -> Group:
    first = tasks[0].entries[0]
    scored = [each for each in tasks if each.scored]
    counts = [(sum(each.verdicts), len(each.verdicts)) for each in scored if each.verdicts]
    rates = [passes / tries for passes, tries in counts]
    rewards = [stats.mean(each.rewards) for each in scored if each.rewards]
    fewest = min((tries for _, tries in counts), default=0)
    ks = range(1, min(fewest, _LARGEST_K) + 1)
    attempts = [attempt for each in tasks for attempt in each.fresh]
    usage, judge_usage = total([each.usage for each in attempts]), total([each.judge_usage for each in attempts])
    rate_ci = stats.mean_interval(rates, sum(tries for _, tries in counts)) if rates else None
    n_no_verdict = sum(each.n_no_verdict for each in tasks)
    causes: Counter[str] = Counter()
    for each in scored:
        causes.update(each.causes)
    declared = {column.field: combine(column, (each.declared[column.field] for each in tasks)) for column in columns}
    measures = {c.field: figure for c in columns if c.kind == "mean" and (figure := declared[c.field]) is not None}
    return Group(
        suite=first.attempt.suite,
        agent=first.agent,
        by=by,
        value=value,
        n_tasks=len(scored),
        n_scored=sum(len(each.scored) for each in scored),
        n_passed=sum(passes for passes, _ in counts) if counts else None,
        n_error=sum(len(each.errors) for each in tasks),
        n_cancelled=sum(each.n_cancelled for each in tasks),
        n_no_verdict=n_no_verdict,
        n_incomplete=sum(each.n_incomplete for each in tasks),
        n_branched=sum(len(each.branched) for each in tasks),
        n_branched_passed=sum(attempt.passed is True for each in tasks for attempt in each.branched),
        n_unscored_tasks=sum(each.is_unscored for each in tasks),
        pass_rate=_mean(rates),
        pass_rate_ci=rate_ci,
        pass_rate_bounds=mean_bounds(each.bounds for each in tasks) if rates and n_no_verdict else None,
        pass_at_k={k: 1 - _all_of(k, [(tries - passes, tries) for passes, tries in counts]) for k in ks},
        pass_all_k={k: _all_of(k, counts) for k in ks},
        mean_reward=_mean(rewards),
        mean_reward_ci=rate_ci if rewards == rates else stats.mean_interval(rewards) if rewards else None,
        metrics=means([each.metrics for each in scored]) | measures,
        mean_steps=_mean([steps for each in scored for steps in each.steps]),
        mean_time_sec=_mean([seconds for each in scored for seconds in each.seconds]),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=_dollars(usage + judge_usage),
        judge_cost_usd=_dollars(judge_usage),
        biased=any(each.sampling - {"fixed"} for each in tasks),
        declared=declared,
        causes=dict(causes.most_common()),
        stop_reasons=dict(Counter(reason for each in scored for reason in each.stop_reasons).most_common()),
        errors=dict(Counter(kind for each in tasks for kind in each.errors).most_common()),
    )


def _share_out(tasks: Sequence[TaskResult], columns: Sequence[hab.Column], key: str) -> dict[Value, list[TaskResult]]:
    shares: dict[Value, list[TaskResult]] = {}
    for whole in tasks:
        parts: dict[Value, list[Entry]] = {}
        for entry in whole.entries:
            for value in entry.values(key):
                parts.setdefault(value, []).append(entry)
        for value, part in parts.items():
            shares.setdefault(value, []).append(
                whole if len(part) == len(whole.entries) else task_result(part, columns)
            )
    return shares


def _all_of(k: int, counts: Sequence[tuple[int, int]]) -> float:
    return sum(n * stats.all_of(k, hits, tries) for (hits, tries), n in Counter(counts).items()) / len(counts)


def _mean(values: Sequence[float]) -> float | None:
    return stats.mean(values) if values else None


def _dollars(usage: hab.Usage) -> float | None:
    return None if usage.cost_usd is None else round(usage.cost_usd, 10)


def _rank(pair: tuple[Group, object]) -> tuple[bool, float, str]:
    group = pair[0]
    return group.score is None, -(group.score or 0), str(group.agent)


def _order(value: Value) -> tuple[int, float, str]:
    return (2, 0, "") if value is None else (1, 0, value) if isinstance(value, str) else (0, value, "")
