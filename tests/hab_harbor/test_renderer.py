import io
import os
import subprocess
import sys
import tarfile

import pytest
from harbor.models.task.task import Task as HarborTask
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_harbor.renderer import write_archive
from support.sandboxes import ANSWER, GOLD, render

SEGMENT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="/\\."), min_size=1)
NAMES = st.builds(lambda folders, name: "/".join([*folders, f"{name}.x"]), st.lists(SEGMENT, max_size=3), SEGMENT)
SCALARS = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)


def test_harbor_and_hab_both_read_a_task(tmp_path):
    task = render(tmp_path, metadata={"year": 2021}, packages=("six==1.17.0",), timeout_sec=60)

    assert (task.id, task.suite, task.answer_path, task.has_verifier) == ("riddle", "riddles", ANSWER, True)
    assert (task.packages, task.timeout_sec, task.metadata) == (("six==1.17.0",), 60, {"year": 2021})
    assert task.inputs() == {"note.txt": b"a note", "trials/one.xml": b"<one/>"}
    assert task.private("gold.txt") == GOLD
    config = HarborTask(task.path).config
    assert config.artifacts == [ANSWER]
    assert config.verifier.environment_mode.value == "separate"
    assert {config.environment.network_mode.value, config.verifier.environment.network_mode.value} == {"no-network"}


def test_the_bytes_are_the_same_on_any_machine(tmp_path):
    """A task's hash is in every record, so a change to this one must be deliberate."""
    task = render(tmp_path / "a", inputs={"b": b"2", "a/c": b"1"}, metadata={"x": 1, "y": 2})
    before = os.umask(0o077)
    try:
        reordered = render(tmp_path / "b", inputs={"a/c": b"1", "b": b"2"}, metadata={"y": 2, "x": 1})
    finally:
        os.umask(before)

    assert task.sha256() == reordered.sha256() == "e7f0c88e3327261eefa02cab33978ccbf26f7bd2d4d4b7c0db83beeebab605ad"


def test_images_differ_only_in_their_last_layers(tmp_path):
    tasks = [render(tmp_path, id=name, inputs={name: b""}, packages=("six==1.17.0",)) for name in "ab"]

    first, second = ((task.path / "environment" / "Dockerfile").read_text() for task in tasks)
    assert first == second
    assert "pip install --no-cache-dir six==1.17.0" in first
    assert [line for line in first.splitlines() if line.startswith(("ADD", "COPY"))] == [first.splitlines()[-2]]


@given(st.dictionaries(NAMES | st.sampled_from(["x" * 100, "y" * 101]), st.binary(max_size=1200), max_size=6))
def test_an_archive_is_what_the_standard_library_would_write(tmp_path_factory, files):
    path = tmp_path_factory.getbasetemp() / "data.tar"
    write_archive(path, files)

    expected = io.BytesIO()
    with tarfile.open(path) as ours, tarfile.open(fileobj=expected, mode="w") as theirs:
        members = [member for member in ours if member.isfile()]
        assert [(member.name, ours.extractfile(member).read()) for member in members] == sorted(files.items())
        assert len({member.mtime for member in ours}) <= 1
        for member in ours:
            theirs.addfile(member, ours.extractfile(member))
    assert path.read_bytes().rstrip(b"\0") == expected.getvalue().rstrip(b"\0")


@given(st.dictionaries(st.text().filter(lambda key: key != "hab"), SCALARS | st.lists(SCALARS, max_size=3), max_size=4))
def test_any_metadata_survives_a_round_trip(tmp_path_factory, metadata):
    assert render(tmp_path_factory.mktemp("task"), metadata=metadata).metadata == metadata


@pytest.mark.parametrize("name", ["../up", "/root", "a/../../b", "a//b", "a/", ".", "", "a\\b", "a\nb", "x" * 256])
@pytest.mark.parametrize("where", ["inputs", "private"])
def test_a_name_cannot_leave_its_folder(tmp_path, where, name):
    with pytest.raises(hab.HabError, match="cannot hold a file named"):
        render(tmp_path, verifier=None, **{where: {name: b""}})


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"inputs": {"a": b"", "a/b": b""}}, "both a file and a folder"),
        ({"private": {"test.sh": b""}, "verifier": None}, "which Harbor reads"),
        ({"verifier": "absent.py"}, "not among its private files"),
        ({"answer_path": "/workspace/data/answer.txt"}, "cannot take its answer"),
        ({"answer_path": "/tmp/a; reboot"}, "cannot take its answer"),
        ({"packages": ("six\nRUN reboot",)}, "asks for the package"),
        ({"metadata": {"hab": 1}}, "reserved"),
        ({"metadata": {"set": {1}}}, "cannot hold"),
    ],
)
def test_a_case_that_cannot_be_a_task_is_refused(tmp_path, changes, complaint):
    with pytest.raises(hab.HabError, match=complaint):
        render(tmp_path, **changes)


@pytest.mark.slow
def test_a_task_with_no_verifier_says_that_it_is_graded_on_the_host(tmp_path):
    task = render(tmp_path, verifier=None)

    assert HarborTask.is_valid_dir(task.path)
    assert not task.has_verifier
    done = subprocess.run([task.path / "tests" / "test.sh"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "graded by hab on the host" in done.stderr


@pytest.mark.slow
def test_listing_and_rendering_do_not_import_harbor(tmp_path):
    script = f"""
import sys, hab
from support.sandboxes import render
[ours] = [plugin for plugin in hab.registry().plugins() if plugin.name == "harbor"]
assert {{"renderer harbor", "runner harbor", "harness oracle"}} <= set(ours.gives), ours
render({str(tmp_path)!r})
assert "harbor" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "PYTHONPATH": ":".join(sys.path)})
