"""What a page loads only when a view needs it: from its server as `KINDs/KEY`, or else from within itself."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

import hab
from hab.record import labels
from hab.record.query import Entry, split
from hab_analysis.detect.predictions import disagreements
from hab_analysis.results.attempt_files import read_attempt, step_badge
from hab_analysis.results.comparison import Comparison, compare
from hab_analysis.results.stats import mean_interval
from hab_analysis.viewer.attempt_data import detail, detail_without_text
from hab_analysis.viewer.contents import Contents

#: The key of the comparisons that `hab compare` made. Any other is the names of two agents, with this between.
GIVEN, VERSUS = "given", "\tagainst\t"
#: A file holds a comparison of every two among this many agents.
_MOST_COMPARED = 12


def attempt_part(contents: Contents, key: str) -> hab.Json | None:
    if not (entry := contents.by_id.get(key)):
        return None
    files, has_text = read_attempt(entry), contents.has_text(key)
    metadata = entry.attempt.metadata
    with contents.tolerating():
        metadata = labels.with_labels(entry.run, entry.attempt).metadata
    return {
        # Even a figure among a restricted task's metadata may tell who the patient is.
        **(detail if has_text else detail_without_text)(entry, files, {} if key in contents.withheld else metadata),
        "isWithheld": key in contents.withheld,
        "label": step_badge(files.error_step, files.evidence_step),
        "branches": _branch_groups(contents, contents.branches.get(key, ())),
        "predictions": [
            {"detector": name, **_prediction(by_id[key], has_text)}
            for name, by_id in contents.predictions.items()
            if key in by_id
        ],
    }


def comparison_part(contents: Contents, key: str) -> hab.Json | None:
    if key == GIVEN and contents.scope.compared:
        return {"comparisons": [_comparison(contents, each) for each in contents.scope.compared[2]]}
    fresh = (entry for entry in contents.entries if not entry.attempt.lineage)
    by_name = split(fresh, lambda entry: contents.names[entry.agent])
    a, b = (by_name.get(name, []) for name in key.partition(VERSUS)[::2])
    try:
        return {"comparisons": [_comparison(contents, each) for each in compare(a, b)]}
    except hab.HabError as error:
        return {"comparisons": [], "problem": str(error)}


def detector_part(contents: Contents, key: str) -> hab.Json | None:
    if (by_id := contents.predictions.get(key)) is None:
        return None
    found = []
    with contents.tolerating():
        found = disagreements(contents.entries, by_id)
    rows = [
        {
            "id": each.entry.attempt.attempt_id,
            "kind": each.kind,
            "label": {"step": each.target.step, "origin": each.target.origin},
            **_prediction(each.prediction, contents.has_text(each.entry.attempt.attempt_id)),
        }
        for each in found
    ]
    return {"nPredicted": sum(entry.attempt.attempt_id in by_id for entry in contents.entries), "disagreements": rows}


PARTS: Mapping[str, Callable[[Contents, str], hab.Json | None]] = {
    "attempt": attempt_part,
    "comparison": comparison_part,
    "detector": detector_part,
}


def summaries(contents: Contents) -> Iterator[tuple[str, str]]:
    """The kind and key of each part that a file holds beside its attempts."""
    agents = list(dict.fromkeys(contents.names[entry.agent] for entry in contents.entries))[:_MOST_COMPARED]
    yield from (("comparison", VERSUS.join(pair)) for pair in itertools.permutations(agents, 2))
    yield from [("comparison", GIVEN)] if contents.scope.compared else ()
    yield from (("detector", name) for name in contents.predictions)


def _branch_groups(contents: Contents, branches: Sequence[Entry]) -> list[hab.Json]:
    """Those that had the same start and agent. Only one that nobody changed measures the parent's steps."""

    def start(entry: Entry) -> tuple[int, str, str, str]:
        lineage = entry.attempt.lineage
        assert lineage
        is_plain = lineage.kind == "rollout" or (lineage.kind == "branch" and not lineage.edits)
        change = "" if is_plain else lineage.branch_id or lineage.kind
        return lineage.step or 0, lineage.kind, contents.names[entry.agent], change

    groups: list[hab.Json] = []
    for (step, _, agent, change), own in sorted(split(branches, start).items()):
        verdicts = [float(each.attempt.passed) for each in own if each.attempt.passed is not None]
        groups.append(
            {
                "step": step,
                "agent": agent,
                "isPlain": not change,
                "passes": int(sum(verdicts)),
                "judged": len(verdicts),
                "interval": mean_interval(verdicts, len(verdicts)) if verdicts else None,
                "attempts": [each.attempt.attempt_id for each in own],
            }
        )
    return groups


def _comparison(contents: Contents, comparison: Comparison) -> hab.Json:
    names = {str(agent): name for agent, name in contents.names.items()}
    # A file may be shared, and the runs' paths are no part of the result.
    return attrs.asdict(comparison, filter=lambda field, _: field.name != "runs") | {
        "finding": comparison.finding(),
        "sensitivity": comparison.sensitivity(),
        "agents": [
            [names.get(f"{letter}: {variant}") or names[variant] for variant in side.variants]
            for letter, side in (("A", comparison.a), ("B", comparison.b))
        ],
    }


def _prediction(prediction: hab.Prediction, has_text: bool) -> hab.Json:
    return attrs.asdict(prediction if has_text else hab.Prediction(prediction.score, prediction.step))
