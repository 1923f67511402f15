"""The rows of each format, and the programs that read them."""

import json

import attrs
import pyarrow.parquet
import pydantic
import pytest
from harbor.models.trajectories import Trajectory as HarborTrajectory
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam

import hab
from support import commands
from support.records import BASH, INSTRUCTION, conversation

EVERY = "sft --verdict any --keep-unrendered"
READ = hab.Tool("read", "Read a file.", {"type": "object", "properties": {"lines": {"type": "integer"}}})
#: Unlike `conversation`: another tool, parallel and malformed calls, and an end at the step limit.
UNUSUAL = hab.Trajectory(
    steps=(
        hab.Message("user", "Go.\u2028"),
        hab.Turn(
            hab.Reply(tool_calls=(hab.ToolCall("a", "read", {"lines": 3}), hab.ToolCall("b", "bash", malformed="{"))),
            (hab.ToolResult("b", "not JSON", True), hab.ToolResult("a", "é\x00")),
        ),
    ),
    tools=(READ, BASH),
)


def hiding(trajectory):
    last = hab.Turn(attrs.evolve(trajectory.turns[-1].reply, hidden_results=("call_1",)))
    return attrs.evolve(trajectory, steps=(*trajectory.steps[:-1], last))


def test_sft_for_openai_has_the_documented_shape(run, export):
    run.add(trajectory=conversation(("ls", "a.txt"), reasoning="Look first."))
    run.add(trajectory=UNUSUAL, stop_reason="max_steps")
    ordinary, unusual = export("sft", "--dialect", "openai").rows()
    call = {"id": "call_1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    assert ordinary["messages"] == [
        {"role": "system", "content": "You work in a sandbox."},
        {"role": "user", "content": INSTRUCTION},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "a.txt"},
        {"role": "assistant", "content": "The answer is written."},
    ]
    for row in (ordinary, unusual):
        assert list(row) == ["messages", "tools"]
        assert row["messages"][-1]["role"] == "assistant"
        for kind, values in ((ChatCompletionMessageParam, row["messages"]), (ChatCompletionToolParam, row["tools"])):
            # The SDK's types drop the keys that they do not know, so equality shows that there are none.
            adapter = pydantic.TypeAdapter(list[kind])
            assert adapter.dump_python(adapter.validate_python(values), mode="json") == values


def test_sft_for_trl_has_arguments_as_objects_named_results_and_reasoning(run, export):
    run.add(trajectory=conversation(("ls", "a.txt"), reasoning="Look first."))
    run.add(trajectory=UNUSUAL)
    ordinary, unusual = export("sft", "--keep-unrendered").rows()
    assert ordinary["messages"][2]["reasoning_content"] == "Look first."
    _, turn, *results = unusual["messages"]
    assert [call["function"]["arguments"] for call in turn["tool_calls"]] == [{"lines": 3}, "{"]
    assert [(each["role"], each["name"], each["content"]) for each in results] == [
        ("tool", "read", "é\x00"),
        ("tool", "bash", "not JSON"),
    ]
    assert unusual["tools"][0] == {"type": "function", "function": attrs.asdict(READ)}


def test_the_text_of_a_pass_and_a_fail_differs_in_nothing(run, export):
    run.add("task_1", passed=True)
    run.add("task_2", passed=False)
    dataset = export("sft", "--verdict", "any")
    passed, failed = dataset.rows()
    assert passed == failed
    labels = dataset.rows("labels/train.ndjson")
    assert [(row["passed"], row["gt_event_identified"], row["causes"]) for row in labels] == [
        (True, False, []),
        (False, True, ["never_opened"]),
    ]


def test_turns_that_could_not_see_earlier_outputs_are_marked(run, export):
    run.add(trajectory=hiding(conversation(("cat a", "old"), ("cat b", "new"))))
    seeing = run.add()
    dataset = export("sft", "--dialect", "openai")
    assert [each.get("weight") for each in dataset.rows()[0]["messages"] if each["role"] == "assistant"] == [
        None,
        None,
        0,
    ]
    assert [row["hidden_from_step"] for row in dataset.rows("labels/train.ndjson")] == [3, None]
    assert "1 of the attempts had old tool outputs dropped" in dataset.card
    assert export("sft", "--full-context").ids == [seeing.attempt_id]


def test_atif_rows_are_valid_for_harbor(run, export):
    attempt = run.add(passed=False, trajectory=UNUSUAL)
    (row,) = export("atif").rows()
    assert HarborTrajectory.model_validate(row).extra["labels"]["gt_event_identified"] is True
    assert hab.Trajectory.from_atif(row).steps == run.run.trajectory(attempt).steps


EXPLAINING_SUITE = """
import hab

class Invented(hab.Suite):
    name = "invented"
    tasks = cases = score = None

    def explain(self, task, submission, trajectory):
        assert submission.answer and task.id == "task_1" and len(trajectory.turns) == 3
        return [
            hab.Finding(item="A", cause="skimmed", step=2, evidence="title"),
            hab.Finding(item="B", cause="excluded", kind="extra", step=2),
            hab.Finding(item="C", cause="never_opened"),
        ]

@hab.hookimpl
def hab_suites():
    return [Invented()]
"""


@pytest.mark.slow
def test_parquet_labels_each_step_with_what_the_suite_finds(run, tmp_path):
    run.add(passed=False, trajectory=conversation(("ls", "A B C"), ("head A B", "title")))
    run.task("other", suite="not-installed")
    run.add("other", trajectory=UNUSUAL)
    run.add("edited", passed=False)
    (run.path / "tasks" / "edited" / "tests" / "gold.txt").write_text("Another answer.")
    plugin = commands.install_plugin(tmp_path / "plugin", "invented_suite", EXPLAINING_SUITE)
    out = tmp_path / "dataset"
    done = commands.hab("export", run.path, "--format", "parquet", "--out", out, "--test-fraction", 0, env=plugin)
    explained, unexplained, edited = pyarrow.parquet.read_table(out / "train.parquet").to_pylist()
    assert [(s["step"], s["causes"], s["missed"], s["wrongly_included"]) for s in explained["steps"]] == [
        (1, [], [], []),
        (2, ["excluded", "skimmed"], ["A"], ["B"]),
        (3, [], [], []),
    ]
    turn = explained["messages"][explained["steps"][1]["message_index"]]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"command": "head A B"}
    assert [(each["item"], each["step"]) for each in explained["findings"]] == [("A", 2), ("B", 2), ("C", None)]
    assert (explained["input_tokens"], json.loads(explained["metrics"])["recall"]) == (3000, 0.5)
    (step,) = unexplained["steps"]
    assert (unexplained["findings"], step["causes"], step["tool_error"]) == (None, None, True)
    assert (edited["findings"], edited["passed"], edited["causes"]) == (None, False, ["never_opened"])
    assert "no findings for 2 rows" in done.stderr


@pytest.mark.parametrize(
    "arguments", ["atif", f"{EVERY} --dialect openai", EVERY, "preference --keep-unrendered", "parquet"]
)
def test_hugging_face_loads_each_format_unchanged(run, export, datasets, arguments):
    # The rows of the test split have shapes and labels that none in the train split has.
    for passed in (True, False):
        answer = str(passed).encode()
        usual, facts = conversation((f"echo {passed}", "")), {"subject": "a", "causes": []}
        run.add("task_1", passed=None, reward=float(passed), answer=answer, trajectory=usual, metadata=facts)
        # The loader rounds a number inside a JSON column to ten places.
        unusual = {"subject": "b", "year": "x", "f1": 0.5}
        trajectory = (
            UNUSUAL if passed else attrs.evolve(UNUSUAL, steps=(UNUSUAL.steps[0], hab.Turn(hab.Reply(text="No."))))
        )
        run.add("task_2", passed=passed, answer=answer, trajectory=trajectory, metadata=unusual)
    dataset = export(*arguments.split(), "--test-fraction", 0.5)
    loaded = datasets.load_dataset(str(dataset.path))
    assert loaded.num_rows == dataset.manifest["rows"]
    for split in ("train", "test"):
        if arguments == "parquet":
            written = pyarrow.parquet.read_table(dataset.path / f"{split}.parquet").to_pylist()
        else:
            written = dataset.rows(f"{split}.jsonl")
        assert list(loaded[split]) == written
    if arguments == EVERY:
        assert list(datasets.load_dataset(str(dataset.path), "labels")["test"]) == dataset.rows("labels/test.ndjson")
    builder, name = ("parquet", "test.parquet") if arguments == "parquet" else ("json", "test.jsonl")
    assert len(datasets.load_dataset(builder, data_files=str(dataset.path / name))["train"]) == len(written)


def test_hugging_face_does_not_serve_an_earlier_export_from_its_cache(run, export, datasets):
    run.add("task_1")
    out = export("sft").path
    assert len(datasets.load_dataset(str(out))["train"]) == 1
    run.add("task_2")
    export("sft", out=out)
    assert len(datasets.load_dataset(str(out))["train"]) == 2


def test_a_lone_surrogate_in_another_tools_trajectory_is_replaced(run, export):
    path = run.path / run.add(trajectory=conversation(("ls", "HALF"))).trajectory
    path.write_text(path.read_text().replace("HALF", r"cut \ud83d"))
    [row] = pyarrow.parquet.read_table(export("parquet").path / "train.parquet").to_pylist()
    assert row["messages"][3]["content"] == "cut ?"
