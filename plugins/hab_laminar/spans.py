"""An attempt's trace, derived from its record. The same record always gives the same spans and ids."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime

import attrs
from attrs import field, frozen

import hab
from hab.files import dump_json
from hab.record import labels
from hab_laminar import messages
from hab_models import chat_messages as chat

#: The maximum size of a span's input or output text. The rest goes in child spans.
MAX_TEXT_BYTES = 1_500_000
#: The maximum size of input plus output in a span with messages, which must fit in one request.
MAX_SPAN_BYTES = 4_900_000
_ASSOCIATION = "lmnr.association.properties"
#: OTLP has no null, and every harness's trace must have these keys.
_NO_MODEL = {"model": "none", "model_provider": "none"}


@frozen(kw_only=True)
class Span:
    """One span. `id` is the UUID that Laminar shows for a 64-bit span id. Times are seconds since the epoch."""

    id: str
    name: str
    type: str
    start: float
    end: float
    parent: "Span | None" = None
    input: object = None
    output: object = None
    attributes: hab.Json = field(factory=dict)
    error: hab.Failure | None = None

    @property
    def path(self) -> "list[Span]":
        return [*self.parent.path, self] if self.parent else [self]


def trace(run: hab.Run, attempt: hab.Attempt) -> Iterator[Span]:
    """Only the root has the metadata, and it comes last, so a trace that has its labels is complete."""
    try:
        trajectory = run.trajectory(attempt) or hab.Trajectory(steps=())
        answer = run.submission(attempt).answer
        attempt = labels.with_labels(run, attempt)
    except (hab.HabError, OSError) as error:
        raise hab.Fault(hab.Ending.DAMAGED, str(error)) from error
    root = _root(attempt, trajectory, answer)
    yield from _steps(root, attempt, trajectory)
    yield from _unanswered(root, trajectory)
    yield from _in_parts(root)


def _span_id(*names: object) -> str:
    # A partial delivery is resumed by these ids, even after an upgrade, so the formula and `names` must not change.
    return str(uuid.UUID(bytes=bytes(8) + hashlib.sha256(repr(names).encode()).digest()[:8]))


def _root(attempt: hab.Attempt, trajectory: hab.Trajectory, answer: bytes | None) -> Span:
    times = [datetime.fromisoformat(stamp).timestamp() for stamp in (attempt.started_at, attempt.finished_at)]
    # A sandbox's clock can differ from the host's.
    times += _times(trajectory.turns)
    asked = (step.text for step in trajectory.steps if isinstance(step, hab.Message) and step.role == "user")
    metadata = _NO_MODEL | {key: value for key, value in attempt.metadata.items() if value is not None}
    return Span(
        id=_span_id(attempt.attempt_id),
        name=attempt.task_id,
        type="DEFAULT",
        start=min(times),
        end=max(times),
        input=next(asked, None),
        output=None if answer is None else answer.decode("utf-8", "replace"),
        attributes={
            f"{_ASSOCIATION}.session_id": attempt.run_id,
            **{f"{_ASSOCIATION}.metadata.{key}": value for key, value in metadata.items()},
        },
        error=attempt.error,
    )


def _steps(root: Span, attempt: hab.Attempt, trajectory: hab.Trajectory) -> Iterator[Span]:
    steps, conversations = trajectory.numbered_steps, trajectory.conversations()
    # A single conversation needs no span of its own.
    parents = {each.number: _conversation_span(root, each, steps) for each in conversations if len(conversations) > 1}
    yield from parents.values()
    for step, shown in zip(steps, messages.inputs(steps), strict=True):
        conversation, reply = step.conversation, step.reply
        parent = parents.get(conversation.number, root)
        tools = chat.tools(conversation.tools) if step.starts_conversation and conversation.tools else None
        provider, model = attempt.metadata.get("model_provider"), attempt.metadata.get("model")
        if step.turn.helper:
            provider, _, model = step.turn.helper.partition("/")
        yield Span(
            id=_span_id(root.id, step.number),
            name=model or attempt.harness,
            type="LLM",
            start=reply.started_at or root.start,
            end=reply.finished_at or root.start,
            parent=parent,
            attributes={
                **_model_attributes(provider, model, reply),
                **_message_attributes(shown, reply, tools),
                "hab.step": step.number,
                "hab.conversation": conversation.number,
            },
        )
        for tool_span in _tool_spans(root, parent, step.number, step.turn):
            yield from _in_parts(tool_span)


def _conversation_span(root: Span, conversation: hab.Conversation, steps: Sequence[hab.Step]) -> Span:
    times = _times([steps[number - 1].turn for number in conversation.steps]) or [root.start]
    return Span(
        id=_span_id(root.id, "conversation", conversation.number),
        name=f"conversation {conversation.number}",
        type="DEFAULT",
        start=min(times),
        end=max(times),
        parent=root,
        attributes={"hab.conversation": conversation.number, "hab.parent_step": conversation.parent},
    )


def _times(turns: Sequence[hab.Turn]) -> list[float]:
    events: list[hab.Reply | hab.ToolResult] = [turn.reply for turn in turns]
    events += [result for turn in turns for result in turn.results]
    # Zero means that no time was recorded.
    return [moment for event in events for moment in (event.started_at, event.finished_at) if moment]


def _unanswered(root: Span, trajectory: hab.Trajectory) -> Iterator[Span]:
    """What the agent was told after its last turn, which is in no LLM span's input."""
    last = max((at for at, step in enumerate(trajectory.steps) if isinstance(step, hab.Turn)), default=None)
    after = [] if last is None else chat.events(trajectory.steps[last:])[1:]
    if told := [message for message in map(chat.message, after) if message["role"] != "tool"]:
        span_id = _span_id(root.id, "unanswered")
        yield from _in_parts(
            Span(id=span_id, name="unanswered", type="DEFAULT", start=root.end, end=root.end, parent=root, input=told)
        )


def _message_attributes(shown: messages.Input, reply: hab.Reply, tools: list[hab.Json] | None) -> hab.Json:
    """These avoid `lmnr.span.input` and `.output`, from which Laminar drops tool calls and reasoning."""
    said, n_cut_from_output = messages.fit([messages.message(reply)], MAX_SPAN_BYTES // 2)
    seen, n_cut_from_input = messages.fit(shown.messages, MAX_SPAN_BYTES - messages.size([said, tools]))
    return {
        "gen_ai.input.messages": dump_json(seen).decode(),
        "gen_ai.output.messages": dump_json(said).decode(),
        "gen_ai.tool.definitions": tools,
        "hab.messages_left_out": shown.n_left_out,
        "hab.parts_cut": n_cut_from_input + n_cut_from_output,
        "hab.outputs_hidden": len(reply.hidden_results),
    }


def _model_attributes(provider: str | None, model: str | None, reply: hab.Reply) -> hab.Json:
    usage = reply.usage
    return {
        "gen_ai.system": provider,
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.response.finish_reasons": [reply.finish],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read_input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation_input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning_tokens": usage.reasoning_tokens,
        "gen_ai.usage.cost": usage.cost_usd,
        "llm.usage.total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _tool_spans(root: Span, parent: Span, step: int, turn: hab.Turn) -> Iterator[Span]:
    for position, (call, result) in enumerate(chat.paired(turn)[0]):
        start, end = (result.started_at, result.finished_at) if result else (turn.reply.finished_at,) * 2
        span = Span(
            id=_span_id(root.id, step, position),
            name=call.name or "tool",
            type="TOOL",
            start=start or root.start,
            end=end or root.start,
            parent=parent,
            input=messages.arguments(call),
            output=result and result.text,
            # An exception event would make Laminar show the whole attempt as an error.
            attributes={"gen_ai.tool.call.id": call.id, "hab.step": step, "hab.is_error": result and result.is_error},
        )
        if result and result.images:
            room = MAX_SPAN_BYTES - min(messages.size(span.input), MAX_TEXT_BYTES)
            output, n_cut = messages.fit([messages.message(result)], room)
            span = attrs.evolve(span, output=output, attributes={**span.attributes, "hab.parts_cut": n_cut})
        yield span


def _in_parts(span: Span) -> Iterator[Span]:
    """The span, after `continued` spans with the rest of any text that is too long for one request."""
    # An output with images has been fitted already, and Laminar shows them only if it stays in one piece.
    for side in ("input",) if "hab.parts_cut" in span.attributes else ("input", "output"):
        value = getattr(span, side)
        if messages.size(value) <= MAX_TEXT_BYTES:
            continue
        first, *rest = _cut(value if isinstance(value, str) else dump_json(value).decode())
        for number, text in enumerate(rest, 2):
            yield Span(
                id=_span_id(span.id, side, number),
                name="continued",
                type="DEFAULT",
                start=span.end,
                end=span.end,
                parent=span,
                input=text if side == "input" else None,
                output=text if side == "output" else None,
                attributes={"hab.part": number},
            )
        attributes = {**span.attributes, f"hab.{side}_parts": 1 + len(rest)}
        span = attrs.evolve(span, **{side: first}, attributes=attributes)  # type: ignore[arg-type]
    yield span


def _cut(text: str) -> list[str]:
    if messages.size(text) <= MAX_TEXT_BYTES:
        return [text]
    return _cut(text[: len(text) // 2]) + _cut(text[len(text) // 2 :])
