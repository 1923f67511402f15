"""Someone else's run is data, and the user's own needs no flag. A user is whoever has the same state folder."""

import json
import shutil

import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from hab_engine import rescoring
from hab_engine.run_folder import read_plan
from support import clouds, commands
from support.reading import command
from support.slipping import branch, locate, replay

pytestmark = pytest.mark.slow

__all__ = ["command"]
MODEL = "openai/gpt-5-mini"


def script(request):
    return Say("Done.") if request.turn else Call("bash", {"command": "echo NCT0 >$HAB_ANSWER_PATH"})


@pytest.fixture(scope="module")
def theirs():
    with ScriptedModel(script) as model:
        yield model


@pytest.fixture(scope="module")
def made(tmp_path_factory, theirs):
    """A run of another user's, who reached the model at an address of their own."""
    folder = tmp_path_factory.mktemp("theirs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        patch.setenv("OPENAI_API_KEY", theirs.key)
        options = {"base_url": theirs.env["OPENAI_BASE_URL"], "max_steps": "9", "system_prompt": "Be brief."}
        given = {"source": "sample", "limit": 1, "share_restricted": True}
        return hab.run(harness="bash-loop", model=MODEL, options=options, out=folder / "run", **given).path


@pytest.fixture
def mine(monkeypatch, theirs):
    with ScriptedModel(script) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        theirs.requests.clear()
        yield model


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made, tmp_path / "run")


def edit(run, agent=(), **changes):
    plan = json.loads((run / "run.json").read_text()) | changes
    plan["agents"][0] |= {"options": {}, **dict(agent)}
    (run / "run.json").write_text(json.dumps(plan))


def task_of(run):
    return next((run / "tasks").iterdir())


def test_no_command_sends_my_key_to_their_address(run, mine, theirs, command, tmp_path):
    new = ("--out", tmp_path / "new")
    lines = [
        ("resume", run, "--attempts", 2),
        ("resume", run, "--dry-run"),
        ("branch", run, task_of(run).name, "--step", 1, *new),
        ("locate", run, "--yes"),
    ]
    for line in lines:
        said = command(*line, expect=2, columns=300).err
        assert f"base_url={theirs.env['OPENAI_BASE_URL']}" in said and "--trust" in said
    with pytest.raises(hab.HabError, match="base_url"):
        hab.resume(run, attempts=2)
    assert (theirs.requests, mine.requests, (tmp_path / "new").exists()) == ([], [], False)


def test_their_address_is_dropped_where_it_is_not_needed_and_never_comes_back(run, mine, theirs, tmp_path):
    (result,) = replay(hab.Run(run), tmp_path / "replayed").values()
    assert result.result == "reproduced"
    (attempt,) = hab.Run(run).attempts()
    branch(hab.Run(run), attempt, 2, tmp_path / "branched", options={"base_url": mine.env["OPENAI_BASE_URL"]})
    rescoring.rescore(hab.Run(run), tmp_path / "rescored", rescoring.Changes())

    assert (len(mine.requests), theirs.requests) == (1, [])
    for name in ("replayed", "branched"):
        assert read_plan(tmp_path / name).is_own
        assert theirs.env["OPENAI_BASE_URL"] not in (tmp_path / name / "run.json").read_text()


def test_my_own_run_goes_on_after_a_move_and_another_is_trusted_once(run, made, theirs, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", theirs.key)
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(made.parent / "state"))
        assert len(list(hab.resume(run, attempts=2).attempts())) == 2
        assert read_plan(run).share_restricted
        assert (made.parent / "state/hab/signing-key").stat().st_mode & 0o077 == 0

    hab.resume(run, trust=True)
    assert len(list(hab.resume(run, attempts=3).attempts())) == 3
    assert not read_plan(run).share_restricted

    # As when it comes back from a colleague.
    edit(run, {"options": {"api_key_var": "HOME"}})
    with pytest.raises(hab.HabError, match="api_key_var=HOME"):
        hab.resume(run)


def test_a_run_with_plain_settings_just_works_with_my_address(run, mine):
    options = {"max_steps": "9", "system_prompt": "Be brief.", "temperature": "1"}
    edit(run, {"options": options}, sandbox={"name": "bubblewrap", "options": {"override_cpus": "1"}}, is_own=True)

    assert [each.status for each in hab.resume(run, attempts=2).attempts()] == ["scored"] * 2
    assert len(mine.requests) == 2 and not read_plan(run).share_restricted


def test_a_provider_of_my_own_is_reached_by_my_own_variables(run, mine, monkeypatch):
    monkeypatch.setenv("LOCAL_BASE_URL", mine.env["OPENAI_BASE_URL"])
    monkeypatch.setenv("LOCAL_API_KEY", mine.key)
    edit(run, {"model": "local/ckpt"})

    assert list(hab.resume(run, attempts=2).attempts())[-1].status == "scored"
    assert {each.body["model"] for each in mine.requests} == {"ckpt"}


@pytest.mark.parametrize("cloud", clouds.MODELS)
def test_my_cloud_credentials_do_not_go_to_their_address(run, cloud, monkeypatch, tmp_path):
    with clouds.serving(cloud, monkeypatch, tmp_path) as server:
        edit(run, {"model": server.model, "options": {"base_url": server.url}})
        with pytest.raises(hab.HabError, match=r"(?s)base_url.*--trust"):
            hab.resume(run, attempts=2)
    assert (server.received, server.tokens.issued) == ([], {})


def kept(path, source=None):
    return {"path": path, "sha256": "0", "source": source}


UNBUILT = {"tasks": {"a": None}}


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"agent": {"options": {"headers": '{"x": "${HOME}"}'}}}, "headers="),
        ({"agent": {"options": {"extra_body": {"api_base": "x"}}}}, "extra_body="),
        ({"agent": {"options": {"system_prompt": "~/notes.txt"}}}, "system_prompt=~/notes.txt"),
        ({"agent": {"harness": "harbor:planted:Agent"}}, "load the harness harbor:planted:Agent"),
        ({"agent": {"harness": "pi", "options": {"pi_models": {"providers": {}}}}}, "pi_models="),
        ({"agent": {"harness": "pi", "options": {"pi_extension": "npm:left-pad"}}}, "pi_extension="),
        ({"agent": {"harness": "pi", "files": {"pi_models": kept("options/0/models.json")}}}, "models.json"),
        ({"agent": {"files": {"system_prompt": kept("/notes.txt")}}}, "the file /notes.txt"),
        ({"agent": {"files": {"system_prompt": kept("options/../../notes.txt")}}}, "notes.txt"),
        ({"judge_options": {"base_url": "http://127.0.0.1:1"}}, "the judge the option base_url"),
        ({"agent": {"model": f"bedrock/{clouds.PROFILE_ARN}"}}, "call bedrock/arn.* with your AWS credentials"),
        ({"judge": f"bedrock/{clouds.PROFILE_ARN}"}, "call the judge bedrock/arn"),
        ({"sandbox": {"name": "planted:Sandbox"}}, "the sandbox planted:Sandbox"),
        ({"sandbox": {"name": "docker", "options": {"mounts": [{"source": "/home"}]}}}, "mounts="),
        ({"sandbox": {"name": "bubblewrap", "options": {"env": {"A": "${HOME}"}}}}, "env="),
        ({**UNBUILT, "task_dirs": {"a": "/tasks/a"}}, "read tasks from /tasks/a"),
        ({**UNBUILT, "choice": {"selection": {"sources": ["/notes"]}}}, "read tasks from /notes"),
        ({**UNBUILT, "choice": {"selection": {"index": "/index.jsonl"}}}, "read the index"),
        ({"is_own": True, "signature": None, "judge_options": {"api_key_var": "\x1b[2J"}}, r"\\x1b"),
        (
            {"tasks": {"a": "0", "b": None}, "shard": [1, 2], "task_dirs": {"b": "/tasks/b"}},
            "read tasks from /tasks/b",
        ),
    ],
)
def test_a_setting_that_reaches_this_machine_is_shown_and_not_used(run, tmp_path, monkeypatch, changes, shown):
    (tmp_path / "planted.py").write_text("open(__file__ + '.imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    edit(run, **changes)
    before = (run / "run.json").read_bytes()

    with pytest.raises(hab.HabError, match=f"(?s)asks to:.*{shown}.*--trust"):
        hab.resume(run)
    assert (run / "run.json").read_bytes() == before and not (tmp_path / "planted.py.imported").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "shown"),
    [
        ("task.toml", "[verifier]", '[environment.env]\nA = "${HOME}"\n[verifier]', "environment.env.A="),
        ("task.toml", '"no-network"', '"public"', "network_mode=public"),
        ("task.toml", 'network_mode = "no-network"', "", "network_mode=null"),
        ("task.toml", "/workspace/submission/", "/../../", "take an answer from"),
        ("task.toml", "packages = []", 'packages = ["six"]', "install the packages six"),
        ("task.toml", "[metadata.hab]", "[metadata.other]", "did not build"),
        ("environment/Dockerfile", "WORKDIR", "RUN make\nWORKDIR", "RUN make"),
        ("environment/docker-compose.yaml", "", "services: {}", "start containers"),
    ],
)
def test_so_is_a_task_that_is_not_sealed(run, tmp_path, name, old, new, shown):
    edit(run)
    (file := task_of(run) / name).touch()
    file.write_text(file.read_text().replace(old, new))

    for act in (lambda: hab.resume(run), lambda: replay(hab.Run(run), tmp_path / "new")):
        with pytest.raises(hab.HabError, match=f"(?s)asks to:.*{shown}"):
            act()


def test_the_judge_and_the_sources_count_when_a_run_is_rescored(run, tmp_path, command):
    edit(run, judge_options={"base_url": "http://127.0.0.1:1"}, choice={"selection": {"sources": ["/notes"]}})
    line = ("rescore", run, "--out", tmp_path / "new")

    said = command(*line, expect=2).err
    assert "base_url" in said and "/notes" not in said
    assert "/notes" in command(*line, "--judge", MODEL, "--index", tmp_path / "index.jsonl", expect=2).err
    assert "Trusting" in command(*line, "--trust").err


def test_rescoring_their_run_does_not_make_its_agents_mine(run, mine, theirs, tmp_path, command):
    command("rescore", run, "--trust", "--out", tmp_path / "new")

    with pytest.raises(hab.HabError, match=r"(?s)made elsewhere.*base_url"):
        hab.locate(tmp_path / "new", yes=True)
    assert (theirs.requests, mine.requests) == ([], [])


def test_the_rollouts_inside_a_run_are_a_run_of_theirs_too(run, mine):
    shutil.copytree(run, run.with_name("rollouts")).rename(run / "rollouts")
    edit(run)

    with pytest.raises(hab.HabError, match=r"(?s)rollouts was made elsewhere.*base_url"):
        locate(hab.Run(run), 1)


@pytest.mark.parametrize("way", ["note", "folder", "files", "name"])
def test_no_command_reads_a_task_of_mine_that_their_run_points_to(run, tmp_path, command, way):
    edit(run)
    task, word = task_of(run), "NCT99999999"
    own = shutil.move(task, tmp_path / "own")
    (own / "tests/gold.txt").write_text(word)
    if way == "note":
        note = {"id": task.name, "suite": "trial-matching", "path": str(own), "instruction": "Do it."}
        task.with_name(f"{task.name}.json").write_text(json.dumps(note))
    elif way == "folder":
        task.symlink_to(own)
    elif way == "files":
        shutil.copytree(own, task, ignore=shutil.ignore_patterns("tests"))
        (task / "tests").symlink_to(own / "tests")
    else:
        (line,) = commands.ledger(run)
        (run / "attempts.jsonl").write_text(json.dumps(line | {"task_id": "../../own"}) + "\n")

    command("report", run, "--html", tmp_path / "page.html")
    assert word not in (tmp_path / "page.html").read_text()
    with pytest.raises(hab.HabError):
        rescoring.rescore(hab.Run(run), tmp_path / "rescored", rescoring.Changes())
    with pytest.raises(hab.HabError):
        replay(hab.Run(run), tmp_path / "replayed")
