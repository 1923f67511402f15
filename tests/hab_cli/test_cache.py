import json
import shutil

import pytest

import hab
from support.commands import hab as command

pytestmark = pytest.mark.slow


class Prunes(hab.Harness):
    """Has the whole cache pruned in the middle of its attempt, and then reads its data."""

    name = "prunes"
    needs_model = False

    async def run(self, instruction, sandbox, model, recorder):
        Prunes.said = command("cache", "prune", "--all")
        Prunes.seen = await sandbox.run("ls /workspace/data/trials | wc -l")


def test_pruning_spares_what_a_run_uses_and_what_hab_does_not_know(tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(home := tmp_path / "home"))
    for name in ("sandbox/v1/data/old", "sandbox/v1/toolkits/old", "a-plugin"):
        (home / name).mkdir(parents=True)
        (home / name / "file").write_bytes(bytes(100_000))
    assert command("cache", "prune", "--unused-days", "1").stdout.startswith("Freed 0 bytes")
    assert "in 1 item" in command("cache", "prune").stdout
    assert (home / "sandbox/v1/toolkits/old").exists() and not (home / "sandbox/v1/data/old").exists()

    hab.run(harness=Prunes, source="sample", limit=1, out=tmp_path / "run")
    assert "that a run uses" in Prunes.said.stderr
    assert int(Prunes.seen.text) > 50
    shutil.rmtree(tmp_path / "run")
    left = {entry["kind"]: entry["in_use"] for entry in json.loads(command("cache", "--json").stdout)}
    assert left == {"unpacked task data": True, "task files that runs share": False, "a-plugin": False}
    assert "a-plugin" in command("cache").stdout
