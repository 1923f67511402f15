"""A group's tables while errors are planted in them."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from attrs import field, frozen

import hab
from hab_ehr.draws import Draws
from hab_ehr.quality import medicine
from hab_ehr.quality.medicine import Measure
from hab_ehr.quality.oddities import find_oddities, has_male_range, is_male
from hab_ehr.quality.tables import DICTIONARIES, Mask, Row, Table, fingerprint, rows_with, tables_of

#: A table's name, and a row's position in it. Added rows follow the source's.
type Place = tuple[str, int]

#: How many reference ranges it takes to show a patient's sex.
_RANGES_FOR_SEX = 4


class Cohort:
    """One group's clean tables, and what every task on them needs to know."""

    def __init__(self, source: Mapping[str, Table], group: int) -> None:
        self.source, self.tables = source, tables_of(source, group)
        plantable = {"icd_code": " ".join(medicine.DIAGNOSES_OF.values()).split()}
        self.dictionaries = {
            name: rows_with(source[name], key, [*self.tables[table].distinct(key), *plantable.get(key, ())])
            for name, (table, key) in DICTIONARIES.items()
        }
        for name in ("d_labitems", "d_items"):  # Without its label, an error in an item could not be proved.
            unnamed = set(self.tables[DICTIONARIES[name][0]].distinct("itemid"))
            unnamed -= set(self.dictionaries[name].distinct("itemid"))
            if needed := unnamed & {item for each in medicine.MEASURES for item in (each.lab_item, each.chart_item)}:
                raise hab.HabError(f"{source[name].place} has no item {min(needed)}.", "Give the whole dictionary.")
        self.odd = find_oddities(self.tables, self.dictionaries)
        #: Part of every seed, so that an agent that knew the user's seed still could not repeat the draws.
        self.fingerprint = fingerprint(self.tables.values())

    @functools.cached_property
    def sex_evidence(self) -> dict[str, list[Place]]:
        """For each patient whose reference ranges all show the recorded sex, those rows."""
        labs = self.tables["labevents"]
        ranges, male = has_male_range(labs), is_male(self.tables, "labevents")
        found: dict[str, list[Place]] = {}
        for subject in labs.distinct("subject_id"):
            rows = np.flatnonzero(labs.has("subject_id", subject) & ~np.isnan(ranges))
            if len(rows) >= _RANGES_FOR_SEX and (ranges[rows] == male[rows]).all():
                found[subject] = [("labevents", at) for at in rows.tolist()]
        return found


@frozen(kw_only=True)
class Planted:
    """One error. Listing any `accepted` row finds it."""

    accepted: Sequence[Place]
    proof: str
    #: The column that holds the error, in the accepted rows.
    column: str = "valuenum"
    #: Whether the accepted rows look right one at a time, so that a reader has to see two of them.
    is_pair: bool = False
    #: Other rows that prove it, each with the column that does.
    evidence: Sequence[tuple[Place, str]] = ()
    #: Whether the accepted row looks wrong even without that evidence.
    is_plain: bool = False
    #: Further rows that the error makes doubtful. Like the evidence, they cost nothing to list.
    related: Sequence[Place] = ()
    #: A patient all of whose rows it makes doubtful.
    patient: str | None = None


@frozen
class Draft:
    """The changes so far. `level` is 0, 1 or 2, from easy to hard."""

    cohort: Cohort
    draws: Draws
    level: int
    changed: dict[Place, Row] = field(factory=dict)
    #: The rows in which an error may still be planted.
    free: dict[str, Mask] = field()

    @free.default
    def _clean_rows(self) -> dict[str, Mask]:
        return {name: ~odd for name, odd in self.cohort.odd.items()}

    def table(self, name: str) -> Table:
        return self.cohort.tables[name]

    def row(self, place: Place) -> Row:
        return self.changed.get(place) or self.table(place[0]).row(place[1])

    def candidates(self, name: str, mask: Mask) -> Iterator[tuple[Place, Row]]:
        """The free rows among those of the mask, in a random order."""
        for at in self.draws.shuffled(np.flatnonzero(mask & self.free[name]).tolist()):
            yield (name, at), self.table(name).row(at)

    def find(self, name: str, **cells: str | Iterable[str]) -> list[Place]:
        """The source's rows that have this text, or one of these, in each column."""
        table = self.table(name)
        masks = [table.has(column, *([text] if isinstance(text, str) else text)) for column, text in cells.items()]
        return [(name, at) for at in np.flatnonzero(np.logical_and.reduce(masks)).tolist()]

    def are_free(self, places: Iterable[Place]) -> bool:
        return all(self.free[name][at] for name, at in places)

    def change(self, place: Place, **cells: str) -> None:
        self.changed[place] = self.row(place) | cells

    def add(self, name: str, row: Row) -> Place:
        place = name, len(self.table(name)) + sum(t == name and at >= len(self.table(t)) for t, at in self.changed)
        self.changed[place] = row
        return place

    def reserve(self, error: Planted) -> None:
        """Keep later errors out of this one's rows, so that none spoils its proof or is found along with it."""
        for name, at in (*error.accepted, *error.related, *(place for place, _ in error.evidence)):
            self.free[name][at : at + 1] = False
        for name, table in self.cohort.tables.items() if error.patient else ():
            self.free[name] &= ~table.has("subject_id", error.patient or "")

    def readings(self, measure: Measure, mask: Mask | bool = True) -> Iterator[tuple[Place, Row]]:
        """Free rows of a measure, with no comment that speaks of the old value and no copy that would keep it."""
        table = self.table(measure.table)
        mask = self.rows_of(measure) & mask
        if measure.lab_item and measure.chart_item:
            chart = self.table("chartevents")
            copied = chart.minutes("charttime")[chart.has("itemid", measure.chart_item)]
            mask[mask] = ~np.isin(table.minutes("charttime")[mask], copied)
        return self.candidates(measure.table, mask)

    def rows_of(self, measure: Measure) -> Mask:
        table = self.table(measure.table)
        mask = table.has("itemid", measure.item) & table.has("valueuom", measure.unit)
        mask &= ~np.isnan(table.numbers("valuenum"))
        return mask & table.has("comments", "") if measure.lab_item else mask

    def linked(self, place: Place) -> list[Place]:
        """The rows of the same specimen or time that are computed from this one, or it from them."""
        name, row = place[0], self.row(place)
        items = [item for group in medicine.LINKED if row["itemid"] in group for item in group]
        same = ("specimen_id",) if name == "labevents" else ("subject_id", "charttime")
        return self.find(name, itemid=items, **{column: row[column] for column in same}) if items else []

    def with_value(self, name: str, row: Row, value: float, decimals: int) -> Row:
        """The row with another number, written as the source writes numbers, and its other cells in step."""
        fixed = f"{value:.{decimals}f}"
        needed, table = len(fixed.partition(".")[2].rstrip("0")), self.table(name)
        alike = np.flatnonzero(table.has("itemid", row["itemid"]))
        alike = alike[np.round(values := table.numbers("valuenum")[alike], needed) == values]

        def spelled(column: str) -> str:
            """Some columns have 4.0 and 7.40, and some have 4 and 7.4."""
            usual = table.distinct(column)[np.bincount(table.codes(column)[alike]).argmax()] if len(alike) else ""
            return f"{float(fixed):.{max(len(usual.partition('.')[2]), needed)}f}"

        return with_flag(row | {column: spelled(column) for column in ("value", "valuenum") if column in row})


def with_flag(row: Row) -> Row:
    if not (row.get("ref_range_lower") and row["ref_range_upper"]):
        return row
    is_normal = float(row["ref_range_lower"]) <= float(row["valuenum"]) <= float(row["ref_range_upper"])
    return row | {"flag": "" if is_normal else "abnormal"}
