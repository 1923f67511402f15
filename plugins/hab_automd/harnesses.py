"""The harnesses `cox` and `classifier`. Each runs a script in the sandbox, so it sees only what an agent would see."""

from importlib.resources import files

import hab
from hab.script_harness import run_script

_COX, _CLASSIFY = files("hab_automd") / "cox.py", files("hab_automd") / "classify.py"
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Cox(hab.Harness):
    """Fits a Cox model to an Auto-MD survival task, and its discrete form, logistic regression, to a yes-or-no task."""

    name = "cox"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        if await sandbox.get("/workspace/data/time_grid.csv") is not None:
            await run_script(_COX, instruction, sandbox, recorder, env=_ONE_THREAD)
        elif await _is_yes_or_no(sandbox):
            await run_script(_CLASSIFY, instruction, sandbox, recorder, "logistic", env=_ONE_THREAD)
        else:
            raise _wrong_task("The baseline cox only fits survival and yes-or-no prediction tasks.")


class Classifier(hab.Harness):
    """Averages logistic regression and gradient boosting on a yes-or-no prediction task."""

    name = "classifier"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        if not await _is_yes_or_no(sandbox):
            raise _wrong_task("The baseline classifier only fits yes-or-no prediction tasks.")
        await run_script(_CLASSIFY, instruction, sandbox, recorder, "logistic", "boosting", env=_ONE_THREAD)


async def _is_yes_or_no(sandbox: hab.Sandbox) -> bool:
    """Whether the task wants one probability for each id."""
    sample = await sandbox.get("/workspace/data/sample_submission.csv") or b""
    return sample.partition(b",")[2].startswith(b"PredictedProbability")


def _wrong_task(cause: str) -> hab.Fault:
    return hab.Fault(hab.Ending.HARNESS, f"{cause} Choose such tasks with --suite and --task.", fatal=True)
