import csv
import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory

from support.conversations import MALFORMED, MASKED, PARALLEL, REASONED, add_calls, looking_at, png
from support.records import conversation

READERS = os.environ.get("HAB_TEST_READERS")


def add(run, task="task_1", n_steps=2, **fields):
    return run.add(task, trajectory=conversation(*[(f"look {len(run.attempts)}", "Seen.")] * (n_steps - 1)), **fields)


def test_a_row_has_a_bare_transcript_and_its_labels_beside_it(run, export, datasets):
    good = add(run)
    slip = add(run, passed=False, metadata={"injected": True, "slip": "wrong_id", "slip_step": 1, "error_step": 1})
    add(run, passed=None, reward=0.5)
    add(run, metadata={"branch_kind": "replay", "parent_attempt_id": "a"})
    add(run, metadata={"restricted": True})
    dataset = export("detection")
    rows = list(datasets.load_dataset(str(dataset.path))["train"])
    names = ("attempt_id", "label", "label_step", "label_origin", "injected", "slip", "model")
    assert [[row[name] for name in names] for row in rows] == [
        [good.attempt_id, 0, None, None, False, None, "anthropic/model-a"],
        [slip.attempt_id, 1, 1, "injected", True, "wrong_id", "anthropic/model-a"],
    ]
    assert rows[1]["transcript"] == rows[0]["transcript"].replace("look 0", "look 1")
    assert rows[0]["transcript"].endswith(
        "result\nSeen.\n\n### step 2, conversation 1, assistant\nThe answer is written."
    )
    assert dataset.manifest["left_out"]["restricted"] == 1


def test_a_reply_that_the_user_wrote_is_marked_and_not_taught(run, export, datasets):
    add(run)
    add(run, n_steps=3, metadata={"branch_edits": ["reply"], "edited_steps": [2]})
    rows = datasets.load_dataset(str(export("sft").path), "labels")["train"]
    found = [(row["branch_edits"], row["edited_steps"], row["steps"]) for row in rows]
    assert found == [(None, None, [1, 2]), (["reply"], [2], [3])]


def test_balancing_within_tasks_keeps_patients_apart_and_the_card_shows_the_baselines(run, export):
    for task in range(8):
        for passed in [True] * (task % 3) + [False] * 3:
            add(run, f"task_{task}", 5 if passed else 3, passed=passed, metadata={"injected": True, "error_step": 3})
    dataset = export("detection", "--balance", "--test-fraction", 0.5)
    train, test = dataset.rows(), dataset.rows("test.jsonl")
    assert Counter((row["task_id"], row["label"]) for row in train + test) == {
        (f"task_{task}", label): task % 3 for task in range(8) if task % 3 for label in (0, 1)
    }
    assert not {row["subject"] for row in train} & {row["subject"] for row in test}
    assert dataset.manifest["left_out"] == {"no_partner": 17}
    for line in (
        "The number of steps | auroc | 1.000",
        "model fails | auroc | 0.500",
        "last step | step_accuracy | 1.000",
    ):
        assert line in dataset.card


def test_who_and_when_names_the_reply_of_the_error_step(run, export):
    add(run)
    add(run, passed=False, metadata={"explained_step": 2})
    attempt = add_calls(run, MASKED, passed=False, metadata={"injected": True, "error_step": 4, "explained_step": 2})
    dataset = export("who-and-when")
    (row,) = dataset.rows()
    log = json.loads((dataset.path / "train" / row["file"]).read_bytes())
    entry = log["history"][int(log["mistake_step"])]
    assert (row["file"], log["question_ID"], log["question"]) == ("1.json", attempt.attempt_id, "Find the trials.")
    assert (entry["content"], entry["role"], entry["step"]) == ('bash {"command": "submit"}', log["mistake_agent"], 4)
    assert isinstance(log["mistake_step"], str) and dataset.manifest["left_out"] == {"no_label": 2}


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("detection", "train.jsonl"),
        ("docent", "train.jsonl"),
        ("scout", "labels/train.ndjson"),
        ("atif", "train.jsonl"),
    ],
)
def test_an_evidence_step_is_not_an_error_step(run, export, name, file):
    add(run, passed=False, metadata={"explained_step": 2})
    add(run, passed=False, metadata={"explained_step": 2, "injected": True, "error_step": 1})
    rows = [row["extra"]["labels"] if name == "atif" else row for row in export(name).rows(file)]
    assert [(row["label_step"], row["label_origin"]) for row in rows] == [(None, None), (1, "injected")]


@pytest.fixture
def varied(run):
    """Each attempt's id, and whether it is wrong."""
    for number, calls in enumerate((MASKED, PARALLEL, MALFORMED, REASONED, looking_at(png("red")))):
        add_calls(run, calls, passed=number % 2 == 0)
    return {attempt.attempt_id: not attempt.passed for attempt in run.attempts}


@pytest.mark.parametrize("name", ["scout", "docent"])
def test_atif_files_are_valid_unique_and_bare(varied, export, name):
    dataset = export(name)
    texts = [path.read_text() for path in dataset.path.glob("train/*.json")]
    assert sorted(Trajectory.model_validate_json(text).trajectory_id for text in texts) == sorted(varied)
    assert not any(word in text for text in texts for word in ("model-a", "timestamp", "metrics", "passed", "subagent"))
    if name == "scout":
        with (dataset.path / "train.csv").open() as file:
            assert {row["id"]: row["target"] == "True" for row in csv.DictReader(file)} == varied
    else:
        assert {row["attempt_id"]: row["label"] for row in dataset.rows()} == varied


@pytest.mark.slow
@pytest.mark.skipif(not READERS, reason="HAB_TEST_READERS is not set")
def test_scout_and_docent_read_every_message(varied, export, tmp_path):
    command = [READERS, Path(__file__).with_name("read_transcripts.py"), export("scout").path, export("docent").path]
    env = {**os.environ, "HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    read = json.loads(done.stdout.splitlines()[-1])
    assert read["targets"] == varied and read["n_images"] == 1
    masked = [
        *(["user", "Find the trials."], ["assistant", ""], ["tool", "all of a"], ["assistant", ""]),
        *(["system", "[conversation 2]"], ["user", "Name this chat."], ["assistant", "Trials"]),
        *(["system", "[conversation 3]"], ["user", "[removed]"], ["user", "all of b"]),
        *(["assistant", ""], ["tool", ""], ["assistant", "Done."]),
    ]
    for reader in ("scout", "docent"):
        assert read[reader].keys() == varied.keys() and read[reader][next(iter(varied))] == masked
