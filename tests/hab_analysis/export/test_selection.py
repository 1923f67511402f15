"""What goes into a dataset, on which side of the split, and what the card says of it."""

import shutil
import subprocess

import attrs
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.record import labels
from hab.record.marks import Mark, store_mark
from hab_models import chat_messages as chat
from support.records import SHORT, RunBuilder, conversation
from support.studied import CUT, NOTE, WHOLE, branch_of


def test_each_unfit_attempt_is_left_out_and_counted_once(run, export, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "value-of-a-variable")
    good = run.add(trajectory=conversation(("grep risk", "a risk-proj-stratification-of-every-patient, redacted")))
    unanswered = hab.Turn(hab.Reply(tool_calls=(hab.ToolCall("z", "bash", {}),)))
    run.add(error="provider")
    run.add(status="cancelled")
    run.add(trajectory=run.run.trajectory(good))
    run.add(metadata={"restricted": True})
    run.add(trajectory=None)
    damaged = run.add()
    (run.path / damaged.trajectory).write_text("{")
    run.add(model=None, harness="bm25")
    run.add(metadata={"incomplete": "The harness was cut off."})
    run.add(metadata={"num_steps": 5})
    run.add(trajectory=attrs.evolve(SHORT, steps=SHORT.steps[2:]))
    run.add(trajectory=attrs.evolve(SHORT, steps=(*SHORT.steps, unanswered)))
    for leak in ("KEY=[redacted]", "value-of-a-variable", "key=sk-ant-" + "a1" * 20):
        run.add(trajectory=conversation(("env", leak)))
    run.add(metadata={"note": "value-of-a-variable"})
    run.add(trajectory=conversation(("cat result.json", '{"gt_event_identified": true}')))

    dataset = export("sft")
    assert dataset.ids == [good.attempt_id]
    assert dataset.manifest["left_out"] == {
        "error": 2,
        "duplicate": 1,
        "restricted": 1,
        "no_trajectory": 2,
        "no_model": 1,
        "steps_missing": 3,
        "call_without_result": 1,
        "secret": 4,
        "label_in_text": 1,
    }
    assert "Exported 1 of 17 attempts" in dataset.stdout
    assert f"attempt {damaged.attempt_id} is damaged" in dataset.stderr
    assert "| secret | 4 |" in dataset.card
    assert "no_model" not in export("atif").manifest["left_out"]


def test_the_call_with_which_an_agent_submits_or_is_ended_needs_no_result(run, export):
    submitting = attrs.evolve(
        SHORT, steps=(*SHORT.steps[:-1], hab.Turn(hab.Reply(tool_calls=(hab.ToolCall("z", "end"),))))
    )
    finished = run.add(trajectory=submitting, metadata={"trajectory_source": "traffic"})
    killed = run.add("task_2", trajectory=submitting, metadata={"trajectory_source": "traffic"}, stop_reason="killed")
    run.add("task_3", trajectory=submitting, metadata={"trajectory_source": "harness"})
    assert export("sft").ids == [finished.attempt_id, killed.attempt_id]


def test_restricted_data_needs_the_flag_and_gets_a_warning(run, export):
    run.add(metadata={"restricted": True})
    with pytest.raises(hab.HabError, match="--share-restricted"):
        export("atif")
    assert "Restricted data is quoted in 1 attempt" in export("atif", "--share-restricted").card


def test_of_several_copies_those_with_marks_or_an_error_step_are_kept_with_every_mark(run, export):
    _, marked, located, _ = (run.add(passed=False) for _ in range(4))
    found = labels.Location(
        attempt_id=located.attempt_id, task_id="task_1", status="located", detail="", decisive_step=2
    )
    labels.store_location(run.run, found)
    mark = Mark(1, "It skims.", "reader", "2026-01-01")
    store_mark(run.run, marked.attempt_id, mark)
    dataset = export("detection")
    rows = [(row["attempt_id"], len(row["marks"]), row["label_origin"]) for row in dataset.rows()]
    assert (rows[0][:2], rows[1:]) == ((marked.attempt_id, 1), [(located.attempt_id, 0, "located")])
    assert dataset.manifest["left_out"] == {"duplicate": 2} and "by readers" not in dataset.stdout
    assert [len(row["marks"]) for row in export("scout").rows("labels/train.ndjson")] == [1, 0]

    rollouts = RunBuilder(run.path / "rollouts")
    for builder, attempt in ((run, run.add(error="provider")), (rollouts, rollouts.add())):
        store_mark(builder.run, attempt.attempt_id, mark)
    assert "left out have 2 marks by readers." in export("detection").stdout
    copy = hab.Run(shutil.copytree(run.path, run.path.with_name("copy")))
    store_mark(copy, marked.attempt_id, attrs.evolve(mark, author="another reader"))
    store_mark(copy, marked.attempt_id, attrs.evolve(mark, note="It skims twice."))
    rescored = RunBuilder(run.path.with_name("rescored"))
    again = rescored.add(passed=False, metadata={"rescored_from": marked.attempt_id})
    store_mark(rescored.run, again.attempt_id, attrs.evolve(mark, author="a third"))
    marks = export("detection", copy.path, rescored.path).rows()[0]["marks"]
    assert [each["author"] for each in marks] == ["reader", "another reader", "reader", "a third"]


def test_a_mark_on_the_copy_of_a_parent_goes_with_its_pair(run, export):
    parents = RunBuilder(run.path / "parents")
    parent = parents.add(trajectory=conversation(NOTE, WHOLE))
    slip = {"injected": True, "slip": "cut_output", "slip_step": 2, "error_step": 2}
    run.add(passed=False, trajectory=conversation(NOTE, CUT), metadata=branch_of(parent, 2, "injection", **slip))
    store_mark(run.run, parent.attempt_id, Mark(2, "It reads both.", "reader", "2026-01-01"))
    dataset = export("step-preference")
    [row] = dataset.rows()
    assert [mark["note"] for mark in row["chosen_labels"]["marks"]] == ["It reads both."]
    assert "by readers" not in dataset.stdout


def test_a_copied_or_rescored_attempt_has_one_label(run, export, tmp_path):
    original = run.add(passed=True)
    failed = run.add("task_2", passed=False)
    shutil.copytree(run.path, tmp_path / "copy")
    rescored = RunBuilder(tmp_path / "rescored")
    rescored.add(passed=False, metadata={"rescored_from": original.attempt_id})
    dataset = export("sft", tmp_path / "copy", rescored.path, "--verdict", "fail")
    assert dataset.ids == [failed.attempt_id]
    assert dataset.manifest["left_out"] == {"duplicate": 3, "filtered": 1}


def test_sft_with_no_flag_has_the_passes_that_are_not_padded(run, export):
    sound = run.add("task_0", metadata={"branch_kind": "replay"})  # A user's own metadata, from an earlier release.
    padded = run.add("task_1", metadata={"padded": True})
    run.add("task_2", passed=False)
    unmarked = run.add("task_3", passed=None, reward=0.7)
    dataset = export("sft")
    assert (dataset.ids, dataset.manifest["left_out"]) == ([sound.attempt_id], {"not_a_pass": 2, "padded": 1})
    assert export("sft", "--keep-padded").ids == [sound.attempt_id, padded.attempt_id]
    assert export("sft", "--min-reward", 0.5).ids == [sound.attempt_id, unmarked.attempt_id]
    assert len(export("detection").rows()) == 3


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        ("--verdict pass", [0]),
        ("--verdict fail --harness pi", [2]),
        ("--cause skimmed --cause ranked_too_low", [2]),
        ("--verdict any --model openai/*", [1, 2]),
        ("--verdict any --model model-a --model openai/b", [0, 1]),
    ],
)
def test_filters(run, export, arguments, kept):
    run.add("task_0")
    run.add("task_1", passed=False, model="openai/b")
    run.add("task_2", passed=False, model="openai/c", harness="pi", metadata={"causes": ["never_opened", "skimmed"]})
    assert export("sft", *arguments.split()).ids == [run.attempts[number].attempt_id for number in kept]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sft --harness bash_loop", "Did you mean bash-loop"),
        ("sft --cause never-opened", "Did you mean never_opened"),
        ("preference --verdict pass", "needs both verdicts"),
        ("preference", "1 no_partner"),
        ("atif --dialect trl", "--dialect is for sft"),
        ("preference --each-step", "--each-step is for sft"),
        ("atif --chat-template any", "--chat-template is for preference, sft, step-preference, not atif"),
        ("sft", "1 not_a_pass: .*--verdict any"),
        ("atif --keep-padded", "--keep-padded is for preference, sft"),
        ("who-and-when --balance", "--balance is for detection, docent, scout, not who-and-when"),
    ],
)
def test_a_request_that_gives_nothing_is_refused_and_leaves_nothing(run, export, tmp_path, arguments, message):
    run.add(passed=False)
    with pytest.raises(hab.HabError, match=message):
        export(*arguments.split())
    assert list(tmp_path.iterdir()) == [run.path]


def test_a_patient_stays_on_one_side_whatever_is_exported(run, export):
    for number in range(120):
        run.add(f"task_{number}", passed=number % 7 > 2, metadata={"subject": f"patient {number // 2}"})

    def sides(*arguments):
        dataset = export("sft", "--test-fraction", 0.25, *arguments)
        return [{row["subject"] for row in dataset.rows(f"labels/{split}.ndjson")} for split in ("train", "test")]

    train, test = sides("--verdict", "any")
    assert train.isdisjoint(test)
    assert 8 <= len(test) <= 22
    some_train, some_test = sides("--verdict", "fail")
    assert some_train < train
    assert some_test < test


@pytest.mark.slow
def test_the_card_has_credit_warnings_and_checksums_that_hold(run, export):
    warning = "Trajectories quote TREC's patient notes."
    attempt = run.add(
        metadata={"quote_warning": warning, "credit": "<script>| [x](y)\n# z", "sampling": "until-passes"}
    )
    dataset = export("sft")
    card = dataset.card
    assert f"> **Warning.** {warning}" in card
    assert warning in dataset.stderr
    assert r"| Invented trials | https://example.org/invented | MIT | \<script\>\| \[x\](y) # z |" in card
    assert "| invented | bash-loop | anthropic/model-a | 1 | 0 | 0 |" in card
    assert "does not estimate a pass rate" in card
    assert "synthetic" not in card
    assert attempt.metadata["run_id"] in card
    assert str(run.path) not in card
    sums = card.rsplit("```\n", 2)[1]
    assert len(sums.splitlines()) == 2
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--strict"], input=sums, text=True, cwd=dataset.path, check=True)
    assert export("sft").card == card


def test_an_export_replaces_only_an_earlier_one_that_is_unchanged(run, export, tmp_path):
    run.add()
    out = export("sft").path
    export("atif", out=out)
    assert sorted(path.name for path in out.iterdir()) == ["README.md", "manifest.json", "train.jsonl"]

    edited = shutil.copytree(out, tmp_path / "edited")
    (edited / "README.md").write_text("My own words.")
    (out / "notes.txt").write_text("Mine.")
    foreign = tmp_path / "foreign"
    foreign.mkdir()
    (foreign / "manifest.json").write_text("[]")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for folder in (out, edited, foreign, run.path, out / "notes.txt", out / "notes.txt" / "inside"):
        with pytest.raises(hab.HabError, match=r"Give|Choose another"):
            export("sft", out=folder)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


_IDS = st.lists(st.sampled_from(["a", "b", "c", ""]), max_size=5)


@given(calls=_IDS, results=_IDS)
def test_every_result_becomes_exactly_one_message(calls, results):
    reply = hab.Reply(tool_calls=tuple(hab.ToolCall(name, "bash") for name in calls))
    turn = hab.Turn(reply, tuple(hab.ToolResult(name, str(number)) for number, name in enumerate(results)))
    _, *messages = map(chat.message, chat.events([turn]))
    assert sorted(int(message["content"]) for message in messages) == list(range(len(results)))
    assert all(message["tool_call_id"] in calls for message in messages if message["role"] == "tool")


@pytest.mark.parametrize("name", ["sft", "atif", "parquet", "detection", "scout", "docent"])
def test_the_licence_and_credit_stay_with_each_row(name, run, export):
    run.add(metadata={"licence": "ODbL-1.0", "credit": "The ward's staff."})
    dataset = export(name)
    if name == "parquet":
        (row,) = pyarrow.parquet.read_table(dataset.path / "train.parquet").to_pylist()
    else:
        (row,) = dataset.rows("labels/train.ndjson" if name in ("sft", "scout") else "train.jsonl")
    for terms in (row["extra"]["labels"] if name == "atif" else row, *dataset.manifest["credits"]):
        assert (terms["dataset"], terms["licence"], terms["credit"]) == (
            "Invented trials",
            "ODbL-1.0",
            "The ward's staff.",
        )
    assert len(dataset.manifest["credits"]) == 1 and "| ODbL-1.0 | The ward's staff. |" in dataset.card


def test_subjects_that_share_patients_are_never_exported_on_two_sides(run, export, tmp_path):
    run.add("part", metadata={"subject": "physionet2012:c", "overlaps_subject": "automd:physionet2012"})
    run.add("rest", metadata={"subject": "physionet2012:ab", "overlaps_subject": "automd:physionet2012"})
    assert export("sft", "--test-fraction", 0.1).manifest["rows"] == {"train": 1, "test": 1}
    run.add("whole", metadata={"subject": "automd:physionet2012"})
    assert export("sft").manifest["rows"] == {"train": 3}
    with pytest.raises(hab.HabError, match="part falls in test, and shares patients with automd:physionet2012"):
        export("sft", "--test-fraction", 0.1, out=tmp_path / "mixed")
    assert not (tmp_path / "mixed").exists()
