"""What `hab verify` says: how much it confirmed, what does not agree, and what it cannot check."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs
from attrs import frozen

import hab
from hab.record.query import split
from hab.terminal import count
from hab_analysis.publish import card
from hab_analysis.publish.checking import Check, Place
from hab_analysis.report.render import Block, Notes, TextTable, Title
from hab_analysis.results import formatting, stats
from hab_analysis.results.by_task import mean_bounds

type Outcome = Literal["failed", "verified", "partly_verified", "unchecked"]

_MAX_SHOWN = 30
#: A longer name would leave the table no room for its figures.
_MAX_NAME_CHARS = 45
_NEVER_CHECKED = (
    "How an answer was obtained: which agent and model wrote it, and whether they saw the gold.",
    "Costs, tokens, times, endings and the causes of misses.",
    "Whether other runs were made and not published, or the plan was edited to match.",
)


@frozen(kw_only=True)
class Row:
    """One variant's planned attempts, by what became of them."""

    variant: str
    n_tasks: int
    n_planned: int
    n_checked: int
    n_unchecked: int
    n_no_verdict: int
    #: Not run, or missing.
    n_absent: int
    #: The mean reward over tasks, of the checked answers. It is the pass rate if every reward is a verdict.
    checked_mean: float | None
    #: The same if every other planned attempt had got 0, and had got 1. None if rewards have another range.
    bounds: stats.Interval | None


def rows(check: Check) -> list[Row]:
    return [_row(str(variant), own, check) for variant, own in split(check.places, lambda place: place.variant).items()]


def _row(variant: str, places: Sequence[Place], check: Check) -> Row:
    def score(place: Place) -> hab.Score | None:
        return next((check.scores.get(attempt.attempt_id) for attempt in place.scored), None)

    means, bounds, is_share = [], [], True
    for own in (by_task := split(places, lambda place: place.task)).values():
        scores = [each for each in map(score, own) if each]
        values = [v for each in scores if (v := each.reward if each.passed is None else each.passed) is not None]
        means += [stats.mean(values)] if values else []
        is_share &= all(0 <= value <= 1 for value in values)
        if n := len(values) + (n_open := len(own) - len(scores)):
            bounds.append((sum(values) / n, (sum(values) + n_open) / n))
    fates = Counter(
        "checked" if score(place) else "unchecked" if place.scored else "no verdict" if place.attempts else "absent"
        for place in places
    )
    return Row(
        variant=variant,
        n_tasks=len(by_task),
        n_planned=len(places),
        n_checked=fates["checked"],
        n_unchecked=fates["unchecked"],
        n_no_verdict=fates["no verdict"],
        n_absent=fates["absent"],
        checked_mean=stats.mean(means) if means else None,
        bounds=mean_bounds(bounds) if is_share and check.scores else None,
    )


def outcome(check: Check) -> Outcome:
    if check.problems:
        return "failed"
    if not check.scores:
        return "unchecked"
    is_whole = len(check.scores) == len(check.places) and not check.header.has_untried
    return "verified" if is_whole else "partly_verified"


def notes(check: Check) -> list[str]:
    found = card.cautions(check.header, check.attempts)
    if n := len(check.rehashed):
        found.append(f"The same data and answer key, with another name, metadata or scripts: {count(n, 'task')}.")
    if any(problem.kind == "task" for problem in check.problems):
        found.append(
            "Tasks also differ if your --source or --index is not the run's, or if an earlier release built them in "
            "another way. For that, whoever has the run can `hab rescore --source` it, and export it again."
        )
    return found


def cannot_check(check: Check) -> list[str]:
    found = [f"The verdicts of {count(n, 'attempt')}, as {reason}." for reason, n in check.unchecked.items()]
    lines = [attempt for place in check.places for attempt in place.attempts if attempt.status != "scored"]
    if kinds := Counter(attempt.error.kind if attempt.error else attempt.status for attempt in lines):
        n_retried = sum(len(place.attempts) - 1 for place in check.places if place.scored)
        listed = ", ".join(f"{n:,} {kind}" for kind, n in sorted(kinds.items()))
        found.append(
            f"Whether {count(len(lines), 'error')} ({listed}; {n_retried or 'none'} replaced by a retry) really "
            "happened. A fail can be passed off as an error."
        )
    if check.has_unexplained_gap:
        found.append("Whether a task was removed or added: no stated choice gives these tasks from this source.")
    return [*found, *_NEVER_CHECKED]


def sentence(check: Check) -> str:
    n_checked, n_planned = len(check.scores), len(check.places)
    n_tasks, n_source_tasks = len(check.covered), len(check.source_tasks)
    match outcome(check):
        case "failed":
            return f"Failed: {count(len(check.problems), 'problem')}."
        case "unchecked":
            return "No verdict could be checked. The tasks, the plan and the figures agree."
        case "verified" if n_tasks < n_source_tasks:
            part = f"{n_tasks:,} of the source's {count(n_source_tasks, 'task')}"
            return f"Verified: {count(n_checked, 'answer')} scored again, on {part}."
        case "verified":
            return f"Verified: {count(n_checked, 'answer')} scored again, with the stated verdicts and figures."
    return (
        f"Partly verified: {n_checked:,} of {count(n_planned, 'planned attempt')} scored again, with the stated "
        "verdicts and figures. The bounds allow for the rest."
    )


def to_json(check: Check) -> hab.Json:
    return {
        "outcome": outcome(check),
        "summary": sentence(check),
        "suite": check.header.suite,
        "n_tasks": len(check.covered),
        "n_source_tasks": len(check.source_tasks),
        "variants": [attrs.asdict(row) for row in rows(check)],
        "problems": [attrs.asdict(problem) for problem in check.problems],
        "notes": notes(check),
        "cannot_check": cannot_check(check),
    }


def blocks(check: Check) -> Iterator[Block]:
    yield Title(check.header.suite)
    yield (
        f"The folder covers {len(check.covered):,} of the source's {count(len(check.source_tasks), 'task')}. "
        f"Planned: {'; '.join(card.plan_lines(check.header))}."
    )
    yield from _table(rows(check), is_rate=all(s.passed is not None or s.reward is None for s in check.scores.values()))
    if found := notes(check):
        yield Notes(found)
    yield Title("Cannot be checked")
    yield Notes(cannot_check(check))
    if check.problems:
        lines = [f"{problem.about}: {problem.detail}" for problem in check.problems]
        more = [f"And {len(lines) - _MAX_SHOWN:,} more, which --json lists."] * (len(lines) > _MAX_SHOWN)
        yield Title("Problems")
        yield Notes([*lines[:_MAX_SHOWN], *more])
    yield sentence(check)


def _table(found: Sequence[Row], *, is_rate: bool) -> Iterator[Block]:
    format = formatting.percent if is_rate else formatting.decimal
    counts = {"tasks": "n_tasks", "planned": "n_planned", "checked": "n_checked"}
    rest = {"unchecked": "n_unchecked", "no verdict": "n_no_verdict", "absent": "n_absent"}
    rest = {title: name for title, name in rest.items() if any(getattr(row, name) for row in found)}
    cells = {title: [formatting.whole(getattr(row, name)) for row in found] for title, name in (counts | rest).items()}
    if any(row.checked_mean is not None for row in found):
        cells["pass rate" if is_rate else "mean reward"] = [format(row.checked_mean) for row in found]
        if rest:
            cells["bounds"] = [formatting.interval(row.bounds, format) for row in found]
    names = [row.variant for row in found]
    if max(map(len, names)) > _MAX_NAME_CHARS:
        yield Notes([f"Agent {number}: {name}" for number, name in enumerate(names, 1)])
        names = [str(number) for number in range(1, len(names) + 1)]
    yield TextTable({"agent": names}, cells)
