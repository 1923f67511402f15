from pathlib import Path

import pytest

import hab
from hab.endings import Handling, stop_handling


def test_the_docs_show_the_table_of_endings():
    page = (Path(__file__).parents[2] / "docs/reference/record.md").read_text()
    assert "\n".join(f"| `{each}` | {each.meaning} | {each.handling.value} |" for each in hab.Ending) in page


@pytest.mark.parametrize("kind", [*hab.Ending, "a_plugins_own"])
def test_a_fault_is_never_scored_whatever_it_is_called(kind):
    assert hab.Failure(kind, "").handling is not Handling.SCORED


def test_a_harness_may_name_its_own_limit_but_a_faults_name_is_not_scored():
    assert (stop_handling("max_tool_calls"), stop_handling("provider")) == (Handling.SCORED, Handling.RETRIED)


def test_only_a_fault_that_is_known_to_be_transient_is_retried():
    kinds = ("provider", "filtered", "max_turns_exceeded")
    assert [hab.Failure(kind, "").handling for kind in kinds] == [Handling.RETRIED, *[Handling.NO_VERDICT] * 2]


@pytest.mark.parametrize(
    ("status", "reason"), [(1, "exit_status"), (137, "killed"), (143, "killed"), (255, "exit_status")]
)
def test_a_signal_is_distinguished_from_an_exit_status(status, reason):
    assert hab.Stop.exited(status, "").reason == reason


def test_the_kind_says_whether_a_fault_stops_the_run():
    assert [hab.Fault(kind, "").fatal for kind in ("auth", "bad_server", "provider")] == [True, True, False]
