"""Planting values that no patient can have. Each function plants one error, or returns None if no row suits it."""

from collections.abc import Callable
from decimal import Decimal
from math import inf

from hab_ehr.quality.draft import Draft, Planted
from hab_ehr.quality.medicine import DIASTOLIC, MAX_DOSES, MEASURES, SYSTOLIC, Measure
from hab_ehr.quality.oddities import loose_number

#: By level, how many times its limit an extreme value is.
_BEYOND = ((1.6, 3.0), (1.15, 1.6), (1.02, 1.15))
#: Rows to try for one measure, before going on to the next.
_TRIES = 20


def extreme_value(draft: Draft) -> Planted | None:
    def beyond(measure: Measure, _: float) -> tuple[float, str]:
        low, high = _BEYOND[draft.level]
        return measure.possible[1] * (low + (high - low) * draft.draws.fraction()), ""

    return _replace_value(draft, lambda measure: measure.possible[1] < inf, beyond)


def shifted_decimal(draft: Draft) -> Planted | None:
    def shifted(measure: Measure, value: float) -> tuple[float, str]:
        if value / 10 < measure.possible[0] and draft.draws.between(0, 1):
            return value / 10, "Its decimal point is one place too far to the left."
        return 10 * _unrounded(draft, measure, value), "Its decimal point is one place too far to the right."

    return _replace_value(draft, lambda measure: measure.possible[1] < inf, shifted)


def other_unit(draft: Draft) -> Planted | None:
    def converted(measure: Measure, value: float) -> tuple[float, str]:
        unit, factor, offset = measure.other_unit or ("", 1, 0)
        return _unrounded(draft, measure, value) * factor + offset, f"The number is in {unit}."

    return _replace_value(draft, lambda measure: bool(measure.other_unit), converted)


def _unrounded(draft: Draft, measure: Measure, value: float) -> float:
    """A value that rounds to this one. Without it, every value times 10 would end in 0."""
    step: float = 1 / 10**measure.decimals
    return value + (draft.draws.fraction() - 0.5) * step


def _replace_value(
    draft: Draft, suits: Callable[[Measure], bool], replace: Callable[[Measure, float], tuple[float, str]]
) -> Planted | None:
    for measure in draft.draws.shuffled(filter(suits, MEASURES)):
        low, high = measure.possible
        for _, (place, row) in zip(range(_TRIES), draft.readings(measure), strict=False):
            value, cause = replace(measure, float(row["valuenum"]))
            if low <= round(value, measure.decimals) <= high:
                continue
            draft.changed[place] = new = draft.with_value(measure.table, row, value, measure.decimals)
            limit = f"over {high:g}" if value > high else f"under {low:g}"
            proof = f"The {measure.name} is {new['valuenum']} {measure.unit}, and no living patient's is {limit}."
            return Planted(accepted=[place], proof=f"{proof} {cause}".strip(), related=draft.linked(place))
    return None


def wrong_unit(draft: Draft) -> Planted | None:
    for measure in draft.draws.shuffled(MEASURES):
        # Only a label that other rows have, so that no text is new to the table.
        if units := [unit for unit in measure.wrong_units if unit in draft.table(measure.table).distinct("valueuom")]:
            for place, row in draft.readings(measure):
                draft.change(place, valueuom=(unit := draft.draws.choice(units)))
                proof = (
                    f"The {measure.name} is {row['valuenum']} {unit}, which is impossible. Its unit is {measure.unit}."
                )
                return Planted(accepted=[place], proof=proof, column="valueuom")
    return None


def overdose(draft: Draft) -> Planted | None:
    orders = draft.table("prescriptions")
    limit = orders.each("drug", lambda drug: MAX_DOSES.get(_first_word(drug), inf))
    suits = orders.has("dose_unit_rx", "mg") & orders.has("form_unit_disp", "TAB", "CAP")
    suits &= (100 * orders.each("dose_val_rx", loose_number) > limit) & (orders.each("form_val_disp", loose_number) > 0)
    # Prefer numbers that other orders have, so that no text is new to the table.
    familiar = suits.copy()
    for column in ("dose_val_rx", "form_val_disp"):
        known = set(map(loose_number, orders.distinct(column)))
        familiar &= orders.has(column, *(t for t in orders.distinct(column) if 100 * loose_number(t) in known))
    for mask in (familiar, suits):
        for place, row in draft.candidates("prescriptions", mask):
            dose, amount = _times_100(row["dose_val_rx"]), _times_100(row["form_val_disp"])
            draft.change(place, dose_val_rx=dose, form_val_disp=amount)
            proof = (
                f"One dose of {row['drug']} is {dose} mg, or {amount} tablets. No dose is over {limit[place[1]]:g} mg."
            )
            return Planted(accepted=[place], proof=proof, column="dose_val_rx")
    return None


def _first_word(text: str) -> str:
    return text.lower().partition(" ")[0]


def _times_100(text: str) -> str:
    """MIMIC-IV writes 5000, but 25,000."""
    number = (Decimal(text.replace(",", "")) * 100).normalize()
    return f"{number:,f}" if number >= 10_000 else f"{number:f}"


def swapped_pressures(draft: Draft) -> Planted | None:
    """Both numbers stay common ones for their new items, so that no search for outliers finds them."""
    for place, systolic in draft.readings(SYSTOLIC, draft.table("chartevents").numbers("valuenum") <= 105):
        same = {column: systolic[column] for column in ("subject_id", "charttime")}
        others = draft.find("chartevents", itemid=DIASTOLIC.item, **same)
        if not others or not draft.are_free(others):
            continue
        diastolic = draft.row(others[0])
        if not 62 <= loose_number(diastolic["valuenum"]) <= float(systolic["valuenum"]) - 12:
            continue
        columns = [column for column in ("value", "valuenum") if column in systolic]
        draft.change(place, **{column: diastolic[column] for column in columns})
        draft.change(others[0], **{column: systolic[column] for column in columns})
        proof = (
            f"At {same['charttime']}, the systolic pressure is {diastolic['valuenum']} and the diastolic is "
            f"{systolic['valuenum']}. The systolic is always the greater."
        )
        return Planted(accepted=[place, *others], proof=proof, is_pair=True, related=draft.linked(place))
    return None
