"""Continuing an attempt from a chosen step, with an optional message or edited reply."""

import json
import uuid
from pathlib import Path

import attrs

import hab
from hab.files import read_text
from hab.record import query
from hab.record.lineage import Edit
from hab.record.query import Entry
from hab.terminal import listed
from hab_branch.planning import Planner
from hab_engine.session import Session
from hab_engine.watcher import Watcher

_MAX_REPLY_BYTES = 16 << 20
_REPLY_FORMAT = (
    'Write {"text": "...", "tool_calls": [{"name": "bash", "arguments": {"command": "ls"}}]}, or either key.'
)


def find_attempt(run: hab.Run, name: str) -> Entry:
    entries, start = query.read([run]), name.replace("-", "").lower()
    found = [
        each
        for each in entries
        if (start and each.attempt.attempt_id.startswith(start)) or each.attempt.task_id == name
    ]
    if len(found) == 1:
        return found[0]
    ids = listed([each.attempt.attempt_id[:8] for each in found])
    cause = f"{name} could be any of {ids}." if found else f"{run.path} has no attempt {name}."
    raise hab.HabError(cause, f"`hab show {run.path}` lists the attempts and their ids.")


def branch(
    entry: Entry,
    step: int,
    options: hab.RunOptions,
    watcher: Watcher,
    message: str | None = None,
    reply: Path | hab.Json | None = None,
) -> Session | None:
    planner = Planner(entry.run, options)
    try:
        parent = planner.admit(entry)
    except hab.HabError as error:
        raise hab.HabError(
            f"Attempt {entry.attempt.attempt_id[:8]} cannot be branched. {error.cause}", error.fix
        ) from error
    planner.live_agent(parent)
    if step > len(parent.usages):
        raise hab.HabError(f"The attempt has no step {step}.", f"Give a --step from 1 to {len(parent.usages)}.")
    if message is not None and not message.strip():
        raise hab.HabError("The message is empty.", "Give some text, or leave --message out.")
    if message is not None:
        message = message.encode(errors="replace").decode()
    edited = _read_reply(reply, parent.trajectory().turns[step - 1].reply) if reply is not None else None
    if hab.redact(given := repr((message, edited))) != given:
        raise hab.HabError("The message or reply holds a key, which would be stored with the run.", "Take it out.")
    edits: dict[Edit, object] = {"message": message, "reply": edited}
    fork = planner.fork(parent, step, tuple(name for name, edit in edits.items() if edit))
    return planner.start([attrs.evolve(fork, message=message, reply=edited)], watcher)


def in_place_of(original: hab.Reply, edited: hab.Reply) -> hab.Reply:
    """The edited reply, with the original's count of tokens and a `finish` that fits its calls."""
    finish = "tool_calls" if edited.tool_calls else "end"
    return attrs.evolve(edited, usage=original.usage, finish=finish, hidden_results=())


def _read_reply(source: Path | hab.Json, original: hab.Reply) -> hab.Reply:
    try:
        data = read_text(source, max_bytes=_MAX_REPLY_BYTES) if isinstance(source, Path) else json.dumps({**source})
        given = json.loads(data)
        if unknown := given.keys() - {"text", "tool_calls"}:
            raise hab.unknown("key of a reply", min(unknown), ("text", "tool_calls"))
        text, ids = given.get("text") or "", (call.id for call in original.tool_calls)
        calls = tuple(
            hab.ToolCall(next(ids, f"call_{uuid.uuid4().hex[:24]}"), call["name"], {**call.get("arguments", {})})
            for call in given.get("tool_calls") or ()
        )
        if not (text or calls) or not all(isinstance(each, str) for each in (text, *(call.name for call in calls))):
            raise ValueError("it needs a text or a named tool call")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        name = source if isinstance(source, Path) else "The given dict"
        raise hab.HabError(f"{name} is not a reply ({error}).", _REPLY_FORMAT) from error
    return in_place_of(original, attrs.evolve(original, text=text, tool_calls=calls))
