"""Harbor's own command: `harbor run` with our agent, with our plugin, and with neither."""

import collections
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import hab
from hab.testing import Call, Fail, Say, ScriptedModel, Stall
from hab_harbor.jobs import live as job_live
from hab_harbor.jobs.record import import_job
from support import commands
from support.laminar import Laminar

pytestmark = pytest.mark.slow

HARBOR = Path(sys.executable).with_name("harbor")
CONFIGS = Path(__file__).parents[3] / "configs"
ANSWER = "/workspace/submission/eligible_trials.txt"
#: An agent of Harbor's that knows nothing of hab. Its model's name says how it behaves.
STOCK_AGENT = f"""
import json
from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import ApiRateLimitError, ContextWindowExceededError

class Stock(BaseAgent):
    name = staticmethod(lambda: "stock")
    version = lambda self: "7"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        if self.model_name == "silent":
            return
        await environment.exec("echo NCT90000000 > {ANSWER}")
        steps = [
            dict(step_id=1, source="user", message=instruction),
            dict(step_id=2, source="agent", message="My key is " + self.extra_env["STOCK_API_KEY"]),
        ]
        if self.model_name == "hiding":
            steps.append(dict(step_id=3, source="agent", message="", extra=dict(stop_reason="error")))
        atif = dict(schema_version="ATIF-v1.7", agent=dict(name="stock", version="7"), steps=steps)
        (self.logs_dir / "trajectory.json").write_text(json.dumps(atif))
        context.n_input_tokens, context.n_output_tokens = 30, 4
        if self.model_name == "hiding":
            return
        errors = dict(throttled=ApiRateLimitError, overflowing=ContextWindowExceededError, crashing=ZeroDivisionError)
        raise errors[self.model_name]("it happened")
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    out = tmp_path_factory.mktemp("built")
    commands.hab("build", "--source", "sample", "--limit", 1, "--out", out)
    (folder,) = (path.parent for path in out.glob("*/task.toml"))
    return folder


def folder_with_task(folder, task):
    shutil.copytree(task, folder / "tasks" / task.name)
    return folder


def solving(task):
    return Call("bash", {"command": f"echo '{(task / 'solution' / 'answer').read_text()}' > {ANSWER}"})


def start_harbor(cwd, *arguments, env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([HARBOR, *arguments], cwd=cwd, env=os.environ | env, text=True, **pipes)


def harbor(cwd, *arguments, env, expect=0):
    with start_harbor(cwd, *arguments, env=env) as process:
        output, _ = process.communicate()
    assert process.returncode == expect, output
    return output


def job_file(cwd, agents, **settings):
    job = yaml.safe_load((CONFIGS / "laminar-bash.yaml").read_text()) | {"job_name": "job", "agents": agents}
    (cwd / "job.yaml").write_text(yaml.safe_dump(job | settings))
    return "job.yaml"


def bash_loop(model, **settings):
    kwargs = {"harness": "bash-loop", "model_retries": 0, "api_key_var": "OPENAI_API_KEY"}
    return {"import_path": "hab_harbor:Agent", "model_name": f"openai/{model}", "kwargs": kwargs, **settings}


#: With no model's name to parse, Harbor starts seconds sooner.
ANY_MODEL = {"import_path": "hab_harbor:Agent", "kwargs": {"harness": "bash-loop"}}


def results(job_dir):
    return [json.loads(path.read_bytes()) for path in job_dir.glob("*/result.json")]


def test_the_shipped_file_records_and_delivers_with_no_other_flag(tmp_path, task):
    cwd = folder_with_task(tmp_path, task)
    with ScriptedModel([solving(task)]) as model, Laminar() as laminar:
        output = harbor(cwd, "run", "-c", CONFIGS / "pi.yaml", env=model.env | laminar.env)
        (attempt,) = commands.ledger(cwd / "runs" / "pi")
        assert (attempt["harness"], attempt["status"], attempt["passed"]) == ("pi", "scored", True)
        trace = laminar.traces()[attempt["trace_id"]]
        assert (trace.metadata["gt_event_identified"], trace.metadata["num_steps"]) == (False, 2)
        assert "1 attempt recorded in runs/pi" in output
        (result,) = results(cwd / "jobs" / "pi")
        assert (result["id"], result["verifier_result"]["rewards"]) == (attempt["trace_id"], {"reward": 1})
        assert result["agent_result"]["n_input_tokens"] == attempt["usage"]["input_tokens"] > 0

        (elsewhere := cwd / "elsewhere").mkdir()
        done = commands.hab("push", cwd / "jobs" / "pi", env=laminar.env, cwd=elsewhere)
        assert "0 traces sent to laminar, 1 there already" in done.stdout
        assert commands.ledger(cwd / "runs" / "pi") == [attempt]
        assert laminar.spans == trace.spans
        assert not list(elsewhere.iterdir())


def test_a_restricted_task_makes_the_job_folder_private_and_gets_no_default_model(tmp_path, task):
    cwd = folder_with_task(tmp_path, task)
    config = cwd / "tasks" / task.name / "task.toml"
    config.write_text(config.read_text().replace("[metadata]\n", "[metadata]\nrestricted = true\n"))
    with ScriptedModel([solving(task)]) as model:
        output = harbor(cwd, "run", "-c", job_file(cwd, [ANY_MODEL]), env=model.env, expect=2)
    assert "only to a model that you name" in output and model.requests == []
    assert [(cwd / name / "job").stat().st_mode & 0o077 for name in ("jobs", "runs")] == [0, 0]


@pytest.fixture(scope="module")
def mixed_job(tmp_path_factory, task):
    """One job, with the plugin and one retry, in which each agent hits a different problem."""
    cwd = folder_with_task(tmp_path_factory.mktemp("mixed_job"), task)
    (cwd / "stock_agent.py").write_text(STOCK_AGENT)
    calls = collections.Counter()

    def script(request):
        name = request.body["model"]
        calls[name] += 1
        if name == "sleeping":
            return Call("bash", {"command": "sleep 600"})
        if name == "waiting" and calls[name] == 1:
            return Fail(429, retry_after=11)
        if request.turn == 0:
            return Call("bash", {"command": f"env; {solving(task).arguments['command']}"})
        if name == "refused":
            return Fail(400)
        return Fail(500) if name == "down" or (name, calls[name]) == ("flaky", 2) else Say("Done.")

    waiting = bash_loop("waiting", override_timeout_sec=10)
    waiting["kwargs"]["model_retries"] = 1
    agents = [waiting, bash_loop("flaky"), bash_loop("down"), bash_loop("sleeping", override_timeout_sec=1), {}]
    agents.append(bash_loop("refused"))
    agents[1]["env"] = {"OPENAI_API_KEY": "${OPENAI_API_KEY}"}
    agents += [
        {"import_path": "stock_agent:Stock", "model_name": name, "env": {"STOCK_API_KEY": "a-key-in-the-job-file"}}
        for name in ("throttled", "overflowing", "crashing", "silent", "hiding")
    ]
    with ScriptedModel(script) as model, Laminar() as laminar:
        file = job_file(cwd, agents, retry={"max_retries": 1, "min_wait_sec": 0})
        harbor(cwd, "run", "-c", file, "--plugin", "hab", env=model.env | laminar.env | {"PYTHONPATH": str(cwd)})
    run = hab.Run(cwd / "runs" / "job")
    return SimpleNamespace(cwd=cwd, run=run, attempts=list(run.attempts()), model=model, laminar=laminar)


@pytest.mark.parametrize(
    ("model", "ends"),
    [
        ("openai/flaky", [("provider", None), ("completed", True)]),
        ("openai/down", [("provider", None)] * 2),
        ("openai/refused", [("bad_request", None)]),
        ("openai/sleeping", [("time_limit", False)]),
        ("openai/waiting", [("completed", True)]),
        (None, [("completed", True)]),
        ("throttled", [("rate_limit", None)] * 2),
        ("crashing", [("exception", False)] * 2),  # The job file has Harbor retry it, and both tries count.
        ("overflowing", [("context_overflow", False)]),
        ("silent", [("harness", None)]),
        ("hiding", [("provider", None)]),
    ],
)
def test_every_try_is_recorded_and_only_the_agents_own_ending_is_scored(mixed_job, model, ends):
    tries = [attempt for attempt in mixed_job.attempts if attempt.model == model]
    assert [(each.error.kind if each.error else each.stop_reason, each.passed) for each in tries] == ends
    assert {each.repeat for each in tries} == ({0, 1} if model == "crashing" else {0})
    for attempt in tries:
        assert ("gt_event_identified" in mixed_job.laminar.traces()[attempt.trace_id].metadata) == (not attempt.error)


def test_a_try_that_harbor_deleted_keeps_its_steps_and_cost(mixed_job):
    for model, tokens in (("openai/flaky", 1000), ("throttled", 30)):
        first = next(attempt for attempt in mixed_job.attempts if attempt.model == model)
        assert first.trace_id not in {result["id"] for result in results(mixed_job.cwd / "jobs" / "job")}
        assert (len(mixed_job.run.trajectory(first).turns), first.usage.input_tokens) == (1, tokens)


def test_harbor_gives_no_reward_for_an_error_of_our_agent(mixed_job):
    (down,) = (
        r for r in results(mixed_job.cwd / "jobs" / "job") if r["config"]["agent"]["model_name"] == "openai/down"
    )
    assert down["verifier_result"] is None
    assert down["exception_info"]["exception_message"].startswith("provider: ")


def test_each_attempt_is_delivered_once_with_the_same_keys_and_no_secret(mixed_job):
    traces = mixed_job.laminar.traces()
    assert set(traces) == {attempt.trace_id for attempt in mixed_job.attempts}
    assert len({span.span_id for span in mixed_job.laminar.spans}) == len(mixed_job.laminar.spans)
    by_model = {trace.metadata.get("model"): trace.metadata for trace in traces.values()}
    assert by_model["overflowing"].keys() == by_model["sleeping"].keys()
    assert (by_model["overflowing"]["harness_version"], by_model["overflowing"]["isolation"]) == ("7", "harbor")
    stored = b"".join(path.read_bytes() for path in mixed_job.run.path.rglob("*") if path.is_file())
    assert b"a-key-in-the-job-file" not in stored
    assert not any(mixed_job.model.key in text for request in mixed_job.model.requests for text in request.results)


@pytest.fixture(scope="module")
def plain_harbor_job(tmp_path_factory, task):
    cwd = folder_with_task(tmp_path_factory.mktemp("alone"), task)
    flags = ("--path", "tasks", "--agent", "oracle", "--env", "hab_harbor:Bubblewrap", "-k", "2", "--job-name", "job")
    harbor(cwd, "run", *flags, env={})
    return cwd


@pytest.fixture
def job(plain_harbor_job, tmp_path, monkeypatch):
    """A copy of a finished job that hab had no part in."""
    monkeypatch.chdir(shutil.copytree(plain_harbor_job, tmp_path / "copy"))
    return Path("jobs", "job")


def test_a_job_run_without_hab_can_be_pushed_afterwards_and_only_once(job):
    assert [result["verifier_result"]["rewards"] for result in results(job)] == [{"reward": 1}] * 2
    assert not Path("runs").exists()
    with Laminar() as laminar:
        assert "2 traces sent" in commands.hab("push", job, env=laminar.env).stdout
    assert import_job(job).path == Path("runs", "job")
    attempts = commands.ledger("runs/job")
    assert [(each["harness"], each["repeat"], each["passed"]) for each in attempts] == [
        ("oracle", n, True) for n in (0, 1)
    ]
    assert set(laminar.traces()) == {result["id"] for result in results(job)}


def test_trials_with_different_model_addresses_are_different_variants(job):
    for number, path in enumerate(job.glob("*/result.json")):
        result = json.loads(path.read_text())
        result["config"]["agent"]["kwargs"] = {"api_base": f"http://127.0.0.1:{8000 + number}/v1"}
        path.write_text(json.dumps(result))
    assert len({row["variant"] for row in import_job(job).table("attempts")}) == 2


def test_an_answer_that_is_gone_or_a_link_is_an_error_and_not_a_fail(job, tmp_path):
    gone, linked = job.glob(f"*/artifacts{ANSWER}")
    (tmp_path / "outside").write_bytes(gone.read_bytes())
    gone.unlink()
    linked.unlink()
    linked.symlink_to(tmp_path / "outside")
    assert [(each.error.kind, each.answer) for each in import_job(job).attempts()] == [("verifier", None)] * 2


def test_a_task_that_has_changed_is_refused_until_it_is_restored(job):
    (gold,) = Path("tasks").glob("*/tests/gold.txt")
    original = gold.read_bytes()
    gold.write_text("NCT90000000\n")
    with pytest.raises(hab.HabError, match=r"2 trials could not be recorded.*has changed"):
        import_job(job)
    gold.write_bytes(original)
    assert [attempt.passed for attempt in import_job(job).attempts()] == [True, True]


def test_a_finished_trial_with_several_unnamed_rewards_is_not_scored(job):
    for path in job.glob("*/result.json"):
        rewards = {"verifier_result": {"rewards": {"score": 0, "tests_run": 12}}}
        path.write_text(json.dumps(json.loads(path.read_bytes()) | rewards))
    attempts = list(import_job(job).attempts())
    assert [(each.passed, "reward_key" in each.error.message) for each in attempts] == [(None, True)] * 2


def test_a_damaged_pointer_to_the_run_is_reported(job):
    import_job(job)
    (job / "hab-run.json").write_text('{"format": 1, "ru')
    with pytest.raises(hab.HabError, match=r"hab-run\.json is damaged"):
        import_job(job)


def test_pushing_a_job_does_not_make_its_settings_trusted(job):
    for path in job.glob("*/result.json"):
        path.write_text(path.read_text().replace("hab_harbor:Bubblewrap", "planted:Sandbox"))
    run = import_job(job)
    assert import_job(job) == run
    with pytest.raises(hab.HabError, match="use the sandbox planted:Sandbox"):
        hab.resume(run.path)

    plan = run.path / "run.json"
    plan.write_text(json.dumps(json.loads(plan.read_bytes()) | {"judge_options": {"api_key_var": "HOME"}}))
    with pytest.raises(hab.HabError, match=r"api_key_var=HOME.*`hab push` of that run"):
        import_job(job)


@pytest.mark.parametrize("module", ["bubblewrap", "sandbox.bubblewrap"])
def test_a_job_that_names_the_sandbox_by_its_module_is_imported(job, module):
    for path in job.glob("*/result.json"):
        path.write_text(path.read_text().replace("hab_harbor:Bubblewrap", f"hab_harbor.{module}:Bubblewrap"))
    attempts = import_job(job).attempts()
    assert [(attempt.passed, attempt.metadata["sandbox"]) for attempt in attempts] == [(True, "bubblewrap")] * 2


def test_a_run_that_names_the_sandbox_by_a_removed_module_is_resumed(tmp_path):
    run = hab.run(harness="oracle", source="sample", limit=1, sandbox="bubblewrap", out=tmp_path / "run")
    plan = run.path / "run.json"
    stored = plan.read_text().replace('"bubblewrap"', '"hab_harbor.bubblewrap:Bubblewrap"')
    assert "hab_harbor.bubblewrap" in stored
    plan.write_text(stored)

    assert [attempt.passed for attempt in hab.resume(run.path, attempts=2, trust=True).attempts()] == [True, True]


def test_another_run_with_the_jobs_name_is_left_alone(job):
    Path("runs", "job").mkdir(parents=True)
    run = import_job(job)
    assert run.path.name.startswith("job-")
    assert import_job(job) == run
    assert not list(Path("runs", "job").iterdir())
    assert import_job(Path("tasks")) is None


def test_two_agents_cannot_give_one_variable_two_values(monkeypatch):
    monkeypatch.setattr(job_live, "_variables", {})
    monkeypatch.setenv("OPENAI_API_KEY", "the-hosts")
    job_live.set_variables({"OPENAI_API_KEY": "the-first-agents"})
    with pytest.raises(hab.HabError, match="different values of OPENAI_API_KEY"):
        job_live.set_variables({"OPENAI_API_KEY": "the-second-agents"})
    assert os.environ["OPENAI_API_KEY"] == "the-first-agents"


def test_agents_that_differ_only_in_their_kwargs_are_variants(tmp_path, task):
    cwd = folder_with_task(tmp_path, task)
    kwargs = [{"max_steps": 5}, {"max_steps": 6}, {"max_steps": 7, "variant": "patient"}]
    agents = [ANY_MODEL | {"kwargs": ANY_MODEL["kwargs"] | each} for each in kwargs]
    with ScriptedModel([solving(task)]) as model:
        harbor(cwd, "run", "-c", job_file(cwd, agents), env=model.env)
    attempts = list(hab.Run(cwd / "runs" / "job").attempts())
    assert [(each.passed, each.repeat) for each in attempts] == [(True, 0)] * 3
    assert len(variants := {each.variant for each in attempts}) == 3
    assert "patient" in variants


def test_a_refused_key_ends_the_job_early_with_one_message(tmp_path, task):
    cwd = folder_with_task(tmp_path, task)
    file = job_file(cwd, [ANY_MODEL], n_attempts=20, n_concurrent_trials=2)
    with ScriptedModel() as model, Laminar() as laminar:
        env = model.env | laminar.env
        output = harbor(cwd, "run", "-c", file, env=env | {"HAB_LMNR_PROJECT_API_KEY": "a-wrong-key"}, expect=1)
        assert "HAB_LMNR_PROJECT_API_KEY" in output
        assert not (cwd / "jobs").exists()
        output = harbor(cwd, "run", "-c", file, env=env | {"ANTHROPIC_API_KEY": "a-wrong-key"}, expect=1)
    assert output.count("The job stopped early") == 1
    assert "Traceback" not in output
    attempts = commands.ledger(cwd / "runs" / "job")
    assert 1 <= len(attempts) <= 4
    assert {each["error"]["kind"] for each in attempts} <= {"auth", "interrupted"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_was_stopped_is_resumed_into_the_same_run(tmp_path, task, number):
    cwd, stalled = folder_with_task(tmp_path, task), threading.Event()

    def script(request):
        if request.turn and not stalled.is_set():
            stalled.set()
            return Stall()
        return Say("Done.") if request.turn else solving(task)

    with ScriptedModel(script) as model, Laminar() as laminar:
        env = model.env | laminar.env
        with start_harbor(cwd, "run", "-c", job_file(cwd, [ANY_MODEL]), env=env) as process:
            assert stalled.wait(200)
            process.send_signal(number)
            process.communicate()
        harbor(cwd, "job", "resume", "-p", "jobs/job", env=env)
    attempts = commands.ledger(cwd / "runs" / "job")
    assert [(each["status"], each["repeat"], each["metadata"]["num_steps"]) for each in attempts] == [
        ("cancelled", 0, 1),
        ("scored", 0, 2),
    ]
    assert [trace.root.trace_id for trace in laminar.traces().values()] == [each["trace_id"] for each in attempts]


def test_sigterm_ends_the_job_even_if_it_lands_in_code_that_swallows_exceptions(tmp_path, task):
    cwd = folder_with_task(tmp_path, task)
    (cwd / "deaf_agent.py").write_text(f"""{STOCK_AGENT}
import asyncio, contextlib, signal

class Deaf(Stock):
    async def run(self, instruction, environment, context):
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(20)
""")
    job = job_file(cwd, [{"import_path": "deaf_agent:Deaf"}])

    output = harbor(cwd, "run", "-c", job, "--plugin", "hab", env={"PYTHONPATH": str(cwd)}, expect=130)

    assert "Traceback" not in output
    assert [each["status"] for each in commands.ledger(cwd / "runs" / "job")] == ["cancelled"]
