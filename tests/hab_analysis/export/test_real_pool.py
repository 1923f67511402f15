"""Every format, from a run of the bash loop and Pi over a real pool."""

import collections
import json

import pyarrow.parquet
import pytest

from hab.testing import Call, Say, ScriptedModel
from support import commands

pytestmark = pytest.mark.slow


@pytest.fixture
def run(real_data, tmp_path):
    """Each harness reads one eligible trial twice over: once it then lists it, and once it leaves it out."""
    source = ("--source", real_data / "pools" / "ct2022")
    commands.hab("build", *source, "--out", tmp_path / "tasks")
    (gold,) = (path.read_text().split() for path in (tmp_path / "tasks").glob("*/tests/gold.txt"))
    answered = collections.Counter()

    def script(request):
        if request.turn == 0:
            return Call("bash", {"command": f"sed -n '/<eligibility>/,/<.eligibility>/p' data/trials/{gold[0]}.xml"})
        if request.turn == 1:
            answered[request.tools] += 1
            listed = " ".join(gold[answered[request.tools] - 1 :])
            return Call("bash", {"command": f"printf '%s\\n' {listed} > submission/eligible_trials.txt"})
        return Say("Done.")

    with ScriptedModel(script) as model:
        harnesses = ("--harness", "bash-loop", "--harness", "pi")
        commands.hab("run", *harnesses, *source, "--attempts", 2, "--out", tmp_path / "run", env=model.env)
    return collections.namedtuple("Run", "path left_out")(tmp_path / "run", gold[0])


def test_every_format_takes_all_four_attempts_and_gives_the_evidence_step_of_the_miss(run, export):
    for name, n_rows in (("atif", 4), ("sft", 4), ("preference", 2)):
        dataset = export(name, "--verdict", "any")
        assert (len(dataset.rows()), dataset.manifest["left_out"]) == (n_rows, {})
        assert "TREC" in dataset.card
    assert "read_and_rejected" not in json.dumps(export("sft", "--verdict", "fail").rows())
    table = pyarrow.parquet.read_table(export("parquet", "--cause", "read_and_rejected").path / "train.parquet")
    assert sorted(table["harness"].to_pylist()) == ["bash-loop", "pi"]
    for steps in table["steps"].to_pylist():
        assert [(step["causes"], step["missed"]) for step in steps] == [
            ([], []),
            (["read_and_rejected"], [run.left_out]),
            ([], []),
        ]
