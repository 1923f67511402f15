"""A new format is one module in the `formats` package, and needs no other change."""

import json
import shutil
from pathlib import Path

import pytest

import hab_analysis
from support import commands

pytestmark = pytest.mark.slow

MODULE = '''"""The last reply of each pass."""

from hab_analysis.export import chats
from hab_analysis.export.format import DatasetRow, Format


class LastReply(Format):
    description = "A row is a last reply."
    is_chat = defaults_to_passes = True

    def rows(self, sample):
        messages = chats.for_trl([sample.trajectory.turns[-1].reply], [0])
        yield DatasetRow(data={"messages": messages, **self.labels.of(sample)}, chats=[chats.Chat(messages, [])])

    def card_blocks(self, summary):
        yield f"## Only {summary.n_exported} reply"


FORMAT = LastReply
'''


@pytest.fixture
def env(tmp_path):
    """Makes `hab` use a copy of the package that has one more module."""
    copy = shutil.copytree(Path(hab_analysis.__file__).parent, tmp_path / "site" / "hab_analysis")
    (copy / "export" / "formats" / "last_reply.py").write_text(MODULE)
    return {"PYTHONPATH": str(copy.parent)}


def test_a_new_module_gets_rows_filters_flags_a_card_and_help(run, env, tmp_path):
    passed, _ = run.add(metadata={"padded": True}), run.add("task_2", passed=False)
    out = tmp_path / "dataset"
    flags = ("--format", "last-reply", "--out", out, "--test-fraction", 0, "--keep-padded")
    commands.hab("export", run.path, *flags, env=env)
    row = json.loads((out / "train.jsonl").read_bytes())
    assert (row["attempt_id"], row["messages"][0]["content"]) == (passed.attempt_id, "The answer is written.")
    card = (out / "README.md").read_text()
    assert "A row is a last reply." in card and "## Only 1 reply" in card and "| not_a_pass | 1 |" in card
    assert "OpenAI" not in card and "TRL" not in card

    help_text = " ".join(commands.hab("export", "--help", env=env).stdout.split()).replace("last- ", "last-")
    assert "last-reply The last reply of each pass." in help_text
    assert "is padded. For last-reply, preference," in help_text
