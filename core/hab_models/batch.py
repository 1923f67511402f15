"""Running many pieces of work that call a model, concurrently and within a budget."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any

from attrs import define, field

import hab
from hab_models.budget import Budget, BudgetMeter, Meter, cost

#: After this many failures in a row, the provider is assumed to be down.
_MAX_FAILURES_IN_A_ROW = 12
#: Capacity can also appear while nothing finishes, as when the machine's load drops.
_RECHECK_SEC = 1

type Work[T] = Callable[[T, Meter], Awaitable[None]]


@define
class WorkPool[T]:
    """Runs items concurrently, as many as capacity and the budget allow. Batches and the engine's runs both use it.

    An item that the budget cuts off is paid for and gives no result, so fewer items run at once near the limit.
    """

    budget: Budget
    expected_cost: Callable[[T], float]
    #: Whether these items may all run at once, apart from their cost.
    has_capacity: Callable[[Sequence[T]], bool]
    running: dict[asyncio.Task[None], T] = field(factory=dict, init=False)

    async def wait_for_room(self, item: T) -> None:
        """Return when `item` fits beside the running items, or none is running. Raises what a finished item raised."""
        while self.running and not self._fits([item, *self.running.values()]):
            await self._next_finish()

    def start(self, item: T, work: Coroutine[Any, Any, None]) -> None:
        self.running[asyncio.create_task(work)] = item

    async def join(self) -> None:
        """Return when every item has finished. Raises what a finished item raised."""
        while self.running:
            await self._next_finish()

    async def drain(self) -> None:
        """Wait for the remaining items after an error, ignoring any further errors."""
        await asyncio.gather(*self.running, return_exceptions=True)

    def _fits(self, items: Sequence[T]) -> bool:
        return self.budget.covers(sum(map(self.expected_cost, items))) and self.has_capacity(items)

    async def _next_finish(self) -> None:
        finished, _ = await asyncio.wait(self.running, timeout=_RECHECK_SEC, return_when=asyncio.FIRST_COMPLETED)
        for task in finished:
            del self.running[task]
            task.result()


@define
class BatchSummary:
    """The outcome of a batch. `usage` includes the cost of failed items."""

    n_done: int = 0
    usage: hab.Usage = hab.Usage()
    #: The fatal fault if there was one, and otherwise the latest fault.
    fault: hab.Fault | None = None
    #: A sentence that says why the batch stopped early. Empty if it did not.
    stopped_because: str = ""

    @property
    def why_unfinished(self) -> str:
        return f"{self.stopped_because} {f'The last failure: {self.fault}' if self.fault else ''}".strip()


async def run_batch[T](
    items: Iterable[T], work: Work[T], *, concurrency: int, budget: Budget, advance: Callable[[int], None]
) -> BatchSummary:
    """Await `work(item, meter)` for each item. `work` calls through `provider.model(meter)` and stores its result.

    An item that raises `Fault` is not done, and the others continue. No further item starts after a fatal fault, after
    many faults in a row, or when one more could exceed the budget. Any other exception cancels the batch and is raised.
    """
    batch = _Batch(work, budget, advance)
    pool = WorkPool(budget, batch.expected_cost, lambda running: len(running) <= concurrency)
    try:
        for item in items:
            await pool.wait_for_room(item)
            if not batch.may_continue():
                break
            pool.start(item, batch.run_item(item))
        await pool.join()
    except BaseException:
        for task in pool.running:
            task.cancel()
        await pool.drain()
        raise
    return batch.summary


def budget_for(settings: hab.ModelSettings | None, max_cost: float | None) -> Budget:
    """The budget that `--max-cost` asks for. Raises `HabError` if the model has no known price."""
    if max_cost is not None and not math.isfinite(max_cost):
        raise hab.HabError(f"--max-cost cannot be {max_cost}.", "Give an amount in dollars.")
    if settings and max_cost is not None and cost(settings, hab.Usage(1, 1)) is None:
        raise hab.HabError(
            f"--max-cost cannot be enforced, because the price of {settings.id} is unknown.",
            """Give the model's option `price`, in dollars per million tokens: price='{"input": 1, "output": 5}'.""",
        )
    return Budget(max_cost if settings else None)


@define
class _Batch[T]:
    """The progress of one batch, and the rules for stopping it."""

    work: Work[T]
    budget: Budget
    advance: Callable[[int], None]
    summary: BatchSummary = field(factory=BatchSummary)
    failures_in_a_row: int = 0
    #: The cost of the most expensive item so far. None until an item has been billed.
    max_item_cost: float | None = None

    def expected_cost(self, item: T) -> float:
        """Infinite until a cost is known, so that a batch with a budget begins one item at a time."""
        return math.inf if self.max_item_cost is None else self.max_item_cost

    def may_continue(self) -> bool:
        limit = self.budget.limit
        if limit is not None and self.budget.spent + (self.max_item_cost or 0.0) > limit:
            self._stop(f"One more could pass the --max-cost of ${limit:g}.")
        return not self.summary.stopped_because

    async def run_item(self, item: T) -> None:
        meter = BudgetMeter(self.budget)
        try:
            await self.work(item, meter)
        except hab.Fault as fault:
            self._fail(fault)
        else:
            self.failures_in_a_row = 0
            self.summary.n_done += 1
        self.summary.usage += meter.usage
        if meter.usage != hab.Usage():
            self.max_item_cost = max(self.max_item_cost or 0.0, meter.usage.cost_usd or 0.0)
        self.advance(1)

    def _fail(self, fault: hab.Fault) -> None:
        if not (self.summary.fault and self.summary.fault.fatal):
            self.summary.fault = fault
        self.failures_in_a_row += 1
        if fault.kind == hab.Ending.BUDGET:
            self._stop("The --max-cost is spent.")
        elif fault.fatal:
            self._stop("Every call would fail.")
        elif self.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            self._stop(f"{_MAX_FAILURES_IN_A_ROW} in a row failed.")

    def _stop(self, reason: str) -> None:
        self.summary.stopped_because = self.summary.stopped_because or reason
