"""`hab explain`: a suite's findings on why answers were wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab.record.labels import ErrorStep
from hab.record.query import Entry, installed_suite, split
from hab.terminal import count, progress, say
from hab_analysis.report.render import Block, Notes, TextTable, Title
from hab_analysis.results.attempt_files import read_attempt

_EVIDENCE_CHARS = 160


@frozen
class Explanation:
    """An attempt, the findings to list for it, and its error step."""

    entry: Entry
    findings: Sequence[hab.Finding]
    error_step: ErrorStep | None
    label_notes: Sequence[str]


def explain(entries: Sequence[Entry], *, extras: bool) -> list[Explanation]:
    """The scored attempts that have findings. Damaged attempts are skipped with a warning.

    So are the attempts of a suite that is not installed, unless that leaves none.
    """
    scored = [entry for entry in entries if entry.attempt.status == "scored"]
    suites = dict.fromkeys(entry.attempt.suite for entry in scored)
    absent = [name for name in suites if not installed_suite(name)]
    if absent and len(absent) == len(suites):
        raise hab.HabError(f"Only the suite {absent[0]} can explain its tasks.", "Install the plugin that provides it.")
    for name in absent:
        say(f"The suite {name} is not installed, so its attempts are left out.")
    scored = [entry for entry in scored if entry.attempt.suite not in absent]
    explanations, n_unexplained = [], 0
    with progress("Explaining", len(scored)) as advance:
        for entry in scored:
            files = read_attempt(entry)
            if files.findings is None:
                name = f"attempt {entry.attempt.attempt_id[:8]} at {entry.attempt.task_id}"
                say(f"Left out: {name}. {' '.join(files.problems)}")
            elif (findings := _to_list(files.findings, entry, extras=extras)) or files.label_notes:
                explanations.append(Explanation(entry, findings, files.error_step, files.label_notes))
            else:
                n_unexplained += entry.verdict == "fail"
            advance(1)
    if n_unexplained:
        say(f"The suite names no cause for {count(n_unexplained, 'failed attempt')}. `hab show` has their metrics.")
    return explanations


def _to_list(findings: Sequence[hab.Finding], entry: Entry, *, extras: bool) -> list[hab.Finding]:
    """The misses. The extras are listed too if asked for, or if they are the only reason for a fail."""
    misses = [finding for finding in findings if finding.kind == "miss"]
    return list(findings) if extras or (entry.verdict == "fail" and not misses) else misses


def records(explanations: Sequence[Explanation]) -> list[hab.Json]:
    return [
        {
            "attempt_id": attempt.attempt_id,
            "task_id": attempt.task_id,
            hab.registry().suite(attempt.suite).item_name: finding.item,
            "cause": finding.cause,
            "step": finding.step,
            "kind": finding.kind,
            "detail": finding.detail,
            "evidence": finding.evidence,
            "harness": attempt.harness,
            "model": attempt.model,
            "variant": str(result.entry.agent),
            "label_step": error and error.step,
            "label_origin": error and error.origin,
        }
        for result in explanations
        for attempt, error in [(result.entry.attempt, result.error_step)]
        for finding in result.findings
    ]


def explanation_blocks(explanations: Sequence[Explanation]) -> Iterator[Block]:
    if not explanations:
        yield "No findings."
    for result in explanations:
        attempt = result.entry.attempt
        yield Title(f"{attempt.task_id}  {_agent_name(result.entry)}  {attempt.attempt_id[:8]}")
        yield Notes([*result.label_notes, *map(describe, result.findings)])
    for suite, members in split((e for e in explanations if e.findings), lambda e: e.entry.attempt.suite).items():
        counts = Counter((_agent_name(result.entry), f.kind, f.cause) for result in members for f in result.findings)
        rows = sorted(counts, key=lambda row: (row[0], row[1] != "miss", -counts[row]))
        yield TextTable(
            {title: [row[at] for row in rows] for at, title in enumerate(("agent", "kind", "cause"))},
            {"count": [str(counts[row]) for row in rows]},
            f"{suite}: {count(len(members), 'attempt')} with findings",
        )


def _agent_name(entry: Entry) -> str:
    return f"{entry.agent} (branched)" if entry.attempt.lineage else str(entry.agent)


def describe(finding: hab.Finding) -> str:
    evidence = " ".join(finding.evidence.split())
    if len(evidence) > _EVIDENCE_CHARS:
        evidence = f"{evidence[:_EVIDENCE_CHARS]}..."
    where = "" if finding.step is None else f" at step {finding.step}"
    parts = (f"{finding.item}: {finding.cause}{where}.", finding.detail, evidence and f'Seen: "{evidence}"')
    return " ".join(filter(None, parts))
