"""Why an answer misses each error, and what its false alarms are."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import hab
from hab_ehr.quality.sightings import Sighting, Sought, any_label, earliest, line_with
from hab_ehr.quality.task import verify

type Texts = Sequence[tuple[int, str]]

#: More false alarms than this are one finding.
_MAX_EXTRAS = 2 * verify.MAX_FALSE_ALARMS


def explain(
    task: hab.Task, gold: hab.Json, submission: hab.Submission, trajectory: hab.Trajectory
) -> list[hab.Finding]:
    listed = verify.listed_rows(submission.answer)
    missed, false_alarms = verify.judge(listed, dict(gold))
    unusable = None if listed else _why_unusable(task, submission)
    shown = list(trajectory.texts_shown()) if trajectory.model else []
    replies = [(step.number, step.reply) for step in trajectory.numbered_steps if trajectory.model]
    prose = [(number, f"{reply.reasoning}\n{reply.text}") for number, reply in replies]
    calls = [(number, text) for number, reply in replies for call in reply.tool_calls for text in _arguments(call)]

    labels, named = any_label(gold["labels"]), set(listed)

    def miss(error: hab.Json) -> hab.Finding:
        cause, sighting, detail = _cause(error, labels, shown, prose, calls)
        if unusable:
            cause, sighting, detail = "no_submission", None, unusable
        elif near := [row for row in error["related"] if row in named]:
            detail += f" The answer has {near[0]}, which bears on the error but is not the wrong row."
        return hab.Finding(
            item=error["accepted"][0],
            cause=cause,
            step=sighting.step if sighting else None,
            detail=f"{detail} The error ({error['kind']}): {error['proof']}",
            evidence=sighting.line if sighting else "",
            context={"Wrong rows": _as_text(error["rows"])}
            | ({"Proof": _as_text(rows)} if (rows := error["evidence"]) else {}),
        )

    return [*map(miss, missed), *_extras(task, false_alarms, shown)]


def _cause(
    error: hab.Json, labels: re.Pattern[str], shown: Texts, prose: Texts, calls: Texts
) -> tuple[str, Sighting | None, str]:
    """The furthest that the model got with an error, and the step at which it got there."""
    rows = [Sought.from_gold(row, error, labels) for row in error["rows"]]
    # In a blood count, the first two rows are enough to show the conflict.
    parts = [_first(shown, row.shown) for row in rows[:2]]
    own = earliest(parts) or earliest(_first(shown, row.by_id) for row in rows)
    if error["seen_with"] == "evidence":
        examples = (Sought.from_gold(row, error, labels) for row in error["evidence"])
        parts.append(earliest(_first(shown, row.shown) for row in examples))
    whole = max(filter(None, parts), key=lambda each: each.step) if all(parts) else None

    named = [_first(texts, row.by_id) for row in rows for texts in (prose, calls)]
    if whole and error["rows"][0]["table"] != "patients":  # A patient's id beside their sex or age is no accusation.
        named += [_first([each for each in prose if each[0] >= whole.step], row.by_cells) for row in rows]
    if found := earliest(named):
        return "found_and_left_out", found, "The model itself singled out the row, and the answer lacks it."
    if whole:
        return "shown_and_passed_over", whole, "The error reached the model, which did not name the row."
    if own:
        return "partly_shown", own, "A row of it reached the model, but not all the cells that show it to be wrong."
    return "never_read", None, "No output that reached the model showed it."


def _first(texts: Texts, look: Callable[[str], str | None]) -> Sighting | None:
    return next((Sighting(step, line) for step, text in texts if (line := look(text))), None)


def _arguments(call: hab.ToolCall) -> list[str]:
    return [
        each if isinstance(each, str) else json.dumps(each) for each in (call.malformed or "", *call.arguments.values())
    ]


def _why_unusable(task: hab.Task, submission: hab.Submission) -> str | None:
    """None for an empty list that the agent meant: it looked, and found nothing."""
    answer, stopped = submission.answer, submission.stop_reason
    if answer and len(answer) > verify.MAX_ANSWER_BYTES:
        return f"The answer is over {verify.MAX_ANSWER_BYTES >> 20} MiB."
    if any(
        line.strip() and not line.lstrip().startswith(b"#")
        for line in (answer or b"").removeprefix(b"\xef\xbb\xbf").splitlines()
    ):
        return f"The answer has no row id, such as {verify.row_id('labevents', 123)}."
    if stopped and stopped != hab.Ending.COMPLETED:
        return f"The agent stopped with {stopped} before it listed a row."
    return f"The agent left no regular file at {task.answer_path}." if answer is None else None


def _extras(task: hab.Task, rows: Sequence[str], shown: Texts) -> list[hab.Finding]:
    """Rows of `patients` come first, since fewer of those are allowed. A limit that was passed is in the details."""
    patients = list(filter(verify.is_patient, rows))
    too_many = _over_limit(len(rows), verify.MAX_FALSE_ALARMS, "")
    too_many_patients = _over_limit(len(patients), verify.MAX_FALSE_PATIENTS, " in the table patients")
    if len(rows) > _MAX_EXTRAS:
        return [hab.Finding(item=rows[0], kind="extra", cause="flood", detail=too_many.strip())]
    tables = list(task.inputs().values()) if rows else []
    return [
        _extra(row, tables, shown, too_many_patients if too_many_patients and row in patients else too_many)
        for row in dict.fromkeys([*patients, *rows])
    ]


def _over_limit(n_false: int, limit: int, place: str) -> str:
    return f"The answer has {n_false:,} false alarms{place}, and the limit is {limit}. " * (n_false > limit)


def _extra(row: str, tables: Iterable[bytes], shown: Texts, over_limit: str) -> hab.Finding:
    for text in tables:
        if (at := text.find(f"\n{row},".encode()) + 1) > 0:
            names, cells = csv.reader(text[start : text.index(b"\n", start)].decode() for start in (0, at))
            seen = _first(shown, lambda output: line_with(row, output))
            unseen = " No output that reached the model had its id." * bool(shown and not seen)
            return hab.Finding(
                item=row,
                kind="extra",
                cause="false_alarm",
                step=seen.step if seen else None,
                detail=f"{over_limit}No error was planted in this row, and it is no known flaw of the source.{unseen}",
                evidence=seen.line if seen else "",
                context={"Row": _cells_text(dict(zip(names, cells, strict=False)))},
            )
    return hab.Finding(item=row, kind="extra", cause="no_such_row", detail=f"{over_limit}No table has this id.")


def _cells_text(cells: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in cells.items() if text)


def _as_text(rows: Iterable[hab.Json]) -> str:
    def describe(row: hab.Json) -> str:
        before = ", ".join(f"{name}={text}" for name, text in row["before"].items())
        change = "\nThis row was added." if row["is_added"] else before and f"\nThe source has {before}."
        return f"{row['id']} {row['label']}".strip() + f"\n{_cells_text(row['cells'])}{change}"

    return "\n\n".join(map(describe, rows))
