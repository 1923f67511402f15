"""For baselines with no model: run one script in the sandbox, where it sees only what an agent would see."""

import time
from collections.abc import Mapping
from importlib.resources.abc import Traversable

import hab

_BASH = hab.Tool("bash", "Run a command.", {"type": "object", "properties": {"command": {"type": "string"}}})


async def run_script(
    script: Traversable,
    instruction: str,
    sandbox: hab.Sandbox,
    recorder: hab.Recorder,
    *arguments: str,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run `python3 SCRIPT DATA ANSWER ARGUMENTS` and record it as one step. Raises `Fault` if the script fails."""
    await sandbox.put(f"/tmp/{script.name}", script.read_bytes())
    command = " ".join(("python3", f"/tmp/{script.name}", "/workspace/data", "$HAB_ANSWER_PATH", *arguments))
    call = hab.ToolCall("script", _BASH.name, {"command": command})
    recorder.offer([_BASH])
    recorder.add(hab.Message("user", instruction), hab.Reply(tool_calls=(call,), finish="tool_calls"))
    started_at = time.time()
    output = await sandbox.run(command, env=env or {})
    recorder.add(hab.ToolResult(call.id, output.text, output.exit_code != 0, started_at))
    if output.exit_code:
        raise hab.Fault(
            hab.Ending.HARNESS, f"{script.name} exited with {output.exit_code}: {output.text.strip()[-500:]}"
        )
