"""The source's own doubtful rows. They never count against an agent, and no error is planted in one."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from attrs import frozen

from hab_ehr.quality import medicine
from hab_ehr.quality.tables import DICTIONARIES, Mask, Numbers, Positions, Table

_COPY_OF = {m.chart_item: m.lab_item for m in medicine.MEASURES if m.lab_item and m.chart_item}
_USUAL = medicine.OTHER_USUAL | {i: m.usual for m in medicine.MEASURES for i in (m.lab_item, m.chart_item) if i}
_STRENGTH = re.compile(r"([\d,]*\.?\d+) ?(?:mg|mcg|gm?|meq|ml|units?)\b", re.IGNORECASE)
_DAY = 1440
#: The columns in which an empty cell is a flaw. In others, such as a test's `hadm_id`, it has a meaning.
_FILLED = {
    "admissions": "discharge_location marital_status",
    "prescriptions": "starttime stoptime prod_strength dose_val_rx dose_unit_rx form_val_disp form_unit_disp route",
    "labevents": "storetime value",
    "chartevents": "storetime value",
}


def find_oddities(tables: Mapping[str, Table], dictionaries: Mapping[str, Table]) -> dict[str, Mask]:
    """For each table, the rows that a careful reader could take for errors."""
    odd = {name: np.zeros(len(table), bool) for name, table in tables.items()}
    for rule in (_gaps, _times, _values, _disagreements, _arithmetic, _prescriptions, _demographics):
        for name, mask in rule({**tables, **dictionaries}):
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


def _gaps(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    for name, columns in _FILLED.items():
        yield from ((name, tables[name].is_empty(each)) for each in columns.split() if each in tables[name].columns)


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
            yield name, ~np.isnan(value) & (table.each("value", loose_number) != value)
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
    times, specimens = _keys(chart, "subject_id", "charttime"), labs.codes("specimen_id")
    for items in medicine.PRESSURES:
        yield "chartevents", _misfits(chart, times, items, _are_odd_pressures)
    for ordered in medicine.DESCENDING:
        for pair in itertools.combinations(ordered, 2):
            yield "chartevents", _misfits(chart, times, pair, np.less)
    yield "chartevents", _misfits(chart, times, ("223761", "223762"), lambda f, c: np.abs(f - 32 - 1.8 * c) > 1)
    # MCHC, MCH and MCV are each the ratio of two other results.
    for items, factor, slack in (
        (("51222", "51221", "51249"), 100, 0.03),
        (("51222", "51279", "51248"), 10, 0.05),
        (("51221", "51279", "51250"), 10, 0.05),
    ):
        yield "labevents", _misfits(labs, specimens, items, functools.partial(_is_not_their_ratio, factor, slack))
    # The laboratory has used two formulas for the anion gap, so any of its values fails one of them.
    yield "labevents", labs.has("itemid", *medicine.ANION_GAP)
    yield "chartevents", chart.has("itemid", *medicine.ANION_GAP)


def _are_odd_pressures(systolic: Numbers, diastolic: Numbers, mean: Numbers) -> Mask:
    is_far = np.abs(systolic + 2 * diastolic - 3 * mean) > 60
    return (systolic - diastolic < 10) | (mean >= systolic) | (mean <= diastolic) | is_far


def _is_not_their_ratio(factor: float, slack: float, above: Numbers, below: Numbers, ratio: Numbers) -> Mask:
    return np.abs(factor * above - below * ratio) > slack * factor * above


def _prescriptions(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    orders = tables["prescriptions"]
    dose, amount = (orders.each(column, loose_number) for column in ("dose_val_rx", "form_val_disp"))
    strength = orders.each(
        "prod_strength", lambda t: loose_number(found[1]) if (found := _STRENGTH.match(t)) else np.nan
    )
    _, typical, _ = _quartiles_by(_keys(orders, "drug", "dose_unit_rx"), dose)
    # A drip's dose is the content of the whole bag, which looks like an overdose.
    odd = orders.has("dose_val_rx", "0") | orders.matches("route", "DRIP|PCA") | (dose >= 5 * typical)
    odd |= (dose <= typical / 5) | (amount == 0) | (orders.has("form_unit_disp", "TAB", "CAP") & (amount > 5))
    odd |= (np.abs(dose - amount * strength) > dose / 10) & (dose != amount) & ~orders.matches("prod_strength", "/")
    odd |= _is_in_minority(orders.codes("drug"), orders.codes("dose_unit_rx"))
    yield "prescriptions", odd | _is_repeated(orders, "subject_id", "drug", "starttime")


def _demographics(tables: Mapping[str, Table]) -> Iterator[tuple[str, Mask]]:
    patients, admissions, diagnoses = tables["patients"], tables["admissions"], tables["diagnoses_icd"]
    age = patients.numbers("anchor_age")
    yield "patients", ~((age >= 18) & (age <= 89)) | ~patients.has("gender", "F", "M")  # MIMIC-IV gives 91 for over 89.
    yield "labevents", has_male_range(tables["labevents"]) == ~is_male(tables, "labevents")
    yield "diagnoses_icd", _is_repeated(diagnoses, "hadm_id", "icd_code")
    for column in ("race", "language", "marital_status"):
        if column in admissions.columns:  # It differs between a patient's admissions.
            alike = _count_of(_keys(admissions, "subject_id", column))
            yield "admissions", alike < _count_of(admissions.codes("subject_id"))
    for name in ("prescriptions", "diagnoses_icd", "labevents", "chartevents"):
        male, is_young = is_male(tables, name), tables[name].lookup("subject_id", patients, age) < 60
        for group, words in medicine.SUGGESTS.items():
            yield name, _has_words(tables, name, words) & {"M": ~male, "F": male, "old": is_young}.get(group, True)


def _has_words(tables: Mapping[str, Table], name: str, words: str) -> Mask:
    """The rows with these words in their drug, or in the name that a dictionary gives their code."""
    for dictionary, (described, key) in DICTIONARIES.items():
        if described == name:
            entries = tables[dictionary]
            found = entries.matches("long_title" if key == "icd_code" else "label", words)
            return tables[name].has(key, *entries.cells[key].filter(found).to_pylist())
    return tables[name].matches("drug", words)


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


def _misfits(table: Table, keys: Positions, items: tuple[str, ...], is_odd: Callable[..., Mask]) -> Mask:
    """The rows of these items that share a key and are odd together. `is_odd` gets each item's values, or NaN."""
    rows = np.flatnonzero(mask := table.has("itemid", *items))
    _, which = np.unique(keys[rows], return_inverse=True)
    values = np.full((len(items), len(rows)), np.nan)
    for by_key, item in zip(values, items, strict=True):
        own = table.has("itemid", item)[rows]
        np.fmax.at(by_key, which[own], table.numbers("valuenum")[rows[own]])
    mask[rows] = is_odd(*values)[which]
    return mask
