"""A limit on what many model calls may cost together."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import hab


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

    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        return float(genai_prices.calc_price(tokens, settings.name, provider_id=settings.provider).total_price)
    except LookupError:
        return None


class Meter:
    """Adds up `usage`. Subclass it to keep a clock and a budget. It runs on the provider's loop; calls may overlap."""

    usage = hab.Usage()

    async def ready(self) -> None:
        """Return when a try may start. `call` is entered next, before any other task runs."""

    def call(self) -> AbstractContextManager[None]:
        """Surrounds each try of a request, to its last byte. If the body raises, that time was not the agent's.

        Entering may raise `Stop` or `Fault` to refuse the call.
        """
        return nullcontext()

    def waiting(self) -> AbstractContextManager[None]:
        """Surrounds every back-off, the shared ones included."""
        return nullcontext()

    def answered(self, asked_at: float, answered_at: float) -> None:
        """The model itself took this long over a whole reply, by `time.monotonic`."""

    def spent(self, usage: hab.Usage) -> None:
        """Everything billed, with its cost. Failed and cancelled tries count as far as the provider reported them."""
        self.usage += usage

    def ended(self, outcome: hab.Reply | hab.Stop | hab.Fault) -> None:
        """The final outcome of a call, whatever an agent with its own client goes on to make of it."""

    def refused(self) -> None:
        """The gateway refused one of the agent's requests."""

    def pending(self, fault: hab.Fault | None) -> None:
        """A call failed in a way that the agent's own client may retry. None says that a retry has succeeded.

        An agent that ends before then has not failed on its own account.
        """


_POLL_SEC = 0.05


class Budget:
    """What has been spent, and the `--max-cost` that it is held to."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.is_partly_unpriced = False
        self.calls_in_flight = 0
        self.dearest_call = 0.0
        #: A reply that a limit applies to has come with no count of its tokens.
        self.is_blind = False

    def add(self, usage: hab.Usage) -> None:
        self.spent += usage.cost_usd or 0.0
        self.is_partly_unpriced |= usage.cost_usd is None

    def covers(self, more: float = 0.0) -> bool:
        return self.limit is None or self.spent + more < self.limit

    def is_spoken_for(self) -> bool:
        """Whether the calls in flight may use up what is left."""
        return self.covers() and not self.covers(self.calls_in_flight * self.dearest_call)

    def objection(self) -> hab.Fault | None:
        """Why no further call may be made."""
        if self.is_blind:
            cause = "A reply did not say how many tokens it used, so no cost or token limit can hold."
            return hab.Fault(
                hab.Ending.PROVIDER, f"{cause} Have the server report usage, or run with no limit.", fatal=True
            )
        return None if self.covers() else self.refusal()

    def refusal(self) -> hab.Fault:
        return hab.Fault(hab.Ending.BUDGET, f"${self.spent:.2f} has been spent, and --max-cost is ${self.limit:g}.")


class BudgetMeter(Meter):
    """Adds calls to a budget, and refuses them once the money is gone."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._is_limited = budget.limit is not None

    async def ready(self) -> None:
        import asyncio  # Late, since every command imports this module.

        while self._budget.is_spoken_for():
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
        self._budget.dearest_call = max(self._budget.dearest_call, usage.cost_usd or 0.0)
        self._budget.is_blind |= self._is_limited and usage == hab.Usage(cost_usd=None)
