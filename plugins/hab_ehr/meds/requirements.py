"""A task's requirements: drawing them from a seed, and stating them in words."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Literal

from attrs import frozen

from hab_ehr.draws import Draws

ANSWER_PATH = "/workspace/submission/meds.tar"


@frozen
class Filter:
    column: str
    test: Literal["is", "is not empty", "is at most"]
    value: str = ""

    def __str__(self) -> str:
        return f" where `{self.column}` {self.test}" + (f" `{self.value}`" if self.value else "")


@frozen(kw_only=True)
class Rule:
    """How the rows of one table become one kind of event. A column such as `d_labitems.label` is of a matching row."""

    name: str
    table: str
    #: Its text up to the first brace is the start of no other rule's codes.
    code: str
    where: Filter | None = None
    #: The first of these columns that is not empty. With none, and no `birthday`, the event is static.
    times: tuple[str, ...] = ()
    #: The time of day, for a column that has only a date.
    clock: str = ""
    #: The month and day of a birth, whose year alone is known.
    birthday: str = ""
    number: str = ""
    factor: int = 1
    text: str = ""
    text_only_without_number: bool = False
    description: str = ""

    def __str__(self) -> str:
        time = ", or else ".join(f"`{column}`" for column in self.times) + (f", at {self.clock}" if self.clock else "")
        if self.birthday:
            time = f"YEAR-{self.birthday} 00:00:00, where YEAR is `anchor_year` minus `anchor_age`"
        only = ", only if the event has no numeric value" * self.text_only_without_number
        lines = {
            "Rows": f"each row of `{self.table}`{self.where or ''}",
            "Time": time or "none, since the event is static",
            "Code": f"`{self.code}`",
            "Numeric value": self.number and f"`{self.number}`" + f" times {self.factor}" * (self.factor != 1),
            "Text value": self.text and f"`{self.text}`{only}",
            "Description": self.description and f"`{self.description}`",
        }
        return "\n".join([f"### {self.name}\n", *(f"- {title}: {text}" for title, text in lines.items() if text)])


@frozen(kw_only=True)
class Requirements:
    """Everything in which one task's conversion differs from another's."""

    rules: tuple[Rule, ...]
    #: Patients whose `anchor_age` is under or over this are left out.
    age_limit: tuple[Literal["under", "over"], int] | None
    empty_part: str
    upper_case: bool
    keeps_duplicates: bool
    split_by: str
    n_held_out: int
    n_tuning: int
    dataset_name: str
    dataset_version: str

    def instruction(self) -> str:
        cohort = "Convert every patient in `patients`."
        if self.age_limit:
            cohort = "Leave out each patient whose `anchor_age` is {} {}, from the events and the splits."
            cohort = cohort.format(*self.age_limit)
        duplicates = "Keep every event, even if it equals another in all five columns."
        if not self.keeps_duplicates:
            duplicates = "Of events that are equal in all five columns, keep only one."
        case = (
            "Put each cell in upper case, as Python's `str.upper` does."
            if self.upper_case
            else "Keep each cell's letter case."
        )
        return (
            (files("hab_ehr.meds") / "instruction.md")
            .read_text("utf-8")
            .format(
                it=self,
                answer_path=ANSWER_PATH,
                cohort=cohort,
                duplicates=duplicates,
                case=case,
                order="`subject_id`" if self.split_by == "subject_id" else f"`{self.split_by}` and then `subject_id`",
                rules="\n\n".join(map(str, self.rules)),
            )
        )


def draw_requirements(draws: Draws, ages: Sequence[int]) -> Requirements:
    """`ages` are the patients'. A limit leaves out at most two of them."""
    ordered, skipped = sorted(ages), draws.between(1, 2)
    limits: list[tuple[Literal["under", "over"], int] | None] = [
        None,
        ("under", ordered[skipped]),
        ("over", ordered[-1 - skipped]),
    ]
    return Requirements(
        rules=tuple(_Rules(draws).all()),
        age_limit=draws.choice(limits),
        empty_part=draws.choice(("UNK", "UNKNOWN", "MISSING", "NOT_RECORDED")),
        upper_case=draws.choice((False, True)),
        keeps_duplicates=draws.choice((False, True)),
        split_by=draws.choice(("subject_id", "anchor_age", "anchor_year")),
        n_held_out=draws.between(1, 2),
        n_tuning=draws.between(1, 2),
        dataset_name=f"{draws.choice(('ward', 'cohort', 'registry', 'study'))}-{draws.between(100, 999)}",
        dataset_version=f"{draws.between(1, 4)}.{draws.between(0, 9)}",
    )


class _Rules:
    """Draws the rules of one task."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self.pick = draws.choice
        self.separator = self.pick(("//", "//", "/", "::"))

    def all(self) -> Iterator[Rule]:
        yield from self.person()
        yield from self.admission()
        yield self.lab()
        for optional in list(self.draws.shuffled((self.diagnosis, self.medication, self.icu)))[: self.pick((2, 3))]:
            yield from optional()

    def code(self, prefixes: str, *columns: str) -> str:
        """One of the prefixes, in which a dot stands for the separator, and then the columns."""
        return self.separator.join([*self.pick(prefixes.split()).split("."), *(f"{{{each}}}" for each in columns)])

    def some(self, *columns: str, least: int = 0) -> list[str]:
        return list(self.draws.shuffled(columns))[: self.draws.between(least, min(2, len(columns)))]

    def person(self) -> Iterator[Rule]:
        yield Rule(name="sex", table="patients", code=self.code("GENDER SEX DEMOGRAPHIC.SEX", "gender"))
        yield Rule(name="birth", table="patients", code="MEDS_BIRTH", birthday=self.pick(("01-01", "07-01", "12-31")))
        if clock := self.pick(("00:00:00", "12:00:00", "23:59:59", "")):
            yield Rule(name="death", table="patients", code="MEDS_DEATH", times=("dod",), clock=clock)
        else:
            yield Rule(name="death", table="admissions", code="MEDS_DEATH", times=("deathtime",))

    def admission(self) -> Iterator[Rule]:
        parts = self.some("admission_type", "admission_location", least=1)
        code = self.code("HOSPITAL_ADMISSION ADMISSION VISIT.START", *parts)
        times = self.pick((("admittime",), ("edregtime", "admittime")))
        yield Rule(name="admission", table="admissions", code=code, times=times)
        parts = self.some("discharge_location")
        code = self.code("HOSPITAL_DISCHARGE DISCHARGE VISIT.END", *parts)
        text = "" if parts else "discharge_location"
        yield Rule(name="discharge", table="admissions", code=code, times=("dischtime",), text=text)
        for column in self.some("insurance", "marital_status", "language", "race"):
            code = self.code(f"{column.upper()} DEMOGRAPHIC.{column.upper()}", column)
            yield Rule(name=column, table="admissions", code=code, times=self.pick(((), ("admittime",))))

    def lab(self) -> Rule:
        item = self.pick(("itemid", "itemid", "d_labitems.label"))
        filters = (Filter("valuenum", "is not empty"), Filter("hadm_id", "is not empty"))
        where = self.pick((None, Filter("d_labitems.fluid", "is", "Blood"), *filters))
        return Rule(
            name="lab",
            table="labevents",
            where=where,
            code=self.code("LAB LAB_RESULT MEASUREMENT", item, *self.some("valueuom", "flag")),
            times=self.pick((("charttime",), ("storetime",), ("storetime", "charttime"))),
            number="valuenum",
            text=(text := self.pick(("", "value", "value"))),
            text_only_without_number=self.pick((False, True)) and bool(text) and where != filters[0],
            description="d_labitems.label" if item == "itemid" else "",
        )

    def diagnosis(self) -> Iterator[Rule]:
        icd_code = self.pick(("icd_code", "icd_code", "icd_code:3"))
        yield Rule(
            name="diagnosis",
            table="diagnoses_icd",
            where=self.pick((None, Filter("seq_num", "is at most", self.pick(("1", "2", "5", "10"))))),
            code=self.code("DIAGNOSIS.ICD DX CONDITION", "icd_version", icd_code),
            times=(self.pick(("admissions.dischtime", "admissions.admittime")),),
            number=self.pick(("", "seq_num")),
            description="d_icd_diagnoses.long_title" if icd_code == "icd_code" else "",
        )

    def medication(self) -> Iterator[Rule]:
        where = self.pick((None, Filter("drug_type", "is", "MAIN"), Filter("route", "is", "PO")))
        parts = self.pick(("drug", "formulary_drug_cd")), *self.some("route", "dose_unit_rx")
        prefix, dose = self.pick(("MEDICATION", "DRUG", "RX")), self.pick(("", "dose_val_rx", "dose_val_rx"))
        text = self.pick(("", dose))
        yield Rule(
            name="medication_start",
            table="prescriptions",
            where=where,
            code=self.code(f"{prefix}.START", *parts),
            times=("starttime",),
            number=dose,
            text=text,
            text_only_without_number=bool(text),
        )
        if self.pick((False, True)):
            code = self.code(f"{prefix}.STOP", parts[0])
            yield Rule(name="medication_stop", table="prescriptions", where=where, code=code, times=("stoptime",))

    def icu(self) -> Iterator[Rule]:
        code = self.code("ICU_ADMISSION ICU.IN", "first_careunit")
        yield Rule(name="icu_admission", table="icustays", code=code, times=("intime",))
        code, factor = self.code("ICU_DISCHARGE ICU.OUT", *self.some("last_careunit")), self.pick((1, 24, 1440))
        yield Rule(name="icu_discharge", table="icustays", code=code, times=("outtime",), number="los", factor=factor)
