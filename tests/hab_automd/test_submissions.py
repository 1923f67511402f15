import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_automd.task import validate
from hab_automd.task.verify import AnswerKey, grade

CURVES = AnswerKey(["patient_id", "t_000", "t_001"], [("a",), ("7",)], [True, True], [1, 2], [0, 1])
LABELS = AnswerKey(["record_id", "PredictedProbability", "PredictedLabel"], [("1",), ("2",)], [True, False])
CLEAN = "patient_id,t_000,t_001\na,1,0.25\n7,1,0.5\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        b"\n" + CLEAN.replace("\n", "\n\n,,\n").encode(),
        b'"patient_id","t_000","t_001"\n"007",1.0,5e-1\n"a",1.0000009,.25',
        CLEAN.replace("7", "7.0").encode(),
    ],
)
def test_a_file_scores_the_same_however_it_was_saved(saved):
    assert grade(saved, CURVES) == grade(CLEAN.encode(), CURVES) | {"valid": True, "ctd": 1.0}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "the file is empty"),
        ("patient_id,t_000,t_001\n", "2 of 2 test rows are missing, such as 'a'"),
        ("," + CLEAN, "column 1 of the header is '', and must be 'patient_id' (write no index column)"),
        ("patient_id,t_001,t_000\n", "column 2 of the header is 't_001', and must be 't_000'"),
        ("patient_id,t_000\n", "column 3 of the header is absent"),
        (CLEAN + "a,1,1\n", "line 4: 'a' is repeated"),
        (CLEAN + "\x1b[2J,1,1\n", r"line 4: '\x1b[2J' is not a test row"),
        (CLEAN + "a,1\n", "line 4: there are 2 cells, not 3"),
        (CLEAN.replace("1,0.5", "0.4,0.5"), "line 3: the survival curve rises at t_001"),
        (CLEAN + "x" * 200_000, "is not CSV"),
        *((CLEAN.replace("0.5", cell), "must be a number from 0 to 1") for cell in ("nan", "inf", "-0.1", "", "0_1")),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_an_invalid_file_scores_zero_with_the_reason(text, reason):
    csv.field_size_limit(131_072)  # Python's default, as in the verifier's process. Reading a user's table raises it.
    metrics = grade(text.encode(), CURVES)
    assert (metrics["valid"], metrics["normalized"]) == (False, 0)
    assert reason in metrics["reason"]


def test_only_curves_get_the_tolerance_and_labels_are_binary():
    header = "record_id,PredictedProbability,PredictedLabel\n"
    assert grade(f"{header}2,0.1,0.0\n1,0.9,True".encode(), LABELS)["normalized"] == 1
    assert "from 0 to 1" in grade(f"{header}1,1.0000001,1\n2,0,0".encode(), LABELS)["reason"]
    assert "0 or 1" in grade(f"{header}1,1,0.5\n2,0,0".encode(), LABELS)["reason"]


def test_worse_than_chance_is_clipped_to_zero():
    metrics = grade(CLEAN.replace("0.25", "0.75").encode(), CURVES)
    assert (metrics["ctd"], metrics["normalized"]) == (0, 0)


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(validate, "MAX_BYTES", len(CLEAN) - 1)
    assert "over the limit" in grade(CLEAN.encode(), CURVES)["reason"]


@given(st.integers(0, len(CLEAN)), st.integers(0, 4), st.binary(max_size=20) | st.text(max_size=9).map(str.encode))
def test_any_bytes_get_a_score(at, cut, noise):
    metrics = grade(CLEAN.encode()[:at] + noise + CLEAN.encode()[at + cut :], CURVES)
    assert 0 <= json.loads(json.dumps(metrics, allow_nan=False))["normalized"] <= 1
