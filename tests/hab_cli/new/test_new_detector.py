import json
import os
import subprocess
import sys
import tomllib

from click.testing import CliRunner

from hab_cli.new.commands import new
from support.commands import hab, install_plugin
from support.records import RunBuilder, conversation


def test_a_new_detector_passes_its_own_test_and_runs(tmp_path):
    root = tmp_path / "package"
    CliRunner().invoke(new, ["detector", "my-eye", "--out", str(root)], catch_exceptions=False)
    (module,) = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"]["hab"].values()
    env = install_plugin(root, module, "")  # The package comes before this empty module of the same name.
    command = [sys.executable, "-m", "pytest", "-q", "tests"]
    assert "1 passed" in subprocess.run(command, cwd=root, env=os.environ | env, capture_output=True, text=True).stdout
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=conversation(("ls", "files"), ("cat", "Oops")))
    hab("detect", run.path, "--detector=my-eye", "--option=pattern=oops", env=env)
    stored = json.loads((run.path / "predictions" / "my-eye.jsonl").read_bytes())
    assert (stored["score"], stored["step"], stored["model"]) == (0.5, 3, None)
