"""Grade a submission against the answer key beside this file.

Usage: python3 verify.py SUBMISSION FOLDER
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hab_automd.task import binary, survival
from hab_automd.task.validate import MAX_BYTES, Invalid, Key, read_submission

KEY_FILE = "answer_key.json"
#: What an uninformed prediction scores, for each primary metric.
NULL_SCORES = {"ctd": 0.5, "auroc": 0.5, "min_se_ppv": 0.0, "utility": 0.0}


class AnswerKey(NamedTuple):
    """The hidden test set, in the label file's order. Only a survival task has `durations` and a `grid`."""

    columns: Sequence[str]
    keys: Sequence[Key]
    events: Sequence[bool]
    durations: Sequence[float] = ()
    grid: Sequence[float] = ()

    @classmethod
    def parse(cls, data: bytes) -> "AnswerKey":
        fields = json.loads(data)
        return cls(**fields | {"keys": [tuple(key) for key in fields["keys"]]})

    def dump(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @property
    def primary(self) -> str:
        if self.grid:
            return "ctd"
        return "utility" if "ICULOS" in self.columns else "min_se_ppv" if "PredictedLabel" in self.columns else "auroc"

    def outcomes(self) -> list[survival.Outcome]:
        return [survival.Outcome(*pair) for pair in zip(self.durations, self.events, strict=True)]

    def stays(self) -> list[list[int]]:
        """For a task with a row an hour, each patient's rows in order of time."""
        rows: dict[str, list[int]] = {}
        for index in sorted(range(len(self.keys)), key=lambda i: float(self.keys[i][1])):
            rows.setdefault(self.keys[index][0], []).append(index)
        return list(rows.values())


def grade(submission: bytes | None, key: AnswerKey) -> dict[str, Any]:
    """The metrics. `normalized` is the reward: 0 for no skill or an invalid file, and 1 for a perfect one."""
    try:
        if submission is None:
            raise Invalid("no submission was written")
        predictions = read_submission(submission, key.columns, key.keys)
    except Invalid as error:
        return {"valid": False, "reason": str(error), "normalized": 0.0}
    scores = _survival_scores(predictions, key) if key.grid else _binary_scores(predictions, key)
    null = NULL_SCORES[key.primary]
    return {"valid": True, **scores, "normalized": min(max((scores[key.primary] - null) / (1 - null), 0.0), 1.0)}


def _survival_scores(curves: survival.Curves, key: AnswerKey) -> dict[str, Any]:
    arguments = curves, key.outcomes(), key.grid
    ibs, nbll = survival.integrated_losses(*arguments)
    ece = survival.calibration_error(*arguments)
    return {"ctd": survival.concordance(*arguments), "ibs": ibs, "nbll": nbll, "ece": ece}


def _binary_scores(predictions: Sequence[Sequence[float]], key: AnswerKey) -> dict[str, Any]:
    risk = [row[0] for row in predictions]
    flagged = [row[-1] == 1 for row in predictions]
    scores = {
        "auroc": binary.auroc(key.events, risk),
        "auprc": binary.average_precision(key.events, risk),
        "brier": binary.brier(key.events, risk),
        "ece": binary.calibration_error(key.events, risk),
    }
    if key.primary == "min_se_ppv":
        scores["min_se_ppv"] = binary.min_se_ppv(key.events, flagged)
    if key.primary == "utility":
        stays = (([key.events[i] for i in rows], [flagged[i] for i in rows]) for rows in key.stays())
        scores["utility"] = binary.sepsis_utility(stays)
    return scores


def main(answer: Path, folder: Path) -> None:
    submission = None
    if answer.is_file() and not answer.is_symlink():
        with answer.open("rb") as file:
            submission = file.read(MAX_BYTES + 1)
    metrics = grade(submission, AnswerKey.parse(Path(__file__).with_name(KEY_FILE).read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2))
    (folder / "reward.txt").write_text(f"{metrics['normalized']!r}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
