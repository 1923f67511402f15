"""The flags of `hab run` and `hab resume`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import hab
from hab.cli import Choice, choose_tasks, env_file_option, pairs_option, share_option
from hab_cli.console import flags

_attempts = click.option("--attempts", type=click.IntRange(1, 10_000), metavar="N", help="Attempts a task. Default: 1.")


def _check_pairs(_context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> tuple[str, ...]:
    if not all(pair.find("=") > 0 for pair in pairs):
        raise click.BadParameter("give it as KEY=VALUE.")
    return pairs


def _variants[F: Callable[..., Any]](command: F) -> F:
    """The flags that describe agents. Every combination of their values is a variant."""
    pairs: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE", "callback": _check_pairs}
    file = click.Path(dir_okay=False, path_type=Path)
    options = (
        click.option("--harness", multiple=True, metavar="NAME", help="The agent. Repeatable."),
        click.option("--model", multiple=True, metavar="PROVIDER/NAME", help="Repeatable. Default: by your key."),
        click.option("--option", "options", **pairs, help="Of the harness or model. Repeat a key to try each value."),
        click.option("--instruction", multiple=True, type=file, help="In place of each task's own. Repeatable."),
        click.option("--name", metavar="NAME", help="What to call the variant, if these flags make one."),
    )
    for flag in reversed(options):
        command = flag(command)
    return command


@click.command()
@_variants
@click.option("--out", type=click.Path(path_type=Path), metavar="RUN", help="Default: a new folder in runs/.")
@click.option("-c", "--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A Harbor job file.")
@choose_tasks
@_attempts
@flags.concurrency
@flags.retries
@click.option("--shard", metavar="I/N", help="Make only this part of the attempts.")
@click.option("--sandbox", metavar="NAME", help="Default: bubblewrap, else docker, else podman.")
@pairs_option("--sandbox-option", "sandbox_options", "An option of the sandbox. Repeatable.")
@click.option("--runner", metavar="NAME", help="Default: harbor.")
@flags.max_cost
@click.option(
    "--attempt-max-cost", type=flags.AMOUNT, metavar="USD", help="End an attempt, and score it, at this cost."
)
@click.option("--attempt-max-tokens", type=flags.COUNT, metavar="N", help="The same, in input and output tokens.")
@click.option("--time-limit", type=flags.AMOUNT, metavar="SEC", help="The same, in time. Default: the task's.")
@click.option("--until-failures", type=flags.COUNT, metavar="N", help="Keep sampling until N attempts have failed.")
@click.option("--until-passes", type=flags.COUNT, metavar="N", help="Keep sampling until N attempts have passed.")
@click.option("--judge", metavar="PROVIDER/NAME", help="The judge, in a suite that has one.")
@pairs_option("--judge-option", "judge_options", "A setting of the judge's model. Repeatable.")
@pairs_option("--metadata", "metadata", "Added to every trace. Repeatable.")
@share_option
@env_file_option
@flags.dry_run
@flags.yes
def run(choice: Choice, **given: Any) -> None:
    """Run agents on tasks, and record every attempt."""
    from hab_cli.console.watcher import TerminalWatcher, conclude
    from hab_engine import runs

    selection = choice.selection
    options = hab.RunOptions(
        suite=choice.suite_name,
        source=selection.sources,
        index=selection.index,
        suite_options=selection.options,
        task=choice.globs,
        limit=choice.limit,
        **given,
    )
    conclude(runs.start(options, TerminalWatcher(options)))


@click.command()
@click.argument("path", metavar="RUN", type=click.Path(path_type=Path))
@_attempts
@flags.concurrency
@flags.retries
@flags.max_cost
@_variants
@flags.trust
@env_file_option
@flags.dry_run
@flags.yes
def resume(path: Path, **given: Any) -> None:
    """Finish a run, or add attempts or variants to it.

    A flag that is left out keeps the run's own value. --harness, --model, --option and --instruction add variants:
    each of the run's own, with that changed.
    """
    from hab_cli.console.watcher import TerminalWatcher, conclude
    from hab_engine import runs

    options = hab.RunOptions(**given)
    conclude(runs.resume(path, options, TerminalWatcher(options)))
