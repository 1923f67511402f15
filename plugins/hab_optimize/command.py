"""`hab optimize`. It imports late, to keep `hab` fast."""

from pathlib import Path
from typing import Any

import click

import hab
from hab.api import FLAGS, names_for
from hab.cli import load_env_file, pairs_option, run_flag, run_flags
from hab.optimizing import MAX_ATTEMPTS, SearchOptions
from hab.record.splits import TEST_FRACTION
from hab_cli.run import GroupedCommand

#: The flags of `hab run` that a search cannot take, and why.
REFUSED = {
    "until_failures": "--max-attempts says when a search ends.",
    "until_passes": "--max-attempts says when a search ends.",
    "shard": "Each step of a search depends on the one before. --concurrency makes it faster.",
    "name": "The variants are named start, prompt-1, prompt-2 and so on.",
}
_REWORDED = ("test_fraction", "attempts", "max_cost", "out", "env_file", "yes")


class _Command(GroupedCommand):
    def section_title(self, group: str) -> str:
        return "The agent to start from" if group == FLAGS["harness"].group else group


def _load(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
    """Keeps the path, which the printed command needs too."""
    load_env_file(path)
    return path


@click.command(cls=_Command)
@click.option(
    "--max-attempts",
    type=int,
    metavar="N",
    help=f"The most attempts to make, those of the final test included. Default: {MAX_ATTEMPTS}.",
)
@click.option(
    "--target",
    metavar="NAME",
    help="What to search: instruction, or an option of the harness. Default: its system prompt, if it has that option.",
)
@click.option(
    "--reflection-model", metavar="PROVIDER/NAME", help="The model that writes prompts. Default: the agent's."
)
@pairs_option("--reflection-option", "reflection_options", "An option of that model. Repeatable.")
@click.option(
    "--learn-from",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Also reflect on the error steps that `hab locate` found in this run's training patients. Repeatable.",
)
@run_flags(*(name for name in names_for("run") if name not in (*REFUSED, *_REWORDED)), "trust")
@run_flag("test_fraction", help=f"The share of test patients. Default: {TEST_FRACTION}, or more if they are too few.")
@run_flag("attempts", help="Attempts per test task, for the start and for the winner. Default: 1.")
@run_flag("max_cost", help="The most that the agent, the judge and the reflection may cost, the final test included.")
@run_flag("out", help="A new folder for the run, or that of a search to continue. Default: a new folder in runs/.")
@run_flag("env_file", callback=_load, expose_value=True)
@run_flag("yes", help="Start without asking, even with too few test patients to show a difference.")
@run_flag("until_failures", hidden=True)
@run_flag("until_passes", hidden=True)
@run_flag("shard", hidden=True)
@run_flag("name", hidden=True)
def optimize(
    max_attempts: int | None = None,
    target: str | None = None,
    reflection_model: str | None = None,
    reflection_options: dict[str, str] | None = None,
    learn_from: tuple[Path, ...] = (),
    **given: Any,
) -> None:
    """Search for a better system prompt or instruction.

    A model reads why the agent failed on training patients, and writes new prompts. The best one is then compared
    with the start on the test patients, once. If the search stops early, `hab resume` continues it.

    \b
    For example:
      hab optimize --harness bash-loop --model openai/gpt-5-mini --source clinic --max-attempts 150 --out better
    """
    from hab_optimize.terminal import optimize_at_terminal

    search = SearchOptions(
        max_attempts=max_attempts,
        target=target,
        reflection_model=reflection_model,
        reflection_options=reflection_options or {},
        learn_from=learn_from,
    )
    optimize_at_terminal(hab.RunOptions(**given), search)
