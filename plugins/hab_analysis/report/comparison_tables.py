"""The layout of `hab compare`: comparisons, a factor's effect and the gate."""

from collections.abc import Callable, Iterator, Sequence

from hab.terminal import count, listed
from hab_analysis.report.render import Block, Notes, TextTable, Title
from hab_analysis.results import formatting
from hab_analysis.results.comparison import Comparison, Effect, Measure, amount
from hab_analysis.results.gate import RULE, Gate, GateCheck
from hab_analysis.results.notes import merge_notes

_MAX_FLIPS_SHOWN = 40
_HEADLINES = {
    "worse": "Gate failed: B is worse than A by more than {}",
    "not_worse": "Gate passed: B is not worse than A by more than {}",
    "undecided": "Gate undecided: too many results are missing to say if B is worse than A by more than {}",
}


def comparison_blocks(comparison: Comparison, title: str = "side") -> Iterator[Block]:
    level, _ = formatters(comparison.measure)
    a, b = sides = (comparison.a, comparison.b)
    names = {title: [side.name for side in sides]}
    if title == "side" or not comparison.parts:
        more = f" and {len(a.variants) - 1} more" * (len(a.variants) > 1)
        names["agent"] = [side.variants[0] + more for side in sides]
    if a.variants == b.variants or (title == "side" and a.runs != b.runs):
        names["run"] = [listed(side.runs) for side in sides]
    yield Title(heading(comparison))
    yield TextTable(
        names,
        {
            comparison.measure.replace("_", " "): [level(side.mean) for side in sides],
            **({"bounds": [formatting.interval(side.bounds, level) for side in sides]} if a.bounds else {}),
            "scored": [str(side.n_scored) for side in sides],
        },
    )
    yield f"{comparison.finding()} {comparison.sensitivity()}"
    if comparison.parts:
        yield parts_table(comparison)
    if comparison.flipped:
        shown = comparison.flipped[:_MAX_FLIPS_SHOWN]
        yield TextTable(
            {"task": [flip.task_id for flip in shown]},
            {
                a.name: [level(flip.a) for flip in shown],
                b.name: [level(flip.b) for flip in shown],
                "A's and B's attempts": [" ".join(name[:8] for name in flip.attempts) for flip in shown],
            },
            flips_title(comparison),
        )
        if len(comparison.flipped) > len(shown):
            yield f"These are the {len(shown)} largest changes. JSON has them all."
    if comparison.notes:
        yield Notes(comparison.notes)


def heading(comparison: Comparison) -> str:
    return f"{comparison.suite}: {count(comparison.n_tasks, 'task')} in common"


def parts_table(comparison: Comparison) -> TextTable:
    (level, change), parts = formatters(comparison.measure), comparison.parts
    figures = {comparison.a.name: [level(p.a) for p in parts], comparison.b.name: [level(p.b) for p in parts]}
    figures |= {"difference": [change(p.b - p.a) for p in parts], "tasks": [str(p.n_tasks) for p in parts]}
    return TextTable({"paired across": [part.shared for part in parts]}, figures)


def flips_title(comparison: Comparison) -> str:
    gained = sum(flip.b > flip.a for flip in comparison.flipped)
    lost = len(comparison.flipped) - gained
    return f"Flipped: {comparison.b.name} did better on {gained}, {comparison.a.name} on {lost}"


def effect_blocks(effect: Effect) -> Iterator[Block]:
    if len(effect.comparisons) == 1:
        yield from comparison_blocks(effect.comparisons[0], effect.factor)
    else:
        yield Title(f"{effect.suite}: each {effect.factor} against each other")
        yield _levels_table(effect.comparisons)
        if notes := merge_notes({f"{row.a.name} and {row.b.name}": row.notes for row in effect.comparisons}):
            yield Notes(notes)
    yield effect.conclusion()


def effect_outcome(effect: Effect) -> Iterator[Block]:
    """For a page, which shows each comparison in full below it."""
    yield Title(f"{effect.suite}: {effect.conclusion()}")
    if len(effect.comparisons) > 1:
        yield _levels_table(effect.comparisons)


def _levels_table(rows: Sequence[Comparison]) -> TextTable:
    columns: dict[str, Callable[[Comparison], str]] = {
        "mean of A": lambda row: formatters(row.measure)[0](row.a.mean),
        "mean of B": lambda row: formatters(row.measure)[0](row.b.mean),
        "B - A": lambda row: formatters(row.measure)[1](row.difference),
        "95% interval": lambda row: formatting.interval(row.difference_ci, formatters(row.measure)[1]),
        "adjusted p": lambda row: formatting.p_value(row.adjusted_p_value).removeprefix("p ").removeprefix("= "),
        "ahead": lambda row: "-" if row.ahead is None else "A" if row.ahead is row.a else "B",
        "tasks": lambda row: str(row.n_tasks),
    }
    if any(row.a.bounds for row in rows):
        columns["bounds of A"] = lambda row: formatting.interval(row.a.bounds, formatting.percent)
        columns["bounds of B"] = lambda row: formatting.interval(row.b.bounds, formatting.percent)
    return TextTable(
        {"A": [row.a.name for row in rows], "B": [row.b.name for row in rows]},
        {title: [cell(row) for row in rows] for title, cell in columns.items()},
    )


def gate_blocks(gate: Gate, comparisons: Sequence[Comparison]) -> Iterator[Block]:
    checks = gate.checks
    margin = amount(gate.margin, "pass_rate" if all(c.measure == "pass_rate" for c in checks) else "mean_reward")
    yield Title(_HEADLINES[gate.outcome].format(margin))
    names = {"suite": [check.suite for check in checks]}
    if any(check.shared for check in checks):
        names["paired across"] = [check.shared for check in checks]
    if checks:
        figures = {"B - A": [_range(check) for check in checks], "tasks": [str(check.n_tasks) for check in checks]}
        figures["missing"] = [str(len(check.missing)) for check in checks]
        yield TextTable(names, figures | {"outcome": [check.outcome.replace("_", " ") for check in checks]})
    yield RULE
    if missing := list(dict.fromkeys(task for c in checks for task in c.missing if task not in c.other_gold)):
        yield f"A side lacks a result for {count(len(missing), 'task')} ({listed(missing)})."
    if changed := list(dict.fromkeys(task for check in checks for task in check.other_gold)):
        yield (
            f"Counted as missing, since the answer key, inputs or pass criterion differ: "
            f"{count(len(changed), 'task')} ({listed(changed)}). `hab rescore` can score A in the same way as B."
        )
    if any(c.detectable_difference is None or c.detectable_difference > gate.margin for c in comparisons):
        yield "The margin is below what these runs can detect, so luck alone may change the outcome."


def _range(check: GateCheck) -> str:
    change = formatters(check.measure)[1]
    if check.least is None or check.most is None:
        return "unknown"
    return formatting.interval((check.least, check.most), change) if check.missing else change(check.least)


def formatters(measure: Measure) -> tuple[Callable[[float], str], Callable[[float], str]]:
    """The functions that format a result and a difference."""
    is_rate = measure == "pass_rate"
    return (formatting.percent, formatting.points) if is_rate else (formatting.decimal, formatting.signed)
