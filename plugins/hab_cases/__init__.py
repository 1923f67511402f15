"""Clinical cases that a judge grades: the suites `medrbench` and `encounters`."""

import click

import hab
from hab.cli import Heading, under


@hab.hookimpl
def hab_suites() -> list[hab.Suite]:
    from hab_cases.encounters.suite import Encounters
    from hab_cases.medrbench.suite import MedRBench

    return [Encounters(), MedRBench()]


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab_cases.commands import judge_agreement

    return under(Heading.LABELS, judge_agreement)
