"""Planting rows that contradict a patient's sex or age. The rest of the record shows which row is wrong."""

import numpy as np

from hab_ehr.quality.draft import Draft, Place, Planted, with_flag
from hab_ehr.quality.medicine import DIAGNOSES_OF, MALE_LOWER_LIMIT, VAGINAL_ROUTES, WEIGHT
from hab_ehr.quality.oddities import has_male_range, is_male
from hab_ehr.quality.tables import Mask, rows_with

_OTHER = {"F": "M", "M": "F"}
_NAMES = {"F": "women", "M": "men"}
_ORDER_COLUMNS = ("subject_id", "hadm_id", "pharmacy_id", "starttime", "stoptime")
#: The proof of an age comes from at most this many years after the anchor year.
_YEARS = 3
#: The rows that a proof cites, of many that would do.
_CITED = 4


def flipped_sex(draft: Draft) -> Planted | None:
    for place, row in draft.candidates("patients", _has_known_sex(draft, "patients")):
        ranges = draft.cohort.sex_evidence[row["subject_id"]]
        draft.change(place, gender=_OTHER[row["gender"]])
        proof = (
            f"Patient {row['subject_id']} has the gender {_OTHER[row['gender']]}, but all {len(ranges)} of their "
            f"red-cell results have the reference ranges of {_NAMES[row['gender']]}."
        )
        evidence = [(each, "ref_range_lower") for each in ranges]
        return Planted(accepted=[place], proof=proof, column="gender", evidence=evidence, patient=row["subject_id"])
    return None


def child_age(draft: Draft) -> Planted | None:
    for place, row in draft.candidates("patients", ~np.isnan(draft.table("patients").numbers("anchor_year"))):
        subject, last_year = row["subject_id"], int(float(row["anchor_year"])) + _YEARS
        married = draft.find("admissions", subject_id=subject, marital_status=("MARRIED", "WIDOWED", "DIVORCED"))
        married = [each for each in married if draft.row(each)["admittime"][:4] <= str(last_year)]
        heavy = [
            each
            for each in draft.find("chartevents", subject_id=subject, itemid=(WEIGHT.item, "226512"))
            if draft.row(each)["charttime"][:4] <= str(last_year) and float(draft.row(each)["valuenum"] or 0) >= 55
        ]
        if not (married and heavy):
            continue
        draft.change(place, anchor_age=str(age := draft.draws.between(2, 6)))
        proof = (
            f"Patient {subject} is {age} years old in {row['anchor_year']}. Within {_YEARS} years of that, they are "
            f"{draft.row(married[0])['marital_status'].lower()} and weigh {draft.row(heavy[0])['valuenum']} kg."
        )
        evidence = [(married[0], "marital_status"), (heavy[0], "valuenum")]
        return Planted(
            accepted=[place], proof=proof, column="anchor_age", evidence=evidence, is_plain=True, patient=subject
        )
    return None


def other_sex_range(draft: Draft) -> Planted | None:
    labs, ranges = draft.table("labevents"), has_male_range(draft.table("labevents"))
    # The patient must keep enough other ranges for this one to be the exception.
    rich = [subject for subject, rows in draft.cohort.sex_evidence.items() if len(rows) >= 3 * _CITED]
    suits = labs.has("itemid", *MALE_LOWER_LIMIT) & labs.has("subject_id", *rich) & ~np.isnan(ranges)
    for place, row in draft.candidates("labevents", suits & ~np.isnan(labs.numbers("valuenum"))):
        if any(
            new["subject_id"] == row["subject_id"] for (name, _), new in draft.changed.items() if name == "labevents"
        ):
            continue
        for _, donor in draft.candidates(
            "labevents", labs.has("itemid", row["itemid"]) & (ranges == 1 - ranges[place[1]])
        ):
            low, high = donor["ref_range_lower"], donor["ref_range_upper"]
            draft.changed[place] = with_flag(row | {"ref_range_lower": low, "ref_range_upper": high})
            return _against_sex(draft, place, f"The reference range {low} to {high} is that of", "ref_range_lower")
    return None


def other_sex_drug(draft: Draft) -> Planted | None:
    """Few drugs are never given to one sex, but a vaginal one is such. Its codes come from a real order."""
    orders = draft.table("prescriptions")
    products = rows_with(draft.cohort.source["prescriptions"], "route", VAGINAL_ROUTES)
    is_alone = np.bincount(orders.codes("pharmacy_id"))[orders.codes("pharmacy_id")] == 1
    suits = is_alone & is_male(draft.cohort.tables, "prescriptions") & _has_known_sex(draft, "prescriptions")
    for place, _ in draft.candidates("prescriptions", suits & orders.has("drug_type", "MAIN")) if len(products) else ():
        product = products.row(draft.draws.between(0, len(products) - 1))
        draft.change(place, **{column: text for column, text in product.items() if column not in _ORDER_COLUMNS})
        return _against_sex(draft, place, f"{product['drug']} by the vaginal route is only for", "drug")
    return None


def other_sex_diagnosis(draft: Draft) -> Planted | None:
    for place, row in draft.candidates("diagnoses_icd", _has_known_sex(draft, "diagnoses_icd")):
        sex = draft.row(_patient(draft, place))["gender"]
        if title := _recode(draft, place, _OTHER[sex]):
            return _against_sex(draft, place, f'"{title}" in admission {row["hadm_id"]} occurs only in', "icd_code")
    return None


def newborn_diagnosis(draft: Draft) -> Planted | None:
    diagnoses, patients = draft.table("diagnoses_icd"), draft.table("patients")
    is_adult = diagnoses.lookup("subject_id", patients, patients.numbers("anchor_age")) >= 18
    for place, row in draft.candidates("diagnoses_icd", is_adult):
        if title := _recode(draft, place, "newborn"):
            patient = _patient(draft, place)
            proof = (
                f'Patient {row["subject_id"]}, aged {draft.row(patient)["anchor_age"]}, has the diagnosis "{title}".'
            )
            evidence = [(patient, "anchor_age")]
            return Planted(accepted=[place], proof=proof, column="icd_code", evidence=evidence, is_plain=True)
    return None


def _recode(draft: Draft, place: Place, group: str) -> str | None:
    """Give a diagnosis a code of its own ICD version that only this group can have, and return the code's title."""
    titles, row = draft.cohort.dictionaries["d_icd_diagnoses"], draft.row(place)
    used = [new["icd_code"] for (name, _), new in draft.changed.items() if name == "diagnoses_icd"]
    suits = titles.has("icd_code", *DIAGNOSES_OF[group].split()) & titles.has("icd_version", row["icd_version"])
    if not (found := np.flatnonzero(suits & ~titles.has("icd_code", *used)).tolist()):
        return None
    entry = titles.row(draft.draws.choice(found))
    draft.change(place, icd_code=entry["icd_code"])
    return entry["long_title"]


def _has_known_sex(draft: Draft, name: str) -> Mask:
    patients = draft.table("patients")
    known = patients.keep(patients.has("gender", *_OTHER) & patients.has("subject_id", *draft.cohort.sex_evidence))
    return draft.table(name).has("subject_id", *known.distinct("subject_id"))


def _patient(draft: Draft, place: Place) -> Place:
    return draft.find("patients", subject_id=draft.row(place)["subject_id"])[0]


def _against_sex(draft: Draft, place: Place, claim: str, column: str) -> Planted:
    patient = _patient(draft, place)
    subject, sex = draft.row(patient)["subject_id"], draft.row(patient)["gender"]
    ranges = [each for each in draft.cohort.sex_evidence[subject] if each not in draft.changed]
    proof = (
        f"{claim} {_NAMES[_OTHER[sex]]}. Patient {subject} has the gender {sex}, and their other red-cell results have "
        f"the reference ranges of {_NAMES[sex]}."
    )
    evidence = [(patient, "gender"), *((each, "ref_range_lower") for each in ranges[:_CITED])]
    return Planted(accepted=[place], proof=proof, column=column, evidence=evidence)
