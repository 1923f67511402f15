"""`hab shortlist` and `hab trec-run`: what agents ranked, for a person and for trec_eval."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from attrs import frozen

import hab
from hab.cli import Choice, pairs_option, runs_argument, share_option
from hab.files import build_folder, make_private
from hab.privacy import is_restricted, is_withheld
from hab.record import query
from hab.terminal import count, listed, print_table, printable, say
from hab_matching import recipe
from hab_matching.task_files import open_inputs, read_grades, read_ranking

_SHOWN = ("patient", "agent", "attempt", "rank", "trial", "grade", "status", "criteria", "title")
_where_option = pairs_option("--where", "where", "Only attempts with this value, such as topic_id=7. Repeatable.")


@frozen
class _Ranking:
    """The trials of one attempt's answer that are in its pool. `number` counts an agent's attempts at the task."""

    entry: query.Entry
    task: hab.Task
    number: int
    trials: list[str]

    @property
    def topic(self) -> str:
        return str(self.task.metadata["topic_id"])


@click.command()
@runs_argument
@click.option("--top", type=click.IntRange(min=1), default=10, show_default=True, help="Trials for each patient.")
@_where_option
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write a new .csv or .xlsx file.")
@click.option("--as-ranked", is_flag=True, help="Keep the agent's order, whatever the trials' status.")
@click.option("--json", "as_json", is_flag=True, help="Print an array with one object a row.")
def shortlist(
    runs: list[hab.Run], top: int, where: dict[str, str], out: Path | None, as_ranked: bool, as_json: bool
) -> None:
    """Show the trials that each patient's agent ranked first, with open ones before the others."""
    from hab_matching.spreadsheets import write_sheet

    if out and out.exists():
        raise hab.HabError(f"{out} exists, and is never overwritten.", "Give another --out.")
    rankings = _rankings(query.read(runs, where))
    for each in rankings:
        if not each.trials:
            say(f"Patient {each.topic}: {each.entry.agent} named no trial of the pool in attempt {each.number}.")
    lists = [list(_rows(each, top, as_ranked=as_ranked)) for each in rankings]
    rows = [row for own in lists for row in own]
    if moved := sum(any(row["rank"] != place for place, row in enumerate(own, 1)) for own in lists):
        say(f"Open trials are moved to the top of {count(moved, 'list')}. --as-ranked keeps the agent's order.")
    if retrieved := {
        each.topic: each.task.metadata for each in rankings if each.task.metadata.get("pool_source") == "retrieval"
    }:
        most = max(facts["n_corpus"] - facts["n_pool"] for facts in retrieved.values())
        say(f"For {count(len(retrieved), 'patient')}, retrieval kept up to {count(most, 'trial')} from the agents.")
    if out:
        header = [*_SHOWN, "verdicts", "url"]
        if not any(row["criteria"] for row in rows):
            header = [name for name in header if name not in ("criteria", "verdicts")]
        write_sheet(out, [name.capitalize() for name in header], ([row[name] for name in header] for row in rows))
        say(f"Wrote {count(len(rows), 'row')} to {out}.")
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows and not out:
        shown = [name for name in _SHOWN if any(row[name] for row in rows)]
        shown = [name for name in shown if name != "attempt" or any(each.number > 1 for each in rankings)]
        print_table(shown, ([row[name] for name in shown] for row in rows))


@click.command("trec-run")
@runs_argument
@_where_option
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="A new folder.")
@share_option
def trec_run(runs: list[hab.Run], where: dict[str, str], out: Path, share_restricted: bool) -> None:
    """Write rankings as TREC run files, with the pools' qrels."""
    from hab.record.labels import counts_in_pass_rate

    rankings = _rankings([entry for entry in query.read(runs, where) if counts_in_pass_rate(entry.attempt)])
    shared = [each for each in rankings if not is_withheld(each.entry.attempt.metadata, share_restricted)]
    if not shared:
        raise hab.HabError("The data of these tasks is restricted.", "Add --share-restricted to export it.")
    if held := len(rankings) - len(shared):
        say(f"Left out {count(held, 'attempt')} on restricted data. --share-restricted includes them.")
    # Topics are numbered afresh in each year.
    years = query.split(shared, lambda each: recipe.file_safe(str(each.task.metadata["year"])))
    files = {f"{year}/{name}": text for year, some in years.items() for name, text in _trec_files(some)}
    with build_folder(out) as draft:
        if any(is_restricted(each.entry.attempt.metadata) for each in shared):
            make_private(draft)
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
    click.echo(printable("\n".join(str(out / name) for name in files)))
    say("Each ranking is of a task's pool and not of the whole corpus, so do not set its scores beside TREC's own.")


def _rankings(entries: Sequence[query.Entry]) -> list[_Ranking]:
    ours = [entry for entry in entries if entry.attempt.suite == Choice().suite_name]
    rankings, unscored = [], []
    for (task_id, agent), tries in query.split(ours, lambda entry: (entry.attempt.task_id, entry.agent)).items():
        scored = sorted((each for each in tries if each.attempt.status == "scored"), key=lambda e: e.attempt.repeat)
        unscored += [] if scored else [f"{agent} on {task_id}"]
        for number, entry in enumerate(scored, 1):
            task = entry.run.task(task_id)
            rankings.append(
                _Ranking(entry, task, number, read_ranking(task, entry.run.submission(entry.attempt).answer))
            )
    if not rankings:
        raise hab.HabError(
            "There is no finished attempt at trial matching here.", "See `hab report` for what there is."
        )
    if unscored:
        say(f"Warning: {count(len(unscored), 'ranking')} missing, as no attempt finished: {listed(unscored)}")
    return sorted(rankings, key=lambda each: (recipe.topic_order(each.topic), str(each.entry.agent), each.number))


def _rows(ranking: _Ranking, top: int, *, as_ranked: bool) -> Iterator[dict[str, str | int | None]]:
    from hab_matching.criteria.verdicts import read_verdicts
    from hab_matching.shortlisting import open_first, read_trial, spelled_out, tally

    grades, answer = read_grades(ranking.task), ranking.entry.run.submission(ranking.entry.attempt).answer
    verdicts = query.split(read_verdicts(answer or b""), lambda each: each.trial)
    ranks = {name: rank for rank, name in enumerate(ranking.trials, 1)}
    with open_inputs(ranking.task.path) as inputs:
        names = ranking.trials[:top] if as_ranked else open_first(ranking.trials, inputs, top)
        note, trials = inputs.note, {name: read_trial(inputs.record(name)) for name in names}
    for name, trial in trials.items():
        yield {
            "patient": ranking.topic,
            "agent": str(ranking.entry.agent),
            "attempt": ranking.number,
            "rank": ranks[name],
            "trial": name,
            "grade": recipe.GRADE_NAMES[grades[name]] if name in grades else None,
            "status": trial.status,
            "criteria": tally(verdicts.get(name, ())) or None,
            "title": trial.title,
            "verdicts": spelled_out(verdicts.get(name, ()), note) or None,
            "url": f"https://clinicaltrials.gov/study/{name}",
            "task_id": ranking.task.id,
            "attempt_id": ranking.entry.attempt.attempt_id,
        }


def _trec_files(rankings: Sequence[_Ranking]) -> Iterator[tuple[str, str]]:
    """A run file holds one ranking a topic, so each agent's first, second and later attempts have one each."""
    for (agent, number), some in query.split(rankings, lambda each: (str(each.entry.agent), each.number)).items():
        tag = recipe.file_safe(agent) + (f".{number}" if number > 1 else "")
        # trec_eval orders by the score, and ignores the rank.
        lines = (
            f"{recipe.file_safe(each.topic)} Q0 {trial} {rank} {len(each.trials) - rank + 1} {tag}\n"
            for each in some
            for rank, trial in enumerate(each.trials, 1)
        )
        yield f"{tag}.run", "".join(lines)
    grades: dict[str, recipe.Grades] = {}
    for each in rankings:
        if grades.setdefault(each.topic, own := read_grades(each.task)) != own:
            raise hab.HabError(f"These runs have different pools or grades for {each.task.id}.", "Export them apart.")
    lines = (
        f"{recipe.file_safe(topic)} 0 {trial} {grade}\n"
        for topic, own in grades.items()
        for trial, grade in own.items()
    )
    if qrels := "".join(lines):
        yield "qrels.txt", qrels
