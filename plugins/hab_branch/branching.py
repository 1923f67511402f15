"""Continuing an attempt from a chosen step, with an optional message, prompt or edited reply."""

import json
import uuid
from pathlib import Path

import attrs

import hab
from hab.files import read_text
from hab.files.text import read_prompt
from hab.record import labels, query
from hab.record.lineage import Edit, NewPrompt
from hab.record.query import Entry
from hab.terminal import listed
from hab_branch.planning import Parent, Planner
from hab_engine.building import read_instruction, reworded
from hab_engine.plan import Branch
from hab_engine.replay.cassette import read_calls
from hab_engine.replay.prompts import system_prompt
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


@attrs.frozen(kw_only=True)
class Fix:
    """What the user changes at the step, besides the model."""

    message: str | None = None
    reply: Path | hab.Json | None = None
    system_prompt: str | None = None
    instruction: str | None = None

    @classmethod
    def read(
        cls, message: str | None, reply: Path | hab.Json | None, system_prompt: str | None, instruction: Path | None
    ) -> "Fix":
        """`system_prompt` is a text or a file, as a harness's option is."""
        if message is not None and not message.strip():
            raise hab.HabError("The message is empty.", "Give some text, or leave --message out.")
        texts = message, None if system_prompt is None else read_prompt(system_prompt), read_instruction(instruction)
        message, system_prompt, told = (text and text.encode(errors="replace").decode() for text in texts)
        _refuse_key([message, system_prompt, told])
        return cls(message=message, reply=reply, system_prompt=system_prompt, instruction=told)


def branch(entry: Entry, step: int | None, fix: Fix, options: hab.RunOptions, watcher: Watcher) -> Session | None:
    """With no `step`, it branches at the attempt's error step."""
    planner, name = Planner(entry.run, options), f"Attempt {entry.attempt.attempt_id[:8]}"
    try:
        parent = planner.admit(entry)
    except hab.HabError as error:
        raise hab.HabError(f"{name} cannot be branched. {error.cause}", error.fix) from error
    if step is None and (found := labels.error_step(entry.run, entry.attempt)):
        step = found.step
    if step is None:
        raise no_error_step(entry.run, f"{name} does not have")
    return planner.start([fork_with(planner, parent, step, fix)], watcher)


def no_error_step(run: hab.Run, subject: str) -> hab.HabError:
    return hab.HabError(f"{subject} an error step.", f"Run `hab locate {run.path}` first, or give a --step.")


def fork_with(planner: Planner, parent: Parent, step: int, fix: Fix) -> Branch:
    """The branch that makes the fix at that step. Its lineage names each change."""
    planner.live_agent(parent)
    if not 1 <= step <= len(parent.usages):
        raise hab.HabError(f"The attempt has no step {step}.", f"Give a --step from 1 to {len(parent.usages)}.")
    edited = None if fix.reply is None else _read_reply(fix.reply, parent.trajectory().turns[step - 1].reply)
    _refuse_key(repr(edited))
    edits: dict[Edit, object] = {
        "message": fix.message,
        "reply": edited,
        "system_prompt": fix.system_prompt,
        "instruction": fix.instruction,
        "model": planner.changes_model(parent),
    }
    prompt = _new_prompt(parent, planner.task(parent), step, fix) if fix.system_prompt or fix.instruction else None
    fork = planner.fork(parent, step, tuple(name for name, edit in edits.items() if edit))
    return attrs.evolve(fork, message=fix.message, reply=edited, prompt=prompt)


def _new_prompt(parent: Parent, task: hab.Task, step: int, fix: Fix) -> NewPrompt:
    """Raises `HabError` unless the model would get a new prompt at that step, and still be told its task."""
    own = parent.plan_agent.instruction
    old = reworded(task.instruction, own.text if own else None).strip()
    calls = [call for call in read_calls(parent.run, parent.attempt) if call.reply and call.step <= step]
    history = calls[-1].history
    places = [at for at, event in enumerate(history) if isinstance(event, hab.Message) and old in event.text]
    if fix.system_prompt and places == [0] and system_prompt(history):
        cause = "The agent puts the task's instruction in its system prompt, so a new one would lose the task."
        raise hab.HabError(cause, "Try --instruction or --message alone.")
    if fix.instruction and not places:
        cause = "At that step the agent did not send the task's instruction word for word, so it cannot be replaced."
        raise hab.HabError(cause, "Try --system-prompt, --message or another --step.")
    told = fix.instruction and reworded(task.instruction, fix.instruction)
    # The parent may be a branch that was sent other prompts than its agent's.
    *_, last_told = old, *(each.instruction for call in calls for each in call.prompts if each.instruction)
    last_system = system_prompt(parent.trajectory().numbered_steps[step - 1].shown)
    for name, new, last in (("system prompt", fix.system_prompt, last_system), ("instruction", told, last_told)):
        if new and last and new.strip() == last.strip():
            raise hab.HabError(f"The model was already sent that {name} at that step.", "Change it, or leave it out.")
    return NewPrompt(system=fix.system_prompt, instruction=told)


def _refuse_key(given: object) -> None:
    if hab.redact(given) != given:
        raise hab.HabError(
            "The message, prompt or reply holds a key, which would be stored with the run.", "Take it out."
        )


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
