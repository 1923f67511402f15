"""The `hab export` command."""

from pathlib import Path
from typing import Any

import click

import hab
from hab.cli import env_file_option, runs_argument, share_option
from hab_analysis.export import formats


@click.command()
@runs_argument
@click.option(
    "--format",
    "format_name",
    required=True,
    type=click.Choice(formats.NAMES),
    help="atif has whole trajectories, parquet a table, preference pairs of replies, and sft chat messages. "
    "step-preference and stepwise hold what `hab locate`, `branch` and `inject` found. "
    "detection, scout, docent and who-and-when are for error detectors.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The dataset's folder.")
@click.option(
    "--dialect",
    type=click.Choice(["openai", "trl"]),
    help="For sft. trl, the default, is for open models' chat templates. openai is for its API, with no reasoning.",
)
@click.option("--each-step", is_flag=True, help="For sft. A row for each model call, with loss on that reply alone.")
@click.option(
    "--chat-template",
    metavar="MODEL|FILE",
    help="For sft and preference. Leave out the rows that this template cannot render whole, and count tokens.",
)
@click.option("--keep-unrendered", is_flag=True, help="Keep such rows, and those with a malformed tool call.")
@click.option("--balance", is_flag=True, help="For detection, scout and docent. As many passes as fails in each task.")
@click.option("--verdict", type=click.Choice(["pass", "fail", "any"]), help="Only this verdict. Default for sft: pass.")
@click.option("--keep-padded", is_flag=True, help="For sft and both kinds of pairs. Also passes that are padded.")
@click.option("--min-reward", type=float, metavar="X", help="Only attempts with at least this reward.")
@click.option("--min-graded-reward", type=float, metavar="X", help="The same for the graded one, which padding lowers.")
@click.option("--cause", "causes", multiple=True, metavar="NAME", help="Only misses with this cause. Repeatable.")
@click.option("--model", "models", multiple=True, metavar="GLOB", help="Only such models. Repeatable.")
@click.option("--harness", "harnesses", multiple=True, metavar="GLOB", help="Only such harnesses. Repeatable.")
@click.option("--variant", "variants", multiple=True, metavar="GLOB", help="Only such variants. Repeatable.")
@click.option("--full-context", is_flag=True, help="Only attempts whose model saw every earlier output at every turn.")
@click.option(
    "--test-fraction",
    type=click.FloatRange(0, 1),
    default=0.1,
    show_default=True,
    help="The share of patients that go to the test split.",
)
@share_option
@env_file_option
def export(
    runs: list[hab.Run],
    format_name: str,
    out: Path,
    dialect: Any,
    each_step: bool,
    chat_template: str | None,
    keep_unrendered: bool,
    balance: bool,
    test_fraction: float,
    **filters: Any,
) -> None:
    """Write runs as a dataset for training.

    Errors, duplicates and trajectories that are incomplete or hold a secret are left out, and counted by reason.
    """
    from hab_analysis.export import exporting, options, summary

    for flag, is_given in (("--dialect", dialect), ("--each-step", each_step)):
        if is_given and format_name != "sft":
            raise hab.HabError(f"{flag} is for sft, not {format_name}.", "Leave it out.")
    if balance and format_name not in ("detection", "scout", "docent"):
        raise hab.HabError(f"--balance is for detection, scout and docent, not {format_name}.", "Leave it out.")
    if format_name.endswith("preference") and filters["verdict"] not in (None, "any"):
        raise hab.HabError("A preference pair needs both verdicts.", "Leave out --verdict.")
    for flag, is_given in (("--keep-unrendered", keep_unrendered), ("--keep-padded", filters["keep_padded"])):
        if is_given and not format_name.endswith(("sft", "preference")):
            raise hab.HabError(f"{flag} is for sft and the preference formats, not {format_name}.", "Leave it out.")
    chosen = options.ExportOptions(
        format=format_name,
        dialect=dialect or ("trl" if format_name == "sft" else None),
        each_step=each_step,
        chat_template=chat_template,
        keep_unrendered=keep_unrendered,
        balance=balance,
        filters=options.Filters(**filters),
        test_fraction=test_fraction,
    )
    summary.announce(exporting.export(runs, chosen, out), out)
