"""A word is planted in a restricted note, in the names of its file and folder, and in a reviewer's reason.

Every command then runs with its defaults. The word may reach only owner-only files and the model that was named.
"""

import csv
import json
import os
import re
import tempfile
import zipfile
from pathlib import Path

import click
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from hab.testing import Call, Say, ScriptedModel
from hab_analysis.export import formats
from hab_analysis.viewer.server import Viewer
from support.commands import ledger
from support.laminar import Laminar
from support.matching import nct
from support.registry import study, write_clinic

pytestmark = pytest.mark.slow

WORD = "zyxomma"
NAMED = "openai/named"
GOLD = [nct(n) for n in (1, 4, 7)]
SOURCE = f"--source {WORD}-ward"
TASK = f"clinical_trial_matching_{WORD}-ward_task_mrs-{WORD}"


def holds_word(path):
    if path.suffix == ".parquet":
        return WORD in repr(pyarrow.parquet.read_table(path).to_pylist()).lower()
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return any(WORD.encode() in book.read(name).lower() for name in book.namelist())
    return WORD.encode() in path.read_bytes().lower()


def with_word(folder, *, owner_only_too=False):
    """The files under a folder that have the word in their name or content, and that another user can get at."""
    found = []
    for path in folder.iterdir():
        try:
            is_open = owner_only_too or path.stat().st_mode & 0o077
            found += [path] if WORD in path.name else []
            if is_open and path.is_dir():
                found += with_word(path, owner_only_too=owner_only_too)
            elif is_open and path.is_file() and holds_word(path):
                found.append(path)
        except FileNotFoundError:  # An attempt that ended meanwhile.
            continue
    return found


def figures(page):
    results = re.search(r'id="results">(.*?)</script>', Path(page).read_text())[1]
    return [suite["groups"] for suite in json.loads(results)["suites"]]


class Ward:
    """The working folder, with the cache and the temporary folder in it. What is to be passed on goes in `shared/`."""

    def __init__(self, root):
        self.root, self.used, self.exposed = root, set(), set()
        self.slips = False

    def reply(self, request):
        self.look()  # While the sandbox is up, and temporary files exist.
        if "tools" not in request.body:
            quote = f"Mrs {WORD} has gout." if WORD in request.prompt else "So it seems."
            if "<current_prompt>" in request.prompt:
                return Say(f"<prompt>{quote}</prompt>")
            said = {"verdict": "eligible", "confidence": 0.9, "score": 0.9, "step": 1, "reason": quote}
            return Say("Same.\nCorrect" if '"reference"' in request.prompt else json.dumps(said))
        answer = " ".join(GOLD[self.slips :])
        copy = "cat data/topic.txt data/topic_id.txt | tee notes-on-$(cat data/topic_id.txt)"  # For the checkpoints.
        commands = [copy, f"printf '%s\\n' {answer} > $HAB_ANSWER_PATH"]
        return Call("bash", {"command": commands[request.turn]}) if request.turn < 2 else Say(request.results[0])

    def look(self):
        self.exposed.update(path for path in with_word(self.root) if path.name != f"{WORD}-ward")

    def __call__(self, line, *, expect=(0,)):
        self.used.add(line.split()[0])
        done = CliRunner().invoke(shell, line.split())
        if isinstance(done.exception, hab.HabError) and hab.HabError in expect:
            return str(done.exception)
        assert done.exit_code in expect, f"hab {line}: {done.exception!r}\n{done.output}"
        self.look()
        return done.output


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    ward, umask = Ward(root), os.umask(0o022)
    source = write_clinic(root / f"{WORD}-ward", map(study, range(9)))
    for note in (source / "notes").iterdir():
        note.unlink()
    (source / "notes" / f"mrs-{WORD}.txt").write_text(f"Mrs {WORD.title()} is 58 and has gout.")
    (source / "qrels.txt").write_text("".join(f"mrs-{WORD} 0 {trial} 2\n" for trial in GOLD))
    (source / "verdicts.jsonl").write_text(json.dumps({"reference": "Gout", "answer": WORD, "correct": True}))
    source.chmod(0o700)
    for name in ("tmp", "shared"):
        (root / name).mkdir()
    with ScriptedModel(ward.reply) as ward.server, Laminar() as ward.laminar, pytest.MonkeyPatch.context() as patch:
        variables = {"HAB_HOME": str(root / "cache"), "TMPDIR": str(root / "tmp")}
        for name, value in {**ward.server.env, **ward.laminar.env, **variables}.items():
            patch.setenv(name, value)
        patch.setattr(tempfile, "tempdir", None)
        patch.setattr(Viewer, "serve_forever", lambda _: ward.look())
        patch.chdir(root)
        try:
            use_every_command(ward)
            yield ward
        finally:
            os.umask(umask)


def use_every_command(ward):
    ward.refusals = [
        ward(line, expect=[hab.HabError])
        for line in (
            f"run {SOURCE} --harness bash-loop",
            f"audit {SOURCE} --out audit.jsonl",
            f"judge-agreement {WORD}-ward/verdicts.jsonl",
        )
    ]
    for line in ("plugins", "doctor", "new detector mine", f"tasks {SOURCE}", f"fetch {SOURCE}", f"build {SOURCE}"):
        ward(line)
    ward(f"options --harness bash-loop --suite trial-matching --model {NAMED}")
    ward(f"score tasks/{TASK} tasks/{TASK}/solution/answer")
    ward(f"run {SOURCE} --harness bash-loop --model {NAMED} --out run")
    ward.slips = True
    ward("resume run --attempts 2")
    other = write_clinic(Path("other"), map(study, range(9)), qrels=f"ben 0 {GOLD[0]} 2\n")
    (other / "notes" / "ben.txt").write_text("A man of 22 has gout.")  # He is a test patient, and the ward's is not.
    ward(f"optimize {SOURCE} --source other --harness bash-loop --model {NAMED} --yes --out better")
    ward.slips = False
    ward("locate run --rollouts 1 --yes")
    passed = ledger("run")[0]["attempt_id"]
    ward("replay run --limit 1 --out replayed")
    ward(f"branch run {passed} --step 2 --out branched")
    ward("inject run --yes --out injected")
    ward(f"run --source sample --limit 1 --harness bash-loop --model {NAMED} --out open")

    ward.refusals.append(ward("detect run", expect=[hab.HabError]))
    ward(f"detect run --model {NAMED}")
    ward(f"detect run --model {NAMED} --out predictions.jsonl")
    ward("score-detector run --predictions predictions.jsonl")
    ward(f"judge-agreement {WORD}-ward/verdicts.jsonl --judge {NAMED} --out judged.jsonl")
    ward(f"audit {SOURCE} --model {NAMED} --out audit.jsonl")
    for line in ("explain run", f"show run {passed}", "view run --port 0", "cache", "cache prune"):
        ward(line)
    ward("shortlist run --out shortlist.xlsx")
    ward("review run")
    with Path(f"{WORD}-ward", "review.csv").open("w", newline="") as file:
        rows = [["Topic", "Trial", "Grade", "Reviewer", "Reason"], [f"mrs-{WORD}", nct(2), 2, "", f"Mrs {WORD} fits."]]
        csv.writer(file).writerows(rows)
    corrections = f"--corrections {WORD}-ward/review.csv"
    ward(f"rescore run {corrections}")

    runs = "run branched injected open"
    ward.said = {
        "push": ward(f"push {runs} replayed run-rescored run/rollouts"),
        "report": ward(f"report {runs} --by topic_id --by year --html shared/report.html --svg shared/chart.svg"),
        "view": ward(f"view run-rescored --where topic_id=mrs-{WORD} --html shared/view.html"),
        "search": ward("view better --html shared/search.html"),
        "no-text": ward("report run --no-text --html shared/no-text.html"),
        "compare": ward("compare run run-rescored --html shared/compare.html"),
        "trec-run": ward(f"trec-run {runs} --out shared/trec"),
        "index": ward(f"index {SOURCE} {corrections} --out shared/index.jsonl"),
        "audit": ward("index --audit audit.jsonl --out shared/audited.jsonl --provenance shared/votes.jsonl"),
    }
    for name in formats.NAMES:
        ward.said[name] = ward(f"export {runs} --format {name} --out shared/{name}", expect=[0, hab.HabError])
    ward.said["results"] = ward(f"export run branched --format results --where topic_id=*{WORD} --out shared/results")
    ward.verified = ward(f"verify shared/results {SOURCE}")


def test_every_command_was_used(ward):
    commands = {name: shell.get_command(None, name) for name in shell.list_commands(None)}
    assert commands.keys() - ward.used == {"demo"}, "Add the new command to use_every_command."
    assert {each.name for each in commands["demo"].params if isinstance(each.type, click.Path)} == {"out"}


def test_no_other_user_can_ever_read_the_word(ward):
    assert ward.exposed == set()
    private = {path.relative_to(ward.root).parts[0] for path in with_word(ward.root, owner_only_too=True)}
    assert private >= {"run", "branched", "tasks", "review.xlsx", "audit.jsonl", "predictions.jsonl", "judged.jsonl"}
    assert not private & {"cache", "tmp"}


def test_a_search_wrote_a_prompt_with_the_word_which_stays_in_its_run(ward):
    assert WORD in Path("better/prompts/prompt-1.md").read_text()
    assert "prompt-1" in Path("shared/search.html").read_text() and not holds_word(Path("shared/search.html"))


def test_only_the_named_model_is_sent_the_word(ward):
    assert {each.body["model"] for each in ward.server.requests if WORD in json.dumps(each.body).lower()} == {"named"}
    assert all("only to a model that you name" in refusal for refusal in ward.refusals)


def test_what_is_made_to_be_passed_on_lacks_the_word_and_says_so(ward):
    assert with_word(ward.root / "shared", owner_only_too=True) == []
    assert WORD not in repr(ward.laminar.spans).lower()
    assert [name for name, said in ward.said.items() if "--share-restricted" not in said] == []


def test_open_data_is_still_shared_with_no_flag(ward):
    (attempt,) = ledger("open")
    assert list(ward.laminar.traces()) == [attempt["trace_id"]]
    assert attempt["task_id"] in Path("shared/report.html").read_text()
    assert json.loads(Path("shared/atif/manifest.json").read_text())["n_exported"] == 1
    for path in ("open", "shared/atif", "shared/report.html", "shared/index.jsonl"):
        assert Path(path).stat().st_mode & 0o044 == 0o044


def test_results_without_names_are_verified_by_the_source(ward):
    assert "Verified: 2 answers" in ward.verified


def test_an_index_without_names_rebuilds_the_same_task(ward):
    ward(f"build {SOURCE} --index shared/index.jsonl --out rebuilt")
    assert hab.Task.load(Path("rebuilt", TASK)).private("gold.txt").decode().split() == sorted([*GOLD, nct(2)])
    ward(f"index {SOURCE} --audit shared/votes.jsonl --out again.jsonl")
    assert Path("again.jsonl").read_bytes() == Path("shared/audited.jsonl").read_bytes()
    assert "--source" in ward("tasks --index shared/index.jsonl", expect=[hab.HabError])


def test_a_review_refuses_votes_whose_patients_it_cannot_name(ward):
    assert "by codes" in ward("review run --audit shared/votes.jsonl --out coded.xlsx", expect=[hab.HabError])


def test_with_the_flag_the_word_is_included_and_the_file_is_private(ward):
    lines = {
        "whole.html": "report run --html whole.html",
        "dataset": "export run --format atif --out dataset",
        "results": "export run --format results --out results",
        "trec": "trec-run run --out trec",
        "whole.jsonl": f"index {SOURCE} --corrections {WORD}-ward/review.csv --out whole.jsonl",
        "votes.jsonl": "index --audit audit.jsonl --out audited.jsonl --provenance votes.jsonl",
    }
    for line in lines.values():
        ward(f"{line} --share-restricted")
    assert {path.relative_to(ward.root).parts[0] for path in with_word(ward.root, owner_only_too=True)} >= lines.keys()
    assert ward.exposed == set()
    assert figures("whole.html") == figures("shared/no-text.html")
    assert "would lack" in ward(f"index {SOURCE} --merge whole.jsonl --out whole.jsonl", expect=[hab.HabError])
