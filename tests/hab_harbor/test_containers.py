"""Real containers, through Harbor. Slow, so run only with HAB_TEST_ENGINE=podman or docker."""

import os
import subprocess
import threading

import pytest

from hab.testing import Call, Say, ScriptedModel
from hab_harbor.renderer import BASE_IMAGE
from support.commands import HAB, hab, ledger
from support.matching import build
from support.sandboxes import ANSWER, GOLD, ONLY_INSIDE, attempt, foreign, render

ENGINE = os.environ.get("HAB_TEST_ENGINE", "")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ENGINE, reason="set HAB_TEST_ENGINE to podman or docker"),
    pytest.mark.timeout(1200),
]


def engine(*arguments):
    return subprocess.run([ENGINE, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.fixture(autouse=True)
def _base_image():
    if not engine("image", "ls", "--quiet", BASE_IMAGE):
        pytest.skip(f"run `{ENGINE} pull {BASE_IMAGE}` first")


def left_by(run):
    names = engine("ps", "--all", "--format", "{{.Names}}") + engine("image", "ls", "--format", "{{.Repository}}")
    return [trial.name for trial in (run / "harbor").iterdir() if trial.name in names]


def test_pi_passes_in_a_container_after_a_killed_run_whose_container_is_removed(tmp_path):
    task = build(tmp_path / "tasks", "sample")[0]
    work = f"ls /sys/class/net; ls data; env; echo '{task.private('gold.txt').decode()}' >{task.answer_path}"
    asked, run = threading.Event(), tmp_path / "run"

    def script(request):
        if not asked.is_set():
            asked.set()
            first.kill()
        return Say("Done.") if request.turn else Call("bash", {"command": work})

    with ScriptedModel(script) as model:
        options = ["--source", "sample", "--task", task.id, "--sandbox", ENGINE, "--out", run]
        first = subprocess.Popen(
            [*HAB, "run", "--harness", "pi", "--model", "anthropic/m", *options], env=os.environ | model.env
        )
        first.wait()
        assert asked.is_set()
        assert left_by(run)
        hab("resume", run, env=model.env, timeout=1000)

    assert [(line["status"], line["passed"]) for line in ledger(run)] == [("cancelled", None), ("scored", True)]
    [shown] = model.requests[-1].results
    assert shown.startswith("lo\ntopic.txt\n")
    assert model.key not in shown
    assert left_by(run) == []


def test_an_agent_that_kills_everything_is_scored(tmp_path):
    async def agent(sandbox):
        assert (await sandbox.run(f"{ONLY_INSIDE} kill -9 -1; sleep 60")).exit_code == 137
        await sandbox.put(ANSWER, GOLD)

    assert attempt(render(tmp_path), agent, sandbox=ENGINE).verified.reward == 1


def test_a_third_party_task_keeps_its_service_and_loses_the_agents_processes(tmp_path):
    task = foreign(
        tmp_path,
        f"""FROM {BASE_IMAGE}\nRUN echo 'sleep 7001 & exec "$@"' >/start\nENTRYPOINT ["bash", "/start"]\n""",
        config='[environment]\nnetwork_mode = "no-network"',
        test="cat /proc/*/cmdline >/tmp/all; grep -qa 7001 /tmp/all && ! grep -qa 7002 /tmp/all\n"
        "echo $((1 - $?)) >/logs/verifier/reward.txt",
    )

    assert attempt(task, lambda sandbox: sandbox.run("setsid sleep 7002 &"), sandbox=ENGINE).verified.reward == 1
