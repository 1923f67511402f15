"""The harness `quality-rules`, which runs the reference solver."""

from importlib.resources import files

import hab
from hab.script_harness import run_script


class QualityRules(hab.Harness):
    """Checks the tables of an ehr-quality task against rules of medicine."""

    name = "quality-rules"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        if not (await sandbox.get("/workspace/data/patients.csv") or b"").startswith(b"row_id,"):
            cause = "The baseline quality-rules only checks tables for errors. Give --suite ehr-quality."
            raise hab.Fault(hab.Ending.HARNESS, cause, fatal=True)
        await run_script(files("hab_ehr.quality") / "reference.py", instruction, sandbox, recorder)
