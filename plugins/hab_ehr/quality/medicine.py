"""What the generator knows of medicine. It is model-written, and no clinician has reviewed it.

The reference solver has rules of its own, and imports none of these.
"""

from math import inf

from attrs import frozen


@frozen
class Measure:
    """One laboratory test or charted sign. The chart's item for a laboratory test is a copy of the laboratory's."""

    name: str
    lab_item: str | None
    chart_item: str | None
    unit: str
    decimals: int
    #: A value of the source outside this range may be real, but a careful reader could doubt it.
    usual: tuple[float, float]
    #: No living patient has a value outside this range. It lies well beyond the extremes in case reports.
    possible: tuple[float, float] = (-inf, inf)
    #: Units in which every usual value is impossible.
    wrong_units: tuple[str, ...] = ()
    #: Another unit in common use, with the factor and the offset that convert to it.
    other_unit: tuple[str, float, float] | None = None

    @property
    def table(self) -> str:
        return "labevents" if self.lab_item else "chartevents"

    @property
    def item(self) -> str:
        return self.lab_item or self.chart_item or ""


HEMOGLOBIN = Measure("hemoglobin", "51222", "220228", "g/dL", 1, (5, 19), (0, 35), ("mg/dL",), ("g/L", 10, 0))
HEMATOCRIT = Measure("hematocrit", "51221", "220545", "%", 1, (15, 57), (1, 100), ("K/uL",), ("L/L", 0.01, 0))
MCHC = Measure("MCHC", "51249", None, "g/dL", 1, (27, 38))
SYSTOLIC = Measure("systolic pressure", None, "220179", "mmHg", 0, (60, 220), (0, 500), ("bpm",))
DIASTOLIC = Measure("diastolic pressure", None, "220180", "mmHg", 0, (25, 130))
WEIGHT = Measure("weight", None, "224639", "kg", 1, (35, 180))
MEASURES = (
    Measure("potassium", "50971", "227442", "mEq/L", 1, (2.5, 6.5), (0.6, 20), ("g/dL", "K/uL")),
    Measure("sodium", "50983", "220645", "mEq/L", 0, (120, 160), (70, 300), ("g/dL", "K/uL")),
    Measure("chloride", "50902", "220602", "mEq/L", 0, (80, 125), (25, 250), ("g/dL", "K/uL")),
    Measure("bicarbonate", "50882", "227443", "mEq/L", 0, (10, 42), (0, 120), ("g/dL",)),
    Measure("creatinine", "50912", "220615", "mg/dL", 1, (0.2, 10), (0, 100), ("g/dL",), ("µmol/L", 88.4, 0)),
    Measure("urea nitrogen", "51006", "225624", "mg/dL", 0, (2, 150), (0, 700), ("g/dL",)),
    Measure("calcium", "50893", "225625", "mg/dL", 1, (6, 13), (1.2, 40), ("g/dL",)),
    Measure("magnesium", "50960", "220635", "mg/dL", 1, (1, 4), wrong_units=("g/dL",)),
    Measure("phosphate", "50970", "225677", "mg/dL", 1, (1, 10), wrong_units=("g/dL",)),
    Measure("glucose", "50931", "220621", "mg/dL", 0, (40, 600)),
    Measure("albumin", "50862", "227456", "g/dL", 1, (1.5, 5.5), (0, 12), ("mg/dL",), ("g/L", 10, 0)),
    Measure("blood pH", "50820", "223830", "units", 2, (6.95, 7.6), (6, 8.5)),
    Measure("lactate", "50813", "225668", "mmol/L", 1, (0.3, 12)),
    Measure("platelet count", "51265", "227457", "K/uL", 0, (10, 900), wrong_units=("mg/dL",)),
    Measure("white cell count", "51301", "220546", "K/uL", 1, (0.5, 60), wrong_units=("mEq/L",)),
    Measure("MCV", "51250", None, "fL", 0, (60, 125), (25, 220)),
    HEMOGLOBIN,
    HEMATOCRIT,
    MCHC,
    Measure("heart rate", None, "220045", "bpm", 0, (30, 190), (0, 620), ("mmHg",)),
    Measure("respiratory rate", None, "220210", "insp/min", 0, (5, 50), (0, 220), ("mmHg",)),
    Measure("oxygen saturation", None, "220277", "%", 0, (75, 100), (0, 100), ("bpm",)),
    Measure("temperature", None, "223761", "°F", 1, (92, 105), (50, 120), ("°C",), ("°C", 5 / 9, -160 / 9)),
    SYSTOLIC,
    DIASTOLIC,
    WEIGHT,
)

#: Usual ranges of further items, in which no error is planted.
OTHER_USUAL = {
    **dict.fromkeys(("220050", "225309"), SYSTOLIC.usual),
    **dict.fromkeys(("220051", "225310"), DIASTOLIC.usual),
    **dict.fromkeys(("220052", "220181", "225312"), (35, 160)),
    **dict.fromkeys(("223762", "50825"), (33.5, 40.5)),
    **dict.fromkeys(("50822", "227464"), (2.5, 6.5)),
    "226512": WEIGHT.usual,
    "226531": (77, 400),
    "226707": (54, 80),
    "226730": (137, 203),
    "223835": (21, 100),
}
#: Systolic, diastolic and mean pressure, by cuff and by two kinds of arterial line.
PRESSURES = (("220179", "220180", "220181"), ("220050", "220051", "220052"), ("225309", "225310", "225312"))
#: Items that measure the same thing as another by a different method, with the factor that converts to its unit.
SAME_AS = {
    **dict.fromkeys(("50822", "227464"), ("50971", 1.0)),
    **dict.fromkeys(("50824", "226534"), ("50983", 1.0)),
    **dict.fromkeys(("50809", "226537", "225664"), ("50931", 1.0)),
    **dict.fromkeys(("50810", "226540"), ("51221", 1.0)),
    "50811": ("51222", 1.0),
    "226512": ("224639", 1.0),
    "226531": ("224639", 0.4536),
    "226707": ("226730", 2.54),
    **{item: (cuff, 1.0) for line in PRESSURES[1:] for item, cuff in zip(line, PRESSURES[0], strict=True)},
}
#: Chart items of which none can exceed one before it: alarms' high and low limits, and pressures in the lungs.
DESCENDING = (
    ("220046", "220047"),
    ("223751", "223752"),
    ("220058", "220056"),
    ("227537", "227538"),
    ("220072", "220073"),
    ("223769", "223770"),
    ("224161", "224162"),
    ("220293", "220292"),
    ("220059", "220061", "220060"),
    ("224695", "224696", "220339"),
)
#: Daily weight, and admission weight in kilograms and in pounds.
WEIGHTS = (WEIGHT.item, "226512", "226531")
ANION_GAP = ("50868", "227073")
#: Items of which some are computed from others, so that an error in one casts doubt on the rest.
LINKED = (
    ("51222", "51221", "51249", "51248", "51250", "51279"),
    ("50983", "50971", "50902", "50882", "50868"),
    ("50820", "50818", "50804", "50802"),
    PRESSURES[0],
)

#: Items whose reference range depends on sex. A man's lower limit is at least this, and a woman's is less.
MALE_LOWER_LIMIT = {"51222": 13.0, "51221": 38.0, "51279": 4.4}
#: Tablets, by the first word of their name, with a single dose in mg that no prescriber would exceed.
MAX_DOSES = {
    "acetaminophen": 10000,
    "amlodipine": 100,
    "aspirin": 8000,
    "atorvastatin": 800,
    "bisacodyl": 300,
    "carvedilol": 300,
    "famotidine": 1500,
    "lisinopril": 400,
    "metoprolol": 1200,
    "omeprazole": 1500,
    "pantoprazole": 1500,
    "simvastatin": 800,
    "warfarin": 190,
}
#: Billable codes of ICD-9 and ICD-10 that need an organ of one sex, or a patient under a month old.
DIAGNOSES_OF = {
    "M": "185 1869 60000 60001 60010 6010 6011 6012 6040 60820 60784 6071 C61 C6211 C6212 C6290 N400 N401 N402 N410 "
    "N411 N412 N451 N452 N4400 N481 N529",
    "F": "1820 1830 1809 2181 2189 6171 6170 6202 6205 6210 6181 61610 6271 6273 C541 C561 C562 C539 D251 D259 N800 "
    "N801 N83201 N840 N814 N760 N950 N952",
    "newborn": "769 7706 7742 7746 77181 77751 P220 P221 P590 P599 P369 P0735 P771",
}
VAGINAL_ROUTES = ("VG", "PV")
#: Words of drugs and diagnoses that suggest one sex, or an age that no adult has. They are broad on purpose.
SUGGESTS = {
    "M": r"tamsulosin|alfuzosin|[fd]\w+asteride|testoster|sildenafil|tadalafil|bicalutamide|leuprolide|prostat|"
    r"\btesti[cs]|\bmale\b|peni[sl]|scrot|erectile",
    "F": r"tamoxifen|anastrozole|letrozole|raloxifene|\bestr[aoi]|megestrol|progest|miconazole|prenatal|vag|uter|ovar|"
    r"cervix|female|breast|menop|menstr|pregnan|vulv",
    "child": r"newborn|neonat|infan|child|pediatric|juvenile|congenital|perinatal",
    "old": r"donepezil|memantine|senile|age-related|alzheimer|dementia",
}
