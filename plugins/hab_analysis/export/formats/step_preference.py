"""Pairs of replies at a step where an attempt was branched, located or given a slip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import hab
from hab.record import labels, query
from hab_analysis.export.format import ExportOptions, graded_reward
from hab_analysis.export.formats.preference import Preference, action_of
from hab_analysis.export.sample import ExportSample, Labeller


class StepPreference(Preference):
    """A row for each step that attempts branched from, if its replies led to different verdicts."""

    description = (
        "A row is a step at which an attempt was branched, located or given a slip. `prompt` is the history up to "
        "there, `chosen` is a reply that led to a pass, and `rejected` one that led to a fail. `chosen_labels` and "
        "`rejected_labels` describe the attempts."
    )
    keeps_copies = reuses_attempts = True

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        super().__init__(options, labels)
        self._parents: set[str] = set()

    def entries(self, runs: Sequence[hab.Run]) -> Iterator[query.Entry]:
        """Also includes the runs' copies of parents, and the rollouts that passed from an error step."""
        given = {attempt.attempt_id: labels.location(run, attempt) for run in runs for attempt in run.attempts()}
        related = [each for run in runs for each in run.related()]
        self._parents = {a.lineage.parent_id for run in (*runs, *related) for a in run.attempts() if a.lineage}
        for entry in query.scan_named([*runs, *related]):
            attempt, lineage = entry.attempt, entry.attempt.lineage
            if lineage and lineage.kind == "rollout":
                found = given.get(lineage.parent_id)
                if not (attempt.passed and found and found.decisive_step == lineage.step):
                    continue
            if entry.run in runs or attempt.attempt_id not in given:
                yield entry

    def groups(self, samples: Iterator[ExportSample]) -> Iterator[Sequence[ExportSample]]:
        parents: dict[str, query.Entry] = {}
        forks: defaultdict[tuple[str, int, str], list[query.Entry]] = defaultdict(list)
        for sample in samples:
            entry, lineage = query.Entry(sample.run, sample.attempt, agent=sample.agent), sample.attempt.lineage
            if sample.attempt.attempt_id in self._parents:
                parents[sample.attempt.attempt_id] = entry
            if lineage and (step := lineage.step):
                # Branches that were sent a message or a new prompt share their prompt only with each other.
                prompt = lineage.branch_id if lineage.has_other_prompt else ""
                forks[lineage.parent_id, step, prompt].append(entry)
        for (parent, step, prompt), branches in forks.items():
            members = [(parents[parent], step)] if parent in parents and not prompt else []
            if pair := self._pair([*members, *((entry, _own_step(entry)) for entry in branches)]):
                yield [ExportSample.load(entry) for entry in pair]

    def fork(self, chosen: ExportSample, rejected: ExportSample) -> tuple[int, int]:
        def step(sample: ExportSample, other: ExportSample) -> int:
            lineage = other.attempt.lineage
            is_parent = lineage and lineage.parent_id == sample.attempt.attempt_id
            return lineage.step if lineage and lineage.step and is_parent else _own_step(sample)

        return step(chosen, rejected), step(rejected, chosen)

    def _pair(self, members: Sequence[tuple[query.Entry, int]]) -> tuple[query.Entry, query.Entry] | None:
        """A pass with the action that passed most often, and a fail with the action that passed least often."""
        by_action: defaultdict[str, list[query.Entry]] = defaultdict(list)
        for entry, step in members:
            sample = ExportSample.load(entry)
            if step <= len(turns := sample.trajectory.turns) and not (
                entry.attempt.passed and step == sample.slip_step
            ):
                by_action[action_of(turns[step - 1].reply)].append(entry)
        rated = [(fmean(e.verdict == "pass" for e in same), entry) for same in by_action.values() for entry in same]
        passes = [each for each in rated if each[1].verdict == "pass"]
        fails = [each for each in rated if each[1].verdict == "fail" and self.options.filters.admit_causes(each[1])]
        if not passes or not fails:
            return None
        best = max(passes, key=lambda each: (each[0], graded_reward(each[1]) or 0.0))
        worst = min(fails, key=lambda each: each[0])
        return (best[1], worst[1]) if best[0] > worst[0] else None


def _own_step(branch: query.Entry) -> int:
    step = branch.attempt.lineage and branch.attempt.lineage.first_own_step
    assert step
    return step


FORMAT = StepPreference
