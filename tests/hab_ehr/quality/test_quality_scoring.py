"""Scoring answers to data-quality tasks, and the causes of their misses."""

import asyncio
import io
import json

import attrs
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_ehr.quality.suite import EhrQuality
from hab_ehr.quality.task import verify
from support import quality_shortcuts as shortcuts
from support.records import conversation
from support.suites import cases_of, choose, render

SUITE = EhrQuality()


@pytest.fixture(scope="module")
def case():
    return next(iter(cases_of("ehr-quality", choose("sample", count=1, family="combined", difficulty="easy")).values()))


@pytest.fixture(scope="module")
def task(case, tmp_path_factory):
    return render(case, tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="module")
def errors(case):
    return {error["kind"]: error for error in shortcuts.gold_of(case)["errors"]}


@pytest.fixture(scope="module")
def tables(case):
    """As an agent reads them, with numbers parsed."""
    found = {name: table.reset_index() for name, table in shortcuts.tables_of(case).items()}
    for name, dictionary in zip(shortcuts.MEASURED, ("d_labitems.csv", "d_items.csv"), strict=True):
        labels = pd.read_csv(io.BytesIO(case.inputs[dictionary]), dtype=str)[["itemid", "label"]]
        found[name] = found[name].merge(labels)
        found[name]["valuenum"] = pd.to_numeric(found[name]["valuenum"], errors="coerce")
    return found


@pytest.fixture(scope="module")
def innocent(case, tables):
    return verify.judge([row for table in tables.values() for row in table["row_id"]], shortcuts.gold_of(case))[1]


def scored(task, rows):
    submission = hab.Submission(answer="\n".join(rows).encode())
    score = asyncio.run(SUITE.score(task, submission, None))
    return score, SUITE.graded_reward(task, submission, score)


def test_the_pass_rule_is_the_instructions(task, case, errors, innocent):
    right, patients, others = case.solution.decode().split(), innocent[:2], innocent[-21:]
    assert all(map(verify.is_patient, patients))
    passing = (right, [*right, *others[:20]], [*right, patients[0]], [e["accepted"][-1] for e in errors.values()])
    failing = ([], right[1:], [*right, *others], [*right, *patients], [*right, patients[0], *others[:20]])
    assert [scored(task, rows)[0].passed for rows in (*passing, *failing)] == [True] * 4 + [False] * 5
    assert [scored(task, rows)[0].labels["padded"] for rows in passing[:3]] == [False, True, False]
    everything_bearing = [row for error in errors.values() for row in (*error["accepted"], *error["related"])]
    assert scored(task, everything_bearing)[1] == 1


def test_a_patient_is_free_to_list_only_beside_the_error(task, errors):
    error = errors["newborn_diagnosis"]
    assert scored(task, error["related"])[0].metrics["n_false_patients"] == 1
    assert scored(task, error["related"] + error["accepted"])[0].metrics["n_false_patients"] == 0


@given(st.data())
def test_the_graded_reward_never_pays_for_padding(task, case, innocent, data):
    right = data.draw(st.lists(st.sampled_from(case.solution.decode().split()), unique=True))
    padding = data.draw(st.lists(st.sampled_from([*innocent, "lab_9999999"]), min_size=1, max_size=30))
    plain, padded = scored(task, right)[1], scored(task, [*right, *right, *padding])[1]
    assert plain == len(right) / case.metadata["n_errors"]
    assert padded < plain or padded == plain == 0


@given(st.binary(max_size=60))
def test_any_bytes_around_an_answer_are_read(junk):
    assert "lab_0000007" in verify.listed_rows(junk + b"\nlab_0000007\n" + junk)


def test_untidy_answers_are_read():
    answer = (
        'row_id,why\r\n# not rx_0000001\r\n"LAB_0000002",high\r\n- chart_0000003, dx_0000004\nlab_00000055 lab_0000002'
    )
    assert verify.listed_rows(answer.encode("utf-8-sig")) == ["lab_0000002", "chart_0000003", "dx_0000004"]


def explained(task, case, error, *steps, answer=None, stop_reason=None):
    """The cause and step of one missed error. Each step is the model's words, its command, and that one's output."""
    turns = [
        hab.Turn(
            hab.Reply(text=words, tool_calls=(hab.ToolCall(str(n), "bash", {"command": command}),)),
            (hab.ToolResult(str(n), output),),
        )
        for n, (words, command, output) in enumerate(steps)
    ]
    trajectory = hab.Trajectory(steps=(hab.Message("user", task.instruction), *turns), model="m")
    others = "\n".join(row for row in case.solution.decode().split() if row not in error["accepted"])
    submission = hab.Submission(answer=others.encode() if answer is None else answer or None, stop_reason=stop_reason)
    [finding] = [each for each in SUITE.explain(task, submission, trajectory) if each.item == error["accepted"][0]]
    assert error["proof"] in finding.detail and bool(finding.evidence) == bool(finding.step)
    return finding.cause, finding.step


def saw(output):
    return "", "python3 look.py", output


def frames(tables, rows):
    return [tables[row["table"]].query(f"row_id == '{row['id']}'") for row in rows]


END = ("Done.", "true", "")
PRINTERS = {
    "csv": lambda frame: frame.to_csv(index=False),
    "wrapped": lambda frame: frame.to_string(line_width=60),
    "record": lambda frame: frame.iloc[0].to_string(),
    "json": lambda frame: json.dumps(frame.to_dict("records"), indent=1, ensure_ascii=False),
    "no id": lambda frame: frame.drop(columns="row_id").to_string(),
    "label and no id": lambda frame: frame.drop(columns=["row_id", "itemid"], errors="ignore").to_csv(index=False),
    "tuples with no id": lambda frame: str(frame.drop(columns="row_id").to_numpy().tolist()),
}


@pytest.mark.parametrize("printer", PRINTERS)
def test_an_error_is_shown_at_the_step_that_completes_it(task, case, errors, tables, printer):
    for error in errors.values():
        needed = error["rows"][:2] + error["evidence"][:1] * (error["seen_with"] == "evidence")
        steps = [saw("nothing"), *(saw(PRINTERS[printer](frame)) for frame in frames(tables, needed))]
        assert explained(task, case, error, *steps, END) == ("shown_and_passed_over", len(steps) + 1), error["kind"]
        # The last output was never sent to the model.
        expected = ("partly_shown", 3) if len(needed) > 1 else ("never_read", None)
        assert explained(task, case, error, *steps) == expected, error["kind"]


@pytest.mark.parametrize("printer", ["csv", "no id", "label and no id", "tuples with no id"])
def test_all_other_rows_do_not_show_an_error(task, case, errors, tables, printer):
    for error in errors.values():
        names = dict.fromkeys(row["table"] for row in error["rows"])
        output = "\n".join(PRINTERS[printer](tables[n][~tables[n]["row_id"].isin(error["accepted"])]) for n in names)
        assert explained(task, case, error, saw(output), END) == ("never_read", None), error["kind"]


def test_a_summary_shows_an_extreme_and_a_list_of_ids_does_not(task, case, errors, tables):
    error = errors["extreme_value"]
    table = tables[error["rows"][0]["table"]]
    summary = table.groupby("itemid")["valuenum"].describe().to_string()
    assert explained(task, case, error, saw(summary), END) == ("shown_and_passed_over", 2)
    assert explained(task, case, error, saw("\n".join(table["row_id"])), END) == ("partly_shown", 2)


def test_a_count_by_item_and_unit_shows_a_wrong_unit_on_a_line_with_no_item(task, case, errors, tables):
    error = errors["wrong_unit"]
    [row] = error["rows"]
    table = tables[row["table"]]
    for is_ascending in (True, False):  # In one of the orders, pandas leaves the item of its line blank.
        counts = table.groupby(["label", "valueuom"]).size().sort_index(ascending=is_ascending).to_string()
        assert explained(task, case, error, saw(counts), END) == ("shown_and_passed_over", 2)
    others = table[table["row_id"] != row["id"]].groupby(["label", "valueuom"]).size().to_string()
    assert explained(task, case, error, saw(others), END) == ("never_read", None)


def test_a_finding_says_that_the_answer_has_the_proof_in_place_of_the_error(task, errors):
    error = errors["flipped_sex"]
    findings = SUITE.explain(task, hab.Submission(answer=error["related"][0].encode()), hab.Trajectory(steps=()))
    assert [each.item for each in findings if f"has {error['related'][0]}," in each.detail] == error["accepted"]


def test_a_row_that_the_model_names_is_found_and_left_out(task, case, errors, tables):
    error = errors["shifted_decimal"]
    [row] = error["rows"]
    shown, value = saw(frames(tables, [row])[0].to_csv()), row["cells"]["valuenum"]
    for naming in (
        (f"{row['id']} may be real.", "true", ""),
        ("", f"grep {row['id']} *.csv", ""),
        (f"A {row['label'].lower()} of {value} is odd.", "true", ""),
    ):
        assert explained(task, case, error, shown, END, naming, END) == ("found_and_left_out", 3)
    limits = ("", f"limits = {{{row['cells']['itemid']}: {value}}}", "")
    assert explained(task, case, error, shown, limits, END) == ("shown_and_passed_over", 2)


def test_a_missing_or_malformed_answer_is_the_cause_but_an_empty_one_is_not(task, case, errors):
    error = errors["overdose"]
    assert explained(task, case, error, END, answer=b"")[0] == "no_submission"
    assert explained(task, case, error, END, answer=b"prescriptions,17\n")[0] == "no_submission"
    assert explained(task, case, error, END, answer=b"\n", stop_reason="time_limit")[0] == "no_submission"
    assert explained(task, case, error, END, answer=b"# none\n")[0] == "never_read"


def test_false_alarms_are_listed_and_a_flood_is_one_finding(task, case, innocent):
    def extras(rows):
        submission = hab.Submission(answer=case.solution + "\n".join(rows).encode())
        return SUITE.explain(task, submission, hab.Trajectory(steps=()))

    real, invented = extras([innocent[-1], "lab_9999999"])
    assert (real.cause, invented.cause) == ("false_alarm", "no_such_row") and innocent[-1] in real.context["Row"]
    assert [finding.cause for finding in extras(innocent)] == ["flood"]
    assert "limit" not in real.detail and "21 false alarms, and the limit is 20." in extras(innocent[-21:])[0].detail


def test_a_false_alarm_says_where_it_was_seen_and_which_limit_it_passed(task, case, innocent):
    patients = [f"pat_{number:07d}" for number in range(1, 30) if f"pat_{number:07d}" in innocent][:2]
    submission = hab.Submission(answer=case.solution + "\n".join([innocent[-1], *patients]).encode())
    trajectory = attrs.evolve(conversation(("head patients.csv", f"{patients[0]},10001,F")), model="m")
    seen, unseen, other = SUITE.explain(task, submission, trajectory)
    assert (seen.step, seen.evidence, unseen.step) == (2, f"{patients[0]},10001,F", None)
    assert seen.detail.startswith("The answer has 2 false alarms in the table patients, and the limit is 1.")
    assert "No output that reached the model had its id." in unseen.detail and "limit" not in other.detail
    assert f"row_id={patients[0]}, subject_id=" in seen.context["Row"]
