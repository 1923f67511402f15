"""Trajectories in Harbor's Agent Trajectory Interchange Format (ATIF).

A conversation that carries on from the last step of another, with a rewritten history, follows it in the same list of
steps. Any other gets a list of its own. The longest list is the root's, and the rest are its `subagent_trajectories`.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs

from hab.conversation import Event, Image, Json, Message, Reply, Tool, ToolCall, ToolResult, Usage
from hab.record.history import difference, image_source, read_image, restore, write_event
from hab.record.trajectory import Trajectory, Turn


class _Contexts:
    """Follows a trajectory's steps, to say what the next turn's `context` is stored as a difference from."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._last_step: dict[int, int] = {}
        #: For each step: all that its conversation held once it was done, as a length of a list that goes on growing.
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
    steps, contexts = [], _Contexts()
    is_plain = all(turn.conversation == 1 for turn in trajectory.turns)
    for position, step in enumerate(trajectory.steps):
        written = _write_message(step) if isinstance(step, Message) else _write_turn(step, trajectory.model, contexts)
        if not is_plain:
            written["extra"] = {**written.get("extra", {}), "position": position}
        steps.append(written)
        contexts.add(step)
    lists = _lists(trajectory.steps)
    main = max(lists, key=lambda positions: sum(isinstance(trajectory.steps[at], Turn) for at in positions))
    others = []
    for positions in (each for each in lists if each is not main):
        first = next(step for at in positions if isinstance(step := trajectory.steps[at], Turn))
        tools = trajectory.tools if first.tools is None else first.tools
        own_id = f"{trajectory.id}-{first.conversation}"
        others.append({**_document(trajectory, tools, [steps[at] for at in positions]), "trajectory_id": own_id})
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


def read_atif(atif: Json, folder: Path | None) -> dict[str, Any]:
    """The fields of a `Trajectory`. Another writer's sub-agents do not say where their steps go, and are left out."""
    embedded = (step for each in atif.get("subagent_trajectories") or () for step in each["steps"])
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
        schema_version="ATIF-v1.7",
        session_id=trajectory.id,
        agent=_present(
            name=trajectory.agent,
            version=trajectory.agent_version,
            model_name=trajectory.model,
            tool_definitions=_write_tools(tools),
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
    )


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
        _present(
            source_call_id=result.call_id or None,
            content=_write_content(result),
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
    )
    if (context := turn.context) is not None:
        # A history shares its events with those that it grew from, so their addresses tell them apart.
        earlier = contexts.earlier(turn)
        extra["shown"] = difference([*map(id, earlier)], [*map(id, context)], lambda at: write_event(context[at]))
    if turn.tools is not None:
        extra["tools_offered"] = _write_tools(turn.tools)
    return _present(
        timestamp=iso_time(reply.started_at),
        source="agent",
        model_name=model,
        message=reply.text,
        reasoning_content=reply.reasoning or None,
        tool_calls=[
            _present(
                tool_call_id=call.id,
                function_name=call.name,
                arguments=dict(call.arguments),
                extra=_present(malformed=call.malformed) or None,
            )
            for call in reply.tool_calls
        ],
        observation={"results": results} if results else None,
        metrics=_present(
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost_usd=usage.cost_usd,
            extra={"cache_write_tokens": usage.cache_write_tokens, "reasoning_tokens": usage.reasoning_tokens},
        ),
        extra=extra,
    )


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


def _seconds(stamp: object, default: float) -> float:
    if not isinstance(stamp, str):
        return default
    moment = datetime.fromisoformat(stamp)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != []}
