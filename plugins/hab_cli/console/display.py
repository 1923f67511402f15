"""What a user sees of a run: its plan, its progress, and its summary."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

import hab
from hab.terminal import count, dollars, printable, say
from hab_cli.console.results import print_results
from hab_engine.plan import Agent, Plan
from hab_engine.session import Session


def describe_plan(plan: Plan) -> list[str]:
    slots = count(sum(1 for _ in plan.slots()), "attempt")
    quotas = [f"{n:,} {what}" for n, what in ((plan.until_failures, "fail"), (plan.until_passes, "pass")) if n]
    size = f"Until {' and '.join(quotas)}, at most {slots}" if quotas else slots
    shard = "" if plan.shard == (1, 1) else f" (shard {plan.shard[0]}/{plan.shard[1]})"
    at_once = f"up to {plan.concurrency}" if plan.adapts_concurrency else plan.concurrency
    lines = [f"{size} on {count(len(plan.task_ids()), 'task')}{shard}, {at_once} at once in {plan.sandbox.name}"]
    lines += [f"  {_described(agent)}{_prices(agent)}" for agent in plan.agents]
    if any(agent.model for agent in plan.agents):
        limits = [
            "no cost limit for the run" if plan.max_cost is None else f"at most ${plan.max_cost:g} for the run",
            plan.attempt_max_cost and f"${plan.attempt_max_cost:g} an attempt",
            plan.attempt_max_tokens and f"{plan.attempt_max_tokens:,} tokens an attempt",
        ]
        lines.append(f"  {', '.join(limit for limit in limits if limit)}")
    return lines


def _described(agent: Agent) -> str:
    description = agent.variant().description
    words = description.replace(" ", " with ", bool(agent.model))
    return words if str(agent) == description else f"{agent}: {words}"


def _prices(agent: Agent) -> str:
    if prices := agent.prices():
        return f" ({dollars(prices[0])} in and {dollars(prices[1])} out for a million tokens)"
    return " (price unknown)" if agent.model else ""


class Display:
    """A live line on a terminal, and elsewhere a plain line for each finished attempt."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._progress = session.progress
        self._began = time.monotonic()
        self._wanted_at_first = session.progress.still_wanted()
        self._told: set[str] = set()
        self._is_live = sys.stderr.isatty()

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._is_live:
            yield
            return
        with Live(console=Console(stderr=True), get_renderable=self._bar, transient=True, redirect_stdout=False):
            yield

    def finished(self, attempt: hab.Attempt) -> None:
        agent = f" by {attempt.agent}" if len(self._session.folder.plan.agents) > 1 else ""
        line = f"{_verdict(attempt):9} {attempt.task_id}{agent}"
        if attempt.status == "error" and attempt.error:
            line += f" ({attempt.error.kind})"
        elif attempt.stop_reason not in (None, "completed"):
            line += f" ({attempt.stop_reason})"
        say(line if self._is_live else f"{line} | {self._status()}")
        # Each kind of error is spelled out once. The one that stops the run is left for the end.
        error, halted_by = attempt.error, self._session.halted_by
        is_new = attempt.status == "error" and error and error.kind not in self._told
        if is_new and error and not (halted_by and halted_by.kind == error.kind):
            self._told.add(error.kind)
            say(f"          {error.message[:600]}")
        if (message := attempt.metadata.get("stop_message")) and str(attempt.stop_reason) not in self._told:
            self._told.add(str(attempt.stop_reason))
            say(f"          {message[:600]}")

    def _bar(self) -> Table:
        done = self._progress.n_done
        grid = Table.grid(padding=(0, 1))
        grid.add_row(ProgressBar(done + self._progress.still_wanted() or 1, done, width=12), self._status())
        return grid

    def _status(self) -> str:
        total, wanted, budget = self._progress.total, self._progress.still_wanted(), self._session.budget
        parts = [
            f"{self._progress.n_done}/{self._progress.n_done + wanted} done",
            f"{self._progress.running} running",
            *([f"{total.passed} passed"] if total.passed + total.failed else []),
            count(total.errors, "error"),
            "cost unknown" if budget.is_partly_unpriced else dollars(budget.spent),
        ]
        if wanted > 0 and self._progress.running and (gained := self._wanted_at_first - wanted) > 0:
            parts.append(f"{_duration((time.monotonic() - self._began) / gained * wanted)} left")
        return ", ".join(parts)


def summarise(session: Session) -> bool:
    """Print the results and the next useful command. Returns whether the run is whole."""
    plan, path = session.folder.plan, shlex.quote(str(session.folder.path))
    progress, stopped_by = session.progress, session.stopped_by
    lines = print_results(session.folder.run, plan.agents)
    if plan.sampling != "fixed":
        lines.append("This run sampled to a quota, so its pass rate is biased.")
    if plan.branches:
        lines.append("These attempts began with another's steps, so reports keep them out of the pass rate.")
    if n := progress.total.incomplete:
        see = f"`hab report {path} --by incomplete`"
        lines.append(f"The record of {count(n, 'attempt')} is incomplete, so exports leave it out. See {see}.")
    for tally in session.deliveries.tallies():
        left = f", {tally.left} left ({tally.error or 'interrupted'})" if tally.left else ""
        lines.append(f"Delivered to {tally.sink}: {tally.sent}{left}")
    if session.deliveries.held_back:
        kept = count(session.deliveries.held_back, "trace")
        lines.append(f"Kept local: {kept} of restricted data. `hab push --share-restricted {path}` sends them.")
    if n := len(progress.closed):
        lines.append(f"Not run again, since the model had already replied: {count(n, 'attempt')}.")
    wanted = progress.still_wanted()
    undelivered = any(tally.left for tally in session.deliveries.tallies())
    if wanted > 0:
        errors = ", ".join(f"{n} {kind}" for kind, n in progress.error_kinds.most_common())
        lines.append(f"Still to score: {count(wanted, 'attempt')}." + (f" Errors so far: {errors}." if errors else ""))
        lines.append(f"Next: hab resume {path}{_resume_flags(session)}")
    else:
        lines.append(f"Next: hab {'push' if undelivered else 'report'} {path}")
    if stopped_by:
        say(f"The run stopped early. {stopped_by}")
    click.echo(printable(hab.redact("\n" + "\n".join(lines))))
    return wanted <= 0 and not undelivered and not progress.closed


def _resume_flags(session: Session) -> str:
    progress = session.progress
    if not session.budget.covers():
        return f" --max-cost {2 * session.budget.spent:.3g}"
    return f" --attempts {2 * session.folder.plan.attempts}" if progress.n_done >= progress.n_slots else ""


def _verdict(attempt: hab.Attempt) -> str:
    if attempt.status != "scored" or attempt.reward is None:
        return attempt.status
    return {True: "pass", False: "fail", None: f"{attempt.reward:.3f}"}[attempt.passed]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
