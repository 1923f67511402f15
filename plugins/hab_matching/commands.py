"""The flags of `hab audit`, `index`, `review`, `shortlist` and `trec-run`.

Every `hab` command loads this module, so each command imports its implementation when it runs.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hab.cli import Choice, choose_tasks, env_file_option, pairs_option, runs_argument, share_option, where_option

type _Command = Callable[..., Any]


def _finite(_context: click.Context, _parameter: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number.")
    return number


def _count(flag: str, default: int, help: str, maximum: int | None = None) -> Callable[[_Command], _Command]:
    return click.option(
        flag, type=click.IntRange(1, maximum), default=default, show_default=True, metavar="N", help=help
    )


_FILE = click.Path(dir_okay=False, path_type=Path)
_SHARE = click.FloatRange(0, 1)
_topics = click.option("--topics", metavar="LIST", help="Only these topics, such as 1-50 or 3,7,asthma.")
_min_gold = _count("--min-gold", 3, "Gold trials that a topic needs to become a task.", maximum=10)
_json = click.option("--json", "as_json", is_flag=True, help="Print the audit's summary as JSON.")


@click.command()
@choose_tasks
@_topics
@click.option("--out", type=_FILE, help="The audit file. Votes that it holds are not asked for again.")
@click.option(
    "--auditor",
    default="model",
    show_default=True,
    metavar="NAME",
    help="Who votes: model, age-sex, or a plugin's auditor.",
)
@click.option("--model", metavar="PROVIDER/NAME", help="Default: HAB_MODEL, else a model for the API key that is set.")
@pairs_option("--option", "options", "An option of the auditor or a setting of its model. Repeatable.")
@_count("--sample-per-topic", 24, "Eligible trials to audit for each topic.")
@click.option("--negatives", is_flag=True, help="Also audit the distractors of each pool: up to 499 a topic.")
@click.option(
    "--negatives-per-topic",
    type=click.IntRange(min=1),
    metavar="N",
    help="Audit only N distractors a topic, excluded trials first.",
)
@_count("--votes", 1, "Votes on each trial.", maximum=100)
@click.option(
    "--min-confidence",
    type=_SHARE,
    callback=_finite,
    default=0.7,
    show_default=True,
    help="A vote with lower confidence counts as a doubt.",
)
@_min_gold
@_count("--concurrency", 8, "Votes requested at once.", maximum=1000)
@click.option("--max-cost", type=click.FloatRange(min=0, min_open=True), metavar="USD", help="Stop at this cost.")
@click.option("--retry-unreadable", is_flag=True, help="Ask again where the reply was a parse_error.")
@click.option("--dry-run", is_flag=True, help="Show calls, tokens and cost, and stop.")
@_json
@env_file_option
def audit(choice: Choice, out: Path | None, dry_run: bool, **flags: Any) -> None:
    """Check a source's judgments with a model or with rules.

    With --index, the summary compares the votes with that index's gold.
    """
    if out is None and not dry_run:
        raise click.UsageError("Missing option '--out'.")
    from hab_matching.audit import auditing
    from hab_matching.audit.planning import Sampling

    topics, folders = auditing.choose_topics(choice, flags["topics"])
    plan = auditing.Audit(
        choice=choice,
        topics=topics,
        folders=folders,
        setup=auditing.choose_auditor(flags["auditor"], flags["model"], flags["options"], topics),
        sampling=Sampling(
            per_topic=flags["sample_per_topic"],
            votes=flags["votes"],
            negatives=flags["negatives"] or bool(flags["negatives_per_topic"]),
            negatives_per_topic=flags["negatives_per_topic"],
            retry_unreadable=flags["retry_unreadable"],
        ),
        min_confidence=flags["min_confidence"],
        min_gold=flags["min_gold"],
        as_json=flags["as_json"],
    )
    if dry_run or out is None:
        auditing.show_plan(plan, out)
    elif not auditing.run_audit(plan, out, concurrency=flags["concurrency"], max_cost=flags["max_cost"]):
        raise click.exceptions.Exit(1)


@click.command()
@choose_tasks
@_topics
@click.option("--audit", "audits", type=_FILE, multiple=True, help="Take the gold from this audit. Repeatable.")
@click.option("--corrections", type=_FILE, multiple=True, help="Change the labels as this review says. Repeatable.")
@click.option("--merge", type=_FILE, metavar="INDEX", help="Merge the new rows into this index.")
@click.option("--out", type=_FILE, required=True, help="The index to write.")
@click.option("--min-confidence", type=_SHARE, callback=_finite, help="Default: the value that the audit used.")
@_min_gold
@click.option("--drop-doubtful", is_flag=True, help="Take doubtful distractors out of the pools, and record which.")
@click.option("--provenance", type=_FILE, help="Also write the votes here, without their reasons.")
@share_option
@_json
@env_file_option
def index(**flags: Any) -> None:
    """Write an index of gold labels, to rebuild tasks from."""
    from hab_matching.audit import indexing

    indexing.write(indexing.IndexOptions(**flags))


@click.command()
@runs_argument
@where_option
@click.option("--out", type=_FILE, default="review.xlsx", show_default=True, help="The .xlsx or .csv file to write.")
@click.option("--audit", "audits", type=_FILE, multiple=True, help="Add this audit's objections. Repeatable.")
@click.option("--corrections", type=_FILE, multiple=True, help="Leave out what this review has settled. Repeatable.")
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True, metavar="N", help="Maximum rows.")
def review(**flags: Any) -> None:
    """Write a spreadsheet of labels for a clinician to review.

    The labels that would change most verdicts come first. `hab rescore` and `hab index` read the sheet back with
    --corrections.
    """
    from hab_matching.review.sheet import write_review

    write_review(**flags)


@click.command()
@runs_argument
@click.option("--top", type=click.IntRange(min=1), default=10, show_default=True, help="Trials for each patient.")
@where_option
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write a new .csv or .xlsx file.")
@click.option("--as-ranked", is_flag=True, help="Keep the agent's order, whatever the trials' status.")
@click.option("--json", "as_json", is_flag=True, help="Print an array with one object a row.")
def shortlist(**flags: Any) -> None:
    """List the top-ranked trials for each patient.

    Trials that are open for enrolment come first.
    """
    from hab_matching.rankings import show_shortlist

    show_shortlist(**flags)


@click.command("trec-run")
@runs_argument
@where_option
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="A new folder.")
@share_option
def trec_run(**flags: Any) -> None:
    """Write rankings as TREC run files, with the pools' qrels."""
    from hab_matching.rankings import write_trec_run

    write_trec_run(**flags)
