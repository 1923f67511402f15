"""Planting rows that contradict each other. Each value is ordinary by itself, and either row is accepted."""

import numpy as np

from hab_ehr.quality.draft import Draft, Place, Planted, with_flag
from hab_ehr.quality.medicine import HEMATOCRIT, HEMOGLOBIN, MCHC, MEASURES, WEIGHT, WEIGHTS, Measure
from hab_ehr.quality.tables import Row

#: By level, the least ratio of two values in conflict. No analyser or scale is that imprecise.
_RATIOS = (1.7, 1.45, 1.25)
#: They also differ by this many steps of their last digit, so that rounding explains nothing.
_STEPS = 4
_TRIES = 20


def _other_value(draft: Draft, measure: Measure, name: str, row: Row) -> Row | None:
    """The row with the number of another row of its item, so that the number's form and frequency are real."""
    table, old = draft.table(name), float(row["valuenum"])
    values, ratio = table.numbers("valuenum"), _RATIOS[draft.level]
    far = (np.maximum(values, old) >= ratio * np.minimum(values, old)) & (np.minimum(values, old) > 0)
    far &= np.abs(values - old) >= _STEPS / 10**measure.decimals
    for _, donor in draft.candidates(name, far & table.has("itemid", row["itemid"])):
        return with_flag(row | {column: donor[column] for column in ("value", "valuenum", "warning") if column in row})
    return None


def duplicate_result(draft: Draft) -> Planted | None:
    for measure in draft.draws.shuffled(each for each in MEASURES if each.lab_item):
        for _, (place, row) in zip(range(_TRIES), draft.readings(measure), strict=False):
            if other := _other_value(draft, measure, "labevents", row):
                proof = (
                    f"Specimen {row['specimen_id']} has two results for {measure.name}: {row['valuenum']} and "
                    f"{other['valuenum']} {measure.unit}."
                )
                accepted = [place, draft.add("labevents", other)]
                return Planted(accepted=accepted, proof=proof, is_pair=True, related=draft.linked(place))
    return None


def chart_disagrees(draft: Draft) -> Planted | None:
    chart = draft.table("chartevents")
    for measure in draft.draws.shuffled(each for each in MEASURES if each.lab_item and each.chart_item):
        copies = draft.candidates("chartevents", chart.has("itemid", measure.chart_item or ""))
        for _, (copy, row) in zip(range(_TRIES), copies, strict=False):
            same = {column: row[column] for column in ("subject_id", "charttime", "valuenum")}
            results = draft.find("labevents", itemid=measure.item, comments="", **same)
            if not (row["valuenum"] and results and draft.are_free(results)):
                continue
            pair = [results[0], copy]
            place = draft.draws.choice(pair)
            if other := _other_value(draft, measure, place[0], draft.row(place)):
                draft.changed[place] = other
                in_lab, in_chart = (draft.row(each)["valuenum"] for each in pair)
                proof = (
                    f"The {measure.name} of {row['charttime']} is {in_lab} in labevents and {in_chart} in "
                    "chartevents. The chart's row is a copy of the laboratory's, so they must agree."
                )
                return Planted(accepted=pair, proof=proof, is_pair=True, related=draft.linked(results[0]))
    return None


def blood_count_disagrees(draft: Draft) -> Planted | None:
    measure = draft.draws.choice((HEMOGLOBIN, HEMATOCRIT))
    for place, row in draft.readings(measure):
        found = [
            draft.find("labevents", specimen_id=row["specimen_id"], itemid=m.item)
            for m in (HEMOGLOBIN, HEMATOCRIT, MCHC)
        ]
        if any(len(each) != 1 or not draft.row(each[0])["valuenum"] for each in found):
            continue
        places = [each[0] for each in found]
        if draft.are_free(places[:2]) and (other := _other_value(draft, measure, "labevents", row)):
            hemoglobin, hematocrit, mchc = (
                float((other if at == place else draft.row(at))["valuenum"]) for at in places
            )
            if abs(100 * hemoglobin / hematocrit - mchc) < 0.15 * mchc:
                continue
            draft.changed[place] = other
            proof = (
                f"Specimen {row['specimen_id']} has hemoglobin {hemoglobin:g} and hematocrit {hematocrit:g}. These "
                f"give an MCHC of {100 * hemoglobin / hematocrit:.1f}, but its MCHC is {mchc:g}."
            )
            return Planted(accepted=places, proof=proof, is_pair=True, related=draft.linked(place))
    return None


def weight_jump(draft: Draft) -> Planted | None:
    for place, row in draft.readings(WEIGHT):
        if not (neighbour := _nearest_charting(draft, place, row)):
            continue
        old, ratio = float(row["valuenum"]), _RATIOS[draft.level] + draft.draws.fraction() / 10
        if not (values := [each for each in (old * ratio, old / ratio) if 42 <= each <= 150]):
            continue
        # Some scales give only whole kilograms.
        other = draft.with_value("chartevents", row, draft.draws.choice(values), 1 if old % 1 else 0)
        other |= {column: neighbour[column] for column in ("charttime", "storetime", "caregiver_id") if column in row}
        proof = (
            f"The patient weighs {row['valuenum']} kg at {row['charttime']}, and {other['valuenum']} kg at "
            f"{other['charttime']}."
        )
        weights = draft.find("chartevents", itemid=WEIGHTS, subject_id=row["subject_id"])
        times = draft.table("chartevents").minutes("charttime")
        related = [each for each in weights if abs(times[each[1]] - times[place[1]]) <= 36 * 60]
        return Planted(accepted=[place, draft.add("chartevents", other)], proof=proof, is_pair=True, related=related)
    return None


def _nearest_charting(draft: Draft, place: Place, row: Row) -> Row | None:
    """A vital sign from within the hour. A new row takes its times, since a time of its own would stand out."""
    chart = draft.table("chartevents")
    times, stay = chart.minutes("charttime"), chart.has("stay_id", row["stay_id"])
    gaps = np.abs(times - times[place[1]])
    near = stay & (gaps <= 60) & chart.has("itemid", *(each.item for each in MEASURES if not each.lab_item))
    near[near] = ~np.isin(times[near], times[stay & chart.has("itemid", WEIGHT.item)])
    rows = np.flatnonzero(near & draft.free["chartevents"])
    # Most weights are charted on the hour, and the very nearest sign is often a cuff pressure at a minute past.
    return chart.row(int(rows[np.lexsort((gaps[rows], times[rows] % 60 != 0))[0]])) if len(rows) else None
