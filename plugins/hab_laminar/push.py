"""The `hab push` command."""

import sys
from pathlib import Path

import click

import hab
from hab.cli import env_file_option, share_option, where_option
from hab.files import lock_folder
from hab.terminal import count, printable, say
from hab.where import Where
from hab_laminar.sink import LaminarSink, required_project


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="RUN...|JOB_DIR", type=click.Path(path_type=Path))
@where_option
@click.option("--verify", is_flag=True, help="Read the traces back, send missing spans, and check metadata keys.")
@share_option
@env_file_option
def push(folders: tuple[Path, ...], where: Where, verify: bool, share_restricted: bool) -> None:
    """Send traces and labels to Laminar.

    It sends the attempts that Laminar has not acknowledged, and any labels that were added since.
    A job folder that `harbor run` wrote is first recorded as a run.
    """
    from hab.record.query import choose_lines
    from hab_engine.delivery import deliver_missing, is_deliverable

    chosen = choose_lines(list({run.path.resolve(): run for run in map(_open, folders)}.values()), where)
    active = [sink.name for sink in hab.registry().sinks() if sink.destination()]
    if verify or not active or LaminarSink.name in active:
        LaminarSink().check()
    is_done = True
    for run, lines in chosen.items():
        attempts = [each for each in lines if is_deliverable(each, share_restricted=True)]
        shared = [each for each in attempts if is_deliverable(each, share_restricted=share_restricted)]
        if LaminarSink.name in active:
            is_done &= _relabel(run, shared)
        if verify:
            is_done &= _verify(run, shared)
        for tally in deliver_missing(run, lines, share_restricted=share_restricted):
            if tally.sent or tally.left or not verify:
                earlier = len(shared) - tally.sent - tally.left
                left = f", {tally.left} left ({tally.error})" if tally.left else ""
                _result(f"{run.path}: {count(tally.sent, 'trace')} sent to {tally.sink}, {earlier} there already{left}")
            is_done &= not tally.left
        if held_back := len(attempts) - len(shared):
            say(f"{run.path}: {count(held_back, 'trace')} of restricted data kept here. --share-restricted sends them.")
    sys.exit(0 if is_done else 1)


def _open(folder: Path) -> hab.Run:
    is_run = (folder / "attempts.jsonl").is_file()
    if run := hab.Run(folder) if is_run else hab.registry().import_run(folder):
        return run
    raise hab.HabError(f"{folder} is neither a run nor a Harbor job.", "Give a folder from runs/ or jobs/.")


def _relabel(run: hab.Run, attempts: list[hab.Attempt]) -> bool:
    from hab_laminar.upload import send_labels

    n_sent, errors = send_labels(required_project(), run, attempts)
    if n_sent or errors:
        left = f", and others are left ({errors[-1]})" if errors else ""
        _result(f"{run.path}: error-step labels added to {count(n_sent, 'trace')}{left}")
    return not errors


def _verify(run: hab.Run, attempts: list[hab.Attempt]) -> bool:
    from hab_laminar.upload import verify

    (run.path / "delivered").mkdir(exist_ok=True)
    with lock_folder(run.path / "delivered", "Another hab is delivering this run."):
        verification = verify(required_project(), run, attempts)
    for trace in verification.traces:
        name = f"trace {trace.attempt.trace_id} ({trace.attempt.task_id})"
        if trace.n_missing:
            _result(f"{name} lacks {count(trace.n_missing, 'span')}")
        elif trace.missing_keys:
            _result(f"{name} lacks required metadata: {', '.join(trace.missing_keys)}")
        if trace.n_repeated:
            say(f"Warning: {name} has {count(trace.n_repeated, 'span')} more than once.")
    n_whole = sum(trace.is_complete for trace in verification.traces)
    _result(
        f"{run.path}: {n_whole} of {count(len(attempts), 'trace')} whole in Laminar, {verification.n_sent} sent now"
    )
    return n_whole == len(attempts)


def _result(line: str) -> None:
    click.echo(printable(hab.redact(line)))
