"""The source's own doubtful rows. They never count against an agent, and no error is planted in one."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
from attrs import frozen

from hab_ehr.quality import medicine
from hab_ehr.quality.tables import Mask, Numbers, Positions, Table

_COPY_OF = {m.chart_item: m.lab_item for m in medicine.MEASURES if m.lab_item and m.chart_item}
_USUAL = medicine.OTHER_USUAL | {i: m.usual for m in medicine.MEASURES for i in (m.lab_item, m.chart_item) if i}
_STRENGTH = re.compile(r"([\d,]*\.?\d+) ?(?:mg|mcg|gm?|meq|ml|units?)\b", re.IGNORECASE)
_DAY = 1440


def find_oddities(tables: Mapping[str, Table], titles: Table) -> dict[str, Mask]:
    """For each table, the rows that a careful reader could take for errors. `titles` is the diagnoses' dictionary."""
    odd = {name: np.zeros(len(table), bool) for name, table in tables.items()}
    for rule in (_times, _values, _disagreements, _arithmetic, _prescriptions):
        for name, mask in rule(tables):
            odd[name] |= mask
    for name, mask in _demographics(tables, titles):
        odd[name] |= mask
    return odd


def loose_number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return np.nan


def is_male(tables: Mapping[str, Table], name: str) -> Mask:
    patients = tables["patients"]
    mask: Mask = tables[name].lookup("subject_id", patients, patients.has("gender", "M").astype(float)) == 1
    return mask


def has_male_range(labs: Table) -> Numbers:
    """1 where a row has the reference range of men, 0 where it has that of women, and NaN where it has neither."""
    gap = labs.numbers("ref_range_lower") - labs.each("itemid", lambda i: medicine.MALE_LOWER_LIMIT.get(i, np.nan))
    return np.where(np.isnan(gap), np.nan, gap >= 0)


def _times(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    patients, admissions, stays = tables["patients"], tables["admissions"], tables["icustays"]

    def outside(name: str, column: str, key: str, other: Table, start: str, end: str) -> Mask:
        table, time = tables[name], tables[name].minutes(column)
        begun, ended = (table.lookup(key, other, other.minutes(each)) for each in (start, end))
        died = table.lookup("subject_id", patients, patients.minutes("dod")) + _DAY
        return (~((begun <= time) & (time <= ended)) & ~table.has(key, "")) | (time > died)

    for name, column in (
        ("labevents", "charttime"),
        ("chartevents", "charttime"),
        ("prescriptions", "starttime"),
        ("icustays", "intime"),
        ("icustays", "outtime"),
        ("admissions", "dischtime"),
    ):
        yield name, outside(name, column, "hadm_id", admissions, "admittime", "dischtime")
    yield "chartevents", outside("chartevents", "charttime", "stay_id", stays, "intime", "outtime")
    for name, start, end in (
        ("labevents", "charttime", "storetime"),
        ("chartevents", "charttime", "storetime"),
        ("prescriptions", "starttime", "stoptime"),
    ):
        if end in tables[name].columns:
            yield name, tables[name].minutes(end) < tables[name].minutes(start)
    yield "admissions", np.abs(admissions.minutes("deathtime") - admissions.minutes("dischtime")) > 0
    last = np.full(len(admissions.distinct("subject_id")), -np.inf)
    np.fmax.at(last, admissions.codes("subject_id"), admissions.minutes("dischtime"))
    discharged = patients.lookup("subject_id", admissions, last[admissions.codes("subject_id")])
    yield "patients", patients.minutes("dod") + _DAY < discharged


def _values(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    for name in ("labevents", "chartevents"):
        table = tables[name]
        value, items = table.numbers("valuenum"), table.codes("itemid")
        low = table.each("itemid", lambda item: _USUAL.get(item, (np.nan,))[0])
        high = table.each("itemid", lambda item: _USUAL.get(item, (np.nan,))[-1])
        yield name, (value < low) | (value > high)
        # Of an item whose usual range is not listed, any outlier is doubtful, unless it only answers yes or no.
        first, typical, third = _quartiles_by(items, value)
        far = (value > third + 2 * (third - first)) | (value < first - 2 * (third - first))
        far |= (typical > 0) & ((value >= 5 * typical) | (value <= typical / 5))
        yield name, np.isnan(low) & far & ~(np.isin(value, (0, 1)) & np.isin(typical, (0, 1)))
        yield name, (value >= 9999) | ((value < 0) & (typical >= 0)) | (table.has("valueuom", "%") & (value > 100))
        yield name, _is_in_minority(items, table.codes("valueuom"))
        if "value" in table.columns:
            yield name, table.has("value", "") | (~np.isnan(value) & (table.each("value", loose_number) != value))
    labs = tables["labevents"]
    value, low, high = (labs.numbers(column) for column in ("valuenum", "ref_range_lower", "ref_range_upper"))
    yield (
        "labevents",
        (low > high) | (~np.isnan(value + low) & (((value < low) | (value > high)) == labs.has("flag", ""))),
    )
    yield "labevents", labs.has("itemid", "51249") & labs.has("valueuom", "%")  # An old label of MCHC.


@frozen
class _Readings:
    """The numbers of the laboratory and then of the chart."""

    patient: Numbers
    time: Numbers
    value: Numbers

    def clashes(self, key: Numbers, minutes: float, ratio: float) -> Mask:
        """Those that differ by more than `ratio` from one of the same patient and key, at that time or the next."""
        known = np.flatnonzero(~np.isnan(self.value + self.time + key))
        odd = np.zeros(len(key), bool)
        if not len(known):
            return odd
        series = self.patient * (np.nanmax(key) + 1) + key
        order = known[np.lexsort((self.time[known], series[known]))]
        series, time, value = series[order], self.time[order], np.abs(self.value[order])
        is_first = np.r_[True, (series[1:] != series[:-1]) | (time[1:] != time[:-1])]
        starts = np.flatnonzero(is_first)
        low, high = np.minimum.reduceat(value, starts), np.maximum.reduceat(value, starts)
        jumps = (np.diff(series[starts]) == 0) & (np.diff(time[starts]) <= minutes)
        jumps &= np.maximum(high[1:], high[:-1]) > ratio * np.minimum(low[1:], low[:-1])
        odd[order] = ((high > ratio * low) | np.r_[jumps, False] | np.r_[False, jumps])[np.cumsum(is_first) - 1]
        return odd


def _disagreements(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    patients, labs, chart = tables["patients"], tables["labevents"], tables["chartevents"]
    items = list(dict.fromkeys([*labs.distinct("itemid"), *chart.distinct("itemid")]))
    codes = np.r_[
        labs.codes("itemid"), chart.each("itemid", {i: n for n, i in enumerate(items)}.__getitem__).astype(int)
    ]
    keys: dict[str, int] = {}
    copied = [_COPY_OF.get(item, item) for item in items]
    methods = [medicine.SAME_AS.get(item, (item, 1.0)) for item in copied]
    exact = np.array([keys.setdefault(item, len(keys)) for item in copied], float)[codes]
    alike = np.array([keys.setdefault(item, len(keys)) for item, _ in methods], float)[codes]
    readings = _Readings(
        np.concatenate(
            [each.lookup("subject_id", patients, np.arange(len(patients), dtype=float)) for each in (labs, chart)]
        ),
        np.r_[labs.minutes("charttime"), chart.minutes("charttime")],
        np.r_[labs.numbers("valuenum"), chart.numbers("valuenum")] * np.array([factor for _, factor in methods])[codes],
    )
    is_test = np.isin(alike, [keys.get(each.lab_item or "", -1) for each in medicine.MEASURES])
    is_size = np.isin(alike, [keys.get(item, -1) for item in (medicine.WEIGHT.item, "226730")])
    odd = readings.clashes(exact, 0, 1) | readings.clashes(alike, 30, 1.25)
    odd |= readings.clashes(np.where(is_test, alike, np.nan), _DAY, 2)
    odd |= readings.clashes(np.where(is_size, alike, np.nan), np.inf, 1.1)
    yield "labevents", odd[: len(labs)] | _is_repeated(labs, "subject_id", "itemid", "charttime")
    yield "chartevents", odd[len(labs) :] | _is_repeated(chart, "subject_id", "itemid", "charttime")


def _arithmetic(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    labs, chart = tables["labevents"], tables["chartevents"]
    for items in medicine.PRESSURES:
        systolic, diastolic, mean = _side_by_side(chart, items, "subject_id", "charttime")
        yield "chartevents", (systolic - diastolic < 10) | (mean >= systolic) | (mean <= diastolic)
    hemoglobin, hematocrit, mchc = _side_by_side(labs, ("51222", "51221", "51249"), "specimen_id")
    yield "labevents", np.abs(100 * hemoglobin - hematocrit * mchc) > 3 * hemoglobin
    # The laboratory has used two formulas for the anion gap, so any of its values fails one of them.
    yield "labevents", labs.has("itemid", *medicine.ANION_GAP)
    yield "chartevents", chart.has("itemid", *medicine.ANION_GAP)


def _prescriptions(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    orders = tables["prescriptions"]
    dose, amount = (orders.each(column, loose_number) for column in ("dose_val_rx", "form_val_disp"))
    strength = orders.each(
        "prod_strength", lambda t: loose_number(found[1]) if (found := _STRENGTH.match(t)) else np.nan
    )
    _, typical, _ = _quartiles_by(_keys(orders, "drug", "dose_unit_rx"), dose)
    # A drip's dose is the content of the whole bag, which looks like an overdose.
    odd = orders.has("dose_val_rx", "", "0") | orders.matches("route", "^$|DRIP|PCA") | (dose >= 5 * typical)
    odd |= (dose <= typical / 5) | (amount == 0) | (orders.has("form_unit_disp", "TAB", "CAP") & (amount > 5))
    odd |= (np.abs(dose - amount * strength) > dose / 10) & (dose != amount) & ~orders.matches("prod_strength", "/")
    odd |= _is_in_minority(orders.codes("drug"), orders.codes("dose_unit_rx"))
    yield "prescriptions", odd | _is_repeated(orders, "subject_id", "drug", "starttime")


def _demographics(tables: Mapping[str, Table], titles: Table) -> Iterator[tuple[str, Mask]]:
    patients, orders, diagnoses = tables["patients"], tables["prescriptions"], tables["diagnoses_icd"]
    age = patients.numbers("anchor_age")
    yield "patients", ~((age >= 18) & (age <= 89)) | ~patients.has("gender", "F", "M")  # MIMIC-IV gives 91 for over 89.
    yield "labevents", has_male_range(tables["labevents"]) == ~is_male(tables, "labevents")
    yield "diagnoses_icd", _is_repeated(diagnoses, "hadm_id", "icd_code")
    for group, words in medicine.SUGGESTS.items():
        codes = titles.keep(titles.matches("long_title", words)).distinct("icd_code")
        found = {"prescriptions": orders.matches("drug", words), "diagnoses_icd": diagnoses.has("icd_code", *codes)}
        for name, mask in found.items():
            male, is_young = is_male(tables, name), tables[name].lookup("subject_id", patients, age) < 60
            yield name, mask & {"M": ~male, "F": male, "old": is_young}.get(group, mask)


def _keys(table: Table, *columns: str) -> Positions:
    """A number for each row, which is the same for rows that agree in these columns."""
    key = np.zeros(len(table), np.intp)
    for column in columns:
        key = key * len(table.distinct(column)) + table.codes(column)
    return key


def _count_of(key: Positions) -> Positions:
    _, which, counts = np.unique(key, return_inverse=True, return_counts=True)
    return counts[which]


def _is_repeated(table: Table, *columns: str) -> Mask:
    return _count_of(_keys(table, *columns)) > 1


def _is_in_minority(groups: Positions, codes: Positions) -> Mask:
    """Rows with a code that at most a third of their group has."""
    pairs = groups * (codes.max(initial=0) + 1) + codes
    return 3 * np.bincount(pairs)[pairs] <= np.bincount(groups)[groups]


def _quartiles_by(groups: Positions, values: Numbers) -> list[Numbers]:
    """The three quartiles of each row's group."""
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((values[known], groups[known]))]
    present, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    quartiles = np.full((3, groups.max(initial=0) + 1), np.nan)
    quartiles[:, present] = values[order[starts + (counts - 1) * np.array([[1], [2], [3]]) // 4]]
    return list(quartiles[:, groups])


def _side_by_side(table: Table, items: tuple[str, ...], *columns: str) -> Iterator[Numbers]:
    """For each item, its value at every row of these items that agrees with it in the columns. Elsewhere, NaN."""
    rows = np.flatnonzero(table.has("itemid", *items))
    _, which = np.unique(_keys(table, *columns)[rows], return_inverse=True)
    for item in items:
        by_key, spread = np.full(len(rows), np.nan), np.full(len(table), np.nan)
        own = table.has("itemid", item)[rows]
        np.fmax.at(by_key, which[own], table.numbers("valuenum")[rows[own]])
        spread[rows] = by_key[which]
        yield spread
