"""Real TRL on our exports. It is opt-in: set HAB_TEST_TRL to a Python that has `trl`, and so torch."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.conversations import MALFORMED, MASKED, PARALLEL, REASONED, add_calls
from support.records import conversation

PYTHON = os.environ.get("HAB_TEST_TRL")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON, reason="HAB_TEST_TRL is not set"),
    pytest.mark.timeout(600),
]


def train(folder, *examples):
    command = [PYTHON, Path(__file__).with_name("train.py"), folder / "model", *examples]
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hugging-face")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a tiny model, and the folder of TRL's chat templates."""
    folder = tmp_path_factory.mktemp("training")
    return folder, Path(train(folder))


def test_the_documented_examples_learn_from_what_the_model_wrote_and_from_nothing_else(run, export, home):
    folder, _ = home
    add_calls(run, MASKED, task_id="task_2")
    for passed in (True, False):
        steps = (("cat note", "TOOL OUTPUT " * 100), (f"answer {passed}", "TOOL OUTPUT"))
        run.add(passed=passed, trajectory=conversation(*steps, reasoning="Think."))
    template = ("--chat-template", folder / "model")
    export("sft", "--verdict", "pass", *template, out=folder / "datasets" / "passes")
    export("preference", *template, out=folder / "datasets" / "pairs")
    page = (Path(__file__).parents[3] / "docs/guides/training.md").read_text()

    sft, dpo = train(folder, *re.findall(r"```python\n(from datasets.*?)```", page, re.DOTALL))
    assert [(each["steps"], each["has_learned"]) for each in (sft, dpo)] == [(2, True)] * 2
    pieces = r"cat \w+|submit|answer True|answer False|Trials|Done|Think|TOOL OUTPUT|all of|removed|Find the"
    assert [re.findall(pieces, text) for text in sft["trained_on"]] == [
        ["cat a", "cat b"],
        ["Trials"],
        ["submit", "Done"],
        ["Think", "cat note", "Think", "answer True"],
    ]
    assert [re.findall(pieces, text) for text in dpo["trained_on"]] == [["Think", f"answer {x}"] for x in (True, False)]


@pytest.mark.parametrize(
    ("template", "calls", "flags", "problem"),
    [
        ("qwen3", PARALLEL, (), None),
        ("qwen3", REASONED, (), None),
        ("llama3_1", PARALLEL, (), "only supports single tool-calls"),
        ("gptoss", PARALLEL, (), "loses tool calls"),
        ("gptoss", REASONED, (), "loses reasoning"),
        ("gptoss", REASONED, ("--each-step",), None),
        ("glm4moe", MALFORMED, (), "raises"),
        ("smollm2", PARALLEL, (), "loses tool calls, tool definitions"),
    ],
)
def test_the_habits_of_real_templates_are_found(run, export, home, template, calls, flags, problem):
    add_calls(run, calls)
    dataset = export("sft", "--chat-template", home[1] / f"{template}.jinja", "--keep-unrendered", *flags)
    assert [problem in found for found in dataset.manifest["unrendered"]] == ([True] if problem else [])
