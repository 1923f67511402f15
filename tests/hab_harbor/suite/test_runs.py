"""Whole runs of tasks in place. Docker is a stand-in that passes its checks and builds nothing."""

import os

import pytest

import hab
from support import commands
from support.microsoft import microsoft_task
from support.sandboxes import foreign, programs
from support.suites import harbor_task

pytestmark = pytest.mark.slow

DOCKER = 'case "$*" in *build*) echo "nothing is built here" >&2; exit 1;; esac'
#: Its kernel cannot run Harbor's network filter.
NO_FILTER = '[ "$1" != container ]'


def run(source, *flags, docker=DOCKER, expect=2):
    path = f"{programs(source / 'bin', docker=docker, podman='exit 1')}:{os.environ['PATH']}"
    arguments = ["--suite=harbor", f"--source={source / 'tasks'}", "--harness=nop", f"--out={source / 'run'}", *flags]
    done = commands.hab("run", *arguments, env={"PATH": path}, expect=expect)
    return done.stdout + done.stderr


def test_the_default_sandbox_is_one_that_suits_every_task(tmp_path):
    harbor_task(tmp_path / "tasks" / "a_simple_one")
    microsoft_task(tmp_path)

    assert "docker" in run(tmp_path, "--dry-run", expect=0)
    run(tmp_path, "--retries=0", expect=None)

    assert [line["metadata"]["sandbox"] for line in commands.ledger(tmp_path / "run")] == ["docker"] * 2


@pytest.mark.parametrize(
    ("flags", "docker", "has_env", "complaint"),
    [
        (["--sandbox=bubblewrap"], DOCKER, True, "needs a container: it has a docker-compose.yaml"),
        ([], NO_FILTER, True, "docker cannot run the task"),
        ([], DOCKER, False, ".env, which does not exist"),
    ],
)
def test_a_dry_run_refuses_what_the_run_would(tmp_path, flags, docker, has_env, complaint):
    microsoft_task(tmp_path)
    if not has_env:
        (tmp_path / ".env").unlink()

    assert complaint in run(tmp_path, "--dry-run", *flags, docker=docker)


def test_a_variable_that_the_verifier_lacks_is_refused_before_any_agent_runs(tmp_path):
    foreign(tmp_path, config='[verifier.env]\nKEY = "${A_JUDGES_KEY_THAT_IS_NOT_SET}"')

    with pytest.raises(hab.HabError, match=r"needs a variable.*A_JUDGES_KEY"):
        hab.run(suite="harbor", source=str(tmp_path / "tasks"), harness="nop", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_unnamed_reward_stops_the_run_after_one_attempt(tmp_path):
    foreign(tmp_path, test="""echo '{"score": 0.0, "tests_run": 12}' > /logs/verifier/reward.json""")

    assert "--suite-option reward_key=NAME" in run(tmp_path, "--attempts=3", "--concurrency=1", expect=1)

    [line] = commands.ledger(tmp_path / "run")
    assert (line["status"], line["passed"], line["reward"]) == ("error", None, None)


def test_a_named_reward_is_the_verdict_and_a_changed_data_file_ends_the_run(tmp_path):
    reward = """echo '{"score": 0.0, "tests_run": 12}' > /logs/verifier/reward.json"""
    task = foreign(tmp_path, test=reward, files={"tests/gold.csv": "1"})

    run(tmp_path, "--suite-option=reward_key=score", expect=0)

    [line] = commands.ledger(tmp_path / "run")
    assert (line["passed"], line["reward"], line["metrics"]["tests_run"]) == (False, 0, 12)
    (task.path / "tests" / "gold.csv").write_text("2")
    assert "has changed" in commands.hab("resume", tmp_path / "run", "--attempts=2", expect=2).stderr
