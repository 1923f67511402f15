"""Budgets, quotas, shards, and what is refused before any work."""

import asyncio
import os
import pty
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab import Usage
from hab.testing import Call, ScriptedModel
from hab_engine.plan import Agent, Plan
from hab_models.budget import Budget, BudgetMeter
from support.commands import HAB, hab, ledger

pytestmark = pytest.mark.slow

PAID = ("run", "--harness", "bash-loop", "--model", "anthropic/unpriced", "--source", "sample")
PRICE = ("--option", 'price={"input": 1000, "output": 0, "cached": 1000}')  # A dollar a call.
KEY = {"ANTHROPIC_API_KEY": "sk-never-used", "ANTHROPIC_BASE_URL": "http://unused.invalid"}


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (PAID, {}, "ANTHROPIC_API_KEY"),
        (("run", "--harness", "bash-lop"), KEY, "Did you mean bash-loop"),
        ((*PAID, "--task", "clinical_trial_matching_sample_task_9"), KEY, "clinical_trial_matching_sample_task_"),
        ((*PAID, "--option", "max_step=3"), KEY, "Did you mean max_steps"),
        ((*PAID, "--max-cost", "5"), KEY, "price of anthropic/unpriced is unknown"),
        ((*PAID, "--max-cost", "nan"), KEY, "nan"),
        ((*PAID, "--metadata", "gt_event_identified=false"), KEY, "sets the metadata key"),
        ((*PAID, "--option", 'extra_body={"user": "sk-never-used"}'), KEY, "extra_body holds a key"),
        ((*PAID, "--sandbox-option", "api_key=written-out"), KEY, "api_key holds a key"),
        ((*PAID, "--shard", "0/2"), KEY, "I from 1 to N"),
    ],
)
def test_a_run_that_cannot_work_is_refused_and_leaves_nothing(tmp_path, arguments, env, message):
    done = hab(*arguments, env=env, cwd=tmp_path, expect=2)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_shows_the_matrix_with_no_key(tmp_path):
    done = hab(
        *PAID, *PRICE, "--model", "openai/other", "--harness", "bm25", "--attempts", "2", "--dry-run", cwd=tmp_path
    )
    assert done.stdout.startswith("18 attempts on 3 tasks")
    assert "bash-loop with openai/other ($1,000.00 in" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_large_paid_run_asks_first_on_a_terminal(tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    done = subprocess.run(
        [*HAB, *PAID, "--attempts", "7"],
        stdin=terminal,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | KEY,
    )
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 2
    assert "21 attempts" in done.stderr
    assert "Nothing was run" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_cost_limits_hold_and_resume_can_raise_the_runs(tmp_path):
    with ScriptedModel(lambda _: Call("bash", {"command": "true"})) as server:
        limits = ("--attempt-max-cost", "1.5", "--max-cost", "2.5", "--concurrency", "3")
        done = hab(*PAID, *PRICE, *limits, "--out", tmp_path, env=server.env, expect=1)
        assert len(server.requests) == 3
        assert [(line["status"], line["stop_reason"]) for line in ledger(tmp_path)] == [
            ("scored", "cost_limit"),
            ("cancelled", None),
        ]
        assert "--max-cost" in done.stdout

        hab("resume", tmp_path, "--max-cost", "20", env=server.env)
    assert sum(line["usage"]["cost_usd"] for line in ledger(tmp_path)) == pytest.approx(len(server.requests)) == 7


def test_calls_wait_while_those_in_flight_may_use_up_the_budget():
    budget = Budget(10)

    async def agent(meter):
        while True:
            await meter.ready()
            with meter.call():
                await asyncio.sleep(0.01)
                meter.spent(Usage(1, cost_usd=1))

    async def run():
        BudgetMeter(budget).spent(Usage(1, cost_usd=1))
        agents = [agent(BudgetMeter(budget)) for _ in range(32)]
        return await asyncio.gather(*agents, return_exceptions=True)

    assert {fault.kind for fault in asyncio.run(run())} == {"budget"}
    assert budget.spent == 10


@pytest.mark.parametrize("limit", [None, 10])
def test_a_reply_with_no_usage_stops_only_a_run_that_has_a_limit(limit):
    budget = Budget(limit)
    BudgetMeter(budget).spent(Usage(cost_usd=None))
    assert getattr(budget.objection(), "fatal", False) == (limit is not None)


def test_a_quota_is_met_exactly_and_spread_over_the_tasks(tmp_path):
    done = hab("run", "--harness", "nop", "--source", "sample", "--until-failures", "5", "--out", tmp_path)
    assert sorted(Counter(line["task_id"] for line in ledger(tmp_path)).values()) == [1, 2, 2]
    assert {line["metadata"]["sampling"] for line in ledger(tmp_path)} == {"until-failures"}
    assert "biased" in done.stdout


def test_a_quota_that_cannot_be_met_ends_at_the_attempt_limit(tmp_path):
    flags = ("--until-passes", "1", "--attempts", "2", "--shard", "2/3")
    done = hab("run", "--harness", "nop", "--source", "sample", *flags, cwd=tmp_path, expect=1)
    (run,) = (tmp_path / "runs").iterdir()
    assert [(line["task_id"][-1], line["repeat"]) for line in ledger(run)] == [("2", 0), ("2", 1)]
    assert len(list((run / "tasks").iterdir())) == 1
    assert "--attempts 4" in done.stdout


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 7))
def test_shards_hold_every_slot_once(n_tasks, attempts, shards):
    def slots(shard):
        tasks = dict.fromkeys(map(str, range(n_tasks)))
        return list(Plan(agents=(Agent("a"), Agent("b", "m")), tasks=tasks, attempts=attempts, shard=shard).slots())

    parts = [slots((index, shards)) for index in range(1, shards + 1)]
    assert Counter(slot for part in parts for slot in part) == Counter(slots((1, 1)))
    assert max(map(len, parts)) - min(map(len, parts)) <= 2
