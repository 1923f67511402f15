"""The JSON for the comparison view: what `hab compare` prints."""

import itertools
from collections.abc import Iterator

import attrs

import hab
from hab.record.query import Entry, split
from hab_analysis.report import comparison_tables
from hab_analysis.results import formatting, plotting
from hab_analysis.results.comparison import Comparison, Side, compare
from hab_analysis.results.optimization import final_comparisons
from hab_analysis.viewer import printed
from hab_analysis.viewer.contents import ViewedRuns
from hab_analysis.viewer.results_data import mark

#: The key of the comparisons that `hab compare` made. Any other key is two agents' names joined by `VERSUS`, or the
#: position of a run of `hab optimize`, for its final test.
GIVEN, VERSUS = "given", "\tagainst\t"
#: An HTML file has a comparison of every pair among this many agents.
_MAX_COMPARED = 12


def comparison_part(contents: ViewedRuns, key: str) -> hab.Json:
    if key == GIVEN and (given := contents.scope.compared):
        comparisons = [_comparison(contents, found) for found in given.comparisons]
        return {"outcome": printed.sections(given.outcome), "comparisons": comparisons}
    try:
        found = compare(*_sides(contents, key)) if VERSUS in key else _final_test(contents, key)
        return {"comparisons": [_comparison(contents, each) for each in found]}
    except hab.HabError as error:
        return {"problem": str(error)}


def comparison_keys(contents: ViewedRuns) -> Iterator[str]:
    """The comparisons that an HTML file holds."""
    agents = list(dict.fromkeys(contents.names[entry.agent] for entry in contents.entries))[:_MAX_COMPARED]
    yield from map(VERSUS.join, itertools.permutations(agents, 2))
    yield from [GIVEN] if contents.scope.compared else ()
    yield from (key for key, found in contents.searches.items() if found.test)


def _sides(contents: ViewedRuns, key: str) -> list[list[Entry]]:
    fresh = (entry for entry in contents.entries if not entry.attempt.lineage)
    by_name = split(fresh, lambda entry: contents.names[entry.agent])
    return [by_name.get(name, []) for name in key.partition(VERSUS)[::2]]


def _final_test(contents: ViewedRuns, key: str) -> list[Comparison]:
    if key not in contents.searches:
        raise hab.HabError("These runs have no such comparison.")
    return final_comparisons((e for e in contents.entries if e.run == contents.runs[int(key)]), contents.searches[key])


def _comparison(contents: ViewedRuns, comparison: Comparison) -> hab.Json:
    """It has no run's path, since a file may be shared."""
    names = {str(agent): name for agent, name in contents.names.items()}
    level, _ = comparison_tables.formatters(comparison.measure)
    reach = 1.2 * max(0.05, *map(abs, comparison.difference_ci or [comparison.difference]))

    def side(each: Side) -> hab.Json:
        bounds = each.bounds and formatting.interval(each.bounds, level)
        return {"name": each.name, "mean": level(each.mean), "bounds": bounds, "nScored": each.n_scored}

    return {
        "suite": comparison.suite,
        "title": comparison_tables.heading(comparison),
        "measure": comparison.measure,
        "finding": comparison.finding(),
        "sensitivity": comparison.sensitivity(),
        "a": side(comparison.a),
        "b": side(comparison.b),
        "agents": [
            [names.get(f"{letter}: {variant}") or names.get(variant, variant) for variant in each.variants]
            for letter, each in (("A", comparison.a), ("B", comparison.b))
        ],
        "mark": mark(plotting.Scale([-reach, reach], level), comparison.difference, comparison.difference_ci),
        "parts": printed.table(comparison_tables.parts_table(comparison)) if comparison.parts else None,
        "flipsTitle": comparison_tables.flips_title(comparison),
        "flipped": [attrs.asdict(flip) | {"texts": [level(flip.a), level(flip.b)]} for flip in comparison.flipped],
        "notes": comparison.notes,
    }
