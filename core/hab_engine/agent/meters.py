"""Enforcing the run's budget, and one attempt's limits and clock, on model calls."""

import asyncio
import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import hab
from hab_engine.agent.clock import AgentClock
from hab_engine.agent.host_load import MODEL_CALL_TURNS
from hab_engine.attempt_folder import AttemptFolder, Payer
from hab_engine.checkpoints.checkpointer import Checkpointer
from hab_engine.plan import Plan
from hab_models.budget import Budget, BudgetMeter

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: An agent may go on after a call that ended in one of these. Any other fault ends its attempt at once.
REFUSED_CALLS = (hab.Ending.BAD_REQUEST, hab.Ending.FILTERED)


class BillingMeter(BudgetMeter):
    """A budget meter that also bills calls to an attempt."""

    def __init__(self, folder: AttemptFolder, payer: Payer, budget: Budget) -> None:
        super().__init__(budget)
        self._folder = folder
        self._payer: Payer = payer

    def spent(self, usage: hab.Usage) -> None:
        super().spent(usage)
        self._folder.bill(self._payer, usage)


class AgentMeter(BillingMeter):
    """Enforces the agent's clock and limits, and records how its last call ended, even if the harness hides that."""

    def __init__(
        self,
        folder: AttemptFolder,
        budget: Budget,
        plan: Plan,
        clock: AgentClock,
        time_limit: float,
        end: Callable[[Exception], None],
        checkpointer: Checkpointer,
    ) -> None:
        super().__init__(folder, "agent", budget)
        self._is_limited |= bool(plan.attempt_max_cost or plan.attempt_max_tokens)
        self._plan = plan
        self._checkpointer = checkpointer
        self.end = end
        self.time_limit = time_limit
        self.clock = clock
        self.calls_in_flight = 0
        self.n_refused = 0
        self._last_ended_at = self._answered_at = self._excused = 0.0
        self.last: hab.Reply | hab.Stop | hab.Fault | None = None
        #: A fault that the agent could have recovered from by retrying, but has not.
        self.unrecovered_fault: hab.Fault | None = None
        #: `hab` is ending the agent, so a call that is dropped now did not end it.
        self.is_stopping = False

    def connected(self, gateway: hab.Gateway) -> None:
        self._checkpointer.note_gateway(gateway)

    def asked(self, call: int) -> None:
        self._checkpointer.take(call)

    async def before_outcome(self) -> None:
        await self._checkpointer.settle()

    @contextmanager
    def call(self) -> Iterator[None]:
        if limit := self._limit_reached():
            self.end(limit)
            raise limit
        began = self.clock.used()
        self.clock.host.call_begins(MODEL_CALL_TURNS)
        self.calls_in_flight += 1
        try:
            with super().call():
                yield
        except (hab.Stop, asyncio.CancelledError):
            raise
        except Exception:
            self.clock.rewind(began)
            raise
        finally:
            self.calls_in_flight -= 1

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self.clock.paused():
            yield

    def answered(self, asked_at: float, answered_at: float) -> None:
        # Calls that overlap count once, and the clock may have been stopped for another meanwhile.
        stopped_sec, self._excused = self.clock.excused - self._excused, self.clock.excused
        self.clock.host.least_sec += max(answered_at - max(asked_at, self._answered_at) - stopped_sec, 0.0)
        self._answered_at = max(answered_at, self._answered_at)

    def ended(self, outcome: hab.Reply | hab.Stop | hab.Fault) -> None:
        is_refused = isinstance(self.last, hab.Fault) and self.last.kind in REFUSED_CALLS
        # A call that was in flight already does not show that the agent recovered from a refused one.
        if not (is_refused and isinstance(outcome, hab.Reply) and outcome.started_at < self._last_ended_at):
            self.last, self._last_ended_at = outcome, time.time()
        if isinstance(outcome, hab.Fault) and outcome.kind not in REFUSED_CALLS:
            self.end(outcome)

    def replayed(self, usage: hab.Usage) -> None:
        """A recorded reply is not billed, but counts towards the attempt's limits as it did the first time."""
        self.usage += usage
        self.clock.host.call_begins(MODEL_CALL_TURNS)

    def pending(self, fault: hab.Fault | None) -> None:
        if not self.is_stopping:
            self.unrecovered_fault = fault

    def refused(self) -> None:
        self.n_refused += 1

    def _limit_reached(self) -> hab.Stop | None:
        max_tokens, max_cost = self._plan.attempt_max_tokens, self._plan.attempt_max_cost
        if self.clock.left(self.time_limit) <= 0:
            return hab.Stop(hab.Ending.TIME_LIMIT)
        if max_tokens is not None and self.usage.input_tokens + self.usage.output_tokens >= max_tokens:
            return hab.Stop(hab.Ending.TOKEN_LIMIT)
        if max_cost is not None and (self.usage.cost_usd or 0.0) >= max_cost:
            return hab.Stop(hab.Ending.COST_LIMIT)
        return None


def disk_fault(error: OSError) -> hab.Fault:
    return hab.Fault(hab.Ending.DISK, f"Cannot write the run: {error}.", fatal=True)
