"""Reading and writing Harbor's Agent Trajectory Interchange Format (ATIF).

A conversation that continues from the last step of another, with a rewritten history, follows it in the same list of
steps. Any other conversation gets its own list. The longest list is the root's, and the rest are its
`subagent_trajectories`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from hab.conversation import Event, Image, Json, Message, Reply, Tool, ToolCall, ToolResult, Usage
from hab.record.history import difference, image_source, read_image, restore, write_event
from hab.record.trajectory import Trajectory, Turn

_SCHEMA_VERSION = "ATIF-v1.7"
_REFUSALS = ("refusal", "sensitive", "content_filter", "incomplete.content_filter")
#: Stop reasons that agents log for a complete reply: Anthropic's, OpenAI's and Pi's.
_ENDS = ("end_turn", "stop_sequence", "stop")
_LIMITS = ("max_tokens", "model_context_window_exceeded", "length")
_CALLS = ("tool_use", "tool_calls", "toolUse")


class _Contexts:
    """Tracks each conversation's history, since a turn's `context` is stored as a difference from it."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._last_step: dict[int, int] = {}
        #: For each step, its conversation's history after that step: a list that keeps growing, and its length then.
        self._after: list[tuple[list[Event], int]] = []

    def earlier(self, turn: Turn) -> list[Event]:
        step = self._last_step.get(turn.conversation) or turn.parent
        events, length = self._after[step - 1] if step else ([], 0)
        return events[:length] + self._messages

    def add(self, step: Message | Turn) -> None:
        if isinstance(step, Message):
            self._messages.append(step)
            return
        last = self._last_step.get(step.conversation)
        events = self._after[last - 1][0] if last and step.context is None else []
        events += (*(self._messages if step.context is None else step.context), *step.events)
        self._after.append((events, len(events)))
        self._messages, self._last_step[step.conversation] = [], len(self._after)


def write_atif(trajectory: Trajectory) -> dict[str, Any]:
    """The whole trajectory, which `read_atif` reads back."""
    steps, contexts = [], _Contexts()
    has_one_conversation = all(turn.conversation == 1 for turn in trajectory.turns)
    for position, step in enumerate(trajectory.steps):
        written = _write_message(step) if isinstance(step, Message) else _write_turn(step, trajectory.model, contexts)
        if not has_one_conversation:
            written["extra"] = {**written.get("extra", {}), "position": position}
        steps.append(written)
        contexts.add(step)
    lists = _lists(trajectory.steps)
    main = max(lists, key=lambda positions: sum(isinstance(trajectory.steps[at], Turn) for at in positions))
    others = []
    for positions in (other for other in lists if other is not main):
        first = next(step for at in positions if isinstance(step := trajectory.steps[at], Turn))
        tools = trajectory.tools if first.tools is None else first.tools
        trajectory_id = f"{trajectory.id}-{first.conversation}"
        others.append({**_document(trajectory, tools, [steps[at] for at in positions]), "trajectory_id": trajectory_id})
    total = sum((turn.reply.usage for turn in trajectory.turns), Usage())
    return _document(trajectory, trajectory.tools, [steps[at] for at in main]) | _present(
        subagent_trajectories=others,
        final_metrics=_present(
            total_prompt_tokens=total.input_tokens,
            total_completion_tokens=total.output_tokens,
            total_cached_tokens=total.cached_tokens,
            total_cost_usd=total.cost_usd,
            total_steps=len(steps),
        ),
        extra=dict(trajectory.notes) or None,
    )


def write_bare_atif(session_id: str, steps: Iterable[tuple[Message | Turn, Json]]) -> dict[str, Any]:
    """One list of steps, each with its `extra`, that has no times, usage, tools or names of the agent and model."""
    written = []
    for step, extra in steps:
        if isinstance(step, Message):
            written.append({"source": step.role, "message": _write_content(step), "extra": extra})
            continue
        results = [_write_result(result) for result in step.results]
        written.append({"source": "agent", "message": step.reply.text, "extra": extra, **_write_actions(step, results)})
    return {
        "schema_version": _SCHEMA_VERSION,
        "session_id": session_id,
        "trajectory_id": session_id,
        "agent": {"name": "agent", "version": "unknown"},
        "steps": _numbered(written),
    }


def read_atif(atif: Json, folder: Path | None) -> dict[str, Any]:
    """The fields of a `Trajectory`. Sub-agents' steps from another writer have no `position`, and are left out."""
    embedded = (step for subagent in atif.get("subagent_trajectories") or () for step in subagent["steps"])
    stored = atif["steps"]
    if placed := [step for step in embedded if "position" in (step.get("extra") or {})]:
        stored = sorted([*stored, *placed], key=lambda step: step["extra"]["position"])
    steps: list[Message | Turn] = []
    at, contexts = 0.0, _Contexts()
    for step in stored:
        at = _seconds(step.get("timestamp"), at)
        is_turn = step["source"] == "agent"
        steps.append(_read_turn(step, at, folder, contexts) if is_turn else _read_message(step, at, folder))
        contexts.add(steps[-1])
    agent = atif["agent"]
    return {
        "steps": tuple(steps),
        "tools": _read_tools(agent.get("tool_definitions") or ()),
        "id": atif.get("session_id") or "",
        "agent": agent["name"],
        "agent_version": agent["version"],
        "model": agent.get("model_name"),
        "notes": atif.get("extra") or {},
    }


@frozen
class ThirdPartyAtif:
    """An ATIF document that another program's agent wrote, without the steps that record a failed model call."""

    trajectory: Trajectory
    #: What is missing from the trajectory, if anything is.
    incomplete: str | None
    #: Whether the last model call failed or its reply was cut off.
    last_call_failed: bool


def read_third_party_atif(atif: Json, folder: Path, is_usable_image: Callable[[str], bool]) -> ThirdPartyAtif:
    """Images are read from `folder`. One whose path `is_usable_image` rejects is replaced in `atif` by `[image]`."""
    calls = [step for step in atif["steps"] if step["source"] == "agent"]
    steps = [step for step in atif["steps"] if step["source"] != "agent" or not _is_failed_call(step)]
    lost = "some images could not be kept" if _drop_unusable_images(steps, is_usable_image) else None
    trajectory = Trajectory(**read_atif({**atif, "steps": steps}, folder))
    elsewhere = "some steps are in a sub-agent's or a later trajectory" if _refers_elsewhere(atif) else None
    has_failed = bool(calls) and (_is_failed_call(calls[-1]) or not _is_complete(calls[-1]))
    return ThirdPartyAtif(trajectory, trajectory.notes.get("incomplete") or elsewhere or lost, has_failed)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def _lists(steps: Sequence[Message | Turn]) -> list[list[int]]:
    """The positions of the steps in each of ATIF's lists."""
    lists: list[list[int]] = []
    ending_in: dict[int | None, list[int]] = {}
    last_step: dict[int, int] = {}
    start, current = 0, None
    for number, (at, turn) in enumerate(((at, s) for at, s in enumerate(steps) if isinstance(s, Turn)), 1):
        if (current := ending_in.pop(last_step.get(turn.conversation) or turn.parent, None)) is None:
            lists.append(current := [])
        current += range(start, at + 1)
        start, ending_in[number], last_step[turn.conversation] = at + 1, current, number
    if current is None:
        lists.append(current := [])
    current += range(start, len(steps))
    return lists


def _document(trajectory: Trajectory, tools: Sequence[Tool], steps: Sequence[Json]) -> dict[str, Any]:
    return _present(
        schema_version=_SCHEMA_VERSION,
        session_id=trajectory.id,
        agent=_present(
            name=trajectory.agent,
            version=trajectory.agent_version,
            model_name=trajectory.model,
            tool_definitions=_write_tools(tools),
        ),
        steps=_numbered(steps),
    )


def _numbered(steps: Sequence[Json]) -> list[Json]:
    return [{"step_id": number, **step} for number, step in enumerate(steps, 1)]


def _write_tools(tools: Sequence[Tool]) -> list[Json]:
    return [{"type": "function", "function": attrs.asdict(tool)} for tool in tools]


def _read_tools(definitions: Sequence[Json]) -> tuple[Tool, ...]:
    functions = (tool.get("function", tool) for tool in definitions)
    return tuple(Tool(f.get("name", ""), f.get("description") or "", f.get("parameters") or {}) for f in functions)


def _write_message(message: Message) -> dict[str, Any]:
    return {"timestamp": iso_time(message.sent_at), "source": message.role, "message": _write_content(message)}


def _read_message(step: Json, at: float, folder: Path | None) -> Message:
    parts = [_read_content(step.get("message"), folder)]
    parts += (_read_content(result.get("content"), folder) for result in _results(step))
    images = tuple(image for _, images in parts for image in images)
    return Message(step["source"], "\n".join(text for text, _ in parts if text), at, images=images)


def _write_turn(turn: Turn, model: str | None, contexts: _Contexts) -> dict[str, Any]:
    reply, usage = turn.reply, turn.reply.usage
    results = [
        _write_result(
            result,
            extra={
                "is_error": result.is_error,
                "started_at": iso_time(result.started_at),
                "finished_at": iso_time(result.finished_at),
            },
        )
        for result in turn.results
    ]
    extra = _present(
        finish=reply.finish,
        finished_at=iso_time(reply.finished_at),
        native=list(reply.native),
        hidden_results=list(reply.hidden_results),
        conversation=turn.conversation if turn.conversation > 1 else None,
        parent=turn.parent,
        helper=turn.helper,
    )
    if (context := turn.context) is not None:
        # A history shares event objects with the history that it grew from, so they are compared by `id`.
        earlier = contexts.earlier(turn)
        extra["shown"] = difference([*map(id, earlier)], [*map(id, context)], lambda at: write_event(context[at]))
    if turn.tools is not None:
        extra["tools_offered"] = _write_tools(turn.tools)
    return _present(
        timestamp=iso_time(reply.started_at),
        source="agent",
        model_name=turn.helper or model,
        message=reply.text,
        **_write_actions(turn, results),
        metrics=_present(
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost_usd=usage.cost_usd,
            extra={"cache_write_tokens": usage.cache_write_tokens, "reasoning_tokens": usage.reasoning_tokens},
        ),
        extra=extra,
    )


def _write_actions(turn: Turn, results: list[Json]) -> dict[str, Any]:
    """A turn's reasoning, its tool calls and their results."""
    return _present(
        reasoning_content=turn.reply.reasoning or None,
        tool_calls=[
            _present(
                tool_call_id=call.id,
                function_name=call.name,
                arguments=dict(call.arguments),
                extra=_present(malformed=call.malformed) or None,
            )
            for call in turn.reply.tool_calls
        ],
        observation={"results": results} if results else None,
    )


def _write_result(result: ToolResult, extra: Json | None = None) -> Json:
    return _present(source_call_id=result.call_id or None, content=_write_content(result), extra=extra)


def _read_turn(step: Json, at: float, folder: Path | None, contexts: _Contexts) -> Turn:
    extra, metrics = step.get("extra") or {}, step.get("metrics") or {}
    details = metrics.get("extra") or {}
    calls = tuple(
        ToolCall(c["tool_call_id"], c["function_name"], c["arguments"], (c.get("extra") or {}).get("malformed"))
        for c in step.get("tool_calls") or ()
    )
    reply = Reply(
        text=_read_content(step.get("message"), None)[0],
        reasoning=step.get("reasoning_content") or "",
        tool_calls=calls,
        finish=extra.get("finish") or ("tool_calls" if calls else "end"),
        usage=Usage(
            metrics.get("prompt_tokens") or 0,
            metrics.get("completion_tokens") or 0,
            metrics.get("cached_tokens") or 0,
            metrics.get("cost_usd"),
            details.get("cache_write_tokens") or 0,
            details.get("reasoning_tokens") or 0,
        ),
        native=tuple(extra.get("native") or ()),
        hidden_results=tuple(extra.get("hidden_results") or ()),
        started_at=at,
        finished_at=_seconds(extra.get("finished_at"), at),
    )
    turn = Turn(
        reply,
        tuple(_read_result(result, reply.finished_at, folder) for result in _results(step)),
        conversation=extra.get("conversation", 1) if "position" in extra else 1,
        parent=extra.get("parent") if "position" in extra else None,
        tools=_read_tools(extra["tools_offered"]) if "tools_offered" in extra else None,
        helper=extra.get("helper") if isinstance(extra.get("helper"), str) else None,
    )
    if "shown" not in extra:
        return turn
    return attrs.evolve(turn, context=restore(contexts.earlier(turn), extra["shown"], folder))


def _results(step: Json) -> Iterator[Json]:
    return iter((step.get("observation") or {}).get("results") or ())


def _read_result(result: Json, at: float, folder: Path | None) -> ToolResult:
    extra = result.get("extra") or {}
    text, images = _read_content(result.get("content"), folder)
    return ToolResult(
        result.get("source_call_id") or "",
        text,
        bool(extra.get("is_error")),
        _seconds(extra.get("started_at"), at),
        _seconds(extra.get("finished_at"), at),
        images=images,
    )


def _write_content(event: Message | ToolResult) -> str | list[Json]:
    if not event.images:
        return event.text
    images: list[Json] = [{"type": "image", "source": image_source(image)} for image in event.images]
    return [{"type": "text", "text": event.text}, *images]


def _read_content(content: str | list[Json] | None, folder: Path | None) -> tuple[str, tuple[Image, ...]]:
    if not isinstance(content, list):
        return content or "", ()
    texts, images = [], []
    for part in content:
        if part["type"] == "image" and (image := read_image(part.get("source") or {}, folder)):
            images.append(image)
        else:
            texts.append(part["text"] if part["type"] == "text" else f"[{part['type']}]")
    return "\n".join(texts), tuple(images)


def _is_failed_call(step: Json) -> bool:
    """Pi logs a stop reason for it and Claude Code a made-up model. A blank step that used no tokens counts too."""
    extra, metrics = step.get("extra") or {}, step.get("metrics")
    if extra.get("stop_reason") in ("error", "aborted"):
        return extra.get("raw_stop_reason") not in _REFUSALS
    is_blank = not any(step.get(name) for name in ("message", "reasoning_content", "tool_calls", "observation"))
    is_unbilled = metrics is not None and not metrics.get("prompt_tokens") and not metrics.get("completion_tokens")
    return step.get("model_name") == "<synthetic>" or (is_blank and is_unbilled)


def _is_complete(step: Json) -> bool:
    """Whether the step shows that the model answered in full, refused, or met its token limit."""
    extra = step.get("extra") or {}
    reason = extra.get("stop_reason") or extra.get("finish_reason")
    if reason in (*_REFUSALS, *_LIMITS) or extra.get("raw_stop_reason") in _REFUSALS:
        return True
    if step.get("tool_calls"):
        return reason in (None, *_CALLS, *_ENDS)
    has_output = any(step.get(name) for name in ("message", "reasoning_content", "observation"))
    return reason in (None, *_ENDS) and bool(has_output or (step.get("metrics") or {}).get("completion_tokens"))


def _drop_unusable_images(steps: list[Json], is_usable: Callable[[str], bool]) -> bool:
    """Replace each image that cannot be stored with `[image]`. Returns whether any was replaced."""
    dropped = False
    for step in steps:
        for content in (step.get("message"), *(result.get("content") for result in _results(step))):
            for part in content if isinstance(content, list) else ():
                if part["type"] == "image":
                    is_reply = step["source"] == "agent" and content is step.get("message")
                    if not is_usable((part.get("source") or {}).get("path", "")) or is_reply:
                        part.update(type="text", text="[image]")
                        dropped = True
    return dropped


def _refers_elsewhere(atif: Json) -> bool:
    results = (result for step in atif["steps"] for result in _results(step))
    is_split = atif.get("continued_trajectory_ref") or atif.get("subagent_trajectories")
    return bool(is_split) or any(result.get("subagent_trajectory_ref") for result in results)


def _seconds(stamp: object, default: float) -> float:
    if not isinstance(stamp, str):
        return default
    moment = datetime.fromisoformat(stamp)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != []}
