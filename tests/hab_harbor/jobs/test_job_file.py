"""Harbor job files as `hab run -c` reads them."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hab
from hab.testing import Call, ScriptedModel
from hab_engine.plan import Agent
from hab_harbor.jobs.job_file import read_job_file
from support import commands
from support.laminar import Laminar
from support.records import RunBuilder

CONFIGS = Path(__file__).parents[3] / "configs"
#: In the shape of the job files of lmnr-ai's fork.
FORK = """
job_name: slice
jobs_dir: jobs
n_attempts: 1
n_concurrent_trials: 3
retry:
  max_retries: 2
environment:
  type: daytona
datasets:
  - path: tasks
agents:
  - import_path: scripts.harbor_agents.laminar_bash_agent:LaminarBashAgent
    model_name: deployment-1
    kwargs:
      base_url: {url}/azure/v1
      api_key_var: AZURE_API_KEY
      lmnr_key_var: TEAM_PROJECT
      lmnr_base_url: {laminar}
      max_steps: 1
    env:
      AZURE_API_KEY: ${{MY_AZURE}}
      TEAM_PROJECT: ${{TEAM_PROJECT}}
  - import_path: scripts.harbor_agents.pi_agent:LaminarPiAgent
    model_name: foundry/deployment-2
    override_setup_timeout_sec: 900
    kwargs:
      pi_extension: npm:@lmnr-ai/pi-extension
      pi_models:
        providers:
          foundry:
            baseUrl: {url}/v1
            api: openai-responses
            apiKey: AZURE_API_KEY
            authHeader: true
            models:
              - id: deployment-2
                reasoning: true
    env:
      AZURE_API_KEY: ${{MY_AZURE}}
      HAB_LMNR_PROJECT_API_KEY: ${{NOT_SET}}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        path = Path("job.yaml")
        text = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_job_file(path)

    return read


@pytest.mark.slow
def test_the_forks_file_runs_both_agents_on_its_endpoint_and_its_project(tmp_path):
    with ScriptedModel([Call("bash", {"command": "env"})]) as model, Laminar() as laminar, Laminar() as other:
        (tmp_path / "job.yaml").write_text(FORK.format(url=model.url, laminar=laminar.url))
        flags = ("--sandbox", "bubblewrap", "--source", "sample", "--limit", 1, "--out", "run")
        env = {"MY_AZURE": model.key, "TEAM_PROJECT": laminar.key, **other.env}
        done = commands.hab("run", "-c", "job.yaml", *flags, env=env, cwd=tmp_path)
    attempts = commands.ledger(tmp_path / "run")
    assert {(each["harness"], each["model"], each["stop_reason"]) for each in attempts} == {
        ("bash-loop", "openai/deployment-1", "max_steps"),
        ("pi", "foundry/deployment-2", "completed"),
    }
    (from_the_loop,) = (request for request in model.requests if request.api == "chat")
    assert from_the_loop.headers["api-key"] == model.key
    assert set(laminar.traces()) == {each["trace_id"] for each in attempts}
    assert not other.spans
    assert "agents[1].override_setup_timeout_sec is not used" in done.stderr
    assert "pi_extension is not used" in done.stderr
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert model.key.encode() not in stored
    assert laminar.key.encode() not in stored


@pytest.mark.parametrize(("name", "harness"), [("pi", "pi"), ("laminar-bash", "bash-loop")])
def test_the_shipped_files_load_without_warnings_or_built_tasks(read, capsys, name, harness):
    job = read((CONFIGS / f"{name}.yaml").read_text())
    (agent,) = job["agents"]
    assert Agent(**agent).new_harness().name == harness
    assert (agent["model"], job["sandbox"], job["concurrency"], job["retries"]) == (None, "bubblewrap", 4, 2)
    assert not job.keys() & {"tasks", "globs"}
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
        lambda text: "---\n" + text.replace("n_attempts: 1", 'n_attempts: "1"') + "\nverifier:\n",
    ],
)
def test_a_bom_crlf_json_or_an_empty_key_gives_the_same_settings(read, change):
    text = (CONFIGS / "laminar-bash.yaml").read_text()
    assert read(change(text)) == read(text)


def test_stock_agents_and_their_connection_become_harnesses_and_options(read):
    codex = {"name": "codex", "model_name": "openai/x", "model_api_format": "openai_responses", "kwargs": {"a": 1}}
    environment = {"type": "docker", "override_cpus": 4, "kwargs": {"keep_containers": True}}
    job = read({"agents": [codex, {"name": "oracle"}, {"import_path": "mine:Agent"}], "environment": environment})
    assert [tuple(agent.values()) for agent in job["agents"]] == [
        ("harbor:codex", "openai/x", {"a": 1, "api": "responses"}),
        ("oracle", None, {}),
        ("harbor:mine:Agent", None, {}),
    ]
    assert (job["sandbox"], job["sandbox_options"]) == ("docker", {"override_cpus": 4, "keep_containers": True})


@pytest.mark.parametrize("module", ["hab_harbor", "hab_harbor.job_agent", "hab_harbor.jobs.agent"])
def test_our_agent_is_recognised_by_any_module_that_has_defined_it(read, module):
    (agent,) = read({"agents": [{"import_path": f"{module}:Agent", "kwargs": {"harness": "pi"}}]})["agents"]
    assert (agent["harness"], agent["options"]) == ("pi", {})


def test_a_key_variable_that_is_not_set_does_not_fall_back_to_another_project(read, monkeypatch, capsys):
    monkeypatch.setenv("HAB_LMNR_PROJECT_API_KEY", "another-projects-key")
    assert read({"agents": [{"kwargs": {"lmnr_key_var": "UNSET"}}]})["env"] == {"HAB_LMNR_PROJECT_API_KEY": ""}
    assert "UNSET, which is not set" in capsys.readouterr().err


def test_each_unused_setting_is_reported(read, capsys):
    agent = {"name": "codex", "n_concurrent": 1, "env": {"PATH": "/elsewhere"}}
    job = read({"n_attempt": 3, "quiet": False, "retry": {"min_wait_sec": 9}, "agents": [agent], "jobs_dir": "out"})
    assert job["env"] == {}
    assert sorted(line.removeprefix("job.yaml: ") for line in capsys.readouterr().err.splitlines()) == [
        "agents[0].n_concurrent is not used by `hab run`.",
        "agents[0]: env.PATH is not used: an agent's variables stay out of the sandbox.",
        "jobs_dir is not used by `hab run`.",
        "n_attempt is not a Harbor setting. Did you mean n_attempts?",
        "retry.min_wait_sec is not used by `hab run`.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"extra_instructions": ["Be brief."], "agents": []}, "extra_instructions is not supported"),
        ({"verifier": {"disable": True}}, r"verifier\.disable is not supported"),
        ({"datasets": [{"name": "terminal-bench"}]}, r"datasets\[0\]\.name is not supported"),
        ({"datasets": [{"path": "absent"}]}, "absent holds no task"),
        ({"datasets": [{"path": "tasks", "task_names": ["x*"]}]}, "leave no task"),
        ({"n_attempts": "many"}, "n_attempts is wrong"),
        ({"agents": [{"import_path": "hab_harbor:Agent"}]}, "needs a harness"),
        ({"agents": [{"env": {"A_KEY": "1"}}, {"env": {"A_KEY": "2"}}]}, "different values of A_KEY"),
        ({"agents": [{"override_timeout_sec": 5}, {"name": "nop"}]}, "one time limit"),
        ("agents:\n\t- name: nop\n", "line 2 is not valid YAML"),
        ("agents: &a [*a]", "over 100,000 values"),
        pytest.param("#" * (2 << 20), "over the limit", id="huge"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(read, content, message):
    with pytest.raises(hab.HabError, match=message):
        read(content)


def test_timeouts_become_the_time_limit(read):
    assert read({"timeout_multiplier": 0.5})["time_limit"] == 1800
    agents = [{"override_timeout_sec": 900, "max_timeout_sec": 600}]
    assert read({"agents": agents, "agent_timeout_multiplier": 2, "timeout_multiplier": 9})["time_limit"] == 1200


def test_a_dataset_gives_its_filtered_tasks(read, tmp_path):
    run = RunBuilder(tmp_path / "run")
    for name in ("a_1", "a_2", "a_3", "a_4", "b_1"):
        run.task(name)
    dataset = {"path": "run/tasks", "task_names": ["a_*"], "exclude_task_names": ["*_2"], "n_tasks": 2}
    job = read({"datasets": [dataset], "tasks": [{"path": "run/tasks/b_1"}]})
    assert [folder.name for folder in job["tasks"]] == ["b_1", "a_1", "a_3"]


def test_published_tasks_that_are_absent_or_the_forks_are_built_by_name(read, tmp_path):
    job = {"datasets": [{"path": "tasks", "task_names": ["clinical_trial_matching_2022_*"]}]}
    first, *others = read(job)["globs"]
    assert len(others) > 30
    (folder := tmp_path / "tasks" / first).mkdir(parents=True)
    (folder / "task.toml").write_text("[metadata]\n")
    (folder / "instruction.md").touch()
    assert read(job)["globs"] == [first]


_KEYS = "agents datasets tasks environment retry verifier kwargs env name path n_attempts orchestrator registry type"
_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, -1.5, "", "x", "tasks"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(document=_VALUES)
def test_any_document_is_read_ignored_or_refused(read, document):
    try:
        job = read(json.dumps(document))
    except hab.HabError as error:
        assert "job.yaml" in error.cause
    else:
        assert job is None or isinstance(document, dict)
