import asyncio

import pytest

import hab
from hab_harbor.trial_results import verified_execution
from support import commands
from support.microsoft import ANSWER, microsoft_task
from support.suites import cases_of, choose, harbor_task, render

SUITE = hab.registry().suite("harbor")


def test_tasks_are_found_flat_or_nested_with_their_categories(tmp_path):
    flat = harbor_task(
        tmp_path / "ct_1", metadata='benchmark = "ct"\ntask_id = "x"\nsubmission_path = "/workspace/p.txt"'
    )
    harbor_task(flat / "tests" / "fixture")
    for name in ("xray/case_01", "pathology/case_01", "lone", ".git/old"):
        harbor_task(tmp_path / name)
    tasks = cases_of("harbor", choose(tmp_path))
    assert {name: task.metadata["category"] for name, task in tasks.items()} == {
        "harbor_ct_1": "ct",
        "harbor_lone": "uncategorised",
        "harbor_pathology_case_01": "pathology",
        "harbor_xray_case_01": "xray",
    }
    task = tasks["harbor_ct_1"]
    assert (task.path, task.answer_path, task.metadata["restricted"]) == (flat, "/workspace/p.txt", True)
    assert (tasks["harbor_lone"].answer_path, "task_id" in task.metadata) == ("/workspace/submission/answer.txt", False)
    assert cases_of("harbor", choose(flat)) == {task.id: task}


@pytest.mark.parametrize(
    ("options", "reward", "passed"),
    [({}, 1, True), ({}, 0.9, False), ({"pass_mark": 0.9}, 0.9, True), ({"pass_mark": "none"}, 1, None)],
)
def test_the_pass_mark(tmp_path, options, reward, passed):
    [task] = cases_of("harbor", choose(harbor_task(tmp_path), **options)).values()
    score = asyncio.run(
        SUITE.score(task, hab.Submission(answer=None, verified=hab.Score(reward, None, {"f1": 1})), None)
    )
    assert (score.reward, score.passed, score.metrics) == (reward, passed, {"f1": 1})
    with pytest.raises(hab.Fault, match="no reward"):
        asyncio.run(SUITE.score(task, hab.Submission(answer=b"42"), None))


def test_bad_input_is_refused(tmp_path):
    for selection, message in [
        (choose(), "Add --source FOLDER"),
        (choose(tmp_path), "no task.toml"),
        (choose(tmp_path, pass_mark="nan"), "finite number"),
    ]:
        with pytest.raises(hab.HabError, match=message):
            SUITE.tasks(selection)
    with pytest.raises(hab.HabError, match="both give the task harbor_task"):
        SUITE.tasks(choose(harbor_task(tmp_path / "a/task"), harbor_task(tmp_path / "b/task")))
    judged = render(next(iter(cases_of("encounters", choose()).values())), tmp_path)
    with pytest.raises(hab.HabError, match="--suite encounters"):
        SUITE.tasks(choose(judged.path))


@pytest.mark.slow
def test_a_task_that_needs_a_container_is_refused_on_bubblewrap(tmp_path):
    folder = harbor_task(tmp_path / "ct", dockerfile="RUN apt-get install -y dcm2niix")
    arguments = "--suite", "harbor", "--source", folder, "--harness", "nop", "--sandbox", "bubblewrap"
    refused = commands.hab("run", *arguments, "--out", tmp_path / "run", expect=2)
    assert "needs a container" in refused.stderr and "--sandbox docker" in refused.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_task_laid_out_like_microsofts_has_its_category_answer_and_cores(tmp_path):
    microsoft_task(tmp_path)
    [task] = cases_of("harbor", choose(tmp_path)).values()
    assert (task.id, task.metadata["category"]) == ("harbor_tasks_ct_abnormality_valid_1_a_1", "ct_abnormality")
    assert (task.answer_path, SUITE.cpus(task)) == (ANSWER, 2)


def test_a_submitted_folder_is_not_treated_as_a_missing_answer(tmp_path):
    (harbor_task(tmp_path) / "task.toml").write_text('artifacts = ["/workspace/submission"]')
    [task] = cases_of("harbor", choose(tmp_path)).values()
    assert task.answer_path is None


@pytest.mark.parametrize(
    ("rewards", "options", "reward"),
    [
        ({"score": 0.0, "tests_run": 12}, {}, None),
        ({"score": 1.0, "judge_errors": 0}, {}, None),
        ({"score": 0.0, "tests_run": 12}, {"reward_key": "score"}, 0),
        ({"score": 1.0, "reward": 0}, {"reward_key": "score"}, 1),
        ({"score": 1.0, "reward": 0}, {"reward_key": "scor"}, None),
        ({"tests_run": 12}, {"reward_key": "score"}, None),
        ({"reward": 0}, {"reward_key": "score"}, 0),
        ({"reward": 0, "tests_run": 12}, {}, 0),
        ({"accuracy": 0.5}, {}, 0.5),
    ],
)
def test_an_ambiguous_reward_is_refused_unless_reward_key_names_one(tmp_path, rewards, options, reward):
    [task] = cases_of("harbor", choose(harbor_task(tmp_path), **options)).values()
    execution = verified_execution(task, tmp_path, rewards, None)
    if reward is None:
        assert (execution.verified, "--suite-option reward_key=NAME" in execution.failure.message) == (None, True)
    else:
        assert execution == hab.Execution(verified=hab.Score(reward, None, rewards))
