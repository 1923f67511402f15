"""A temporary folder for a release's stored files, with the study's plugin, a scripted model and a fake Laminar."""

import hashlib
import importlib
import io
import json
import logging
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

import hab
from hab.testing import ScriptedModel
from promises import study, tasks
from support import commands
from support.laminar import Laminar

FOLDER = Path(__file__).parent
MODEL = "openai/gpt-5-mini"
#: Placeholders in the stored files, for the folder that they were made in and for the Laminar project.
HERE, PROJECT = b"/WORKSPACE", "laminar-PROJECT"


def hab_command(arguments, env=None, expect=0):
    """Run `hab` in this process, which saves seconds of imports each time, and return its standard output."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        patch.setattr(sys, "argv", ["hab", *arguments])
        patch.setattr(logging.getLogger("hab"), "propagate", False)  # Otherwise pytest takes the warnings.
        # `hab` exits at once if a harness's thread still runs, and an earlier test may have left such a thread.
        pid, exit_at_once = os.getpid(), os._exit
        patch.setattr(os, "_exit", lambda status: (sys.exit if os.getpid() == pid else exit_at_once)(status))
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("hab", run_name="__main__")
    printed, errors = (stream.buffer.getvalue().decode() for stream in (out, err))
    assert ended.value.code == expect, f"exit {ended.value.code}\n{printed}\n{errors}"
    return printed


@contextmanager
def inside(folder, env):
    """Work in `folder` with these variables. `hab` finds the plugins that are installed under `PYTHONPATH`."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for name, value in env.items():
                patch.setenv(name, value)
            patch.syspath_prepend(env["PYTHONPATH"])
            reload_plugins()
            yield
    finally:
        for file in Path(env["PYTHONPATH"]).glob("*.py"):
            sys.modules.pop(file.stem, None)
        reload_plugins()


def reload_plugins():
    importlib.invalidate_caches()
    hab.registry.cache_clear()


class Workspace:
    """Its mirror is empty, so the study's records can only come from the cache."""

    #: True while store.py runs the release itself, and False under today's code.
    runs_release = False

    def __init__(self, path, release, model, laminar):
        self.path, self.release, self.model, self.laminar = path, release, model, laminar
        self.stored = FOLDER / release / "files"
        self.project = "laminar-" + hashlib.sha256(f"{laminar.url}\n{laminar.key}".encode()).hexdigest()[:16]
        self.env = commands.install_plugin(path / "plugin", "study", Path(study.__file__).read_text())
        self.env |= model.env | {"HAB_HOME": str(path / "cache"), "HAB_MIRROR": str(path / "mirror")}
        (path / "mirror").mkdir()
        (path / "case.json").write_text(json.dumps(study.CASE))
        tasks.write(path / "rows", tasks.FOREIGN)

    def hab(self, line, *, env=None, expect=0):
        """Run a command. Flags in [brackets] are upgrade steps from CHANGELOG.md, which the release does not get."""
        line = re.sub(r"\[(--.*?)\]", "" if self.runs_release else r"\1", line)
        return hab_command(shlex.split(line), env, expect)

    @contextmanager
    def viewer(self, line):
        """Start `hab view`, and yield its address."""
        command = [*commands.HAB, "view", *shlex.split(line), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as view:
            try:
                yield view.stdout.readline().strip()
            finally:
                view.terminate()

    def unpack(self):
        for file in filter(Path.is_file, self.stored.rglob("*")):
            copy = self.path / str(file.relative_to(self.stored)).replace(PROJECT, self.project)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes().replace(HERE, os.fsencode(self.path)))
        for folder, files in tasks.built(self.release, self.stored).items():
            tasks.write(self.path / folder, files)

    def stored_ledger(self, run):
        return commands.ledger(self.stored / run)

    def copy(self, run):
        """A new copy of a run, for a command that changes it."""
        shutil.rmtree(copy := self.path / f"{run}-copy", ignore_errors=True)
        return shutil.copytree(self.path / run, copy)


@contextmanager
def workspace(path, release="ea68d7a"):
    with ScriptedModel(study.default_script) as model, Laminar() as laminar:
        work = Workspace(path.resolve(), release, model, laminar)
        with inside(work.path, work.env):
            yield work
