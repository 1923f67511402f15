import pytest

import hab
from hab.testing import ScriptedModel
from support import searching


class Bench:
    """A clinic in the working folder, and a scripted model. Calling it searches."""

    def __init__(self, server, notes):
        self.server, self.notes = server, notes

    def __call__(self, script=None, **given):
        self.server.script = script or self.server.script
        usual = {"harness": searching.Asks, "model": "openai/agent", "source": "clinic", "out": "better"}
        return hab.optimize(**{**usual, "max_attempts": 40, "options": searching.DOLLAR, **given})

    @property
    def reflections(self):
        return [request for request in self.server.requests if searching.is_reflection(request)]


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    searching.use_files_as_sandbox(monkeypatch)
    with ScriptedModel(searching.mendable) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield Bench(server, searching.write_clinic(tmp_path / "clinic"))


@pytest.fixture
def installed(monkeypatch):
    """`--harness asks` works on the command line."""
    registry = type(hab.registry())
    usual = registry.harness_class
    monkeypatch.setattr(
        registry, "harness_class", lambda self, name: searching.Asks if name == "asks" else usual(self, name)
    )
