"""`--where` works alike in every command that takes tasks or attempts, and in Python."""

import json
import re
import shutil

import pyarrow.parquet
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
import hab_env
from hab.api import FLAGS
from hab.choice import Choice
from hab.record import labels, query
from hab.record.attempt_columns import COLUMNS
from hab.shell import shell
from hab.testing import ScriptedModel
from hab.where import Where, fits, spell
from hab_engine.run_folder import read_plan
from support.commands import in_process, ledger
from support.laminar import Laminar
from support.records import RunBuilder
from support.suites import plain_judge

#: The commands that choose neither tasks nor attempts. `resume` keeps the run's choice, and `verify` checks all.
WITHOUT_WHERE = {"cache", "demo", "doctor", "judge-agreement", "new", "options", "plugins", "resume", "verify"}
#: At this test fraction, the sample's patients 1 and 3 are test patients.
HALF = 0.5
SAMPLE = ("--source", "sample")
TEST_HALF = ("--where", "split=test", "--test-fraction", HALF)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunBuilder(tmp_path_factory.mktemp("where") / "run")
    run.add("task_0", metadata={"team": "red"})
    skimmed = run.add("task_1", passed=False, metadata={"causes": ["skimmed", "never_opened"]})
    run.add("task_2", passed=False, harness="pi", metadata={"causes": ["ranked_too_low"]})
    run.add("task_3", passed=None, reward=0.25, harness="pi", metrics={"n_rules": 12}, metadata={"n_rules": None})
    run.add("task_4", error="rate_limit")
    found = hab.Location(attempt_id=skimmed.attempt_id, task_id="task_1", status="located", detail="", decisive_step=2)
    labels.store_location(run.run, found)
    return run.run


def numbers(task_ids):
    return [int(name.rpartition("_")[2]) for name in task_ids]


def shown(run, *flags):
    return numbers(
        row["value"]
        for row in json.loads(in_process("report", run.path, "--by=task_id", "--json", *flags))["breakdowns"]
    )


def refusal(*arguments):
    done = CliRunner().invoke(shell, [*map(str, arguments)])
    assert done.exit_code, done.output
    return str(done.exception) if isinstance(done.exception, hab.HabError) else done.output


def test_every_command_that_takes_tasks_or_attempts_has_the_one_flag():
    for name, command in hab.registry().commands().items():
        helps = {option.opts[0]: getattr(option, "help", None) for option in command.params}
        shown_help = in_process(name, "--help")
        assert ("--where KEY=VALUE" in shown_help) == (name not in WITHOUT_WHERE), name
        assert " \n" not in shown_help, name
        if name not in WITHOUT_WHERE:
            assert helps.get("--where") == FLAGS["where"].for_click["help"], f"Give {name} hab.cli.where_option."
            assert "--test-fraction" in helps, name


@pytest.mark.parametrize(
    ("pairs", "kept"),
    [
        ("cause=skimmed", [1]),
        ("cause=skimmed cause=ranked_too_low", [1, 2]),
        ("cause=skimmed cause=ranked_too_low harness=pi", [2]),
        ("cause=n*", [1]),
        ("label_origin=*", [1]),
        ("label_origin=located", [1]),
        ("label_origin=none verdict=fail", [2]),
        ("reward=1", [0]),
        ("reward=.250", [3]),
        ("passed=False", [1, 2]),
        ("passed=1", [0]),
        ("n_rules=12.0", [3]),
        ("error_kind=rate*", [4]),
        ("team=red", [0]),
        ("task_id=TASK_[12] started_at=2026-*", [1, 2]),
    ],
)
def test_any_column_chooses_alike_in_a_command_and_in_python(run, pairs, kept):
    where = {}
    for key, value in (pair.split("=") for pair in pairs.split()):
        where.setdefault(key, []).append(value)
    assert shown(run, *(f"--where={pair}" for pair in pairs.split())) == kept
    assert numbers(attempt.task_id for attempt in run.attempts(where=where)) == kept
    assert numbers(row["task_id"] for row in run.table("attempts", where=where)) == kept


def test_every_column_is_a_key_of_where_and_of_by(run):
    keys = [*COLUMNS, "split", "n_rules", "team"]
    rows = json.loads(in_process("report", run.path, "--json", *(f"--by={key}" for key in keys)))["breakdowns"]
    assert {row["by"] for row in rows} == set(keys)
    entries = query.read([run])
    for row in rows:
        assert Where.of({row["by"]: row["value"]}).select(entries), row["by"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.one_of(st.integers(), st.floats(allow_nan=False), st.booleans(), st.none(), st.text()), st.integers())
def test_a_value_fits_its_own_spelling_and_a_number_fits_no_other(value, number):
    assert fits(value, spell(value))
    assert fits(number, f"{number}.0") and not fits(number, str(number + 1)) and not fits(f"0{number}", str(number))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--where casue=skimmed", r"No attempt has the key 'casue'. Did you mean cause.*Choose from: .*n_rules.*split"),
        ("--by casue", r"No attempt has the key 'casue'. Did you mean cause"),
        ("--where cause=skimed", "Did you mean skimmed\\? Choose from: never_opened, ranked_too_low, skimmed, none"),
        ("--where cause=skimmed --where cause=tired", "No cause matches 'tired'"),
        ("--where harness=pi --where verdict=lost", "Choose from: error, fail, pass, scored"),
        ("--where harness=pi --where cause=skimmed", "No attempt has harness=pi and cause=skimmed. Each of these"),
        ("--where split=dev", "Choose from: test, train"),
        ("--where split=test --test-fraction 0", "No patient is in the test split.*--test-fraction"),
        ("--test-fraction nan", "from 0 to 1"),
        ("--where cause", "KEY=VALUE"),
    ],
)
def test_what_does_not_exist_is_an_error_that_lists_what_does(run, flags, message):
    assert re.search(message, refusal("report", run.path, *flags.split()))


def test_a_long_list_is_cut(tmp_path):
    run = RunBuilder(tmp_path / "run")
    for number in range(25):
        run.add(trajectory=None, metadata={"remark": f"{number:02}\n" + "word " * 100})
    message = refusal("report", run.path, "--where", "remark=x")
    assert message.endswith("and 5 more.") and len(message) < 1500 and "\n" not in message


@pytest.mark.parametrize(
    "arguments", [{"where": {"cause": []}}, {"where": 3}, {"where": "cause"}, {"where": {}, "test_fraction": 2}]
)
def test_python_refuses_a_bad_choice_at_once(run, arguments):
    with pytest.raises(hab.HabError, match="cannot be"):
        run.attempts(**arguments)


def test_the_split_is_that_of_exports(run, tmp_path):
    out = tmp_path / "all"
    in_process("export", run.path, "--format=parquet", "--out", out, "--test-fraction", HALF)
    exported = {
        side: numbers(pyarrow.parquet.read_table(out / f"{side}.parquet")["task_id"].to_pylist())
        for side in ("train", "test")
    }
    rows = json.loads(in_process("report", run.path, "--by=split", "--test-fraction", HALF, "--json"))["breakdowns"]
    for side, tasks in exported.items():
        assert [n for n in shown(run, f"--where=split={side}", "--test-fraction", HALF) if n != 4] == tasks
        assert sum(row["n_scored"] for row in rows if row["value"] == side) == len(tasks)
    in_process("export", run.path, "--format=parquet", "--out", tmp_path / "test", *TEST_HALF)
    assert [path.name for path in (tmp_path / "test").glob("*.parquet")] == ["test.parquet"]


def test_an_export_treats_where_as_it_does_the_flag_for_that_key(run, tmp_path):
    def n_exported(name, *flags):
        in_process("export", run.path, "--format=sft", "--out", tmp_path / name, *flags)
        return json.loads((tmp_path / name / "manifest.json").read_text())["n_exported"]

    assert n_exported("flag", "--verdict=fail") == n_exported("where", "--where=verdict=fail") == 2
    assert n_exported("unlabelled", "--where=label_origin=none", "--where=task_id=task_[02]") == 1
    assert n_exported("passes", "--where=task_id=task_[01]") == 1


def test_a_flag_does_not_widen_where(run, tmp_path):
    for arguments in (
        ("export", run.path, "--format=sft", "--out", tmp_path / "out", "--where=verdict=fail", "--verdict=pass"),
        ("detect", run.path, "--detector=length", "--where=split=train", "--split=test"),
        ("run", "--harness=nop", "--dry-run", *SAMPLE, "--where=task_id=*_3", "--task=*_1"),
    ):
        assert f"and {arguments[-1].partition('=')[0]} both choose by" in refusal(*arguments)


@pytest.mark.slow
def test_push_sends_only_the_chosen_attempts(run, tmp_path, monkeypatch):
    copy = shutil.copytree(run.path, tmp_path / "run")
    with Laminar() as laminar:
        for name, value in laminar.env.items():
            monkeypatch.setenv(name, value)
        in_process("push", copy, "--where=cause=skimmed")
    assert {span.trace_id for span in laminar.spans} == {each.trace_id for each in run.attempts({"task_id": "task_1"})}


def test_metadata_that_is_called_split_stays_within_reach(tmp_path):
    run = RunBuilder(tmp_path / "run")
    run.add("task_1", metadata={"split": "dev"})
    run.add("task_2")
    assert shown(run.run, "--where=metadata.split=dev") == [1]


def test_a_value_need_be_on_one_side_of_a_comparison_only(tmp_path):
    for name in "ab":
        side = RunBuilder(tmp_path / name)
        side.add(model=f"openai/{name}")
        side.add(model="openai/other")
    printed = in_process("compare", tmp_path / "a", tmp_path / "b", "--where=model=a", "--where=model=b")
    assert "model=a or b" in printed
    assert "No model matches 'a'" in refusal("compare", tmp_path / "a", tmp_path / "b", "--where=model=a")


def test_shared_files_show_no_restricted_value(tmp_path):
    run = RunBuilder(tmp_path / "zyx-run")
    run.task("mrs_zyx", metadata={"restricted": True, "subject": "zyx", "topic_id": "zyx"})
    run.add("mrs_zyx", metrics={"reason": "Mrs zyx has gout."})
    run.add("mrs_zyx", error="provider")
    run.add("task_1")
    by = [f"--by={key}" for key in ("reason", "subject", "error_message", "task_id", "split")]
    where = ("--where=task_id=mrs_zyx", "--where=task_id=task_1")
    in_process("export", run.path, *where, "--format=atif", "--out", tmp_path / "export")
    assert not any(b"zyx" in path.read_bytes() for path in (tmp_path / "export").rglob("*.*"))
    in_process("report", run.path, *where, *by, "--html", tmp_path / "page.html")
    assert not re.search("zyx|invented provider fault", (tmp_path / "page.html").read_text())
    in_process("report", run.path, "--by=reason", "--html", tmp_path / "bare.html", "--no-text", "--share-restricted")
    assert "gout" not in (tmp_path / "bare.html").read_text()


def tasks(*flags):
    return numbers(row["task_id"] for row in json.loads(in_process("tasks", *SAMPLE, "--json", *flags)))


def test_tasks_are_chosen_by_listed_facts_metadata_and_split():
    assert tasks(*TEST_HALF) == [1, 3]
    assert tasks("--where=split=train", "--test-fraction", HALF, "--limit=1") == [2]
    assert tasks("--where=n_gold=7", "--where=licence=*", "--where=year=sample") == [3]
    assert "Only attempts have metrics" in refusal("tasks", *SAMPLE, "--where=recall=1")
    assert "Only attempts have the key 'cause'" in refusal("tasks", *SAMPLE, "--where=cause=skimmed")
    assert re.search("Did you mean topic_id.*licence", refusal("tasks", *SAMPLE, "--where=topicid=1"))
    assert "No task has split=test" in refusal("tasks", *SAMPLE, *TEST_HALF, "--task=*_2")


def test_audit_index_build_and_score_choose_the_same_tasks(tmp_path):
    in_process("index", *SAMPLE, *TEST_HALF, "--out", tmp_path / "index.jsonl")
    assert numbers(json.loads(line)["task_id"] for line in (tmp_path / "index.jsonl").open() if "task_id" in line) == [
        1,
        3,
    ]
    planned = in_process("audit", *SAMPLE, *TEST_HALF, "--where=topic_id=1", "--auditor=age-sex", "--dry-run", "--json")
    assert json.loads(planned)["n_topics"] == 1
    in_process("build", *SAMPLE, *TEST_HALF, "--out", tmp_path / "tasks")
    first, third = sorted((tmp_path / "tasks").glob("[!.]*"))
    (answer := tmp_path / "answer").write_bytes(hab.Task.load(third).private("gold.txt"))
    assert json.loads(in_process("score", first.parent, answer, "--where=topic_id=3"))["passed"]
    assert "2 tasks have" in refusal("score", first.parent, answer, *TEST_HALF)


@pytest.mark.slow
@pytest.mark.parametrize("suite", sorted(hab.registry().named("hab_suites").keys() - {"harbor"}))
def test_a_patient_is_on_one_side_as_a_task_and_as_an_attempt(suite, tmp_path, monkeypatch):
    sample = {"suite": suite, "source": "sample"}
    *_, last = Choice.of(hab.RunOptions(**sample)).listings()
    with ScriptedModel(plain_judge) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness="nop", task=last.id, judge="openai/judge", out=tmp_path / "run", **sample)
    (entry,) = query.read([run])
    wanted = {key: Where(test_fraction=HALF).values(entry, key) for key in ("subject", "split")}
    assert last in Choice.of(hab.RunOptions(where=wanted, test_fraction=HALF, **sample)).listings()
    assert wanted["subject"] != (last.id,)


@pytest.mark.slow
def test_a_run_stores_its_choice_and_other_commands_choose_from_it(tmp_path):
    where = {"where": {"split": "test"}, "test_fraction": HALF}
    run = hab.run(harness="nop", source="sample", out=tmp_path / "run", **where)
    assert read_plan(run.path).choice.where == Where.of(**where)
    hab.resume(run.path, harness="oracle")
    assert (
        sorted(numbers(attempt.task_id for attempt in run.attempts(**where))) == [1, 1, 3, 3]
        and len(ledger(run.path)) == 4
    )

    for name, flag, is_biased in (("by-task", "topic_id=3", False), ("by-outcome", "verdict=fail", True)):
        in_process("rescore", run.path, "--where", flag, "--out", tmp_path / name)
        assert len(ledger(tmp_path / name)) == 2
        assert {row["biased"] for row in json.loads(in_process("report", tmp_path / name, "--json"))["groups"]} == {
            is_biased
        }
    assert "No cause matches" in refusal("review", run.path, "--where=cause=tired", "--out", tmp_path / "review.csv")
    with pytest.raises(hab.HabError, match="No patient is in the train split"):
        hab.replay(run, out=tmp_path / "again", where={"split": "train"}, test_fraction=HALF)


@pytest.mark.slow
def test_an_environment_chooses_tasks_and_splits_them_at_its_own_fraction(tmp_path):
    with hab_env.Environment(source="sample", where={"split": "test"}, test_fraction=HALF, out=tmp_path / "run") as env:
        assert numbers(env.task_ids) == numbers(env.split("test")) == [1, 3] and not env.split("train")
