"""Data-quality tasks in the real sandbox, and through the commands that read a run."""

import json

import pytest

import hab
import hab_env
from hab.testing import Call, Say, ScriptedModel
from support import commands
from support.suites import cases_of, choose

pytestmark = pytest.mark.slow

TASKS = {"suite": "ehr-quality", "source": "sample", "task": "*_unnamed"}
OPTIONS = {"count": 1, "family": "demographics", "difficulty": "easy", "seed": 987654321}
LOOK = "python3 -c \"import pandas; print(pandas.read_csv('data/patients.csv').to_string())\""
#: Everything that says where the agent is.
SURROUNDINGS = "env; hostname; cat /proc/self/mountinfo /proc/1/cmdline; ls -R /workspace /tmp /tests /solution /logs"


def test_the_reference_solver_passes_in_the_sandbox(tmp_path):
    hab.run(**TASKS, suite_options=OPTIONS | {"family": "combined"}, harness="quality-rules", out=tmp_path / "run")
    [line] = commands.ledger(tmp_path / "run")
    assert (line["passed"], line["metrics"]["n_found"], line["metadata"]["graded_reward"]) == (True, 16, 1)


def test_a_fail_is_explained_exported_and_viewed(tmp_path, monkeypatch):
    script = [Call("bash", {"command": each}) for each in (LOOK, "echo lab_9999999 > $HAB_ANSWER_PATH")]
    with ScriptedModel([*script, Say("Done.")]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        hab.run(**TASKS, suite_options=OPTIONS, harness="bash-loop", model="openai/gpt-5-mini", out=tmp_path / "run")
    [line] = commands.ledger(tmp_path / "run")
    assert (line["passed"], line["metadata"]["explained_step"]) == (False, 2)
    findings = json.loads(commands.hab("explain", tmp_path / "run", "--json").stdout)
    assert [(each["cause"], each["step"]) for each in findings[:3]] == [
        ("shown_and_passed_over", 2),
        ("partly_shown", 2),
        ("never_read", None),
    ]
    commands.hab("export", tmp_path / "run", "--format", "atif", "--out", tmp_path / "export")
    assert "ehr_quality_sample" in "".join(path.read_text() for path in (tmp_path / "export").rglob("*.json*"))
    commands.hab("view", tmp_path / "run", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size


def test_a_slip_is_injected_and_an_error_step_is_located(tmp_path, monkeypatch):
    case, _ = cases_of("ehr-quality", choose("sample", **OPTIONS)).values()
    right = case.solution.decode().split()
    listed = list(right)

    def agent(request):
        note = "\n".join(["cat > found.txt <<EOF", *listed, "EOF"])
        steps = ("cat data/patients.csv", note, "cp found.txt $HAB_ANSWER_PATH")
        return Call("bash", {"command": steps[request.turn]}) if request.turn < len(steps) else Say("Done.")

    def run(name):
        model = {"harness": "bash-loop", "model": "openai/gpt-5-mini"}
        return hab.run(**TASKS, **model, suite_options=OPTIONS, out=tmp_path / name)

    with ScriptedModel(agent) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        hab.inject(run("pass"), out=tmp_path / "slip", kind="dropped_line", yes=True)
        listed[:] = right[1:]
        fail = run("fail")
        listed[:] = right
        [found] = hab.locate(fail, yes=True)
    [line] = commands.ledger(tmp_path / "slip")
    assert (line["passed"], line["metadata"]["error_step"], found.decisive_step) == (False, 2, 2)


def test_an_episode_sees_no_seed_or_gold_and_earns_a_graded_reward(tmp_path):
    with hab_env.Environment(**TASKS, suite_options=OPTIONS | {"count": 2}, out=tmp_path / "run") as env:
        assert len(env.split("train")) == len(env.split("test")) == 1
        with env.episode(env.task_ids[0]) as episode:
            search = f"({SURROUNDINGS}) 2>&1 | grep -aE '987654321|gold|demographics|ehr.quality|patients'"
            assert episode.call("bash", {"command": search}).strip() == "patients.csv"
            episode.call("bash", {"command": "awk -F, '$4 < 18 {print $1}' data/patients.csv > $HAB_ANSWER_PATH"})
            assert episode.finish().reward == pytest.approx(1 / 6)
