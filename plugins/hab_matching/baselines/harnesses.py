"""The baselines. They work in the sandbox like any agent, so they know nothing that an agent could not."""

import time
from importlib.resources import files
from typing import Annotated

import hab
from hab_matching.baselines.rank import NOT_TRIAL_MATCHING

_SCRIPT = "/tmp/rank.py"
_BASH = hab.Tool(
    "bash",
    "Run a command in the sandbox.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)


class Nop(hab.Harness):
    """Does nothing, to show what an empty answer scores."""

    name = "nop"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        recorder.add(hab.Message("user", instruction))


class Shuffle(hab.Harness):
    """Lists the whole pool in an order that depends on `seed` and the patient alone."""

    name = "random"
    version = "1"
    needs_model = False

    def __init__(self, seed: Annotated[int, "A different seed gives a different order."] = 0) -> None:
        self._seed = seed

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        await _rank(f"random {self._seed}", instruction, sandbox, recorder)


class Bm25(hab.Harness):
    """Lists the whole pool by the BM25 score of each record against the patient's note."""

    name = "bm25"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        await _rank("bm25", instruction, sandbox, recorder)


async def _rank(arguments: str, instruction: str, sandbox: hab.Sandbox, recorder: hab.Recorder) -> None:
    recorder.offer([_BASH])
    recorder.add(hab.Message("user", instruction))
    await sandbox.put(_SCRIPT, (files("hab_matching.baselines") / "rank.py").read_bytes())
    command = f"python3 -I -S {_SCRIPT} {arguments}"
    recorder.add(hab.Reply(tool_calls=(hab.ToolCall("rank", "bash", {"command": command}),), finish="tool_calls"))
    started_at = time.time()
    output = await sandbox.run(command)
    recorder.add(hab.ToolResult("rank", output.text, output.exit_code != 0, started_at))
    if output.exit_code == NOT_TRIAL_MATCHING:
        advice = "The baselines bm25 and random only rank trials: choose another harness for this suite."
        raise hab.Fault(hab.Ending.HARNESS, f"{output.text.strip()} {advice}", fatal=True)
    if output.exit_code:
        raise hab.Fault(hab.Ending.HARNESS, f"`{command}` exited with {output.exit_code}: {output.text.strip()[-500:]}")
