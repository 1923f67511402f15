"""The JSON that the page's scripts get.

Every page has `overview`, `results` and `annotations`. The `PARTS` are loaded only when a view needs them, from the
server as `KINDs/KEY` or from the HTML file itself.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

import hab
from hab.record import labels, marks
from hab.record.attempt_columns import COLUMNS
from hab.record.query import Entry, split
from hab.where import spell
from hab_analysis.detect.predictions import disagreements
from hab_analysis.results.attempt_files import read_attempt, step_badge
from hab_analysis.results.by_task import is_own_time, seconds
from hab_analysis.results.comparison import Comparison, compare
from hab_analysis.results.stats import mean_interval
from hab_analysis.results.suite_columns import columns_of, is_set
from hab_analysis.results.summary import (
    Group,
    breakdown_keys,
    merged_notes,
    shown_endings,
    summarise,
    table_cells,
)
from hab_analysis.viewer.attempt_data import detail, detail_without_text
from hab_analysis.viewer.contents import ViewedRuns
from hab_engine.run_folder import read_progress

#: The attempt's columns in a row, by the key that the page's scripts read.
_ROW_COLUMNS = {
    "id": "attempt_id",
    "suite": "suite",
    "task": "task_id",
    "reward": "reward",
    "steps": "num_steps",
    "tokens": "total_tokens",
    "cost": "total_cost_usd",
    "causes": "causes",
}
#: The key of the comparisons that `hab compare` made. Any other key is two agents' names joined by `VERSUS`.
GIVEN, VERSUS = "given", "\tagainst\t"
#: An HTML file has a comparison of every pair among this many agents.
_MAX_COMPARED = 12


def _credits(metadata: hab.Json) -> tuple[object, ...]:
    licence = metadata.get("credit") and metadata.get("licence")
    return (
        metadata.get("credit"),
        licence and f"Licence of {metadata.get('dataset', 'the data')}: {licence}",
        metadata.get("quote_warning"),
    )


def overview(contents: ViewedRuns) -> hab.Json:
    """A row for each attempt, and everything else that needs no statistics."""
    scope, entries, names = contents.scope, contents.entries, contents.names
    shared = [entry.attempt for entry in entries if entry.attempt.attempt_id not in contents.withheld]
    credits = (line for attempt in shared for line in _credits(attempt.metadata))
    suites = split(contents.by_id.values(), lambda entry: entry.attempt.suite)
    columns = {suite: [column for column in columns_of(suite) if column.kind == "count"] for suite in suites}
    keys = {suite: breakdown_keys(part, contents.by) for suite, part in suites.items()}
    # The entries of one unfiltered run are its whole ledger, which then need not be read again.
    ledger = [entry.attempt for entry in entries] if len(scope.runs) == 1 and not scope.where else None

    def row(entry: Entry) -> hab.Json:
        suite = entry.attempt.suite
        return {**_row(entry, names[entry.agent], columns[suite], keys[suite]), **_label_and_lineage(contents, entry)}

    return {
        "runs": list(dict.fromkeys(map(contents.run_name, contents.runs))),
        "hasText": scope.has_text and (not contents.withheld or len(contents.withheld) < len(contents.by_id)),
        "nWithheld": len(contents.withheld),
        "isCompared": scope.compared is not None,
        "where": [f"{key}={'...' if contents.withheld else value}" for key, value in scope.where.shown().items()],
        "unfinished": [line for run in contents.runs if (line := _unfinished(contents, run, ledger))],
        "baselines": [name for agent, name in names.items() if agent.model is None],
        "credits": list(dict.fromkeys(str(credit) for credit in credits if credit)),
        "attempts": list(map(row, entries)),
        "related": list(map(row, contents.related.values())),
        "detectors": list(contents.predictions),
    }


def results(contents: ViewedRuns) -> hab.Json:
    """What `hab report` would print, and the agents, best first."""
    names, report = contents.names, summarise(contents.entries, contents.by)
    breakdowns = split(report.breakdowns, lambda group: group.suite)
    return {
        "agents": list(dict.fromkeys([*(names[group.agent] for group in report.groups), *names.values()])),
        "suites": [
            _suite_results(groups, breakdowns.get(suite, []), names)
            for suite, groups in split(report.groups, lambda group: group.suite).items()
        ],
    }


def _suite_results(groups: Sequence[Group], breakdowns: Sequence[Group], names: Mapping[hab.Variant, str]) -> hab.Json:
    """The tables' cells are formatted here, so the page's scripts need not know the columns."""
    suite, tables, endings = groups[0].suite, table_cells(groups), shown_endings(groups)

    def row(group: Group) -> hab.Json:
        return {
            **group.to_json(),
            "agent": names[group.agent],
            "value": spell(group.value),
            "endings": [group.endings.get(name, 0) for name in endings],
            "cells": {section: [text(group) for text in cells.values()] for section, cells in tables.items()},
        }

    return {
        "name": suite,
        "groups": list(map(row, groups)),
        "breakdowns": list(map(row, breakdowns)),
        "titles": {section: list(cells) for section, cells in tables.items()},
        "cautions": [[column.field, column.title] for column in columns_of(suite) if column.kind == "caution"],
        "endings": endings,
        "notes": merged_notes(groups, names),
    }


def annotations(contents: ViewedRuns) -> hab.Json:
    """What can change while the ledger does not: the marks by attempt, and errors from damaged files."""
    runs = dict.fromkeys([*contents.runs, *(entry.run for entry in contents.by_id.values())])
    found: dict[str, dict[marks.Mark, None]] = {}
    problems = dict(contents.problems)  # A copy, so that a repaired file of marks is no longer reported.
    for run in runs if contents.scope.has_text else ():
        for name in (marks.marked_ids(run) & contents.by_id.keys()) - contents.withheld:
            try:  # A run and its copy may each have marks on an attempt.
                found[name] = found.get(name, {}) | dict.fromkeys(marks.read_marks(run, name))
            except hab.HabError as error:
                problems[contents.describe(error)] = None
    return {"marks": {name: list(map(attrs.asdict, each)) for name, each in found.items()}, "problems": list(problems)}


def _unfinished(contents: ViewedRuns, run: hab.Run, ledger: Sequence[hab.Attempt] | None) -> str | None:
    name = contents.run_name(run)
    try:
        progress = read_progress(run.path, ledger)
    except hab.HabError as error:
        return f"{name}: whether it has finished is unknown. {contents.describe(error)}"
    if progress is None:
        return None
    done, planned, is_running = progress
    if done >= planned and not is_running:
        return None
    return f"{name}: {done:,} of {planned:,}, {'running' if is_running else 'stopped early'}"


def _row(entry: Entry, agent: str, columns: Sequence[hab.Column], keys: Sequence[str]) -> hab.Json:
    attempt = entry.attempt
    ended = attempt.error.kind if attempt.error else attempt.stop_reason
    remarks = [ended != hab.Ending.COMPLETED and ended, attempt.metadata.get("incomplete") and "incomplete"]
    remarks += [column.title for column in columns if is_set(column, attempt)]
    return {
        **{key: COLUMNS[name].value(entry) for key, name in _ROW_COLUMNS.items()},
        "agent": agent,
        "verdict": "no verdict" if entry.verdict == "scored" and attempt.reward is None else entry.verdict,
        "seconds": round(seconds(attempt), 2),
        "withSetup": not is_own_time(attempt),
        "remarks": list(filter(None, remarks)),
        "by": [f"{key}={spell(value)}" for key in keys for value in entry.values(key)],
    }


def _label_and_lineage(contents: ViewedRuns, entry: Entry) -> hab.Json:
    """The error step or evidence step, and the lineage, if the attempt has them."""
    attempt = entry.attempt
    found: dict[str, hab.Json] = {}
    if attempt.passed is False:
        with contents.tolerating():
            error = labels.error_step(entry.run, attempt)
            if badge := step_badge(error, labels.evidence_step(attempt), contents.has_text(attempt.attempt_id)):
                # Nearly every fail has an evidence step, always with the same detail.
                found["label"] = badge if error else {"step": badge["step"], "origin": badge["origin"]}
    if lineage := attempt.lineage:
        step, edits = lineage.first_own_step, list(lineage.edits)
        found["branch"] = {"parent": lineage.parent_id, "kind": lineage.kind, "step": step, "edits": edits}
        if lineage.injection:
            found["slip"] = {"kind": lineage.injection.slip, "step": lineage.injection.step}
    return found


def attempt_part(contents: ViewedRuns, key: str) -> hab.Json | None:
    if not (entry := contents.by_id.get(key)):
        return None
    files, has_text = read_attempt(entry), contents.has_text(key)
    metadata = entry.attempt.metadata
    with contents.tolerating():
        metadata = labels.with_labels(entry.run, entry.attempt).metadata
    return {
        # Even a number in a restricted task's metadata may identify the patient.
        **(detail if has_text else detail_without_text)(entry, files, {} if key in contents.withheld else metadata),
        "isWithheld": key in contents.withheld,
        "label": step_badge(files.error_step, files.evidence_step, has_text),
        "branches": _branch_groups(contents, contents.branches.get(key, ())),
        "predictions": [
            {"detector": name, **_prediction(by_id[key], has_text)}
            for name, by_id in contents.predictions.items()
            if key in by_id
        ],
    }


def comparison_part(contents: ViewedRuns, key: str) -> hab.Json | None:
    if key == GIVEN and contents.scope.compared:
        return {"comparisons": [_comparison(contents, found) for found in contents.scope.compared[2]]}
    fresh = (entry for entry in contents.entries if not entry.attempt.lineage)
    by_name = split(fresh, lambda entry: contents.names[entry.agent])
    a, b = (by_name.get(name, []) for name in key.partition(VERSUS)[::2])
    try:
        return {"comparisons": [_comparison(contents, found) for found in compare(a, b)]}
    except hab.HabError as error:
        return {"comparisons": [], "problem": str(error)}


def detector_part(contents: ViewedRuns, key: str) -> hab.Json | None:
    if (by_id := contents.predictions.get(key)) is None:
        return None
    found = []
    with contents.tolerating():
        found = disagreements(contents.entries, by_id)
    rows = [
        {
            "id": case.entry.attempt.attempt_id,
            "kind": case.kind,
            "label": {"step": case.target.step, "origin": case.target.origin},
            **_prediction(case.prediction, contents.has_text(case.entry.attempt.attempt_id)),
        }
        for case in found
    ]
    return {"nPredicted": sum(entry.attempt.attempt_id in by_id for entry in contents.entries), "disagreements": rows}


PARTS: Mapping[str, Callable[[ViewedRuns, str], hab.Json | None]] = {
    "attempt": attempt_part,
    "comparison": comparison_part,
    "detector": detector_part,
}


def embedded_parts(contents: ViewedRuns) -> Iterator[tuple[str, str]]:
    """The kind and key of every part that an HTML file holds, apart from the attempts."""
    agents = list(dict.fromkeys(contents.names[entry.agent] for entry in contents.entries))[:_MAX_COMPARED]
    yield from (("comparison", VERSUS.join(pair)) for pair in itertools.permutations(agents, 2))
    yield from [("comparison", GIVEN)] if contents.scope.compared else ()
    yield from (("detector", name) for name in contents.predictions)


def _branch_groups(contents: ViewedRuns, branches: Sequence[Entry]) -> list[hab.Json]:
    """Branches grouped by start and agent. Only unedited branches measure the pass rate after a parent's step."""

    def start(entry: Entry) -> tuple[int, str, str, str]:
        lineage = entry.attempt.lineage
        assert lineage
        is_plain = lineage.kind == "rollout" or (lineage.kind == "branch" and not lineage.edits)
        change = "" if is_plain else lineage.branch_id or lineage.kind
        return lineage.step or 0, lineage.kind, contents.names[entry.agent], change

    groups: list[hab.Json] = []
    for (step, _, agent, change), members in sorted(split(branches, start).items()):
        verdicts = [float(entry.attempt.passed) for entry in members if entry.attempt.passed is not None]
        groups.append(
            {
                "step": step,
                "agent": agent,
                "isPlain": not change,
                "passes": int(sum(verdicts)),
                "judged": len(verdicts),
                "interval": mean_interval(verdicts, len(verdicts)) if verdicts else None,
                "attempts": [entry.attempt.attempt_id for entry in members],
            }
        )
    return groups


def _comparison(contents: ViewedRuns, comparison: Comparison) -> hab.Json:
    names = {str(agent): name for agent, name in contents.names.items()}
    # A file may be shared, and the runs' paths are not part of the result.
    return attrs.asdict(comparison, filter=lambda field, _: field.name != "runs") | {
        "finding": comparison.finding(),
        "sensitivity": comparison.sensitivity(),
        "agents": [
            [names.get(f"{letter}: {variant}") or names[variant] for variant in side.variants]
            for letter, side in (("A", comparison.a), ("B", comparison.b))
        ],
    }


def _prediction(prediction: hab.Prediction, has_text: bool) -> hab.Json:
    return attrs.asdict(prediction if has_text else hab.Prediction(prediction.score, prediction.step))
