"""What a bubblewrap sandbox shows, hides and bounds. test_users.py runs this file again as an ordinary user."""

import asyncio
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

import hab
import hab_harbor
import hab_matching
from hab_harbor.runner import HarborRunner
from hab_sandbox import jail
from support.sandboxes import ANSWER, GOLD, ONLY_INSIDE, attempt, is_running, job, render

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return render(tmp_path_factory.mktemp("bubblewrap"), memory_mb=128)


def test_the_sandbox_has_bash_grep_and_this_python_with_no_packages(task):
    async def agent(sandbox):
        script = "import sqlite3, ssl, sys; print(sys.version); import attrs"
        for python in ("python3", "python"):
            output = await sandbox.run(f"grep -q note data/note.txt && {python} -c '{script}'")
            assert sys.version in output.text
            assert "No module named 'attrs'" in output.text
        await sandbox.put(ANSWER, GOLD)

    assert attempt(task, agent).verified.reward == 1


@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="the system has no Python")
def test_the_sandbox_works_with_the_system_python(task, monkeypatch):
    monkeypatch.setattr(sys, "base_prefix", "/usr")
    monkeypatch.setattr(sys, "_base_executable", "/usr/bin/python3")
    for name in ("_system_views", "_links", "_installed_packages"):
        monkeypatch.setattr(jail, name, getattr(jail, name).__wrapped__)

    async def agent(sandbox):
        assert (await sandbox.run("python -c 'import os; print(os.__file__)'")).text.startswith("/usr/lib")
        await sandbox.put(ANSWER, GOLD)

    assert attempt(task, agent).verified.reward == 1


def test_the_hosts_files_variables_and_network_are_hidden(task, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", secret := uuid.uuid4().hex)

    async def agent(sandbox):
        for path in (task.path, hab.files.home(), hab.__file__, "/etc/shadow", "/tests", "/solution", "/sys", "/home"):
            assert (await sandbox.run(f"test -e {path}")).exit_code == 1 or sys.base_prefix.startswith(f"{path}/"), path
        assert secret not in (await sandbox.run("env; cat /proc/*/environ /proc/*/cmdline")).text
        assert (
            await sandbox.run("find /usr/lib/python3*/*-packages /usr/local/lib/*/*-packages -mindepth 1 2>&-")
        ).text == ""
        assert (await sandbox.run("tail -n +3 /proc/net/dev | grep -c 'eth\\|en\\|wl'")).text == "0\n"
        assert (await sandbox.run("grep ^CapEff /proc/self/status")).text.split()[1] == "0" * 16
        for folder in ("/workspace/data", "/usr/bin", "/usr/local/lib/python3*", "/run/hab/guest", "/dev"):
            assert (await sandbox.run(f"test -w {folder}")).exit_code, folder
        assert (await sandbox.run("test -O /dev/null")).exit_code, "the agent owns a device of the host"

    attempt(task, agent)


def test_a_task_or_cache_stored_among_the_hosts_tools_is_masked():
    kept = next(path for path in sorted(Path("/usr/share").iterdir()) if path.is_dir() and not path.is_symlink())

    arguments = jail.command(jail.Layout(hidden=(kept,), limits=jail.Limits(1, 1, 1)))

    assert f"--tmpfs {kept} --remount-ro {kept}" in " ".join(arguments)


def test_all_of_habs_packages_are_among_the_masked_folders():
    for package in (hab, hab_harbor, hab_matching):
        assert any(Path(package.__file__).resolve().is_relative_to(folder) for folder in jail._installed_packages())


def test_process_one_cannot_be_read_or_impersonated(task):
    async def agent(sandbox):
        for path in ("/proc/1/mem", "/proc/1/environ", "/proc/1/fd/3"):
            assert "Permission denied" in (await sandbox.run(f": <{path}")).text
        assert (await sandbox.run("ls /proc/self/fd")).text.split() == ["0", "1", "2", "3"]

    attempt(task, agent)


def test_memory_is_bounded_across_processes(task):
    async def agent(sandbox):
        hold = "python3 -S -c 'import time; kept = b\"x\" * (50 << 20); time.sleep(600)'"
        output = await sandbox.run(f"{hold} & {hold} & {hold} & wait -n; echo $?", timeout_sec=60)
        assert output.text.endswith("137\n")

    attempt(task, agent)


def test_processes_are_bounded(task):
    async def agent(sandbox):
        assert (await sandbox.run("for i in {1..200}; do sleep 600 & done; wait", timeout_sec=60)).exit_code == 137
        await sandbox.put(ANSWER, GOLD)
        reaped = "until set -- /proc/[0-9]*; (( $# < 5 )); do sleep 0.1; done"
        assert not (await sandbox.run(reaped, timeout_sec=60)).timed_out

    assert attempt(task, agent, max_processes=40).verified.reward == 1


@pytest.mark.skipif(not jail._if_supported("--size"), reason="bubblewrap before 0.7 cannot bound a file system")
def test_a_full_disk_is_the_agents_own_result(task):
    async def agent(sandbox):
        await sandbox.put(ANSWER, GOLD)
        for path in ("/tmp/fill", "/dev/shm/fill"):
            assert "No space left" in (await sandbox.run(f"head -c 200M /dev/zero >{path}")).text
        with pytest.raises(OSError, match="No space left"):
            await sandbox.put("/tmp/more", b"x" * 10_000)

    assert attempt(task, agent).verified.reward == 1


def test_wrecking_the_sandbox_is_the_agents_own_result(task):
    async def agent(sandbox):
        await sandbox.run(f"{ONLY_INSIDE} chmod 0 /logs/*; rm -rf /workspace /tmp /etc /root /bin /lib /lib64")
        assert (await sandbox.run("true")).exit_code in (0, 126)

    execution = attempt(task, agent)
    assert (execution.answer, execution.verified.reward) == (None, 0)


def test_attempts_at_one_task_share_nothing_that_can_be_written(task):
    async def together():
        barrier, seen = asyncio.Barrier(2), []

        async def drive(sandbox):
            await sandbox.run(
                f"for at in /tmp /dev/shm /logs/agent submission data; do touch $at/own-{id(sandbox)}; done"
            )
            await barrier.wait()
            seen.append((await sandbox.run("find /tmp /dev/shm /logs /workspace -name 'own-*' -printf '%f\n'")).text)
            await barrier.wait()
            return True

        await asyncio.gather(*(HarborRunner().execute(job(task, drive)) for _ in range(2)))
        return seen

    assert [len(set(names.split())) for names in asyncio.run(together())] == [1, 1]


def test_the_sandbox_dies_with_a_killed_parent_and_leaves_no_temporary_file(task, tmp_path):
    marker = f"1000.{uuid.uuid4().int}"
    script = f"""
import pathlib, sys, hab
from support.sandboxes import attempt
async def agent(sandbox):
    await sandbox.run("setsid sleep " + sys.stdin.readline().strip() + " &")
    print("started", flush=True)
    await sandbox.run("sleep 1000")
attempt(hab.Task.load(pathlib.Path({str(task.path)!r})), agent)
"""
    env = {**os.environ, "PYTHONPATH": ":".join(sys.path), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True, env=env) as parent:
        try:
            print(marker, file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "started\n"
            assert is_running(marker)
        finally:
            parent.kill()

    deadline = time.monotonic() + 30
    while is_running(marker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(marker)
    assert list(tmp_path.iterdir()) == []
