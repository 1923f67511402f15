"""Which data is restricted in each suite and in older runs, and what follows for judges, folders and the cache."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import attrs
import pytest

import hab
import hab_cases
from hab.cli import Choice
from hab.files import build_folder, is_private, make_private
from hab.privacy import is_restricted
from hab.record.query import Entry
from hab.testing import Call, Say, ScriptedModel
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.viewer.attempt_data import detail_without_text
from hab_engine import rescoring
from hab_engine.building import build_tasks
from hab_engine.run_folder import read_plan
from hab_models.hosts import HOSTS, Host
from support import commands
from support.matching import grades, write_source
from support.slipping import branch
from support.suites import choose, harbor_task

SHIPPED = Path(hab_cases.__file__).parent
STORED = Path(__file__).parent / "promises" / "ea68d7a" / "files"


def own_source(suite, folder):
    folder.mkdir()
    match suite:
        case "trial-matching":
            return write_source(folder, {"1": grades(3, 3)})
        case "harbor":
            harbor_task(folder / "rows")
            return folder
        case "automd":
            (folder / "support" / "private").mkdir(parents=True)
            (public := folder / "support" / "public").mkdir()
            (public / "description.md").write_text("Predict.")
            (public / "sample_submission.csv").write_text("RecordID,PredictedProbability\na,0.5\nb,0.5\n")
            (public.with_name("private") / "test_labels.csv").write_text("RecordID,label\na,0\nb,1\n")
            return folder
    return Path(shutil.copy(next((SHIPPED / suite).glob("sample.json*")), folder))


def restricted(suite, out, *sources):
    return {
        is_restricted(task.metadata) for task in build_tasks(Choice(suite_name=suite, selection=choose(*sources)), out)
    }


@pytest.mark.parametrize("suite", ["trial-matching", "medrbench", "encounters", "automd", "harbor"])
def test_a_folder_or_file_is_restricted_until_its_settings_say_otherwise(suite, tmp_path):
    source = own_source(suite, tmp_path / "own")
    assert restricted(suite, tmp_path / "closed", source) == {True}
    (tmp_path / "own" / "source.toml").write_text("restricted = false")
    assert restricted(suite, tmp_path / "open", source) == {False}
    assert (is_private(tmp_path / "closed"), is_private(tmp_path / "open")) == (suite != "harbor", False)
    (tmp_path / "own" / "source.toml").write_text("restricted = 'no'")
    with pytest.raises(hab.HabError, match="true or false"):
        restricted(suite, tmp_path / "unsure", source)


@pytest.mark.parametrize("suite", ["trial-matching", "medrbench", "encounters", "automd"])
def test_the_samples_are_not_restricted(suite, tmp_path):
    assert restricted(suite, tmp_path, "sample") == {False}


def test_sources_that_are_given_together_each_keep_their_own_terms(tmp_path):
    closed, public = (write_source(tmp_path / name, {"1": grades(3, 3)}) for name in ("closed", "public"))
    (public / "source.toml").write_text("restricted = false")
    tasks = build_tasks(Choice(selection=choose("sample", closed, public)), tmp_path / "tasks")
    assert [task.metadata["dataset"] for task in tasks if is_restricted(task.metadata)] == ["closed"]


@pytest.mark.slow
def test_a_folder_that_a_plugin_reads_is_restricted(tmp_path):
    plugin = """
import hab
from hab_trec.sample import Sample

@hab.hookimpl
def hab_source_at(folder):
    return Sample()
"""
    env = commands.install_plugin(tmp_path / "site", "layout", plugin)
    assert "is restricted" in commands.hab("tasks", "--source", tmp_path, env=env).stderr


def test_older_runs_of_users_folders_are_known_though_they_have_no_mark():
    lines = {name: next(hab.Run(STORED / name).attempts()).metadata for name in ("judged", "matching")}
    assert {name: is_restricted(metadata) for name, metadata in lines.items()} == {"judged": True, "matching": False}


def test_restricted_tasks_are_not_built_among_other_files(tmp_path):
    source = write_source(tmp_path / "ward", {"1": grades(3, 3)})
    (out := tmp_path / "common").mkdir(0o755)
    (out / "minutes.txt").touch()
    with pytest.raises(hab.HabError, match=r"also holds minutes\.txt"):
        restricted("trial-matching", out, source)
    assert not is_private(out) and len(list(out.iterdir())) == 1


def test_the_working_folder_becomes_private_if_it_is_the_one_built(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir(0o755)
    monkeypatch.chdir(here)
    with build_folder(here) as draft:
        assert is_private(draft.parent)
        make_private(draft)
    assert is_private(here)


def diagnose(request):
    answer = Call("bash", {"command": "echo Gout > $HAB_ANSWER_PATH"})
    return Say("Correct") if "tools" not in request.body else Say("Done.") if request.turn else answer


@pytest.mark.slow
def test_the_judge_of_restricted_cases_is_one_that_the_user_named(tmp_path, monkeypatch):
    options = {"suite": "medrbench", "source": own_source("medrbench", tmp_path / "own"), "limit": 1}
    with ScriptedModel(diagnose) as hosted, ScriptedModel(diagnose) as own:
        for name, value in {**hosted.env, "OWN_KEY": own.key}.items():
            monkeypatch.setenv(name, value)
        options |= {"harness": "bash-loop", "options": {"base_url": f"{own.url}/v1", "api_key_var": "OWN_KEY"}}
        with pytest.raises(hab.HabError, match="Give --judge"):
            hab.run(model="openai/own", out=tmp_path / "run", **options)
        monkeypatch.setenv("HAB_MODEL", "openai/own")
        hab.run(out=tmp_path / "run", **options)
        monkeypatch.delenv("HAB_MODEL")
        attempts = list(hab.resume(tmp_path / "run", attempts=2).attempts())
        attempts += hab.run(model="openai/own", judge="openai/own", out=tmp_path / "named", **options).attempts()
    assert [(each.passed, each.metadata["judge"]) for each in attempts] == [(True, "openai/own")] * 3
    assert hosted.requests == []


@pytest.mark.slow
def test_a_lost_variable_never_sends_restricted_cases_to_the_providers_own_host(tmp_path, monkeypatch):
    options = {"suite": "medrbench", "source": own_source("medrbench", tmp_path / "own"), "limit": 1}
    with ScriptedModel(diagnose) as hosted, ScriptedModel(diagnose) as own:
        monkeypatch.setitem(HOSTS, "openai", Host(url=hosted.env["OPENAI_BASE_URL"]))
        for name, value in {**own.env, "HAB_MODEL": "openai/own", "ANTHROPIC_BASE_URL": ""}.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness="bash-loop", out=tmp_path / "run", **options)
        with monkeypatch.context() as later:
            later.setenv("ANTHROPIC_BASE_URL", own.url)
            assert "anthropic" in read_plan(hab.resume(run.path).path).own_addresses
        monkeypatch.delenv("OPENAI_BASE_URL")
        for act in (
            lambda: hab.resume(run.path, attempts=2),
            lambda: branch(run, next(run.attempts()), 2, tmp_path / "branched"),
            lambda: rescoring.rescore(run, tmp_path / "rescored", rescoring.Changes()),
        ):
            with pytest.raises(hab.HabError, match="has used OPENAI_BASE_URL"):
                act()
        monkeypatch.setenv("OPENAI_BASE_URL", own.env["OPENAI_BASE_URL"])
        assert [each.passed for each in hab.resume(run.path, attempts=2).attempts()] == [True, True]
    assert hosted.requests == []


def test_a_page_names_no_finding_of_a_restricted_case():
    run = hab.Run(STORED / "matching")
    entry = Entry(run, next(run.attempts()))
    findings = [hab.Finding(item=item, cause="missed") for item in ("BRCA1", "NCT90000001")]
    shown = detail_without_text(entry, attrs.evolve(read_attempt(entry), findings=findings), {})
    assert [each["item"] for each in shown["findings"]] == ["(item)", "NCT90000001"]


@pytest.mark.slow
def test_harbors_own_command_closes_the_job_of_a_restricted_task(tmp_path):
    restricted("trial-matching", tmp_path / "tasks", write_source(tmp_path / "ward", {"1": grades(3, 3)}))
    flags = "--agent oracle --env hab_harbor:Bubblewrap --jobs-dir jobs --job-name one --path tasks"
    subprocess.run([Path(sys.executable).with_name("harbor"), "run", *flags.split()], cwd=tmp_path, check=True)
    assert is_private(tmp_path / "jobs" / "one") and not is_private(tmp_path / "jobs")


@pytest.mark.slow
def test_a_killed_run_leaves_no_copy_in_the_cache_and_resuming_it_leaves_none_anywhere(tmp_path):
    source = write_source(tmp_path / "ward", {"1": grades(3, 60)})
    run, asked, is_killed = tmp_path / "run", threading.Event(), threading.Event()

    def reply(_request):
        asked.set()
        is_killed.wait(60)
        return Say("Done.")

    with ScriptedModel(reply) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in {**server.env, "HAB_MODEL": "openai/m", "HAB_HOME": str(tmp_path / "cache")}.items():
            patch.setenv(name, value)
        with subprocess.Popen(
            [*commands.HAB, "run", "--harness", "bash-loop", "--source", source, "--out", run]
        ) as process:
            assert asked.wait(120)
            process.send_signal(signal.SIGKILL)
        is_killed.set()
        assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("topic.txt")] == ["run"]
        run.chmod(0o755)  # As an earlier release left it.
        hab.resume(run)
    (archive,) = run.glob("tasks/*/environment/data.tar")
    assert archive.stat().st_size > 64 << 10 and archive.stat().st_nlink == 1
    assert is_private(run) and not list(tmp_path.rglob("topic.txt"))
    assert json.loads((run / "attempts.jsonl").read_text().splitlines()[-1])["status"] == "scored"
