"""Carrying out a task's requirements, to make its answer key."""

import re
import struct
from collections.abc import Iterator
from datetime import datetime, timedelta

import hab
from hab_ehr.meds.answer_key import AnswerKey, Event
from hab_ehr.meds.requirements import Requirements, Rule
from hab_ehr.meds.tables import GroupTables, Row

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", re.ASCII)
_PART = re.compile(r"\{([\w.]+)(?::(\d))?\}")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MAX_FLOAT32 = 3.4e38


def whole_number(row: Row, column: str, place: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", row[column]):
        raise hab.HabError(f"{place}: the {column} {row[column]!r} is not a whole number.", "Fix or remove that row.")
    return int(row[column])


def convert(tables: GroupTables, required: Requirements) -> AnswerKey:
    splits = _splits(tables, required)
    events: dict[str, list[Event]] = {}
    descriptions: dict[str, str] = {}
    for rule in required.rules:
        made = list(_Converter(tables, required, rule).events(splits))
        events[rule.name] = [event for event, _ in made]
        descriptions |= {event.code: description for event, description in made if description}
        if not required.keeps_duplicates:
            events[rule.name] = list({_as_stored(event): event for event in events[rule.name]}.values())
    return AnswerKey(
        events=events,
        prefixes={rule.name: rule.code.partition("{")[0] for rule in required.rules},
        descriptions=descriptions,
        splits={str(int(subject)): split for subject, split in splits.items()},
        dataset={"dataset_name": required.dataset_name, "dataset_version": required.dataset_version},
    )


def _as_stored(event: Event) -> tuple[object, ...]:
    """Two numbers that round to the same float32 are equal in the dataset."""
    number = event.numeric_value and struct.pack("f", event.numeric_value)
    return event.subject_id, event.time, event.code, number, event.text_value


def _splits(tables: GroupTables, required: Requirements) -> dict[str, str]:
    """The split of each patient who is converted."""
    place, patients = tables.place("patients"), tables.rows["patients"]
    if required.age_limit:
        side, limit = required.age_limit
        sign = 1 if side == "under" else -1
        patients = [row for row in patients if sign * (whole_number(row, "anchor_age", place) - limit) >= 0]
    columns = required.split_by, "subject_id"
    last_first = sorted(patients, key=lambda row: [whole_number(row, each, place) for each in columns], reverse=True)
    names = ["held_out"] * required.n_held_out + ["tuning"] * required.n_tuning + ["train"] * len(patients)
    return dict(zip((row["subject_id"] for row in last_first), names, strict=False))


class _Converter:
    """Applies one rule."""

    def __init__(self, tables: GroupTables, required: Requirements, rule: Rule) -> None:
        self.tables, self.required, self.rule = tables, required, rule
        self.cell = tables.cell
        self.place = tables.place(rule.table)

    def events(self, subjects: dict[str, str]) -> Iterator[tuple[Event, str]]:
        """Each event, with its code's description."""
        rule = self.rule
        for row in self.tables.rows[rule.table]:
            if row["subject_id"] not in subjects or not self.is_chosen(row):
                continue
            if (time := self.time(row)) is None and rule.times:
                continue
            number = self.number(row)
            has_text = rule.text and not (rule.text_only_without_number and number is not None)
            text = self.cell(row, rule.text) if has_text else ""
            event = Event(int(row["subject_id"]), time, self.code(row), number, text or None)
            yield event, rule.description and self.cell(row, rule.description)

    def is_chosen(self, row: Row) -> bool:
        if not (where := self.rule.where):
            return True
        if where.test == "is at most":
            return whole_number(row, where.column, self.place) <= int(where.value)
        cell = self.cell(row, where.column)
        return cell == where.value if where.test == "is" else bool(cell)

    def time(self, row: Row) -> int | None:
        rule = self.rule
        if rule.birthday:
            year = whole_number(row, "anchor_year", self.place) - whole_number(row, "anchor_age", self.place)
            column, text = "year of birth", f"{year:04}-{rule.birthday}"
        elif column := next((each for each in rule.times if self.cell(row, each)), ""):
            text = self.cell(row, column)
        else:
            return None
        try:
            if not _TIME.fullmatch(text):
                raise ValueError(text)
            return (
                datetime.fromisoformat(f"{text[:10]} {rule.clock}" if rule.clock else text) - _EPOCH
            ) // _MICROSECOND
        except ValueError:
            place = self.tables.place(column.partition(".")[0]) if "." in column else self.place
            cause = f"{place}: the {column.rpartition('.')[2]} {text!r} is not a time."
            raise hab.HabError(cause, "Write it as YYYY-MM-DD HH:MM:SS, or YYYY-MM-DD for a date.") from None

    def code(self, row: Row) -> str:
        def part(found: re.Match[str]) -> str:
            cell = self.cell(row, found[1])[: int(found[2]) if found[2] else None]
            return (cell.upper() if self.required.upper_case else cell) or self.required.empty_part

        return _PART.sub(part, self.rule.code)

    def number(self, row: Row) -> float | None:
        if not self.rule.number or not _NUMBER.fullmatch(cell := self.cell(row, self.rule.number)):
            return None
        if abs(number := float(cell) * self.rule.factor) > _MAX_FLOAT32:
            cause = f"{self.place}: the {self.rule.number} {cell} is too large for MEDS's 32-bit numbers."
            raise hab.HabError(cause, "Fix or remove that row.")
        return number
