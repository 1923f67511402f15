"""`hab.replay`, `hab.branch`, `hab.locate` and `hab.inject`: what the commands do, returned and not printed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import hab
from hab.cli import load_env_file
from hab.terminal import say, warn
from hab_branch import branching, planning, replaying, rescuing
from hab_cli.python_api import ended_run, in_thread
from hab_engine.watcher import Watcher


def call(command: str, run: hab.Run, options: hab.RunOptions, arguments: hab.Json) -> object:
    load_env_file(options.env_file)
    return in_thread(functools.partial(_COMMANDS[command], run, options, **arguments))


def _replay(run: hab.Run, options: hab.RunOptions, watcher: Watcher, **selection: Any) -> list[hab.Replayed]:
    return replaying.replay(run, planning.scored(run, **selection), options, watcher)[1]


def _branch(run: hab.Run, options: hab.RunOptions, watcher: Watcher, fix: hab.Json, **chosen: Any) -> hab.Run:
    made = rescuing.one_or_many(run, **chosen, fix=branching.Fix.read(**fix), options=options, watcher=watcher)
    return ended_run(made, options)


def _locate(
    run: hab.Run, options: hab.RunOptions, watcher: Watcher, rollouts: int | None, **selection: Any
) -> list[hab.Location]:
    # These import SciPy, which a replay or a branch need not wait for.
    from hab_branch import locating
    from hab_branch.rollouts import why_stopped

    with locating.searching(run, planning.scored(run, verdict="fail", **selection), options, rollouts) as locator:
        if options.dry_run:
            say(locator.describe())
        session = locator.run(watcher)
        found = locator.conclude()
    if session and any(each.status == "unfinished" for each in found):
        warn(f"The search stopped early. {why_stopped(session)} Call hab.locate again to resume it.")
    return found


def _inject(
    run: hab.Run, options: hab.RunOptions, watcher: Watcher, kinds: tuple[str, ...], seed: int, **selection: Any
) -> hab.Run:
    from hab_branch import injecting

    passes = planning.scored(run, verdict="pass", **selection)
    return ended_run(injecting.inject(run, passes, options, watcher, kinds, seed), options)


_COMMANDS: Mapping[str, Callable[..., object]] = {
    "replay": _replay,
    "branch": _branch,
    "locate": _locate,
    "inject": _inject,
}
