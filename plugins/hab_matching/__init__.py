"""Clinical trial matching: the suite, its trial records and cohorts, its audit and review, and its own harnesses."""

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
    from hab_matching.registry.folder import FolderSource

    return FolderSource(folder)


@hab.hookimpl
def hab_auditors() -> list[type[hab.Auditor]]:
    from hab_matching.audit.age_sex import AgeSexAuditor
    from hab_matching.audit.model_auditor import ModelAuditor

    return [ModelAuditor, AgeSexAuditor]


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab_matching.audit.commands import audit, index
    from hab_matching.rankings import shortlist, trec_run
    from hab_matching.review.command import review

    return [audit, index, review, shortlist, trec_run]
