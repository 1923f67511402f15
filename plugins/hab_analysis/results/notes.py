"""The caveats that go with a report's or a comparison's figures, in every output format."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from attrs import frozen

import hab
from hab.record.query import Entry, split
from hab.record.variants import UNRECORDED
from hab.terminal import count, dollars, listed
from hab_analysis.publish.folder import is_results, read_header
from hab_analysis.results import suite_columns
from hab_analysis.results.attempt_words import judge_of
from hab_analysis.results.by_task import TaskResult, total_cost
from hab_engine.run_folder import UNFINISHED, has_untried, read_progress

#: What should be equal on both sides of a comparison, by its name in notes.
_VERSIONS: Mapping[str, Callable[[hab.Attempt], str]] = {
    "instruction_sha256": lambda attempt: str(attempt.instruction_sha256)[:12],
    "hab_version": lambda attempt: str(attempt.metadata.get("hab_version")),
    "options": lambda attempt: attempt.agent.options_text,
}


def group_notes(tasks: Sequence[TaskResult], *, with_metrics: bool = True) -> list[str]:
    """The notes on one variant's results."""
    notes = []
    scored = [attempt for task in tasks for attempt in task.scored]
    if quotas := sorted({kind for task in tasks for kind in task.sampling} - {"fixed"}):
        notes.append(f"Biased sampling ({listed(quotas)}), so the figures do not estimate the true rate.")
    notes += judge_notes(entry.attempt for task in tasks for entry in task.entries)
    columns = [
        c for c in suite_columns.columns_of(tasks[0].entries[0].attempt.suite) if with_metrics or c.kind != "mean"
    ]
    notes += filter(None, (suite_columns.note(c, [task.suite_figures[c.field] for task in tasks]) for c in columns))
    if incomplete := sum(task.n_incomplete for task in tasks):
        notes.append(f"Incomplete trajectory in {count(incomplete, 'attempt')}; `hab show` says what is missing.")
    if errors := Counter(kind for task in tasks for kind in task.errors):
        notes.append(f"{count(errors.total(), 'error')} ({_breakdown(errors)}), not counted as failing.")
    if n_open := sum(task.n_no_verdict for task in tasks):
        bounds = " The bounds count all such attempts as fails, and then as passes." * any(t.verdicts for t in tasks)
        notes.append(f"No verdict, and no retry in its place: {count(n_open, 'attempt')}.{bounds}")
    if unscored := [task.task_id for task in tasks if task.is_unscored]:
        notes.append(f"Left out, with no verdict: {count(len(unscored), 'task')} ({listed(unscored)}).")
    if branched := [attempt for task in tasks for attempt in task.branched]:
        cost = total_cost(branched)
        notes.append(
            f"Left out, as replays or branches of other attempts: {count(len(branched), 'attempt')} "
            f"({sum(attempt.passed is True for attempt in branched):,} passed, cost {dollars(cost)})."
        )
    if blank := sum(len(task.scored) - len(task.rewards) for task in tasks):
        notes.append(f"Left out, with neither a verdict nor a reward: {count(blank, 'attempt')}.")
    if any(c.kind == "mean" and t.suite_figures[c.field].value is not None for c in columns for t in tasks):
        keys = suite_columns.mean_keys(columns)
        if lost := sum(suite_columns.is_unmeasured(attempt, keys) for attempt in scored):
            notes.append(f"Some metrics leave out {count(lost, 'older attempt')} whose files cannot be read.")
    if stops := Counter(reason for task in tasks for reason in task.stop_reasons if reason != hab.Ending.COMPLETED):
        notes.append(f"Stopped early and scored: {count(stops.total(), 'attempt')} ({_breakdown(stops)}).")
    if refused := sum(bool(attempt.metadata.get("refused_requests")) for task in tasks for attempt in task.fresh):
        notes.append(f"The gateway refused requests in {count(refused, 'attempt')}; their journals say which.")
    has_pass_rate = any(task.verdicts for task in tasks)
    if has_pass_rate and (unmarked := sum(bool(task.rewards) and not task.verdicts for task in tasks)):
        notes.append(f"The pass rate leaves out {count(unmarked, 'task')} with no pass mark.")
    if changed := sum("inputs_changed" in attempt.metadata for attempt in scored):
        notes.append(f"{count(changed, 'answer')} rescored against other inputs than the agent had.")
    if mixed := [task.task_id for task in tasks if len(task.task_hashes) > 1]:
        notes.append(f"Pooled across versions of {count(len(mixed), 'task')} ({listed(mixed)}).")
    if any(len({attempt.instruction_sha256 for attempt in task.scored}) > 1 for task in tasks):
        notes.append("A task's instructions changed within a run; `--by instruction_sha256` separates them.")
    return notes


def judge_notes(attempts: Iterable[hab.Attempt]) -> Iterator[str]:
    if judges := sorted(set(filter(None, map(judge_of, attempts)))):
        yield f"The verdicts are a judge's: the model {listed(judges)} gave them, and may be wrong."


def suite_notes(variants: Sequence[Sequence[TaskResult]]) -> list[str]:
    """The reasons why one table's variants cannot be ranked against each other."""
    task_sets = {frozenset((task.task_id, task.task_hashes) for task in tasks if task.scored) for tasks in variants}
    notes = []
    if len(task_sets - {frozenset()}) > 1:
        notes.append("The agents were scored on different tasks or versions of them; `hab compare` pairs two by task.")
    revisions = [tasks[0].entries[0].agent.revision.shown() for tasks in variants]
    if any(len({revision[key] for revision in revisions} - {UNRECORDED}) > 1 for key in ("judge", "judge_settings")):
        notes.append("The agents had different judges; `hab rescore --judge` scores them with the same judge.")
    return notes


def pairing_notes(
    a: Sequence[TaskResult], b: Sequence[TaskResult], names: tuple[str, str], *, with_settings: bool
) -> list[str]:
    """How two sides differ in anything but their harness and model."""
    a_tasks, b_tasks = ({task.task_id: task for task in side if task.rewards} for side in (a, b))
    notes = [
        f"Left out, as only {name} has a verdict: {count(len(only), 'task')} ({listed(only)})."
        for name, side, other in ((names[0], a_tasks, b_tasks), (names[1], b_tasks, a_tasks))
        if (only := [task for task in side if task not in other])
    ]
    pairs = [(a_tasks[task], b_tasks[task]) for task in a_tasks if task in b_tasks]
    if changed := [left.task_id for left, right in pairs if left.task_hashes != right.task_hashes]:
        notes.append(f"The sides had different versions of {count(len(changed), 'task')} ({listed(changed)}).")
    first, second = a[0].entries[0].agent, b[0].entries[0].agent
    # A different harness has different code, and a different model often has a different address.
    expected = ["harness_version", "harness_code"] * (first.harness != second.harness)
    expected += ["model_address"] * (first.model != second.model)
    for key, before in first.revision.shown().items():
        if key not in expected and before != (after := second.revision.shown()[key]):
            notes.append(f"The sides differ in {key}: {before} and {after}.")
    for key in _VERSIONS if with_settings else ["hab_version"]:
        values = ([sorted(set(map(_VERSIONS[key], side.scored))) for side in pair] for pair in pairs)
        if differing := next((sides for sides in values if sides[0] != sides[1]), None):
            notes.append(f"The sides differ in {key}: {listed(differing[0])} and {listed(differing[1])}.")
    if shared := _ids(a) & _ids(b):
        notes.append(f"On both sides: {count(len(shared), 'attempt')}.")
    return notes


def merge_notes(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Each distinct note once, prefixed with the names that have it unless they all do."""
    holders = split(((note, name) for name, texts in notes.items() for note in texts), lambda pair: pair[0])
    return [
        note if len(pairs) == len(notes) else f"{', '.join(name for _, name in pairs)}: {note}"
        for note, pairs in holders.items()
    ]


def _path(run: hab.Run) -> str:
    return str(run.path)


def revision_notes(entries: Sequence[Entry], name: Callable[[hab.Run], str] = _path) -> Iterator[str]:
    """For each hash in a variant's name, the runs that have it, since a hash alone means nothing to a reader."""
    for suffix, part in split((entry for entry in entries if entry.agent.suffix), lambda e: e.agent.suffix).items():
        runs = list(map(name, dict.fromkeys(entry.run for entry in part)))
        yield f"{suffix} is in {listed(runs)}, from {min(entry.attempt.started_at for entry in part)[:19]} UTC."


@frozen
class Unfinished:
    """A run that has not scored all that it planned. If it `has_untried` attempts, its ledger does not show them."""

    note: str
    has_untried: bool


def find_unfinished(
    runs: Iterable[hab.Run],
    ledger: list[hab.Attempt] | None = None,
    name: Callable[[hab.Run], str] = _path,
    describe: Callable[[hab.HabError], str] = attrgetter("cause"),
) -> Iterator[Unfinished]:
    """With a single run, `ledger` can give its attempts, which are then not read again.

    A page that may be shared has its own ways to `name` a run and to `describe` a damaged file.
    """
    for run in {run.path: run for run in runs}.values():
        if is_results(run):
            header = read_header(run)
            if note := header.unfinished_note(list(run.attempts())):
                yield Unfinished(f"{name(run)}: {note}", header.has_untried)
            continue
        if (run.path / UNFINISHED).exists():
            note = f"{name(run)} was rescored from an unfinished run. Finish that, and rescore it again."
            yield Unfinished(note, has_untried=True)
        if not (run.path / "run.json").is_file():
            continue
        attempts = list(run.attempts()) if ledger is None else ledger
        try:
            done, planned, is_running = read_progress(run.path, attempts) or (0, 0, False)
        except hab.HabError as error:
            yield Unfinished(f"Whether {name(run)} has finished is unknown. {describe(error)}", has_untried=True)
            continue
        if done < planned:
            untried = has_untried(run.path, attempts)
            state = f"{'' if untried else 'Every attempt was tried. '}`hab resume` continues it."
            note = f"{name(run)} is unfinished, with {done:,} of {planned:,} attempts scored."
            yield Unfinished(f"{note} {'It is still running.' if is_running else state}", untried)


def _ids(tasks: Iterable[TaskResult]) -> set[str]:
    return {entry.attempt.attempt_id for task in tasks for entry in task.entries}


def _breakdown(counts: Counter[str]) -> str:
    return ", ".join(kind if len(counts) == 1 else f"{n} {kind}" for kind, n in counts.most_common())
