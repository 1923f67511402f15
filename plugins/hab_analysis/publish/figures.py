"""The figures that a folder of results states, as data and as its card's table."""

import json
import math
from collections.abc import Iterator, Sequence

import hab
from hab.record.query import Entry
from hab.terminal import dollars
from hab_analysis.export.card import table
from hab_analysis.publish.allowed import is_number
from hab_analysis.results import formatting
from hab_analysis.results.summary import summarise

#: Another machine's arithmetic may differ in the last digits.
_TOLERANCE = 1e-9
_TITLES = ("Variant", "Tasks", "Scored", "No verdict", "Pass rate", "Bounds", "Mean reward", "95% interval", "Cost")


def figures(entries: Sequence[Entry]) -> tuple[hab.Json, ...]:
    rows = (group.to_json() for group in summarise(entries).groups)
    kept = [{key: value for key, value in row.items() if key not in ("notes", "by", "value")} for row in rows]
    return tuple(json.loads(json.dumps(kept)))


def figures_table(rows: Sequence[hab.Json]) -> str:
    """`hab verify` looks for these lines in the card, so they are part of the format."""

    def cells(row: hab.Json) -> list[str]:
        has_rate = row["pass_rate"] is not None
        ends = row["pass_rate_ci"] if has_rate else row["mean_reward_ci"]
        return [
            row["variant"] + " (biased sampling)" * row["biased"],
            *(formatting.whole(row[key]) for key in ("n_tasks", "n_scored", "n_no_verdict")),
            formatting.percent(row["pass_rate"]),
            formatting.interval(row["pass_rate_bounds"], formatting.percent),
            formatting.decimal(row["mean_reward"]),
            formatting.interval(ends, "{:.1%}".format if has_rate else formatting.decimal),
            dollars(row["cost_usd"]),
        ]

    return table(_TITLES, map(cells, rows))


def differences(stated: hab.Json, found: hab.Json, prefix: str = "") -> Iterator[tuple[str, object, object]]:
    """Each key whose values differ, with both. A missing key is the same as null."""
    for key in {**stated, **found}:
        old, new = stated.get(key), found.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new, f"{prefix}{key}.")
        elif not _is_same(old, new):
            yield prefix + key, old, new


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if isinstance(old, float) or isinstance(new, float):
        return is_number(old) and is_number(new) and math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return old == new
