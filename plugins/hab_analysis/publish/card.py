"""The README of a folder of results, and what the terminal says after the export."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click
from attrs import frozen

import hab
from hab.privacy import SHARE_FLAG
from hab.record.query import split
from hab.terminal import count, one_line, say
from hab_analysis.export.card import plain, table
from hab_analysis.publish.allowed import is_plain_option, is_source_name
from hab_analysis.publish.figures import figures_table
from hab_analysis.publish.folder import Header
from hab_analysis.results import suite_columns


@frozen(kw_only=True)
class Contents:
    """What an export wrote. `n_withheld` counts answers, and `n_coded` restricted tasks."""

    header: Header
    attempts: Sequence[hab.Attempt]
    n_withheld: int
    n_coded: int
    credits: Sequence[tuple[str, ...]]


def credits(tasks: Iterable[hab.Task]) -> list[tuple[str, ...]]:
    keys = ("dataset", "dataset_url", "licence", "credit")
    return sorted({tuple(str(task.metadata.get(key) or "") for key in keys) for task in tasks})


def verify_command(header: Header, folder: str) -> str:
    """A word in capitals stands for what is not published."""
    origins = [plan.origin for plan in header.plans]
    sources = [origin.sources if origin.is_known else (None,) for origin in origins]
    names = dict.fromkeys(name for each in sources for name in each if name and is_source_name(name))
    n_own = max(sum(name not in names for name in each) for each in sources)
    words = ["hab", "verify", folder]
    for source in (*names, *(f"SOURCE{n}" if n_own > 1 else "SOURCE" for n in range(1, n_own + 1))):
        words += ["--source", source]
    words += ["--index", "INDEX"] * any(origin.has_index for origin in origins)
    owner = hab.registry().suite(header.suite).options_class
    options = (pair for origin in origins for pair in origin.suite_options.items())
    for key in dict.fromkeys(key for key, value in options if not is_plain_option(owner, key, value or "")):
        words += ["--suite-option", f"{key}=VALUE"]
    return one_line(shlex.join(words))


def cautions(header: Header, attempts: Sequence[hab.Attempt]) -> list[str]:
    """What a reader must know before trusting the figures."""
    kinds = {*(plan.sampling for plan in header.plans), *(str(a.metadata.get("sampling", "fixed")) for a in attempts)}
    biased = ", ".join(sorted(kinds - {"fixed"}))
    run_ids = [plan.run_ids for plan in header.plans]
    notes = (
        header.unfinished_note(attempts),
        *dict.fromkeys(plan.origin.choice_note() for plan in header.plans),
        header.selection_note(),
        biased and f"Biased sampling ({biased}), so the figures do not estimate the true rate.",
        "The plan is uneven: not every variant was to make as many attempts at every task."
        * (len(set(run_ids)) < len(run_ids)),
        "A run stored no plan, so attempts that it lacked would not show." * any(p.is_inferred for p in header.plans),
        "The answers were rescored after the run, perhaps by other gold." * any(p.is_rescored for p in header.plans),
    )
    return [note for note in notes if note]


def plan_lines(header: Header) -> list[str]:
    return [
        f"{count(len(plan.variants), 'variant')} x {count(len(plan.tasks), 'task')} x {count(plan.repeats, 'repeat')}"
        for plan in header.plans
    ]


def render(contents: Contents) -> str:
    return "\n\n".join(_blocks(contents)) + "\n"


def _blocks(contents: Contents) -> Iterator[str]:
    header = contents.header
    yield f"# HealthAgentBench results ({plain(header.suite)})"
    yield (
        f"{count(len(contents.attempts), 'attempt')}, errors included, exported by hab {plain(header.hab_version)}. "
        f"Planned: {'; '.join(plan_lines(header))}. The folder holds no patient's text and no trajectory."
    )
    yield figures_table(header.figures)
    yield (
        "Rates and rewards are means over tasks. The bounds count attempts with no verdict as fails, and then as "
        "passes. The interval is the pass rate's or, with no pass mark, the mean reward's."
    )
    yield from (f"> **Note.** {plain(note)}" for note in (*cautions(header, contents.attempts), *_of_suite(contents)))
    yield "## Check it"
    yield f"```sh\n{(command := verify_command(header, '.'))}\n```"
    if any(word in command for word in ("SOURCE", "INDEX", "=VALUE")):
        yield "A word in capitals stands for your own copy of what the run was given."
    if any(plan.is_rescored for plan in header.plans):
        yield "Give the `--source` or `--index` that has the gold by which the answers were rescored."
    yield (
        "That scores each published answer again, looks for every planned attempt, and recomputes the figures. It "
        "cannot check how an answer was obtained, nor costs or errors. `hab report .` gives all the figures."
    )
    yield from _withheld(contents)
    yield "## Credit and licences"
    if contents.credits:
        yield table(("Data", "Address", "Licence", "Credit"), contents.credits)
    if contents.n_coded:
        yield "Restricted data is not named here, and keeps its own terms."


def _of_suite(contents: Contents) -> Iterator[str]:
    """The notes that go with the marks of a report, such as on unaudited gold."""
    tasks = split(contents.attempts, lambda attempt: attempt.task_id).values()
    for column in (each for each in suite_columns.columns_of(contents.header.suite) if each.kind == "caution"):
        if text := suite_columns.note(column, [suite_columns.measure(column, attempts, ()) for attempts in tasks]):
            yield text


def _withheld(contents: Contents) -> Iterator[str]:
    if contents.n_withheld:
        yield (
            f"Withheld, as they may quote a patient's record: {count(contents.n_withheld, 'answer')}. Their hashes are "
            "kept, and their verdicts cannot be checked."
        )
    if contents.n_coded:
        yield f"Under codes, as their data is restricted: {count(contents.n_coded, 'task')}."


def print_summary(contents: Contents, out: Path) -> None:
    header = contents.header
    n_errors = sum(attempt.status != "scored" for attempt in contents.attempts)
    what = f"{count(len(contents.attempts), 'attempt')}, {n_errors or 'none'} of them errors or cancelled"
    click.echo(one_line(f"{out}: {what}, of {'; '.join(plan_lines(header))}."))
    for note in (*cautions(header, contents.attempts), *_withheld(contents)):
        say(note)
    if any(plan.not_run and plan.sampling == "fixed" for plan in header.plans):
        say("`hab verify` will fail on the attempts that were not run. Finish with `hab resume`, and give every shard.")
    if contents.n_coded:
        say(f"Whoever holds the same source can verify them. {SHARE_FLAG} writes their names.")
    if n_branches := header.left_out["branches"]:
        say(f"Left out, as replays or branches of other attempts: {count(n_branches, 'attempt')}.")
    say(f"To check it: {verify_command(header, str(out))}")
