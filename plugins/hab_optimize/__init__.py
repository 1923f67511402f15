"""Searching for a better prompt with `gepa`, and testing the winner on patients that the search never saw."""

from collections.abc import Iterable

import click

import hab
from hab.cli import Heading, under
from hab.optimizing import SearchOptions


@hab.hookimpl
def hab_commands() -> Iterable[click.Command]:
    from hab_optimize.command import optimize

    return under(Heading.RUN, optimize)


@hab.hookimpl(trylast=True)
def hab_make_search(options: hab.RunOptions, search: SearchOptions) -> hab.Optimization:
    from hab.cli import load_env_file
    from hab.terminal import warn
    from hab_cli.python_api import in_thread
    from hab_optimize.optimizing import Optimizer

    load_env_file(options.env_file)
    optimizer = Optimizer(options, search)
    session = in_thread(optimizer.run)
    if session and not optimizer.found.is_finished:
        warn(f"The search stopped early. {session.stopped_by} hab.resume({str(session.folder.path)!r}) continues it.")
    return optimizer.found
