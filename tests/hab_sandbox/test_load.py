"""Machine load does not count against the agent. These tests share one core, so they need little CPU to load it."""

import asyncio
import itertools
import os
import socket
import subprocess
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import hab
from hab_sandbox import channel, hosts, jail
from hab_sandbox.guest import cpu, server
from hab_sandbox.sandbox import GuestSandbox
from support.sandboxes import attempt, render

pytestmark = pytest.mark.slow

SPIN = "while :; do :; done"
#: Each works until it has had so much CPU time, however long that takes.
COMPUTE = "python3 -S -c 'import time\nwhile time.process_time() < {}: pass'"
SHORT_PROGRAMS = "until read -ra s </proc/$$/stat; (( s[13] + s[14] + s[15] + s[16] >= {} * 100 )); do /bin/true; done"


@pytest.fixture(autouse=True)
def _one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield
    os.sched_setaffinity(0, cores)


@contextmanager
def other_work(processes):
    spinning = [subprocess.Popen(["bash", "-c", SPIN], start_new_session=True) for _ in range(processes)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


@asynccontextmanager
async def sandboxes(count):
    async with AsyncExitStack() as stack:
        started = []
        for _ in range(count):
            one = hosts.LocalJail(jail.Layout(limits=jail.Limits(256, 16, 512)))
            stack.push_async_callback(one.stop)
            started.append(GuestSandbox(await one.start(), None, {}))
            await started[-1].prepare([])
        yield started


async def charged(sandbox, command, **settings):
    """The command's output, and the time that the agent's clock would count for it."""
    began = time.monotonic() - sandbox.starved_sec()
    output = await sandbox.run(command, **settings)
    return output, time.monotonic() - sandbox.starved_sec() - began


def test_four_agents_on_one_core_each_get_their_time_back():
    async def together():
        async with sandboxes(4) as four:
            return await asyncio.gather(*(charged(each, COMPUTE.format(0.6), timeout_sec=1.3) for each in four))

    for output, seconds in asyncio.run(together()):
        assert (output.exit_code, output.timed_out) == (0, False)
        assert 0.3 < seconds < 1.4  # Each took 2.4 s or more.


def test_concurrent_cpu_bound_agents_get_the_same_verdicts_as_serial_ones(tmp_path):
    plans = iter([f"for i in {{1..20}}; do {SPIN} & done; wait", *[COMPUTE.format(0.8)] * 4])

    class Computer(hab.Harness):
        name = "computer"
        needs_model = False

        async def run(self, instruction, sandbox, model, recorder):
            [gold] = (tmp_path / "run").glob("tasks/*/tests/gold.txt")
            await sandbox.run(f"{next(plans)}\necho '{gold.read_text()}' >$HAB_ANSWER_PATH")

    run = hab.run(harness=Computer, source="sample", limit=1, attempts=5, time_limit=1.6, out=tmp_path / "run")

    endings = sorted((attempt.stop_reason, attempt.passed) for attempt in run.attempts())
    assert endings == [*[("completed", True)] * 4, ("time_limit", False)]


@pytest.mark.parametrize("relay", ["socket", "exec"])
def test_time_taken_by_other_programs_is_given_back_while_a_command_runs(tmp_path, relay):
    async def agent(sandbox):
        with other_work(2):
            running = asyncio.create_task(sandbox.run(SHORT_PROGRAMS.format(1), timeout_sec=2))
            while sandbox.starved_sec() < 0.5 and not running.done():
                await asyncio.sleep(0.05)
            assert not running.done()
            assert not (await running).timed_out

    attempt(render(tmp_path, verifier=None), agent, relay=relay)


@pytest.mark.parametrize("command", [SPIN, f"for i in {{1..30}}; do {SPIN} & done; wait", "sleep 600"])
def test_an_agent_that_wastes_its_own_time_reaches_its_limit(command):
    async def alone():
        async with sandboxes(1) as [sandbox]:
            with other_work(1):
                output, seconds = await charged(sandbox, command, timeout_sec=0.4)
            return output, seconds, sandbox.starved_sec()

    output, seconds, starved = asyncio.run(alone())

    assert output.timed_out
    assert seconds > 0.3
    assert starved < 0.3 or not command.startswith("sleep")


@pytest.mark.parametrize("start", ["bash", "setsid bash"])
def test_many_processes_get_one_sandboxs_share(start):
    spent = "cat /proc/[0-9]*/stat | awk '$2 == \"(bash)\" {t += $14 + $15} END {print t / 100}'"

    async def beside_a_hog():
        async with sandboxes(2) as (hog, modest):
            await hog.run(f"for i in {{1..12}}; do {start} -c '{SPIN}' & done")
            # Sessions are lowered one at a time, and in turn with any other sandbox's.
            lowered = "[ $(cat /proc/[0-9]*/autogroup | grep -vc 'nice 0') -ge 12 ]"
            if start != "bash" and Path("/proc/self/autogroup").exists():
                await hog.run(f"until {lowered}; do sleep 0.3; done", timeout_sec=10)
            before = float((await hog.run(f"sleep 0.3; {spent}")).text)
            await modest.run(COMPUTE.format(0.4))
            niceness = (await hog.run("cat /proc/[0-9]*/stat | awk '$19 > 9' | wc -l")).text
            return float((await hog.run(spent)).text) - before, int(niceness)

    hogs_cpu_sec, lowered_threads = asyncio.run(beside_a_hog())

    assert hogs_cpu_sec < 1.6  # Twelve shares would be 4.8 s.
    assert lowered_threads >= 12  # Which is what counts where the kernel does not group sessions.


def test_a_command_starved_past_the_limit_is_an_error_and_not_a_timeout(monkeypatch):
    for name, value in {"_MAX_STARVED_FACTOR": 0, "_SPARE_SEC": 0.2, "_CHECK_EVERY_SEC": 0.1}.items():
        monkeypatch.setattr(channel, name, value)

    async def starved():
        async with sandboxes(1) as [sandbox]:
            with other_work(2), pytest.raises(hab.Fault, match="to other work") as raised:
                await sandbox.run(SPIN, timeout_sec=5)
            return raised.value.kind

    assert asyncio.run(starved()) == hab.Ending.STARVED


@pytest.mark.parametrize(
    ("cores", "quota", "ready", "own", "others", "lost"),
    [
        (2, None, 1, 1, 1, 0),  # A core of its own.
        (2, None, 1, 0.5, 1.5, 0.5),  # Four like it on two cores.
        (2, None, 50, 2, 0, 0),  # It overloads itself.
        (2, None, 50, 1, 0, 0),  # It has pinned itself to one core.
        (2, None, 2, 1, 1, 0.5),  # Alone it would have had both.
        (64, 2, 50, 2, 60, 0),  # A container at its quota on a busy machine.
        (64, 2, 50, 1, 63, 0.5),
        (2, None, 0, 0, 2, 0),  # Asleep.
        (2, None, 1, 0.5, float("nan"), 0.5),  # The machine's load is hidden.
    ],
)
def test_the_time_lost_in_each_second(monkeypatch, cores, quota, ready, own, others, lost):
    now = 0.0
    monkeypatch.setattr(cpu, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(cpu, "os", SimpleNamespace(times=lambda: [0], sched_getaffinity=lambda _: set(range(cores))))
    monkeypatch.setattr(cpu, "_busy_sec", lambda _: now * (own + others))
    monkeypatch.setattr(cpu, "_quota", lambda: quota or float("inf"))
    meter = cpu.StarvationMeter()

    for _ in range(100):
        now += 0.1
        meter.sample([SimpleNamespace(cpu_ticks=now * own * cpu._TICKS_PER_SEC, ready_threads=[1] * ready)])

    assert meter.seconds / now == pytest.approx(lost, abs=0.01)
    assert meter.worked / now == pytest.approx(own / min(max(ready, 1), cores, quota or cores))


@pytest.mark.parametrize(("is_bubblewrap", "kernel_kills"), [(True, 1), (True, 0), (False, 1)])
def test_a_command_killed_because_the_machine_is_out_of_memory_is_a_fault(monkeypatch, is_bubblewrap, kernel_kills):
    """A container's own limit on memory is the kernel's work too, and that kill is the agent's."""
    monkeypatch.setattr(server, "oom_kills", itertools.count(0, kernel_kills).__next__)
    monkeypatch.setattr(server.Server, "_watch", lambda *_: None)

    async def killed():
        ours, theirs = socket.socketpair()
        guest = await channel.Channel.over(ours)
        with theirs:
            serving = asyncio.create_task(
                asyncio.to_thread(server.Server(theirs, 1).serve, print if is_bubblewrap else None)
            )
            try:
                return (await guest.run("kill -9 $$", env={}, max_bytes=99)).exit_code
            except hab.Fault as fault:
                return fault.kind
            finally:
                guest.close()
                await serving

    assert asyncio.run(killed()) == (hab.Ending.SANDBOX if is_bubblewrap and kernel_kills else 137)
