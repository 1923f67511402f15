"""docs/guides/own-patients.md, followed from the first command to the last."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from support.commands import ledger
from support.laminar import Laminar
from support.matching import nct
from support.registry import study

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[3] / "docs/guides/own-patients.md"
STUDIES = [study(0, "EGFR-mutant lung cancer on osimertinib"), study(1, "Extensive small cell lung cancer")]
STUDIES += map(study, range(2, 70))
ELIGIBLE = {("p1", nct(0)), ("p2", nct(1))}


def review(path):
    """Fill in the first rows, as a clinician with little time would."""
    rows = list(csv.DictReader(path.open(encoding="utf-8-sig", newline="")))
    for row in rows[:10]:
        grade = "Eligible" if (row["Topic"], row["Trial"]) in ELIGIBLE else "Not relevant"
        row.update(Grade=grade, Reviewer="test", Reason="By the condition.")
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The working folder, all that was printed, and the stand-in for Laminar, which had a key all along."""
    folder, printed = tmp_path_factory.mktemp("page"), ""
    (folder / "Downloads").mkdir()
    (folder / "Downloads" / "ctg-studies.json").write_text(json.dumps(STUDIES))
    with Laminar() as laminar:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, **laminar.env, "PATH": path}
        for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
            command = ["bash", "-ec", block.replace("~/", "./")]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, block + done.stdout + done.stderr
            printed += done.stdout + done.stderr
            if block.startswith("hab review"):
                review(folder / "review.csv")
        yield folder, printed, laminar


def invoke(*arguments):
    return CliRunner().invoke(shell, list(map(str, arguments)), catch_exceptions=False)


def verdicts(run):
    rows = sorted(ledger(run), key=lambda row: row["task_id"])
    return [(row["status"], row["passed"], row["reward"], row["error"]) for row in rows]


def test_the_first_run_has_shortlists_and_neither_verdicts_nor_errors(followed):
    folder, printed, _ = followed
    assert verdicts(folder / "runs/first") == [("scored", None, None, None)] * 2
    assert re.search(rf"p1 +bm25 +1 +{nct(0)} +Recruiting +Étude 0 of EGFR", printed)
    assert re.search(rf"p2 +bm25 +1 +{nct(1)} ", printed)
    assert "No verdict for 2 attempts" in invoke("report", folder / "runs/first").stdout


def test_the_review_gives_the_same_attempts_verdicts_and_later_runs_the_same_gold(followed):
    folder, printed, _ = followed
    reviewed, second = (ledger(folder / "runs" / name) for name in ("reviewed", "second"))
    # bm25 puts the eligible trial first, and then lists those that the reviewer rejected.
    assert verdicts(folder / "runs/reviewed") == [("scored", False, 0, None)] * 2
    assert [(row["metrics"]["mrr"], "unjudged" in row["metadata"]) for row in reviewed] == [(1, False)] * 2
    assert {row["metadata"]["gold_sha256"] for row in second} == {row["metadata"]["gold_sha256"] for row in reviewed}
    assert {row["task_sha256"] for row in second} == {row["task_sha256"] for row in reviewed}
    assert "nDCG@10" in printed
    assert "To see the results: hab report runs/reviewed" in printed


def test_judgments_in_the_folder_score_the_first_run(followed):
    folder, _, _ = followed
    (folder / "clinic" / "qrels.txt").write_text(f"p1 0 {nct(0)} 2\n")
    invoke("rescore", folder / "runs/first", "--out", folder / "runs/judged")
    assert verdicts(folder / "runs/judged") == [("scored", True, 1, None), ("scored", None, None, None)]


def test_an_index_is_refused_once_judgments_add_to_its_gold(followed, tmp_path):
    folder, _, _ = followed
    clinic = shutil.copytree(folder / "clinic", tmp_path / "clinic")
    build = ("build", "--source", clinic, "--index", folder / "index.jsonl", "--out", tmp_path / "tasks")
    (clinic / "qrels.txt").write_text(f"p1 0 {nct(0)} 2\n")
    assert invoke(*build).exit_code == 0
    (clinic / "qrels.txt").write_text(f"p1 0 {nct(69)} 2\n")
    with pytest.raises(hab.HabError, match=f"now judges {nct(69)} eligible for topic p1"):
        invoke(*build)


def test_restricted_traces_are_sent_only_on_request_and_with_no_false_label(followed, monkeypatch):
    folder, _, laminar = followed
    assert not laminar.traces()
    for command in (("export", "--format", "atif"), ("trec-run",)):
        for run in ("first", "reviewed"):
            with pytest.raises(hab.HabError, match="--share-restricted"):
                invoke(*command, folder / "runs" / run, "--out", folder / "out")
    for name, value in laminar.env.items():
        monkeypatch.setenv(name, value)
    assert invoke("push", folder / "runs/first", "--share-restricted", "--verify").exit_code == 0
    labels = [
        trace.metadata.keys() & {"passed", "reward", "gt_event_identified"} for trace in laminar.traces().values()
    ]
    assert labels == [set(), set()]
