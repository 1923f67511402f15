"""Lines of earlier formats open with a typed variant and lineage. tests/promises has whole runs of each release."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab.privacy import is_restricted
from hab.record import query, upgrade
from hab.record.lineage import Injection, OwnSteps
from hab.record.metadata import LINEAGE_KEYS
from hab_engine.attempt_folder import AttemptFolder
from support.records import RunBuilder, with_metadata

LOOP = "bash-loop anthropic/model-a"
AGENT = {"harness": "bash-loop", "model": "anthropic/model-a", "options": {}}
TYPED = ("agent", "lineage", "run_id", "instruction_sha256", "rescored_from")


@pytest.fixture
def old(tmp_path):
    def make(name="old", plan=None, text="Go.", **fields):
        """A run with one attempt, stored without the fields that format 3 added."""
        built = RunBuilder(tmp_path / name)
        built.task("a", instruction=text)
        line = built.add("a", **fields).to_json()
        plan = {"format": 2, "agents": [AGENT], **(plan or {})}
        line = {key: value for key, value in line.items() if key not in TYPED} | {"format": plan["format"]}
        (built.path / "attempts.jsonl").write_text(json.dumps(line) + "\n")
        (built.path / "run.json").write_text(json.dumps(plan))
        return built

    return make


def only(built):
    (attempt,) = built.run.attempts()
    return attempt


def names(*built):
    return [str(entry.agent) for entry in query.read(each.run for each in built)]


def test_the_plan_says_where_an_options_value_ends(old):
    plan = {"agents": [AGENT | {"options": {"effort": "low", "prompt": "say x=1"}}]}
    attempt = only(old(plan=plan, metadata={"options": "effort=low prompt=say x=1"}))
    assert attempt.agent.options == {"effort": "low", "prompt": "say x=1"}
    assert only(old("plain", metadata={"options": "default"})).agent.options == {}


def test_the_instruction_that_format_1_built_into_its_tasks_becomes_the_agents(old):
    own = old("own", {"format": 1, "instruction": "Run."}, "Run.")
    name = f"#{hashlib.sha256(b'Run.').hexdigest()[:12]}"
    assert names(old("plain", {"format": 1}), own) == [LOOP, f"{LOOP} instruction={name}"]
    plan = upgrade.plan(json.loads((own.path / "run.json").read_text()), own.path)
    assert plan["agents"][0]["instruction"] == {"name": name, "text": "Run."}


def test_an_address_that_only_the_plan_has_keeps_runs_apart(old):
    urls = ("http://one/v1", "http://one/v1/", "http://two/v1")
    runs = [old(str(n), {"agents": [AGENT | {"options": {"base_url": url}}]}) for n, url in enumerate(urls)]
    first, same, other = names(*runs)
    assert first == same != other


def test_an_address_that_was_inferred_from_the_plan_is_not_stored_by_a_regrade(old):
    built = old(plan={"agents": [AGENT | {"options": {"base_url": "http://one"}}]}, error="judge")
    assert only(built).agent.revision.model_address
    assert AttemptFolder.regrade(built.run, only(built)).start.variant.revision.model_address is None


def test_a_plan_with_an_incomplete_agent_does_not_stop_the_ledger_from_being_read(old):
    assert names(old(plan={"agents": [{"harness": "bash-loop", "model": "anthropic/model-a"}]})) == [LOOP]


def test_a_resumed_run_stays_one_variant(old):
    built = old(plan={"judge_options": {"temperature": 0}}, metadata={"judge": "openai/j"})
    assert only(built).agent.revision.judge_settings
    built.add("a", metadata={"judge": "openai/j", "judge_settings": "5d41c9a0"})
    assert names(built) == [LOOP, LOOP]


def test_a_users_metadata_gets_a_prefix_and_steers_nothing(old):
    mine = {"variant": "v2", "instruction": "terse", "branch_kind": "replay", "rescored_from": "x", "judge": "me"}
    attempt = only(old(plan={"metadata": mine | {"team": "a"}}, metadata=mine | {"team": "a"}))
    assert (str(attempt.agent), attempt.lineage, attempt.rescored_from) == (LOOP, None, None)
    assert attempt.agent.revision.judge is None
    assert (attempt.metadata["variant"], attempt.metadata["instruction"]) == (LOOP, "default")
    assert ({f"user_{key}": value for key, value in mine.items()} | {"team": "a"}).items() <= attempt.metadata.items()


def test_what_the_record_wrote_over_a_users_key_stays_the_records(old):
    mine = {"branch_kind": "replay", "judge": "openai/j"}
    built = old(plan={"metadata": mine}, metadata=mine | {"parent_attempt_id": "p"}, judge_usage=hab.Usage(5, 1))
    assert only(built).is_replay
    assert only(built).agent.revision.judge == "openai/j"


@pytest.mark.parametrize(("stored", "blamed"), [({"error_step": 2}, Injection("typo", 2)), ({}, None)])
def test_a_slip_is_blamed_only_where_its_release_did(old, stored, blamed):
    slip = {"parent_attempt_id": "p", "injected": True, "slip": "typo", "slip_step": 2}
    assert only(old(passed=False, metadata=slip | stored)).failed_by == blamed


NOTES = "Trajectories quote the patient notes of ward. "


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"quote_warning": f"{NOTES}If they are TREC's, they may not be redistributed."}, True),
        ({"quote_warning": f"{NOTES}TREC's patient notes and judgments may not be redistributed."}, False),
        ({"dataset": "MedRBench", "case_id": "mrs-x"}, True),
        ({"dataset": "MedRBench", "case_id": "PMC11368709"}, False),
        ({"dataset": "Auto-MD-bench", "as_published": False}, True),
        ({"dataset": "Auto-MD-bench", "as_published": True}, False),
        ({"dataset": "MedRBench", "case_id": "mrs-x", "restricted": False}, False),
    ],
)
def test_a_users_own_data_is_restricted_though_its_release_did_not_mark_it(old, facts, expected):
    built = old(metadata=facts)
    assert is_restricted(only(built).metadata) is expected
    assert is_restricted(built.task("b", metadata=facts).metadata) is expected


def test_an_outcomes_step_numbers_leave_its_facts():
    stored = {"facts": {"drift": ["time"], "slip_step": 3, "edited_steps": [1]}}
    assert upgrade.outcome(stored) == {"facts": {"drift": ["time"]}, "own_steps": {"slip": 3, "edited": [1]}}


STEPS = st.integers(1, 9)
LINEAGES = st.builds(
    hab.Lineage,
    kind=st.sampled_from(["replay", "branch", "rollout", "injection"]),
    branch_id=st.just("b"),
    parent_id=st.just("p"),
    parent_run_id=st.just("r"),
    step=st.none() | STEPS,
    own_step=st.none() | STEPS,
    edits=st.sampled_from([(), ("message",), ("message", "reply")]),
    edited_steps=st.lists(STEPS, max_size=3).map(tuple),
    injection=st.none() | st.builds(Injection, st.just("typo"), STEPS, st.booleans()),
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(LINEAGES, st.dictionaries(st.from_regex(r"[a-z_]{1,5}", fullmatch=True), st.text("xy 1#", max_size=6)))
def test_the_derived_metadata_says_all_that_the_typed_values_do(lineage, options):
    variant = hab.Variant("h", "p/m", options, "terse", "mine")
    texts = dict.fromkeys(
        ["attempt_id", "trace_id", "suite", "task_id", "task_sha256", "started_at", "finished_at"], ""
    )
    bare = hab.Attempt(**texts, repeat=0, agent=hab.Variant("h", "p/m", name="mine"), status="error")
    again = with_metadata(bare, lineage.metadata() | variant.metadata())
    assert (again.lineage, again.agent) == (lineage, variant)
    assert hab.Attempt.from_json(json.loads(json.dumps(again.to_json()))) == again
    assert lineage.metadata().keys() <= set(LINEAGE_KEYS)
    assert lineage.renumbered(OwnSteps(branch=lineage.own_step)).first_own_step == lineage.first_own_step


@pytest.mark.slow
def test_restored_keys_have_one_order_so_that_an_exports_checksums_repeat(old):
    mine = {"variant": "mine", "instruction": "spoken"}
    built = old(plan={"metadata": mine}, metadata=mine)
    code = f"import hab; print(*next(hab.Run({str(built.path)!r}).attempts()).metadata)"
    for seed in "0123":
        env = os.environ | {"PYTHONHASHSEED": seed}
        keys = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
        assert keys[-2:] == ["instruction", "variant"]
