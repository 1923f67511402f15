import asyncio
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import hab
import hab_env
from hab.record.splits import split_of
from hab_automd import samples
from hab_automd.physionet2012 import Events, Stays, sample_stays
from hab_automd.task.verify import KEY_FILE, AnswerKey
from hab_ehr.events import baseline
from hab_ehr.events.cohorts import cohort
from hab_ehr.events.outcomes import OUTCOMES
from hab_ehr.events.task.verify import chance_limit, verdict
from support import commands
from support.predicting import reference, shortcuts, submission, table
from support.suites import cases_of, choose, render

SUITE = hab.registry().suite("ehr-events")


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def cases():
    return list(cases_of("ehr-events", choose("sample", count=5)).values())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return samples.write_stays(tmp_path_factory.mktemp("stays"))


def key_of(case):
    return AnswerKey.parse(case.private[KEY_FILE])


def passes(case, answer):
    return verdict(answer, key_of(case), case.metadata["pass_mark"])["passed"]


def bash(command):
    call = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"role": "assistant", "tool_calls": [{"id": command[:4], "type": "function", "function": call}]}


def ids(**options):
    return [listing.id for listing in SUITE.tasks(choose(**options))]


def test_the_seed_and_options_name_the_tasks_without_any_data():
    assert ids(count=3) == ids()[:3]
    assert not set(ids()) & set(ids(seed=1)) and not set(ids(sets="ab")) & set(ids(sets="c"))
    assert ids(outcomes="long_stay", at_hour=9, sets="B,a", count=1) == ["events_0_1_long_stay_9h_ab"]
    assert not any("hypotension" in name for name in ids(at_hour=25))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": "sepsis"}, "sepsis"),
        ({"outcomes": "hypotension", "at_hour": 30}, "too little time"),
        *(({name: value}, name) for name, value in (("at_hour", 49), ("sets", "d"), ("sets", "abc"), ("count", 0))),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(hab.HabError, match=message):
        ids(**options)


def test_a_seed_gives_the_same_data_and_pass_marks_on_every_machine(cases):
    made = {case.id: (case.metadata["data_sha256"][:8], case.metadata["pass_mark"]) for case in cases}
    assert made == {
        "events_0_1_hospital_death_18h_ab": ("49fbee85", 0.8161375661375662),
        "events_0_2_death_in_a_year_15h_ab": ("1fee88d6", 0.8560875386675285),
        "events_0_3_long_stay_29h_ab": ("289d2fc1", 0.8252272727272727),
        "events_0_4_hypotension_14h_ab": ("cc967586", 0.7333333333333333),
        "events_0_5_hospital_death_23h_c": ("4e440d72", 0.8298196044338187),
    }


def test_a_pass_mark_is_computed_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(tmp_path))
    calls, predict = [], baseline.predict
    monkeypatch.setattr(baseline, "predict", lambda *arguments: calls.append(1) or predict(*arguments))
    first = cases_of("ehr-events", choose("sample", count=1))
    assert (cases_of("ehr-events", choose("sample", count=1)), len(calls)) == (first, 1)
    next(tmp_path.glob("pass-marks/*/*/*.txt")).write_bytes(b"")
    assert (cases_of("ehr-events", choose("sample", count=1)), len(calls)) == (first, 2)


@pytest.mark.slow
def test_nothing_after_the_time_changes_what_the_agent_sees(folder, tmp_path):
    """Every later event, outcome and severity score is replaced. Only the training labels may differ."""
    changed, random = shutil.copytree(folder, tmp_path / "changed"), np.random.default_rng(0)
    for path in changed.glob("set-*/*.txt"):
        header, *lines = path.read_text().splitlines()
        later = ["12:01,Lactate,7.77", f"30:00,NIMAP,{random.choice([40, 90])}"][random.integers(2) :]
        path.write_text("\n".join([header, *later, *(line for line in lines if line[:5] <= "12:00")]))
    for path in changed.glob("Outcomes-*.txt"):
        outcomes = pd.read_csv(path)
        outcomes.iloc[:, 1:] = random.permutation(outcomes.iloc[:, 1:])
        outcomes.to_csv(path, index=False)
    before, after = (cases_of("ehr-events", choose(each, at_hour=12, count=4)).values() for each in (folder, changed))
    assert [case.metadata["outcome"] for case in before] == list(OUTCOMES)
    for old, new in zip(before, after, strict=True):
        assert key_of(old).events != key_of(new).events
        assert old.instruction == new.instruction
        assert old.inputs == {**new.inputs, "train_labels.csv": old.inputs["train_labels.csv"]}
        assert list(table(old, "train_labels.csv")["record_id"]) == list(table(new, "train_labels.csv")["record_id"])
        # With the labels shuffled, the baseline learns nothing, and luck must still not pass.
        assert new.metadata["pass_mark"] == chance_limit(key_of(new).events)
        assert old.metadata["restricted"] and "credit" not in old.metadata


def test_each_stay_has_its_own_events_and_label_once_under_a_new_id(cases):
    stays, case = sample_stays(), cases[0]
    train, test = table(case, "train_series.csv"), table(case, "test_features.csv")
    key = key_of(case)
    labels = dict(table(case, "train_labels.csv").to_numpy())
    labels |= {name: label for (name,), label in zip(key.keys, key.events, strict=True)}
    assert len(labels) == (stays.sets != "c").sum() == train["record_id"].nunique() + test["record_id"].nunique()
    shown = pd.concat([train, test]).fillna(-1)
    seen = {
        frozenset(zip(rows["minutes"], rows["parameter"], rows["value"], strict=True)): labels[name]
        for name, rows in shown.groupby("record_id")
    }
    is_known = (stays.events.minutes <= case.metadata["at_hour"] * 60) & (stays.sets != "c")[stays.events.stay]
    known, true = stays.events.take(is_known), {}
    for stay, minutes, code, value in zip(known.stay, known.minutes, known.code, known.value, strict=True):
        true.setdefault(stay, set()).add((minutes, known.parameters[code], -1 if np.isnan(value) else value))
    assert seen == {frozenset(events): stays.died_in_hospital[stay] for stay, events in true.items()}
    assert list(seen) != list(map(frozenset, true.values()))
    assert shown["record_id"].str.fullmatch(r"p\d{4}").all() and "RecordID" not in set(shown["parameter"])


def test_the_default_tasks_fill_both_splits_with_no_patient_in_both(cases, folder):
    patients = {"train": set(), "test": set()}
    for case in cases:
        series = pd.concat(table(case, name) for name in ("train_series.csv", "test_features.csv"))
        first_hours = series[series["minutes"] <= 360].fillna(-1).groupby("record_id")["value"]
        patients[split_of(case.metadata["subject"])] |= set(first_hours.agg(tuple))
    assert (len(patients["train"]), len(patients["test"]), patients["train"] & patients["test"]) == (600, 300, set())
    held_out = [each.facts for each in SUITE.tasks(choose(count=20)) if split_of(each.facts["subject"]) == "test"]
    assert [facts["outcome"] for facts in held_out] == list(OUTCOMES)
    whole = cases_of("automd", choose(folder))["automd_physionet2012"].metadata["subject"]
    assert {case.metadata["overlaps_subject"] for case in cases} == {whole}


@pytest.mark.parametrize(
    ("outcome", "days_in_hospital", "days_to_death", "pressures", "expected"),
    [
        ("hospital_death", 9, 0, {}, None),
        ("hospital_death", 9, -23, {}, None),
        ("hospital_death", 0, -1, {}, None),
        ("hospital_death", -1, -1, {}, False),
        ("death_in_a_year", 9, 365, {}, True),
        ("death_in_a_year", 9, 366, {}, False),
        ("death_in_a_year", 9, -1, {}, False),
        ("long_stay", 15, -1, {}, True),
        ("long_stay", 14, -1, {}, False),
        ("long_stay", -1, -1, {}, None),
        ("hypotension", 9, -1, {720: 54, 900: 50}, None),
        ("hypotension", 9, -1, {720: 0, 721: 54}, True),
        ("hypotension", 9, -1, {721: 55, 900: 20, 2881: 40}, False),
    ],
)
def test_labels_and_who_is_no_longer_at_risk(outcome, days_in_hospital, days_to_death, pressures, expected):
    zeros = np.zeros(len(pressures), int)
    events = Events(zeros, np.array(list(pressures), int), zeros, np.array(list(pressures.values()), float), ["MAP"])
    stays = Stays(
        [1], np.array(["a"]), np.array([days_in_hospital]), np.array([days_to_death]), np.array([False]), events
    )
    [at_risk], [label] = cohort(stays, outcome, 12)
    assert (label if at_risk else None) == expected


def test_too_few_patients_with_the_outcome_are_refused(folder, tmp_path):
    for path in shutil.copytree(folder, tmp_path / "well").glob("Outcomes-*.txt"):
        path.write_text(path.read_text().replace(",1\n", ",0\n"))
    with pytest.raises(hab.HabError, match="fewer than 10 patients with or without hospital_death"):
        cases_of("ehr-events", choose(tmp_path / "well"))


def test_the_baseline_is_as_good_as_scikit_learns_boosting_of_its_counts():
    stays = sample_stays()
    labels, counts = stays.died_in_hospital, baseline.count_events(stays.events, 450, 900)
    model = HistGradientBoostingClassifier(max_depth=3, early_stopping=False).fit(counts[:450], labels[:450])
    theirs = roc_auc_score(labels[450:], model.decision_function(counts[450:]))
    assert theirs > 0.8
    assert roc_auc_score(labels[450:], baseline.predict(stays.events, labels[:450], 900)) == approx(theirs, abs=0.02)


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 1000), st.integers(0, 6))
def test_the_boosting_is_exact_in_any_order_of_summing(seed, n_features):
    random = np.random.default_rng(seed)
    features, labels, order = (
        random.integers(8, size=(150, n_features)),
        random.random(150) < 0.3,
        random.permutation(150),
    )
    assert np.array_equal(baseline.boost(features, labels)[order], baseline.boost(features[order], labels[order]))


@pytest.mark.slow
def test_the_oracle_and_the_reference_pass_and_no_shortcut_does(cases, tmp_path):
    for case in cases:
        answers = {"oracle": case.solution, "reference": reference(case, tmp_path), "nothing": None, **shortcuts(case)}
        assert [name for name, answer in answers.items() if passes(case, answer)] == ["oracle", "reference"], case.id


def test_a_failure_has_a_cause_and_earns_less_than_a_pass(cases, tmp_path):
    case = cases[0]
    task, cheap = render(case, tmp_path), shortcuts(case)
    answers = {
        None: case.solution,
        "below_baseline": cheap["best single feature"],
        "no_better_than_chance": cheap["random"],
        "constant_prediction": cheap["constant"],
        "reversed_prediction": submission(case, [not label for label in key_of(case).events]),
        "invalid_submission": b"record_id\n",
        "no_submission": None,
    }
    rewards = []
    for cause, answer in answers.items():
        given = hab.Submission(answer=answer)
        score = asyncio.run(SUITE.score(task, given, None))
        assert [finding.cause for finding in SUITE.explain(task, given, None)] == ([cause] if cause else [])
        assert (score.passed, score.reward) == (cause is None, cause is None)
        rewards.append(SUITE.graded_reward(task, given, score))
    assert rewards[0] == 1 > rewards[1] > rewards[2] >= 0 == max(rewards[3:])
    reached = verdict(cheap["age"], key_of(case), 1)["auroc"]
    assert verdict(cheap["age"], key_of(case), reached)["passed"], "a tie with the baseline passes"


@pytest.mark.slow
def test_the_reference_passes_in_the_sandbox_and_the_verifier_agrees(tmp_path):
    chosen = {"suite": "ehr-events", "source": "sample", "suite_options": {"count": 1}}
    run = hab.run(harness=["classifier", "nop"], out=tmp_path / "run", **chosen)
    assert {each.metadata["harness"]: each.passed for each in run.attempts()} == {"classifier": True, "nop": False}
    assert sorted(path.read_text().strip() for path in run.path.rglob("reward.txt")) == ["0", "1"]


@pytest.mark.slow
def test_an_episode_is_sealed_and_can_be_exported(tmp_path):
    out, age = tmp_path / "run", """awk -F, '$3 == "Age" {print $1 "," $4 / 100}' data/test_features.csv"""
    with hab_env.Environment(suite="ehr-events", source="sample", suite_options={"count": 1}, out=out) as env:
        with env.episode(env.task_ids[0]) as episode:
            [found] = episode.step(bash("find /workspace /tests -type f 2>/dev/null | xargs -n1 basename"))
            episode.step(bash(f"(head -1 data/sample_submission.csv; {age}) > $HAB_ANSWER_PATH"))
            assert 0.1 < episode.finish().reward < 0.6
        assert sorted(found["content"].split()) == sorted(env.task(env.task_ids[0]).inputs())
    [line] = commands.ledger(out)
    assert (line["passed"], line["metadata"]["causes"]) == (False, ["below_baseline"])
    commands.hab("export", out, "--format", "atif", "--out", tmp_path / "data")
    assert "below_baseline" in json.dumps([path.read_text() for path in (tmp_path / "data").rglob("*.json*")])


@pytest.mark.slow
def test_the_real_data_is_open_and_gives_the_same_pass_mark_everywhere(real_data):
    selection = choose(real_data / "physionet2012", count=1)
    [case] = cases_of("ehr-events", selection).values()
    assert SUITE.is_published(selection)
    assert [case.metadata[key] for key in ("restricted", "licence", "n_test")] == [False, "ODC-By-1.0", 3998]
    assert case.metadata["pass_mark"] == 0.7979848066019652
