"""`hab demo`: a first run that needs no API key."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import click

import hab
from hab.terminal import say

_BASELINES = ("bm25", "random", "oracle")
_TASKS = ("--source=sample", "--attempts=3")


@click.command()
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The run's folder. Default: runs/demo-DATE-TIME."
)
@click.option("--open", "launch", is_flag=True, help="Open the report in a browser.")
@click.option(
    "--shell",
    is_flag=True,
    help="In place of that, write a practice clinic to --out (default: clinic), and open a shell in which the model "
    "scripted/hasty answers.",
)
def demo(out: Path | None, launch: bool, shell: bool) -> None:
    """Try hab on a small sample, without an API key.

    It makes a run, locates the error step of one failed attempt, and writes an HTML report. The bash loop, the sandbox
    and the scoring are real. The two models are scripts, as their names say.
    """
    from hab.record import labels
    from hab.testing import ScriptedModel
    from hab_cli.demo_model import MISTAKE_RATES, Reader

    if shell:
        return _practise(out or Path("clinic"))
    out = out or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    harnesses = [f"--harness={name}" for name in ("bash-loop", *_BASELINES)]
    models = [f"--model=scripted/{name}" for name in MISTAKE_RATES]
    with ScriptedModel(Reader()) as server:
        os.environ.update(SCRIPTED_BASE_URL=f"{server.url}/v1", SCRIPTED_API_KEY=server.key)
        free = '--option=price={"input": 0, "output": 0}'
        _hab("run", *harnesses, *models, free, *_TASKS, "--yes", f"--out={out}")
        run = hab.Run(out)
        fails = [each for each in run.attempts() if each.model and each.passed is False]
        for fail in sorted(fails, key=lambda each: (each.model, each.task_id)):
            _hab("locate", str(out), f"--where=attempt_id={fail.attempt_id}", "--rollouts=6", "--yes")
            if (found := labels.location(run, fail)) and found.decisive_step:
                break
    page = out / "report.html"
    _hab("view", str(out), f"--html={page}")
    say(f"\nOpen {page.absolute().as_uri()}\nTo mark steps as you read: hab view {out}")
    if launch:
        click.launch(page.absolute().as_uri())
    return None


def _practise(clinic: Path) -> None:
    from hab_cli.practice import serving, write_clinic

    write_clinic(clinic)
    with serving() as variables:
        say(f"{clinic} holds invented patients. In this shell, --model scripted/hasty needs no key. `exit` leaves it.")
        subprocess.run([os.environ.get("SHELL") or "sh"], env={**os.environ, **variables}, check=False)


def _hab(name: str, *arguments: str) -> None:
    """Run a command as the user would, and end the demo if it fails."""
    say(f"\n$ hab {shlex.join([name, *arguments])}")
    try:
        hab.registry().commands()[name].main(arguments, f"hab {name}", standalone_mode=False)
    except SystemExit as exited:
        if exited.code:
            raise
