"""The one loop for many pieces of work that call a model: several at a time, and within a budget."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator

from attrs import define, field

import hab
import hab_models
from hab_models.budget import Budget, BudgetMeter

#: After this many failures in a row, the provider is taken to be down.
_MAX_FAILURES_IN_A_ROW = 12

type Work[T] = Callable[[T, hab_models.Meter], Awaitable[None]]


@define
class BatchSummary:
    """How a batch went. `usage` includes what the failed items cost."""

    n_done: int = 0
    usage: hab.Usage = hab.Usage()
    #: The fatal fault if there was one, and otherwise the latest.
    fault: hab.Fault | None = None
    #: Why the batch stopped starting items, as a sentence. It is empty if the batch did not stop.
    stopped_because: str = ""

    @property
    def why_unfinished(self) -> str:
        return f"{self.stopped_because} {f'The last failure: {self.fault}' if self.fault else ''}".strip()


async def run_batch[T](
    items: Iterable[T],
    work: Work[T],
    *,
    concurrency: int,
    budget: Budget | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> BatchSummary:
    """Await `work(item, meter)` for each item. It calls through `provider.model(meter)` and keeps its own result.

    An item that raises `Fault` is not done, and the others go on. No further item starts after a fatal fault, after
    many faults in a row, or when one more could pass the budget. Any other exception ends the batch and is raised.
    """
    batch, queue = _Batch(work, budget or Budget(None), advance), iter(items)
    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(batch.work_through(queue))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return batch.summary


def budget_for(settings: hab.ModelSettings | None, max_cost: float | None) -> Budget:
    """The budget that `--max-cost` asks for. Raises `HabError` if the model's calls cannot be priced."""
    if max_cost is not None and not math.isfinite(max_cost):
        raise hab.HabError(f"--max-cost cannot be {max_cost}.", "Give an amount in dollars.")
    if settings and max_cost is not None and hab_models.cost(settings, hab.Usage(1, 1)) is None:
        raise hab.HabError(
            f"--max-cost cannot be kept, because the price of {settings.id} is unknown.",
            """Give the model's option `price`, in dollars for a million tokens: price='{"input": 1, "output": 5}'.""",
        )
    return Budget(max_cost if settings else None)


@define
class _Batch[T]:
    """What the workers of one batch share."""

    work: Work[T]
    budget: Budget
    advance: Callable[[int], None]
    summary: BatchSummary = field(factory=BatchSummary)
    failures_in_a_row: int = 0
    in_flight: int = 0
    #: The cost of the dearest item so far. It is None until one has been billed.
    dearest: float | None = None
    item_ended: asyncio.Condition = field(factory=asyncio.Condition)

    async def work_through(self, queue: Iterator[T]) -> None:
        for item in queue:
            async with self.item_ended:
                await self.item_ended.wait_for(self._has_room)
                if not self._affords(1):
                    self._stop(f"One more could pass the --max-cost of ${self.budget.limit:g}.")
                if self.summary.stopped_because:
                    return
                self.in_flight += 1
            await self._do(item)
            self.in_flight -= 1
            async with self.item_ended:
                self.item_ended.notify_all()
            await asyncio.sleep(0)  # Work that calls no model never waits, and Ctrl-C needs a moment.

    def _has_room(self) -> bool:
        """Near the limit, or before any price is known, items go one at a time."""
        if self.budget.limit is None or not self.in_flight:
            return True
        return self.dearest is not None and self._affords(self.in_flight + 1)

    def _affords(self, n_items: int) -> bool:
        return self.budget.limit is None or self.budget.spent + n_items * (self.dearest or 0.0) <= self.budget.limit

    async def _do(self, item: T) -> None:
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
            self.dearest = max(self.dearest or 0.0, meter.usage.cost_usd or 0.0)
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
