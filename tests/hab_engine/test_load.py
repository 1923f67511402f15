"""Load is not the agent's fault."""

import asyncio
import itertools
import os
import time

import pytest

import hab
from hab_engine.agent.clock import AgentClock
from hab_matching.suite import TrialMatching


def test_the_clock_gives_back_what_other_work_took_but_not_twice(monkeypatch):
    now, starved = [0.0], [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = AgentClock(lambda: starved[0])
    now[0], starved[0] = 4, 3
    assert (clock.used(), clock.is_starving) == (1, True)
    with clock.paused():
        now[0], starved[0] = 8, 6
    assert (clock.used(), clock.is_starving, clock.starved) == (1, False, 3)


class Waits(hab.Harness):
    name = "waits"
    needs_model = False
    running, most = 0, 0

    async def run(self, instruction, sandbox, model, recorder):
        Waits.running += 1
        for _ in itertools.takewhile(lambda _: Waits.most < 2, range(Waits.patience)):
            Waits.most = max(Waits.most, Waits.running)
            await asyncio.sleep(0.05)
        Waits.running -= 1


@pytest.mark.slow
@pytest.mark.parametrize(("computes", "concurrency", "most"), [(True, None, 1), (True, 2, 2), (False, None, 2)])
def test_the_default_concurrency_respects_tasks_that_compute(tmp_path, monkeypatch, computes, concurrency, most):
    monkeypatch.setattr(TrialMatching, "cpus", lambda *_: os.cpu_count() * computes, raising=False)
    Waits.most, Waits.patience = 0, 1000 if most > 1 else 10
    hab.run(harness=Waits, source="sample", limit=2, concurrency=concurrency, out=tmp_path)
    assert Waits.most == most
