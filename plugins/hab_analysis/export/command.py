"""The `hab export` command."""

import functools
from pathlib import Path
from typing import Any

import attrs
import click

import hab
from hab.cli import env_file_option, runs_argument, share_option, where_option
from hab_analysis.export import formats

#: It is not a dataset of trajectories, so it is no `Format`.
_RESULTS = "results"
_RESULTS_HELP = "Every attempt's answer, verdict and cost, with no patient's text, for `hab verify`."
_NAMES = sorted([*formats.NAMES, _RESULTS])


class _ExportCommand(click.Command):
    """Lists the formats in its help. Some import heavy libraries, so they are loaded only when the help is shown."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Formats"):
            rows = [(name, (formats.load(name).__doc__ or "").split("\n")[0]) for name in formats.NAMES]
            formatter.write_dl(sorted([*rows, (_RESULTS, _RESULTS_HELP)]))


class _FormatFlag(click.Option):
    """A flag that only some formats accept. Its help names them."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (record[0], f"{record[1]} For {', '.join(formats.accepting(self.opts[0]))}.")


_format_flag = functools.partial(click.option, cls=_FormatFlag)


@click.command(cls=_ExportCommand)
@runs_argument
@click.option("--format", required=True, type=click.Choice(_NAMES), metavar="NAME", help="A format listed below.")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The folder to write.")
@_format_flag(
    "--dialect",
    type=click.Choice(["openai", "trl"]),
    help="trl, the default, is for open models' chat templates. openai is for OpenAI's API, and has no reasoning.",
)
@_format_flag("--each-step", is_flag=True, help="Write a row for each model call, with loss on that reply alone.")
@_format_flag(
    "--chat-template",
    metavar="MODEL|FILE",
    help="Leave out the rows that this template cannot render whole, and count tokens.",
)
@_format_flag("--keep-unrendered", is_flag=True, help="Keep such rows, and rows with a malformed tool call.")
@_format_flag("--balance", is_flag=True, help="Export as many passes as fails for each task.")
@where_option
@click.option("--verdict", type=click.Choice(["pass", "fail", "any"]), help="Only this verdict. Default for sft: pass.")
@_format_flag("--keep-padded", is_flag=True, help="Include passes whose answer is padded.")
@click.option("--min-reward", type=float, metavar="X", help="Only attempts with at least this reward.")
@click.option("--min-graded-reward", type=float, metavar="X", help="The same for graded reward, which padding lowers.")
@click.option("--cause", "causes", multiple=True, metavar="NAME", help="Only misses with this cause. Repeatable.")
@click.option("--model", "models", multiple=True, metavar="GLOB", help="Only matching models. Repeatable.")
@click.option("--harness", "harnesses", multiple=True, metavar="GLOB", help="Only matching harnesses. Repeatable.")
@click.option("--variant", "variants", multiple=True, metavar="GLOB", help="Only matching variants. Repeatable.")
@click.option("--full-context", is_flag=True, help="Only attempts whose model saw every earlier output at every step.")
@share_option
@env_file_option
def export(runs: list[hab.Run], out: Path, **flags: Any) -> None:
    """Write runs as a training dataset, or results to publish.

    A dataset leaves out errors, duplicates and trajectories that are incomplete or hold a secret, and counts them.
    """
    from hab_analysis.export import exporting, summary
    from hab_analysis.export.format import AttemptFilters, ExportOptions

    filters = AttemptFilters(**{name: flags.pop(name) for name in attrs.fields_dict(AttemptFilters)})
    options = ExportOptions(filters=filters, **flags)
    if options.format == _RESULTS:
        from hab_analysis.publish import card, writing

        card.print_summary(writing.write_results(runs, options, out), out)
    else:
        summary.print_summary(exporting.export(runs, options, out), out)
