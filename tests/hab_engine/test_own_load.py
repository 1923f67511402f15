"""What `hab` itself takes from an agent is given back, and what the agent wastes is not."""

import asyncio
import threading
import time
from collections import Counter

import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from hab_engine import attempt
from hab_engine.agent import host_load
from hab_engine.agent.clock import AgentClock

SAMPLE = {"source": "sample", "limit": 1, "retries": 0}
STOPPED = threading.Event()


def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(1000))


async def computes(sandbox):
    compute(0.25)


async def computes_on_a_thread(sandbox):
    await asyncio.to_thread(compute, 0.25)


async def never_awaits(sandbox):
    try:
        compute(600)
    finally:
        STOPPED.set()


async def sleeps(sandbox):
    await asyncio.sleep(600)


async def polls(sandbox):
    while True:
        await asyncio.sleep(0.05)


async def runs_sleep(sandbox):
    await sandbox.run("sleep 600")


async def calls_for_ever(sandbox):
    while True:
        await sandbox.run("true")


@pytest.mark.slow
def test_harnesses_that_share_the_interpreter_get_the_endings_that_they_would_alone(tmp_path):
    right, wasteful = [computes, computes_on_a_thread] * 3, [never_awaits, sleeps, polls, runs_sleep, calls_for_ever]
    plans = [*right, *wasteful]
    count = len(plans)
    ended = []

    class Mixed(hab.Harness):
        name = "mixed"
        needs_model = False

        async def run(self, instruction, sandbox, model, recorder):
            await sandbox.run("true")
            await (plan := plans.pop())(sandbox)
            ended.append(plan)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attempt, "run_agent", starting_together(count))
        run = hab.run(harness=Mixed, attempts=count, concurrency=count, time_limit=1, out=tmp_path, **SAMPLE)

    assert Counter(each.stop_reason for each in run.attempts()) == {"completed": 6, "time_limit": 5}
    assert Counter(ended) == Counter(right)
    assert STOPPED.wait(60)


def starting_together(count):
    barrier, run_agent = asyncio.Barrier(count), attempt.run_agent

    async def waiting(*arguments, **keywords):
        await barrier.wait()
        return await run_agent(*arguments, **keywords)

    return waiting


@pytest.mark.slow
def test_a_busy_loop_costs_an_agent_nothing_but_its_models_time_counts(tmp_path, monkeypatch):
    def script(request):
        if request.body["model"] == "slow":
            time.sleep(0.2)  # Less than the turns that a call may be given back.
        return Say("Done.") if request.turn >= 12 else Call("bash", {"command": "true"})

    run_agent = attempt.run_agent

    async def beside_other_work(*arguments, **keywords):
        """Each turn takes as long as it would with dozens of attempts, without using the tests' CPU."""

        async def other_work():
            while True:
                time.sleep(0.008)
                await asyncio.sleep(0)

        working = asyncio.create_task(other_work())
        try:
            return await run_agent(*arguments, **keywords)
        finally:
            working.cancel()

    monkeypatch.setattr(attempt, "run_agent", beside_other_work)
    with ScriptedModel(script) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(
            harness="bash-loop", model=["openai/quick", "openai/slow"], time_limit=1.5, out=tmp_path, **SAMPLE
        )

    assert {each.model: each.stop_reason for each in run.attempts()} == {
        "openai/quick": "completed",
        "openai/slow": "time_limit",
    }


def test_a_call_is_given_back_its_slowest_turns_and_no_more():
    load = host_load.HostLoad()
    load.slow_turn(1)  # It is waiting for nothing.
    load.call_begins(3)
    for seconds in (0.1, 0.1, 0.1, 0.1, 2, 0.1):
        load.slow_turn(seconds)
    load.settle()
    assert load.starved_sec == pytest.approx(2.2)


def test_work_that_overlapped_does_not_cancel_a_later_loss(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = AgentClock()
    now[0], clock.host.least_sec = 1, 3
    assert clock.used() == 1
    now[0], clock.host.starved_sec = 3, 2
    assert clock.used() == 1


def test_no_load_makes_calls_or_computing_free(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = AgentClock(starved_sec=lambda: now[0], worked_sec=lambda: now[0] / 100)
    for _ in range(1000):
        clock.host.call_begins(1)
        now[0] += 1
        clock.used()
    assert clock.used() == pytest.approx(4 + 10)
