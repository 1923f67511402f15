"""The `hab verify` command."""

import sys
from pathlib import Path

import click

import hab
from hab.choice import Choice
from hab.cli import run_flag
from hab.record.ledger import RESULTS


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--suite", metavar="NAME", help="The suite that the folder must be of. Default: any.")
@run_flag("source", help="Your copy of the data that the run had: a name or a folder. Repeatable.")
@run_flag("index", help="The index that the run had, if any.")
@run_flag("suite_options", help="An option of the suite that the folder does not publish. Repeatable.")
@click.option("--strict", is_flag=True, help="Exit with 1 unless every planned attempt was scored again.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def verify(
    folder: Path,
    suite: str | None,
    source: tuple[str, ...],
    index: Path | None,
    suite_options: hab.Json,
    strict: bool,
    as_json: bool,
) -> None:
    """Check published results against your copy of the data.

    DIR is a folder that `hab export --format results` wrote. Its answers are scored again, and its figures recomputed.
    No model is called. It exits with 1 if a verdict, a figure or a task differs, or an attempt is missing or extra.
    """
    from hab_analysis.publish import checking, conclusion
    from hab_analysis.publish.folder import read_header
    from hab_analysis.report import render

    if not (folder / RESULTS).exists():
        fix = "Give a folder that `hab export RUN --format results --out DIR` wrote."
        raise hab.HabError(f"{folder} is not a folder of results: it has no {RESULTS}.", fix)
    if suite and suite != (own := read_header(hab.Run(folder)).suite):
        raise hab.HabError(f"{folder} has results of the suite {own!r}, not {suite}.", "Leave out --suite.")
    given = Choice.of(hab.RunOptions(source=source, index=index, suite_options=suite_options)).selection
    found = checking.check(folder, given)
    if as_json:
        render.print_json(conclusion.to_json(found))
    else:
        render.print_text(conclusion.blocks(found))
    if found.problems or (strict and conclusion.outcome(found) != "verified"):
        sys.exit(1)
