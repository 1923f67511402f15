"""Answering a suite's service from the record."""

from collections.abc import Callable, Sequence

import hab
from hab_engine.attempt_folder import AttemptFolder
from hab_engine.replay.findings import Findings


class RecordedExchanges:
    """The parent's service calls that have not been repeated."""

    def __init__(self, exchanges: Sequence[hab.Exchange], folder: AttemptFolder, findings: Findings) -> None:
        self._unused = dict(enumerate(exchanges))
        self._folder, self._findings = folder, findings

    def take(self, arguments: Sequence[str]) -> hab.Exchange | None:
        """The call with these arguments, or else the next one, since a command may choose them at random."""
        given = hab.redact(list(arguments))
        same = (at for at, each in self._unused.items() if list(each.arguments) == given)
        if (at := next(same, next(iter(self._unused), None))) is None:
            return None
        exchange = self._unused.pop(at)
        self._findings.compare("output", f"service {at}", "A service call", repr([*exchange.arguments]), repr(given))
        return exchange

    def reach(self, n_made: int | None, *, were_run: bool) -> None:
        """Record the first `n_made` calls, or all, as this attempt's, even if their commands were not run."""
        for at in [at for at in self._unused if n_made is None or at < n_made]:
            self._folder.log(self._unused.pop(at))
            if were_run:
                self._findings.add("output", f"service {at}", "", "A recorded service call was not made.")


class RecordedService(hab.Service):
    """Answers with `recorded`, or if that gives None, from the suite's live service."""

    def __init__(self, recorded: Callable[[Sequence[str]], hab.Exchange | None], live: hab.Service) -> None:
        self._recorded, self._live, self.command = recorded, live, live.command

    async def answer(self, arguments: Sequence[str], history: Sequence[hab.Exchange]) -> hab.Exchange:
        return self._recorded(arguments) or await self._live.answer(arguments, history)
