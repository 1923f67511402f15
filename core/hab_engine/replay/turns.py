"""Giving out recorded outcomes in their recorded order, since an agent may act on whichever comes first."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager

#: An outcome waits at most this long for one that came before it.
_WAIT_SEC = 2.0


class Turns:
    """`waiting` stops the agent's clock."""

    def __init__(self, order: Iterable[Hashable], waiting: Callable[[], AbstractContextManager[None]]) -> None:
        self._left = {each: asyncio.Event() for each in order}
        self._waiting = waiting

    async def take(self, own: Hashable) -> None:
        """Return once all that came before `own` has been given out, or has not been asked for in time."""
        is_patient = True
        while own in self._left and (first := next(iter(self._left))) is not own:
            try:
                with self._waiting():
                    await asyncio.wait_for(self._left[first].wait(), _WAIT_SEC if is_patient else 0)
            except TimeoutError:
                is_patient = False
                self._give(first)
        self._give(own)

    def end(self) -> None:
        """Wait for nothing from now on."""
        for each in list(self._left):
            self._give(each)

    def _give(self, each: Hashable) -> None:
        if given := self._left.pop(each, None):
            given.set()
