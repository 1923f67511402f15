"""The terminal output of `hab locate`, `inject`, and `branch` on many fails."""

import time
from collections import Counter

import click

import hab
from hab.files import dump_json, to_json
from hab.record import labels
from hab.record.ledger import SLIP_TESTS
from hab.record.query import split
from hab.terminal import count, dollars, one_line, print_table, printable, say
from hab_analysis.results.rescues import rescue_of
from hab_branch.locating import NOT_RESTORED, Locator
from hab_branch.rollouts import cost_of, why_stopped
from hab_cli.console import TerminalWatcher, summarise
from hab_engine.session import Session

_QUIET_SEC = 10


class LocateWatcher(TerminalWatcher):
    """Shows only the rollouts that end in an error, and now and then a line on the others."""

    _said_at = 0.0

    def finished(self, attempt: hab.Attempt) -> None:
        if attempt.status == "error":
            super().finished(attempt)

    def show_round(self, locator: Locator, session: Session) -> None:
        if time.monotonic() - self._said_at >= _QUIET_SEC:
            self._said_at, made = time.monotonic(), count(session.progress.total.scored, "attempt")
            say(f"{count(locator.n_open, 'fail')} to go, after {made} {_price(locator.spent)}")


class InjectWatcher(TerminalWatcher):
    """Shows none of the rollouts that test the slips, but for errors."""

    def finished(self, attempt: hab.Attempt) -> None:
        if attempt.status == "error" or not (attempt.lineage and attempt.lineage.kind == "rollout"):
            super().finished(attempt)


def show_locations(locator: Locator, session: Session | None, *, as_json: bool) -> bool:
    found = locator.conclude()
    statuses = Counter(each.status for each in found)
    if as_json:
        click.echo(dump_json(to_json(list(found)), indent=2))
    else:
        header = ("attempt", "task", "result", "error step", "95% interval", "passes after each step")
        print_table(header, map(_location_row, found))
        lines = [f"{each.attempt_id[:8]}: {one_line(each.detail)}" for each in found if _needs_words(each)]
        models = ", ".join(sorted({each.model for each in found if each.model}))
        counts = ", ".join(f"{n} {_words(status)}" for status, n in statuses.most_common())
        lines.append(f"{counts}. Rolled out by {models}, {_price(locator.spent)} in all.")
        click.echo(printable("\n".join(["", *lines])))
    if session and statuses["unfinished"]:
        flag = "" if session.budget.covers() else f" with --max-cost {2 * session.budget.spent:.3g}"
        say(f"The search stopped early. {why_stopped(session)} The same command{flag} resumes it.")
    return not statuses["unfinished"]


def show_rescue_as_json(session: Session) -> bool:
    found = rescue_of(session.folder.run)
    click.echo(dump_json(found and found.to_json(), indent=2))
    if is_open := session.progress.still_wanted() > 0:
        say(f"The run stopped early. {why_stopped(session)} `hab resume {session.folder.path}` continues it.")
    return not is_open and not session.progress.closed


def show_injections(session: Session) -> bool:
    scored = [attempt for attempt in session.folder.run.attempts() if attempt.status == "scored"]
    kinds = sorted(
        split(scored, lambda a: a.lineage.injection.slip if a.lineage and a.lineage.injection else "").items()
    )
    rows = []
    for kind, group in kinds:
        n_labelled, n_failed = sum(bool(a.failed_by) for a in group), sum(a.passed is False for a in group)
        rows.append((kind, n_labelled, n_failed - n_labelled, sum(a.passed is True for a in group)))
    print_table(("slip", "failed, and labelled", "failed, perhaps by chance", "recovered"), rows)
    tests = list(hab.Run(session.folder.path / SLIP_TESTS).attempts())
    click.echo(f"\nTesting the slips took {count(len(tests), 'rollout')}, {_price(cost_of(tests))}.\n")
    return summarise(session)


def _needs_words(found: labels.Location) -> bool:
    return not found.decisive_step or NOT_RESTORED in found.detail


def _location_row(found: labels.Location) -> tuple[object, ...]:
    interval = found.interval and " to ".join(map(str, dict.fromkeys(found.interval)))
    probes = "  ".join(f"{probe.step - 1 or 'start'}: {probe.passes}/{probe.rollouts}" for probe in found.probes)
    return found.attempt_id[:8], found.task_id, _words(found.status), found.decisive_step, interval, probes


def _price(amount: float | None) -> str:
    return "at an unknown cost" if amount is None else f"for {dollars(amount)}"


def _words(name: str) -> str:
    return name.replace("_", " ")
