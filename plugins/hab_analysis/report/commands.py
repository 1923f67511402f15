"""The commands that read runs."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

import hab
from hab.cli import pairs_option, runs_argument, share_option
from hab.terminal import say
from hab_analysis.results.options import by_option, where_option

if TYPE_CHECKING:
    from hab_analysis.report.render import Block


_FORMS = ("table", "json", "csv", "markdown", "latex")


def _format_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("--format", "form", type=click.Choice(_FORMS), help="Default: table.")
    @click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
    @functools.wraps(command)
    def with_form(form: str | None, as_json: bool, **others: Any) -> Any:
        if as_json and form not in (None, "json"):
            raise hab.HabError(f"--json and --format {form} ask for different things.", "Give one of them.")
        return command(form="json" if as_json else form or "table", **others)

    return with_form


def _page_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write the viewer as one page.")
    @click.option("--no-text", is_flag=True, help="Keep notes, records and trajectories out of that page.")
    @share_option
    @functools.wraps(command)
    def with_page(html: Path | None, no_text: bool, share_restricted: bool, **others: Any) -> Any:
        if (no_text or share_restricted) and not html:
            flag = "--no-text" if no_text else "--share-restricted"
            raise hab.HabError(f"{flag} is about the page, and none is asked for.", "Add --html FILE.")
        return command(page={"html": html, "no_text": no_text, "share_restricted": share_restricted}, **others)

    return with_page


def _write_page(page: hab.Json, **scope: object) -> None:
    """Through the viewer's own command, since plugins do not import each other."""
    if page["html"]:
        click.get_current_context().invoke(hab.registry().commands()["view"], **page, **scope)


def _print(
    form: str, blocks: "Iterable[Block]", as_json: object, rows: Iterable[hab.Json], warnings: Sequence[str] = ()
) -> None:
    """The warnings go with what people read, and to standard error beside what programs read."""
    from hab_analysis.report import latex, render

    for warning in warnings if form in ("json", "csv") else ():
        say(warning)
    blocks = itertools.chain(blocks, warnings)
    match form:
        case "json":
            render.print_json(as_json)
        case "csv":
            render.print_csv(rows)
        case "markdown":
            render.print_markdown(blocks)
        case "latex":
            latex.print_latex(blocks)
        case _:
            render.print_text(blocks)


@click.command()
@runs_argument
@by_option
@where_option
@_page_options
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Also write the chart.")
@_format_options
def report(
    runs: list[hab.Run],
    by: Sequence[str],
    where: dict[str, str],
    page: hab.Json,
    svg: Path | None,
    form: str,
) -> None:
    """Show results by variant, with intervals."""
    from hab.record.query import read
    from hab_analysis.report.chart import write_chart
    from hab_analysis.report.tables import report_blocks, revision_notes
    from hab_analysis.report.unfinished import find_unfinished
    from hab_analysis.results.summary import summarise

    entries = read(runs, where)
    if not entries:
        say("No attempt has finished yet.")
    summary = summarise(entries, by)
    groups = {"groups": summary.groups, "breakdowns": summary.breakdowns}
    data = {name: [each.to_json() for each in rows] for name, rows in groups.items() if form in ("json", "csv")}
    _write_page(page, runs=runs, by=by, where=where)
    if svg:
        write_chart(svg, summary)
    ledger = [entry.attempt for entry in entries] if len(runs) == 1 and not where else None
    warnings = [*revision_notes(entries), *(each.note for each in find_unfinished(runs, ledger))]
    _print(form, report_blocks(summary, where), data, [row for rows in data.values() for row in rows], warnings)


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.argument("more", nargs=-1)
@pairs_option("--a", "a_where", "Side A is only the attempts with this variant, model or other key. Repeatable.")
@pairs_option("--b", "b_where", "The same for side B.")
@where_option
@click.option(
    "--factor", metavar="NAME", help="Compare the levels of instruction, model, harness, variant or an option."
)
@click.option(
    "--fail-if-worse",
    "margin",
    type=float,
    metavar="MARGIN",
    help="Exit with 1 if B's mean is below A's by more than this, and 3 if missing results leave that open.",
)
@_page_options
@_format_options
def compare(
    a: str,
    b: str | None,
    more: Sequence[str],
    a_where: dict[str, str],
    b_where: dict[str, str],
    where: dict[str, str],
    factor: str | None,
    margin: float | None,
    page: hab.Json,
    form: str,
) -> None:
    """Compare runs or variants on the tasks that they share.

    It compares two sides, A and B, or the levels of one --factor.
    A side is a run, or several with commas between or as a quoted pattern. With no B, both sides come from A.
    --factor takes any number of runs, which it reads together.

    \b
      hab compare runs/old runs/new --fail-if-worse 0.05
      hab compare 'runs/old-*' runs/new-1,runs/new-2
      hab compare runs/matrix --a harness=bash-loop --b harness=pi
      hab compare runs/prompts --factor instruction
    """
    from hab.record.query import Entry, read
    from hab_analysis.report.comparison_tables import comparison_blocks, effect_blocks, gate_blocks
    from hab_analysis.report.tables import filter_blocks
    from hab_analysis.report.unfinished import find_unfinished
    from hab_analysis.results import comparison, effect, gate, pairing

    if factor is not None and (a_where or b_where or margin is not None):
        raise hab.HabError("--factor makes its own sides.", "Leave out --a, --b and --fail-if-worse.")
    if factor is None and more:
        raise hab.HabError(f"There are {2 + len(more)} sides, and a comparison takes two.", "Add --factor, or commas.")
    if margin is not None and not b and not (a_where and b_where):
        raise hab.HabError("The gate must know which side is the base.", "Give BASE and NEW, or --a and --b.")
    found: dict[str, object] = {}
    sides = {"A": a_where, "B": b_where}
    filters = where | {f"{side}'s {key}": value for side, own in sides.items() for key, value in own.items()}
    blocks = list(filter_blocks(filters))
    status = 0
    runs = [run for side in (a, b, *more) if side for run in pairing.open_runs(side)]
    # Before the attempts are read, so that a run which ends meanwhile is not taken for whole.
    unfinished = list(find_unfinished(runs))
    if factor is not None:
        ours, theirs = pairing.fresh(read(runs, where)), list[Entry]()
        effects = effect.effects(ours, factor)
        comparisons = [one for each in effects for one in each.comparisons]
        found["effects"] = [each.to_json() for each in effects]
        blocks += [block for each in effects for block in effect_blocks(each)]
    else:
        ours, theirs = pairing.read_sides(a, b, a_where, b_where, where)
        if margin is None:
            comparisons = comparison.compare(ours, theirs)
        else:
            pairs = pairing.pair_up(ours, theirs)
            result = gate.gate(pairs, margin, has_untried=any(each.has_untried for each in unfinished))
            comparisons = comparison.compare_pairs(pairs)
            found["gate"], status = attrs.asdict(result), gate.STATUS[result.outcome]
            blocks += gate_blocks(result, comparisons)
        blocks += [block for each in comparisons for block in comparison_blocks(each)]
    _write_page(page, runs=[], where=filters, compared=(ours, theirs, comparisons))
    data: list[dict[str, Any]] = [
        attrs.asdict(each) | {"ahead": each.ahead and each.ahead.name} for each in comparisons
    ]
    rows = [
        row | {"flipped": [flip["task_id"] for flip in row["flipped"]], "parts": [p["shared"] for p in row["parts"]]}
        for row in data
    ]
    _print(form, blocks, {"comparisons": data, **found}, rows, [each.note for each in unfinished])
    if status:
        sys.exit(status)


@click.command()
@runs_argument
@where_option
@click.option("--false-positives", is_flag=True, help="Also list what an answer holds wrongly.")
@_format_options
def explain(runs: list[hab.Run], where: dict[str, str], false_positives: bool, form: str) -> None:
    """Explain wrong answers: each cause, step and evidence."""
    from hab.record.query import read
    from hab_analysis.report import explain as findings

    explanations = findings.explain(read(runs, where), extras=false_positives)
    records = findings.records(explanations)
    _print(form, findings.explanation_blocks(explanations), records, records)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="RUN... [ATTEMPT]")
@where_option
@click.option(
    "--step",
    "steps",
    type=click.IntRange(min=1),
    multiple=True,
    help="Only this step and what it answered, unfolded. Repeatable.",
)
@click.option("--full", is_flag=True, help="Fold nothing. With --step, give all that the step was shown.")
def show(names: Sequence[str], where: dict[str, str], steps: Sequence[int], full: bool) -> None:
    """Read a trajectory in the terminal.

    ATTEMPT is the start of an attempt's id, or a task's name or glob. If several attempts fit, they are listed.
    """
    from hab.record.query import read
    from hab_analysis.report import show as transcript

    *folders, last = names
    is_run = not folders or "/" in last or (Path(last) / "attempts.jsonl").is_file()
    entries = read((hab.Run.open(Path(name)) for name in (names if is_run else folders)), where)
    chosen = entries if is_run else transcript.choose(entries, last)
    if len(chosen) == 1:
        transcript.print_attempt(chosen[0], steps=steps, full=full)
    elif chosen:
        transcript.print_list(chosen)
        say(f"To read one: hab show {chosen[0].run.path} {chosen[0].attempt.attempt_id[:8]}")
    else:
        say("No attempt has finished yet.")
