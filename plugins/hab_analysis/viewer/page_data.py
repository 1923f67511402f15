"""What the viewer's scripts start with: a row for each attempt, how far the runs have come, and the results."""

from collections.abc import Sequence

import attrs

import hab
from hab.record import labels, marks
from hab.record.attempt_columns import COLUMNS
from hab.record.query import Entry, spell, split
from hab_analysis.results.attempt_files import step_badge
from hab_analysis.results.by_task import is_own_time, seconds
from hab_analysis.results.columns import columns_of, is_set
from hab_analysis.results.summary import (
    Group,
    breakdown_keys,
    headline_metrics,
    merged_notes,
    shown_columns,
    shown_endings,
    summarise,
)
from hab_analysis.viewer.contents import Contents
from hab_engine.run_folder import read_progress

_CREDIT_KEYS = ("credit", "quote_warning")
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


def overview(contents: Contents) -> hab.Json:
    """All that needs no statistics."""
    scope, entries, names = contents.scope, contents.entries, contents.names
    shared = [entry.attempt for entry in entries if entry.attempt.attempt_id not in contents.withheld]
    credits = (attempt.metadata.get(key) for key in _CREDIT_KEYS for attempt in shared)
    suites = split(contents.by_id.values(), lambda entry: entry.attempt.suite)
    columns = {suite: [column for column in columns_of(suite) if column.kind == "count"] for suite in suites}
    keys = {suite: breakdown_keys(own, contents.by) for suite, own in suites.items()}
    # The entries of one unfiltered run are its whole ledger, which then need not be read again.
    ledger = [entry.attempt for entry in entries] if len(scope.runs) == 1 and not scope.where else None

    def row(entry: Entry) -> hab.Json:
        suite = entry.attempt.suite
        return {**_row(entry, names[entry.agent], columns[suite], keys[suite]), **_origins(contents, entry)}

    return {
        "runs": list(dict.fromkeys(map(contents.run_name, contents.runs))),
        "hasText": scope.has_text and (not contents.withheld or len(contents.withheld) < len(contents.by_id)),
        "nWithheld": len(contents.withheld),
        "isCompared": scope.compared is not None,
        "where": [f"{key}={'...' if contents.withheld else value}" for key, value in scope.where.items()],
        "unfinished": [line for run in contents.runs if (line := _unfinished(contents, run, ledger))],
        "baselines": [name for agent, name in names.items() if agent.model is None],
        "credits": list(dict.fromkeys(str(credit) for credit in credits if credit)),
        "attempts": list(map(row, entries)),
        "related": list(map(row, contents.related.values())),
        "detectors": list(contents.predictions),
    }


def results(contents: Contents) -> hab.Json:
    """What `hab report` would print, and the agents, best first."""
    names, report = contents.names, summarise(contents.entries, contents.by)
    suites = split(report.groups, lambda group: group.suite)
    columns = {suite: columns_of(suite) for suite in suites}

    endings = {suite: shown_endings(groups) for suite, groups in suites.items()}

    def named(group: Group) -> hab.Json:
        counts = [group.endings.get(name, 0) for name in endings[group.suite]]
        return {**group.to_json(), "agent": names[group.agent], "value": spell(group.value), "endings": counts}

    return {
        "agents": list(dict.fromkeys([*(names[group.agent] for group in report.groups), *names.values()])),
        "suites": [
            {
                "name": suite,
                "groups": [named(group) for group in groups],
                "breakdowns": [named(group) for group in report.breakdowns if group.suite == suite],
                "columns": [[c.field, c.title, c.kind] for c in shown_columns(columns[suite], groups)],
                "cautions": [[c.field, c.title] for c in columns[suite] if c.kind == "caution"],
                "titles": {c.field: c.title for c in columns[suite] if c.kind == "mean"},
                "endings": endings[suite],
                "metrics": headline_metrics(groups),
                "notes": merged_notes(groups, names),
            }
            for suite, groups in suites.items()
        ],
    }


def margins(contents: Contents) -> hab.Json:
    """What changes while the record does not: marks by attempt, and what is damaged."""
    found = {}
    for run in {entry.run for entry in contents.by_id.values()} if contents.scope.has_text else ():
        for name in (marks.marked_ids(run) & contents.by_id.keys()) - contents.withheld:
            with contents.tolerating():
                found[name] = list(map(attrs.asdict, marks.read_marks(run, name)))
    return {"marks": found, "problems": list(contents.problems)}


def _unfinished(contents: Contents, run: hab.Run, ledger: Sequence[hab.Attempt] | None) -> str | None:
    name = contents.run_name(run)
    try:
        progress = read_progress(run.path, ledger)
    except hab.HabError as error:
        return f"{name}: whether it has finished is unknown. {contents.tell(error)}"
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


def _origins(contents: Contents, entry: Entry) -> hab.Json:
    """Where a fail went wrong and what an attempt grew from, for those that have either."""
    attempt = entry.attempt
    found: dict[str, hab.Json] = {}
    if attempt.passed is False:
        with contents.tolerating():
            error = labels.error_step(entry.run, attempt)
            if badge := step_badge(error, labels.evidence_step(attempt)):
                # Nearly every fail has an evidence step, always with the same detail.
                found["label"] = badge if error else {"step": badge["step"], "origin": badge["origin"]}
    if lineage := attempt.lineage:
        step, edits = lineage.first_own_step, list(lineage.edits)
        found["branch"] = {"parent": lineage.parent_id, "kind": lineage.kind, "step": step, "edits": edits}
        if lineage.injection:
            found["slip"] = {"kind": lineage.injection.slip, "step": lineage.injection.step}
    return found
