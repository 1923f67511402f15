"""The JSON that the page gets for one attempt: its steps, answer and findings."""

import json
from collections.abc import Iterable

import attrs

import hab
from hab.record.history import EventNumbers
from hab.record.query import Entry, installed_suite, split
from hab_analysis.results import attempt_words, formatting, timelines
from hab_analysis.results.attempt_files import AttemptFiles, answer_text, reference, warnings
from hab_analysis.results.call_names import distinguishing_prefixes
from hab_analysis.results.threads import (
    call_text,
    call_title,
    in_order,
    n_without_result,
    result_note,
    rewrite_note,
    threads,
)

_MAX_ANSWER_CHARS = 1 << 20
_MAX_CHANGES = 100


def detail(entry: Entry, files: AttemptFiles, metadata: hab.Json) -> hab.Json:
    """Everything that can be read of one attempt. `problems` lists what cannot."""
    attempt = entry.attempt
    trajectory, findings = files.trajectory or hab.Trajectory(steps=()), files.findings or ()
    answer = None if files.answer is None else answer_text(entry, files.answer)
    if answer and len(answer) > _MAX_ANSWER_CHARS:
        answer = f"{answer[:_MAX_ANSWER_CHARS]}\n[The rest is in {attempt.answer}.]"
    # Many findings share a text, such as the question, which is sent once.
    texts = {text: at for at, text in enumerate(dict.fromkeys(t for f in findings for t in f.context.values()))}
    tree, writer = threads(trajectory), _StepWriter(attempt, trajectory)
    systems = {system: at for at, system in enumerate(dict.fromkeys(thread.system for thread in tree))}
    tools = [*trajectory.tools, *(tool for t in tree for step in t.steps for tool in step.conversation.tools)]
    suite, assessments, problems = installed_suite(attempt.suite), [], [*files.problems]
    try:
        assessments = list(map(attrs.asdict, suite.assessments(files.answer))) if suite and files.answer else []
    except Exception as error:
        problems.append(f"The verdicts on criteria cannot be read ({error!r}).")
    return {
        "warnings": warnings(attempt),
        "error": attempt.error and f"{attempt.error.kind}: {attempt.error.message}",
        "problems": problems,
        "searchNotes": [files.search_note] if files.search_note else [],
        "threads": [
            {
                "number": thread.number,
                "parent": thread.parent,
                "depth": thread.depth,
                "span": thread.span,
                "label": thread.label,
                "reply": thread.reply,
                "system": systems[thread.system],
                "steps": [writer.step(step) for step in thread.steps],
            }
            for thread in tree
        ],
        "systems": distinguishing_prefixes([" ".join(system.split()) for system in systems]),
        "timeline": _timeline(entry),
        "unanswered": writer.refer(trajectory.unanswered),
        "events": writer.events,
        "histories": writer.histories,
        "images": writer.images,
        "isUnreadable": attempt.trajectory is not None and files.trajectory is None,
        "tools": list(dict.fromkeys((tool.name, tool.description) for tool in tools)),
        "hasAnswer": attempt.answer is not None,
        "answer": answer,
        "reference": list(reference(entry).items()),
        "criteria": assessments,
        "exchanges": [[" ".join(exchange.arguments), exchange.text] for exchange in files.exchanges],
        "hasFindings": files.findings is not None,
        "findings": [
            attrs.asdict(f) | {"context": [[title, texts[text]] for title, text in f.context.items()]} for f in findings
        ],
        "texts": list(texts),
        "metrics": _pairs(attempt.metrics.items()),
        "metadata": _pairs(sorted(metadata.items())),
    }


def detail_without_text(entry: Entry, files: AttemptFiles, metadata: hab.Json) -> hab.Json:
    """An allowlist of fields, so that a field added to the record later cannot leak text."""
    suite = installed_suite(entry.attempt.suite)
    findings = [
        {"kind": f.kind, "cause": f.cause, "step": f.step}
        | {"item": f.item if suite and suite.is_public_item(f.item) else "(item)"}
        for f in files.findings or ()
    ]
    metrics, figures = (
        _pairs((key, value) for key, value in sorted(pairs.items()) if isinstance(value, int | float))
        for pairs in (entry.attempt.metrics, metadata)
    )
    return {"hasFindings": files.findings is not None, "findings": findings, "metrics": metrics, "metadata": figures}


def _timeline(entry: Entry) -> hab.Json:
    timeline, steps = timelines.read_timeline(entry), {}
    for state in timeline.steps:
        lines, now = timelines.change_lines(state), timelines.answer_now(timeline, state.step)
        if lines or now:
            shown, passed = lines[:_MAX_CHANGES], state.score and state.score.passed
            steps[state.step] = {"lines": shown, "nMore": len(lines) - len(shown), "answer": now, "passed": passed}
    downturn = timelines.downturn(timeline)
    return {
        "steps": steps,
        "spans": [attrs.asdict(span) | {"steps": span.steps} for span in timelines.spans(timeline)],
        "downturn": downturn and {"step": downturn[0], "text": downturn[1]},
        "note": timeline.note,
    }


class _StepWriter:
    """Writes steps as indexes into `events`, so that a text or an image is sent once however often it was shown."""

    def __init__(self, attempt: hab.Attempt, trajectory: hab.Trajectory) -> None:
        calls = [(call.id, step.number) for step in trajectory.numbered_steps for call in step.reply.tool_calls]
        # Some servers give every call the same id, which then identifies no step.
        by_id = split(calls, lambda call: call[0])
        self._callers = {call_id: uses[0][1] for call_id, uses in by_id.items() if len(uses) == 1}
        self._attempt = attempt
        self._number = EventNumbers()
        self.events: list[hab.Json] = []
        self.histories: dict[int, hab.Json] = {}
        self.images: dict[str, str] = {}

    def step(self, step: hab.Step) -> hab.Json:
        turn, reply, conversation = step.turn, step.turn.reply, step.conversation
        if conversation.number not in self.histories:
            tools = [tool.name for tool in conversation.tools]
            self.histories[conversation.number] = {"tools": tools, "events": self.refer(conversation.events)}
        blocks: list[hab.Json] = [{"kind": "reasoning", "text": reply.reasoning}] if reply.reasoning else []
        blocks += _message_blocks(reply)
        for call, results in in_order(turn):
            blocks += [_call(call)] if call else []
            blocks += [
                {"event": index, "failed": r.is_error} for r, index in zip(results, self.refer(results), strict=True)
            ]
        if note := result_note(step, self._attempt):
            blocks.append({"kind": "note", "text": note})
        ends = [reply.finished_at, *(result.finished_at for result in turn.results)]
        facts = [
            reply.finish not in ("end", "tool_calls") and reply.finish.replace("_", " "),
            (reply.usage.input_tokens or reply.usage.output_tokens) and attempt_words.tokens(reply.usage),
            not n_without_result(step) and formatting.duration(max(ends) - reply.started_at),
        ]
        return {
            "number": step.number,
            "helper": turn.helper,
            "facts": list(filter(None, facts)),
            "rewritten": rewrite_note(step),
            "dropped": step.n_removed,
            "added": self.refer(step.added),
            "shown": [conversation.number, step.position],
            "nMasked": len(step.unknown_results),
            "blocks": blocks,
        }

    def refer(self, events: Iterable[hab.Event]) -> list[int]:
        indexes = []
        for event in events:
            indexes.append(self._number(event))
            if indexes[-1] == len(self.events):
                self.events.append(self._event(event))
        return indexes

    def _event(self, event: hab.Event) -> hab.Json:
        if isinstance(event, hab.Reply):
            return {"role": "assistant", "blocks": [*_message_blocks(event), *map(_call, event.tool_calls)]}
        self.images |= {image.name: image.url for image in event.images if image.name not in self.images}
        block = {"text": event.text, "images": [image.name for image in event.images]}
        if isinstance(event, hab.Message):
            return {"role": event.role, "blocks": [block | {"kind": "prompt"}]}
        step = self._callers.get(event.call_id)
        return {"role": f"result of step {step}" if step else "tool result", "blocks": [block | {"kind": "output"}]}


def _message_blocks(reply: hab.Reply) -> list[hab.Json]:
    return [{"kind": "message", "text": reply.text}] if reply.text else []


def _call(call: hab.ToolCall) -> hab.Json:
    return {
        "kind": "call",
        "name": call.name,
        "title": call_title(call),
        "text": call_text(call),
        "failed": call.malformed is not None,
    }


def _pairs(items: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    return [(key, _text(value)) for key, value in items]


def _text(value: object) -> str:
    if isinstance(value, list):
        texts = list(map(_text, value))
        return ("\n" if any(" " in text for text in texts) else ", ").join(texts)
    return value if isinstance(value, str) else f"{value:.6g}" if isinstance(value, float) else json.dumps(value)
