"""Suites on electronic health records."""

import hab


@hab.hookimpl
def hab_suites() -> list[hab.Suite]:
    from hab_ehr.events.suite import EhrEvents
    from hab_ehr.meds.suite import EhrMeds
    from hab_ehr.quality.suite import EhrQuality

    return [EhrQuality(), EhrMeds(), EhrEvents()]


@hab.hookimpl
def hab_harnesses() -> list[type[hab.Harness]]:
    from hab_ehr.meds.harness import MedsRules
    from hab_ehr.quality.harness import QualityRules

    return [QualityRules, MedsRules]
