"""Running `hab` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from hab.shell import shell
from support import warm_start

HAB = [sys.executable, "-m", "hab"]


def hab(*arguments, env=None, cwd=None, expect=0, timeout=280):
    """Run the command in a new process and check its exit status, unless `expect` is None."""
    arguments, env = [*map(str, arguments)], {**os.environ, **(env or {})}
    if warm_start.can_run(env):
        done = warm_start.run(arguments, env, cwd, timeout)
    else:
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run([*HAB, *arguments], env=env, cwd=cwd, timeout=timeout, **streams)
    assert expect is None or done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def in_process(*arguments, expect=0):
    """What the command prints. It saves the seconds that a new process spends on imports."""
    done = CliRunner().invoke(shell, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.stdout


def ledger(run):
    return [json.loads(line) for line in (Path(run) / "attempts.jsonl").read_bytes().splitlines()]


def install_plugin(folder, name, source):
    """Lay out a one-module plugin as pip would, and return the variables under which `hab` finds it."""
    info = Path(folder) / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[hab]\n{name} = {name}\n")
    (Path(folder) / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(folder)}
