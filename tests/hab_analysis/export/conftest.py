import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from hab_analysis.export.command import export as command
from support.records import RunBuilder


@dataclass
class Exported:
    path: Path
    stdout: str
    stderr: str

    def rows(self, name="train.jsonl"):
        return [json.loads(line) for line in (self.path / name).read_bytes().splitlines()]

    @property
    def ids(self):
        return [row["attempt_id"] for row in self.rows("labels/train.ndjson")]

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_bytes())

    @property
    def card(self):
        return (self.path / "README.md").read_text()


@pytest.fixture
def run(tmp_path):
    return RunBuilder(tmp_path / "run")


@pytest.fixture
def export(run, tmp_path):
    """Export `run` in this process, with no test split unless the arguments ask for one."""
    numbers = itertools.count()

    def export(name, *arguments, out=None):
        out = out or tmp_path / f"dataset-{next(numbers)}"
        arguments = (run.path, "--format", name, "--out", out, "--test-fraction", 0, *arguments)
        done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return Exported(out, done.stdout, done.stderr)

    return export


@pytest.fixture
def datasets(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / "hugging-face"))
    import datasets

    # Another test may have loaded these before the variable was set.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.getbasetemp() / "hugging-face")
    return datasets
