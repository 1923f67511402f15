"""The step at which an attempt went wrong, how that is known, and which attempts grew from another."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import attrs
from attrs import frozen

import hab
from hab.files import dump_json, load_json, to_json, write_atomic

type BranchKind = Literal["replay", "branch", "rollout", "injection"]
type Origin = Literal["located", "injected", "explained"]
type Status = Literal["located", "undecided", "never_solvable", "diverged", "not_replayable", "unfinished"]

#: Metadata of an attempt that began with another's steps. `BRANCH_STEP` is the first that is not the parent's, and a
#: replay has none. Attempts with one `BRANCH_ID` had the same start.
BRANCH_KIND, BRANCH_ID, BRANCH_STEP = "branch_kind", "branch_id", "branch_step"
PARENT, PARENT_RUN = "parent_attempt_id", "parent_run_id"
#: That step's number in the attempt itself, only where calls that overlap have made it another.
OWN_STEP = "branch_own_step"
#: What the user changed at that step: `message`, `reply` or both, as a list.
BRANCH_EDITS = "branch_edits"
#: The steps whose replies the user wrote, in this branch or in one that it grew from.
EDITED_STEPS = "edited_steps"
#: Metadata of an attempt that holds a planted slip: `True`, the slip's kind, and its step.
INJECTED, SLIP, SLIP_STEP = "injected", "slip", "slip_step"
#: `True` where a fail would prove nothing of an inherited slip: the parent was not lost by it, or the user stepped in.
SLIP_EXCUSED = "slip_excused"
#: Metadata of a fail: the step of its slip, and the first step that its suite blames.
ERROR_STEP, EXPLAINED_STEP = "error_step", "explained_step"
LINEAGE_KEYS = (
    *(BRANCH_KIND, BRANCH_ID, BRANCH_STEP, PARENT, PARENT_RUN, OWN_STEP, BRANCH_EDITS, EDITED_STEPS),
    *(INJECTED, SLIP, SLIP_STEP, SLIP_EXCUSED),
)
#: What `label_metadata` adds, from files beside the ledger.
LABEL_KEYS = ("label_step", "label_origin", "decisive_step", "locate_status", "rollout_model")
#: Folders of a run that are runs too: copies of the parents of its attempts, and the rollouts of `hab locate`.
PARENTS, ROLLOUTS = "parents", "rollouts"

#: Where a run keeps what `hab locate` found.
FOLDER = "labels"

_FORMAT = 1


@frozen
class StepLabel:
    """Where a fail went wrong. `detail` says in a sentence how that is known."""

    step: int
    origin: Origin
    detail: str

    @property
    def is_proven(self) -> bool:
        """An explanation says where evidence was shown, which is only a guess at where the attempt was lost."""
        return self.origin != "explained"

    def __str__(self) -> str:
        return f"Step {self.step} ({self.origin}). {self.detail}"


@frozen
class Probe:
    """The rollouts that went live at `step`, and a 95% interval of their pass rate."""

    step: int
    passes: int
    rollouts: int
    interval: tuple[float, float]


@frozen(kw_only=True)
class Location:
    """What `hab locate` found for one fail. `interval` holds the decisive step with a probability of 95%."""

    attempt_id: str
    task_id: str
    status: Status
    detail: str
    decisive_step: int | None = None
    probability: float | None = None
    interval: tuple[int, int] | None = None
    model: str | None = None
    first_guess: int | None = None
    probes: tuple[Probe, ...] = ()
    cost_usd: float | None = 0.0


def counts_in_pass_rate(attempt: hab.Attempt) -> bool:
    """Whether the attempt is a fresh one. One that was given another's steps is no sample of its agent."""
    return PARENT not in attempt.metadata


def is_replay(attempt: hab.Attempt) -> bool:
    """An earlier release let `--metadata` set the kind, but never the parent."""
    return attempt.metadata.get(BRANCH_KIND) == "replay" and PARENT in attempt.metadata


def step_label(run: hab.Run, attempt: hab.Attempt, findings: Iterable[hab.Finding] = ()) -> StepLabel | None:
    """A fail's best-founded label. The suite's `findings` matter only for a ledger that lacks `explained_step`."""
    if attempt.passed is not False:
        return None
    metadata = attempt.metadata
    if (found := location(run, attempt)) and found.decisive_step:
        return StepLabel(found.decisive_step, "located", found.detail)
    if step := metadata.get(ERROR_STEP) if metadata.get(INJECTED) else None:
        return StepLabel(step, "injected", f"The slip {metadata.get(SLIP)} was planted there.")
    if step := metadata.get(EXPLAINED_STEP) or explained_step(findings):
        return StepLabel(step, "explained", "The model was first shown there what it went on to miss.")
    return None


def proven_label(run: hab.Run, attempt: hab.Attempt) -> StepLabel | None:
    """The only step that may be given out as ground truth."""
    label = step_label(run, attempt)
    return label if label and label.is_proven else None


def explained_step(findings: Iterable[hab.Finding]) -> int | None:
    return min((each.step for each in findings if each.kind == "miss" and each.step), default=None)


def with_labels(run: hab.Run, attempt: hab.Attempt) -> hab.Attempt:
    """The attempt as a reader should see it, with its label and what `hab locate` found among its metadata."""
    added = label_metadata(run, attempt)
    return attrs.evolve(attempt, metadata={**attempt.metadata, **added}) if added else attempt


def label_metadata(run: hab.Run, attempt: hab.Attempt) -> hab.Json:
    found, label = location(run, attempt), proven_label(run, attempt)
    added: dict[str, object] = {}
    if found or label:
        added |= {"label_step": label and label.step, "label_origin": label and label.origin}
    if found:
        added |= {"locate_status": found.status, "decisive_step": found.decisive_step, "rollout_model": found.model}
    return added


def location(run: hab.Run, attempt: hab.Attempt) -> Location | None:
    if attempt.passed is not False or not os.path.isfile(path := _path(run, attempt.attempt_id)):  # noqa: PTH113
        return None
    try:
        return load_json(Path(path).read_bytes(), Location)
    except ValueError as error:
        raise hab.HabError(f"{path} is damaged ({error}).", "Delete it, and `hab locate` writes it again.") from error


def store_location(run: hab.Run, found: Location) -> None:
    write_atomic(Path(_path(run, found.attempt_id)), dump_json({"format": _FORMAT, **to_json(found)}, indent=2))


def related_runs(run: hab.Run) -> list[hab.Run]:
    """The runs that are kept inside this one, if it has any: its attempts' parents, and their rollouts."""
    folders = (run.path / name for name in (PARENTS, ROLLOUTS))
    return [hab.Run(folder) for folder in folders if (folder / "attempts.jsonl").is_file()]


def with_related(runs: Iterable[hab.Run]) -> list[hab.Run]:
    """Each run, and after it those that are kept inside it."""
    return [each for run in runs for each in (run, *related_runs(run))]


def _path(run: hab.Run, attempt_id: str) -> str:
    """As text, since making a `Path` for each of thousands of fails is slow."""
    return f"{run.path}/{FOLDER}/{quote(attempt_id, safe='')}.json"
