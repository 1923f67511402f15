"""The JSON that the page's scripts get.

Every page has `overview`, `results` and `annotations`. The `PARTS` are loaded only when a view needs them, from the
server as `KINDs/KEY` or from the HTML file itself. Figures and sentences come as the text that the terminal prints, so
the scripts only lay them out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

import hab
from hab.privacy import is_restricted
from hab.record import labels, marks
from hab.record.query import Entry, split
from hab.terminal import count
from hab.where import Where, spell
from hab_analysis.diff.attempts import AttemptDiff
from hab_analysis.diff.sides import read_side
from hab_analysis.report.tables import filter_blocks
from hab_analysis.results import attempt_words, formatting, plotting
from hab_analysis.results.attempt_files import read_attempt, step_badge
from hab_analysis.results.branches import branch_groups
from hab_analysis.results.notes import find_unfinished, revision_notes
from hab_analysis.results.suite_columns import columns_of, is_set
from hab_analysis.results.summary import breakdown_keys
from hab_analysis.viewer.attempt_data import detail, detail_without_text
from hab_analysis.viewer.comparison_data import comparison_keys, comparison_part
from hab_analysis.viewer.contents import ViewedRuns
from hab_analysis.viewer.detector_data import detector_part, predictions_of
from hab_analysis.viewer.pair_data import BESIDE, pair_json
from hab_analysis.viewer.results_data import mark


def _credits(metadata: hab.Json, has_text: bool) -> tuple[object, ...]:
    licence = metadata.get("credit") and metadata.get("licence")
    return (
        metadata.get("credit"),
        licence and f"Licence of {metadata.get('dataset', 'the data')}: {licence}",
        has_text and metadata.get("quote_warning"),
    )


def overview(contents: ViewedRuns) -> hab.Json:
    """A row for each attempt, and everything else that needs no statistics."""
    scope, entries, names = contents.scope, contents.entries, contents.names
    shared = [entry.attempt for entry in entries if entry.attempt.attempt_id not in contents.withheld]
    credits = (line for attempt in shared for line in _credits(attempt.metadata, scope.has_text))
    suites = split(contents.by_id.values(), lambda entry: entry.attempt.suite)
    columns = {suite: [column for column in columns_of(suite) if column.kind == "count"] for suite in suites}
    keys = {suite: breakdown_keys(part, contents.by) for suite, part in suites.items()}

    def row(entry: Entry) -> hab.Json:
        suite = entry.attempt.suite
        return {**_row(entry, names[entry.agent], columns[suite], keys[suite]), **_label_and_lineage(contents, entry)}

    return {
        "runs": list(dict.fromkeys(map(contents.run_name, contents.runs))),
        "hasText": scope.has_text and (not contents.withheld or len(contents.withheld) < len(contents.by_id)),
        "isCompared": scope.compared is not None,
        "isFiltered": bool(scope.where),
        "notices": list(_notices(contents)),
        "colours": {name: attrs.astuple(contents.colours[agent]) for agent, name in names.items()},
        "baselines": [name for agent, name in names.items() if agent.model is None],
        "credits": list(dict.fromkeys(str(credit) for credit in credits if credit)),
        "attempts": list(map(row, entries)),
        "related": list(map(row, contents.related.values())),
        "detectors": list(contents.predictions),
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


def _notices(contents: ViewedRuns) -> Iterator[str]:
    """What every view says at its top."""
    scope, runs = contents.scope, contents.runs
    masked = Where().also(**dict.fromkeys(scope.where.shown(), "..."))
    yield from filter_blocks(masked if contents.withheld else scope.where)
    if contents.withheld:
        yield f"Restricted data: the text and names of {count(len(contents.withheld), 'attempt')} are left out."
    elif not scope.has_text:
        yield "Without text: this page has no task text or trajectory."
    yield from revision_notes(contents.entries, contents.run_name)
    ledger = [entry.attempt for entry in contents.unfiltered] if len(runs) == 1 else None
    yield from (run.note for run in find_unfinished(runs, ledger, contents.run_name, contents.describe))


def _row(entry: Entry, agent: str, columns: Sequence[hab.Column], keys: Sequence[str]) -> hab.Json:
    attempt = entry.attempt
    ended = attempt.error.kind if attempt.error else attempt.stop_reason
    remarks = [ended != hab.Ending.COMPLETED and ended, attempt.metadata.get("incomplete") and "incomplete"]
    remarks += [column.title for column in columns if is_set(column, attempt)]
    return {
        "id": attempt.attempt_id,
        "suite": attempt.suite,
        "task": attempt.task_id,
        "agent": agent,
        "verdict": "no verdict" if entry.verdict == "scored" and attempt.reward is None else entry.verdict,
        "outcome": attempt_words.verdict(attempt),
        "reward": attempt.reward,
        **({"rewardText": formatting.decimal(attempt.reward)} if entry.verdict == "scored" else {}),
        "kinds": attempt_words.kinds(attempt),
        "steps": attempt.metadata.get("num_steps"),
        "time": attempt_words.time(attempt),
        "cost": attempt_words.cost(attempt),
        "effort": attempt_words.effort(attempt),
        "causes": list(attempt.metadata.get("causes") or ()),
        "ending": attempt_words.ending(attempt),
        "remarks": list(filter(None, remarks)),
        "by": [f"{key}={spell(value)}" for key in keys for value in entry.values(key)],
        **({"isRestricted": True} if is_restricted(attempt.metadata) else {}),
    }


def _label_and_lineage(contents: ViewedRuns, entry: Entry) -> hab.Json:
    """The error step or evidence step, and the lineage, if the attempt has them."""
    attempt, has_text = entry.attempt, contents.has_text(entry.attempt.attempt_id)
    found: dict[str, object] = {"isWithheld": True} if contents.scope.has_text and not has_text else {}
    if attempt.passed is False:
        with contents.tolerating():
            error = labels.error_step(entry.run, attempt)
            if badge := step_badge(error, labels.evidence_step(attempt), has_text):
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
        "isWithheld": not has_text,
        "partner": contents.partner_of(key),
        "label": step_badge(files.error_step, files.evidence_step, has_text),
        "verdictNotes": attempt_words.verdict_notes(entry.attempt, has_text=has_text),
        "branches": _branch_groups(contents, contents.branches.get(key, ())),
        "predictions": predictions_of(contents, key),
    }


def pair_part(contents: ViewedRuns, key: str) -> hab.Json | None:
    """With both attempts' details, which a server would otherwise read twice."""
    names = key.partition(BESIDE)[::2]
    if not (a := attempt_part(contents, names[0])) or not (b := attempt_part(contents, names[1])):
        return None
    if not all(map(contents.has_text, names)):
        return {"rows": None}
    sides = (read_side(contents.by_id[name].attempt, part) for name, part in zip(names, (a, b), strict=True))
    return {**pair_json(AttemptDiff(*sides)), "details": [a, b]}


PARTS: Mapping[str, Callable[[ViewedRuns, str], hab.Json | None]] = {
    "attempt": attempt_part,
    "pair": pair_part,
    "comparison": comparison_part,
    "detector": detector_part,
}


def embedded_parts(contents: ViewedRuns) -> Iterator[tuple[str, str]]:
    """The kind and key of every part that an HTML file holds, apart from the attempts and their pairs."""
    yield from (("comparison", key) for key in comparison_keys(contents))
    yield from (("detector", name) for name in contents.predictions)


def _branch_groups(contents: ViewedRuns, branches: Sequence[Entry]) -> list[hab.Json]:
    return [
        {
            "step": group.step,
            "agent": group.agent,
            "kind": group.kind,
            "passed": group.passed,
            "sentence": group.sentence(),
            "mark": mark(plotting.RATE_SCALE, group.pass_rate, group.interval) if group.is_rollouts else None,
            "attempts": [attempt.attempt_id for attempt in group.members],
        }
        for group in branch_groups(branches, contents.names)
    ]
