"""The survival tasks that are built from source tables: what they are, and where the tables come from."""

from attrs import frozen

import hab
from hab.files.sources import SAMPLE_FACTS

_DEEPSURV = "https://raw.githubusercontent.com/jaredleekatzman/DeepSurv/41eed003e5b892c81e7855e400861fa7a2d9da4f/experiments/data"
_RDATASETS = "https://vincentarelbundock.github.io/Rdatasets/csv/survival"
TABLE_URLS = {
    "support": f"{_DEEPSURV}/support/support_train_test.h5",
    "metabric": f"{_DEEPSURV}/metabric/metabric_IHC4_clinical_train_test.h5",
    "rotterdam": f"{_RDATASETS}/rotterdam.csv",
    "gbsg": f"{_RDATASETS}/gbsg.csv",
}
BENCHMARK_FACTS = {"dataset": "Auto-MD-bench", "dataset_url": "https://github.com/Edwin0080/Auto-MD-bench"}

_BREAST_FEATURES = (
    "The features are `age` in years, `meno` (1 after the menopause), `sizecat` (1 for a tumour of up to 20 mm, 2 up "
    "to 50 mm, 3 above), `grade`, `nodes` (positive lymph nodes), `pgr` and `er` (progesterone and oestrogen "
    "receptors, fmol/l) and `hormon` (1 with hormonal therapy)."
)
_BREAST_FACTS = BENCHMARK_FACTS | {
    "licence": "LGPL-2.0-or-later",
    "credit": "Rotterdam and GBSG: Royston and Altman 2013, from the R package survival.",
}


@frozen(kw_only=True)
class Cohort:
    """A survival task's description. `sha256` identifies the published data and split, as `build` hashes them."""

    tables: tuple[str, ...]
    title: str
    about: str
    outcome: str = "death"
    unit: str = "days"
    facts: hab.Json
    sha256: str | None = None


COHORTS = {
    "support": Cohort(
        tables=("support",),
        title="Survival of seriously ill inpatients",
        about="The patients are adults of the SUPPORT study. Their 14 features, `x0` to `x13`, come without names.",
        facts=BENCHMARK_FACTS
        | {
            "licence": "Free to use with acknowledgement",
            "credit": "SUPPORT: Knaus et al. 1995, from https://hbiostat.org/data, courtesy of the Vanderbilt "
            "University Department of Biostatistics, as processed by Katzman et al. 2018.",
        },
        sha256="04997daa4ebcd4353bca16a52d752a8097bc6a1da26a7c5c2eac1130b87394a5",
    ),
    "metabric": Cohort(
        tables=("metabric",),
        title="Survival with breast cancer",
        about="The patients are from the METABRIC study. Their 9 features, `x0` to `x8`, come without names.",
        unit="months",
        facts=BENCHMARK_FACTS
        | {"licence": "ODbL-1.0", "credit": "METABRIC: Curtis et al. 2012, as processed by Katzman et al. 2018."},
        sha256="681d87e17e9b8bf6dc9c7dc53e475b747669e266c36fe648af0eee1c6365c198",
    ),
    "rotterdam": Cohort(
        tables=("rotterdam",),
        title="Recurrence-free survival after breast cancer",
        about=f"The patients are from the Rotterdam tumour bank. {_BREAST_FEATURES}",
        outcome="recurrence or death",
        facts=_BREAST_FACTS,
        sha256="a1eec1af486ef5d4252f27e31ac3ac4b19c308615d6af9124adf820c8c95a043",
    ),
    "rotterdam_gbsg": Cohort(
        tables=("rotterdam", "gbsg"),
        title="Recurrence-free survival after breast cancer, in a new population",
        about="The training patients are from the Rotterdam tumour bank, and the test patients from a trial of the "
        f"German Breast Cancer Study Group. {_BREAST_FEATURES}",
        outcome="recurrence or death",
        facts=_BREAST_FACTS,
        sha256="aad19ec1a8cb9ac00d52aaafc092b0718430fdd0dbdda831b0d916bc6bf163ea",
    ),
    "sample": Cohort(
        tables=("sample",),
        title="Survival in a simulated cohort",
        about="The patients are simulated. Their 4 features, `x0` to `x3`, come without names.",
        facts=SAMPLE_FACTS,
    ),
}
