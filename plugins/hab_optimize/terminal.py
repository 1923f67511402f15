"""A search at a terminal: its plan, its progress, its result and the commands that follow from it."""

import itertools
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import attrs
import click

import hab
from hab.api import FLAGS
from hab.cli import flag_name
from hab.files import dump_json
from hab.optimizing import SearchOptions
from hab.record.optimization import START
from hab.record.splits import TEST_FRACTION
from hab.terminal import count, dollars, printable, say
from hab_analysis.report.optimization import optimization_blocks
from hab_analysis.report.render import print_text
from hab_cli.console import TerminalWatcher, conclude, describe_agents
from hab_engine.plan import Plan
from hab_engine.session import Session
from hab_optimize.optimizing import PROMPT_FILE, Optimizer
from hab_optimize.target import INSTRUCTION, reads_files

#: The flags that say how the search ran, and not what the agent is or what it was given.
_NOT_REPEATED = ("attempts", "max_cost", "out", "trust", "dry_run", "yes", "share_restricted")


class _Watcher(TerminalWatcher):
    """A search's size is known only once its tasks are built, so `designed` shows the plan."""

    def planned(self, plan: Plan) -> None:
        if not plan.task_dirs and plan.choice.suite.licence:
            say(plan.choice.suite.licence)

    def designed(self, plan: Plan, found: hab.Optimization) -> None:
        n_test = 2 * plan.attempts * len(found.test_tasks)
        lines = [
            f"Up to {count(found.max_attempts, 'attempt')}, to search for a better {found.target.replace('_', ' ')}",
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
    conclude(optimizer.run(watcher), lambda session: _summarise(session, optimizer.found, options))


def _summarise(session: Session, found: hab.Optimization, options: hab.RunOptions) -> bool:
    path, budget = session.folder.path, session.budget
    out = shlex.quote(str(path))
    click.echo()
    print_text(optimization_blocks(found))
    cost = dollars(None if budget.is_partly_unpriced else budget.spent)
    lines = ["", f"Attempts: {session.progress.n_done:,}. Total cost: {cost}."]
    if not found.is_finished:
        say(f"The search stopped early. {session.stopped_by}")
        more = " and a higher --max-cost" * ("--max-cost" in str(session.stopped_by))
        lines.append(f"Next: the same command, with --out {out}{more}. No finished work is paid for twice.")
    else:
        lines += [f"The winning prompt is {path / PROMPT_FILE}. To use it:", f"  {_command(session, found, options)}"]
    if found.test:
        share = "" if found.test_fraction == TEST_FRACTION else f" --test-fraction {found.test_fraction}"
        sides = f"--a variant={START} --b variant={found.winner}"
        lines += ["To see the test task by task:", f"  hab compare {out} {sides} --where split=test{share}"]
        lines.append("The test patients have now been used, so a larger budget does not reopen this search.")
    elif found.is_finished:
        lines.append("If a limit ended the search, the same command with a larger one continues it.")
    click.echo(printable(hab.redact("\n".join(lines))))
    return found.is_finished


def _command(session: Session, found: hab.Optimization, options: hab.RunOptions) -> str:
    """The `hab run` command for the winner: the user's flags, with the model that was used and the winning prompt."""
    start, file = session.plan.agents[0], session.folder.path / PROMPT_FILE
    given: dict[str, Any] = attrs.asdict(options, recurse=False)
    given |= {"model": start.model, "options": options.options[0]}
    prompt = ""
    if found.winner != START and found.target == INSTRUCTION:
        given["instruction"] = file
    elif found.winner != START and reads_files(start, found.target):
        given["options"] = {**given["options"], found.target: file}
    elif found.winner != START:
        given["options"] = {key: value for key, value in given["options"].items() if key != found.target}
        prompt = f' --option {shlex.quote(found.target)}="$(cat {shlex.quote(str(file))})"'
    defaults = attrs.asdict(hab.RunOptions(), recurse=False)
    names = (name for name in FLAGS if name not in _NOT_REPEATED and given[name] != defaults[name])
    flags = ((flag_name(name), text) for name in names for text in _texts(given[name]))
    return shlex.join(["hab", "run", *itertools.chain(*flags)]) + prompt


def _texts(value: Any) -> Iterator[str]:
    """A flag's value as it is typed, once for each time that the flag is given."""
    if isinstance(value, Mapping):
        yield from (f"{key}={text}" for key, each in value.items() for text in _texts(each))
    elif isinstance(value, tuple):
        yield from (text for each in value for text in _texts(each))
    elif value is not None:
        yield str(value) if isinstance(value, str | Path) else dump_json(value).decode()
