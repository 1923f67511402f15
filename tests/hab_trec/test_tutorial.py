"""docs/guides/write-a-source.md, from `hab new source` to a run, with a real wheel installed."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hab
from hab.testing import Say, ScriptedModel
from support.commands import ledger

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/guides/write-a-source.md"
PRELUDE = """
set -e
pip() {
  python -m uv pip "$@" -q --no-cache --offline --no-build-isolation --reinstall --python python --target "$PYTHONPATH"
}
"""


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The package's folder, and all that the commands printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    steps = [
        code if language == "sh" else f"printf %s {shlex.quote(code)} > hab_trec_2030/__init__.py"
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    ]
    vote = json.dumps({"verdict": "eligible", "confidence": 0.9, "reason": "Every criterion is met."})
    with ScriptedModel([Say(vote)]) as model:
        environment = {
            **os.environ,
            **model.env,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(folder / "site"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        script = PRELUDE + "\n".join(steps)
        done = subprocess.run(["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "hab-trec-2030", done.stdout


def test_the_template_works_unchanged_and_passes_its_tests(followed):
    _, printed = followed
    assert re.search(r"clinical_trial_matching_trec-2030_task_1 .* qrels-unaudited", printed)
    assert "9 passed, 1 skipped" in printed


def test_the_installed_package_ships_its_audited_gold(followed):
    root, _ = followed
    (attempt,) = ledger(root / "runs" / "first")
    assert attempt["passed"] is True
    assert attempt["metadata"]["gold_source"].startswith("llm-audit:")
    assert (attempt["metadata"]["n_gold"], attempt["metadata"]["n_pool"]) == (3, 6)


def test_the_declared_year_builds_the_same_data_from_a_mirror(followed):
    root, _ = followed
    before = hab.Task.load(root / "tasks" / "clinical_trial_matching_trec-2030_task_1")
    after = hab.Task.load(root / "tasks-2030" / "clinical_trial_matching_2030_task_1")
    assert after.inputs() == before.inputs()
    assert (after.metadata["year"], after.metadata["gold_source"]) == (2030, "qrels-unaudited")
