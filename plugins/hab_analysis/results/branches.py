"""An attempt's branches, grouped by where they start and who continued, for `hab show` and the viewer."""

from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

import hab
from hab.record.query import Entry, read_apart, split
from hab.terminal import count
from hab_analysis.results import attempt_words, stats


@frozen(kw_only=True)
class BranchGroup:
    """Branches of one parent that had the same start and the same agent."""

    #: The parent's first step that is not replayed, or 0 for a replay.
    step: int
    agent: str
    members: Sequence[hab.Attempt]

    @property
    def is_rollouts(self) -> bool:
        """Only rollouts measure the pass rate after a parent's step. A branch may have another model or prompt."""
        return self.members[0].lineage is not None and self.members[0].lineage.kind == "rollout"

    @property
    def verdicts(self) -> list[float]:
        return [float(attempt.passed) for attempt in self.members if attempt.passed is not None]

    @property
    def pass_rate(self) -> float | None:
        return stats.mean(self.verdicts) if self.verdicts else None

    @property
    def interval(self) -> stats.Interval | None:
        return stats.mean_interval(self.verdicts, len(self.verdicts)) if self.verdicts else None

    @property
    def kind(self) -> str:
        return ", ".join(attempt_words.kinds(self.members[0]))

    @property
    def passed(self) -> str:
        return f"{sum(self.verdicts):,.0f} of {len(self.verdicts):,}" if self.verdicts else "-"

    def sentence(self) -> str:
        start = {0: "Replayed", 1: "From the start"}.get(self.step, f"After step {self.step - 1}")
        parts = [f"{self.passed} passed"] if self.verdicts else []
        if n_other := len(self.members) - len(self.verdicts):
            parts.append(f"{count(n_other, 'attempt')} neither passed nor failed")
        return f"{start}: {', and '.join(parts)} ({self.kind}, by {self.agent})."


def parent_of(entry: Entry) -> str:
    """The id of the attempt's parent, or "" if it has none."""
    return entry.attempt.lineage.parent_id if entry.attempt.lineage else ""


def read_nested(runs: Iterable[hab.Run]) -> list[Entry]:
    """The runs' rollouts and copies of parents. They are named apart, so that they change no name in a report."""
    return [entry for found in read_apart(*([inner] for run in runs for inner in run.related())) for entry in found]


def branch_groups(branches: Iterable[Entry], names: Mapping[hab.Variant, str]) -> list[BranchGroup]:
    """The branches of one parent, in the order of their steps."""

    def start(entry: Entry) -> tuple[int, str, str, str]:
        lineage = entry.attempt.lineage
        assert lineage
        change = lineage.branch_id if lineage.edits or lineage.kind == "injection" else ""
        return lineage.step or 0, lineage.kind, names[entry.agent], change

    return [
        BranchGroup(step=step, agent=agent, members=[entry.attempt for entry in members])
        for (step, _, agent, _), members in sorted(split(branches, start).items())
    ]
