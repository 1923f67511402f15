"""The suite in docs/guides/write-a-plugin.md, run as the page says."""

import shlex
import tomllib

import pytest

from hab.testing import Call, ScriptedModel
from support.commands import hab, install_plugin, ledger
from support.manual import examples

pytestmark = pytest.mark.slow


def test_the_example_runs(tmp_path):
    blocks = {kind: "".join(examples("guides/write-a-plugin.md", "A suite", kind)) for kind in ("toml", "python", "sh")}
    [module] = tomllib.loads(blocks["toml"])["project"]["entry-points"]["hab"].values()
    env = install_plugin(tmp_path / "site", module, blocks["python"])
    listed, _, report = (hab(*shlex.split(line)[1:], env=env, cwd=tmp_path) for line in blocks["sh"].splitlines())
    assert "doses_2" in listed.stdout and "children" in report.stdout
    assert {(line["harness"], line["passed"]) for line in ledger(tmp_path / "runs/doses")} == {
        ("oracle", True),
        ("nop", False),
    }

    command = "echo $(( $(cut -d' ' -f1 /workspace/data/order.txt) * $(weigh | cut -d' ' -f1) )) > $HAB_ANSWER_PATH"
    with ScriptedModel([Call("bash", {"command": command})]) as server:
        hab("run", "--suite", "doses", "--harness", "bash-loop", "--out", tmp_path / "run", env=env | server.env)
    assert [(line["passed"], line["metadata"]["weighed"]) for line in ledger(tmp_path / "run")] == [(True, True)] * 2
