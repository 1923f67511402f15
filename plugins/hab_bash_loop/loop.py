"""Ask the model, run its tool calls, and repeat until it replies without one."""

import time

import attrs

import hab
from hab.files.text import read_prompt
from hab_bash_loop.context import Context, shorten
from hab_bash_loop.images import BadImage, has_images, read_image
from hab_bash_loop.tools import BASH, SYSTEM_PROMPT, VIEW_IMAGE, WRITE_SUBMISSION


class _BadCall(Exception):
    """A tool call that cannot be carried out. The model is told why."""


@attrs.define(kw_only=True, slots=False)
class BashLoop(hab.Harness):
    """A model with a shell. docs/reference/harnesses.md describes the options."""

    name = "bash-loop"
    trace_name = "custom/laminar-bash-loop"
    version = "1"
    exceptions_are_bugs = True

    max_steps: int = attrs.field(default=120, validator=attrs.validators.ge(1))
    exec_timeout_sec: float = attrs.field(default=300, validator=[attrs.validators.gt(0), attrs.validators.le(86_400)])
    max_output_chars: int = attrs.field(default=16_000, validator=attrs.validators.ge(100))
    max_context_chars: int = attrs.field(default=400_000, validator=attrs.validators.ge(100))
    view_images: bool | None = None
    system_prompt: str = attrs.field(default=SYSTEM_PROMPT, converter=read_prompt)

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        answer_path = (await sandbox.run('printf %s "${HAB_ANSWER_PATH-}"')).text
        tools = [BASH, WRITE_SUBMISSION] if answer_path else [BASH]
        if await has_images(sandbox) if self.view_images is None else self.view_images:
            tools.append(VIEW_IMAGE)
        context = Context(self.max_context_chars)

        async def use(call: hab.ToolCall) -> hab.ToolResult:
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
                    result = await use(call)
                except (_BadCall, BadImage) as error:
                    result = hab.ToolResult(call.id, shorten(f"Error: {error}", self.max_output_chars), is_error=True)
                add(attrs.evolve(result, started_at=started_at, finished_at=time.time()))
        raise hab.Stop(hab.Ending.MAX_STEPS)

    async def _bash(self, sandbox: hab.Sandbox, command: str) -> tuple[str, bool]:
        # Enough bytes that the sandbox's own cut, if it makes one, falls within ours.
        output = await sandbox.run(command, timeout_sec=self.exec_timeout_sec, max_bytes=8 * self.max_output_chars)
        # Stores of traces refuse NUL, and it tells a model nothing.
        text = shorten(output.text.replace("\0", "\N{REPLACEMENT CHARACTER}"), self.max_output_chars, output.omitted)
        if output.timed_out:
            status = f"[killed after {self.exec_timeout_sec:g} seconds]"
        elif output.exit_code:
            status = f"[exit status {output.exit_code}]"
        else:
            return text if text.strip() else "[no output]", False
        return f"{text.removesuffix('\n')}\n{status}" if text else status, True


def _argument(call: hab.ToolCall, tools: list[hab.Tool]) -> str:
    """The one string that each of our tools takes."""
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
    # JSON can spell half of a surrogate pair, which is not text.
    return value.encode(errors="replace").decode()


async def _write_submission(sandbox: hab.Sandbox, path: str, content: str) -> str:
    try:
        await sandbox.put(path, content.encode())
    except OSError as error:
        raise _BadCall(f"cannot write {path}: {error.strerror or error}.") from error
    return f"Wrote {len(content):,} characters to {path}."
