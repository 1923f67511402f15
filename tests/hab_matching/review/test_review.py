"""From a run to its review and back. The notes, labels and reviews here are model-written."""

import csv
import json
import shutil
from types import SimpleNamespace

import openpyxl
import pytest

import hab
from support.commands import ledger
from support.matching import NOTE, answer, grades, nct, record, write_source

pytestmark = pytest.mark.slow

DOUBTED, GOLD, FAVOURITE, CHILDREN, STRAY = nct(0), [nct(1), nct(2)], nct(3), nct(4), nct(5)
FORMULA = '=HYPERLINK("http://example.invalid", "x")'
TASK = "clinical_trial_matching_ward_task_1"
HEADER = "Topic,Trial,Grade,Reviewer,Reason\n"


def agent(label, *trials):
    class Agent(hab.Harness):
        name, needs_model = label, False

        async def run(self, instruction, sandbox, model, recorder):
            await sandbox.put("/workspace/submission/eligible_trials.txt", answer(*trials))

    return Agent


AGENTS = [
    agent("careful", *GOLD, FAVOURITE),
    agent("thorough", *GOLD, FAVOURITE, CHILDREN),
    agent("weak", *map(nct, range(10, 40)), STRAY, DOUBTED, *GOLD),
]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verdicts(run):
    return {line["harness"]: line["passed"] for line in ledger(run)}


def sheet_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    records = {
        DOUBTED: record(DOUBTED, title=FORMULA),
        CHILDREN: record(CHILDREN, minimum_age="", maximum_age="9 Years"),
    }
    records[GOLD[0]] = record(GOLD[0], gender="Male")
    source = write_source(folder / "ward", {"1": grades(3, 70)}, records=records)
    (source / "source.toml").write_text("restricted = false")
    hab.run(harness=AGENTS, source=source, out=folder / "run")
    return SimpleNamespace(source=source, run=folder / "run")


@pytest.fixture
def rescore(ward, tmp_path, command):
    def with_rows(*files, expect=0):
        flags = []
        for number, text in enumerate(files):
            (path := tmp_path / f"review-{number}.csv").write_text(text)
            flags += ["--corrections", path]
        return command("rescore", ward.run, *flags, "--out", tmp_path / "new", expect=expect)

    return with_rows


def test_labels_that_strong_agents_dispute_are_sorted_by_verdicts_at_stake(ward, tmp_path, command):
    done = command("review", ward.run, "--out", tmp_path / "review.csv")
    rows = sheet_rows(tmp_path / "review.csv")
    assert [(row["Trial"], row["Label now"], row["Verdicts at stake"]) for row in rows] == [
        (DOUBTED, "Eligible", "2"),
        (FAVOURITE, "Excluded", "1"),
        (CHILDREN, "Not relevant", "1"),
    ]
    assert rows[0]["Why"] == "Left out in 2 of 2 attempts, by careful, thorough."
    assert rows[0]["Note"].startswith(NOTE) and "Inclusion Criteria" in rows[0]["Criteria"]
    assert "Maximum age: 9 Years" in rows[2]["Criteria"]
    assert {row[name] for row in rows for name in ("Grade", "Reviewer", "Reason")} == {""}
    assert rows[0]["Study"].startswith(f"'{FORMULA}")
    assert DOUBTED in done.out
    assert "reviewer's work" in command("review", ward.run, "--out", tmp_path / "review.csv", expect=2).err


def test_an_auditors_objection_is_listed_and_a_settled_label_is_not(ward, tmp_path, command):
    command("audit", "--source", ward.source, "--auditor", "age-sex", "--out", tmp_path / "audit.jsonl")
    (settled := tmp_path / "settled.csv").write_text(
        f"{HEADER}1,{DOUBTED},2,first,\n1,{FAVOURITE},2,first,\n1,{FAVOURITE},1,second,\n"
    )
    flags = ("--audit", tmp_path / "audit.jsonl", "--corrections", settled)
    command("review", ward.run, *flags, "--out", tmp_path / "review.csv")
    rows = {row["Trial"]: row for row in sheet_rows(tmp_path / "review.csv")}
    assert list(rows) == [FAVOURITE, CHILDREN, GOLD[0]]
    assert rows[GOLD[0]]["Why"].startswith("The auditor age-sex says not eligible")


def test_a_filled_workbook_flips_the_verdicts_that_it_promised(ward, tmp_path, command):
    path, new, before = tmp_path / "review.xlsx", tmp_path / "new", snapshot(ward.run)
    command("review", ward.run, "--out", path)
    book = openpyxl.load_workbook(path)
    assert not [cell for row in book.active for cell in row if cell.data_type == "f"]
    first = dict(zip((cell.value for cell in book.active[1]), book.active[2], strict=True))
    first["Grade"].value, first["Reviewer"].value, first["Reason"].value = "Excluded", "first", "On steroids"
    book.save(path)

    done = command("rescore", ward.run, "--corrections", path, "--out", new)

    assert f"3 attempts rescored, {first['Verdicts at stake'].value} changed" in done.out
    assert [line.split()[1:2] + line.split()[3:] for line in done.out.splitlines() if line.startswith(TASK)] == [
        ["careful", "fail", "pass"],
        ["thorough", "fail", "pass"],
    ]
    assert "order changed" in done.out and "before: weak (100%) > careful (0%) = thorough (0%)" in done.out
    assert snapshot(ward.run) == before
    old_task, new_task = hab.Run(ward.run).task(TASK), hab.Run(new).task(TASK)
    assert new_task.inputs() == old_task.inputs()
    assert new_task.private("gold.txt") == answer(*GOLD)
    for line in ledger(new):
        facts = line["metadata"]
        assert facts["corrections"] == [f"{DOUBTED} from Eligible to Excluded, by first: On steroids"]
        assert (facts["gold_source"], facts["n_gold"]) == ("corrected+qrels-unaudited", 2)
        assert "inputs_changed" not in facts
    extras = command("explain", new, "--false-positives", "--json", "--where", "harness=weak").json()
    assert next(each["cause"] for each in extras if each["nct_id"] == DOUBTED) == "excluded"


def test_reviewers_who_disagree_are_named_and_change_nothing(ward, tmp_path, rescore):
    done = rescore(
        f"{HEADER}1,{DOUBTED},0,first,Off topic\n1,{CHILDREN},1,first,Too old\n1,{GOLD[0]},2,first,\n",
        f"{HEADER}1,{DOUBTED},eligible,second,Fits\n1.0,{CHILDREN.lower()},Excluded,second,Aged 40\n"
        f"9,{STRAY},2,second,\n",
    )
    assert f"{DOUBTED} stays Eligible" in done.err
    assert "first: Not relevant (" in done.err and "review-1.csv, line 2). Fits" in done.err
    assert f"{STRAY} for topic 9" in done.err
    assert "1 label changed, 1 confirmed, 1 in conflict." in done.err
    assert "0 changed" in done.out and "order is the same" in done.out
    assert verdicts(tmp_path / "new") == verdicts(ward.run)
    [kept] = ledger(tmp_path / "new")[0]["metadata"]["corrections"]
    assert kept.endswith("by first; second: Too old; Aged 40")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{HEADER}1,{DOUBTED},maybe,first,\n", "line 2: 'maybe' is not a grade"),
        (f"{HEADER}1,{DOUBTED},-1,first,\n", "'-1' is not a grade"),
        (f"{HEADER}1,NCT123,1,first,\n", "not a trial's id"),
        (f"{HEADER},{DOUBTED},1,first,\n", "topic is missing"),
        (f"{HEADER}1,{DOUBTED},,first,\n", "has a grade"),
        (f"{HEADER}7,{DOUBTED},1,first,\n", "No correction is about"),
        (f"Topic,Trial,Grade,Task\n1,{DOUBTED},1,clinical_trial_matching_task_1\n", "No correction is about"),
        (f"Topic,Trial\n1,{DOUBTED}\n", "no row with the headings Topic, Trial, Grade"),
    ],
)
def test_a_review_that_cannot_be_used_writes_nothing(rescore, tmp_path, text, said):
    assert said in rescore(text, expect=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["review-0.csv"]


def test_a_corrected_index_builds_the_task_that_rescoring_made(ward, tmp_path, command, rescore):
    rescore(f"{HEADER}1,{DOUBTED},1,first,On steroids\n1,{FAVOURITE},2,first,Fits\n")
    index, source = tmp_path / "index.jsonl", ("--source", ward.source)
    command("index", *source, "--corrections", tmp_path / "review-0.csv", "--out", index)
    row = json.loads(index.read_text())
    assert row["gold"] == [*GOLD, FAVOURITE]
    assert row["pool_sha256"] == hab.Run(ward.run).task(TASK).metadata["pool_sha256"]
    assert row["corrections"][0] == {
        "trial": DOUBTED,
        "grade": 1,
        "was": 2,
        "reviewer": "first",
        "reason": "On steroids",
    }
    command("build", *source, "--index", index, "--out", tmp_path / "tasks")
    built, rescored = hab.Task.load(tmp_path / "tasks" / TASK), hab.Run(tmp_path / "new").task(TASK)
    assert (built.inputs(), built.metadata) == (rescored.inputs(), rescored.metadata)
    assert built.private("grades.txt") == rescored.private("grades.txt")

    command("index", *source, "--merge", index, "--out", index)
    assert json.loads(index.read_text()) == row
    (second := tmp_path / "second.csv").write_text(f"{HEADER}1,{DOUBTED},2,second,Stopped them\n")
    command("index", *source, "--index", index, "--corrections", second, "--out", index)
    row = json.loads(index.read_text())
    assert (row["gold"], len(row["corrections"])) == ([DOUBTED, *GOLD, FAVOURITE], 3)
    command("build", *source, "--index", index, "--out", tmp_path / "tasks")
    assert hab.Task.load(built.path).inputs() == rescored.inputs()


def test_topics_that_share_an_id_need_their_task(ward, tmp_path, command):
    other = write_source(tmp_path / "clinic", {"1": grades(3, 5)})
    flags = ("--source", ward.source, "--source", other, "--corrections", tmp_path / "c.csv", "--out", tmp_path / "i")
    (tmp_path / "c.csv").write_text(f"{HEADER}1,{DOUBTED},1,first,\n")
    assert "column headed Task" in command("index", *flags, expect=2).err
    (tmp_path / "c.csv").write_text(f"Topic,Trial,Grade,Task\n1,{DOUBTED},1,{TASK}\n")
    assert "file's name stands for the reviewer" in command("index", *flags).err
    rows = map(json.loads, (tmp_path / "i").read_text().splitlines())
    assert {row["task_id"] == TASK: row["n_gold"] for row in rows} == {True: 2, False: 3}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Two patients with no judgments, and two agents' shortlists."""
    folder = tmp_path_factory.mktemp("unjudged")
    source = write_source(folder / "clinic", {"1": grades(0, 6)})
    for name in ("topics.xml", "qrels.txt"):
        (source / name).unlink()
    (source / "notes").mkdir()
    for name in ("007", "b"):
        (source / "notes" / f"{name}.txt").write_text(f"{NOTE} Case {name}.")
    hab.run(harness=AGENTS[:2], source=source, out=folder / "run")
    return SimpleNamespace(source=source, run=folder / "run")


def passes(run):
    return {(line["metadata"]["topic_id"], line["harness"]): line["passed"] for line in ledger(run)}


FIRST_VERDICTS = {
    ("007", "careful"): False,
    ("007", "thorough"): True,
    ("b", "careful"): None,
    ("b", "thorough"): False,
}


def test_a_review_of_shortlists_gives_the_first_verdicts(clinic, tmp_path, command):
    command("review", clinic.run, "--out", tmp_path / "review.csv")
    rows = sheet_rows(tmp_path / "review.csv")
    assert [(row["Topic"], row["Trial"]) for row in rows] == [
        (topic, trial) for trial in (*GOLD, FAVOURITE, CHILDREN) for topic in ("007", "b")
    ]
    assert {(row["Label now"], row["Verdicts at stake"]) for row in rows} == {("Not judged", "2")}
    # A spreadsheet turns 007 into 7.
    (filled := tmp_path / "filled.csv").write_text(f"{HEADER}7,{CHILDREN},2,first,Fits\nb,{CHILDREN},0,first,No\n")

    done = command("rescore", clinic.run, "--corrections", filled, "--out", tmp_path / "new")

    assert passes(tmp_path / "new") == FIRST_VERDICTS
    assert "no verdict  pass" in done.out and "order for the first time" in done.out
    command("index", "--source", clinic.source, "--corrections", filled, "--out", tmp_path / "index.jsonl")
    command("build", "--source", clinic.source, "--index", tmp_path / "index.jsonl", "--out", tmp_path / "tasks")
    for line in ledger(tmp_path / "new"):
        built, rescored = (hab.Task.load(each / "tasks" / line["task_id"]) for each in (tmp_path, tmp_path / "new"))
        assert (built.metadata, built.has_verifier) == (rescored.metadata, bool(built.metadata["n_gold"]))
        assert (line["metadata"]["gold_source"], line["metadata"]["restricted"]) == ("corrected", True)
        assert ("unjudged" in line["metadata"]) == (line["passed"] is None)


def test_judgments_that_come_later_give_the_first_verdicts(clinic, tmp_path, command):
    (qrels := clinic.source / "qrels.txt").write_text(f"007 0 {CHILDREN} 2\nb 0 {CHILDREN} 0\n")
    try:
        command("rescore", clinic.run, "--out", tmp_path / "found")
        command("rescore", clinic.run, "--corrections", qrels, "--out", tmp_path / "given")
    finally:
        qrels.unlink()
    assert passes(tmp_path / "found") == passes(tmp_path / "given") == FIRST_VERDICTS


def test_several_runs_share_one_review(ward, clinic, tmp_path, command):
    runs = [shutil.copytree(run, tmp_path / name) for name, run in (("a", clinic.run), ("b", ward.run))]
    (tmp_path / "c.csv").write_text(f"{HEADER}1,{DOUBTED},1,first,\n")
    done = command("rescore", *runs, "--corrections", tmp_path / "c.csv")
    assert "4 attempts rescored, 0 changed" in done.out and "3 attempts rescored, 2 changed" in done.out
