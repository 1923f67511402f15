"""`hab rescore`: scores stored answers with new labels or a new judge."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from attrs import evolve

import hab
from hab.cli import pairs_option, run_flag, run_flags, runs_argument, where_option
from hab.terminal import count, one_line, print_table, printable, progress, say
from hab.where import Where


@click.command()
@runs_argument
@where_option
@run_flag("index")
@click.option(
    "--corrections",
    type=click.Path(dir_okay=False, path_type=Path),
    multiple=True,
    help="Apply this review's corrections to the labels. Repeatable.",
)
@click.option("--out", type=click.Path(path_type=Path), help="The new run. Default: RUN-rescored.")
@click.option(
    "--source", "sources", multiple=True, metavar="NAME_OR_FOLDER", help="Where the data is, if it has moved."
)
@run_flag("judge")
@pairs_option("--judge-option", "judge_options", "An option of the judge's model. Repeatable.")
@run_flag("max_cost", help="Stop when the judge has cost this much.")
@run_flags("trust", "env_file")
def rescore(runs: list[hab.Run], where: Where, out: Path | None, **changes: Any) -> None:
    """Score stored answers again, into a new run.

    No agent runs. Each RUN is left unchanged, and gets a separate new run of the chosen attempts.
    """
    from hab.record.naming import VariantNames
    from hab.record.query import Entry, choose_lines, read
    from hab_analysis.report import rescored
    from hab_engine import rescoring

    if out and len(runs) > 1:
        raise hab.HabError("--out names one run, and there are several.", "Leave it out, or rescore one at a time.")
    is_work_left, all_pairs = False, []
    names = VariantNames((run, attempt) for run in runs for attempt in run.attempts())
    for run, chosen in choose_lines(runs, where).items():
        target = out or Path(f"{os.path.normpath(run.path if run.path.name else run.path.absolute())}-rescored")
        asked = rescoring.Changes(**changes, is_one_of_several=len(runs) > 1, where=where)
        pairs = rescoring.rescore(run, target, asked, progress, chosen)
        scored = [(old, new) for old, new in pairs if old.status == "scored"]
        entries = [
            (Entry(run, old, agent=names.of(run, old)), Entry(hab.Run(target), new, agent=names.of(run, old)))
            for old, new in scored
            if not new.error
        ]
        # Unscored attempts do not affect the ranking of agents, only its bounds.
        unscored = [each for each in read([hab.Run(target)]) if each.attempt.status != "scored"]
        agents = {new.attempt_id: names.of(run, old) for old, new in pairs}
        all_pairs += entries + [(e, e) for e in (evolve(e, agent=agents[e.attempt.attempt_id]) for e in unscored)]
        flips = rescored.flips(entries)
        no_verdict = [f"{new.task_id} has no verdict. {new.error.message}" for _, new in scored if new.error]
        click.echo(printable(f"{target}: {count(len(entries), 'attempt')} rescored, {len(flips)} changed."))
        if flips:
            print_table(("task", "agent", "attempt", "before", "after"), flips)
        for line in dict.fromkeys(no_verdict):
            say(line)
        if any(old.reward is not None for old, _ in scored):
            say(f"To see the difference: hab compare {run.path} {target}")
        else:
            say(f"To see the results: hab report {target}")
        is_work_left |= bool(no_verdict)
    for line in rescored.order_of_agents(all_pairs):
        click.echo(one_line(line))
    sys.exit(1 if is_work_left else 0)
