"""The flags of `hab replay`, `branch`, `locate` and `inject`."""

import functools
from pathlib import Path
from typing import Any

import click

import hab
from hab.cli import pairs_option, run_flag, run_flags, where_option
from hab.error_steps import MAX_ROLLOUTS
from hab.terminal import say
from hab.where import Where

_FILE = click.Path(dir_okay=False, path_type=Path)
_run = click.argument("run", type=click.Path(path_type=Path), callback=lambda _context, _name, path: hab.Run.open(path))
_out = click.option("--out", required=True, type=click.Path(path_type=Path), metavar="NEW", help="The new run.")
_limit = click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N attempts.")
_json = click.option("--json", "as_json", is_flag=True, help="Print an array with one object per attempt.")
_sandbox = run_flag("sandbox", help="Default: the original run's.")
_attempts = run_flag("attempts", help="How many continuations to run. Default: 1.")


def _model_options(command: Any) -> Any:
    """The flags of a command that calls the model."""
    options = (
        click.option("--model", metavar="PROVIDER/NAME", help="The model that continues. Default: the original."),
        pairs_option("--option", "options", "A setting of that model. Repeatable."),
        run_flags("max_cost", "concurrency", "retries"),
        _sandbox,
        run_flags("trust", "env_file", "dry_run"),
        run_flag("yes", help="Pay for this with no --max-cost."),
    )
    return functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


@click.command()
@_run
@_out
@where_option
@_limit
@_json
@click.option("--strict", is_flag=True, help="Also fail if any step is unconfirmed or disputed.")
@run_flag("concurrency")
@run_flag("retries", help="Retries after a replay diverges. Default: 0.")
@_sandbox
@run_flag("trust")
def replay(run: hab.Run, where: Where, limit: int | None, as_json: bool, strict: bool, **given: Any) -> None:
    """Replay attempts without a model, to check their records.

    The real harness gets the recorded replies in a new sandbox, and each step's output and files are compared with
    the record. No key is needed, and no judge is called.
    """
    from hab_branch import planning, replay_output, replaying
    from hab_cli.console import conclude

    options, entries = hab.RunOptions(**given), planning.scored(run, where, limit=limit)
    session, results = replaying.replay(run, entries, options, replay_output.ReplayWatcher(options))
    conclude(session, functools.partial(replay_output.show_replays, results, as_json=as_json, is_strict=strict))


@click.command()
@_run
@click.argument("attempt", required=False)
@click.option(
    "--step",
    type=click.IntRange(min=1),
    metavar="N",
    help="The first step that is not replayed. Default: the error step.",
)
@_out
@where_option
@_limit
@run_flag("attempts", help="Continuations of an attempt. Default: 1, or for many fails 4 with the fix and 4 without.")
@click.option("--message", metavar="TEXT", help="Send the model this, as the user, before that step.")
@click.option("--system-prompt", metavar="FILE_OR_TEXT", help="From that step on, send this as the system prompt.")
@click.option("--instruction", type=_FILE, help="From that step on, send this file as the task's instruction.")
@click.option("--reply", type=_FILE, help="A JSON file to give as that step's reply.")
@click.option("--json", "as_json", is_flag=True, help="Print the result for many fails as JSON.")
@_model_options
def branch(
    run: hab.Run, attempt: str | None, step: int | None, where: Where, limit: int | None, as_json: bool, **given: Any
) -> None:
    """Try a fix on many fails, or branch one attempt.

    The steps before --step are replayed for free. ATTEMPT is the start of an id, or a task that has one attempt.

    Without ATTEMPT, each chosen fail is continued with the fix and without it, and the two are compared. Unless the
    model is free, that needs --max-cost or --yes.
    """
    from hab_branch import branching, rescuing, terminal
    from hab_cli.console import TerminalWatcher, conclude, summarise

    if as_json and attempt is not None:
        raise hab.HabError(
            "--json is for many fails.", "Leave it out, or choose the attempt with --where attempt_id=ID."
        )
    fix = branching.Fix.read(*(given.pop(name) for name in ("message", "reply", "system_prompt", "instruction")))
    options = hab.RunOptions(**given)
    session = rescuing.one_or_many(run, attempt, where, limit, step, fix, options, TerminalWatcher(options))
    conclude(session, terminal.show_rescue_as_json if as_json else summarise)


@click.command()
@_run
@click.option(
    "--rollouts",
    type=click.IntRange(1, MAX_ROLLOUTS),
    metavar="K",
    help="Rollouts to make at a time for one fail. More is faster, and costs more. Default: 1.",
)
@where_option
@_limit
@_json
@_model_options
def locate(run: hab.Run, rollouts: int | None, where: Where, limit: int | None, as_json: bool, **given: Any) -> None:
    """Find each failed attempt's error step, using rollouts.

    The labels and the rollouts are stored in RUN, beside its record. The same command resumes a search.
    Unless the model is free, it needs --max-cost or --yes.
    """
    from hab_branch import locating, planning, terminal
    from hab_cli.console import conclude

    options, fails = hab.RunOptions(**given), planning.scored(run, where, "fail", limit)
    with locating.searching(run, fails, options, rollouts) as locator:
        if options.dry_run:
            click.echo(locator.describe())
            return
        if locator.has_work:
            say(locator.describe())
        watcher = terminal.LocateWatcher(options)
        session = locator.run(watcher, functools.partial(watcher.show_round, locator))
        is_complete = terminal.show_locations(locator, session, as_json=as_json)
    conclude(session, lambda _: is_complete)


@click.command()
@_run
@_out
@click.option(
    "--kind", "kinds", multiple=True, metavar="NAME", help="Only this kind of slip (injected error). Repeatable."
)
@click.option("--seed", type=int, default=0, metavar="N", help="The random seed that chooses the slips.")
@where_option
@_limit
@_attempts
@_model_options
def inject(run: hab.Run, kinds: tuple[str, ...], seed: int, where: Where, limit: int | None, **given: Any) -> None:
    """Inject an error into passed attempts, and continue them.

    Rollouts with and without the injected error (the slip) test it. If it does harm, it is a fail's error step.
    `hab plugins` lists the kinds of slip. Unless the model is free, it needs --max-cost or --yes.
    """
    from hab_branch import injecting, planning, terminal
    from hab_cli.console import conclude

    options, passes = hab.RunOptions(**given), planning.scored(run, where, "pass", limit)
    conclude(
        injecting.inject(run, passes, options, terminal.InjectWatcher(options), kinds, seed), terminal.show_injections
    )
