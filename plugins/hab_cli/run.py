"""`hab run` and `hab resume`. `hab.RunOptions` declares their flags."""

from pathlib import Path
from typing import Any

import click

import hab
from hab.api import FLAGS, names_for
from hab.cli import run_flags

#: click puts the help of a longer flag on the next line.
_MAX_USAGE_CHARS = 30


class GroupedCommand(click.Command):
    """Lists its flags under the headings that `RunOptions` gives them, and any others under "Options"."""

    def section_title(self, group: str) -> str:
        return group

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                flag = FLAGS.get("yes" if option.name == "help" else option.name or "")
                groups.setdefault(self.section_title(flag.group) if flag else "Options", []).append(record)
        width = min(_MAX_USAGE_CHARS, max(len(usage) for records in groups.values() for usage, _ in records))
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl([(usage.ljust(width), text) for usage, text in records])


@click.command(cls=GroupedCommand)
@run_flags(*names_for("run"))
def run(**given: Any) -> None:
    """Run agents on tasks, and record every attempt.

    \b
    For example:
      hab run --harness pi --source sample --attempts 3 --max-cost 5
      hab run --agent-dir my-agent --command 'python agent.py' --model openai/gpt-5-mini
    """
    from hab_cli.console import TerminalWatcher, conclude
    from hab_engine import runs

    options = hab.RunOptions(**given)
    conclude(runs.start(options, TerminalWatcher(options)))


@click.command(cls=GroupedCommand)
@click.argument("path", metavar="RUN", type=click.Path(path_type=Path))
@run_flags(*names_for("resume"))
def resume(path: Path, **given: Any) -> None:
    """Finish a run, or add attempts or variants to it.

    A flag that you leave out keeps the run's value. The flags under Agents add variants: a copy of each existing
    variant, with that change. A run of `hab optimize` goes on with its search.
    """
    from hab_cli.console import TerminalWatcher, conclude
    from hab_engine import runs
    from hab_engine.run_folder import read_plan

    if read_plan(path).search:
        optimize = hab.registry().commands()["optimize"].callback
        assert optimize
        optimize(out=path, **given)
    else:
        options = hab.RunOptions(**given)
        conclude(runs.resume(path, options, TerminalWatcher(options)))
