"""No attempt is lost, and none is paid for twice."""

import os
import signal
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from hab.testing import Call, Say, ScriptedModel
from support.commands import HAB, hab, ledger

pytestmark = pytest.mark.slow

RUN = ("run", "--harness", "bash-loop", "--model", "anthropic/claude-sonnet-4-5", "--source", "sample")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(marker):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(marker.encode()):
                return True
    return False


@contextmanager
def started(*arguments, env):
    with subprocess.Popen([*HAB, *map(str, arguments)], env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def scored_slots(run):
    return Counter((line["task_id"], line["repeat"]) for line in ledger(run) if line["status"] == "scored")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_resume_runs_exactly_the_slots_with_no_scored_attempt(tmp_path, answer_first_task, number, status):
    run, scratch, marker = tmp_path / "run", tmp_path / "tmp", f"sleeper-{uuid.uuid4().hex}"
    scratch.mkdir()
    begun = []

    def script(request):
        if request.turn:
            return Say("Done.")
        begun.append(request)
        return Call("bash", {"command": f"exec -a {marker} sleep 280" if len(begun) == 2 else answer_first_task})

    with ScriptedModel(script) as server:
        env = server.env | {"TMPDIR": str(scratch)}
        with started(*RUN, "--concurrency", "1", "--out", run, env=env) as process:
            wait_until(lambda: is_running(marker))
            assert "Another hab is writing" in hab("resume", run, env=env, expect=2).stderr
            process.send_signal(number)
            process.send_signal(number)  # As `timeout` does, to its child and then to its group.
            assert process.wait(60) == status
        wait_until(lambda: not is_running(marker))
        with (run / "attempts.jsonl").open("ab") as file:
            file.write(b'{"format": 1, "attempt_id": "torn')
        hab("resume", run, "--concurrency", "2", env=env)

    assert len(begun) == 4
    assert list(scored_slots(run).values()) == [1, 1, 1]
    (cancelled,) = (line for line in ledger(run) if line["status"] != "scored")
    assert (cancelled["status"], cancelled["passed"]) == ("cancelled", None)
    assert marker in (run / cancelled["trajectory"]).read_text()
    assert cancelled["metadata"]["agent_time_sec"] is None
    assert all(line["metadata"]["agent_time_sec"] > 0 for line in ledger(run) if line["status"] == "scored")
    assert sum(line["usage"]["input_tokens"] for line in ledger(run)) == 1000 * len(server.requests)
    assert list(scratch.iterdir()) == []


def test_a_finished_attempt_is_picked_up_and_a_changed_task_is_refused(tmp_path, rogues, answer_first_task):
    with ScriptedModel([Call("bash", {"command": answer_first_task})]) as server:
        dying = server.env | rogues | {"DIE_BEFORE_THE_LEDGER": "1"}
        hab(*RUN, "--limit", "1", "--out", tmp_path, env=dying, expect=-9)
        assert ledger(tmp_path) == []
        assert "never overwritten" in hab(*RUN, "--out", tmp_path, env=server.env, expect=2).stderr

        (gold,) = tmp_path.glob("tasks/*/tests/gold.txt")
        original = gold.read_bytes()
        gold.write_bytes(b"NCT90000001\n")
        assert "has changed since the run began" in hab("resume", tmp_path, env=server.env, expect=2).stderr
        gold.write_bytes(original)

        hab("resume", tmp_path, env=server.env)
        assert [(line["passed"], line["metadata"]["num_steps"]) for line in ledger(tmp_path)] == [(True, 2)]
        assert len(server.requests) == 2

        hab("resume", tmp_path, "--attempts", "2", env=server.env)
        assert [line["repeat"] for line in ledger(tmp_path)] == [0, 1]


def test_a_machine_that_slept_does_not_use_up_the_agents_time(tmp_path, answer_first_task):
    asked, woken = threading.Event(), threading.Event()

    def script(request):
        asked.set()
        woken.wait(60)
        return Say("Done.") if request.turn else Call("bash", {"command": answer_first_task})

    with (
        ScriptedModel(script) as server,
        started(*RUN, "--limit", "1", "--time-limit", "5", "--out", tmp_path, env=server.env) as process,
    ):
        assert asked.wait(120)
        process.send_signal(signal.SIGSTOP)
        time.sleep(6)
        process.send_signal(signal.SIGCONT)
        woken.set()
        assert process.wait(120) == 0
    assert [(line["stop_reason"], line["passed"]) for line in ledger(tmp_path)] == [("completed", True)]


def test_a_full_disk_stops_the_run_and_loses_nothing_earlier(tmp_path, answer_first_task):
    """The run is on a small file system of its own, which the second attempt's model fills."""
    disk, kept, filled = tmp_path / "disk", tmp_path / "kept", []
    disk.mkdir()

    def script(request):
        if len(server.requests) == 4:
            with suppress(OSError), Path(f"/proc/{filled[0]}/root{disk}/filler").open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(4096))
        return Say("Done. " * 2000) if request.turn else Call("bash", {"command": answer_first_task})

    on_small_disk = f'mount -t tmpfs -o size=32m none {disk} && "$@"; s=$?; cp -a {disk}/run {kept}; exit $s'
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this user cannot mount a small file system")
    with ScriptedModel(script) as server:
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", on_small_disk, "-", *HAB, *RUN]
        with subprocess.Popen(
            [*command, "--concurrency", "1", "--out", disk / "run"], env=os.environ | server.env, stderr=subprocess.PIPE
        ) as process:
            filled.append(process.pid)
            said = process.communicate(timeout=200)[1].decode()
        assert process.returncode == 1, said
        assert "No space left" in said
        assert "Traceback" not in said
        hab("resume", kept, env=server.env)
    assert list(scored_slots(kept).values()) == [1, 1, 1]
    assert ledger(kept)[0]["passed"] is True
    assert sum(request.turn == 0 for request in server.requests) == 4
