"""What a reader should know before trusting a figure, in words. Every form of output carries these."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import hab
from hab.record.query import split
from hab.record.variants import UNRECORDED
from hab.terminal import count, listed
from hab_analysis.results import columns, formatting
from hab_analysis.results.by_task import VERSION_KEYS, TaskResult, total


def group_notes(tasks: Sequence[TaskResult], *, with_metrics: bool = True) -> list[str]:
    notes = []
    if quotas := sorted({kind for each in tasks for kind in each.sampling} - {"fixed"}):
        notes.append(f"Biased sampling ({listed(quotas)}), so the figures do not estimate the true rate.")
    suite = tasks[0].entries[0].attempt.suite
    declared = [column for column in columns.columns_of(suite) if with_metrics or column.kind != "mean"]
    notes += filter(None, (columns.note(c, [each.declared[c.field] for each in tasks]) for c in declared))
    if incomplete := sum(each.n_incomplete for each in tasks):
        notes.append(f"Incomplete trajectory in {count(incomplete, 'attempt')}; `hab show` says what is missing.")
    if errors := Counter(kind for each in tasks for kind in each.errors):
        notes.append(f"{count(errors.total(), 'error')} ({_breakdown(errors)}), not counted as failing.")
    if n_open := sum(each.n_no_verdict for each in tasks):
        bounds = " The bounds count all such attempts as fails, and then as passes." * any(t.verdicts for t in tasks)
        notes.append(f"No verdict, and no retry in its place: {count(n_open, 'attempt')}.{bounds}")
    if unscored := [each.task_id for each in tasks if each.is_unscored]:
        notes.append(f"Left out, with no verdict: {count(len(unscored), 'task')} ({listed(unscored)}).")
    if branched := [attempt for each in tasks for attempt in each.branched]:
        cost = total(usage for attempt in branched for usage in (attempt.usage, attempt.judge_usage)).cost_usd
        notes.append(
            f"Left out, as replays or branches of other attempts: {count(len(branched), 'attempt')} "
            f"({sum(attempt.passed is True for attempt in branched):,} passed, cost {formatting.dollars(cost)})."
        )
    if blank := sum(len(each.scored) - len(each.rewards) for each in tasks):
        notes.append(f"In no rate or mean, with neither a verdict nor a reward: {count(blank, 'attempt')}.")
    measured = any(c.kind == "mean" and t.declared[c.field].value is not None for c in declared for t in tasks)
    if measured and (lost := sum(columns.UNMEASURED in a.metadata for each in tasks for a in each.scored)):
        notes.append(f"Some metrics leave out {count(lost, 'older attempt')} whose files cannot be read.")
    if stops := Counter(reason for each in tasks for reason in each.stop_reasons if reason != hab.Ending.COMPLETED):
        notes.append(f"Stopped early and scored: {count(stops.total(), 'attempt')} ({_breakdown(stops)}).")
    if refused := sum(bool(a.metadata.get("refused_requests")) for each in tasks for a in each.fresh):
        notes.append(f"The gateway refused requests in {count(refused, 'attempt')}; their journals say which.")
    judged = sum(bool(each.verdicts) for each in tasks)
    if judged and (unmarked := sum(bool(each.rewards) and not each.verdicts for each in tasks)):
        notes.append(f"The pass rate leaves out {count(unmarked, 'task')} with no pass mark.")
    if changed := sum(each.n_inputs_changed for each in tasks):
        notes.append(f"{count(changed, 'answer')} rescored against other inputs than the agent had.")
    if mixed := [each.task_id for each in tasks if len(each.hashes) > 1]:
        notes.append(f"Pooled across versions of {count(len(mixed), 'task')} ({listed(mixed)}).")
    if any(len(_values("instruction_sha256", [each])) > 1 for each in tasks):
        notes.append("A task's instructions changed within a run; `--by instruction_sha256` tells them apart.")
    return notes


def suite_notes(agents: Sequence[Sequence[TaskResult]]) -> list[str]:
    """Whether the agents of one table can be ranked by it."""
    tasks = {frozenset((each.task_id, each.hashes) for each in tasks if each.scored) for tasks in agents}
    notes = []
    if len(tasks - {frozenset()}) > 1:
        notes.append("The agents were scored on different tasks or versions of them; `hab compare` pairs two by task.")
    revisions = [tasks[0].entries[0].agent.revision.shown() for tasks in agents]
    if any(len({each.get(key) for each in revisions} - {None, UNRECORDED}) > 1 for key in ("judge", "judge_settings")):
        notes.append("The agents had different judges; `hab rescore --judge` gives them the same.")
    return notes


def pairing_notes(
    a: Sequence[TaskResult], b: Sequence[TaskResult], names: tuple[str, str], *, with_settings: bool
) -> list[str]:
    """How two sides differ in anything but their harness and model."""
    ours, theirs = ({each.task_id: each for each in side if each.rewards} for side in (a, b))
    notes = [
        f"Left out, as only {name} has a verdict: {count(len(only), 'task')} ({listed(only)})."
        for name, own, other in ((names[0], ours, theirs), (names[1], theirs, ours))
        if (only := [task for task in own if task not in other])
    ]
    pairs = [(ours[task], theirs[task]) for task in ours if task in theirs]
    if changed := [left.task_id for left, right in pairs if left.hashes != right.hashes]:
        notes.append(f"The sides had different versions of {count(len(changed), 'task')} ({listed(changed)}).")
    first, second = a[0].entries[0].agent, b[0].entries[0].agent
    # Another harness has other code, and another model often has another address.
    expected = ["harness_version", "harness_code"] * (first.harness != second.harness)
    expected += ["model_address"] * (first.model != second.model)
    for key, before in first.revision.shown().items():
        if key not in expected and before != (after := second.revision.shown()[key]):
            notes.append(f"The sides differ in {key}: {before} and {after}.")
    for key in (key for key in VERSION_KEYS if with_settings or key not in ("instruction_sha256", "options")):
        sides = ([sorted(_values(key, [side])) for side in pair] for pair in pairs)
        differing = [(left, right) for left, right in sides if left != right]
        if differing:
            before, after = (
                listed([value[:12] if key.endswith("sha256") else value for value in side]) for side in differing[0]
            )
            notes.append(f"The sides differ in {key}: {before} and {after}.")
    if shared := _ids(a) & _ids(b):
        notes.append(f"On both sides: {count(len(shared), 'attempt')}.")
    return notes


def merge_notes(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Each note once, after the names of those that have it unless all do."""
    holders = split(((note, name) for name, own in notes.items() for note in own), lambda pair: pair[0])
    return [
        note if len(pairs) == len(notes) else f"{', '.join(name for _, name in pairs)}: {note}"
        for note, pairs in holders.items()
    ]


def _values(key: str, tasks: Iterable[TaskResult]) -> frozenset[str]:
    position = VERSION_KEYS.index(key)
    return frozenset(versions[position] for each in tasks for versions in each.versions)


def _ids(tasks: Iterable[TaskResult]) -> set[str]:
    return {entry.attempt.attempt_id for each in tasks for entry in each.entries}


def _breakdown(counts: Counter[str]) -> str:
    return ", ".join(kind if len(counts) == 1 else f"{n} {kind}" for kind, n in counts.most_common())
