import re
from pathlib import Path

import pytest

import hab_env


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    out = tmp_path_factory.mktemp("environment") / "run"
    with hab_env.Environment(source="sample", model="my-model", options={"max_steps": 4}, out=out) as environment:
        yield environment


@pytest.fixture
def task_id(env):
    return env.task_ids[0]


@pytest.fixture
def gold(env, task_id):
    return env.task(task_id).private("gold.txt").decode()


@pytest.fixture(scope="session")
def examples():
    """The Python of docs/guides/training.md, on the sample in place of TREC's tasks, by the heading above it."""
    page = (Path(__file__).parents[2] / "docs/guides/training.md").read_text().replace('"trec-2022"', '"sample"')
    sections = (section.partition("\n") for section in re.split(r"^##+ ", page, flags=re.MULTILINE))
    return {
        title: code for title, _, text in sections if (code := "".join(re.findall(r"(?s)```python\n(.*?)```", text)))
    }
