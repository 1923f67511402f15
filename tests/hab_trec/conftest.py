from contextlib import ExitStack

import pytest

from hab.files import web
from support.corpora import write_mirror
from support.corpus_host import CorpusHost


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache, and a client that hardly waits between tries."""
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(web, "BACKOFF_SEC", (0.001, 0.001))
    return tmp_path / "home"


@pytest.fixture
def mirror(tmp_path):
    return write_mirror(tmp_path / "mirror")


@pytest.fixture
def serve(mirror, home, monkeypatch):
    """Starts a host for the mirror, and points `HAB_MIRROR` at it."""
    with ExitStack() as stack:

        def serve(tamper=None, **options):
            server = stack.enter_context(CorpusHost(mirror, tamper=tamper, **options))
            monkeypatch.setenv("HAB_MIRROR", f"{server.url}/some/folder/")
            return server

        yield serve
