"""Retry delays after a provider's failure, per call and shared across all calls."""

import asyncio
import logging
import math
import random
import time

import attrs

import hab
from hab_models.budget import Meter
from hab_models.clients.failures import CallFailure

_FIRST_SEC = 1.0
_FIRST_SHARED_SEC = 0.25
_MAX_SEC = 60.0
_MAX_SHARED_SEC = 4.0
#: An address where no API has ever answered is assumed to be wrong after this many tries.
_TRIES_WITHOUT_API = 3
#: Waits of at least the first duration are logged, at most once per the second duration.
_WARN_FROM_SEC, _WARN_EVERY_SEC = 4.0, 60.0
#: A throttled call gets this many times more retries while other calls succeed.
_THROTTLED_RETRY_FACTOR = 10

_log = logging.getLogger("hab")


class Throttle:
    """A pause shared by all calls to a provider, which any failed call extends."""

    def __init__(self) -> None:
        self.successes = 0
        self._since = self._until = 0.0
        self._rounds = 0
        self._warned_at = -math.inf

    def succeeded(self) -> None:
        self.successes += 1
        self._rounds = 0

    def failed(self, began: float, retry_after: float | None) -> None:
        now = time.monotonic()
        # Concurrent calls that fail together count as one round of failures.
        if began >= self._since:
            self._since = now
            self._rounds += 1
        default = min(_doubled(_FIRST_SHARED_SEC, self._rounds), _MAX_SHARED_SEC)
        self._until = max(self._until, now + (default if retry_after is None else retry_after))

    def warn(self, failure: CallFailure, delay: float) -> None:
        if delay >= _WARN_FROM_SEC and time.monotonic() - self._warned_at >= _WARN_EVERY_SEC:
            self._warned_at = time.monotonic()
            _log.warning("Trying again in %.0f s: %s", delay, failure.outcome)

    def remaining(self) -> float:
        return self._until - time.monotonic()


class Backoff:
    """The retry state of one call."""

    def __init__(self, throttle: Throttle, meter: Meter, retries: int) -> None:
        self._throttle = throttle
        self._meter = meter
        self._retries = retries
        self._tries = self._counted = 0
        self._began = self._delay = 0.0
        self._successes = throttle.successes

    async def wait(self) -> None:
        """Return when the next try may start."""
        delay, self._delay = self._delay, 0.0
        while (delay := max(delay, self._throttle.remaining())) > 0:
            with self._meter.waiting():
                # Jitter keeps the waiting calls from all retrying at once.
                await asyncio.sleep(delay + random.uniform(0, min(delay / 4, 5)))
            delay = 0
        self._began = time.monotonic()

    def failed(self, failure: CallFailure, *, can_retry: bool) -> CallFailure | None:
        """Record a failed try. Returns the call's final failure, or None if it should be retried."""
        if not failure.transient:
            return failure
        self._throttle.failed(self._began, failure.retry_after)
        others_succeeded = self._throttle.successes > self._successes
        self._successes = self._throttle.successes
        self._tries += 1
        self._counted += not (failure.status == 429 and others_succeeded)
        self._delay = _doubled(_FIRST_SEC, self._counted) if failure.retry_after is None else failure.retry_after
        if failure.no_api and not self._successes and self._tries >= _TRIES_WITHOUT_API:
            message = f"{failure.outcome}. Check the address, and that the server is running."
            return attrs.evolve(failure, outcome=hab.Fault(hab.Ending.PROVIDER, message, fatal=True))
        if not can_retry or self._counted > self._retries or self._tries > self._retries * _THROTTLED_RETRY_FACTOR:
            return failure
        self._throttle.warn(failure, self._delay)
        return None


def _doubled(first: float, times: int) -> float:
    return min(_MAX_SEC, first * 2.0 ** min(times - 1, 20))
