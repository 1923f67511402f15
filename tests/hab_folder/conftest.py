import contextlib
import itertools

import pytest

import hab
from hab.terminal import warn_once
from hab.testing import ScriptedModel


@pytest.fixture(scope="session")
def answer(tmp_path_factory):
    """A command that passes the sample's first task, by a path that is relative to the task's folder."""
    run = hab.run(harness="oracle", source="sample", limit=1, out=tmp_path_factory.mktemp("oracle"))
    gold = " ".join(run.submission(next(run.attempts())).answer.decode().split())
    return f"printf '%s\\n' {gold} > submission/eligible_trials.txt"


@pytest.fixture(autouse=True)
def _every_warning():
    warn_once.cache_clear()


@pytest.fixture
def serve(monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(script=()):
            server = stack.enter_context(ScriptedModel(script))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def start(**options):
        usual = {"model": "openai/gpt-5-mini", "source": "sample", "limit": 1, "out": tmp_path / f"run{next(numbers)}"}
        return hab.run(**usual | options)

    return start
