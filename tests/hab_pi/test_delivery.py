"""Pi's traces, from the command that a user types to a loopback Laminar."""

import os
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import pytest

from hab.testing import Call, ScriptedModel
from support.commands import HAB, hab, ledger
from support.full_mirror import SNAPSHOT, ZIPS
from support.laminar import Laminar

pytestmark = pytest.mark.slow

GUESS = "ls /workspace/data/trials | head -5 > /workspace/submission/eligible_trials.txt"
SCRIPT = [Call("bash", {"command": GUESS})]


def test_pi_through_the_exec_relay_and_the_bash_loop_deliver_the_same_metadata_keys(real_data, tmp_path):
    agents = ["--harness=pi", "--harness=bash-loop", "--model=anthropic/claude-sonnet-5-5"]
    where = ["--source", real_data / "pools" / "ct2022", "--sandbox-option=relay=exec", "--out", tmp_path / "run"]
    with ScriptedModel(SCRIPT) as server, Laminar() as laminar:
        hab("run", *agents, *where, env=server.env | laminar.env)
    traces = {attempt["harness"]: laminar.traces()[attempt["trace_id"]] for attempt in ledger(tmp_path / "run")}
    pi, loop = traces["pi"], traces["bash-loop"]
    assert pi.metadata.keys() == loop.metadata.keys()
    assert (pi.metadata["harness"], loop.metadata["harness"]) == ("pi", "custom/laminar-bash-loop")
    for trace in (pi, loop):
        facts = [trace.metadata[key] for key in ("num_steps", "n_predicted", "gt_event_identified")]
        assert (facts, len(trace.of_type("LLM")), len(trace.of_type("TOOL"))) == ([2, 5, True], 2, 1)


def test_two_keys_and_the_harness_are_all_that_a_user_types(real_data, tmp_path):
    # Invented records must not enter the shared cache under real ids, but Pi need not be installed again.
    toolkits = Path("sandbox/v1/toolkits")
    for home in (Path(os.environ["HAB_HOME"]) / toolkits, (tmp_path / "home" / toolkits).parent):
        home.mkdir(parents=True, exist_ok=True)
    (tmp_path / "home" / toolkits).symlink_to(Path(os.environ["HAB_HOME"]) / toolkits)
    stand_ins = {"HAB_MIRROR": str(tiny_mirror(real_data, tmp_path / "mirror")), "HAB_HOME": str(tmp_path / "home")}

    with ScriptedModel(SCRIPT) as server, Laminar() as laminar, (tmp_path / "said").open("w+") as said:
        env = {**os.environ, **stand_ins, **laminar.env, **{k: v for k, v in server.env.items() if "ANTHROPIC" in k}}
        command = [*HAB, "run", "--harness", "pi"]
        with subprocess.Popen(command, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=said) as process:
            try:
                while not laminar.spans and process.poll() is None:
                    time.sleep(0.1)
            finally:
                process.send_signal(signal.SIGINT)
    assert process.returncode == 130, (tmp_path / "said").read_text()
    assert "110 tasks" in (tmp_path / "said").read_text()
    (run,) = (tmp_path / "runs").iterdir()
    trace = next(iter(laminar.traces().values()))
    (attempt,) = (attempt for attempt in ledger(run) if attempt["trace_id"] == trace.root.trace_id)
    assert (attempt["status"], trace.root.name) == ("scored", attempt["task_id"])
    facts = [trace.metadata[key] for key in ("harness", "model_provider", "num_steps", "gt_event_identified")]
    assert facts == ["pi", "anthropic", 2, True]


def tiny_mirror(real_data, folder):
    """The real topics and judgments, and a one-line record for each judged trial."""
    shutil.copytree(real_data / "trec", folder)
    lines = [line for year in (2021, 2022) for line in (folder / f"qrels{year}.txt").read_text().splitlines()]
    trials = sorted({line.split()[2] for line in lines})
    for part, name in enumerate(ZIPS):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for trial in trials[part :: len(ZIPS)]:
                record = f"<clinical_study><id_info><nct_id>{trial}</nct_id></id_info></clinical_study>"
                archive.writestr(f"{SNAPSHOT}.part{part + 1}/{trial[:7]}xxxx/{trial}.xml", record)
    return folder
