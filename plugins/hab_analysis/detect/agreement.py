"""What a detector's scores mean, and where they disagree with the labels, for `hab score-detector` and the viewer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from attrs import frozen

import hab
from hab.record.query import Entry
from hab.terminal import count, listed
from hab_analysis.detect.predictions import PredictionFile
from hab_analysis.detect.targets import Target, has_target, target_of

KINDS = {"false_alarm": "false alarm", "missed": "missed fail", "other_step": "wrong step"}
_ID_PROBLEMS = {
    "missing": ("attempt", "with no usable prediction, and left out"),
    "unknown": ("id", "not in the run"),
    "repeated": ("id", "repeated, and counted once if the rows agree or else left out"),
    "unlabelled": ("id", "of an error, a replay or an attempt with no verdict"),
}


@frozen
class ScoreScale:
    """A file's lowest and highest scores. One of at least `threshold` predicts a wrong answer."""

    low: float
    high: float
    threshold: float
    #: The ends of the scale whose middle is the threshold, unless the user gave that.
    guessed: tuple[float, float] | None = None

    def meaning(self) -> str:
        said = (
            f"Its scores run from {self.low:g} to {self.high:g}, and a higher one means that the answer is more likely "
            f"wrong. A score of {self.threshold:g} or more predicts a fail"
        )
        if not self.guessed:
            return f"{said}."
        scale = "{:g} to {:g}".format(*self.guessed)
        return f"{said}: the middle of a scale of {scale}, which is guessed from the scores. --threshold sets it."


def scale_of(file: PredictionFile, threshold: float | None = None) -> ScoreScale:
    """The scale is 0 to 1, 0 to 100, or else the scores' own range. By default, the threshold is its middle."""
    scores = [prediction.score for prediction in file.by_id.values()] or [0]
    low, high = min(scores), max(scores)
    if threshold is not None:
        return ScoreScale(low, high, threshold)
    is_usual = low >= 0 and (high <= 1 or 10 < high <= 100)
    start, end = (0, 1 if high <= 1 else 100) if is_usual else (low, high)
    return ScoreScale(low, high, start / 2 + end / 2, (start, end))


@frozen
class Disagreement:
    """A detector flagged a pass, missed a fail, or named a step that is not the fail's error step."""

    kind: Literal["false_alarm", "missed", "other_step"]
    entry: Entry
    prediction: hab.Prediction
    target: Target


def disagreements(
    entries: Iterable[Entry], predictions: Mapping[str, hab.Prediction], threshold: float
) -> list[Disagreement]:
    """Disagreements about the verdict come first, ordered by the detector's confidence."""
    found = []
    for entry in entries:
        if not (prediction := predictions.get(entry.attempt.attempt_id)) or not has_target(entry.attempt):
            continue
        target = target_of(entry)
        if (prediction.score >= threshold) != target.wrong:
            found.append(Disagreement("missed" if target.wrong else "false_alarm", entry, prediction, target))
        elif target.step and prediction.step not in (None, target.step):
            found.append(Disagreement("other_step", entry, prediction, target))
    return sorted(found, key=lambda each: (each.kind == "other_step", -abs(each.prediction.score - threshold)))


def disagreement_note(found: Sequence[Disagreement], n_predicted: int) -> str:
    kinds = Counter(each.kind for each in found)
    parts = ", ".join(count(n, KINDS[kind]) for kind, n in sorted(kinds.items()))
    return f"It disagrees with the label on {len(found):,} of {count(n_predicted, 'attempt')}{parts and ': '}{parts}."


def no_match(name: str, file: PredictionFile, ids: Sequence[str], *, with_ids: bool = True) -> hab.HabError:
    """The error for a file that has a score for none of the attempts with these ids."""
    has = f" It has {listed(sorted(file.ids)) or 'no rows'}, and the run has {listed(ids) or 'no verdict'}."
    return hab.HabError(f"{name} has no score for any attempt.{has * with_ids}", "Is it from this run?")


def unscored_ids(file: PredictionFile, entries: Sequence[Entry], chosen: Sequence[str]) -> dict[str, list[str]]:
    """The ids that cannot be scored, by the reason. `entries` are all of the runs' attempts."""
    labelled = {entry.attempt.attempt_id: has_target(entry.attempt) for entry in entries}
    return {
        "missing": [name for name in chosen if name not in file.by_id],
        "unknown": sorted(file.ids - labelled.keys()),
        "repeated": list(file.repeated),
        "unlabelled": sorted(name for name in file.ids if labelled.get(name) is False),
    }


def id_warnings(unscored: Mapping[str, Sequence[str]], *, with_ids: bool = True) -> Iterator[str]:
    for key, (noun, problem) in _ID_PROBLEMS.items():
        if ids := unscored[key]:
            yield f"{count(len(ids), noun)} {problem}" + f" (`{key}` in --json): {listed(ids)}" * with_ids
