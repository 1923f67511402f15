"""A fault raises, and an abandoned episode leaves nothing running."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

import hab
import hab_env
from hab.testing import Fail, ScriptedModel
from hab_env import grpo
from support.sandboxes import is_running

pytestmark = pytest.mark.slow


def start_sleeper(episode):
    marker = f"9999.{uuid.uuid4().int}"
    episode.call("bash", {"command": f"sleep {marker} >/dev/null 2>&1 & sleep 0.1"})
    assert is_running(marker)
    return marker


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def statuses(run):
    return [attempt.status for attempt in run.attempts()]


def test_leaving_the_block_abandons_an_episode(env, task_id):
    with pytest.raises(ZeroDivisionError), env.episode(task_id) as episode:
        marker = start_sleeper(episode)
        _ = 1 / 0
    assert not is_running(marker) and statuses(env.run)[-1] == "cancelled"
    with pytest.raises(hab.Fault, match="abandoned"):
        episode.finish()


def test_a_cancelled_task_abandons_its_episode_in_the_middle_of_a_command(env, task_id):
    marker = f"9999.{uuid.uuid4().int}"

    async def work():
        async with env.episode(task_id) as episode:
            await episode.acall("bash", {"command": f"sleep {marker}"})

    async def main():
        task = asyncio.create_task(work())
        await asyncio.to_thread(eventually, lambda: is_running(marker))
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert not is_running(marker) and statuses(env.run)[-1] == "cancelled"


def test_garbage_collection_and_closing_abandon_episodes(tmp_path):
    env = hab_env.Environment(source="sample", limit=1, out=tmp_path / "run")
    dropped, kept = env.episode(env.task_ids[0]), env.episode(env.task_ids[0])
    markers = start_sleeper(dropped), start_sleeper(kept)
    del dropped
    gc.collect()
    eventually(lambda: statuses(env.run) == ["cancelled"])
    assert [*map(is_running, markers)] == [False, True]
    starting = env.episode(env.task_ids[0])
    env.close()
    assert not is_running(markers[1]) and statuses(env.run) == ["cancelled"] * 3
    for use in (lambda: env.episode(env.task_ids[0]), lambda: starting.call("bash", {})):
        with pytest.raises(hab.HabError, match="closed"):
            use()


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"], ids=["exits", "is killed"])
def test_an_interpreter_that_ends_leaves_nothing_running(tmp_path, ending):
    marker = f"9999.{uuid.uuid4().int}"
    (tmp_path / "trainer.py").write_text(
        f"""import os, hab_env
env = hab_env.Environment(source="sample", limit=1, out="run")
episode = env.episode(env.task_ids[0])
episode.call("bash", {{"command": "sleep {marker} >/dev/null 2>&1 &"}})
{ending}"""
    )
    done = subprocess.run([sys.executable, "trainer.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (-9 if ending else 0, "")
    eventually(lambda: not is_running(marker))
    run = hab.resume(tmp_path / "run") if ending else hab.Run.open(tmp_path / "run")
    (attempt,) = run.attempts()
    assert attempt.status == "cancelled" and len(run.trajectory(attempt).turns) == 1


def test_a_broken_service_raises_from_the_call_and_from_trls_reward(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError("the clinic is down")

    monkeypatch.setenv("OPENAI_API_KEY", "unused-key")
    monkeypatch.setattr("hab_cases.encounters.clinic.Clinic.answer", broken)
    with hab_env.Environment(suite="encounters", source="sample", limit=1, out=tmp_path / "run") as env:
        slot = grpo.environment_factory(env)()
        slot.reset(task_id=env.task_ids[0], prompt=[])
        with pytest.raises(hab.Fault, match="clinic is down"):
            asyncio.run(slot.bash(command="patient ask pain"))
        with pytest.raises(hab.Fault, match="clinic is down") as raised:
            asyncio.run(grpo.reward([slot.episode.messages], [[{"role": "assistant", "content": "Oh."}]], [slot]))
    (attempt,) = env.run.attempts()
    assert (raised.value.kind, attempt.status, attempt.reward) == ("service", "error", None)


def test_a_refused_judge_raises_from_finish_and_from_every_later_episode(tmp_path, monkeypatch):
    with ScriptedModel(lambda _: Fail(401)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with hab_env.Environment(suite="medrbench", source="sample", limit=1, out=tmp_path / "run") as env:
            episode = env.episode(env.task_ids[0])
            episode.call("write_submission", {"content": "Diagnosis: influenza"})
            with pytest.raises(hab.Fault) as raised:
                episode.finish()
            with pytest.raises(hab.Fault):
                env.episode(env.task_ids[0])
    assert (raised.value.kind, statuses(env.run)) == ("judge", ["error"])


def test_a_sandbox_that_does_not_start_raises(env, task_id, monkeypatch):
    async def refuse(*_, **__):
        raise OSError("no room for a sandbox")

    monkeypatch.setattr("hab_harbor.sandbox.bubblewrap.Bubblewrap.start", refuse)
    with pytest.raises(hab.Fault, match="no room") as raised, env.episode(task_id):
        pass
    assert (raised.value.kind, statuses(env.run)[-1]) == ("sandbox", "error")


@pytest.mark.parametrize("is_called_again", [True, False])
def test_a_sandbox_that_dies_between_calls_does_not_give_a_reward_of_0(env, task_id, is_called_again):
    def children(parent="self"):
        return {pid for path in Path("/proc", parent).glob("task/*/children") for pid in path.read_text().split()}

    others = children()
    with env.episode(task_id) as episode:
        marker = start_sleeper(episode)
        (bubblewrap,) = children() - others
        (init,) = children(bubblewrap)
        os.kill(int(init), signal.SIGKILL)
        eventually(lambda: not is_running(marker))
        if is_called_again:
            with pytest.raises(hab.Fault):
                episode.call("bash", {"command": "true"})
        with pytest.raises(hab.Fault) as raised:
            episode.finish()
    assert (raised.value.kind, statuses(env.run)[-1]) == ("sandbox", "error")
