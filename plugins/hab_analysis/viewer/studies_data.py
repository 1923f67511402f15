"""The JSON for what a run was made to find out: a search for a better prompt, or whether a fix rescues fails."""

from collections.abc import Iterator

import hab
from hab.record import optimization
from hab_analysis.report.render import Notes, TextTable, Title
from hab_analysis.report.rescues import rescue_blocks
from hab_analysis.results.optimization import describe
from hab_analysis.results.rescues import rescues
from hab_analysis.viewer import printed
from hab_analysis.viewer.contents import ViewedRuns


def searches(contents: ViewedRuns) -> Iterator[hab.Json]:
    for key, found in contents.searches.items():
        yield _search(contents, contents.runs[int(key)], found) | {"test": found.test and key}


def _search(contents: ViewedRuns, run: hab.Run, found: optimization.Optimization) -> dict[str, object]:
    words, scope = describe(found), contents.scope
    agents = {entry.attempt.variant: contents.names[entry.agent] for entry in contents.entries if entry.run == run}
    # A prompt was written from the training patients' attempts, so it is withheld as their text is.
    has_text = scope.has_text and (scope.share_restricted or not found.restricted)
    notes = words.notes if has_text else [*words.notes, "This page leaves out the prompts."]
    [section] = printed.sections([Title(words.title), words.conclusion, TextTable(words.columns, {}), Notes(notes)])
    candidates = [
        {"name": each.name, "agent": agents.get(each.name), "text": each.text if has_text else None}
        for each in found.candidates
    ]
    return {"section": section, "candidates": candidates}


def fixes(contents: ViewedRuns) -> Iterator[hab.Json]:
    """A fix's result is of the whole run, so a filtered page leaves it out, as a filtered report does."""
    with contents.tolerating():
        for found in () if contents.scope.where else rescues(contents.entries):
            [section] = printed.sections(rescue_blocks(found))
            yield {"section": section, "fails": [fail.attempt_id for fail in found.fails]}
