"""A search at a terminal: its plan, its progress, its result and the commands that follow from it."""

import shlex
from typing import NoReturn

import attrs
import click

import hab
from hab.optimizing import SearchOptions
from hab.record.optimization import PROMPT_FILE, START
from hab.record.splits import TEST_FRACTION
from hab.terminal import count, dollars, printable, say
from hab_analysis.report.optimization import optimization_blocks
from hab_analysis.report.render import print_text
from hab_cli.console import TerminalWatcher, conclude, describe_agents
from hab_engine.plan import Plan
from hab_engine.session import Session
from hab_optimize.flags import run_command
from hab_optimize.optimizing import Optimizer


class _Watcher(TerminalWatcher):
    """A search's size is known only once its tasks are built, so `designed` shows the plan."""

    def planned(self, plan: Plan) -> None:
        if not plan.task_dirs and plan.choice.suite.licence:
            say(plan.choice.suite.licence)

    def designed(self, plan: Plan, found: hab.Optimization) -> None:
        n_test = 2 * plan.attempts * len(found.test_tasks)
        lines = [
            f"Up to {count(found.max_attempts, 'attempt')}, to search for a better {found.target_name}",
            f"  up to {found.max_attempts - n_test:,} on {count(len(found.train_tasks), 'task')} of training patients",
            f"  then {n_test:,} to compare the winner with the start on {count(len(found.test_tasks), 'test task')}",
            f"  {found.reflection_model} writes the prompts",
            *describe_agents(attrs.evolve(plan, agents=plan.agents[:1])),
        ]
        if self._options.dry_run:
            click.echo(printable("\n".join(lines)))
            return
        say("\n".join(lines))
        if plan.max_cost is None and not found.is_finished:
            self._confirm_no_limit()


def optimize_at_terminal(options: hab.RunOptions, search: SearchOptions) -> NoReturn:
    watcher = _Watcher(options)
    optimizer = Optimizer(options, search, show=say, designed=watcher.designed)
    conclude(optimizer.run(watcher), lambda session: _summarise(session, optimizer.found))


def _summarise(session: Session, found: hab.Optimization) -> bool:
    path, budget, why = session.folder.path, session.budget, found.stopped_because
    out, command = shlex.quote(str(path)), run_command(session.plan, found, path)
    click.echo()
    print_text(optimization_blocks(found))
    cost = dollars(None if budget.is_partly_unpriced else budget.spent)
    lines = ["", f"Attempts: {session.progress.n_done:,}. Total cost: {cost}."]
    if not found.is_finished:
        say(f"The search stopped early. {session.stopped_by}")
        more = " --max-cost USD" * ("--max-cost" in str(session.stopped_by))
        lines.append(f"Next: hab resume {out}{more}")
    elif found.test:
        tested = "--where split=test" + f" --test-fraction {found.test_fraction}" * (
            found.test_fraction != TEST_FRACTION
        )
        doubt = ", but it was not shown to be better" * (not found.is_better)
        lines += [f"The winning prompt is {path / PROMPT_FILE}{doubt}. To use it:", f"  {command}"]
        lines += ["To see the test task by task, and to publish it:"]
        lines += [f"  hab compare {out} --a variant={START} --b variant={found.winner} {tested}"]
        lines += [f"  hab export {out} --format results {tested} --out published"]
        lines.append("The test patients have now been used, so a larger budget does not reopen this search.")
    else:
        lines += [f"{path / PROMPT_FILE} is the starting prompt. To use it:", f"  {command}"]
        if "full marks" in why:
            lines.append("A new search with a larger --max-attempts has more validation tasks, and may find fails.")
        else:
            more = next((f"{flag} N" for flag in ("--max-attempts", "--max-cost") if flag in why), "")
            lines.append(f"To search on: hab optimize --out {out} {more or '--reflection-model PROVIDER/NAME'}")
    click.echo(printable(hab.redact("\n".join(lines))))
    return found.is_finished
