"""Why each gold trial is missing from the top of an answer, and what its false positives are."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import hab
from hab.record.query import split
from hab_matching import recipe
from hab_matching.criteria.verdicts import CriterionVerdict, read_verdicts
from hab_matching.explain.reading import Reading, find_readings
from hab_matching.task import verify
from hab_matching.task_files import (
    counted_trials,
    open_inputs,
    read_gold,
    read_grades,
    read_pool,
    read_ranking,
)
from hab_matching.trials import Trial, parse_trial

_FALSE_POSITIVE_GRADES = {0: "judged not relevant to the patient", 1: "judged relevant, but the patient is excluded"}


def explain(task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
    """A finding for each miss, with the first cause in `miss` that applies, and for each false positive."""
    gold, pool, grades = read_gold(task), set(read_pool(task)), read_grades(task)
    ranking = read_ranking(task, submission.answer)
    ranks = {trial: rank for rank, trial in enumerate(ranking, 1)}
    top = counted_trials(task, ranking)
    missed = [trial for trial in gold if trial not in top]
    # A pick that nobody has judged, or that is judged eligible, is not known to be wrong.
    extras = [trial for trial in ranking if trial not in gold and grades.get(trial) in _FALSE_POSITIVE_GRADES]
    if not missed and not extras:
        return []
    with open_inputs(task.path) as inputs:
        note = inputs.note
        trials = {trial: parse_trial(inputs.record(trial)) for trial in {*gold, *top}.difference(set(gold) & set(top))}
        readings = find_readings(task, inputs, {trial: trials[trial] for trial in missed}, gold, pool, trajectory)
    ruled_out = _ruled_out(submission, missed)
    unusable = {} if not missed else _unusable(task, submission, trajectory, missed, ranking)

    def miss(trial: str) -> hab.Finding:
        reading = readings.get(trial)
        against = ruled_out.get(trial, [])
        # Only the `criteria` harness relies on our split of the record, which may be wrong.
        sound = [
            verdict for verdict in against if trajectory.agent != "criteria" or _is_in_record(verdict, trials[trial])
        ]
        why = _why_ruled_out(sound, note) if sound else ""
        if trial in ranks:
            cause, detail = "ranked_too_low", f"It is at rank {ranks[trial]} of {len(ranks)}. {why}".strip()
        elif why:
            cause, detail = "ruled_out", why
        elif against:
            cause, detail = "criteria_misread", _why_misread(against[0], trials[trial])
        elif trial in unusable:
            cause, detail = "no_submission", unusable[trial]
        else:
            cause, detail = _cause_from_reading(reading, trials[trial], trajectory)
        return hab.Finding(
            item=trial,
            cause=cause,
            step=reading.step if reading and cause != "criteria_misread" else None,
            detail=detail,
            evidence=reading.evidence if reading else "",
            context=_context(note, trials[trial]),
        )

    def extra(trial: str) -> hab.Finding:
        return hab.Finding(
            item=trial,
            kind="extra",
            cause=recipe.GRADE_NAMES[grades[trial]],
            detail=f"It is at rank {ranks[trial]}, and was {_FALSE_POSITIVE_GRADES[grades[trial]]}.",
            context=_context(note, trials[trial]) if trial in trials else {},
        )

    return [*map(miss, missed), *map(extra, extras)]


def _context(note: str, trial: Trial) -> Mapping[str, str]:
    return {"Patient": note, "Title": trial.title, "Criteria": trial.criteria}


def _ruled_out(submission: hab.Submission, trials: Sequence[str]) -> dict[str, list[CriterionVerdict]]:
    """The verdicts that the agent recorded against each of these trials."""
    verdicts = read_verdicts(submission.answer or b"") if trials else ()
    return split(
        (verdict for verdict in verdicts if verdict.rules_out and verdict.trial in trials),
        lambda verdict: verdict.trial,
    )


def _why_ruled_out(verdicts: Sequence[CriterionVerdict], note: str) -> str:
    first = verdicts[0]
    quotes = first.quotes(note)
    evidence = f"citing {', '.join(quotes)}" if quotes else "citing nothing"
    more = f" It held {len(verdicts) - 1} more against the patient." if verdicts[1:] else ""
    verdict = first.verdict.replace("_", " ")
    if first.kind == "whole":
        return f'The agent judged the criteria, read whole, to be not met ("{first.criterion}"), {evidence}.{more}'
    return f'The agent judged the {first.kind} criterion "{first.criterion}" to be {verdict}, {evidence}.{more}'


def _is_in_record(verdict: CriterionVerdict, trial: Trial) -> bool:
    """Whether the record certainly has this criterion, of this kind. Older releases split records differently."""
    if verdict.kind == "whole" or verdict.criterion.startswith(tuple(f"{label}: " for label in trial.limits)):
        return True
    items = trial.inclusion if verdict.kind == "inclusion" else trial.exclusion
    given = verdict.criterion
    # Allow a different leading heading or number, but do not match a list by its last item.
    fits = (given.endswith(item) or (item.endswith(given) and "\n" not in item) for item in items)
    return not trial.split_doubt and any(fits)


def _why_misread(verdict: CriterionVerdict, trial: Trial) -> str:
    reading = f"may mean otherwise, as {trial.split_doubt}" if trial.split_doubt else "does not have it so"
    return (
        f'hab gave the model "{verdict.criterion}" as an {verdict.kind} criterion of its own, and the record '
        f"{reading}. The model is not to blame for that. Run the task again."
    )


def _cause_from_reading(reading: Reading | None, trial: Trial, trajectory: hab.Trajectory) -> tuple[str, str]:
    if reading is None and (trajectory.model is None or not trajectory.turns):
        return "never_opened", "No model took part, so none was shown the record."
    if reading is None:
        return "never_opened", "None of the record's own text reached the model."
    if reading.has_criteria:
        return "read_and_rejected", f"{reading.criteria_share:.0%} of its criteria reached the model."
    if not trial.criteria:
        return "skimmed", "Some of the record reached the model. It has no criteria."
    share = f"only {reading.criteria_share:.0%}" if reading.criteria_share >= 0.01 else "none"
    cut = " Its output was truncated there." if reading.cut else ""
    return "skimmed", f"Some of the record reached the model, but {share} of its criteria.{cut}"


def _unusable(
    task: hab.Task,
    submission: hab.Submission,
    trajectory: hab.Trajectory,
    missed: Sequence[str],
    ranking: Sequence[str],
) -> dict[str, str]:
    """The reason for each miss that was caused by a missing or malformed answer."""
    if not ranking:
        # An agent that recorded its verdicts, and found no trial, has answered.
        is_answer = not any(verify.answer_lines(submission.answer)) and any(read_verdicts(submission.answer or b""))
        if is_answer and submission.stop_reason in (None, hab.Ending.COMPLETED):
            return {}
        return dict.fromkeys(missed, _why_no_answer(task, submission, trajectory))
    multi_id_lines = [
        ids for ids in map(verify.TRIAL_ID.findall, verify.answer_lines(submission.answer)) if len(ids) > 1
    ]
    uncounted = {trial.upper() for ids in multi_id_lines for trial in ids[1:]}
    # A few lines with several ids are remarks, not a wrongly formatted list.
    if 2 * len(multi_id_lines) <= len(ranking):
        return {}
    reason = "Wrong format: the answer has several ids on a line, and only the first id of a line counts."
    return {trial: reason for trial in missed if trial in uncounted}


def _why_no_answer(task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> str:
    answer, stopped = submission.answer, submission.stop_reason
    if answer and len(answer) > verify.MAX_ANSWER_BYTES:
        return f"Wrong format: the answer is over {verify.MAX_ANSWER_BYTES >> 20} MiB."
    if verify.named_trials(answer):
        return "Wrong format: none of the answer's ids is in the pool."
    if answer and answer.strip() and not any(read_verdicts(answer)):
        return "Wrong format: no line of the answer has NCT and 8 digits outside a comment."
    if stopped == hab.Ending.REFUSAL:
        return "The model refused."
    if stopped in (hab.Ending.EXIT_STATUS, hab.Ending.KILLED, hab.Ending.EXCEPTION, hab.Ending.INVALID_OUTPUT):
        return f"Ended early: the agent stopped with {stopped} before it answered."
    if stopped and stopped != hab.Ending.COMPLETED:
        return f"Limit reached: the agent stopped at {stopped} before it answered."
    if answer is not None:
        return "The answer is empty."
    if stray := _stray_answer(task, trajectory):
        return f"Wrong path: the agent used {stray}, and {task.answer_path} is no file."
    if trajectory.turns and verify.TRIAL_ID.search(trajectory.turns[-1].reply.text):
        return f"Wrong path: the model gave its ids in its last message, and not in {task.answer_path}."
    return f"The agent left no regular file at {task.answer_path}."


def _stray_answer(task: hab.Task, trajectory: hab.Trajectory) -> str | None:
    """The last path in a tool call that has the answer's name or folder, but not both."""
    wanted = PurePosixPath(task.answer_path or "")
    calls = " ".join(json.dumps(dict(call.arguments)) for turn in trajectory.turns for call in turn.reply.tool_calls)
    paths = (PurePosixPath(word) for word in re.findall(r"[\w./-]+", calls) if "." in word)
    strays = [path for path in paths if path != wanted and (path.stem == wanted.stem or path.parent == wanted.parent)]
    return str(strays[-1]) if strays else None
