"""Which sandbox a run gets, and what is refused before it starts. The engines here are stand-ins."""

import asyncio
import shutil
import socket

import pytest
from harbor.models.task.config import EnvironmentConfig
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_harbor.containers import Podman
from hab_harbor.runner import HarborRunner
from hab_harbor.sandbox import choice
from hab_harbor.sandbox.dockerfile import NeedsContainer, read_recipe
from support.sandboxes import foreign, job, programs, render

pytestmark = pytest.mark.slow

choose = HarborRunner().choose_sandbox
BWRAP = f'exec {shutil.which("bwrap")} "$@"'
FORBIDDEN = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    Podman.runtime.cache_clear()
    yield lambda **scripts: monkeypatch.setenv("PATH", programs(tmp_path / "bin", **scripts))
    Podman.runtime.cache_clear()


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        ({"bwrap": BWRAP, "docker": "", "podman": ""}, "bubblewrap"),
        ({"bwrap": FORBIDDEN, "docker": "", "podman": ""}, "docker"),
        ({"docker": "exit 1", "podman": ""}, "podman"),
    ],
)
def test_the_first_sandbox_that_works_is_chosen(tmp_path, machine, installed, chosen):
    machine(**installed)

    assert choose(None, {}, [render(tmp_path)]) == hab.SandboxSettings(chosen)


def test_if_no_sandbox_works_the_error_gives_each_cause_and_what_to_install(tmp_path, machine):
    machine(bwrap=FORBIDDEN, docker="exit 1")

    with pytest.raises(hab.HabError) as raised:
        choose(None, {}, [render(tmp_path)])

    for expected in ("uid map", "apparmor_restrict", "Docker daemon is not running", "Podman is not installed"):
        assert expected in raised.value.cause
    assert "apt install bubblewrap" in raised.value.fix


def test_an_engine_without_compose_is_refused(tmp_path, machine):
    machine(docker='[ "$1" != compose ]')

    with pytest.raises(hab.HabError, match="Install Docker's Compose plugin"):
        choose("docker", {}, [render(tmp_path)])


def test_a_task_that_needs_a_container_gets_one_unless_bubblewrap_was_asked_for(tmp_path, machine):
    machine(bwrap=BWRAP, docker="")
    task = foreign(tmp_path, "FROM debian:12\nRUN apt-get install -y dcmtk\n")

    assert choose(None, {}, [task]).name == "docker"
    with pytest.raises(hab.HabError, match=r"foreign needs a container: .*apt-get install -y dcmtk.* --sandbox docker"):
        choose("bubblewrap", {}, [task])


SILENT_VERIFIER = """
[environment]
network_mode = "no-network"
[verifier]
environment_mode = "separate"
[verifier.environment]
cpus = 1
"""


@pytest.mark.parametrize("config", ["", "[environment]\ncpus = 1", SILENT_VERIFIER])
def test_a_task_that_does_not_mention_the_network_gets_a_sandbox_that_has_one(tmp_path, machine, config):
    task = foreign(tmp_path, files={"task.toml": config, "tests/Dockerfile": "FROM debian:12\n"})
    machine(bwrap=BWRAP)
    for name in (None, "bubblewrap"):
        with pytest.raises(hab.HabError, match=r"(?s)Harbor gives it a network.*no-network.*offline=true"):
            choose(name, {}, [task])
    assert choose("bubblewrap", {"offline": "true"}, [task]).name == "bubblewrap"

    machine(bwrap=BWRAP, docker="")
    assert choose(None, {}, [task]).name == "docker"
    assert choose(None, {}, [render(tmp_path), foreign(tmp_path / "sealed")]).name == "bubblewrap"


def test_bubblewrap_runs_a_task_with_the_default_network_only_if_offline_is_set(tmp_path):
    task = foreign(tmp_path, files={"task.toml": ""})

    with socket.create_server(("127.0.0.1", 0)) as server:

        async def drive(sandbox):
            assert (await sandbox.run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}")).exit_code
            return True

        refused, allowed = (
            asyncio.run(HarborRunner().execute(job(task, drive, **options))) for options in ({}, {"offline": True})
        )
    assert "Harbor gives it a network" in refused.failure.message
    assert (allowed.failure or allowed.verified.reward) == 1


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ({"dockerfile": "FROM nvidia/cuda:13\n"}, "FROM nvidia"),
        ({"dockerfile": "FROM python:3.8-slim\n"}, "FROM python:3.8"),
        ({"dockerfile": "FROM debian\nFROM debian\n"}, "FROM debian"),
        ({"dockerfile": "FROM debian\nRUN mkdir -p /a && make\n"}, "&& make"),
        ({"dockerfile": "FROM debian\nRUN pip install -r requirements.txt\n"}, "requirements.txt"),
        ({"dockerfile": "FROM debian\nENTRYPOINT serve\n"}, "ENTRYPOINT"),
        ({"dockerfile": "FROM debian\nUSER nurse\n"}, "USER"),
        ({"dockerfile": "FROM debian\nENV A=$B\n"}, "ENV"),
        ({"dockerfile": "FROM debian\nCOPY ../tests /app\n"}, "COPY"),
        ({"dockerfile": "FROM debian\nCOPY Dockerfile /usr/bin/tool\n"}, "writes to /usr/bin/tool"),
        ({"files": {"environment/docker-compose.yaml": ""}}, "docker-compose"),
        ({"config": '[environment]\nnetwork_mode = "public"'}, "network"),
        ({"config": "[environment]\nallow_internet = true"}, "network"),
        ({"config": "[environment]\ngpus = 1"}, "accelerator"),
        ({"config": '[environment]\ndocker_image = "x"'}, "names the image"),
        ({"config": '[agent]\nuser = "nurse"'}, "user nurse"),
        ({"test": "apt-get -y install jq"}, "test.sh uses the network"),
        (
            {
                "dockerfile": "FROM debian\nCOPY big /big\n",
                "config": "[environment]\nstorage_mb = 1",
                "files": {"environment/big": "x" * (2 << 20)},
            },
            "would not fit",
        ),
    ],
)
def test_bubblewrap_refuses_what_it_cannot_honour(tmp_path, task, reason):
    with pytest.raises(hab.HabError, match=f"needs a container: .*{reason}"):
        choose("bubblewrap", {}, [foreign(tmp_path, **task)])


WORDS = [
    "FROM",
    "debian",
    "COPY",
    "ADD",
    "RUN",
    "ENV",
    "WORKDIR",
    "mkdir -p",
    "..",
    ".",
    "/",
    "a=b",
    "'",
    "\\",
    "\n",
    "#",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=12))
def test_any_dockerfile_is_followed_or_refused_and_copies_only_its_own_files(tmp_path_factory, words):
    folder = tmp_path_factory.mktemp("context")
    (folder / "Dockerfile").write_text("FROM debian\n" + " ".join(words))
    try:
        recipe = read_recipe(folder, EnvironmentConfig())
    except NeedsContainer as reason:
        assert str(reason).startswith("it")
    else:
        assert all(source.resolve().is_relative_to(folder) for source, _ in recipe.copies)


def test_a_dockerfile_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "Dockerfile").write_bytes(b"\xef\xbb\xbffrom debian\r\nworkdir /app\r\nENV A=1 \\\r\n  B=2\r\n")

    recipe = read_recipe(tmp_path, EnvironmentConfig())

    assert (recipe.workdir, recipe.env) == ("/app", {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("dokcer", {}, "Did you mean docker"),
        ("none", {}, "No sandbox matches"),
        ("no_such_module:Sandbox", {}, "no_such_module"),
        (None, {"relai": "exec"}, "Unknown option 'relai'"),
        (None, {"override_memory_mb": "lots"}, "override_memory_mb is wrong"),
        ("bubblewrap", {"max_processes": "1"}, "max_processes"),
    ],
)
def test_a_wrong_name_or_option_is_refused(tmp_path, machine, name, options, complaint):
    machine(bwrap=BWRAP)

    with pytest.raises(hab.HabError, match=complaint):
        choose(name, options, [render(tmp_path)])


def test_options_are_parsed_before_they_reach_harbor(tmp_path, machine):
    machine(docker="")
    options = {"override_cpus": "4", "keep_containers": "true", "env": '{"A": "b"}'}

    config = choice.configure(choose("docker", options, [render(tmp_path)]))

    assert (config.override_cpus, config.kwargs, config.env) == (4, {"keep_containers": True}, {"A": "b"})


def test_a_sandbox_that_cannot_cut_the_network_is_refused(tmp_path, machine):
    machine(docker='[ "$1" != container ]')

    with pytest.raises(hab.HabError, match=r"docker-egress cannot run the task riddle: .*no-network"):
        choose("docker-egress", {}, [render(tmp_path)])


def test_a_task_that_no_harness_can_do_is_refused(tmp_path):
    task = foreign(tmp_path, config='[[environment.mcp_servers]]\nname = "a"\ntransport = "stdio"\ncommand = "a"')

    with pytest.raises(hab.HabError, match="MCP servers"):
        choose(None, {}, [task])
