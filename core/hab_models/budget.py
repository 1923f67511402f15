"""What model calls cost: prices, metering, and the budget that many calls share."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import hab
from hab.terminal import dollars


def cost(settings: hab.ModelSettings, usage: hab.Usage) -> float | None:
    """Dollars for one request, by `settings.price` or else genai-prices' bundled table. None if neither has a price."""
    if price := settings.price:
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            plain * price["input"]
            + usage.cached_tokens * price.get("cached", price["input"])
            + usage.cache_write_tokens * price.get("cache_write", price["input"])
            + usage.output_tokens * price["output"]
        ) / 1e6

    from hab_models.price_table import listed_cost  # Late, since the table is slow to load.

    return listed_cost(settings, usage)


class Meter:
    """Observes a model's calls and sums their `usage`. Subclass it to enforce a time limit or a budget.

    Its methods run on the provider's event loop, and calls may overlap.
    """

    usage = hab.Usage()

    def connected(self, gateway: hab.Gateway) -> None:
        """The agent has been given this gateway."""

    def asked(self, call: int) -> None:
        """The journal has this call, and the agent is waiting for its outcome."""

    async def before_outcome(self) -> None:
        """Return when the agent may be given a call's outcome, and so act again."""

    async def ready(self) -> None:
        """Return when a try may start. `call` is entered next, before any other task runs."""

    def call(self) -> AbstractContextManager[None]:
        """Wraps each try of a request, up to its last byte. If the block raises, its time is not charged to the agent.

        Entering may raise `Stop` or `Fault` to refuse the call.
        """
        return nullcontext()

    def waiting(self) -> AbstractContextManager[None]:
        """Wraps every back-off, including shared ones."""
        return nullcontext()

    def answered(self, asked_at: float, answered_at: float) -> None:
        """The interval in which the model produced a complete reply, by `time.monotonic`."""

    def spent(self, usage: hab.Usage) -> None:
        """Billed usage, with its cost. Failed and cancelled tries count as far as the provider reported them."""
        self.usage += usage

    def ended(self, outcome: hab.Reply | hab.Stop | hab.Fault) -> None:
        """The final outcome of a call, regardless of how an agent's client then handles it."""

    def refused(self) -> None:
        """The gateway refused one of the agent's requests."""

    def pending(self, fault: hab.Fault | None) -> None:
        """A call failed, and the agent's client may retry it. None means that a retry has succeeded.

        If the agent ends while a fault is pending, the failure is not the agent's.
        """


_POLL_SEC = 0.05


class Budget:
    """The amount spent, and the `--max-cost` limit on it."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.is_partly_unpriced = False
        self.calls_in_flight = 0
        self.max_call_cost = 0.0
        #: A reply came without token counts while a limit applied, so the limit cannot be enforced.
        self.lacks_usage = False

    def add(self, usage: hab.Usage) -> None:
        self.spent += max(usage.cost_usd or 0.0, 0.0)  # A resumed ledger may be a stranger's.
        self.is_partly_unpriced |= usage.cost_usd is None

    def covers(self, more: float = 0.0) -> bool:
        return self.limit is None or self.spent + more < self.limit

    def is_fully_reserved(self) -> bool:
        """Whether the calls in flight may use up what is left."""
        return self.covers() and not self.covers(self.calls_in_flight * self.max_call_cost)

    def objection(self) -> hab.Fault | None:
        """The reason why no further call may be made, if any."""
        if self.lacks_usage:
            cause = "A reply did not say how many tokens it used, so no cost or token limit can be enforced."
            return hab.Fault(
                hab.Ending.PROVIDER, f"{cause} Have the server report usage, or run with no limit.", fatal=True
            )
        return None if self.covers() else self.refusal()

    def refusal(self) -> hab.Fault:
        return hab.Fault(hab.Ending.BUDGET, f"{dollars(self.spent)} has been spent, and --max-cost is ${self.limit:g}.")


class BudgetMeter(Meter):
    """Charges calls to a budget, and refuses them once it is spent."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._is_limited = budget.limit is not None

    async def ready(self) -> None:
        import asyncio  # Late, since every command imports this module.

        while self._budget.is_fully_reserved():
            with self.waiting():
                await asyncio.sleep(_POLL_SEC)

    @contextmanager
    def call(self) -> Iterator[None]:
        if objection := self._budget.objection():
            raise objection
        self._budget.calls_in_flight += 1
        try:
            yield
        finally:
            self._budget.calls_in_flight -= 1

    def spent(self, usage: hab.Usage) -> None:
        super().spent(usage)
        self._budget.add(usage)
        self._budget.max_call_cost = max(self._budget.max_call_cost, usage.cost_usd or 0.0)
        self._budget.lacks_usage |= self._is_limited and usage == hab.Usage(cost_usd=None)
