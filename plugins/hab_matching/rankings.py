"""Agents' rankings, as a shortlist for a clinician (`hab shortlist`) and as TREC run files (`hab trec-run`)."""

import functools
import json
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from attrs import frozen

import hab
from hab.files import build_folder, make_private
from hab.privacy import is_restricted, is_withheld
from hab.record import query
from hab.terminal import count, listed, print_table, printable, say
from hab.where import Where
from hab_matching import recipe
from hab_matching.criteria.verdicts import CriterionVerdict, read_verdicts
from hab_matching.spreadsheets import write_sheet
from hab_matching.suite import TrialMatching
from hab_matching.task_files import Inputs, open_inputs, read_grades, read_ranking, read_topic
from hab_matching.trials import Trial, parse_trial

_SHOWN = ("patient", "agent", "attempt", "rank", "trial", "grade", "status", "criteria", "title")
#: Cached, since patients' pools mostly hold the same records.
read_trial = functools.lru_cache(maxsize=4096)(parse_trial)

_CRITERION_CHARS = 400
_OUTCOMES = ("against", "to check", "clear")


@frozen
class _Ranking:
    """The trials of one attempt's answer that are in its pool. `number` counts an agent's attempts at the task."""

    entry: query.Entry
    task: hab.Task
    number: int
    trials: list[str]

    @property
    def topic(self) -> str:
        return read_topic(self.task)


def show_shortlist(
    runs: list[hab.Run], top: int, where: Where, out: Path | None, as_ranked: bool, as_json: bool
) -> None:
    if out and out.exists():
        raise hab.HabError(f"{out} exists, and is never overwritten.", "Give another --out.")
    rankings = _rankings(query.read(runs, where))
    for ranking in rankings:
        if not ranking.trials:
            agent, number = ranking.entry.agent, ranking.number
            say(f"Patient {ranking.topic}: {agent} named no trial of the pool in attempt {number}.")
    lists = [list(_shortlist_rows(ranking, top, as_ranked=as_ranked)) for ranking in rankings]
    rows = [row for listing in lists for row in listing]
    if moved := sum(any(row["rank"] != place for place, row in enumerate(listing, 1)) for listing in lists):
        say(f"Open trials are moved to the top of {count(moved, 'list')}. --as-ranked keeps the agent's order.")
    if retrieved := {
        ranking.topic: ranking.task.metadata
        for ranking in rankings
        if ranking.task.metadata.get("pool_source") == "retrieval"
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
        shown = [name for name in shown if name != "attempt" or any(ranking.number > 1 for ranking in rankings)]
        print_table(shown, ([row[name] for name in shown] for row in rows))


def write_trec_run(runs: list[hab.Run], where: Where, out: Path, share_restricted: bool) -> None:
    rankings = _rankings([entry for entry in query.read(runs, where) if not entry.attempt.lineage])
    shared = [ranking for ranking in rankings if not is_withheld(ranking.entry.attempt.metadata, share_restricted)]
    if not shared:
        raise hab.HabError("The data of these tasks is restricted.", "Add --share-restricted to export it.")
    if held := len(rankings) - len(shared):
        say(f"Left out {count(held, 'attempt')} on restricted data. --share-restricted includes them.")
    # Topic numbers restart each year.
    years = query.split(shared, lambda ranking: recipe.file_safe(str(ranking.task.metadata["year"])))
    files = {f"{year}/{name}": text for year, of_year in years.items() for name, text in _trec_files(of_year)}
    with build_folder(out) as draft:
        if any(is_restricted(ranking.entry.attempt.metadata) for ranking in shared):
            make_private(draft)
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
    click.echo(printable("\n".join(str(out / name) for name in files)))
    say("Each ranking is of a task's pool and not of the whole corpus, so its scores are not comparable with TREC's.")


def _rankings(entries: Sequence[query.Entry]) -> list[_Ranking]:
    ours = [entry for entry in entries if entry.attempt.suite == TrialMatching.name]
    rankings, unscored = [], []
    for (task_id, agent), tries in query.split(ours, lambda entry: (entry.attempt.task_id, entry.agent)).items():
        scored = sorted((e for e in tries if e.attempt.status == "scored"), key=lambda e: e.attempt.repeat)
        unscored += [] if scored else [f"{agent} on {task_id}"]
        for number, entry in enumerate(scored, 1):
            task = entry.run.task(task_id)
            rankings.append(
                _Ranking(entry, task, number, read_ranking(task, entry.run.submission(entry.attempt).answer))
            )
    if not rankings:
        raise hab.HabError(
            "These runs have no finished attempt at trial matching.", "`hab report` shows what they hold."
        )
    if unscored:
        say(f"Warning: {count(len(unscored), 'ranking')} missing, as no attempt finished: {listed(unscored)}")
    return sorted(rankings, key=lambda r: (recipe.topic_order(r.topic), str(r.entry.agent), r.number))


def _shortlist_rows(ranking: _Ranking, top: int, *, as_ranked: bool) -> Iterator[dict[str, str | int | None]]:
    grades, answer = read_grades(ranking.task), ranking.entry.run.submission(ranking.entry.attempt).answer
    verdicts = query.split(read_verdicts(answer or b""), lambda verdict: verdict.trial)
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
            "verdicts": describe_verdicts(verdicts.get(name, ()), note) or None,
            "url": f"https://clinicaltrials.gov/study/{name}",
            "task_id": ranking.task.id,
            "attempt_id": ranking.entry.attempt.attempt_id,
        }


def _trec_files(rankings: Sequence[_Ranking]) -> Iterator[tuple[str, str]]:
    """A run file holds one ranking per topic, so an agent's first, second and later attempts get separate files."""
    for (agent, number), of_run in query.split(
        rankings, lambda ranking: (str(ranking.entry.agent), ranking.number)
    ).items():
        tag = recipe.file_safe(agent) + (f".{number}" if number > 1 else "")
        # trec_eval orders by the score, and ignores the rank.
        lines = (
            f"{recipe.file_safe(ranking.topic)} Q0 {trial} {rank} {len(ranking.trials) - rank + 1} {tag}\n"
            for ranking in of_run
            for rank, trial in enumerate(ranking.trials, 1)
        )
        yield f"{tag}.run", "".join(lines)
    grades: dict[str, recipe.Grades] = {}
    for ranking in rankings:
        if grades.setdefault(ranking.topic, topic_grades := read_grades(ranking.task)) != topic_grades:
            raise hab.HabError(
                f"These runs have different pools or grades for {ranking.task.id}.", "Export them separately."
            )
    lines = (
        f"{recipe.file_safe(topic)} 0 {trial} {grade}\n"
        for topic, topic_grades in grades.items()
        for trial, grade in topic_grades.items()
    )
    if qrels := "".join(lines):
        yield "qrels.txt", qrels


def tier(trial: Trial) -> int:
    """0 if it is open, 2 if it is closed, and 1 if its status is unknown."""
    return (not trial.is_open) + trial.is_closed


def open_first(ranking: Sequence[str], inputs: Inputs, top: int) -> list[str]:
    """The first `top` trials by tier, and within a tier by rank."""
    tiers: tuple[list[str], ...] = ([], [], [])
    for trial in ranking:
        tiers[tier(read_trial(inputs.record(trial)))].append(trial)
        if len(tiers[0]) == top:
            break
    return [trial for group in tiers for trial in group][:top]


def tally(verdicts: Sequence[CriterionVerdict]) -> str:
    """Such as `1 against, 3 to check, 5 clear`. A verdict on the whole text is listed separately."""
    counts = Counter(_outcome(verdict) for verdict in verdicts if verdict.kind != "whole")
    whole = [f"whole text {_outcome(verdict) or 'to check'}" for verdict in verdicts if verdict.kind == "whole"]
    return ", ".join([*whole, *(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES if counts[outcome])])


def describe_verdicts(verdicts: Sequence[CriterionVerdict], note: str) -> str:
    """A line for each criterion that applies, with those against the patient first."""
    lines = []
    for outcome in _OUTCOMES:
        for verdict in (verdict for verdict in verdicts if _outcome(verdict) == outcome):
            quotes = verdict.quotes(note)
            found = "" if outcome == "to check" else f", {verdict.verdict.replace('_', ' ')}"
            cited = f" Note: {'; '.join(quotes)}" if quotes else ""
            criterion = textwrap.shorten(verdict.criterion, _CRITERION_CHARS, placeholder=" [cut]").rstrip(".;,")
            lines.append(f"{outcome.capitalize()} ({verdict.kind}{found}): {criterion}.{cited}")
    return "\n".join(lines)


def _outcome(verdict: CriterionVerdict) -> str:
    if verdict.rules_out:
        return "against"
    return {"not_enough_information": "to check", "not_applicable": ""}.get(verdict.verdict, "clear")
