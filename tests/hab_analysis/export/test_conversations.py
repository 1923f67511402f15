"""Attempts with several conversations, and with images, in every format."""

import json
import re
from pathlib import Path

import pyarrow.parquet
import pytest
from harbor.models.trajectories import Trajectory as HarborTrajectory

import hab
from support.conversations import MASKED, TASK, add_calls, bash, looking_at, loop, png, with_a_clock


def contents(messages):
    return [message["content"] for message in messages]


def weights(messages):
    return [message.get("weight") for message in messages if message["role"] == "assistant"]


@pytest.mark.parametrize("dialect", ["openai", "trl"])
def test_sft_has_a_row_for_each_conversation_as_it_was_sent_and_teaches_each_step_once(run, export, dialect):
    attempt = add_calls(run, MASKED)
    dataset = export("sft", "--dialect", dialect)
    rows = dataset.rows()
    assert [contents(row["messages"]) for row in rows] == [[event.text for event in MASKED[at]] for at in (1, 2, 4)]
    assert [weights(row["messages"]) for row in rows] == [[None, None], [None], [0, 0, None, None]]
    assert [len(row["tools"]) for row in rows] == [1, 0, 1]
    labels = dataset.rows("labels/train.ndjson")
    assert [(each["conversation"], each["steps"]) for each in labels] == [(1, [1, 2]), (2, [3]), (3, [4, 5])]
    assert {(each["attempt_id"], each["hidden_from_step"]) for each in labels} == {(attempt.attempt_id, 4)}
    assert (dataset.manifest["n_exported"], dataset.manifest["left_out"]) == (1, {})
    assert "more than the model saw" not in dataset.card


def test_for_trl_context_goes_into_a_prompt_that_every_row_then_has(run, export, datasets):
    run.add("task_2")
    assert list(export("sft", "--dialect", "trl").rows()[0]) == ["messages", "tools"]
    add_calls(run, MASKED)
    rows = datasets.load_dataset(str(export("sft", "--dialect", "trl").path))["train"]
    assert all(row["prompt"] + row["completion"] == row["messages"] for row in rows)
    assert [weights(row["completion"]) for row in rows] == [[None, None], [None, None], [None], [None, None]]


def test_each_step_gives_every_call_with_loss_on_its_reply_alone(run, export):
    add_calls(run, MASKED)
    rows = export("sft", "--dialect", "trl", "--each-step").rows()
    assert [contents(row["messages"]) for row in rows] == [[event.text for event in call] for call in MASKED]
    assert all(row["completion"] == row["messages"][-1:] for row in rows)


def test_a_made_up_reply_is_context_and_results_keep_the_order_in_which_they_were_sent(run, export):
    both = hab.Reply(tool_calls=(hab.ToolCall("a", "bash"), hab.ToolCall("b", "bash")))
    events = (TASK, hab.Reply(text="An example."), hab.Message("user", "Now you."), both)
    events += (hab.ToolResult("b", "second"), hab.ToolResult("a", "first"), hab.Reply(text="Done."))
    add_calls(run, loop(*events)[1:])
    (row,) = export("sft").rows()
    assert contents(row["messages"]) == [event.text for event in events]
    assert weights(row["messages"]) == [0, None, None]


def test_a_compacted_history_is_exported_but_not_with_full_context(run, export):
    last = (bash("b", "cat b"), hab.ToolResult("b", "all of b"))
    before = loop(TASK, bash("a", "cat a"), hab.ToolResult("a", "all of a"), last[0])
    add_calls(run, [*before, (TASK, hab.Message("user", "A summary."), *last, hab.Reply(text="Done."))])
    assert [each["hidden_from_step"] for each in export("sft").rows("labels/train.ndjson")] == [3, 3]
    with pytest.raises(hab.HabError, match="1 filtered"):
        export("sft", "--full-context")


def test_a_key_that_is_only_in_a_rewritten_history_is_found(run, export):
    first = loop(TASK, bash("a", "ls"), hab.ToolResult("a", "files"), hab.Reply(text="Done."))
    add_calls(run, [*first, (*first[0], hab.ToolResult("a", "key=sk-ant-" + "a1" * 20), hab.Reply(text="Again."))])
    with pytest.raises(hab.HabError, match="1 secret"):
        export("sft")


def test_atif_and_parquet_keep_conversations_apart(run, export, datasets):
    run.add("task_2")
    attempt = add_calls(run, MASKED)
    plain, row = datasets.load_dataset(str(export("atif").path))["train"]
    assert (plain["subagent_trajectories"], len(HarborTrajectory.model_validate(row).subagent_trajectories)) == (
        None,
        1,
    )
    assert hab.Trajectory.from_atif(row).conversations() == run.run.trajectory(attempt).conversations()

    _, row = pyarrow.parquet.read_table(export("parquet").path / "train.parquet").to_pylist()
    assert list(map(contents, histories(row))) == [[event.text for event in call] for call in MASKED]


def histories(row):
    """By the manual's own example."""
    page = (Path(__file__).parents[3] / "docs/guides/training.md").read_text()
    exec(re.search(r"```python\n(def histories.*?)```", page, re.DOTALL)[1], scope := {})
    return scope["histories"](row).values()


def test_parquet_grows_with_the_steps_when_each_has_another_system_prompt(run, export):
    add_calls(run, calls := list(with_a_clock(30)))
    [row] = pyarrow.parquet.read_table(export("parquet").path / "train.parquet").to_pylist()
    assert len(row["messages"]) == 3 * 30 and max(len(step["shown"]) for step in row["steps"]) <= 3
    assert list(map(contents, histories(row))) == [[event.text for event in call] for call in calls]


@pytest.mark.parametrize("arguments", ["atif", "sft", "sft --dialect openai", "preference", "parquet"])
def test_images_are_named_in_rows_stored_once_and_load(run, export, datasets, arguments):
    red, blue = png("red"), png("blue")
    calls = looking_at(red, blue, red)
    add_calls(run, calls)
    add_calls(run, [*calls[:-1], (*calls[-1][:-1], hab.Reply(text="Nothing seen."))], passed=False)
    dataset = export(*arguments.split())
    assert {path.name: path.read_bytes() for path in (dataset.path / "images").iterdir()} == {
        image.name: image.data for image in (red, blue)
    }
    row = datasets.load_dataset(str(dataset.path))["train"][0]
    assert [json.dumps(row).count(f'"images/{image.name}"') for image in (red, blue)] == [2, 1]
    images = datasets.load_dataset("imagefolder", data_dir=str(dataset.path / "images"))["train"]["image"]
    assert {image.getpixel((0, 0)) for image in images} == {(255, 0, 0), (0, 0, 255)}
    if arguments == "sft --dialect openai":
        # OpenAI's format takes an image only from the user.
        assert row["messages"][2:4] == [
            {"role": "tool", "tool_call_id": "v0", "content": "An image."},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"images/{red.name}"}}]},
        ]
