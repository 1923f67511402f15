"""`hab score-detector`: score files of predictions against the baselines, and print the results."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

import hab
from hab.api import default_suite
from hab.record import query
from hab.terminal import count, print_table, printable, progress, say
from hab.where import Where, require_keys, spell
from hab_analysis.detect import agreement, baselines
from hab_analysis.detect.baselines import COMPARED_FIGURES, DetectionExample, Evaluator, PredictionSet
from hab_analysis.detect.metrics import Estimate, reliability
from hab_analysis.detect.predictions import PredictionFile, read_predictions
from hab_analysis.detect.targets import has_target
from hab_analysis.detect.transcripts import transcript_of
from hab_analysis.results.formatting import decimal, interval, signed
from hab_analysis.results.suite_columns import columns_of

FIGURES = (
    *("auroc", "auroc_within_task", "average_precision", "balanced_accuracy", "recall_at_false_alarm_rate"),
    *("brier", "calibration_error", "step_accuracy", "step_accuracy_within_one", "cause_accuracy"),
)
_FEW_PATIENTS = 20
_BEATEN = {True: "yes", False: "no", None: None}


@frozen(kw_only=True)
class ScoreOptions:
    """The flags of `hab score-detector`."""

    where: Where
    by: Sequence[str]
    threshold: float | None
    false_alarm_rate: float


def score(runs: Sequence[hab.Run], paths: Sequence[Path], options: ScoreOptions) -> hab.Json:
    """One file's scores, or two files' under `detectors` with their `comparison`."""
    files = [read_predictions(path) for path in paths]
    scorer = DetectorScorer(query.read(runs), options)
    for file in files:
        scorer.predicted_rows(file)
    reports = [scorer.report(file) for file in files]
    return reports[0] if len(files) == 1 else {"detectors": reports, "comparison": scorer.compare(*files)}


class DetectorScorer:
    """Scores predictions on the chosen attempts. Baselines are fitted on every attempt that has a verdict."""

    def __init__(self, entries: list[query.Entry], options: ScoreOptions) -> None:
        require_keys(entries, options.by)
        self._options = options
        self._all = entries
        self._entries = [entry for entry in entries if has_target(entry.attempt)]
        self._ids = [entry.attempt.attempt_id for entry in self._entries]
        chosen = {e.attempt.attempt_id for e in options.where.select(entries)}
        self._chosen = [at for at, name in enumerate(self._ids) if name in chosen]
        if not self._chosen:
            fix = "Give a run with passes and fails. Errors, replays and suites with no pass mark do not count."
            raise hab.HabError("No attempt has a verdict to score a detector on.", fix)

    @functools.cached_property
    def _examples(self) -> list[DetectionExample]:
        with progress("Reading transcripts", len(self._entries)) as advance:
            return [_example(entry, advance) for entry in self._entries]

    @functools.cached_property
    def _baselines(self) -> dict[str, PredictionSet]:
        return baselines.fit(self._examples)

    def predicted_rows(self, *files: PredictionFile) -> list[int]:
        """The positions of the chosen attempts that every file has a prediction for."""
        if rows := [at for at in self._chosen if all(self._ids[at] in file.by_id for file in files)]:
            return rows
        if len(files) > 1:
            raise hab.HabError("The two files have no attempt in common.", "Score them one at a time.")
        raise agreement.no_match(str(files[0].path), files[0], self._ids)

    def report(self, file: PredictionFile) -> hab.Json:
        options, rows = self._options, self.predicted_rows(file)
        predicted, scale = self._predicted(file, rows), agreement.scale_of(file, options.threshold)
        wrong = agreement.disagreements((self._entries[at] for at in rows), file.by_id, scale.threshold)
        # A breakdown often has a single part, which equals the whole.
        part = functools.cache(lambda chosen: self._part(predicted, list(chosen), scale.threshold))
        origins = query.split(rows, lambda at: self._examples[at].target.origin)
        passes = origins.pop(None, [])
        found = {
            "predictions": str(file.path),
            "threshold": scale.threshold,
            "summary": f"{agreement.disagreement_note(wrong, len(rows))} {scale.meaning()}",
            "false_alarm_rate": options.false_alarm_rate,
            **part(tuple(rows)),
            "by_origin": {name: part(tuple(sorted(origins[name] + passes))) for name in sorted(map(str, origins))},
            "by": {
                key: {value: part(tuple(chosen)) for value, chosen in self._breakdown(key, rows)}
                for key in dict.fromkeys([*options.by, *self._cautions(rows)])
            },
            **agreement.unscored_ids(file, self._all, [self._ids[at] for at in self._chosen]),
            "n_not_chosen": len(file.ids & set(self._ids) - {self._ids[at] for at in self._chosen}),
        }
        return {**found, "warnings": list(_warnings(found, predicted))}

    def compare(self, *files: PredictionFile) -> hab.Json:
        """The second file's figures minus the first's, on the attempts that both have."""
        rows = self.predicted_rows(*files)
        evaluator = self._evaluator(rows)
        thresholds = (agreement.scale_of(file, self._options.threshold).threshold for file in files)
        first, second = (
            self._measure(self._predicted(file, rows), rows, evaluator, threshold)
            for file, threshold in zip(files, thresholds, strict=True)
        )
        return {
            "n": len(rows),
            "n_patients": evaluator.bootstrap.count,
            "first": {name: estimate.value for name, estimate in first.items()},
            "second": {name: estimate.value for name, estimate in second.items()},
            "difference": _figures({name: second[name] - first[name] for name in first if name in second}),
        }

    def _predicted(self, file: PredictionFile, rows: Sequence[int]) -> PredictionSet:
        """The file's predictions at `rows`, with placeholders for the other attempts."""
        given = {at: file.by_id[self._ids[at]] for at in rows}
        filled = [given.get(at) or hab.Prediction(0) for at in range(len(self._ids))]
        steps, causes = [each.step for each in filled], [each.cause for each in filled]
        scores = np.array([each.score for each in filled])
        return PredictionSet(scores, steps if any(steps) else None, causes if any(causes) else None)

    def _evaluator(self, rows: Sequence[int]) -> Evaluator:
        return Evaluator([self._examples[at] for at in rows], self._options.false_alarm_rate)

    def _measure(
        self, predicted: PredictionSet, rows: Sequence[int], evaluator: Evaluator, threshold: float
    ) -> dict[str, Estimate]:
        assert predicted.scores is not None
        scores, bootstrap = predicted.scores[rows], evaluator.bootstrap
        found = evaluator.measure(predicted.subset(rows))
        found["balanced_accuracy"] = bootstrap.balanced_accuracy(evaluator.wrong, scores >= threshold)
        if predicted.scores.min() >= 0 and predicted.scores.max() <= 1:
            found |= bootstrap.calibration(evaluator.wrong, scores)
        return found

    def _part(self, predicted: PredictionSet, rows: Sequence[int], threshold: float) -> dict[str, Any]:
        assert predicted.scores is not None
        evaluator = self._evaluator(rows)
        detector = self._measure(predicted, rows, evaluator, threshold)
        return {
            "n": len(rows),
            "n_wrong": int(evaluator.wrong.sum()),
            "n_patients": evaluator.bootstrap.count,
            "n_step_labels": int(np.count_nonzero(evaluator.steps)),
            "n_cause_labels": int(evaluator.has_cause.sum()),
            **dict.fromkeys(FIGURES),
            **_figures(detector),
            "calibration": reliability(evaluator.wrong, predicted.scores[rows]) if "brier" in detector else None,
            "baselines": {
                name: _against_baseline(detector, evaluator.measure(baseline.subset(rows)))
                for name, baseline in self._baselines.items()
            },
        }

    def _cautions(self, rows: Sequence[int]) -> list[str]:
        """The keys of the suites' caution columns in which these attempts differ."""
        suites = default_suite(), *sorted({self._entries[at].attempt.suite for at in rows})
        keys = {column.key: None for suite in suites for column in columns_of(suite) if column.kind == "caution"}
        return [key for key in keys if len(self._breakdown(key, rows)) > 1]

    def _breakdown(self, key: str, rows: Sequence[int]) -> list[tuple[str, list[int]]]:
        parts: dict[str, list[int]] = {}
        for at in rows:
            for value in self._options.where.values(self._entries[at], key):
                parts.setdefault(spell(value), []).append(at)
        return sorted(parts.items())


def _example(entry: query.Entry, advance: Callable[[int], None]) -> DetectionExample:
    try:
        trajectory, answer = entry.run.trajectory(entry.attempt), entry.run.submission(entry.attempt).answer
    except (hab.HabError, OSError) as damage:
        say(f"Warning: attempt {entry.attempt.attempt_id} is damaged, so the baselines treat it as empty: {damage}")
        trajectory, answer = None, None
    advance(1)
    return baselines.example_of(entry, transcript_of(trajectory or hab.Trajectory(steps=())), answer)


def _figures(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    values = {name: estimates[name].value for name in FIGURES if name in estimates}
    return {**values, "intervals": {name: estimates[name].interval for name in values}}


def _against_baseline(detector: Mapping[str, Estimate], baseline: Mapping[str, Estimate]) -> hab.Json:
    """A baseline's figures and the detector's lead. The baseline is beaten if the lead's whole interval is above 0."""
    name = next(name for name in COMPARED_FIGURES if name in baseline)
    lead = detector[name] - baseline[name] if name in detector else None
    if lead is None or lead.value is None:
        return {**_figures(baseline), "lead": None, "lead_interval": None, "beaten": None}
    is_beaten = lead.interval is not None and lead.interval[0] > 0
    return {**_figures(baseline), "lead": lead.value, "lead_interval": lead.interval, "beaten": is_beaten}


def _warnings(found: hab.Json, predicted: PredictionSet) -> Iterator[str]:
    yield from agreement.id_warnings(found)
    if found["auroc"] is None:
        yield f"Every attempt is a {'fail' if found['n_wrong'] else 'pass'}, so most figures are undefined."
    if predicted.steps and not found["n_step_labels"]:
        yield "No fail has an error step, so steps are not scored. `hab locate` finds error steps."
    if predicted.causes and not found["n_cause_labels"]:
        yield "No fail has a known cause, so causes are not scored."
    if found["calibration"] is None:
        yield "The scores are not all from 0 to 1, so there is no calibration."
    if not found["baselines"]:
        yield "With one patient there are no intervals, and no baseline can be fitted."
    elif found["n_patients"] < _FEW_PATIENTS:
        yield f"With {count(found['n_patients'], 'patient')}, the intervals may be too narrow."
    unbeaten = {name: each["lead"] for name, each in found["baselines"].items() if each["beaten"] is False}
    if behind := [name for name, lead in unbeaten.items() if lead <= 0]:
        yield f"The detector does not beat these baselines: {', '.join(behind)}."
    if close := [name for name, lead in unbeaten.items() if lead > 0]:
        yield f"The detector does not beat these baselines by more than chance: {', '.join(close)}."


def print_scores(scores: hab.Json, *, as_json: bool) -> None:
    reports = scores.get("detectors", [scores])
    if as_json:
        print(json.dumps(scores, indent=2, allow_nan=False))
    else:
        for number, report in enumerate(reports):
            _print_report(report, gap="\n" * bool(number))
        if "comparison" in scores:
            _print_comparison(scores["comparison"])
    for report in reports:
        for warning in report["warnings"]:
            say(f"Warning: {f'{report["predictions"]}: ' if len(reports) > 1 else ''}{warning}")


def _print_report(report: hab.Json, gap: str) -> None:
    sizes = f"{count(report['n'], 'attempt')} ({report['n_wrong']:,} wrong) of {count(report['n_patients'], 'patient')}"
    print(printable(f"{gap}{report['predictions']}: {sizes}\n{report['summary']}\n"))
    notes = {
        "balanced_accuracy": f"at a threshold of {report['threshold']:g}",
        "recall_at_false_alarm_rate": f"flagging at most {100 * report['false_alarm_rate']:g}% of passes",
        "step_accuracy": f"of {count(report['n_step_labels'], 'fail')}",
        "cause_accuracy": f"of {count(report['n_cause_labels'], 'fail')}",
    }
    print_table(
        ("figure", "value", "95% interval", ""),
        ((name, *_cells(report, name), notes.get(name, "")) for name in FIGURES if report[name] is not None),
    )
    rows = [
        (name, figure, *_cells(each, figure), _lead(each), _BEATEN[each["beaten"]])
        for name, each in report["baselines"].items()
        for figure in COMPARED_FIGURES
        if each.get(figure) is not None
    ]
    if rows:
        print()
        print_table(("baseline", "figure", "value", "95% interval", "detector's lead", "beaten"), rows)
    for title, parts in {"label's origin": report["by_origin"], **report["by"]}.items():
        if parts:
            print()
            _print_breakdown(title, parts)


def _print_breakdown(title: str, parts: Mapping[str, hab.Json]) -> None:
    figures = [name for name in COMPARED_FIGURES if any(part[name] is not None for part in parts.values())]
    header = (title, "attempts", "wrong", *(cell for name in figures for cell in (name, "best baseline")))
    rows = []
    for name, part in parts.items():
        row = [name, part["n"], part["n_wrong"]]
        for figure in figures:
            value, ends = _cells(part, figure)
            baseline_values = (each[figure] for each in part["baselines"].values() if each.get(figure) is not None)
            row += [value if ends == "-" else f"{value} ({ends})", decimal(max(baseline_values, default=None))]
        rows.append(row)
    print_table(header, rows)


def _print_comparison(comparison: hab.Json) -> None:
    print(f"\nThe second against the first, on the {count(comparison['n'], 'attempt')} that both have\n")
    difference = comparison["difference"]
    print_table(
        ("figure", "first", "second", "difference", "95% interval"),
        (
            (
                name,
                *(decimal(comparison[side][name]) for side in ("first", "second")),
                *_cells(difference, name, signed),
            )
            for name in FIGURES
            if difference.get(name) is not None
        ),
    )


def _cells(figures: hab.Json, name: str, formatter: Callable[[float], str] = decimal) -> tuple[str, str]:
    return "-" if figures[name] is None else formatter(figures[name]), interval(
        figures["intervals"].get(name), formatter
    )


def _lead(baseline: hab.Json) -> str | None:
    if baseline["lead"] is None:
        return None
    return f"{signed(baseline['lead'])} ({interval(baseline['lead_interval'], signed)})"
