"""The harness `meds-rules`, which runs the reference solver."""

from importlib.resources import files

import hab
from hab.script_harness import run_script


class MedsRules(hab.Harness):
    """Parses the requirements of an ehr-meds task, and carries them out with pandas."""

    name = "meds-rules"
    version = "1"
    needs_model = False

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        if b"MEDS" not in (await sandbox.get("/workspace/data/requirements.md") or b""):
            cause = "The baseline meds-rules only converts tables to MEDS. Give --suite ehr-meds."
            raise hab.Fault(hab.Ending.HARNESS, cause, fatal=True)
        await run_script(files("hab_ehr.meds") / "reference.py", instruction, sandbox, recorder)
