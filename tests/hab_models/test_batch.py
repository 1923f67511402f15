import asyncio

import pytest

import hab
from hab_models.batch import budget_for, run_batch
from hab_models.budget import Budget


def run(items, *, cost=0.0, fail=lambda item: None, concurrency=4, limit=None):
    """Returns the summary, the items that were started, and the most that were under way at once."""
    started, under_way, ticks = [], [0], []

    async def work(item, meter):
        started.append(item)
        under_way.append(under_way[-1] + 1)
        await asyncio.sleep(0.001)
        under_way.append(under_way[-1] - 1)
        meter.spent(hab.Usage(10, 1, cost_usd=cost))
        if error := fail(item):
            raise error

    summary = asyncio.run(run_batch(items, work, concurrency=concurrency, budget=Budget(limit), advance=ticks.append))
    assert sum(ticks) == len(started)
    return summary, started, max(under_way)


def test_a_failed_item_is_billed_and_not_done():
    summary, started, at_once = run(range(30), cost=1, fail=lambda n: n % 3 == 0 and hab.Fault("provider", f"No {n}."))
    assert (summary.n_done, summary.usage.cost_usd, started, at_once) == (20, 30, list(range(30)), 4)
    assert summary.why_unfinished == "The last failure: No 27."


def test_a_fatal_fault_stops_the_batch_and_is_reported():
    summary, started, _ = run(range(30), fail=lambda n: hab.Fault("provider", f"No {n}.", fatal=n == 0))
    assert (len(started), summary.why_unfinished) == (4, "Every call would fail. The last failure: No 0.")


def test_consecutive_faults_stop_the_batch():
    summary, started, _ = run(range(99), fail=lambda _: hab.Fault("provider", "Down."), concurrency=1)
    assert (len(started), summary.stopped_because) == (12, "12 in a row failed.")


@pytest.mark.parametrize(("cost", "n_done"), [(1, 10), (0, 30)])
def test_the_budget_holds_and_items_still_overlap(cost, n_done):
    summary, _, at_once = run(range(30), cost=cost, limit=10.5)
    assert (summary.n_done, at_once, "--max-cost" in summary.stopped_because) == (n_done, 4, n_done < 30)


def test_any_other_exception_is_raised():
    with pytest.raises(OSError, match="Full"):
        run(range(30), fail=lambda n: n == 5 and OSError("Full"))


@pytest.mark.parametrize("limit", [float("nan"), float("inf")])
def test_max_cost_must_be_finite(limit):
    with pytest.raises(hab.HabError, match="--max-cost cannot be"):
        budget_for(None, limit)
