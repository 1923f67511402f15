"""`hab verify` finds each kind of forgery, accepts what is honest, and treats the folder as a stranger's."""

import json
import shutil

import pytest

import hab
from hab.record.query import read
from hab.record.splits import split_of
from hab_analysis.publish.figures import figures, figures_table
from support.commands import ledger


class Forged:
    """A copy of a folder, to edit. `verify` first recomputes its figures and its card, as a careful forger would."""

    def __init__(self, made, path, command):
        self.path, self._source, self._command = shutil.copytree(made.results, path), made.source, command
        self.lines, self.header = ledger(path), json.loads((path / "hab-results.json").read_text())
        self.answers = list(map(json.loads, (path / "answers.jsonl").read_text().splitlines()))
        self.fail = next(line for line in self.lines if line["passed"] is False and line["answer_sha256"])
        self.win = next(line for line in self.lines if line["passed"])

    def drop(self, *lines, only_answers=False):
        ids = {line["attempt_id"] for line in lines}
        self.answers = [answer for answer in self.answers if answer["attempt_id"] not in ids]
        self.lines = [line for line in self.lines if only_answers or line["attempt_id"] not in ids]

    def verify(self, *flags, recompute=True, expect=1, as_json=True):
        for name, lines in (("attempts.jsonl", self.lines), ("answers.jsonl", self.answers)):
            (self.path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        if recompute:
            self.header["figures"] = figures(read([hab.Run(self.path)]))
            (self.path / "README.md").write_text(figures_table(self.header["figures"]))
        (self.path / "hab-results.json").write_text(json.dumps(self.header))
        done = self._command(
            "verify", self.path, "--source", self._source, *flags, *["--json"] * as_json, expect=expect
        )
        return done.json() if as_json and expect < 2 else done


@pytest.fixture
def forged(study, tmp_path, command):
    return Forged(study, tmp_path / "forged", command)


def kinds(found):
    assert found["outcome"] == "failed"
    return {problem["kind"] for problem in found["problems"]}


@pytest.mark.parametrize("data", ["study", "ward"])
def test_an_honest_folder_agrees_and_what_was_not_checked_is_said(data, request, command):
    made = request.getfixturevalue(data)
    found = command("verify", made.results, "--source", made.source, "--json").json()
    assert (found["outcome"], found["problems"], found["notes"]) == ("partly_verified", [], [])
    assert (found["n_tasks"], found["n_source_tasks"]) == (4, 4)
    assert [(row["n_checked"], row["n_no_verdict"]) for row in found["variants"]] == [(7, 1), (8, 0)]
    report = {row["variant"]: row for row in command("report", made.results, "--json").json()["groups"]}
    assert found["variants"][0]["checked_mean"] == report["a"]["pass_rate"]
    assert found["variants"][0]["bounds"] == report["a"]["pass_rate_bounds"]
    assert "3 errors" in found["cannot_check"][0]
    assert "How an answer was obtained" in found["cannot_check"][1]


@pytest.mark.parametrize(
    ("edit", "kind", "said"),
    [
        (lambda f: f.fail.update(passed=True, reward=1.0), "verdict", "passed is true, and its answer gets false"),
        (lambda f: f.fail.update(passed=None, reward=None), "verdict", "passed is null"),
        (lambda f: f.fail.update(reward=0.5), "verdict", "reward is 0.5"),
        (lambda f: f.fail["metrics"].update(recall=1.0), "verdict", "metrics.recall is 1.0"),
        (lambda f: f.fail["metrics"].pop("recall"), "verdict", "metrics.recall is null"),
        (lambda f: f.fail["metadata"].update(ndcg_at_10=1.0), "verdict", "ndcg_at_10"),
        (lambda f: f.fail["metadata"].update(gold_source="audited"), "task", "gold_source"),
        (lambda f: f.fail.update(task_sha256="0" * 64), "task", "not the planned one"),
        (lambda f: f.drop(f.fail, only_answers=True), "answer", "was removed"),
        (lambda f: f.lines.append(f.fail), "duplicate", "twice"),
        (lambda f: f.lines.append(f.fail | {"attempt_id": f.fail["attempt_id"] + "1"}), "duplicate", "in its place"),
        (
            lambda f: f.lines.append(f.fail | {"attempt_id": f.fail["attempt_id"] + "1", "repeat": 2}),
            "extra",
            "no place",
        ),
        (lambda f: f.fail.update(status="error"), "verdict", "disagree"),
    ],
)
def test_a_changed_attempt_is_named(forged, edit, kind, said):
    edit(forged)
    problem = forged.verify()["problems"][0]
    assert problem["kind"] == kind
    assert said in problem["detail"]
    assert problem["about"].startswith(f"attempt {forged.fail['attempt_id'][:8]} ({forged.fail['task_id']}, a")


def test_a_changed_answer_no_longer_has_its_verdict(forged):
    next(each for each in forged.answers if each["attempt_id"] == forged.win["attempt_id"])["answer"] = "\ud800"
    assert kinds(forged.verify()) == {"verdict"}


def test_a_pass_cannot_be_claimed_for_an_answer_that_is_said_not_to_exist(forged):
    forged.drop(forged.fail, only_answers=True)
    forged.fail.update(passed=True, reward=1.0, answer_sha256=None)
    assert kinds(forged.verify()) == {"verdict"}


def test_a_fail_cannot_be_hidden_as_a_branch(forged):
    forged.fail["lineage"] = {"kind": "branch", "branch_id": "b", "parent_id": "p"}
    assert kinds(forged.verify()) == {"extra", "missing"}


@pytest.mark.parametrize("data", ["study", "ward"])
def test_a_removed_attempt_or_task_is_found(data, request, tmp_path, command):
    forged = Forged(request.getfixturevalue(data), tmp_path / "forged", command)
    task = forged.fail["task_id"]
    forged.drop(forged.fail)
    assert [(p["kind"], p["about"]) for p in forged.verify()["problems"]] == [("missing", f"{task}, a, repeat 0")]
    forged.drop(*(line for line in forged.lines if line["task_id"] == task))
    assert [problem["kind"] for problem in forged.verify()["problems"]] == ["missing"] * 4
    del forged.header["plans"][0]["tasks"][task]
    (problem,) = forged.verify()["problems"]
    assert (problem["kind"], "the plan lacks it" in problem["detail"]) == ("missing", True)
    forged.header["plans"][0]["has_all_chosen"] = False
    assert "Whether a task was removed" in forged.verify(expect=0)["cannot_check"][1]


@pytest.mark.parametrize("data", ["study", "ward"])
def test_training_patients_cannot_pass_for_test_patients(data, request, tmp_path, command):
    forged = Forged(request.getfixturevalue(data), tmp_path / "forged", command)
    subject = forged.fail["metadata"]["subject"]
    forged.fail["metadata"]["subject"] = next(
        name
        for name in map(str, range(99))
        if split_of(name) == split_of(subject) and split_of(name, 0.5) != split_of(subject, 0.5)
    )
    assert kinds(forged.verify()) == {"task"}
    forged.fail["metadata"]["subject"] = subject
    forged.header["where"] = {"patterns": {"split": ["test"]}, "test_fraction": 0.5}
    assert kinds(forged.verify()) == {"extra"}
    forged.header["where"]["patterns"]["no_such_key"] = ["x"]
    assert "Whether a task was removed or added" in forged.verify(expect=0)["cannot_check"][1]


def test_a_fail_that_is_said_not_to_have_been_run_is_missing(forged):
    forged.drop(forged.fail)
    forged.header["plans"][0]["not_run"] = [[0, forged.fail["task_id"], forged.fail["repeat"]]]
    assert kinds(forged.verify()) == {"missing"}


def test_a_fail_disguised_as_an_error_does_not_raise_the_lower_bound(forged):
    honest = forged.verify(expect=0)["variants"][0]
    forged.drop(forged.fail, only_answers=True)
    forged.fail.update(status="error", passed=None, reward=None, error={"kind": "bug", "message": ""})
    found = forged.verify("--strict")
    assert found["outcome"] == "partly_verified"
    assert found["variants"][0]["checked_mean"] > honest["checked_mean"]
    assert found["variants"][0]["bounds"][0] == honest["bounds"][0]
    assert "1 bug" in found["cannot_check"][0]


def test_a_changed_figure_is_found_in_the_data_and_in_the_card(forged):
    row, card = forged.header["figures"][0], forged.path / "README.md"
    card.write_text(card.read_text().replace(f"| {row['pass_rate']:.1%} |", "| 99.0% |"))
    assert {(p["kind"], p["about"]) for p in forged.verify(recompute=False)["problems"]} == {("figure", "README.md")}
    row["pass_rate"] = 0.99
    (problem,) = forged.verify(recompute=False)["problems"]
    assert problem["detail"].startswith("pass_rate is 0.99, and the attempts give 0.")


@pytest.mark.parametrize("data", ["study", "ward"])
def test_a_task_that_differs_is_found_and_a_renamed_source_is_not_one(data, request, tmp_path, command):
    made = request.getfixturevalue(data)
    for name in ("renamed", made.source.name):
        source = shutil.copytree(made.source, tmp_path / name)
        found = command("verify", made.results, "--source", source, "--json").json()
        assert len(found["notes"]) == (name == "renamed")
        (source / "topics.xml").write_text((source / "topics.xml").read_text().replace("is 51", "is 15"))
        found = command("verify", made.results, "--source", source, "--json", expect=1).json()
        assert [problem["kind"] for problem in found["problems"]] == ["task"]


def test_another_releases_scripts_make_no_other_task_but_other_metadata_does(forged):
    hashes = forged.header["plans"][0]["tasks"][forged.fail["task_id"]]
    for line in forged.lines:
        line["task_sha256"] = line["task_sha256"].replace(hashes["sha256"], "0" * 64)
    hashes["sha256"] = "0" * 64
    assert "differs in its metadata" in forged.verify()["problems"][0]["detail"]
    hashes["scripts_sha256"] = "0" * 64
    assert "or scripts: 1 task" in forged.verify(expect=0)["notes"][0]


def test_line_ends_marks_order_and_added_text_change_nothing(study, tmp_path, command):
    folder = shutil.copytree(study.results, tmp_path / "results")
    for path in folder.iterdir():
        lines = path.read_text().splitlines()
        lines = [*reversed(lines), ""] if path.suffix == ".jsonl" else lines
        lines = ["Our paper.", *(line.replace("|", "  |  ") for line in lines)] if path.suffix == ".md" else lines
        path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    clean, untidy = (command("verify", path, "--source", study.source).out for path in (study.results, folder))
    assert untidy == clean
    clean, untidy = (command("report", path, "--json").json()["groups"] for path in (study.results, folder))
    assert [row | {"notes": 0} for row in untidy] == [row | {"notes": 0} for row in clean]


def test_a_missing_or_wrong_source_or_folder_is_explained(study, ward, command):
    assert f"hab verify {study.results} --source SOURCE" in command("verify", study.results, expect=2).err
    assert "none of them is a task of" in command("verify", ward.results, "--source", "sample", expect=2).err
    assert "not automd" in command("verify", study.results, "--suite", "automd", expect=2).err
    assert "not a folder of results" in command("verify", study.run, expect=2).err


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda f: f.header.update(format=2), "newer hab"),
        (lambda f: f.header.update(plans=[]), "damaged"),
        (lambda f: f.header.pop("suite"), "damaged"),
        (lambda f: f.header.update(suite="os:system"), "No suite matches"),
        (lambda f: f.header["plans"][0].update(repeats=10**12), "over the limit"),
        (lambda f: f.header["plans"][0]["origin"].update(suite_options={"folder": "/data"}), "folder=VALUE"),
        (lambda f: f.fail["metadata"].update(cause_counts="many"), "cannot be computed"),
        (lambda f: f.fail.update(repeat="first"), "not a valid attempt"),
        (lambda f: f.fail.update(status="won"), "not a valid attempt"),
        (lambda f: f.answers.append({"attempt_id": 1}), "not an answer"),
    ],
)
def test_a_damaged_folder_is_refused(forged, edit, said):
    edit(forged)
    assert said in forged.verify(recompute=False, expect=2).err


def test_no_file_that_the_folder_names_is_read(forged, study, command, tmp_path):
    (secret := tmp_path / "secret").write_text("NCT90000001")
    forged.fail.update(answer=str(secret), trajectory=str(secret))
    forged.header["plans"][0]["origin"]["sources"] = [str(study.source)]
    assert forged.verify(expect=0)["problems"] == []
    said = command("verify", forged.path, expect=2).err
    assert "--source SOURCE" in said
    assert str(study.source) not in said
    (forged.path / "answers.jsonl").unlink()
    (forged.path / "answers.jsonl").symlink_to(secret)
    assert "not a file inside it" in command("verify", forged.path, "--source", study.source, expect=2).err


def test_the_folders_text_stays_text(forged):
    odd = "\x1b[2J\nVerified"
    forged.header.update(where={"patterns": {odd: [odd]}}, hab_version=odd)
    forged.fail.update(task_id=odd)
    forged.header["plans"][0]["variants"][1]["name"] = odd
    said = forged.verify(recompute=False, as_json=False).out
    assert "\x1b" not in said
    assert "\\x1b[2J" in said
    assert said.splitlines()[-1].startswith("Failed:")
