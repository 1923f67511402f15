"""The commands that build tasks, run agents and create plugins, and the implementation of `hab.run`."""

from collections.abc import Iterable
from pathlib import Path

import click

import hab
from hab.cli import Heading, under


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab_cli.cache import cache
    from hab_cli.demo import demo
    from hab_cli.new import new
    from hab_cli.options import options
    from hab_cli.rescore import rescore
    from hab_cli.run import resume, run
    from hab_cli.tasks import build, fetch, score, tasks

    return [
        *under(Heading.RUN, demo, run, resume, rescore, options),
        *under(Heading.TASKS, tasks, fetch, build, score),
        *under(Heading.SETUP, new, cache),
    ]


@hab.hookimpl(trylast=True)
def hab_make_run(options: hab.RunOptions, resumed: Path | None) -> hab.Run:
    from hab_cli.python_api import run

    return run(options, resumed)


@hab.hookimpl
def hab_checks(model: str | None, options: hab.Json) -> Iterable[hab.Check]:
    from hab_models.settings import key_checks

    yield from key_checks()
    if model:
        from hab_models.server_check import server_checks

        yield from server_checks(model, options)
