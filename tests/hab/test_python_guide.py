import re
from pathlib import Path

import pytest

import hab

pytestmark = pytest.mark.slow


def test_the_pages_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "example"})
    assert re.search(r"bm25 +0\.\d+", capsys.readouterr().out)
    assert [attempt.metrics["recall"] for attempt in hab.Run.open("runs/b").attempts()] == [1, 1]
