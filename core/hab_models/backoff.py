"""Waiting out a provider's trouble, for one call and for all of them together."""

import asyncio
import logging
import math
import random
import time

import attrs

import hab
from hab_models.budget import Meter
from hab_models.clients.failures import Failure

_FIRST_SEC = 1.0
_FIRST_SHARED_SEC = 0.25
_LONGEST_SEC = 60.0
_LONGEST_SHARED_SEC = 4.0
#: An address at which no API has ever answered is taken to be wrong after this many tries.
_TRIES_WITHOUT_API = 3
#: The user hears of a wait this long, though not more often than the other figure.
_NOTABLE_SEC, _NOTICE_EVERY_SEC = 4.0, 60.0
#: A throttled call may try this many times as often while others get through.
_PATIENCE = 10

_log = logging.getLogger("hab")


class Throttle:
    """The pause that a failure of any call puts on every call to the provider."""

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
        # Calls that were in flight together and failed together are one round of trouble, not many.
        if began >= self._since:
            self._since = now
            self._rounds += 1
        usual = min(_doubled(_FIRST_SHARED_SEC, self._rounds), _LONGEST_SHARED_SEC)
        self._until = max(self._until, now + (usual if retry_after is None else retry_after))

    def warn(self, failure: Failure, delay: float) -> None:
        if delay >= _NOTABLE_SEC and time.monotonic() - self._warned_at >= _NOTICE_EVERY_SEC:
            self._warned_at = time.monotonic()
            _log.warning("Trying again in %.0f s: %s", delay, failure.outcome)

    def remaining(self) -> float:
        return self._until - time.monotonic()


class Backoff:
    """The tries of one call."""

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
                # The spread keeps all who waited from returning in the same instant.
                await asyncio.sleep(delay + random.uniform(0, min(delay / 4, 5)))
            delay = 0
        self._began = time.monotonic()

    def failed(self, failure: Failure, *, can_retry: bool) -> Failure | None:
        """Take note of a failed try. Returns what the call ends in, or None if there is to be another try."""
        if not failure.transient:
            return failure
        self._throttle.failed(self._began, failure.retry_after)
        others_got_through = self._throttle.successes > self._successes
        self._successes = self._throttle.successes
        self._tries += 1
        self._counted += not (failure.status == 429 and others_got_through)
        self._delay = _doubled(_FIRST_SEC, self._counted) if failure.retry_after is None else failure.retry_after
        if failure.no_api and not self._successes and self._tries >= _TRIES_WITHOUT_API:
            message = f"{failure.outcome}. Check the address, and that the server is running."
            return attrs.evolve(failure, outcome=hab.Fault(hab.Ending.PROVIDER, message, fatal=True))
        if not can_retry or self._counted > self._retries or self._tries > self._retries * _PATIENCE:
            return failure
        self._throttle.warn(failure, self._delay)
        return None


def _doubled(first: float, times: int) -> float:
    return min(_LONGEST_SEC, first * 2.0 ** min(times - 1, 20))
