"""`hab verify`: checking a folder of results against its own plan, and against the user's copy of the source."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs
from attrs import define, field, frozen

import hab
from hab.choice import Choice
from hab.files import read_text
from hab.record.query import read, split
from hab.record.splits import subject_of
from hab.terminal import progress
from hab_analysis.publish import rebuilding
from hab_analysis.publish.allowed import CODE, is_kept_fact, is_number, is_word, splits_of, task_keys, verdict_labels
from hab_analysis.publish.figures import differences, figures, figures_table
from hab_analysis.publish.folder import CARD, RESTORE, Header, RunPlan, read_answers, read_header
from hab_analysis.publish.rebuilding import Named, Rebuilt
from hab_engine.grading import grade

type Kind = Literal["verdict", "figure", "missing", "duplicate", "extra", "task", "answer"]


@frozen
class Problem:
    """Something that does not agree. `about` names the attempt, task or variant."""

    kind: Kind
    about: str
    detail: str


@frozen
class Place:
    """A planned attempt, and the lines that the folder has for it."""

    plan: RunPlan
    variant: hab.Variant
    task: str
    repeat: int
    is_not_run: bool
    attempts: list[hab.Attempt] = field(factory=list)

    def __str__(self) -> str:
        return f"{self.task}, {self.variant}, repeat {self.repeat}"

    @property
    def scored(self) -> list[hab.Attempt]:
        return [attempt for attempt in self.attempts if attempt.status == "scored"]


@define(kw_only=True)
class Check:
    """All that was found."""

    header: Header
    attempts: Sequence[hab.Attempt]
    places: Sequence[Place]
    problems: list[Problem]
    #: The new score of each answer that could be scored again, by its attempt's id.
    scores: dict[str, hab.Score] = field(factory=dict)
    #: How many verdicts could not be checked, by the reason.
    unchecked: Counter[str] = field(factory=Counter)
    #: The source's tasks, those that the folder has, and those that it has with the same contents and another hash.
    source_tasks: set[str] = field(factory=set)
    covered: set[str] = field(factory=set)
    rehashed: set[str] = field(factory=set)
    #: A plan lacks tasks of the source, and no choice that could be applied accounts for that.
    has_unexplained_gap: bool = False


def check(folder: Path, given: hab.Selection) -> Check:
    run = hab.Run(folder)
    header = read_header(run)
    run.file("attempts.jsonl")  # It must not be a link to another place.
    choices = rebuilding.choices(header, given, folder)
    attempts, answers = list(run.attempts()), split(read_answers(run), lambda pair: pair[0])
    places, problems = _places(header, attempts)
    problems += _odd_answers(attempts, answers)
    problems += _changed_figures(run, header, has_duplicates=any(each.kind == "duplicate" for each in problems))
    result = Check(header=header, attempts=attempts, places=places, problems=problems)
    texts = {attempt_id: pairs[0][1] for attempt_id, pairs in answers.items()}
    with progress("Verifying", len(places)) as advance:
        for choice, plans in choices:
            own = (place for place in places if any(place.plan is plan for plan in plans))
            by_task: dict[Named, list[Place]] = split(own, lambda place: (place.task, place.plan.tasks[place.task]))
            listings, found = choice.listings(), dict[Named, Rebuilt]()
            result.source_tasks.update(ids := [listing.id for listing in listings])
            by_content = any(None in plan.origin.sources or not plan.origin.is_known for plan in plans)
            for rebuilt in rebuilding.rebuild(choice, ids, list(by_task), by_content=by_content):
                _check_task(result, rebuilt, own_places := by_task.pop(rebuilt.named), texts)
                found[rebuilt.named] = rebuilt
                advance(len(own_places))
            problems += (Problem("task", name, "The source has no such task, or it differs.") for name, _ in by_task)
            for plan in () if by_task else plans:
                _check_choice(result, choice, listings, plan, [found[named] for named in plan.tasks.items()])
    if not result.covered:
        raise rebuilding.none_found(header, len(result.source_tasks), folder)
    return result


def _check_choice(
    result: Check, choice: Choice, listings: Sequence[hab.Listing], plan: RunPlan, tasks: Sequence[Rebuilt]
) -> None:
    """Find the tasks that were taken out of the plan, or put into it against the stated choice."""
    applied = rebuilding.chosen_tasks(choice, listings, result.header, plan)
    chosen, is_exact = applied or (set(), False)
    own, outside = {each.task.id for each in tasks}, [each for each in tasks if each.task.id not in chosen]
    # A source's name can decide its tasks' names and splits.
    if not applied or any(each.is_renamed for each in outside):
        result.has_unexplained_gap = True
        return
    result.problems += (Problem("extra", each.named[0], "The stated choice does not take it.") for each in outside)
    if is_exact:
        detail = "The stated choice takes this task of the source, and the plan lacks it."
        result.problems += (Problem("missing", task_id, detail) for task_id in sorted(chosen - own))
    elif chosen - own:
        result.has_unexplained_gap = True


def _about(attempt: hab.Attempt) -> str:
    return f"attempt {attempt.attempt_id[:8]} ({attempt.task_id}, {attempt.agent}, repeat {attempt.repeat})"


def _places(header: Header, attempts: Sequence[hab.Attempt]) -> tuple[list[Place], list[Problem]]:
    """Every planned attempt with its lines, and the lines that are missing, doubled or not planned."""
    places, problems = [], []
    by_key: dict[tuple[str | None, hab.Variant, str, int], Place] = {}
    for plan in header.plans:
        not_run = set(plan.not_run)
        for slot in plan.slots():
            places.append(place := Place(plan, plan.variants[slot.variant], slot.task, slot.repeat, slot in not_run))
            by_key |= {(run_id, place.variant, slot.task, slot.repeat): place for run_id in plan.run_ids}
    seen: set[str] = set()
    for attempt in attempts:
        ids = {attempt.attempt_id, attempt.rescored_from or attempt.attempt_id}
        found = by_key.get((attempt.run_id, attempt.agent, attempt.task_id, attempt.repeat))
        if ids & seen:
            problems.append(Problem("duplicate", _about(attempt), "It is in the folder twice."))
        elif found is None or found.is_not_run or attempt.lineage or attempt.suite != header.suite:
            problems.append(Problem("extra", _about(attempt), "The plan has no place for it."))
        elif attempt.status == "scored" and found.scored:
            problems.append(Problem("duplicate", _about(attempt), "Another attempt has a verdict in its place."))
        else:
            found.attempts.append(attempt)
            if attempt.task_sha256 != found.plan.tasks[found.task].sha256:
                problems.append(Problem("task", _about(attempt), "Its task's hash is not the planned one."))
            if (attempt.status == "scored") == bool(attempt.error) or (attempt.error and _has_result(attempt)):
                problems.append(Problem("verdict", _about(attempt), "Its status, error and verdict disagree."))
        seen |= ids
    # Whoever deletes a fail can also list it as not run. Only a quota ends a run before its slots are filled.
    for place in places:
        if not place.attempts and not (place.is_not_run and place.plan.sampling != "fixed"):
            detail = f"It was planned, and {'not run' if place.is_not_run else 'has no line'}."
            problems.append(Problem("missing", str(place), detail))
    return places, problems


def _has_result(attempt: hab.Attempt) -> bool:
    return attempt.passed is not None or attempt.reward is not None


def _odd_answers(attempts: Sequence[hab.Attempt], answers: Mapping[str, Sequence[object]]) -> Iterator[Problem]:
    by_id = {attempt.attempt_id: attempt for attempt in attempts}
    for attempt_id, found in answers.items():
        if (attempt := by_id.get(attempt_id)) is None:
            yield Problem("missing", f"attempt {attempt_id[:8]}", "It has an answer, and no line.")
        elif attempt.status != "scored":
            yield Problem("verdict", _about(attempt), "It has no verdict, but only scored answers are published.")
        elif len(found) > 1:
            yield Problem("duplicate", _about(attempt), "It has two answers.")


def _changed_figures(run: hab.Run, header: Header, *, has_duplicates: bool) -> list[Problem]:
    """The stated figures that do not follow from the lines."""
    if has_duplicates:
        return []
    try:
        # With no folder behind them, no suite can be led to read a file that a line names.
        found = figures([attrs.evolve(entry, run=hab.Run(run.path / CARD)) for entry in read([run])])
        rows, stated = figures_table(found).splitlines(), split(header.figures, lambda row: row["variant"])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise hab.HabError(f"The figures of {run.path} cannot be computed ({error!r}).", RESTORE) from error
    problems = []
    for row in found:
        if len(own := stated.pop(row["variant"], [])) != 1:
            problems.append(Problem("figure", row["variant"], f"It has {len(own)} rows of figures."))
        elif changed := list(differences(own[0], {key: value for key, value in row.items() if key in own[0]})):
            problems.append(Problem("figure", row["variant"], _detail(changed, "the attempts give")))
    problems += (Problem("figure", str(name), "It has figures, and no attempt.") for name in stated)
    if (run.path / CARD).exists() and not problems:
        # An editor may have padded the table, and the publisher may have added text.
        lines = {"".join(line.split()) for line in read_text(run.file(CARD)).splitlines()}
        absent = (row for row in (rows[0], *rows[2:]) if "".join(row.split()) not in lines)
        problems += (Problem("figure", CARD, f"Its table should have the row {row}") for row in absent)
    return problems


def _detail(changed: Sequence[tuple[str, object, object]], source: str) -> str:
    (key, stated, found), *others = changed
    more = f" Also: {', '.join(key for key, _, _ in others[:5])}{', ...' * (len(others) > 5)}." if others else ""
    return f"{key} is {json.dumps(stated)[:80]}, and {source} {json.dumps(found)[:80]}.{more}"


def _check_task(result: Check, rebuilt: Rebuilt, places: Sequence[Place], answers: Mapping[str, str]) -> None:
    task, suite = rebuilt.task, hab.registry().suite(result.header.suite)
    result.covered.add(task.id)
    result.rehashed.update([task.id] * (not rebuilt.has_same_hash and not rebuilt.difference))
    if rebuilt.difference:
        result.problems.append(Problem("task", rebuilt.named[0], rebuilt.difference))
        return
    reason = _why_unchecked(suite, task)
    for attempt in (attempt for place in places for attempt in place.attempts):
        if changed := _changed_facts(suite, rebuilt, attempt, result.header.where.test_fraction):
            result.problems.append(Problem("task", _about(attempt), _detail(changed, "the source's task has")))
        if attempt.status != "scored":
            continue
        text = answers.get(attempt.attempt_id)
        if reason:
            result.unchecked[reason] += 1
        elif (text is None) != (attempt.answer_sha256 is None):
            detail = (
                "Its answer was removed." if text is None else "It has an answer, and its line says that it left none."
            )
            result.problems.append(Problem("answer", _about(attempt), detail))
        else:
            _check_answer(result, suite, task, attempt, text)


def _check_answer(result: Check, suite: hab.Suite, task: hab.Task, attempt: hab.Attempt, text: str | None) -> None:
    try:
        answer = None if text is None else suite.restore_answer(task, text)
        submission = hab.Submission(answer=answer, stop_reason=attempt.stop_reason)
        result.scores[attempt.attempt_id] = score = asyncio.run(grade(task, submission, None))
    except Exception as error:  # The original had a score, so this is not the same answer.
        result.problems.append(Problem("answer", _about(attempt), f"Its answer cannot be scored ({error!r:.200})."))
        return
    if changed := _changed_score(suite, task, attempt, submission, score):
        result.problems.append(Problem("verdict", _about(attempt), _detail(changed, "its answer gets")))


def _why_unchecked(suite: hab.Suite, task: hab.Task) -> str:
    """The suite decides this, and not the folder, so withholding an answer cannot spare it the check."""
    if suite.default_judge(task):
        return "a judge gave the verdict"
    if task.in_place:
        return "the task's own verifier gave the verdict, in its sandbox"
    return "the suite withholds its answers" if suite.public_answer(task, b"") is None else ""


def _changed_facts(
    suite: hab.Suite, rebuilt: Rebuilt, attempt: hab.Attempt, test_fraction: float
) -> list[tuple[str, object, object]]:
    """The facts by which reports break down and mark results. Codes, and a renamed source's texts, are not compared."""
    task, stated = rebuilt.task, attempt.metadata
    keys = task_keys(suite, task)
    if rebuilt.is_renamed or attempt.task_id.startswith(CODE):
        keys = [key for key in keys if is_kept_fact(suite, key, task.metadata[key])]
    sides = [{key: each.get(key) for key in keys} for each in (stated, task.metadata)]
    for side, each in () if rebuilt.is_renamed else zip(sides, (stated, task.metadata), strict=True):
        side |= splits_of(subject_of(task.id, each), test_fraction)
    return list(differences(sides[0], sides[1]))


def _changed_score(
    suite: hab.Suite, task: hab.Task, attempt: hab.Attempt, submission: hab.Submission, score: hab.Score
) -> list[tuple[str, object, object]]:
    labels = {**(suite.measures(task, submission) if score.reward is not None else {}), **score.labels}
    metrics = {key: value for key, value in score.metrics.items() if is_number(value)}
    stated = {key: value for key, value in attempt.metrics.items() if not key.startswith(CODE)}
    if len(stated) < len(attempt.metrics):
        metrics = {key: value for key, value in metrics.items() if is_word(key)}
    return [
        *differences(
            {"passed": attempt.passed, "reward": attempt.reward}, {"passed": score.passed, "reward": score.reward}
        ),
        *differences(stated, metrics, "metrics."),
        *differences(verdict_labels(suite, task, attempt.metadata), verdict_labels(suite, task, labels)),
    ]
