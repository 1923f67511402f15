"""The renderer and sink of docs/guides/write-a-plugin.md, and the reader of docs/reference/python.md."""

import subprocess
import sys

import pytest

from support.commands import hab, install_plugin, ledger
from support.manual import examples

pytestmark = pytest.mark.slow


def test_the_renderer_the_sink_and_the_reader(tmp_path):
    [plugin] = examples("guides/write-a-plugin.md", "A renderer and a sink", "python")
    [reader] = examples("reference/python.md", "Read a run", "python")
    (tmp_path / "archive").mkdir()
    env = install_plugin(tmp_path / "plugin", "hab_plain", plugin) | {"ARCHIVE": "archive"}
    hab("build", "--source", "sample", "--limit", "1", "--renderer", "plain", cwd=tmp_path, env=env)
    assert len(list(tmp_path.glob("tasks/*/trials/NCT*.xml"))) >= 150

    hab("run", "--harness", "nop", "--source", "sample", "--limit", "1", "--out", "runs/a", cwd=tmp_path, env=env)
    (line,) = ledger(tmp_path / "runs/a")
    assert [path.stem for path in (tmp_path / "archive").iterdir()] == [line["attempt_id"]]

    printed = subprocess.check_output([sys.executable, "-c", reader], cwd=tmp_path, text=True)
    assert printed.startswith(line["task_id"])
    assert "no_submission" in printed
