"""The whole plugin contract.

A plugin is a module that its distribution names under the entry-point group `hab`:

    [project.entry-points.hab]
    my-plugin = "my_plugin"

It marks any of these functions with `@hab.hookimpl`. Every `hab` command imports that module, so heavy imports belong
inside the functions. pluggy calls the hooks, so `wrapper`, `tryfirst` and `trylast` work on all of them.

- A hook that returns items is called on every plugin, built-in plugins first. A wrapper receives and returns a list
  with one list for each plugin. A plugin that raises, or uses a name that is taken, fails alone, and `hab plugins` says
  why. No plugin can give a built-in name another meaning.
- A `firstresult` hook stops at the first answer that is not None, and built-in plugins are asked last. An exception
  reaches the caller, since that is how a plugin reports bad input.
"""

from collections.abc import Iterable
from pathlib import Path

import click
import pluggy

from hab.agents import Harness
from hab.api import RunOptions
from hab.conversation import Json
from hab.corpus import Auditor, Source
from hab.detectors import Detector
from hab.optimizing import SearchOptions
from hab.record.ledger import Run
from hab.record.optimization import Optimization
from hab.running import Check, Runner, Sink
from hab.slips import Slip
from hab.suites import Suite
from hab.tasks import Renderer

hookspec = pluggy.HookspecMarker("hab")
hookimpl = pluggy.HookimplMarker("hab")


@hookspec
def hab_harnesses() -> Iterable[type[Harness]]:
    """Return subclasses of `Harness`, for `hab run --harness NAME`.

    The class is instantiated for each attempt, with the user's `--option`s. `hab` provides the record, traces,
    retries, time limit and budgets.
    """
    return ()


@hookspec
def hab_sources() -> Iterable[Source]:
    """Return instances of `Source`, for `--source NAME`.

    One source is one judged collection, such as a year of a TREC track. It then works with `hab tasks`, `audit`,
    `index`, `build` and `run`.
    """
    return ()


@hookspec(firstresult=True)
def hab_source_at(folder: Path) -> Source | None:
    """Return a source that reads `folder`, for `--source FOLDER`, or None if the layout is not yours."""
    return None


@hookspec
def hab_auditors() -> Iterable[type[Auditor]]:
    """Return subclasses of `Auditor`, for `hab audit --auditor NAME`.

    `hab audit` samples the pairs, asks concurrently, stores each vote and never asks for one twice.
    """
    return ()


@hookspec
def hab_detectors() -> Iterable[type[Detector]]:
    """Return subclasses of `Detector`, for `hab detect --detector NAME`.

    `hab detect` makes the transcripts, asks concurrently within a budget, and stores each prediction once.
    """
    return ()


@hookspec
def hab_suites() -> Iterable[Suite]:
    """Return instances of `Suite`, for `--suite NAME`.

    Any harness runs a suite's tasks, into the same record, reports and exports.
    """
    return ()


@hookspec
def hab_renderers() -> Iterable[Renderer]:
    """Return instances of `Renderer`, for `hab build --renderer NAME`.

    `hab build` gives the renderer an empty folder and moves it into place once it is complete.
    """
    return ()


@hookspec
def hab_runners() -> Iterable[Runner]:
    """Return instances of `Runner`, for `hab run --runner NAME`.

    `hab run` decides which attempts to make and records them. A runner supplies each attempt's sandbox.
    """
    return ()


@hookspec(firstresult=True)
def hab_make_run(options: RunOptions, resumed: Path | None) -> Run | None:
    """Implement `hab.run`, or `hab.resume` of the run at `resumed`."""
    return None


@hookspec(firstresult=True)
def hab_make_branches(command: str, run: Run, options: RunOptions, arguments: Json) -> object:
    """Implement `hab.replay`, `branch`, `locate` or `inject`, which `command` names, and return what it returns.

    `arguments` are those of its arguments that are not fields of `RunOptions`.
    """
    return None


@hookspec(firstresult=True)
def hab_make_search(options: RunOptions, search: SearchOptions) -> Optimization | None:
    """Implement `hab.optimize`."""
    return None


@hookspec(firstresult=True)
def hab_job_file(path: Path) -> Json | None:
    """Translate a runner's own job file for `hab run -c`, or return None if the format is not yours.

    Return any of: `agents`, a list of `{harness, model, options}`; `tasks`, a list of task directories; `attempts`,
    `concurrency`, `retries`, `time_limit`, `sandbox`, `sandbox_options`, `metadata` and `out`, as the flags take them;
    `globs`, as `--task`; and `env`, variables to set for the run, which are never stored. Flags override these.
    """
    return None


@hookspec(firstresult=True)
def hab_import_run(folder: Path) -> Run | None:
    """Record a job that a runner's own command made, for `hab push FOLDER`, or return None if it is not yours.

    Calling it again must record nothing twice.
    """
    return None


@hookspec
def hab_sinks() -> Iterable[Sink]:
    """Return instances of `Sink`. A sink with a destination is sent each finished attempt that has a trajectory.

    Acknowledged deliveries are noted in the run, so `hab resume` and `hab push` send only what is missing.
    """
    return ()


@hookspec
def hab_slips() -> Iterable[Slip]:
    """Return instances of `Slip`, for `hab inject --kind NAME`. A suite's plugin can give kinds for its own tasks.

    `hab inject` chooses the step, lets the agent continue from the changed reply, and labels the result.
    """
    return ()


@hookspec
def hab_commands() -> Iterable[click.Command]:
    """Return click commands, which become subcommands of `hab`.

    `hab --help` calls this, so a command imports what it needs when it runs. Raise `HabError` for bad input.
    `hab.cli.under(heading, *commands)` chooses their heading in `hab --help`. The default is "Other commands".
    """
    return ()


@hookspec
def hab_checks(sandbox: str | None, model: str | None, options: Json) -> Iterable[Check]:
    """Examine this machine for `hab doctor`, and say how to fix what is missing.

    The arguments are the user's `--sandbox`, `--model` and `--option`s. Name only those that you need.
    """
    return ()
