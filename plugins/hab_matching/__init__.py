"""Clinical trial matching: the suite, its trial records and cohorts, its audit and review, and its harnesses."""

from pathlib import Path

import click

import hab


@hab.hookimpl
def hab_suites() -> list[hab.Suite]:
    from hab_matching.suite import TrialMatching

    return [TrialMatching()]


@hab.hookimpl
def hab_harnesses() -> list[type[hab.Harness]]:
    from hab_matching.baselines.harnesses import Bm25, Nop, Shuffle
    from hab_matching.criteria.harness import Criteria

    return [Criteria, Nop, Shuffle, Bm25]


@hab.hookimpl(trylast=True)
def hab_source_at(folder: Path) -> hab.Source:
    from hab_matching.sources.folder import FolderSource

    return FolderSource(folder)


@hab.hookimpl
def hab_auditors() -> list[type[hab.Auditor]]:
    from hab_matching.audit.auditors import AgeSexAuditor, ModelAuditor

    return [ModelAuditor, AgeSexAuditor]


@hab.hookimpl
def hab_slips() -> list[hab.Slip]:
    from hab_matching.slips import DroppedTrial, ExcludedTrial

    return [DroppedTrial(), ExcludedTrial()]


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab.cli import Heading, under
    from hab_matching.commands import audit, index, review, shortlist, trec_run

    return [
        *under(Heading.LABELS, audit, index, review),
        *under(Heading.RESULTS, shortlist),
        *under(Heading.EXPORT, trec_run),
    ]
