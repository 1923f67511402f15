"""How a caller follows a run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import hab
from hab_engine.building import no_progress
from hab_engine.plan import Plan
from hab_engine.session import Session


class Watcher:
    """Does nothing. `hab run` subclasses it to show progress and to handle signals."""

    def planned(self, plan: Plan) -> None:
        """The plan has been checked, and nothing is written yet. Raise `HabError` to call the run off."""

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Wraps a long preparation step, and yields a function that advances it."""
        return no_progress(label, total)

    def opened(self, session: Session) -> None:
        """The run's event loop has begun, and this is called on it. `session.interrupt` stops the run."""

    def running(self, session: Session) -> AbstractContextManager[object]:
        """Wraps the time in which attempts run."""
        return nullcontext()

    def finished(self, attempt: hab.Attempt) -> None:
        """An attempt is in the ledger."""
