import asyncio
import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import attrs
import pytest

import hab
from hab_harbor import compat
from hab_harbor.containers import Docker
from hab_harbor.runner import HarborRunner
from hab_harbor.sandbox import doctor
from hab_harbor.sandbox.bubblewrap import Bubblewrap
from hab_harbor.stock.harnesses import Oracle
from hab_sandbox import jail
from support.commands import hab as run_hab
from support.sandboxes import ANSWER, GOLD, VERIFIER, attempt, foreign, is_running, job, programs, render

pytestmark = pytest.mark.slow

RUNNER = HarborRunner()


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return render(tmp_path_factory.mktemp("runner"))


async def answer_correctly(sandbox):
    await sandbox.put(ANSWER, GOLD)
    return True


def execute(task, drive=answer_correctly, **settings):
    return asyncio.run(RUNNER.execute(job(task, drive, **settings)))


def test_a_finished_attempt_is_verified_silently_and_can_be_recovered(task, capfd):
    made = job(task, answer_correctly)

    execution = asyncio.run(RUNNER.execute(made))

    assert (execution.answer, execution.verified.reward, execution.verified.passed) == (GOLD, 1, None)
    assert capfd.readouterr() == ("", "")
    asyncio.run(RUNNER.clean(made.folder, made.sandbox))
    assert RUNNER.recover(made.folder, made.attempt_id, task) == execution
    assert RUNNER.recover(made.folder, uuid.uuid4().hex, task) is None
    (made.folder / f"hab-{made.attempt_id}" / "answer").write_bytes(GOLD[:3])
    assert RUNNER.recover(made.folder, made.attempt_id, task) is None
    assert "is damaged (the answer has 3 bytes of 16)" in capfd.readouterr().err


def test_an_ungraded_attempt_runs_no_verifier_and_stores_none_of_the_agents_files(task):
    async def drive(sandbox):
        await sandbox.run(f"echo x | tee {ANSWER} /logs/agent/left /logs/artifacts/left")
        return False

    made = job(task, drive)

    assert asyncio.run(RUNNER.execute(made)) == hab.Execution()
    kept = {path.name for path in (made.folder / f"hab-{made.attempt_id}").rglob("*")}
    assert not kept & {"left", "answer.txt", "reward.txt"}


def test_a_task_with_no_verifier_returns_only_the_answer(tmp_path):
    assert execute(render(tmp_path, verifier=None)) == hab.Execution(answer=GOLD)


def test_harbors_own_time_limit_never_fires(tmp_path):
    async def drive(sandbox):
        await asyncio.sleep(0.3)
        return await answer_correctly(sandbox)

    assert execute(render(tmp_path, timeout_sec=0.01), drive).verified.reward == 1


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("raise KeyError('oops')", "KeyError: 'oops'"),
        ("open('/logs/verifier/reward.txt', 'w').write('nan')", "Non-finite"),
        ("import time; time.sleep(600)", "timed out"),
    ],
)
def test_a_broken_verifier_gives_a_failure_and_no_score(tmp_path, script, complaint):
    limit = 0.5 if "sleep" in script else 60
    execution = execute(render(tmp_path, private={"verify.py": script.encode()}, verifier_timeout_sec=limit))

    assert (execution.answer, execution.verified, execution.failure.kind) == (GOLD, None, "verifier")
    assert complaint in execution.failure.message


def test_a_sandbox_that_cannot_start_is_a_failure(tmp_path):
    task = render(tmp_path)
    (task.path / "environment" / "data.tar").write_bytes(b"no archive" * 200)

    assert "Cannot unpack" in execute(task).failure.message
    assert execute(task, sandbox="nowhere").failure.kind == "sandbox"
    assert execute(attrs.evolve(task, path=tmp_path / "a" / "absent")).failure.kind == "sandbox"


@pytest.mark.parametrize("relay", ["socket", "exec"])
def test_a_sandbox_that_dies_is_a_failure_even_if_the_harness_carries_on(task, relay, monkeypatch):
    monkeypatch.setattr("hab_harbor.sandbox.relay._RETRY_AFTER_SEC", (0, 0))

    async def kill(environment):
        os.killpg(environment._jail.process.pid, signal.SIGKILL)

    async def drive(sandbox):
        await sandbox.with_environment(kill)
        with pytest.raises(hab.Fault):
            await sandbox.run("sleep 600")
        return True

    execution = execute(task, drive, relay=relay)
    assert (execution.verified, execution.failure.kind) == (None, "sandbox")


def test_the_verifier_gets_the_answer_even_if_harbor_loses_it(task, monkeypatch):
    async def fail(*_):
        raise ConnectionResetError

    monkeypatch.setattr(Bubblewrap, "download_file", fail)

    assert execute(task).verified.reward == 1


def test_a_key_in_an_answer_reaches_no_file(task, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := uuid.uuid4().hex)

    execution = attempt(task, lambda sandbox: sandbox.put(ANSWER, b"\xff" + key.encode()))

    assert execution.answer == b"\xff[redacted]"
    assert not any(key.encode() in path.read_bytes() for path in task.path.parents[1].rglob("*") if path.is_file())


def test_a_variable_that_is_not_a_key_is_not_redacted_from_the_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "pneumonia")
    task = render(tmp_path, private={"gold.txt": b"pneumonia", "verify.py": VERIFIER})

    assert attempt(task, lambda sandbox: sandbox.put(ANSWER, b"pneumonia")).verified.reward == 1


def children():
    found = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # A thread that has been joined lingers for a moment.
            found.update((thread / "children").read_text().split())
    return found


@pytest.mark.parametrize("relay", ["socket", "exec"])
def test_cancelling_at_any_moment_leaves_nothing(task, relay):
    marker = f"1000.{uuid.uuid4().int}"

    async def drive(sandbox):
        await sandbox.run(f"setsid sleep {marker} &")
        return True

    async def cancel_after(delay):
        running = asyncio.create_task(RUNNER.execute(job(task, drive, relay=relay)))
        await asyncio.sleep(delay)
        while running.cancel():
            await asyncio.sleep(0.002)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return running.cancelled()

    before, delay = children(), 0.0
    while asyncio.run(cancel_after(delay)):
        assert children() == before
        assert not is_running(marker)
        delay = delay * 1.4 + 0.01
    assert delay > 0


def test_cancelling_just_as_bubblewrap_forks_leaves_nothing(task, tmp_path, monkeypatch):
    # For a millisecond, bubblewrap has a child that would wait for ever if its parent died. This one always has.
    marker = f"1000.{uuid.uuid4().int}"
    forking = f'[ "$1" = --help ] || sleep {marker} & {shutil.which("bwrap")} "$@"; kill $!; wait'
    monkeypatch.setenv("PATH", programs(tmp_path, bwrap=forking), prepend=os.pathsep)
    before = children()

    async def cancel():
        running = asyncio.create_task(RUNNER.execute(job(task, answer_correctly)))
        while children() == before:
            await asyncio.sleep(0)
        while not is_running(marker):
            time.sleep(0.001)  # Blocking, so that the event loop does not get past the spawn.
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled()
        assert children() == before
        assert not is_running(marker)

    asyncio.run(cancel())


@pytest.mark.parametrize("nth_stop", [1, 2], ids=["agent", "verifier"])
def test_cancelling_while_a_sandbox_stops_waits_until_it_has(task, monkeypatch, nth_stop):
    really_stop, started, stopped = Bubblewrap.stop, [], []

    async def cancel():
        async def stop(environment, delete):
            started.append(environment)
            if len(started) == nth_stop:
                running.cancel()
                await asyncio.sleep(0.5)
            await really_stop(environment, delete)
            stopped.append(environment)

        monkeypatch.setattr(Bubblewrap, "stop", stop)
        running = asyncio.create_task(RUNNER.execute(job(task, answer_correctly)))
        await asyncio.wait([running])
        assert running.cancelled()
        assert set(stopped) == set(started)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(cancel())


def test_attempts_leave_nothing_in_memory(task):
    def census():
        gc.collect()
        ours = sum(
            type(each).__module__.startswith(("hab_harbor", "harbor."))
            for each in gc.get_objects()
            if isinstance(type(each).__module__, str)
        )
        loggers = logging.Logger.manager.loggerDict.values()
        return (
            ours,
            len(loggers),
            sum(len(getattr(each, "loggerMap", ())) for each in loggers),
            len(list(Path("/proc/self/fd").iterdir())),
        )

    execute(task)
    before = census()
    execute(task)
    execute(task, relay="exec")
    after = census()
    assert all(now <= then for now, then in zip(after, before, strict=True)), (before, after)


def test_the_oracle_records_what_it_did(task, tmp_path):
    recorder = hab.Recorder(tmp_path / "journal")

    execution = attempt(task, lambda sandbox: Oracle().run(task.instruction, sandbox, None, recorder), relay="exec")

    assert execution.verified.reward == 1
    [turn] = recorder.trajectory().turns
    assert turn.reply.tool_calls[0].arguments == {"command": "/solution/solve.sh"}
    assert [result.is_error for result in turn.results] == [False]
    commands = [line for line in (tmp_path / "journal").read_text().splitlines() if line.startswith('{"command"')]
    assert any("/solution/solve.sh" in line for line in commands)
    assert not any("mailbox" in line for line in commands)


def test_a_third_party_task_runs_with_its_shared_verifier(tmp_path):
    task = foreign(
        tmp_path,
        "# A comment\nFROM ubuntu:24.04\nENV WORD='two words' \\\n  PATH=/app/bin:$PATH\nWORKDIR /app\n"
        'COPY seed.txt .\nCOPY files /srv/files/\nRUN mkdir -p out\nCMD ["bash"]\n',
        test="""grep -x 'seed deep two words' out/result && echo '{"a": 1, "b": 0.5}' >/logs/verifier/reward.json""",
        config='[metadata]\nreward_key = "b"',
        files={"environment/seed.txt": "seed", "environment/files/sub/deep.txt": "deep"},
    )

    async def agent(sandbox):
        work = 'echo $(cat seed.txt) $(cat /srv/files/sub/deep.txt) "$WORD" >out/result && rm seed.txt'
        assert (await sandbox.run(f'{work} && [[ $PATH = *:/app/bin:* && -z "$HAB_ANSWER_PATH" ]]')).exit_code == 0
        await sandbox.run("""echo '{"forged": 1}' >/logs/verifier/metrics.json""")
        await sandbox.run("""while :; do echo '{"a": 9}' >/logs/verifier/reward.json; done &""")

    RUNNER.choose_sandbox("bubblewrap", {}, [task])
    assert attempt(task, agent) == hab.Execution(verified=hab.Score(0.5, None, {"a": 1, "b": 0.5}))


def test_a_third_party_verifier_gets_all_its_artifacts(tmp_path):
    task = foreign(
        tmp_path,
        config='artifacts = ["/app/a.txt", "/app/b.txt"]\n[verifier]\nenvironment_mode = "separate"',
        test="cat /app/a.txt /app/b.txt >/logs/verifier/reward.txt",
        files={"tests/Dockerfile": "FROM debian:12\nCOPY . /tests/\n"},
    )
    work = "printf 0. >/app/a.txt; printf 5 >/app/b.txt"

    execution = attempt(attrs.evolve(task, answer_path="/app/a.txt"), lambda sandbox: sandbox.run(work))

    assert (execution.answer, execution.verified.reward) == (b"0.", 0.5)


def test_runs_on_several_threads_and_one_after_another_all_work(task):
    with ThreadPoolExecutor(2) as threads:
        assert [each.verified.reward for each in threads.map(execute, [task] * 4)] == [1] * 4


def test_each_run_has_its_own_locks_for_building_images():
    async def contend():
        compat.separate_loops("docker")
        lock = Docker.__new__(Docker)._image_build_locks.setdefault("riddle", asyncio.Lock())
        async with lock:
            waiting = asyncio.create_task(lock.acquire())
            await asyncio.sleep(0)
        await waiting
        lock.release()
        return lock

    assert asyncio.run(contend()) is not asyncio.run(contend())


def test_harbors_own_command_runs_the_tasks_on_bubblewrap(tmp_path):

    render(tmp_path)
    harbor = [Path(sys.executable).with_name("harbor"), "run", "--path", "tasks", "--agent", "oracle", "--yes"]

    subprocess.run([*harbor, "--env", "hab_harbor:Bubblewrap"], cwd=tmp_path, check=True, capture_output=True)

    assert [path.read_text() for path in tmp_path.glob("jobs/*/*/verifier/reward.txt")] == ["1.0"]


def test_the_doctor_finds_a_broken_seal(monkeypatch, tmp_path):
    (tmp_path / "gold.txt").touch()
    tmp_path.chmod(0o755)
    sealed = jail.command

    def leaky(layout):
        program, *arguments = sealed(attrs.evolve(layout, mounts={"/leak": tmp_path}))
        arguments.remove("--unshare-net")
        return [program, "--setenv", "LEAK", os.environ.get("HAB_DOCTOR_SECRET", ""), *arguments]

    monkeypatch.setattr(jail, "command", leaky)

    _, seal = doctor.checks("bubblewrap")

    assert seal.ok is False
    assert seal.detail == "an agent found /leak/gold.txt; read a variable of the host; reached a server of the host"


def test_the_doctor_checks_the_seal():
    lines = run_hab("doctor", expect=None).stdout.splitlines()

    assert any(line.startswith("ok   sandbox: bubblewrap") for line in lines)
    assert any(line.startswith("ok   seal: ") for line in lines)
