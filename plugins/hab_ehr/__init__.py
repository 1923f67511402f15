"""Suites on electronic health records."""

import hab


@hab.hookimpl
def hab_suites() -> list[hab.Suite]:
    from hab_ehr.events.suite import EhrEvents

    return [EhrEvents()]
