"""Replaying and branching attempts, and locating or injecting error steps."""

from collections.abc import Iterable

import click

import hab
from hab.cli import Heading, under


@hab.hookimpl
def hab_commands() -> Iterable[click.Command]:
    from hab_branch.commands import branch, inject, locate, replay

    return under(Heading.ERRORS, replay, branch, locate, inject)


@hab.hookimpl(trylast=True)
def hab_make_branches(command: str, run: hab.Run, options: hab.RunOptions, arguments: hab.Json) -> object:
    from hab_branch.python_api import call

    return call(command, run, options, arguments)


@hab.hookimpl
def hab_slips() -> Iterable[hab.Slip]:
    from hab_branch.slips import SLIPS

    return SLIPS
