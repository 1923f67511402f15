"""Starting `hab` by a fork of a process that has imported the SDKs, which saves two or three seconds a command.

None of hab's own modules is loaded before the fork, so the command finds its plugins and settings as it always does.
"""

import atexit
import functools
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_LIBRARIES = ["anthropic", "openai", "harbor.trial.queue", "genai_prices", "httpcore2", "rich.progress", "cattrs"]
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "HOME", "TMPDIR")
_forks = multiprocessing.get_context("forkserver")


def can_run(env):
    """Whether a fork can stand for a new process. A benchmark must pay for the imports, as a user does."""
    return "PYTEST_CURRENT_TEST" in os.environ and _start_variables(env) == _start_server()


def run(arguments, env, cwd, timeout):
    """As `subprocess.run`, with no input and with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = _forks.Process(target=_become_hab, args=(arguments, env, cwd or Path.cwd(), outputs))
        process.start()
        try:
            process.join(timeout)
            if process.is_alive():
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
            process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(each.read_text() for each in outputs))


def _start_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START) and name != "PYTHONPATH"}


@functools.cache
def _start_server():
    _forks.set_forkserver_preload(_LIBRARIES)
    multiprocessing.forkserver.ensure_running()
    return _start_variables(os.environ)


def _become_hab(arguments, env, cwd, outputs):
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [str(Path.cwd()), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = ["hab", *arguments]
    try:
        runpy.run_module("hab", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.
