"""The suite `automd`, which runs Auto-MD-bench's prediction tasks, and the baselines `cox` and `classifier`."""

import hab


@hab.hookimpl
def hab_suites() -> list[hab.Suite]:
    from hab_automd.suite import AutoMD

    return [AutoMD()]


@hab.hookimpl
def hab_harnesses() -> list[type[hab.Harness]]:
    from hab_automd.harnesses import Classifier, Cox

    return [Classifier, Cox]
