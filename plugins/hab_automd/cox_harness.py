"""The harness `cox`. It runs cox.py in the sandbox, so it sees only what an agent would see."""

import time
from importlib.resources import files

import hab

_SCRIPT = "/tmp/cox.py"
_COMMAND = f"python3 {_SCRIPT} /workspace/data $HAB_ANSWER_PATH"
_BASH = hab.Tool("bash", "Run a command.", {"type": "object", "properties": {"command": {"type": "string"}}})


class Cox(hab.Harness):
    """Fits a Cox model with piecewise-linear effects to an Auto-MD survival task."""

    name = "cox"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        if await sandbox.get("/workspace/data/time_grid.csv") is None:
            advice = "Choose such tasks with --suite automd and --task."
            raise hab.Fault(hab.Ending.HARNESS, f"The baseline cox only fits survival tasks. {advice}", fatal=True)
        await sandbox.put(_SCRIPT, (files("hab_automd") / "cox.py").read_bytes())
        call = hab.ToolCall("fit", _BASH.name, {"command": _COMMAND})
        recorder.offer([_BASH])
        recorder.add(hab.Message("user", instruction), hab.Reply(tool_calls=(call,), finish="tool_calls"))
        started_at = time.time()
        output = await sandbox.run(_COMMAND, env={"OPENBLAS_NUM_THREADS": "1"})
        recorder.add(hab.ToolResult(call.id, output.text, output.exit_code != 0, started_at))
        if output.exit_code:
            raise hab.Fault(hab.Ending.HARNESS, f"The Cox model could not be fitted: {output.text.strip()[-500:]}")
