"""`hab.replay`, `hab.branch`, `hab.locate` and `hab.inject`. Their other arguments are their commands' flags."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from attrs import frozen

from hab.api import RunOptions
from hab.conversation import Json
from hab.errors import HabError, unknown
from hab.record.labels import Location
from hab.record.ledger import Attempt, Run
from hab.where import Where

type Command = Literal["replay", "branch", "locate", "inject"]
type _Path = str | os.PathLike[str]

MAX_ROLLOUTS = 1000
_ALWAYS = ("harness", "concurrency", "retries", "sandbox", "trust")
_WITH_A_MODEL = (*_ALWAYS, "model", "option", "options", "max_cost", "env_file", "dry_run", "yes")
#: The fields of `RunOptions` that each function takes.
_OPTIONS = {
    "replay": (*_ALWAYS, "out"),
    "branch": (*_WITH_A_MODEL, "out", "attempts"),
    "locate": _WITH_A_MODEL,
    "inject": (*_WITH_A_MODEL, "out", "attempts"),
}


@frozen
class StepDifference:
    """A step's output or files were not as recorded. It `varies` if its replays differed from each other too."""

    step: int
    varies: bool
    detail: str


@frozen
class Replayed:
    """`result` is `reproduced`, `unconfirmed`, `disputed`, `diverged`, `not_replayable` or `unfinished`."""

    attempt_id: str
    task_id: str
    result: str
    detail: str
    drift: tuple[str, ...] = ()
    replay_id: str | None = None
    differences: tuple[StepDifference, ...] = ()


def replay(
    run: Run | _Path,
    *,
    out: _Path,
    where: Json | None = None,
    test_fraction: float | None = None,
    limit: int | None = None,
    **options: Any,
) -> list[Replayed]:
    """Check that the run's attempts reproduce, with no model. The replays are a new run at `out`."""
    return cast(
        list[Replayed], _call("replay", run, {**options, "out": out}, **_selection(where, test_fraction, limit))
    )


def branch(
    run: Run | _Path,
    attempt: Attempt | str | None = None,
    *,
    out: _Path,
    step: int | None = None,
    message: str | None = None,
    system_prompt: _Path | None = None,
    instruction: _Path | None = None,
    reply: Json | _Path | None = None,
    where: Json | None = None,
    test_fraction: float | None = None,
    limit: int | None = None,
    **options: Any,
) -> Run:
    """Continue an attempt from `step`, or else from its error step, and return the new run.

    `attempt` may be the start of an id, or a task that has one attempt. With none, every chosen fail is continued with
    the fix and without it. `system_prompt` is a text or a file, and `instruction` a file. `reply` is a dict with `text`
    and `tool_calls`, or a JSON file of one.
    """
    if step is not None:
        _check_number("step", step, 1)
    _check_type("attempt", attempt, Attempt | str | None, "an attempt of the run, or its id")
    _check_type("message", message, str | None, "text")
    _check_type("system_prompt", system_prompt, str | os.PathLike | None, "text or a file")
    _check_type("instruction", instruction, str | os.PathLike | None, "a file")
    _check_type("reply", reply, Mapping | str | os.PathLike | None, "a dict with text or tool_calls, or a JSON file")
    fix = {
        "message": message,
        "system_prompt": None if system_prompt is None else os.fspath(system_prompt),
        "instruction": None if instruction is None else Path(instruction),
        "reply": reply if reply is None or isinstance(reply, Mapping) else Path(reply),
    }
    name = attempt.attempt_id if isinstance(attempt, Attempt) else attempt
    chosen = {"attempt": name, "step": step, **_selection(where, test_fraction, limit)}
    return cast(Run, _call("branch", run, {**options, "out": out}, fix=fix, **chosen))


def locate(
    run: Run | _Path,
    *,
    where: Json | None = None,
    test_fraction: float | None = None,
    limit: int | None = None,
    rollouts: int | None = None,
    **options: Any,
) -> list[Location]:
    """Find each fail's error step, and store it in the run. Unless it is free, this needs `max_cost` or `yes=True`."""
    if rollouts is not None:
        _check_number("rollouts", rollouts, 1, MAX_ROLLOUTS)
    return cast(
        list[Location], _call("locate", run, options, rollouts=rollouts, **_selection(where, test_fraction, limit))
    )


def inject(
    run: Run | _Path,
    *,
    out: _Path,
    kind: str | Sequence[str] = (),
    seed: int = 0,
    where: Json | None = None,
    test_fraction: float | None = None,
    limit: int | None = None,
    **options: Any,
) -> Run:
    """Plant a slip in each pass, and return the new run. Unless it is free, this needs `max_cost` or `yes=True`."""
    kinds = tuple(kind) if isinstance(kind, list | tuple) else (kind,)
    for name in kinds:
        _check_type("kind", name, str, "the name of a kind of slip, or a list of them")
    _check_type("seed", seed, int, "a whole number")
    given = {**options, "out": out}
    return cast(Run, _call("inject", run, given, kinds=kinds, seed=seed, **_selection(where, test_fraction, limit)))


def _call(command: Command, run: Run | _Path, given: Json, **arguments: object) -> object:
    from hab.plugins import registry

    for name in sorted(given.keys() - _OPTIONS[command]):
        raise unknown(f"argument of hab.{command}", name, _OPTIONS[command])
    _check_type("run", run, Run | str | os.PathLike, "a hab.Run, or its folder")
    options = RunOptions.of(given)
    if "out" in given and options.out is None:
        raise HabError("out cannot be None.", "Give a new folder.")
    if len(options.model) > 1 or len(options.options) > 1:
        raise HabError(f"hab.{command} takes one model, with one set of options.", "Call it once for each.")
    if not all(isinstance(each, type) for each in options.harness):
        raise HabError("The harness must stay as it was.", "Give `harness` only for a class that made the run.")
    opened = Run.open(run.path if isinstance(run, Run) else run)
    if (made := registry().branches(command, opened, options, arguments)) is None:
        raise HabError("No plugin implements hab_make_branches.", "`hab plugins` says why the built-in plugin failed.")
    return made


def _selection(where: Json | None, test_fraction: float | None, limit: int | None) -> dict[str, Any]:
    if limit is not None:
        _check_number("limit", limit, 1)
    return {"where": Where.of(where, test_fraction), "limit": limit}


def _check_type(name: str, value: object, allowed: Any, wanted: str) -> None:
    if not isinstance(value, allowed):
        raise HabError(f"{name} cannot be of the type {type(value).__name__}.", f"Give {wanted}.")


def _check_number(name: str, value: object, least: int, most: int | None = None) -> None:
    if not isinstance(value, int) or value < least or (most and value > most):
        wanted = f"from {least} to {most:,}" if most else f"of at least {least}"
        raise HabError(f"{name} cannot be {value!r}.", f"Give a whole number {wanted}.")
