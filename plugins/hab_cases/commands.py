"""`hab judge-agreement`."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

import hab
from hab.cli import env_file_option, pairs_option
from hab.privacy import is_restricted, is_restricted_path, named_model
from hab.terminal import count, dollars, print_table, say


class _Flags(NamedTuple):
    """The flags that both kinds of measurement take."""

    judge: str | None
    options: dict[str, str]
    limit: int | None
    concurrency: int
    max_cost: float | None
    out: Path | None


@click.command("judge-agreement")
@click.argument("verdicts", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--harness", metavar="NAME", help="Measure a model as this harness asks it, on the harness's data set.")
@click.option("--source", metavar="FOLDER", help="With --harness: a copy of that data set, or `sample`.")
@click.option("--judge", "--model", "judge", metavar="PROVIDER/NAME", help="The model to measure.")
@pairs_option("--judge-option", "options", "A setting of the model, or an option of the harness. Repeatable.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only the first N answers, or the harness's first N questions.",
)
@click.option("--concurrency", type=click.IntRange(min=1), default=8, show_default=True, help="Concurrent model calls.")
@click.option("--max-cost", type=click.FloatRange(min=0, min_open=True), metavar="USD", help="Stop at this cost.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Store the model's verdicts in this file. A rerun asks only for the missing verdicts.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@env_file_option
def judge_agreement(
    verdicts: Path | None, harness: str | None, source: str | None, as_json: bool, **given: Any
) -> None:
    """Score a judge or a harness's model on known verdicts.

    VERDICTS is JSON Lines with `reference`, `answer` and `correct`, and optionally `kind` (diagnosis or treatment).
    Instead, `--harness criteria` uses TrialGPT's criteria with experts' verdicts, and downloads them if there is no
    --source.
    """
    flags = _Flags(**given)
    if verdicts and not (harness or source):
        summary, why_unfinished = _measure_judge(verdicts, flags)
    elif harness and not verdicts:
        summary, why_unfinished = _measure_harness(harness, source, flags)
    else:
        fix = "Give a file of verdicts alone, or --harness criteria with any --source."
        raise hab.HabError("It is not clear what to measure.", fix)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    elif harness:
        from hab_cases.harness_agreement import print_summary

        print_summary(summary)
        say(f"Cost: {dollars(summary['cost_usd'])}")
    else:
        rows = ([name, round(value, 4) if isinstance(value, float) else value] for name, value in summary.items())
        print_table(["measure", "value"], rows)
    if summary["n_error"]:
        advice = "Run the same command to retry them." if flags.out else "With --out, a rerun retries only those."
        say(f"No verdict for {count(summary['n_error'], 'item' if harness else 'answer')}. {why_unfinished} {advice}")
        sys.exit(1)


def _measure_judge(verdicts: Path, flags: _Flags) -> tuple[hab.Json, str]:
    import asyncio

    import hab_models
    from hab_cases.agreement import JudgedAnswers, read_examples, summarise
    from hab_models.batch import budget_for
    from hab_models.judging import DEFAULT_JUDGE

    examples = read_examples(verdicts)[: flags.limit]
    judge = flags.judge or (named_model("--judge") if is_restricted_path(verdicts) else DEFAULT_JUDGE)
    settings = hab_models.resolve(judge, flags.options)
    hab_models.require_key(settings)
    budget = budget_for(settings, flags.max_cost)
    judged = JudgedAnswers(settings, flags.out)
    batch = asyncio.run(judged.judge(examples, flags.concurrency, budget))
    summary = {"judge": settings.id, **summarise(examples, judged.verdict), "cost_usd": batch.usage.cost_usd}
    return summary, batch.why_unfinished


def _measure_harness(name: str, source: str | None, flags: _Flags) -> tuple[hab.Json, str]:
    import asyncio

    import attrs

    import hab_models
    from hab_cases.harness_agreement import Replies, summarise
    from hab_models.asking import choose_model, plugin_options
    from hab_models.batch import budget_for
    from hab_models.known_verdicts import HasKnownVerdicts

    harness = hab.registry().harness(name, plugin_options(flags.options))
    if not isinstance(harness, HasKnownVerdicts):
        raise hab.HabError(
            f"The harness {name} has no known verdicts to measure a model on.", "Try --harness criteria."
        )
    known = harness.known_verdicts(source)
    known = attrs.evolve(known, questions=known.questions[: flags.limit])
    settings = choose_model(f"harness {name}", True, flags.judge, flags.options, restricted=is_restricted(known.facts))
    assert settings
    hab_models.require_key(settings)
    budget = budget_for(settings, flags.max_cost)
    replies = Replies(settings, flags.out)
    batch = asyncio.run(replies.collect(known.questions, flags.concurrency, budget))
    summary = summarise(known, replies.ratings(known.questions), settings.id)
    return {"harness": name, **summary, "cost_usd": batch.usage.cost_usd}, batch.why_unfinished
