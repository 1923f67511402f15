"""Ask the model, run its tool calls, and repeat until it replies without one."""

import time
from collections.abc import Callable
from typing import Annotated

import attrs
from attrs.validators import ge, gt, le

import hab
from hab.files.text import read_prompt
from hab_bash_loop.tools import (
    BASH,
    MAX_BYTES_IN_CONTEXT,
    MAX_IMAGES_IN_CONTEXT,
    SYSTEM_PROMPT,
    VIEW_IMAGE,
    WRITE_SUBMISSION,
    BadImage,
    has_images,
    read_image,
)


class _BadCall(Exception):
    """A tool call that cannot be carried out. The model is told why."""


@attrs.define(kw_only=True, slots=False)
class BashLoop(hab.Harness):
    """A model with a shell."""

    name = "bash-loop"
    trace_name = "custom/laminar-bash-loop"
    version = "1"
    exceptions_are_bugs = True
    takes_helpers = False

    max_steps: Annotated[int, "Model turns before the attempt is scored as it stands."] = attrs.field(
        default=120, validator=ge(1)
    )
    exec_timeout_sec: Annotated[float, "Seconds before a command is killed. The model gets its output so far."] = (
        attrs.field(default=300, validator=[gt(0), le(86_400)])
    )
    max_output_chars: Annotated[int, "A longer command output is cut to its start and end."] = attrs.field(
        default=16_000, validator=ge(100)
    )
    max_context_chars: Annotated[int, "Above this much tool output, the oldest is removed until half is free."] = (
        attrs.field(default=400_000, validator=ge(100))
    )
    view_images: Annotated[bool | None, "Offer the tool view_image. By default, only if the task has images."] = None
    system_prompt: Annotated[str, "The system prompt, as text or a file."] = attrs.field(
        default=SYSTEM_PROMPT, converter=read_prompt
    )

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        answer_path = (await sandbox.run('printf %s "${HAB_ANSWER_PATH-}"')).text
        tools = [BASH, WRITE_SUBMISSION] if answer_path else [BASH]
        if await has_images(sandbox) if self.view_images is None else self.view_images:
            tools.append(VIEW_IMAGE)
        context = Context(self.max_context_chars)

        async def run_tool(call: hab.ToolCall) -> hab.ToolResult:
            argument = _argument(call, tools)
            if call.name == BASH.name:
                return hab.ToolResult(call.id, *await self._bash(sandbox, argument))
            if call.name == WRITE_SUBMISSION.name:
                return hab.ToolResult(call.id, await _write_submission(sandbox, answer_path, argument))
            image, description = await read_image(sandbox, argument)
            if not context.has_room_for(image):
                raise _BadCall("this turn has as many images as can be shown at once. View this one in the next.")
            return hab.ToolResult(call.id, description, images=(image,))

        def add(*events: hab.Event) -> None:
            recorder.add(*events)
            context.events += events

        add(hab.Message("system", self.system_prompt), hab.Message("user", instruction))
        for _ in range(self.max_steps):
            context.make_room()
            reply = await model.complete(context.events, tools)
            add(reply)
            if reply.finish == "refusal" or not reply.tool_calls:
                return
            for call in reply.tool_calls:
                started_at = time.time()
                try:
                    result = await run_tool(call)
                except (_BadCall, BadImage) as error:
                    result = hab.ToolResult(call.id, shorten(f"Error: {error}", self.max_output_chars), is_error=True)
                add(attrs.evolve(result, started_at=started_at, finished_at=time.time()))
        raise hab.Stop(hab.Ending.MAX_STEPS)

    async def _bash(self, sandbox: hab.Sandbox, command: str) -> tuple[str, bool]:
        # Request enough bytes that any cut by the sandbox falls inside the part that we cut anyway.
        output = await sandbox.run(command, timeout_sec=self.exec_timeout_sec, max_bytes=8 * self.max_output_chars)
        # Trace stores reject NUL, and it means nothing to a model.
        text = shorten(output.text.replace("\0", "\N{REPLACEMENT CHARACTER}"), self.max_output_chars, output.omitted)
        if output.timed_out:
            status = f"[killed after {self.exec_timeout_sec:g} seconds]"
        elif output.exit_code:
            status = f"[exit status {output.exit_code}]"
        else:
            return text if text.strip() else "[no output]", False
        return f"{text.removesuffix('\n')}\n{status}" if text else status, True


def _argument(call: hab.ToolCall, tools: list[hab.Tool]) -> str:
    """Validate a call and return its argument. Each of our tools takes a single string."""
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        raise _BadCall(f"there is no tool named {call.name!r}. Use {' or '.join(tool.name for tool in tools)}.")
    if call.malformed is not None:
        raise _BadCall("the arguments are not a valid JSON object, so nothing was done. Make the call again.")
    (name,) = tool.parameters["required"]
    value = call.arguments.get(name)
    if not isinstance(value, str):
        raise _BadCall(f"{tool.name} needs the argument `{name}`, as a string.")
    if "\0" in value and tool is not WRITE_SUBMISSION:
        raise _BadCall(f"a {name} cannot hold a NUL character.")
    # JSON can encode a lone surrogate, which is not valid text.
    return value.encode(errors="replace").decode()


async def _write_submission(sandbox: hab.Sandbox, path: str, content: str) -> str:
    try:
        await sandbox.put(path, content.encode())
    except OSError as error:
        raise _BadCall(f"cannot write {path}: {error.strerror or error}.") from error
    return f"Wrote {len(content):,} characters to {path}."


REMOVED = "[This output was removed to save space. Run the command again if you need it.]"
IMAGE_REMOVED = "[This image was removed to save space. View it again if you need it.]"


def shorten(text: str, limit: int, omitted_bytes: int = 0) -> str:
    """`limit` characters from the start and end of `text`, around a note. `omitted_bytes` are already missing."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 2], text[len(text) - limit // 2 :]
    cut = f"about {len(text) - limit + omitted_bytes:,}" if omitted_bytes else f"{len(text) - limit:,}"
    return f"{head}\n[... {cut} characters truncated ...]\n{tail}"


@attrs.define
class Context:
    """The conversation as it is sent to the model. `limit` is its maximum tool output, in characters."""

    limit: int
    events: list[hab.Event] = attrs.field(factory=list)

    def make_room(self) -> None:
        """Once tool outputs or images exceed their limit, remove the oldest until half of the limit is free.

        Each removal invalidates the provider's cache from that point on, so removals are rare and in bulk. Output that
        the model has not yet seen is never removed.
        """
        self._free(lambda result: len(result.text), self.limit)
        self._free(_image_bytes, MAX_BYTES_IN_CONTEXT)

    def has_room_for(self, image: hab.Image) -> bool:
        """Whether one request can hold `image` and the images that the model has not yet seen."""
        unseen = [event for event in self.events[self._last_reply() :] if isinstance(event, hab.ToolResult)]
        return sum(map(_image_bytes, [*unseen, hab.ToolResult("", "", images=(image,))])) <= MAX_BYTES_IN_CONTEXT

    def _free(self, size_of: Callable[[hab.ToolResult], int], limit: int) -> None:
        size = sum(size_of(event) for event in self.events if isinstance(event, hab.ToolResult))
        if size <= limit:
            return
        for at, event in enumerate(self.events[: self._last_reply()]):
            if size <= limit // 2:
                break
            if isinstance(event, hab.ToolResult):
                note = attrs.evolve(event, text=IMAGE_REMOVED if event.images else REMOVED, images=())
                if (saved := size_of(event) - size_of(note)) > 0:
                    self.events[at] = note
                    size -= saved

    def _last_reply(self) -> int:
        return max(at for at, event in enumerate(self.events) if isinstance(event, hab.Reply))


def _image_bytes(result: hab.ToolResult) -> int:
    # A small image counts as a full share, so that one limit bounds both the total size and the number of images.
    return sum(max(len(image.data), MAX_BYTES_IN_CONTEXT // MAX_IMAGES_IN_CONTEXT) for image in result.images)
