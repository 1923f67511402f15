"""An attempt's verdict, kind and effort in words, the same in the terminal and in the viewer."""

import hab
from hab.record.lineage import Edit
from hab.terminal import count, dollars
from hab_analysis.results import formatting
from hab_analysis.results.by_task import is_own_time, seconds

EDITS: dict[Edit, str] = {
    "message": "a message",
    "reply": "an edited reply",
    "system_prompt": "another system prompt",
    "instruction": "another instruction",
    "model": "another model or setting",
}


def judge_of(attempt: hab.Attempt) -> str | None:
    """The model that gave the verdict. No judge is asked about a missing or unusable answer."""
    if attempt.status != "scored" or {"no_submission", "invalid_submission"} & {
        *(attempt.metadata.get("causes") or ())
    }:
        return None
    return attempt.agent.revision.judge


def verdict(attempt: hab.Attempt) -> str:
    """Such as "pass", "fail (judge)", "reward 0.250" or "error"."""
    if attempt.status != "scored":
        return attempt.status
    if attempt.passed is None and attempt.reward is None:
        return "no verdict"
    words = {True: "pass", False: "fail", None: f"reward {formatting.decimal(attempt.reward)}"}[attempt.passed]
    return f"{words} (judge)" if judge_of(attempt) else words


def verdict_notes(attempt: hab.Attempt, *, has_text: bool = True) -> list[str]:
    """What it took to pass and, if a judge decided, which one and why."""
    notes = []
    if has_text and attempt.passed is not None and (criterion := attempt.metadata.get("eval_criterion")):
        notes.append(f"To pass: {criterion}")
    if judge := judge_of(attempt):
        notes.append(f"The verdict is a judge's: the model {judge} gave it, and may be wrong.")
        if has_text and (reason := attempt.metrics.get("reason")):
            notes.append(f"The judge's reason: {reason}")
    return notes


def ending(attempt: hab.Attempt) -> str | None:
    """Its column in a report's table of endings. A cancelled attempt has none."""
    if attempt.status == "error":
        return f"error: {attempt.error.kind if attempt.error else 'unknown'}"
    return attempt.stop_reason if attempt.status == "scored" else None


def kinds(attempt: hab.Attempt) -> list[str]:
    """Its kind of branch and its injected slip. A fresh attempt has neither."""
    if not (lineage := attempt.lineage):
        return []
    edits = f" with {' and '.join(EDITS[edit] for edit in lineage.edits)}" if lineage.edits else ""
    words = [] if lineage.kind == "injection" else [f"{lineage.kind}{edits}"]
    return [*words, f"injected: {lineage.injection.slip.replace('_', ' ')}"] if lineage.injection else words


def time(attempt: hab.Attempt) -> str:
    return formatting.duration(seconds(attempt)) + ("" if is_own_time(attempt) else " with set-up")


def cost(attempt: hab.Attempt) -> str:
    """What the agent and its judge cost together."""
    own, judge = attempt.usage.cost_usd, attempt.judge_usage.cost_usd
    return dollars(None if own is None or judge is None else own + judge)


def tokens(usage: hab.Usage) -> str:
    return f"{formatting.tokens(usage.input_tokens)} tokens in, {formatting.tokens(usage.output_tokens)} out"


def effort(attempt: hab.Attempt) -> str:
    """Such as "4 steps, 8.0s, 4.0k tokens in, 400 out, cost $0.020"."""
    n_steps, judge = attempt.metadata.get("num_steps"), attempt.judge_usage.cost_usd
    parts = [] if n_steps is None else [count(n_steps, "step")]
    parts += [time(attempt), tokens(attempt.usage), f"cost {cost(attempt)}"]
    return ", ".join(parts) + (f" (judge's part {dollars(judge)})" if judge else "")
