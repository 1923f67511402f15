"""`hab review`: the spreadsheet that a reviewer fills in."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

import hab
from hab.record.query import read, split
from hab.terminal import count, one_line, print_table, printable, say
from hab.where import Where
from hab_matching.audit.votes import read_votes
from hab_matching.corrections import grade_name
from hab_matching.rankings import describe_verdicts, tally
from hab_matching.review.decisions import by_tasks, is_agreed, read_decisions
from hab_matching.review.doubts import Doubt, find_doubts
from hab_matching.spreadsheets import Cell, write_sheet
from hab_matching.suite import TrialMatching
from hab_matching.task_files import open_inputs, read_topic
from hab_matching.trials import parse_trial

_TO_FILL = ("Grade", "Reviewer", "Reason")
_HEADER = (
    *("Topic", "Trial", "Status", "Note", "Study", "Criteria", *_TO_FILL),
    *("Agents on the criteria", "Label now", "Verdicts at stake", "Why", "Task"),
)
_ROWS_PRINTED = 10
#: Harnesses that know the gold or ignore the records, so say nothing about a label.
_CONTROLS = ("oracle", "random", "nop")


def write_review(
    runs: Sequence[hab.Run], where: Where, out: Path, audits: Sequence[Path], corrections: Sequence[Path], limit: int
) -> None:
    if out.exists():
        raise hab.HabError(f"{out} exists, and may hold a reviewer's work.", "Give another --out.")
    entries = [entry for entry in read(runs, where) if _is_evidence(entry.attempt)]
    if not entries:
        raise hab.HabError(
            "These runs have no finished attempt at trial matching that says anything about a label.",
            f"Give the run of an agent other than {', '.join(_CONTROLS)}.",
        )
    doubts = _undecided(find_doubts(entries, read_votes(audits)), corrections)
    if not doubts:
        click.echo("No label is in doubt, so no spreadsheet was written.")
        return
    chosen = doubts[:limit]
    write_sheet(out, _HEADER, map(_row, chosen), {"Grade": [grade_name(grade) for grade in (2, 1, 0)]})
    print_table(
        ("topic", "trial", "label now", "verdicts", "why"),
        (
            (read_topic(doubt.task), doubt.trial, grade_name(doubt.grade), doubt.n_verdicts, one_line(doubt.reasons[0]))
            for doubt in chosen[:_ROWS_PRINTED]
        ),
    )
    more = f" A higher --limit adds {len(doubts) - limit:,} more." if len(doubts) > limit else ""
    click.echo(printable(f"Wrote {count(len(chosen), 'label')} to {out}, which quotes the patients' notes.{more}"))
    files = [word for path in (*corrections, out) for word in ("--corrections", str(path))]
    say(f"Fill in {', '.join(_TO_FILL)}. Then: hab rescore {shlex.join([*(str(run.path) for run in runs), *files])}")


def _is_evidence(attempt: hab.Attempt) -> bool:
    is_ours = attempt.suite == TrialMatching.name and attempt.status == "scored"
    return is_ours and not attempt.lineage and attempt.harness not in _CONTROLS


def _undecided(doubts: Sequence[Doubt], files: Sequence[Path]) -> list[Doubt]:
    """A label on which reviewers disagree is still undecided."""
    decided = {
        (task, trial)
        for task, decisions in by_tasks(read_decisions(files), {d.task.id: read_topic(d.task) for d in doubts}).items()
        for trial, votes in split(decisions, lambda decision: decision.trial).items()
        if is_agreed(votes)
    }
    return [doubt for doubt in doubts if (doubt.task.id, doubt.trial) not in decided]


def _nested(text: str) -> str:
    """Replaces indentation with a dot per level, since `write_sheet` formats text with wide gaps as a table."""
    lines = [(len(line) - len(line.lstrip()), " ".join(line.split())) for line in text.split("\n")]
    levels = {indent: level for level, indent in enumerate(sorted({indent for indent, _ in lines}))}
    return "\n".join("· " * levels[indent] + words for indent, words in lines)


def _row(doubt: Doubt) -> list[Cell]:
    with open_inputs(doubt.task.path) as inputs:
        note, trial = inputs.note, parse_trial(inputs.record(doubt.trial))
    criteria = [
        *(f"{name}: {limit}" for name, limit in trial.limits.items() if limit),
        trial.population,
        _nested(trial.whole_criteria),
    ]
    return [
        read_topic(doubt.task),
        doubt.trial,
        trial.status,
        note.rstrip(),
        "\n\n".join(filter(None, (trial.title, ", ".join(trial.conditions), trial.summary))),
        "\n".join(filter(None, criteria)),
        *(None for _ in _TO_FILL),
        "\n\n".join(
            f"{agent}: {tally(verdicts)}\n{describe_verdicts(verdicts, note)}"
            for agent, verdicts in doubt.verdicts.items()
        ),
        grade_name(doubt.grade),
        doubt.n_verdicts,
        "\n".join(doubt.reasons),
        doubt.task.id,
    ]
