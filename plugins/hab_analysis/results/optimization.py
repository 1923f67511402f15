"""What the terminal and the viewer say of a run of `hab optimize`. It holds no prompt, and no task's name or text."""

from collections.abc import Iterable, Iterator

from attrs import evolve, frozen

from hab.conversation import Json
from hab.files import to_json
from hab.record.optimization import FILE, START, Optimization
from hab.record.query import Entry
from hab.terminal import count, dollars
from hab_analysis.results import formatting
from hab_analysis.results.comparison import Comparison, compare_pairs
from hab_analysis.results.pairing import pair_up

_HEADLINES = {"better": "Better", "no_better": "No better", "worse": "No better, but worse"}


@frozen(kw_only=True)
class Description:
    """`columns` is a table by title, with a row for each candidate."""

    title: str
    conclusion: str
    columns: dict[str, list[str]]
    notes: list[str]


def describe(found: Optimization) -> Description:
    rows = found.candidates
    return Description(
        title=f"The search for a better {found.target_name}",
        conclusion=_conclusion(found),
        columns={
            "prompt": [row.name + " (winner)" * (row.name == found.winner) for row in rows],
            "from": [row.parent or "-" for row in rows],
            "training score": [formatting.decimal(row.score) for row in rows],
            "outcome": [f"{row.status}: {row.reason}" if row.reason else row.status for row in rows],
        },
        notes=list(_notes(found)),
    )


def search_json(found: Optimization) -> Json:
    """The record without its prompts and tasks, for `hab report --json`."""
    stored = {key: value for key, value in to_json(found).items() if not key.endswith("_tasks")}
    candidates = [{key: value for key, value in each.items() if key != "text"} for each in stored["candidates"]]
    return {**stored, "candidates": candidates, "is_finished": found.is_finished, "is_better": found.is_better}


def final_sides(entries: Iterable[Entry], found: Optimization) -> list[list[Entry]]:
    """The start's and the winner's attempts on the test patients."""
    # Each side is one variant, even if its model's address changed between two sessions.
    tested = [evolve(e, agent=e.attempt.agent) for e in entries if e.attempt.task_id in found.test_tasks]
    return [[entry for entry in tested if entry.agent.name == name] for name in (START, found.winner)]


def final_comparisons(entries: Iterable[Entry], found: Optimization) -> list[Comparison]:
    start, winner = final_sides(entries, found)
    return compare_pairs(pair_up(start, winner), (START, str(found.winner)), "variant")


def _conclusion(found: Optimization) -> str:
    if found.winner is None:
        return "Unfinished: the search has not ended. `hab resume` continues it."
    if found.winner == START:
        return "No better: no prompt beat the start on the training patients, so the test patients were not used."
    if (test := found.test) is None:
        return f"Unfinished: {found.winner} won, and its test has not ended. `hab resume` ends it."
    level = formatting.percent if test.measure == "pass_rate" else formatting.decimal
    return (
        f"{_HEADLINES[test.outcome]}: on {count(test.n_tasks, 'task')} of test patients, the "
        f"{test.measure.replace('_', ' ')} is {level(test.start)} with the start and {level(test.winner)} with "
        f"{found.winner}. {test.finding}"
    )


def _notes(found: Optimization) -> Iterator[str]:
    if found.stopped_because:
        yield f"The search ended because {found.stopped_because}."
    yield (
        f"A training score is the mean graded reward on {count(len(found.validation_tasks), 'task')} of training "
        "patients." + " The winner was chosen by it, so it overstates the gain." * (found.winner not in (None, START))
    )
    if found.test and found.test.graded_rewards:
        before, after = map(formatting.decimal, found.test.graded_rewards)
        yield f"On the test patients, the mean graded reward is {before} with the start and {after} with the winner."
    if len(found.candidates) > 1:
        yield f"In the run's folder, prompts/ has the text of each new prompt that was tried, and {FILE} has them all."
    if len(found.candidates) > 1 or found.reflection_cost_usd:
        yield f"{found.reflection_model} wrote the prompts. Its cost: {dollars(found.reflection_cost_usd)}."
