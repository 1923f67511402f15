"""Reviewers' decisions: reading them, settling which labels they change, and applying them to tasks and index rows."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from attrs import frozen

import hab
from hab.files.text import place
from hab.record.query import split
from hab.terminal import count, listed, one_line, say
from hab_matching import recipe
from hab_matching.catalog import Catalog
from hab_matching.corrections import Correction, corrected, grade_name, new_grades
from hab_matching.ids import TRIAL_ID, topic_key, without_decimals
from hab_matching.index import IndexRow
from hab_matching.pools import JudgedSource
from hab_matching.sources.qrels import read_qrels
from hab_matching.spreadsheets import read_sheet
from hab_matching.task_files import read_gold, read_grades, read_pool, read_topic

#: Each trial of a pool, with its grade if it has one.
type Labels = Mapping[str, int | None]

_REQUIRED = {
    "Topic": ("topic", "topicid", "patientid"),
    "Trial": ("trial", "trialid", "nctid", "nctnumber", "nct"),
    "Grade": ("grade", "newgrade"),
}
_OPTIONAL = {"Reviewer": ("reviewer", "reviewedby"), "Reason": ("reason", "comment"), "Task": ("task", "taskid")}
_PRIVATE = ("gold.txt", "pool_ncts.txt", "grades.txt", "cutoff.txt", "verify.py", "verify_judged.py")


@frozen(kw_only=True)
class Decision:
    """The grade that one reviewer gave one trial for one patient. `task` distinguishes topics that share an id."""

    where: str
    topic: str
    trial: str
    grade: int
    reviewer: str
    reason: str = ""
    task: str = ""


def read_labels(task: hab.Task) -> Labels:
    return {**dict.fromkeys(read_pool(task)), **read_grades(task)}


def read_decisions(paths: Sequence[Path]) -> list[Decision]:
    """The rows that have a grade. A file with no grade is refused, as it was most likely not saved."""
    decisions: list[Decision] = []
    for path in dict.fromkeys(paths):
        found = list(_from_qrels(path) if path.name.lower().startswith("qrels") else _from_sheet(path))
        if not found:
            raise hab.HabError(f"No row of {path} has a grade.", "Fill in the column Grade, and save the file.")
        decisions += found
    return decisions


def settle(
    decisions: Sequence[Decision], topics: Mapping[str, str], labels_of: Callable[[str], Labels]
) -> dict[str, list[Correction]]:
    """The changed labels of each task that a decision is about. `topics` has each task's topic.

    Prints every change, every conflict and the decisions that cannot be used.
    """
    by_task = by_tasks(decisions, topics)
    unused = by_task.pop(None, [])
    corrections: dict[str, list[Correction]] = {}
    n_confirmed = n_conflicts = 0
    for task, task_decisions in by_task.items():
        assert task
        labels, corrections[task] = labels_of(task), []
        for trial, votes in split(task_decisions, lambda decision: decision.trial).items():
            if trial not in labels:
                unused += votes
            elif not is_agreed(votes):
                n_conflicts += 1
                say(f"Conflict in {task}: {trial} stays {grade_name(labels[trial])}, as its reviewers disagree.")
                for vote in votes:
                    say(one_line(f"  {vote.reviewer}: {grade_name(vote.grade)} ({vote.where}). {vote.reason}").rstrip())
            elif votes[0].grade == labels[trial]:
                n_confirmed += 1
            else:
                corrections[task].append(change := _correction(votes, labels[trial]))
                say(one_line(f"{task}: {change}"))
    if unused:
        examples = listed([f"{vote.trial} for topic {vote.topic} ({vote.where})" for vote in unused])
        say(f"Warning: left out, as no task here has that topic and trial: {count(len(unused), 'row')}: {examples}.")
    n_changed = sum(map(len, corrections.values()))
    say(f"{count(n_changed, 'label')} changed, {n_confirmed} confirmed, {n_conflicts} in conflict.")
    return corrections


def is_agreed(votes: Sequence[Decision]) -> bool:
    return len({vote.grade for vote in votes}) == 1


def by_tasks(decisions: Sequence[Decision], topics: Mapping[str, str]) -> dict[str | None, list[Decision]]:
    """The decisions on each task. Decisions that match no task are under None."""
    tasks_of = split(topics, lambda task: topic_key(topics[task]))
    spelled = {task.casefold(): task for task in topics}

    def task_of(decision: Decision) -> str | None:
        tasks = tasks_of.get(topic_key(decision.topic), [])
        if decision.task:
            named = spelled.get(decision.task.casefold())
            # Trust Task if the topic is unknown: a spreadsheet may have turned the id into a date.
            if named and tasks and named not in tasks:
                raise hab.HabError(
                    f"{decision.where}: {named} is not the task of topic {decision.topic}.",
                    "Fix or clear the Task cell.",
                )
            return named
        if len(tasks) > 1:
            raise hab.HabError(
                f"{decision.where}: {listed(tasks)} all have the topic {decision.topic}.",
                "Say which is meant, in a column headed Task.",
            )
        return tasks[0] if tasks else None

    return split(decisions, task_of)


def _correction(votes: Sequence[Decision], was: int | None) -> Correction:
    return Correction(
        trial=votes[0].trial,
        grade=votes[0].grade,
        was=was,
        reviewer="; ".join(dict.fromkeys(vote.reviewer for vote in votes)),
        reason="; ".join(dict.fromkeys(vote.reason for vote in votes if vote.reason)),
    )


def _from_sheet(path: Path) -> Iterator[Decision]:
    ungraded, unsigned = [], []
    for where, row in read_sheet(path, _REQUIRED, _OPTIONAL):
        if not row["Grade"]:
            ungraded += [where] if row["Reason"] else []
            continue
        if not TRIAL_ID.fullmatch(row["Trial"]):
            raise hab.HabError(f"{where}: {row['Trial'][:80]!r} is not a trial's id.", "Use NCT and 8 digits.")
        if not row["Topic"] and not row["Task"]:
            raise hab.HabError(f"{where}: the topic is missing.", "Give it in every row.")
        unsigned += [] if row["Reviewer"] else [where]
        yield Decision(
            where=where,
            topic=without_decimals(row["Topic"]),
            trial=row["Trial"].upper(),
            grade=_grade(row["Grade"], where),
            reviewer=row["Reviewer"] or path.name,
            reason=row["Reason"],
            task=row["Task"],
        )
    if ungraded:
        say(f"Warning: left out, with a reason but no grade: {count(len(ungraded), 'row')} ({listed(ungraded)}).")
    if unsigned:
        say(f"Warning: the file's name stands for the reviewer in {count(len(unsigned), 'row')} ({listed(unsigned)}).")


def _grade(cell: str, where: str) -> int:
    written = " ".join(re.split(r"[\s_]+|(?<=\w)-", without_decimals(cell))).rstrip(".").casefold()
    for grade in recipe.GRADE_NAMES:
        if written in (str(grade), grade_name(grade).casefold()):
            return grade
    raise hab.HabError(f"{where}: {cell[:80]!r} is not a grade.", "Use Eligible (2), Excluded (1) or Not relevant (0).")


def _from_qrels(path: Path) -> Iterator[Decision]:
    for judgment in read_qrels(path):
        yield Decision(
            where=place(path, judgment.line),
            topic=judgment.topic,
            trial=judgment.trial,
            grade=judgment.grade,
            reviewer=path.name,
        )


def relabel(tasks: Sequence[hab.Task], files: Sequence[Path]) -> Iterator[hab.Case]:
    """A corrected case for each task that the files are about."""
    by_id = {task.id: task for task in tasks}
    topics = {task.id: read_topic(task) for task in tasks}
    for name, corrections in settle(read_decisions(files), topics, lambda name: read_labels(by_id[name])).items():
        yield corrected(_as_case(by_id[name]), corrections)


def correct_rows(rows: Sequence[IndexRow], catalog: Catalog, files: Sequence[Path]) -> list[IndexRow]:
    """The rows, with the files' corrections appended to their existing corrections."""
    by_id, decisions = {row.task_id: row for row in rows}, read_decisions(files)
    topics = {row.task_id: row.topic for row in rows}
    decided = by_tasks(decisions, topics)

    def labels_of(name: str) -> Labels:
        row, judged = by_id[name], catalog.source(by_id[name])
        grades = {**judged.grades.get(row.topic, {}), **new_grades(row.corrections)}
        trials = set(judged.trials(row))
        if judged.source.task_metadata().get("pool_source") == "retrieval":
            eligible = {decision.trial for decision in decided[name] if decision.grade == recipe.ELIGIBLE}
            trials |= judged.with_records(eligible.difference(trials, row.dropped))
        return {trial: grades.get(trial) for trial in trials}

    corrections = settle(decisions, topics, labels_of)
    if not corrections:
        raise hab.HabError("No correction is about a topic that has a task here.", "Check --source and --index.")
    return [
        _with_corrections(row, corrections[row.task_id], catalog.source(row)) if row.task_id in corrections else row
        for row in rows
    ]


def _with_corrections(row: IndexRow, corrections: Sequence[Correction], judged: JudgedSource) -> IndexRow:
    """Also adds to the pool any eligible trial that retrieval missed."""
    pool = {*judged.trials(row), *new_grades(corrections)}
    if len(pool) > row.n_pool:
        row = attrs.evolve(row, n_pool=len(pool), pool_sha256=recipe.digest(pool))
    return attrs.evolve(row, corrections=(*row.corrections, *corrections))


def _as_case(task: hab.Task) -> hab.Case:
    private = {path.name: path.read_bytes() for path in (task.path / "tests").iterdir() if path.name in _PRIVATE}
    verifier = "verify_judged.py" if "verify_judged.py" in private else "verify.py"
    gold = read_gold(task)
    return hab.Case(
        id=task.id,
        suite=task.suite,
        instruction=task.instruction,
        answer_path=str(task.answer_path),
        inputs=task.inputs(),
        private=private,
        solution=recipe.lines(gold),
        verifier=verifier if gold else None,
        metadata=task.metadata,
    )
