import pytest

from hab.record import query
from support.records import RunBuilder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunBuilder(tmp_path_factory.mktemp("query") / "run")
    run.add(model="vllm/Qwen/Qwen3[8B]", passed=False, metadata={"model": None})
    run.add(harness="pi")
    return run.run


@pytest.mark.parametrize(
    ("key", "pattern"),
    [
        ("model", "vllm/Qwen/Qwen3[8B]"),
        ("model", "qwen/qwen3[8b]"),
        ("model", "VLLM/*"),
        ("model", "[!a-z]*"),
        ("harness", "custom/*"),
        ("causes", "never_opened"),
        ("verdict", "FAIL"),
    ],
)
def test_a_filter_matches_as_typed_and_in_any_case(run, key, pattern):
    assert [entry.attempt.harness for entry in query.read([run], {key: pattern})] == ["bash-loop"]
