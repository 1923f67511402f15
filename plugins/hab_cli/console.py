"""A run at a terminal: its plan, progress and summary, signal handling, and the exit status."""

import asyncio
import logging
import math
import os
import shlex
import signal
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from statistics import fmean
from typing import NoReturn

import click
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

import hab
from hab import terminal
from hab.record.query import Entry, read, split
from hab.terminal import count, dollars, print_table, printable, say
from hab_analysis.results import attempt_words
from hab_analysis.results.by_task import total_cost
from hab_analysis.results.notes import judge_notes
from hab_analysis.results.rescues import rescue_of
from hab_engine.agent import thread as harness_thread
from hab_engine.plan import Agent, Plan, Slot
from hab_engine.session import Session
from hab_engine.watcher import Watcher

#: With more paid attempts than this and no cost limit, a user at a terminal is asked first.
_LARGE_RUN = 20
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: A signal this soon after the first is a duplicate, forwarded by a wrapper such as `timeout` or `uv run`.
_DUPLICATE_SIGNAL_SEC = 0.3


class TerminalWatcher(Watcher):
    """Shows a run's plan and progress, and stops it on a signal."""

    _display: "_Display"

    def __init__(self, options: hab.RunOptions) -> None:
        self._options = options
        self._interrupted_at = math.inf
        logging.raiseExceptions = False  # Otherwise a full disk prints a traceback for each line that a library logs.
        for number in _SIGNALS[1:]:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)

    def planned(self, plan: Plan) -> None:
        if self._options.dry_run:
            click.echo(printable("\n".join([*_describe_plan(plan), *(f"    {name}" for name in plan.task_ids())])))
            return
        say("\n".join(_describe_plan(plan)))
        is_large = sum(slot.model is not None for slot in plan.slots()) > _LARGE_RUN and plan.max_cost is None
        if is_large:
            self._confirm_no_limit()
        if not plan.task_dirs and not plan.branches and plan.choice.suite.licence:
            say(plan.choice.suite.licence)

    def _confirm_no_limit(self) -> None:
        if not self._options.yes and sys.stdin.isatty() and not click.confirm("Run it with no --max-cost?", err=True):
            raise hab.HabError("Nothing was run.", "Limit the run with --max-cost or --limit, or add --yes.")

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return terminal.progress(label, total)

    def opened(self, session: Session) -> None:
        for number in _SIGNALS:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, session)

    def running(self, session: Session) -> AbstractContextManager[object]:
        self._display = _Display(session)
        return self._display.shown()

    def finished(self, attempt: hab.Attempt) -> None:
        self._display.finished(attempt)

    def _on_signal(self, session: Session) -> None:
        with suppress(OSError):  # The terminal may be gone.
            if not session.is_interrupted:
                self._interrupted_at = time.monotonic()
                session.interrupt()
                say("Stopping, and recording what has been done. Interrupt again to exit at once.")
        if time.monotonic() - self._interrupted_at > _DUPLICATE_SIGNAL_SEC:
            with suppress(OSError):
                Console(file=sys.__stderr__).show_cursor()
            # As safe as being killed: `hab resume` records what is on disk.
            os._exit(130)


def _describe_plan(plan: Plan) -> list[str]:
    slots = count(sum(1 for _ in plan.slots()), "attempt")
    quotas = [f"{n:,} {what}" for n, what in ((plan.until_failures, "fail"), (plan.until_passes, "pass")) if n]
    size = f"Until {' and '.join(quotas)}, at most {slots}" if quotas else slots
    shard = "" if plan.shard == (1, 1) else f" (shard {plan.shard[0]}/{plan.shard[1]})"
    at_once = f"up to {plan.concurrency}" if plan.adapts_concurrency else plan.concurrency
    heading = f"{size} on {count(len(plan.task_ids()), 'task')}{shard}, {at_once} at once in {plan.sandbox.name}"
    return [heading, *describe_agents(plan)]


def describe_agents(plan: Plan) -> list[str]:
    """Indented lines on each agent, its prices, and the run's limits."""
    lines = []
    for agent in plan.agents:
        lines.append(f"  {_describe_agent(agent)}{_prices(agent)}")
        lines += [f"    helper {each.id}{_prices(agent, each)}" for each in agent.all_settings()[1:]]
    if any(agent.model for agent in plan.agents):
        limits = [
            "no cost limit for the run" if plan.max_cost is None else f"at most ${plan.max_cost:g} for the run",
            plan.attempt_max_cost and f"${plan.attempt_max_cost:g} per attempt",
            plan.attempt_max_tokens and f"{plan.attempt_max_tokens:,} tokens per attempt",
        ]
        lines.append(f"  {', '.join(limit for limit in limits if limit)}")
    return lines


def _describe_agent(agent: Agent) -> str:
    description = agent.variant().description
    words = description.replace(" ", " with ", bool(agent.model))
    return words if str(agent) == description else f"{agent}: {words}"


def _prices(agent: Agent, helper: hab.ModelSettings | None = None) -> str:
    if prices := agent.prices(helper):
        return f" ({dollars(prices[0])} in and {dollars(prices[1])} out for a million tokens)"
    return " (price unknown)" if agent.model else ""


class _Display:
    """A live progress bar on a terminal, and otherwise a plain line for each finished attempt."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._progress = session.progress
        self._started_at = time.monotonic()
        self._wanted_at_start = session.progress.still_wanted()
        self._explained: set[str] = set()
        self._is_live = sys.stderr.isatty()
        self._tries_a_fix = len({bool(branch.lineage.edits) for branch in session.plan.branches}) > 1

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._is_live:
            yield
            return
        with Live(console=Console(stderr=True), get_renderable=self._bar, transient=True, redirect_stdout=False):
            yield

    def finished(self, attempt: hab.Attempt) -> None:
        agent = f" by {attempt.agent}" if len(self._session.folder.plan.agents) > 1 else ""
        line = f"{attempt_words.verdict(attempt):9} {attempt.task_id}{agent}"
        if self._tries_a_fix:
            line += ", with the fix" if attempt.lineage and attempt.lineage.edits else ", unchanged"
        if attempt.status == "error" and attempt.error:
            line += f" ({attempt.error.kind})"
        elif attempt.stop_reason not in (None, "completed"):
            line += f" ({attempt.stop_reason})"
        say(line if self._is_live else f"{line} | {self._status()}")
        # Print the message once for each kind of error. The summary prints the error that stops the run.
        error, halted_by = attempt.error, self._session.halted_by
        # Each agent's program breaks in its own way.
        kind = f"{error.kind} {attempt.agent if error.kind == hab.Ending.HARNESS else ''}" if error else ""
        is_new = attempt.status == "error" and kind not in self._explained
        if is_new and error and not (halted_by and halted_by.kind == error.kind):
            self._explained.add(kind)
            _say_indented(error.message)
        reason = f"{attempt.stop_reason} {attempt.agent}"
        if (message := attempt.metadata.get("stop_message")) and reason not in self._explained:
            self._explained.add(reason)
            _say_indented(message)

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
            *([f"{total.passed} passed"] if total.passed + total.failed and not self._tries_a_fix else []),
            count(total.errors, "error"),
            "cost unknown" if budget.is_partly_unpriced else dollars(budget.spent),
        ]
        if wanted > 0 and self._progress.running and (gained := self._wanted_at_start - wanted) > 0:
            parts.append(f"{_duration((time.monotonic() - self._started_at) / gained * wanted)} left")
        return ", ".join(parts)


def _say_indented(message: str) -> None:
    say(textwrap.indent(message[:1500], " " * 10))


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def summarise(session: Session) -> bool:
    """Print the results and the next useful command. Returns whether the run is complete."""
    plan, path = session.folder.plan, shlex.quote(str(session.folder.path))
    progress, stopped_by = session.progress, session.stopped_by
    # A table by variant would pool the attempts with a fix and those without.
    rescue = rescue_of(session.folder.run) if plan.branches else None
    lines = rescue.lines() if rescue else _print_results(session.folder.run, plan.agents)
    if plan.sampling != "fixed":
        lines.append("This run sampled to a quota, so its pass rate is biased.")
    if plan.branches:
        lines.append("These attempts began with another attempt's steps, so reports keep them out of the pass rate.")
        notes = Counter(
            note for each in session.folder.run.attempts() for note in each.metadata.get("not_restored", ())
        )
        lines += [f"Not restored, in {count(n, 'attempt')}: {terminal.one_line(note)}" for note, n in notes.items()]
    if n := progress.total.incomplete:
        see = f"`hab report {path} --by incomplete`"
        lines.append(f"The record of {count(n, 'attempt')} is incomplete, so exports leave it out. See {see}.")
    for tally in session.deliveries.tallies():
        left = f", {tally.left} left ({tally.error or 'interrupted'})" if tally.left else ""
        lines.append(f"Delivered to {tally.sink}: {tally.sent}{left}")
    if session.deliveries.held_back:
        withheld = count(session.deliveries.held_back, "trace")
        lines.append(f"Kept local: {withheld} of restricted data. `hab push --share-restricted {path}` sends them.")
    if n := len(progress.closed):
        lines.append(f"Not run again, since the model had already replied: {count(n, 'attempt')}.")
    wanted = progress.still_wanted()
    undelivered = any(tally.left for tally in session.deliveries.tallies())
    if wanted > 0:
        errors = ", ".join(f"{n} {kind}" for kind, n in progress.error_kinds.most_common())
        lines.append(f"Still to score: {count(wanted, 'attempt')}." + (f" Errors so far: {errors}." if errors else ""))
        if progress.error_kinds[hab.Ending.HARNESS] and any(agent.files for agent in plan.agents):
            lines.append("A resume uses the run's copy of the agent's files. If you fix yours, start a new run.")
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


def conclude(session: Session | None, summary: Callable[[Session], bool] = summarise) -> NoReturn:
    """Call `summary`, which prints the results and returns whether the run is complete, and exit."""
    status = 0 if session is None or summary(session) else 130 if session.is_interrupted else 1
    if harness_thread.any_still_running():
        # Python would wait at exit for any thread that a hung harness has started.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def _print_results(run: hab.Run, agents: Sequence[Agent]) -> list[str]:
    """Print a row for each variant, as reports distinguish them. Returns the lines to go under the table."""
    by_agent = split(read([run]), lambda entry: Slot.of(entry.attempt).agent)
    rows = [
        (agent, f"{agent} {suffix}".strip(), entries)
        for agent in agents
        for suffix, entries in (
            split(by_agent.get(agent.key, ()), lambda entry: entry.agent.suffix) or {"": []}
        ).items()
    ]
    is_named = any(name != str(Agent(agent.harness, agent.model)) for agent, name, _ in rows)
    print_table(
        (*(["variant"] if is_named else ["harness", "model"]), "scored", "passed", "mean reward", "errors", "cost"),
        (
            (*([name] if is_named else [agent.harness, agent.model]), *_figures(entries))
            for agent, name, entries in rows
        ),
    )
    lines = list(judge_notes(entry.attempt for _, _, entries in rows for entry in entries))
    if len(rows) > len(agents):
        lines.append("A harness's code, a model's address or the judge changed during this run, so each has a row.")
    for _, name, entries in rows:
        which = f" ({name})" if len(rows) > 1 else ""
        stops = Counter(each.attempt.stop_reason for each in entries if each.attempt.status == "scored")
        if early := [f"{n} {why}" for why, n in stops.most_common() if why not in (None, hab.Ending.COMPLETED)]:
            lines.append(f"Stopped early and scored{which}: {', '.join(early)}.")
        lost = Counter(e.attempt.error.kind for e in entries if e.attempt.error and not e.is_replaced)
        if kinds := [f"{n} {kind}" for kind, n in lost.most_common()]:
            lines.append(f"Not scored{which}: {', '.join(kinds)}.")
    return lines


def _figures(entries: Sequence[Entry]) -> tuple[object, ...]:
    attempts = [entry.attempt for entry in entries]
    statuses = Counter(attempt.status for attempt in attempts)
    rewards = [attempt.reward for attempt in attempts if attempt.reward is not None]
    cost = total_cost(attempts)
    return (
        statuses["scored"],
        _passed(entries),
        f"{fmean(rewards):.3f}" if rewards else None,
        statuses["error"],
        dollars(cost),
    )


def _passed(entries: Sequence[Entry]) -> str | None:
    if not (verdicts := [entry.attempt.passed for entry in entries if entry.attempt.passed is not None]):
        return None
    n_passed, rate = sum(verdicts), f"{fmean(verdicts):.0%}"
    if n_unscored := sum(entry.attempt.status != "scored" and not entry.is_replaced for entry in entries):
        n_tried = len(verdicts) + n_unscored
        rate += f"; {n_passed / n_tried:.0%} to {(n_passed + n_unscored) / n_tried:.0%} with the {n_unscored} unscored"
    return f"{n_passed} ({rate})"
