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
from hab.record.labels import counts_in_pass_rate
from hab.terminal import count, listed, print_table, printable, say
from hab_matching import recipe
from hab_matching.criteria.verdicts import CriterionVerdict, is_quoted, read_verdicts
from hab_matching.spreadsheets import write_sheet
from hab_matching.suite import TrialMatching
from hab_matching.task_files import Inputs, open_inputs, read_grades, read_ranking
from hab_matching.trials import Trial, parse_trial

_SHOWN = ("patient", "agent", "attempt", "rank", "trial", "grade", "status", "criteria", "title")
#: Patients mostly share their records.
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
        return str(self.task.metadata["topic_id"])


def show_shortlist(
    runs: list[hab.Run], top: int, where: dict[str, str], out: Path | None, as_ranked: bool, as_json: bool
) -> None:
    if out and out.exists():
        raise hab.HabError(f"{out} exists, and is never overwritten.", "Give another --out.")
    rankings = _rankings(query.read(runs, where))
    for each in rankings:
        if not each.trials:
            say(f"Patient {each.topic}: {each.entry.agent} named no trial of the pool in attempt {each.number}.")
    lists = [list(_shortlist_rows(each, top, as_ranked=as_ranked)) for each in rankings]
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


def write_trec_run(runs: list[hab.Run], where: dict[str, str], out: Path, share_restricted: bool) -> None:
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
    ours = [entry for entry in entries if entry.attempt.suite == TrialMatching.name]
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


def _shortlist_rows(ranking: _Ranking, top: int, *, as_ranked: bool) -> Iterator[dict[str, str | int | None]]:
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


def tier(trial: Trial) -> int:
    """0 if it is open, 2 if it is closed, and 1 if nobody knows."""
    return (not trial.is_open) + trial.is_closed


def open_first(ranking: Sequence[str], inputs: Inputs, top: int) -> list[str]:
    """The first `top` trials by tier, and within a tier by rank."""
    tiers: tuple[list[str], ...] = ([], [], [])
    for trial in ranking:
        tiers[tier(read_trial(inputs.record(trial)))].append(trial)
        if len(tiers[0]) == top:
            break
    return [trial for each in tiers for trial in each][:top]


def tally(verdicts: Sequence[CriterionVerdict]) -> str:
    """Such as `1 against, 3 to check, 5 clear`. A whole text stands for many criteria, so it is named apart."""
    counts = Counter(_outcome(each) for each in verdicts if each.kind != "whole")
    whole = [f"whole text {_outcome(each) or 'to check'}" for each in verdicts if each.kind == "whole"]
    return ", ".join([*whole, *(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES if counts[outcome])])


def spelled_out(verdicts: Sequence[CriterionVerdict], note: str) -> str:
    """A line for each criterion that applies, with those against the patient first."""
    lines = []
    for outcome in _OUTCOMES:
        for each in (each for each in verdicts if _outcome(each) == outcome):
            quotes = [
                f'"{words}"' + ("" if is_quoted(words, note) else " (not in the note)") for words in each.evidence
            ]
            found = "" if outcome == "to check" else f", {each.verdict.replace('_', ' ')}"
            cited = f" Note: {'; '.join(quotes)}" if quotes else ""
            criterion = textwrap.shorten(each.criterion, _CRITERION_CHARS, placeholder=" [cut]").rstrip(".;,")
            lines.append(f"{outcome.capitalize()} ({each.kind}{found}): {criterion}.{cited}")
    return "\n".join(lines)


def _outcome(verdict: CriterionVerdict) -> str:
    if verdict.rules_out:
        return "against"
    return {"not_enough_information": "to check", "not_applicable": ""}.get(verdict.verdict, "clear")
