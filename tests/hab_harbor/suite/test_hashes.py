"""The hash of a task that runs in place."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.files import dump_json, load_json, to_json
from hab_harbor.compose import HostPath, host_paths
from support.microsoft import microsoft_task
from support.suites import cases_of, choose, harbor_task


def load(folder):
    [task] = cases_of("harbor", choose(folder)).values()
    return load_json(dump_json(to_json(task)), hab.Task)  # As a run stores it.


def write(path, text="changed"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("name", ["environment/data/rows.csv", "tests/gold.json", "solution/solve.sh", ".hidden"])
def test_adding_changing_or_removing_any_file_changes_the_hash(tmp_path, name):
    task, hashes = load(harbor_task(tmp_path)), []
    for text in ("one", "two"):
        hashes.append(task.sha256())
        write(tmp_path / name, text)
        assert not task.has_hash(hashes[-1])
    (tmp_path / name).unlink()
    assert [task.has_hash(each) for each in hashes] == [True, False]


def test_the_hash_ignores_tool_output_and_follows_links(tmp_path):
    folder = harbor_task(tmp_path / "task")
    write(tmp_path / "shared" / "gold", "one")
    (folder / "tests" / "shared").symlink_to(tmp_path / "shared")
    (folder / "tests" / "loop").symlink_to(folder)
    write(folder / os.fsdecode(b"caf\xe9"))
    pinned = (task := load(folder)).sha256()

    for name in (".git/index", "tests/__pycache__/a.pyc", "runs/a/run.json", "runs/a/attempts.jsonl"):
        write(folder / name)
    os.mkfifo(folder / "pipe")
    assert task.has_hash(pinned)
    write(tmp_path / "shared" / "gold")
    assert not task.has_hash(pinned)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tests/labels.txt", "environment/fetch.sh", "environment/new.csv"])
def test_the_hash_ignores_what_services_write_but_not_the_tasks_own_files(tmp_path, name):
    pinned = (task := load(folder := microsoft_task(tmp_path))).sha256()

    write(folder / "tests" / "gold.json")
    assert task.has_hash(pinned)
    write(folder / name)
    assert not task.has_hash(pinned)


@pytest.mark.slow
def test_in_a_checkout_a_task_has_one_hash_before_and_after_its_first_run(tmp_path):
    folder = microsoft_task(tmp_path)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    before = load(folder).sha256()

    write(folder / "tests" / "gold.json")
    assert load(folder).sha256() == before
    write(tmp_path / ".gitignore", "tasks/")
    assert "tests/test.sh" in load(folder).writes_into["tests"]


def test_a_compose_file_is_read_in_its_long_forms_too(tmp_path):
    compose = """services:
      a: &a
        build: ctx
        ports: !reset []
        env_file: [{path: a.env}, {path: b.env, required: false}]
        volumes: [{type: bind, source: out, target: /out}, {type: volume, source: v}, "./in:/in:z,ro", "${LOGS}:/l"]
      b: {<<: *a, build: null, env_file: c.env, volumes: [/anonymous]}
    """
    write(tmp_path / "docker-compose.yaml", compose)

    named = [("ctx", "read"), ("a.env", "variables"), ("out", "write"), ("in", "read"), ("c.env", "variables")]
    assert host_paths(tmp_path) == [HostPath(tmp_path / name, use) for name, use in named]


KEYS = st.sampled_from(["build", "context", "env_file", "path", "volumes", "type", "source"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "bind", "./a:/a", ".."]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_any_compose_file_gives_absolute_paths_or_a_clear_error(tmp_path_factory, service):
    folder = tmp_path_factory.getbasetemp()
    (folder / "docker-compose.yaml").write_bytes(dump_json({"services": {"main": service}}))
    try:
        assert all(each.path.is_absolute() for each in host_paths(folder))
    except hab.HabError as error:
        assert "is not a compose file" in error.cause
