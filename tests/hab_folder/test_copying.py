"""What the run's copy of a folder holds."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab.shell import shell
from hab_folder import copying
from hab_folder.copying import copy_folder
from hab_matching.review.sheet import _HEADER
from hab_matching.spreadsheets import write_sheet
from support.folders import names, write


def copied(source):
    with tempfile.TemporaryDirectory() as target:
        copy_folder(source, Path(target))
        return names(Path(target))


def test_only_the_agents_own_files_are_copied(tmp_path, caplog):
    wanted = {"agent.py", "env.py", "secrets.py", "env/settings.json", "a/keep.log", "b/notes.txt", "dist/index.js"}
    unwanted = {
        *(".env", ".env.local", "a/.env.production", "prod.env", ".npmrc", "tls.pem", ".aws/config", "secrets.toml"),
        *("any-name/pyvenv.cfg", "any-name/lib/x.py", "conda/conda-meta/history", "a/node_modules/x/index.js"),
        *(".git/config", "__pycache__/agent.pyc", ".mypy_cache/CACHEDIR.TAG", "debug.log", "a/notes.txt", "big.csv"),
        *("runs/1/attempts.jsonl", "runs/1/run.json", "tasks/t/task.toml", "tasks/t/tests/gold.txt"),
        *("ward/source.toml", "ward/notes/smith.txt"),
    }
    ignores = {
        ".gitignore": "\ufeff*.log\r\ndist/\r\n",
        "a/.gitignore": "!keep.log\n/notes.txt\n",
        ".habignore": "!dist/\nbig.csv\n",
    }
    folder = write(tmp_path / "agent", dict.fromkeys(wanted | unwanted, "x") | ignores)
    os.mkfifo(folder / "pipe")
    assert copied(folder) == wanted | ignores.keys()
    assert "may hold keys: .aws, .env, .env.local" in caplog.text


@pytest.mark.slow
def test_habs_own_results_are_left_out_under_any_name(tmp_path, monkeypatch, caplog):
    own = {
        "agent.py": "def log(attempt_id, task_id): return {'attempt_id': attempt_id}",
        "page.html": "<title>My agent for HealthAgentBench</title>",
        "extension/manifest.json": "{}",
        "broken.zip": "PK\3\4",
        ".habignore": "!*.json\n!/examples.json",
    }
    monkeypatch.chdir(write(tmp_path, own))
    write_sheet(Path("drugs.xlsx"), ["Drug", "Dose"], [["aspirin", 81]])
    run = hab.run(harness="bm25", source="sample", limit=1, out="run")
    for command in (
        *("export run --format atif --out dataset", "report run --html a.html", "trec-run run --out trec"),
        *("shortlist run --out a.xlsx", "shortlist run --out a.csv", "index --source sample --out index"),
        *("show run >b.txt", "explain run >c.txt", "explain run --format csv >d.txt", "explain run --json >a.json"),
        "explain run --json >examples.json",
    ):
        arguments, _, file = command.partition(" >")
        done = CliRunner().invoke(shell, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        write(tmp_path, {file: done.stdout} if file else {})
    write_sheet(Path("review.xlsx"), _HEADER, [])
    shutil.make_archive("shared", "zip", run.path)
    shutil.copy(next(run.path.rglob("trajectory.json")), "one.json")
    shutil.copy(run.path / "attempts.jsonl", "ledger.txt")

    assert copied(tmp_path) == {*own, "drugs.xlsx", "examples.json"}
    assert "are hab's results, which may hold answers: a.csv, a.html" in caplog.text


def test_a_link_is_copied_only_as_files_that_are_copied_anyway(tmp_path, caplog):
    write(tmp_path, {"private/note.txt": "x"})
    links = {"same.py": "lib/a.py", "alias": "lib", "lib/loop": "..", "settings": ".env", "gone": "nothing"}
    links |= {"out": "../private", "note.txt": tmp_path / "private/note.txt", "up": ".."}
    folder = write(tmp_path / "agent", {"lib/a.py": "", ".env": "", **{name: Path(to) for name, to in links.items()}})
    assert copied(folder) == {"lib/a.py", "same.py", "alias/a.py", "lib/loop/lib/a.py"}
    assert "link to what is not copied: gone, note.txt, out" in caplog.text


@pytest.mark.parametrize(("rules", "kept"), [("*.csv", {"a.py"}), ("agents/", {"a.py", "b.csv"})])
def test_the_repository_around_it_has_a_say_unless_it_ignores_the_folder(tmp_path, rules, kept):
    write(tmp_path, {".git/HEAD": "", ".gitignore": rules, "agents/one/a.py": "", "agents/one/b.csv": ""})
    assert copied(tmp_path / "agents/one") == kept


PATTERNS = ["a", "a/", "/a", "*.x", "b.x", "a/b.x", "**/c", "a/**", "a/*", "c/", "*", "*/", "/*", "b.?", "a/c/"]
PATTERNS += ["**", "**/", "a/**/b.x", "a**", "[a-c]", "[!a].x", "[^b]", "\\b.x", "e  ", "#e", "[", "a/*/f"]
RULES = st.lists(st.builds("{}{}".format, st.sampled_from(["", "", "!"]), st.sampled_from(PATTERNS)), max_size=4)


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    subprocess.run(["git", "init", "-q", "--bare", "--template=", folder := tmp_path_factory.mktemp("git")], check=True)
    return ["git", f"--git-dir={folder}", "--work-tree=."]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@settings(max_examples=40)
@given(RULES, RULES)
def test_nested_ignore_files_mean_what_they_mean_to_git(git, outer, inner):
    files = dict.fromkeys(["main", "b.x", "c/d", "a/b.x", "a/e", "a/c/b.x", "a/c/f", "a/a/g"], "")
    files |= {".gitignore": "\n".join([*outer, "!/main"]), "a/.gitignore": "\n".join(inner)}
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name).resolve(), files)
        listing = [*git, "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        assert copied(folder) == set(subprocess.check_output(listing, cwd=folder, text=True).split())


@pytest.mark.parametrize(
    ("text", "is_key"),
    [
        ("key = 'from-the-environment-1'", True),
        ("key = 'sk-proj-" + "aB3" * 16 + "'", True),
        ('{"private_key": "-----BEGIN PRIVATE KEY-----\\n' + "MIIE" * 16, True),
        ("--index-url https://me:hunter2@pypi.example/simple", True),
        ("--index-url https://me:${TOKEN}@pypi.example/simple", False),
        ("OPENAI_API_KEY=sk-" + "x" * 48, False),
        ("task-" + "aB3" * 16, False),
        ("aws_access_key_id = AKIA" + "B3CD" * 4, True),
        ("aws_access_key_id = AKIA" + "B3CD4EFGHEXAMPLE", False),
        ("peptide = ASIA" + "GKLV" * 4, False),
        ('"refresh_token": "1//0' + "aB3" * 30, True),
        ('"integrity": "sha512-xAIza' + "aB3" * 16, False),
    ],
)
def test_a_key_in_a_file_is_refused_by_its_line(tmp_path, monkeypatch, text, is_key):
    monkeypatch.setenv("SEARCH_API_KEY", "from-the-environment-1")
    folder = write(tmp_path, {"agent.py": f"import os\n{text}\n"})
    if is_key:
        with pytest.raises(hab.HabError, match=r"agent\.py, line 2, holds a key"):
            copied(folder)
    else:
        assert copied(folder) == {"agent.py"}


def test_a_huge_folder_is_refused_before_anything_is_copied(tmp_path, monkeypatch):
    folder = write(tmp_path / "agent", {"a.py": "", "scans/1": "", "scans/2": "", "weights/model.bin": ""})
    os.truncate(folder / "weights/model.bin", 50 << 30)
    with pytest.raises(hab.HabError, match=r"100 MiB\. Its largest part is weights\. .*\.habignore"):
        copy_folder(folder, tmp_path / "copy")
    monkeypatch.setattr(copying, "MAX_FILES", 2)
    with pytest.raises(hab.HabError, match=r"2 files\. Its largest part is scans"):
        copy_folder(folder, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
