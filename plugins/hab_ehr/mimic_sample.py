"""A tiny synthetic data set in MIMIC-IV's layout. It is model-written, and holds no real patient."""

import csv
import functools
import gzip
import io
import itertools
from datetime import datetime, timedelta
from pathlib import Path

from hab_ehr.draws import Draws
from hab_ehr.groups import group_of

PATIENTS = 24
#: Half of the patients are in each: a training group and the test group.
_GROUPS = (0, 5)
_HEADERS = {
    "hosp/patients": "subject_id,gender,anchor_age,anchor_year,anchor_year_group,dod",
    "hosp/admissions": "subject_id,hadm_id,admittime,dischtime,deathtime,admission_type,admit_provider_id,"
    "admission_location,discharge_location,insurance,language,marital_status,race,edregtime,edouttime,"
    "hospital_expire_flag",
    "hosp/transfers": "subject_id,hadm_id,transfer_id,eventtype,careunit,intime,outtime",
    "hosp/diagnoses_icd": "subject_id,hadm_id,seq_num,icd_code,icd_version",
    "hosp/d_icd_diagnoses": "icd_code,icd_version,long_title",
    "hosp/labevents": "labevent_id,subject_id,hadm_id,specimen_id,itemid,order_provider_id,charttime,storetime,value,"
    "valuenum,valueuom,ref_range_lower,ref_range_upper,flag,priority,comments",
    "hosp/d_labitems": "itemid,label,fluid,category",
    "hosp/prescriptions": "subject_id,hadm_id,pharmacy_id,poe_id,poe_seq,order_provider_id,starttime,stoptime,"
    "drug_type,drug,formulary_drug_cd,gsn,ndc,prod_strength,form_rx,dose_val_rx,dose_unit_rx,form_val_disp,"
    "form_unit_disp,doses_per_24_hrs,route",
    "icu/icustays": "subject_id,hadm_id,stay_id,first_careunit,last_careunit,intime,outtime,los",
    "icu/chartevents": "subject_id,hadm_id,stay_id,caregiver_id,charttime,storetime,itemid,value,valuenum,valueuom,"
    "warning",
    "icu/d_items": "itemid,label,abbreviation,linksto,category,unitname,param_type,lownormalvalue,highnormalvalue",
}
# Item, its copy in the chart, label, unit, decimals, the values drawn, and the reference ranges of women and men.
# The hematocrit is computed.
_LABS = (
    (50971, 227442, "Potassium", "mEq/L", 1, (3.0, 5.6), ("3.3", "5.1"), ("3.3", "5.1")),
    (50983, 220645, "Sodium", "mEq/L", 0, (129, 149), ("133", "145"), ("133", "145")),
    (50912, 220615, "Creatinine", "mg/dL", 1, (0.5, 3.2), ("0.4", "1.1"), ("0.5", "1.2")),
    (50931, 220621, "Glucose", "mg/dL", 0, (65, 260), ("70", "100"), ("70", "100")),
    (50893, 225625, "Calcium, Total", "mg/dL", 1, (7.4, 10.6), ("8.4", "10.3"), ("8.4", "10.3")),
    (51222, 220228, "Hemoglobin", "g/dL", 1, (7.5, 15.5), ("12", "16"), ("14", "18")),
    (51221, 220545, "Hematocrit", "%", 1, (0, 0), ("36", "48"), ("40", "52")),
    (51249, None, "MCHC", "g/dL", 1, (30.5, 35.5), ("32", "37"), ("32", "37")),
    (51265, 227457, "Platelet Count", "K/uL", 0, (60, 460), ("150", "400"), ("150", "400")),
)
_VITALS = (
    (220045, "Heart Rate", "bpm", 0, (55, 125)),
    (220210, "Respiratory Rate", "insp/min", 0, (10, 30)),
    (220277, "O2 saturation pulseoxymetry", "%", 0, (90, 100)),
    (220179, "Non Invasive Blood Pressure systolic", "mmHg", 0, (92, 140)),
    (220180, "Non Invasive Blood Pressure diastolic", "mmHg", 0, (50, 80)),
    (223761, "Temperature Fahrenheit", "°F", 1, (96.5, 101.5)),
)
# Drug, code, strength, dose, unit, amount dispensed, form, doses a day, route.
_DRUGS = (
    ("Acetaminophen", "ACET325", "325mg Tablet", "650", "mg", "2", "TAB", "4", "PO"),
    ("Aspirin", "ASA81", "81mg Tab", "81", "mg", "1", "TAB", "1", "PO"),
    ("Atorvastatin", "ATOR40", "40mg Tablet", "40", "mg", "1", "TAB", "1", "PO"),
    ("Metoprolol Tartrate", "METO25", "25mg Tablet", "12.5", "mg", "0.5", "TAB", "2", "PO"),
    ("Pantoprazole", "PANT40", "40mg Tablet", "40", "mg", "1", "TAB", "1", "PO"),
    ("Lisinopril", "LISI10", "10mg Tablet", "10", "mg", "1", "TAB", "1", "PO"),
    ("Estradiol Vaginal Cream", "ESTR42", "42.5 g Tube", "1", "Appl", "1", "TUBE", "1", "VG"),
    ("Heparin", "HEPA5I", "5000 Units / mL- 1mL Vial", "5000", "UNIT", "1", "mL", "3", "SC"),
)
# Code, version, title, and the sex that can have it.
_DIAGNOSES = (
    ("I10", 10, "Essential (primary) hypertension", "FM"),
    ("4019", 9, "Unspecified essential hypertension", "FM"),
    ("E119", 10, "Type 2 diabetes mellitus without complications", "FM"),
    ("N179", 10, "Acute kidney failure, unspecified", "FM"),
    ("J189", 10, "Pneumonia, unspecified organism", "FM"),
    ("N400", 10, "Benign prostatic hyperplasia without lower urinary tract symptoms", "M"),
    ("D259", 10, "Leiomyoma of uterus, unspecified", "F"),
    ("185", 9, "Malignant neoplasm of prostate", "M"),
    ("6202", 9, "Other and unspecified ovarian cyst", "F"),
    ("P599", 10, "Neonatal jaundice, unspecified", ""),
    ("7706", 9, "Transitory tachypnea of newborn", ""),
)
_UNIT = "Medical Intensive Care Unit (MICU)"


class _Writer:
    """Collects the rows of each table, one patient after another."""

    def __init__(self) -> None:
        self.draws, self.weight = Draws("sample"), 0.0
        self.rows: dict[str, list[tuple[object, ...]]] = {Path(name).name: [] for name in _HEADERS}

    def add(self, table: str, *cells: object) -> None:
        self.rows[table].append(cells)

    def number(self, span: tuple[float, float], decimals: int) -> float:
        scale: int = 10**decimals
        return self.draws.between(round(span[0] * scale), round(span[1] * scale)) / scale

    def minutes(self, low: int, high: int) -> timedelta:
        return timedelta(minutes=self.draws.between(low, high))

    def dictionaries(self) -> None:
        for item, copy, label, unit, *_ in _LABS:
            self.add("d_labitems", item, label, "Blood", "Chemistry" if item < 51000 else "Hematology")
            if copy:
                self.add("d_items", copy, label, label, "chartevents", "Labs", unit, "Numeric", "", "")
        self.add("d_items", 224639, "Daily Weight", "Daily Weight", "chartevents", "General", "kg", "Numeric", "", "")
        for item, label, unit, *_ in _VITALS:
            self.add("d_items", item, label, label, "chartevents", "Routine Vital Signs", unit, "Numeric", "", "")
        self.add(
            "d_items", 220048, "Heart Rhythm", "Heart Rhythm", "chartevents", "Routine Vital Signs", "", "Text", "", ""
        )
        for code, version, title, _ in _DIAGNOSES:
            self.add("d_icd_diagnoses", code, version, title)

    def patient(self, number: int, subject: int) -> None:
        sex, year = "FM"[number % 2], self.draws.between(2110, 2190)
        self.weight = self.number((55, 110), 1)
        admitted = datetime(year, 1, 1) + self.minutes(0, 200_000)
        for visit in range(1 + (number % 3 == 0)):
            admitted += self.minutes(30_000, 90_000)
            left = admitted + self.minutes(4000, 9000)
            dies = number % 6 == 5
            self.admission((subject, 29000000 + 10 * number + visit), sex, admitted, left, dies)
        self.add("patients", subject, sex, self.draws.between(25, 89), year, "2014 - 2016", left.date() if dies else "")

    def admission(self, keys: tuple[int, int], sex: str, admitted: datetime, left: datetime, dies: bool) -> None:
        draws, provider = self.draws, f"P{self.draws.between(10000, 10009)}"
        how = (draws.choice(("URGENT", "EW EMER.", "ELECTIVE")), provider, "EMERGENCY ROOM", "DIED" if dies else "HOME")
        who = (draws.choice(("Medicare", "Other")), "ENGLISH", draws.choice(("MARRIED", "SINGLE", "")), "UNKNOWN")
        emergency = (admitted - self.minutes(60, 300), admitted) if draws.between(0, 1) else ("", "")
        self.add("admissions", *keys, admitted, left, left if dies else "", *how, *who, *emergency, int(dies))
        possible = [each for each in _DIAGNOSES if sex in each[3]]
        for place, (code, version, *_) in enumerate(list(draws.shuffled(possible))[:3], 1):
            self.add("diagnoses_icd", *keys, place, code, version)
        for drug, code, strength, *dose in list(draws.shuffled(d for d in _DRUGS if sex == "F" or d[-1] != "VG"))[:5]:
            start, order = admitted + self.minutes(30, 1500), len(self.rows["prescriptions"]) + 1
            ids = (70000000 + order, f"{keys[0]}-{order}", order, provider)
            product = ("MAIN", drug, code, "", "0", strength, "")
            self.add("prescriptions", *keys, *ids, start, start + self.minutes(600, 2400), *product, *dose)
        entered = admitted + self.minutes(30, 240)
        moved, stay = entered + self.minutes(1500, 2200), keys[1] + 10_000_000
        self.add("icustays", *keys, stay, _UNIT, _UNIT, entered, moved, (moved - entered) / timedelta(days=1))
        self.add("transfers", *keys, stay, "admit", _UNIT, entered, moved)
        self.add("transfers", *keys, stay + 5, "discharge", "", left, "")
        for hour in range(1, 25, 4):
            self.vitals((*keys, stay), entered.replace(minute=0) + timedelta(hours=hour))
        weight, weighed = f"{self.weight:g}", entered.replace(minute=0) + timedelta(hours=5) + self.minutes(-20, 20)
        self.add(
            "chartevents", *keys, stay, 100, weighed, weighed + self.minutes(1, 50), 224639, weight, weight, "kg", 0
        )
        for hour in (2, 22, 44, 62):
            self.labs(keys, stay if hour < 24 else None, sex, entered + timedelta(hours=hour) + self.minutes(0, 59))

    def vitals(self, keys: tuple[int, int, int], time: datetime) -> None:
        start = (*keys, self.draws.between(100, 109), time, time + self.minutes(1, 50))
        for item, _, unit, decimals, span in _VITALS:
            value = f"{self.number(span, decimals):g}"
            self.add("chartevents", *start, item, value, value, unit, 0)
        self.add("chartevents", *start, 220048, "SR (Sinus Rhythm)", "", "", 0)

    def labs(self, keys: tuple[int, int], stay: int | None, sex: str, time: datetime) -> None:
        specimen, stored = self.draws.between(1_000_000, 99_999_999), time + self.minutes(20, 120)
        values = {label: self.number(span, decimals) for _, _, label, _, decimals, span, *_ in _LABS}
        values["Hematocrit"] = round(100 * values["Hemoglobin"] / values["MCHC"], 1)
        for item, copy, label, unit, decimals, _, *ranges in _LABS:
            value, (low, high) = values[label], ranges[sex == "M"]
            flag = "" if float(low) <= value <= float(high) else "abnormal"
            # As in MIMIC-IV, a result with a comment has its text hidden.
            text, comment = ("___", 'Fasting, or "random".') if label == "Glucose" else (f"{value:.{decimals}f}", "")
            start = (len(self.rows["labevents"]) + 1, *keys, specimen, item, "", time, stored)
            self.add("labevents", *start, text, f"{value:g}", unit, low, high, flag, "STAT", comment)
            if stay and copy:
                self.add("chartevents", *keys, stay, "", time, stored, copy, *[f"{value:g}"] * 2, unit, int(bool(flag)))


@functools.cache
def csv_files() -> dict[str, bytes]:
    """Each table's text, by a name such as `labevents`."""
    writer = _Writer()
    writer.dictionaries()
    ids = itertools.count(90000000, 137)
    for number in range(PATIENTS):
        group = _GROUPS[2 * number // PATIENTS]
        writer.patient(number, next(each for each in ids if group_of(str(each)) == group))
    texts = {}
    for path, header in _HEADERS.items():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([header.split(","), *writer.rows[Path(path).name]])
        texts[Path(path).name] = text.getvalue().encode()
    return texts


def write(folder: Path) -> Path:
    """Write the sample as the publisher lays out a release."""
    for name in _HEADERS:
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(csv_files()[Path(name).name], 1, mtime=0))
    return folder
