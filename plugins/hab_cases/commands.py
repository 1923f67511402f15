"""`hab judge-agreement`."""

import json
import sys
from pathlib import Path

import click

from hab.cli import env_file_option, pairs_option
from hab.privacy import is_restricted_path, named_model
from hab.terminal import count, print_table, say


@click.command("judge-agreement")
@click.argument("verdicts", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--judge", metavar="PROVIDER/NAME", help="The judge model to measure.")
@pairs_option("--judge-option", "options", "A setting of the judge's model. Repeatable.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N answers.")
@click.option("--concurrency", type=click.IntRange(min=1), default=8, show_default=True, help="Concurrent model calls.")
@click.option("--max-cost", type=click.FloatRange(min=0, min_open=True), metavar="USD", help="Stop at this cost.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Store the judge's verdicts and reasons in this file. A rerun asks only for the missing verdicts.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@env_file_option
def judge_agreement(
    verdicts: Path,
    judge: str | None,
    options: dict[str, str],
    limit: int | None,
    concurrency: int,
    max_cost: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Measure how often a judge agrees with a file of verdicts.

    VERDICTS is JSON Lines with `reference`, `answer` and `correct`, and optionally `kind` (diagnosis or treatment).
    """
    import asyncio

    import hab_models
    from hab_cases.agreement import JudgedAnswers, read_examples, summarise
    from hab_models.batch import budget_for
    from hab_models.judging import DEFAULT_JUDGE

    examples = read_examples(verdicts)[:limit]
    judge = judge or (named_model("--judge") if is_restricted_path(verdicts) else DEFAULT_JUDGE)
    settings = hab_models.resolve(judge, options)
    hab_models.require_key(settings)
    budget = budget_for(settings, max_cost)
    judged = JudgedAnswers(settings, out)
    batch = asyncio.run(judged.judge(examples, concurrency, budget))
    summary = {"judge": settings.id, **summarise(examples, judged.verdict), "cost_usd": batch.usage.cost_usd}
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        rows = ([name, round(value, 4) if isinstance(value, float) else value] for name, value in summary.items())
        print_table(["measure", "value"], rows)
    if summary["n_error"]:
        advice = "Run the same command to retry them." if out else "With --out, a rerun retries only those answers."
        say(f"No verdict for {count(summary['n_error'], 'answer')}. {batch.why_unfinished} {advice}")
        sys.exit(1)
