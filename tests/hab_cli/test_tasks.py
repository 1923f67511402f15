import json
import os

import pytest

from support.commands import hab, install_plugin

pytestmark = pytest.mark.slow

RENDERER = """
import os, signal
import hab

class Notes(hab.Renderer):
    name = "notes"

    def render(self, case, folder):
        (folder / "first.txt").write_text(case.instruction)
        if os.environ.get("DIE_AT") == case.id:
            os.kill(os.getpid(), signal.SIGKILL)
        (folder / "second.txt").write_text(case.id)

@hab.hookimpl
def hab_renderers():
    return [Notes()]
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def names():
    return [task["task_id"] for task in json.loads(hab("tasks", "--source", "sample", "--json").stdout)]


def test_a_rebuild_is_the_same_bytes_and_scores_its_own_gold(tmp_path, names):
    hab("build", "--source", "sample", cwd=tmp_path)
    first = contents(tmp_path / "tasks")
    hab("build", "--source", "sample", cwd=tmp_path, env={"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "5"})
    assert contents(tmp_path / "tasks") == first
    assert sorted(os.listdir(tmp_path / "tasks")) == sorted(names)  # noqa: PTH208

    task = tmp_path / "tasks" / names[0]
    assert json.loads(hab("score", task, task / "tests" / "gold.txt").stdout)["passed"] == 1
    missing = hab("score", task, tmp_path / "nothing")
    assert json.loads(missing.stdout)["recall"] == 0
    assert "counts as no answer" in missing.stderr


def test_a_build_spares_what_it_did_not_write(tmp_path, names):
    (tmp_path / names[0]).mkdir()
    (tmp_path / names[0] / "mine.txt").write_text("mine")
    assert "no build wrote it" in hab("build", "--source", "sample", "--out", tmp_path, expect=2).stderr

    hab("build", "--source", "sample", "--task", names[1], "--out", tmp_path)
    (tmp_path / names[1] / "notes.txt").write_text("mine too")
    assert "notes.txt" in hab("build", "--source", "sample", "--task", names[1], "--out", tmp_path, expect=2).stderr
    assert (tmp_path / names[0] / "mine.txt").exists()
    assert (tmp_path / names[1] / "notes.txt").exists()


def test_a_killed_build_leaves_no_half_task(tmp_path, names):
    env = install_plugin(tmp_path / "plugin", "notes", RENDERER)
    (tmp_path / "words.md").write_text("Other words.", encoding="utf-8-sig")
    command = ("build", "--source", "sample", "--renderer", "notes", "--instruction", "words.md")
    hab(*command, cwd=tmp_path, env=env | {"DIE_AT": names[1]}, expect=-9)
    assert [path.name for path in (tmp_path / "tasks").glob("[!.]*")] == names[:1]

    hab(*command, cwd=tmp_path, env=env)
    assert sorted(path.name for path in (tmp_path / "tasks").iterdir()) == sorted(names)
    assert (tmp_path / "tasks" / names[1] / "first.txt").read_text() == "Other words."


def test_a_pattern_that_matches_nothing_gets_the_nearest_names(names):
    assert names[0] in hab("tasks", "--source", "sample", "--task", names[0] + "x", expect=2).stderr
