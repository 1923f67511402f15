"""A run at a terminal: what is shown and asked, what signals do, and the exit status."""

import asyncio
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NoReturn

import click
from rich.console import Console

import hab
from hab import terminal
from hab.terminal import printable, say
from hab_cli.console.display import Display, describe_plan, summarise
from hab_engine import harness_thread
from hab_engine.plan import Plan
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: With more paid attempts than this and no cost limit, a user at a terminal is asked first.
_LARGE_RUN = 20
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: A signal this soon after the first is a duplicate, forwarded by a wrapper such as `timeout` or `uv run`.
_DUPLICATE_SIGNAL_SEC = 0.3


class TerminalWatcher(Watcher):
    """Shows a run's plan and progress, and stops it on a signal."""

    _display: Display

    def __init__(self, options: hab.RunOptions) -> None:
        self._options = options
        self._interrupted_at = math.inf
        logging.raiseExceptions = False  # Otherwise a full disk prints a traceback for each line that a library logs.
        for number in _SIGNALS[1:]:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)

    def planned(self, plan: Plan) -> None:
        if self._options.dry_run:
            click.echo(printable("\n".join([*describe_plan(plan), *(f"    {name}" for name in plan.task_ids())])))
            return
        say("\n".join(describe_plan(plan)))
        is_large = sum(slot.model is not None for slot in plan.slots()) > _LARGE_RUN and plan.max_cost is None
        if is_large:
            self.confirm_no_limit()
        if not plan.task_dirs and not plan.branches and plan.choice.suite.licence:
            say(plan.choice.suite.licence)

    def confirm_no_limit(self) -> None:
        if not self._options.yes and sys.stdin.isatty() and not click.confirm("Run it with no --max-cost?", err=True):
            raise hab.HabError("Nothing was run.", "Limit the run with --max-cost or --limit, or add --yes.")

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return terminal.progress(label, total)

    def opened(self, session: Session) -> None:
        for number in _SIGNALS:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, session)

    def running(self, session: Session) -> AbstractContextManager[object]:
        self._display = Display(session)
        return self._display.shown()

    def finished(self, attempt: hab.Attempt) -> None:
        self._display.finished(attempt)

    def _on_signal(self, session: Session) -> None:
        with suppress(OSError):  # The terminal may be gone.
            if not session.is_interrupted:
                self._interrupted_at = time.monotonic()
                session.interrupt()
                say("Stopping, and recording what has been done. Interrupt again to leave at once.")
        if time.monotonic() - self._interrupted_at > _DUPLICATE_SIGNAL_SEC:
            with suppress(OSError):
                Console(file=sys.__stderr__).show_cursor()
            # As safe as being killed: `hab resume` records what is on disk.
            os._exit(130)


def conclude(session: Session | None, summary: Callable[[Session], bool] = summarise) -> NoReturn:
    """Call `summary`, which prints the results and returns whether the run is complete, and exit."""
    status = 0 if session is None or summary(session) else 130 if session.is_interrupted else 1
    if harness_thread.any_still_running():
        # Python would wait at exit for any thread that a hung harness has started.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
