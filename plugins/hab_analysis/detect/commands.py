"""The flags of `hab detect` and `hab score-detector`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import hab
from hab.cli import env_file_option, pairs_option, runs_argument, where_option
from hab.record import query
from hab.where import Where
from hab_analysis.commands import by_option, finite, threshold_option

type _Command = Callable[..., Any]

_FILE = click.Path(dir_okay=False, path_type=Path)


def _number_option(flag: str, kind: Any, default: float, help: str) -> Callable[[_Command], _Command]:
    return click.option(flag, type=kind, default=default, show_default=True, callback=finite, metavar="X", help=help)


_split = click.option("--split", type=click.Choice(["train", "test"]), help="Short for --where split=.")


@click.command()
@runs_argument
@click.option("--detector", "name", default="model", show_default=True, metavar="NAME", help="The detector to run.")
@click.option("--model", metavar="PROVIDER/NAME", help="Default: HAB_MODEL, or a model for the API key that is set.")
@pairs_option("--option", "options", "An option of the detector, such as question, or of its model. Repeatable.")
@click.option("--out", type=_FILE, help="The file to append to.  [default: RUN/predictions/NAME.jsonl]")
@where_option
@_split
# It has no effect, since naming the model is consent. The released docs show it, so it is accepted.
@click.option("--share-restricted", is_flag=True, hidden=True, expose_value=False)
@click.option(
    "--concurrency", type=click.IntRange(1, 1000), default=8, show_default=True, metavar="N", help="Attempts at once."
)
@click.option("--max-cost", type=click.FloatRange(min=0, min_open=True), metavar="USD", help="Stop at this cost.")
@env_file_option
def detect(runs: list[hab.Run], where: Where, split: str | None, **flags: Any) -> None:
    """Run an error detector on each attempt's transcript.

    Running the same command again resumes where it stopped.
    """
    from hab_analysis.detect import detecting

    entries = query.read(runs, where.also(split=split))
    if not detecting.detect(runs, entries, detecting.DetectOptions(**flags)):
        raise click.exceptions.Exit(1)


@click.command("score-detector")
@runs_argument
@click.option(
    "--predictions",
    "files",
    type=_FILE,
    multiple=True,
    required=True,
    help="JSON Lines or CSV of attempt_id, score, and optionally step (the error step) and cause. "
    "Give two files to compare them.",
)
@where_option
@by_option
@_split
@threshold_option
@_number_option(
    "--false-alarm-rate", click.FloatRange(0, 1), 0.05, "Report the recall with this share of passes flagged."
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def score_detector(
    runs: list[hab.Run], files: tuple[Path, ...], where: Where, split: str | None, as_json: bool, **flags: Any
) -> None:
    """Score a detector's predictions against simple baselines."""
    if len(files) > 2:
        raise hab.HabError(f"--predictions is given {len(files)} times.", "Give one file, or two to compare.")
    from hab_analysis.detect import scoring

    scoring.print_scores(
        scoring.score(runs, files, scoring.ScoreOptions(where=where.also(split=split), **flags)), as_json=as_json
    )
