"""Traces in Laminar: the sink, `hab push`, and a check for `hab doctor`."""

from collections.abc import Iterable

import click

import hab
from hab.cli import Heading, under
from hab_laminar.push import push
from hab_laminar.sink import LaminarSink


@hab.hookimpl
def hab_sinks() -> Iterable[hab.Sink]:
    return [LaminarSink()]


@hab.hookimpl
def hab_commands() -> Iterable[click.Command]:
    return under(Heading.EXPORT, push)


@hab.hookimpl
def hab_checks() -> Iterable[hab.Check]:
    return [LaminarSink().doctor_check()]
