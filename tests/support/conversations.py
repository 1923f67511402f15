"""Attempts with several conversations, or with images, derived from requests as a run derives them."""

import io
import uuid

import PIL.Image

import hab
from hab.record.derivation import derive
from hab.record.history import store_images
from hab.record.journal import Contents, Journal
from support.records import BASH

TASK = hab.Message("user", "Find the trials.")


def png(colour):
    PIL.Image.new("RGB", (4, 3), colour).save(data := io.BytesIO(), "PNG")
    return hab.Image("image/png", data.getvalue())


def bash(call_id, command, **more):
    return hab.Reply(tool_calls=(hab.ToolCall(call_id, "bash", {"command": command}),), finish="tool_calls", **more)


def add_calls(run, calls, **fields):
    """Add an attempt to a `RunBuilder`. Each call is the history that was sent, followed by its reply."""
    folder = run.path.parent / f"journal-{uuid.uuid4().hex}"
    folder.mkdir()
    journal = Journal(folder / "journal.jsonl")
    for *history, reply in calls:
        tools = [BASH] if history[0] == TASK else []
        journal.reply(journal.request(history, tools, {}), reply)
    attempt = run.add(trajectory=derive(Contents().read(journal))[0], journal="journal.jsonl", **fields)
    store_images((event for call in calls for event in call), (run.path / attempt.trajectory).parent)
    return attempt


def loop(*events):
    """The calls of a plain loop that came to this history."""
    return [events[: at + 1] for at, event in enumerate(events) if isinstance(event, hab.Reply)]


_LOOKED = (TASK, bash("a", "cat a"), hab.ToolResult("a", "all of a"))
#: Two steps, a side call, and then two steps with the first output masked.
MASKED = [
    *loop(*_LOOKED, bash("b", "cat b")),
    (hab.Message("user", "Name this chat."), hab.Reply(text="Trials")),
    *loop(
        *_LOOKED[:2],
        hab.ToolResult("a", "[removed]"),
        bash("b", "cat b"),
        hab.ToolResult("b", "all of b"),
        bash("c", "submit"),
        hab.ToolResult("c", ""),
        hab.Reply(text="Done."),
    )[2:],
]
_TWO_CALLS = hab.Reply(tool_calls=(hab.ToolCall("a", "bash"), hab.ToolCall("b", "bash")))
_DONE = hab.Reply(text="Done.")
PARALLEL = loop(TASK, _TWO_CALLS, hab.ToolResult("a", "1"), hab.ToolResult("b", "2"), _DONE)
MALFORMED = loop(
    TASK, hab.Reply(tool_calls=(hab.ToolCall("a", "bash", malformed="{"),)), hab.ToolResult("a", "?"), _DONE
)
REASONED = loop(TASK, bash("a", "ls", reasoning="Look."), hab.ToolResult("a", "files"), _DONE)


def looking_at(*images):
    """The calls of an agent that is shown each image by a tool."""
    events = [TASK]
    for number, image in enumerate(images):
        events += [bash(f"v{number}", f"view {number}"), hab.ToolResult(f"v{number}", "An image.", images=(image,))]
    return loop(*events, hab.Reply(text="Done."))


def with_a_clock(n_steps, output="files"):
    """The calls of an agent whose system prompt changes at each step, so that each starts a conversation."""
    history = [TASK]
    for step in range(n_steps):
        reply = bash(f"c{step}", f"cat {step}") if step < n_steps - 1 else _DONE
        yield (hab.Message("system", f"{n_steps - step} steps are left."), *history, reply)
        history += [reply, hab.ToolResult(f"c{step}", f"{step}: {output}")]
