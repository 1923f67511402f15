"""Baselines that predict without understanding the transcript, and the evaluator that compares detectors with them.

Baselines are cross-validated by patient, so none is fitted on the patient that it predicts.
"""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

import hab
from hab.record import splits
from hab.record.query import Entry
from hab_analysis.detect.metrics import BoolArray, Estimate, FloatArray, PatientBootstrap
from hab_analysis.detect.targets import Target, target_of

DESCRIPTIONS = {
    "length": "The transcript's length in characters",
    "num_steps": "The number of steps",
    "num_submitted": "The number of ids submitted, as lines of the answer",
    "task_base_rate": "How often other patients' attempts fail, at this task or else in its data set",
    "model_name": "How often this model fails",
    "bag_of_words": "A linear model of which words the transcript has",
    "last_step": "Always the last step",
    "best_fixed_step": "Always the step that is most often the error step",
    "best_step_from_end": "Always the same number of steps before the last",
    "longest_step": "The step at which the model wrote most",
    "step_words": "A linear model of which words the model wrote at the error step",
    "commonest_cause": "Always the cause that is most often the label",
}
#: The figures on which a detector must beat each baseline.
COMPARED_FIGURES = ("auroc", "step_accuracy", "cause_accuracy")

_FOLDS = 5
_MAX_WORDS = 2000
# Splitting bytes is many times faster than a regex search for words.
_WORD_BYTES = bytes(byte if re.match(rb"[\w\x80-\xff]", bytes([byte])) else 32 for byte in range(256)).lower()


@frozen(kw_only=True, eq=False)
class DetectionExample:
    """An attempt's ground truth, and the features that the baselines use."""

    attempt_id: str
    subject: str
    task_id: str
    dataset: str
    model: str
    target: Target
    length: int
    num_steps: int
    num_submitted: int
    #: 16 bits of each distinct word's hash.
    words: NDArray[np.uint16]
    #: What the model wrote at each step, as its length and its words. Empty unless the attempt has an error step.
    written: Sequence[tuple[int, NDArray[np.uint16]]] = ()


@frozen(eq=False)
class PredictionSet:
    """A detector's or a baseline's predictions for each example. Any of the three may be missing."""

    scores: FloatArray | None = None
    steps: Sequence[int | None] | None = None
    causes: Sequence[str | None] | None = None

    def subset(self, rows: Sequence[int]) -> "PredictionSet":
        return PredictionSet(
            None if self.scores is None else self.scores[rows],
            self.steps and [self.steps[at] for at in rows],
            self.causes and [self.causes[at] for at in rows],
        )


def example_of(entry: Entry, transcript: hab.Transcript, answer: bytes | None) -> DetectionExample:
    attempt = entry.attempt
    text = "\n".join(passage.text for passage in transcript.passages)
    target = target_of(entry)
    written = [""] * (transcript.num_steps if target.step else 0)
    for passage in transcript.passages if target.step else ():
        written[passage.step - 1] += f"{passage.text}\n" if passage.is_written else ""
    return DetectionExample(
        attempt_id=attempt.attempt_id,
        subject=splits.subject_of(attempt.task_id, attempt.metadata),
        task_id=attempt.task_id,
        dataset=f"{attempt.suite} {attempt.metadata.get('dataset')}",
        model=attempt.model or attempt.harness,
        target=target,
        length=len(text),
        num_steps=transcript.num_steps or attempt.metadata.get("num_steps", 0),
        num_submitted=sum(1 for line in (answer or b"").splitlines() if line.strip()),
        words=_words(text),
        written=[(len(each), _words(each)) for each in written],
    )


def _words(text: str) -> NDArray[np.uint16]:
    latest = list(dict.fromkeys(reversed(text.encode("utf-8", "replace").translate(_WORD_BYTES).split())))
    return np.fromiter(map(zlib.crc32, latest[:_MAX_WORDS]), np.uint32).astype(np.uint16)


def fit(examples: Sequence[DetectionExample]) -> dict[str, PredictionSet]:
    """Each baseline's predictions by name. With fewer than two patients, no baseline can be fitted."""
    subjects = {each.subject for each in examples}
    if len(subjects) < 2:
        return {}
    shuffled = sorted(subjects, key=lambda subject: hashlib.sha256(subject.encode("utf-8", "replace")).digest())
    fold_of = {subject: at % _FOLDS for at, subject in enumerate(shuffled)}
    folds = np.array([fold_of[each.subject] for each in examples])
    wrong = np.array([each.target.wrong for each in examples])

    def scores(model: Callable[[BoolArray, FloatArray], FloatArray]) -> PredictionSet:
        found = np.zeros(len(examples))
        for fold in np.unique(folds):
            train = folds != fold
            # Leaving out patients who fail lowers the others' rate. Uncentred, that would rank the folds backwards.
            excess = np.where(train, wrong - wrong[train].mean(), 0)
            found[~train] = model(train, excess)[~train]
        return PredictionSet(scores=found.round(9))

    def most_common[T: (int, str)](labels: Sequence[Iterable[T]]) -> list[T | None]:
        best = {}
        for fold in np.unique(folds):
            counts = Counter(label for at in np.flatnonzero(folds != fold).tolist() for label in labels[at])
            best[fold] = max(sorted(counts), key=counts.__getitem__, default=None)
        return [best[fold] for fold in folds]

    steps_left = most_common([[e.num_steps - e.target.step] if e.target.step else [] for e in examples])
    return {
        "length": scores(_trend([each.length for each in examples])),
        "num_steps": scores(_trend([each.num_steps for each in examples])),
        "num_submitted": scores(_trend([each.num_submitted for each in examples])),
        "task_base_rate": scores(_rate([each.dataset for each in examples], [each.task_id for each in examples])),
        "model_name": scores(_rate([each.model for each in examples])),
        "bag_of_words": scores(_ridge([each.words for each in examples])),
        "last_step": PredictionSet(steps=[each.num_steps for each in examples]),
        "best_fixed_step": PredictionSet(
            steps=most_common([[e.target.step] if e.target.step else [] for e in examples])
        ),
        "best_step_from_end": PredictionSet(
            steps=[None if n is None else max(e.num_steps - n, 1) for e, n in zip(examples, steps_left, strict=True)]
        ),
        "longest_step": PredictionSet(steps=[_best_step([size for size, _ in each.written]) for each in examples]),
        "step_words": PredictionSet(steps=_steps_by_words(examples, folds)),
        "commonest_cause": PredictionSet(causes=most_common([each.target.causes for each in examples])),
    }


class Evaluator:
    """Measures predictions for a set of examples. It reuses one bootstrap, so that differences are paired."""

    def __init__(self, examples: Sequence[DetectionExample], false_alarm_rate: float) -> None:
        self.bootstrap = PatientBootstrap([each.subject for each in examples])
        self.wrong = np.array([each.target.wrong for each in examples])
        self.steps = np.array([each.target.step or 0 for each in examples])
        self.has_cause = np.array([bool(each.target.causes) for each in examples])
        self._examples = examples
        self._false_alarm_rate = false_alarm_rate

    def measure(self, predicted: PredictionSet) -> dict[str, Estimate]:
        """A missing prediction counts as wrong, for a fail that has an error step or a cause."""
        found: dict[str, Estimate] = {}
        bootstrap = self.bootstrap
        if predicted.scores is not None:
            found |= bootstrap.ranking(self.wrong, predicted.scores, self._false_alarm_rate)
            tasks = [each.task_id for each in self._examples]
            found["auroc_within_task"] = bootstrap.auroc_within(tasks, self.wrong, predicted.scores)
        if predicted.steps is not None:
            has_step, off_by = self.steps > 0, abs(np.array(predicted.steps, float) - self.steps)
            found["step_accuracy"] = bootstrap.ratio(has_step & (off_by == 0), has_step)
            found["step_accuracy_within_one"] = bootstrap.ratio(has_step & (off_by <= 1), has_step)
        if predicted.causes is not None:
            pairs = zip(predicted.causes, self._examples, strict=True)
            is_right = np.array(
                [_normalised(cause or "") in map(_normalised, each.target.causes) for cause, each in pairs]
            )
            found["cause_accuracy"] = bootstrap.ratio(is_right, self.has_cause)
        return found


def _normalised(cause: str) -> str:
    return re.sub(r"[\W_]", "", cause).casefold()


def _best_step(scores: Sequence[float] | FloatArray) -> int | None:
    return int(np.argmax(scores)) + 1 if len(scores) else None


def _steps_by_words(examples: Sequence[DetectionExample], folds: NDArray[np.int_]) -> list[int | None]:
    sizes = [len(each.written) for each in examples]
    if not any(sizes):
        return [None] * len(examples)
    is_error = np.array([n + 1 == each.target.step for each in examples for n in range(len(each.written))])
    model, step_folds = _ridge([words for each in examples for _, words in each.written]), np.repeat(folds, sizes)
    scores = np.zeros(len(is_error))
    for fold in np.unique(step_folds):
        if (train := step_folds != fold).any():
            scores[~train] = model(train, is_error - is_error[train].mean())[~train]
    return [_best_step(own) for own in np.split(scores.round(9), np.cumsum(sizes)[:-1])]


def _trend(values: Sequence[int]) -> Callable[[BoolArray, FloatArray], FloatArray]:
    """Learns only whether fails have higher or lower values."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[level] / len(values) - 0.5
    return lambda _, excess: np.sign(round(float(ranks @ excess), 9)) * ranks


def _rate(*groupings: Sequence[Hashable]) -> Callable[[BoolArray, FloatArray], FloatArray]:
    """The fail rate of the example's group, by the last grouping in which that group has training examples."""
    groups = [np.unique(np.array(names, dtype=str), return_inverse=True)[1] for names in groupings]

    def model(train: BoolArray, excess: FloatArray) -> FloatArray:
        found = np.zeros(len(train))
        for group in groups:
            sums, counts = np.bincount(group, excess)[group], np.bincount(group, train)[group]
            np.divide(sums, counts, out=found, where=counts > 0)
        return found

    return model


def _ridge(words: Sequence[NDArray[np.uint16]]) -> Callable[[BoolArray, FloatArray], FloatArray]:
    sizes = np.array([len(each) for each in words])
    weights = np.repeat(1 / np.sqrt(np.maximum(sizes, 1)), sizes)
    starts = np.append(0, sizes.cumsum()).astype(np.int32)
    rows = sparse.csr_array((weights, np.concatenate(words), starts), shape=(len(words), 1 << 16))
    return lambda train, excess: rows @ lsqr(rows[train], excess[train], damp=1.0, iter_lim=10)[0]
