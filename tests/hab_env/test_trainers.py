"""Real trainers. Both tests are opt-in, and CONTRIBUTING.md says what each needs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import hab
from hab_bash_loop.tools import BASH, WRITE_SUBMISSION
from hab_models import chat_messages as chat
from support import matching

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run_in(variable, folder, script, *arguments, **env):
    if not (python := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hugging-face"), **env}
    command = [python, Path(__file__).with_name(script), *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_the_documented_grpo_example_learns_and_a_fault_stops_it(examples, tmp_path):
    trained, broken = run_in("HAB_TEST_TRL", tmp_path, "train_grpo.py", tmp_path / "model", examples["TRL's GRPO"])
    tools = chat.tools([BASH, WRITE_SUBMISSION])
    assert trained == {"steps": 2, "has_learned": True, "rewards": [0.5, 0.5], "tools": tools}
    assert broken["steps"] == 0 and "no room for a sandbox" in broken["fault"]

    run = hab.Run.open(tmp_path / "runs" / "grpo")
    attempts = sorted(run.attempts(), key=lambda attempt: attempt.reward)
    assert [(each.reward, each.metadata.get("incomplete")) for each in attempts] == [(0, None)] * 2 + [(1, None)] * 2
    _, wrong, last = run.trajectory(attempts[0]).turns
    answers = [(call.name, result.text) for call, result in chat.paired(wrong)[0]]
    assert answers == [
        ("bash", "Error: bash needs the argument `command`, as a string."),
        ("python", "{'error': 'Tool python not found.'}"),
    ]
    assert last.reply.text == "Done."


def test_built_tasks_load_in_the_harbor_readers_of_trl_and_verifiers(tmp_path):
    tasks = matching.build(tmp_path / "tasks", "sample")
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m Tasks"):
        subprocess.run(["git", *command.split()], cwd=tmp_path / "tasks", check=True, capture_output=True)
    seen = run_in("HAB_TEST_HARBOR_READERS", tmp_path, "readers.py", tmp_path / "tasks", HOME=str(tmp_path))
    assert seen["trl"] == [task.id for task in tasks]
    assert "needs a pullable docker_image" in seen["verifiers"]
    without_data = {"image": None, "uploads_data": False, "hosts": [], "has_own_verifier": True}
    expected = {task.id: {"prompt": task.instruction.strip(), **without_data} for task in tasks}
    assert seen["verifiers_without_dockerfile"] == expected
