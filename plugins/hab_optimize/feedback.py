"""What the reflecting model is shown: the prompt, and why attempts of training patients went wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import hab
from hab.files import dump_json
from hab.privacy import is_restricted
from hab.record import labels, query
from hab.record.splits import subject_of
from hab_analysis.export.format import graded_reward
from hab_analysis.results import attempt_files
from hab_engine.building import OWN_INSTRUCTION
from hab_optimize.target import INSTRUCTION

_MAX_FINDINGS, _MAX_LOCATED = 6, 3
#: The steps that are shown at each end of an attempt. Those that a finding or a label names are shown too.
_END_STEPS = 3
_SHORT_CHARS, _LONG_CHARS, _REPORT_CHARS = 400, 2000, 16_000


def located_fails(folders: Sequence[Path], tasks: Sequence[hab.Task]) -> list[query.Entry]:
    """The fails in these runs that have a located error step, if their patients are those of these tasks."""
    patients = {_patient(task.suite, task.id, task.metadata) for task in tasks}
    return [
        entry
        for entry in query.read(map(hab.Run.open, folders))
        if _patient(entry.attempt.suite, entry.attempt.task_id, entry.attempt.metadata) in patients
        if not entry.attempt.lineage
        if (found := labels.error_step(entry.run, entry.attempt)) and found.origin == "located"
    ]


def _patient(suite: str, task_id: str, metadata: hab.Json) -> tuple[str, str, bool]:
    """A public source and a restricted one may use one subject's name for different people."""
    return suite, subject_of(task_id, metadata), is_restricted(metadata)


def in_turn(located: Sequence[query.Entry], turn: int) -> list[query.Entry]:
    """Each turn is shown other located fails, if there are many."""
    return [located[(turn * _MAX_LOCATED + n) % len(located)] for n in range(min(_MAX_LOCATED, len(located)))]


def request(target: str, prompt: str, tried: Sequence[query.Entry], located: Sequence[query.Entry]) -> str:
    role = "the task's instruction" if target == INSTRUCTION else f"the agent's {target.replace('_', ' ')}"
    parts = [f"This prompt is {role}.", f"<current_prompt>\n{prompt.strip()}\n</current_prompt>"]
    if not prompt.strip():
        parts.append("It is empty so far. What you write is added to a prompt that the agent has already.")
    if OWN_INSTRUCTION in prompt:
        parts.append(f"{OWN_INSTRUCTION} stands for each task's own instruction. Keep it, and write around it.")
    if target != INSTRUCTION or OWN_INSTRUCTION in prompt:
        instruction = tried[0].run.task(tried[0].attempt.task_id).instruction
        parts.append(f"<instruction_of_one_task>\n{_clipped(instruction, _LONG_CHARS)}\n</instruction_of_one_task>")
    parts += [_report("attempt", entry) for entry in tried]
    parts += [_report("earlier_attempt", entry) for entry in located]
    return hab.redact("\n\n".join(parts))


def _report(tag: str, entry: query.Entry) -> str:
    text = "\n".join(_lines(entry))
    return f"<{tag}>\n{_clipped(text, _REPORT_CHARS)}\n</{tag}>"


def _lines(entry: query.Entry) -> Iterator[str]:
    """The most useful come first, since a long report is cut."""
    attempt, files = entry.attempt, attempt_files.read_attempt(entry)
    yield f"Verdict: {entry.verdict}. Reward: {graded_reward(entry) or 0:.2f}. Ending: {attempt.stop_reason}."
    findings = files.findings or ()
    steps = {step.number: step for step in files.trajectory.numbered_steps} if files.trajectory else {}
    if files.error_step and files.error_step.step in steps:
        yield f"The error step is step {files.error_step.step}:"
        yield from _step(steps.pop(files.error_step.step), _LONG_CHARS // 2)
    if findings:
        yield f"Causes: {', '.join(f'{cause} ({n})' for cause, n in Counter(f.cause for f in findings).items())}."
    shown = _of_each_cause(findings)
    for finding in shown:
        kind = "Missed" if finding.kind == "miss" else "Wrongly listed"
        yield _clipped(f"- {kind}: {finding.item}. Cause: {finding.cause}. {finding.detail}", _SHORT_CHARS)
        if finding.evidence:
            yield f"  Evidence, at step {finding.step}: {_clipped(finding.evidence, _SHORT_CHARS)}"
    if reason := attempt.metrics.get("reason"):
        yield f"The judge's reason: {_clipped(str(reason), _SHORT_CHARS)}"
    if files.answer is not None:
        yield f"The answer: {_clipped(attempt_files.answer_text(entry, files.answer), _SHORT_CHARS)}"
    # A judge compares the answer with the reference, of which findings say nothing.
    if (reason or not findings) and attempt.passed is not True:
        yield from (
            f"{title}: {_clipped(text, _SHORT_CHARS)}" for title, text in attempt_files.reference(entry).items()
        )
    named = {finding.step for finding in shown}
    # Where no finding quotes the case, only the steps show it.
    size = _SHORT_CHARS if any(finding.context for finding in shown) else _LONG_CHARS
    for number, step in steps.items():
        if number in named or number <= _END_STEPS or number > max(steps) - _END_STEPS:
            yield from _step(step, size)
    seen: set[tuple[str, str]] = set()
    for finding in shown:
        if new := [pair for pair in finding.context.items() if pair not in seen]:
            yield f"About {finding.item}:"
            yield from (f"  {title}: {_clipped(text, _LONG_CHARS)}" for title, text in new)
            seen.update(new)


def _of_each_cause(findings: Sequence[hab.Finding]) -> list[hab.Finding]:
    """A few findings, with every cause among them if there is room."""
    ranked = (pair for part in query.split(findings, lambda each: each.cause).values() for pair in enumerate(part))
    return [finding for _, finding in sorted(ranked, key=lambda pair: pair[0])][:_MAX_FINDINGS]


def _step(step: hab.Step, size: int) -> Iterator[str]:
    calls = (
        f"{call.name} {call.malformed or dump_json(dict(call.arguments)).decode()}" for call in step.reply.tool_calls
    )
    yield f"Step {step.number}: {_clipped(' '.join([step.reply.text, *calls]), size)}"
    if step.results:
        yield f"  Its output: {_clipped(' '.join(result.text for result in step.results), size)}"


def _clipped(text: str, size: int) -> str:
    return text.strip() if len(text) <= size else f"{text[:size].strip()} [cut here for this report]"
