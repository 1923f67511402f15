"""The commands `report`, `compare`, `explain`, `show` and `view`. They import late, to keep `hab` fast."""

import functools
import itertools
import math
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

import hab
from hab.cli import pairs_option, results_argument, runs_argument, share_option, where_option
from hab.terminal import say
from hab.where import Where, as_patterns

if TYPE_CHECKING:
    from hab_analysis.report.render import Block

_FORMS = ("table", "json", "csv", "markdown", "latex")

by_option = click.option(
    "--by", multiple=True, metavar="KEY", help="Break results down by this key of --where. Repeatable."
)


def finite(_context: click.Context, _parameter: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number.")
    return number


threshold_option = click.option(
    "--threshold",
    type=float,
    callback=finite,
    metavar="X",
    help="A detector's score of at least this predicts a wrong answer. Default: the middle of the scores' scale.",
)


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
    @click.option("--no-text", is_flag=True, help="Leave task text and trajectories out of that page.")
    @share_option
    @functools.wraps(command)
    def with_page(html: Path | None, no_text: bool, share_restricted: bool, **others: Any) -> Any:
        if (no_text or share_restricted) and not html:
            flag = "--no-text" if no_text else "--share-restricted"
            raise hab.HabError(f"{flag} applies only to the HTML page.", "Add --html FILE.")
        return command(html=html, no_text=no_text, share_restricted=share_restricted, **others)

    return with_page


def _is_run(name: str) -> bool:
    return "/" in name or Path(name, "attempts.jsonl").is_file()


def _print(
    form: str, blocks: "Iterable[Block]", as_json: object, rows: Iterable[hab.Json], warnings: Sequence[str] = ()
) -> None:
    """With JSON and CSV the warnings go to standard error. Other formats print them at the end."""
    from hab_analysis.report import render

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
            render.print_latex(blocks)
        case _:
            render.print_text(blocks)


@click.command()
@results_argument
@by_option
@where_option
@_page_options
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Also write a plot of the results.")
@_format_options
def report(
    runs: list[hab.Run],
    by: Sequence[str],
    where: Where,
    html: Path | None,
    no_text: bool,
    share_restricted: bool,
    svg: Path | None,
    form: str,
) -> None:
    """Show results by variant, with intervals."""
    from hab.record import optimization
    from hab.record.query import read, with_values
    from hab_analysis.report.optimization import optimization_blocks
    from hab_analysis.report.plot import write_plot
    from hab_analysis.report.rescues import rescue_blocks
    from hab_analysis.report.tables import report_blocks
    from hab_analysis.results.notes import find_unfinished, revision_notes
    from hab_analysis.results.optimization import search_json
    from hab_analysis.results.plotting import agent_colours
    from hab_analysis.results.rescues import replaces_rates, rescues
    from hab_analysis.results.summary import summarise

    unfiltered = read(runs)
    entries = where.select(unfiltered)
    if not entries:
        say("No attempt has finished yet.")
    summary = summarise(with_values(entries, by, where), by)
    groups = {"groups": summary.groups, "breakdowns": summary.breakdowns}
    data = {name: [group.to_json() for group in rows] for name, rows in groups.items() if form in ("json", "csv")}
    if html:
        from hab_analysis.viewer.contents import Scope
        from hab_analysis.viewer.page import write_page

        write_page(html, Scope(runs, where, by, has_text=not no_text, share_restricted=share_restricted))
    if svg:
        write_plot(svg, summary, agent_colours(unfiltered))
    ledger = [entry.attempt for entry in unfiltered] if len(runs) == 1 else None
    warnings = [*revision_notes(entries), *(run.note for run in find_unfinished(runs, ledger))]
    searches = {str(run.path): search for run in runs if (search := optimization.read(run))}
    blocks = [*report_blocks(summary, where), *(b for each in searches.values() for b in optimization_blocks(each))]
    # A fix's result is of the whole run, so a filtered report leaves it out.
    fixes = [] if where else rescues(entries)
    if replaces_rates(len(fixes), runs, by):
        blocks = []
    blocks += [block for found in fixes for block in rescue_blocks(found)]
    as_json = data | ({"rescues": [found.to_json() for found in fixes]} if fixes else {})
    if searches:
        as_json["searches"] = [{"run": path, **search_json(search)} for path, search in searches.items()]
    _print(form, blocks, as_json, [row for rows in data.values() for row in rows], warnings)


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.argument("more", nargs=-1)
@pairs_option("--a", "a_where", "Like --where, for side A alone.", as_patterns)
@pairs_option("--b", "b_where", "The same for side B.", as_patterns)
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
    a_where: dict[str, tuple[str, ...]],
    b_where: dict[str, tuple[str, ...]],
    where: Where,
    factor: str | None,
    margin: float | None,
    html: Path | None,
    no_text: bool,
    share_restricted: bool,
    form: str,
) -> None:
    """Compare runs or variants on the tasks that they share.

    It compares two sides, A and B, or the levels of one --factor.
    A side is a run, a comma-separated list of runs, or a quoted glob. With no B, both sides come from A.
    --factor takes any number of runs, which it reads together.

    \b
      hab compare runs/old runs/new --fail-if-worse 0.05
      hab compare 'runs/old-*' runs/new-1,runs/new-2
      hab compare runs/matrix --a harness=bash-loop --b harness=pi
      hab compare runs/prompts --factor instruction
    """
    from hab.record.query import Entry, read
    from hab_analysis.report.comparison_tables import comparison_blocks, effect_blocks, effect_outcome, gate_blocks
    from hab_analysis.report.tables import filter_blocks
    from hab_analysis.results import comparison, gate, pairing
    from hab_analysis.results.notes import find_unfinished

    if factor is not None and (a_where or b_where or margin is not None):
        raise hab.HabError("--factor makes its own sides.", "Leave out --a, --b and --fail-if-worse.")
    if factor is None and more:
        raise hab.HabError(f"There are {2 + len(more)} sides, and a comparison takes two.", "Add --factor, or commas.")
    if margin is not None and not b and not (a_where and b_where):
        raise hab.HabError("The gate must know which side is the base.", "Give BASE and NEW, or --a and --b.")
    found: dict[str, object] = {}
    sides = {"A": attrs.evolve(where, patterns=a_where), "B": attrs.evolve(where, patterns=b_where)}
    filters = where.also(**{f"{side}'s {key}": text for side in sides for key, text in sides[side].shown().items()})
    blocks: list[Block] = [*filter_blocks(filters)]
    outcome: list[Block] = []
    status = 0
    runs = [run for side in (a, b, *more) if side for run in pairing.open_runs(side)]
    # Before the attempts are read, or a run that ends in between would look complete with attempts missing.
    unfinished = list(find_unfinished(runs))
    if factor is not None:
        a_entries, b_entries = pairing.fresh(read(runs, where)), list[Entry]()
        effects = comparison.effects(a_entries, factor)
        comparisons = [result for effect in effects for result in effect.comparisons]
        found["effects"] = [effect.to_json() for effect in effects]
        blocks += [block for effect in effects for block in effect_blocks(effect)]
        outcome += [block for effect in effects for block in effect_outcome(effect)]
    else:
        a_entries, b_entries = pairing.read_sides(a, b, sides["A"], sides["B"], where)
        if margin is None:
            comparisons = comparison.compare(a_entries, b_entries)
        else:
            pairs = pairing.pair_up(a_entries, b_entries)
            verdict = gate.gate(pairs, margin, has_untried=any(run.has_untried for run in unfinished))
            comparisons = comparison.compare_pairs(pairs)
            found["gate"], status = attrs.asdict(verdict), gate.STATUS[verdict.outcome]
            outcome += gate_blocks(verdict, comparisons)
        blocks += [*outcome, *(block for result in comparisons for block in comparison_blocks(result))]
    if html:
        from hab_analysis.viewer.contents import Compared, Scope
        from hab_analysis.viewer.page import write_page

        compared = Compared(a_entries, b_entries, comparisons, outcome)
        write_page(
            html, Scope(runs, filters, has_text=not no_text, compared=compared, share_restricted=share_restricted)
        )
    data: list[dict[str, Any]] = [
        attrs.asdict(result) | {"ahead": result.ahead and result.ahead.name} for result in comparisons
    ]
    rows = [
        row | {"flipped": [flip["task_id"] for flip in row["flipped"]], "parts": [p["shared"] for p in row["parts"]]}
        for row in data
    ]
    _print(form, blocks, {"comparisons": data, **found}, rows, [run.note for run in unfinished])
    if status:
        sys.exit(status)


@click.command()
@runs_argument
@where_option
@click.option("--false-positives", is_flag=True, help="Also list the items that an answer wrongly includes.")
@_format_options
def explain(runs: list[hab.Run], where: Where, false_positives: bool, form: str) -> None:
    """Explain wrong answers: each cause, step and evidence."""
    from hab.record.query import read
    from hab_analysis.report import explain as findings

    explanations = findings.explain(read(runs, where), extras=false_positives)
    records = findings.records(explanations)
    _print(form, findings.explanation_blocks(explanations), records, records)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="RUN... [ATTEMPT [OTHER]]")
@where_option
@click.option(
    "--step",
    "steps",
    type=click.IntRange(min=1),
    multiple=True,
    help="Show only this step and its latest input, unabridged. Repeatable.",
)
@click.option("--full", is_flag=True, help="Abridge nothing. With --step, show the step's whole input.")
@click.option("--search", default="", metavar="PHRASE", help="Show where the steps have it, or which attempts do.")
def show(names: Sequence[str], where: Where, steps: Sequence[int], full: bool, search: str) -> None:
    """Read a trajectory in the terminal, or compare two.

    ATTEMPT is the start of an attempt's id, or a task's name or glob. If several attempts match, they are listed.
    With OTHER, it shows what differs between the two attempts, as the viewer's side by side does.
    """
    from hab.record.query import read
    from hab_analysis.report import show as showing

    folders, wanted = list(names), list[str]()
    while len(folders) > 1 and len(wanted) < 2 and not _is_run(folders[-1]):
        wanted.insert(0, folders.pop())
    runs = [hab.Run.open(Path(name)) for name in folders]
    entries, search = read(runs, where), search.strip()
    if len(wanted) == 2 and search:
        raise hab.HabError("--search does not look in a comparison.", "Leave out the second attempt.")
    if len(wanted) == 2:
        from hab_analysis.report.show_pair import print_pair

        print_pair(
            showing.choose_one(entries, wanted[0]), showing.choose_one(entries, wanted[1]), steps=steps, full=full
        )
        return
    chosen = showing.choose(entries, wanted[0]) if wanted else entries
    if len(chosen) == 1:
        showing.print_attempt(chosen[0], runs, steps=steps, full=full, search=search)
    elif chosen and search:
        for first in showing.print_search(chosen, search)[:1]:
            again = f"{first.run.path} {first.attempt.attempt_id[:8]} --search {shlex.quote(search)}"
            say(f"To read one's matches: hab show {again}")
    elif chosen:
        showing.print_list(chosen)
        say(f"To read one: hab show {chosen[0].run.path} {chosen[0].attempt.attempt_id[:8]}")
    else:
        say("No attempt has finished yet.")


@click.command()
@results_argument
@by_option
@where_option
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8642, or any free one if that is taken.")
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write one page, and start no server.")
@click.option("--no-text", is_flag=True, help="Show results and causes, but no task text or trajectory.")
@share_option
@threshold_option
@click.option("--author", metavar="NAME", help="Sign your marks on steps with this. Default: your login name.")
def view(
    runs: list[hab.Run],
    by: Sequence[str],
    where: Where,
    port: int | None,
    launch: bool,
    html: Path | None,
    no_text: bool,
    share_restricted: bool,
    threshold: float | None,
    author: str | None,
) -> None:
    """Browse results and trajectories from a local server."""
    from hab_analysis.viewer.contents import Scope
    from hab_analysis.viewer.page import write_page
    from hab_analysis.viewer.server import open_viewer

    scope = Scope(
        runs, where, by, has_text=not no_text, share_restricted=share_restricted or not html, threshold=threshold
    )
    if html:
        write_page(html, scope)
        if launch:
            click.launch(html.absolute().as_uri())
        return
    with open_viewer(scope, port, author) as viewer, tempfile.TemporaryDirectory(prefix="hab-view-") as private:
        try:
            viewer.contents.require_matches()
        except hab.HabError as error:
            say(f"{error} The page waits for attempts that match.")
        click.echo(viewer.url)
        say("Whoever has this address can read the runs. New attempts appear as they finish. Ctrl-C ends this.")
        if launch:
            # Every user of the machine can read a browser's command line, so the token goes in a file.
            redirect = Path(private, "open.html")
            redirect.write_text(f'<meta http-equiv="refresh" content="0; url={viewer.url}">', encoding="utf-8")
            click.launch(redirect.as_uri())
        viewer.serve_forever()
