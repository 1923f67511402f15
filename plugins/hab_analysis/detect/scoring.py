"""`hab score-detector`: from files of predictions to every figure, as JSON."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

import hab
from hab.record import query
from hab.terminal import count, listed, progress, say
from hab_analysis.detect import baselines
from hab_analysis.detect.baselines import CONTESTED, Example, Guesses, Yardstick
from hab_analysis.detect.metrics import Estimate, reliability
from hab_analysis.detect.predictions import PredictionFile, read_predictions
from hab_analysis.detect.selection import select
from hab_analysis.detect.targets import has_target
from hab_analysis.detect.transcripts import transcript_of
from hab_analysis.results.columns import columns_of

FIGURES = (
    *("auroc", "auroc_within_task", "average_precision", "balanced_accuracy", "recall_at_false_alarm_rate"),
    *("brier", "calibration_error", "step_accuracy", "step_accuracy_within_one", "cause_accuracy"),
)
_FEW_PATIENTS = 20


@frozen(kw_only=True)
class ScoreOptions:
    """The flags of `hab score-detector`."""

    where: Mapping[str, str]
    by: Sequence[str]
    split: str | None
    test_fraction: float
    threshold: float
    false_alarm_rate: float


def score(runs: Sequence[hab.Run], paths: Sequence[Path], options: ScoreOptions) -> hab.Json:
    """One file's scores, or two files' under `detectors` with their `comparison`."""
    files = [read_predictions(path) for path in paths]
    scorer = Scorer(query.read(runs), options)
    for file in files:
        scorer.require_some(file)
    reports = [scorer.report(file) for file in files]
    return reports[0] if len(files) == 1 else {"detectors": reports, "comparison": scorer.compare(*files)}


class Scorer:
    """Scores predictions on the chosen attempts. Shortcuts are fitted on all that have a verdict, chosen or not."""

    def __init__(self, entries: list[query.Entry], options: ScoreOptions) -> None:
        for key in options.by:
            query.require_key(entries, key)
        self._options = options
        self._known = {entry.attempt.attempt_id for entry in entries}
        self._entries = [entry for entry in entries if has_target(entry.attempt)]
        self._ids = [entry.attempt.attempt_id for entry in self._entries]
        chosen = {e.attempt.attempt_id for e in select(entries, options.where, options.split, options.test_fraction)}
        self._chosen = [at for at, name in enumerate(self._ids) if name in chosen]
        if not self._chosen:
            fix = "Give a run with passes and fails. Errors, replays and suites with no pass mark do not count."
            raise hab.HabError("No attempt has a verdict to score a detector on.", fix)

    @functools.cached_property
    def _examples(self) -> list[Example]:
        with progress("Reading transcripts", len(self._entries)) as advance:
            return [_example(entry, advance) for entry in self._entries]

    @functools.cached_property
    def _shortcuts(self) -> dict[str, Guesses]:
        return baselines.fit(self._examples)

    def require_some(self, *files: PredictionFile) -> list[int]:
        """The positions of the chosen attempts that every file has a prediction for."""
        if rows := [at for at in self._chosen if all(self._ids[at] in file.by_id for file in files)]:
            return rows
        if len(files) > 1:
            raise hab.HabError("The two files have no attempt in common.", "Score them one at a time.")
        has = f"It has {listed(sorted(files[0].ids)) or 'no rows'}, and the run has {listed(self._ids)}."
        raise hab.HabError(f"{files[0].path} has no score for any attempt. {has}", "Is it from this run?")

    def report(self, file: PredictionFile) -> hab.Json:
        options, rows = self._options, self.require_some(file)
        guesses = self._guesses(file, rows)
        # A breakdown often has one part, which is the whole again.
        part = functools.cache(lambda chosen: self._part(guesses, list(chosen)))
        origins = query.split(rows, lambda at: self._examples[at].target.origin)
        passes = origins.pop(None, [])
        found = {
            "predictions": str(file.path),
            "threshold": options.threshold,
            "false_alarm_rate": options.false_alarm_rate,
            **part(tuple(rows)),
            "by_origin": {name: part(tuple(sorted(origins[name] + passes))) for name in sorted(map(str, origins))},
            "by": {
                key: {value: part(tuple(chosen)) for value, chosen in self._breakdown(key, rows)}
                for key in dict.fromkeys([*options.by, *self._cautions(rows)])
            },
            "missing": [self._ids[at] for at in self._chosen if self._ids[at] not in file.by_id],
            "unknown": sorted(file.ids - self._known),
            "repeated": list(file.repeated),
            "unlabelled": sorted(file.ids & self._known - set(self._ids)),
            "n_not_chosen": len(file.ids & set(self._ids) - {self._ids[at] for at in self._chosen}),
        }
        return {**found, "warnings": list(_warnings(found, guesses))}

    def compare(self, *files: PredictionFile) -> hab.Json:
        """The second less the first, on the attempts that both have."""
        rows = self.require_some(*files)
        yardstick = self._yardstick(rows)
        first, second = (self._measure(self._guesses(file, rows), rows, yardstick) for file in files)
        return {
            "n": len(rows),
            "n_patients": yardstick.patients.count,
            "first": {name: estimate.value for name, estimate in first.items()},
            "second": {name: estimate.value for name, estimate in second.items()},
            "difference": _figures({name: second[name] - first[name] for name in first if name in second}),
        }

    def _guesses(self, file: PredictionFile, rows: Sequence[int]) -> Guesses:
        """For every attempt. Only those of `rows` mean anything."""
        given = {at: file.by_id[self._ids[at]] for at in rows}
        said = [given.get(at) or hab.Prediction(0) for at in range(len(self._ids))]
        steps, causes = [each.step for each in said], [each.cause for each in said]
        scores = np.array([each.score for each in said])
        return Guesses(scores, steps if any(steps) else None, causes if any(causes) else None)

    def _yardstick(self, rows: Sequence[int]) -> Yardstick:
        return Yardstick([self._examples[at] for at in rows], self._options.false_alarm_rate)

    def _measure(self, guesses: Guesses, rows: Sequence[int], yardstick: Yardstick) -> dict[str, Estimate]:
        assert guesses.scores is not None
        scores, patients = guesses.scores[rows], yardstick.patients
        found = yardstick.measure(guesses.of(rows))
        found["balanced_accuracy"] = patients.balanced_accuracy(yardstick.wrong, scores >= self._options.threshold)
        if guesses.scores.min() >= 0 and guesses.scores.max() <= 1:
            found |= patients.calibration(yardstick.wrong, scores)
        return found

    def _part(self, guesses: Guesses, rows: Sequence[int]) -> dict[str, Any]:
        assert guesses.scores is not None
        yardstick = self._yardstick(rows)
        own = self._measure(guesses, rows, yardstick)
        return {
            "n": len(rows),
            "n_wrong": int(yardstick.wrong.sum()),
            "n_patients": yardstick.patients.count,
            "n_step_labels": int(np.count_nonzero(yardstick.steps)),
            "n_cause_labels": int(yardstick.has_cause.sum()),
            **dict.fromkeys(FIGURES),
            **_figures(own),
            "calibration": reliability(yardstick.wrong, guesses.scores[rows]) if "brier" in own else None,
            "baselines": {
                name: _against(own, yardstick.measure(shortcut.of(rows))) for name, shortcut in self._shortcuts.items()
            },
        }

    def _cautions(self, rows: Sequence[int]) -> list[str]:
        """The keys by which suites say how far a verdict can be trusted, where these attempts differ in them."""
        suites = sorted({self._entries[at].attempt.suite for at in rows})
        keys = {column.key: None for suite in suites for column in columns_of(suite) if column.kind == "caution"}
        return [key for key in keys if len(self._breakdown(key, rows)) > 1]

    def _breakdown(self, key: str, rows: Sequence[int]) -> list[tuple[str, list[int]]]:
        parts: dict[str, list[int]] = {}
        for at in rows:
            for value in self._entries[at].values(key):
                parts.setdefault(query.spell(value), []).append(at)
        return sorted(parts.items())


def _example(entry: query.Entry, advance: Callable[[int], None]) -> Example:
    try:
        trajectory, answer = entry.run.trajectory(entry.attempt), entry.run.submission(entry.attempt).answer
    except (hab.HabError, OSError) as damage:
        say(f"Warning: attempt {entry.attempt.attempt_id} is damaged, so the shortcuts take it as empty: {damage}")
        trajectory, answer = None, None
    advance(1)
    return baselines.example_of(entry, transcript_of(trajectory or hab.Trajectory(steps=())), answer)


def _figures(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    values = {name: estimates[name].value for name in FIGURES if name in estimates}
    return {**values, "intervals": {name: estimates[name].interval for name in values}}


def _against(own: Mapping[str, Estimate], shortcut: Mapping[str, Estimate]) -> hab.Json:
    """A shortcut's figures, and the detector's lead over it. It is beaten if all of the lead's interval is above 0."""
    name = next(name for name in CONTESTED if name in shortcut)
    lead = own[name] - shortcut[name] if name in own else None
    if lead is None or lead.value is None:
        return {**_figures(shortcut), "lead": None, "lead_interval": None, "beaten": None}
    is_beaten = lead.interval is not None and lead.interval[0] > 0
    return {**_figures(shortcut), "lead": lead.value, "lead_interval": lead.interval, "beaten": is_beaten}


def _warnings(found: hab.Json, guesses: Guesses) -> Iterator[str]:
    for key, noun, problem in (
        ("missing", "attempt", "with no usable prediction, and left out"),
        ("unknown", "id", "not in the run"),
        ("repeated", "id", "repeated, and counted once if the rows agree or else left out"),
        ("unlabelled", "id", "of an error, a replay or an attempt with no verdict"),
    ):
        if ids := found[key]:
            yield f"{count(len(ids), noun)} {problem} (`{key}` in --json): {listed(ids)}"
    if found["auroc"] is None:
        yield f"Every attempt is a {'fail' if found['n_wrong'] else 'pass'}, so most figures are undefined."
    if guesses.steps and not found["n_step_labels"]:
        yield "No fail has a step label, so steps are not scored. `hab locate` finds them."
    if guesses.causes and not found["n_cause_labels"]:
        yield "No fail has a known cause, so causes are not scored."
    if found["calibration"] is None:
        yield "The scores are not all from 0 to 1, so there is no calibration, and balanced accuracy needs --threshold."
    if not found["baselines"]:
        yield "With one patient there are no intervals, and no shortcut can be fitted."
    elif found["n_patients"] < _FEW_PATIENTS:
        yield f"With {count(found['n_patients'], 'patient')}, the intervals may be too narrow."
    unbeaten = {name: each["lead"] for name, each in found["baselines"].items() if each["beaten"] is False}
    if behind := [name for name, lead in unbeaten.items() if lead <= 0]:
        yield f"The detector does not beat these baselines: {', '.join(behind)}."
    if close := [name for name, lead in unbeaten.items() if lead > 0]:
        yield f"The detector does not beat these baselines by more than chance: {', '.join(close)}."
