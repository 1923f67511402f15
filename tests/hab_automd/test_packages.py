import asyncio
import csv
import io
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.model_selection import train_test_split

import hab
from hab_automd.catalog import catalog
from hab_automd.splits import held_out
from hab_automd.task.verify import KEY_FILE, AnswerKey, grade
from support.suites import cases_of, choose, render

#: The sample submission's ctd, ibs, nbll and ece. Those of `support` are the benchmark's published result.
VECTORS = {
    "support": (0.5041238111966715, 0.2164897871859289, 0.6234599455625838, 0.023820600563380177),
    "metabric": (0.50008189, 0.18332812, 0.61381912, 0.04333703),
    "rotterdam": (0.50014779, 0.21043971, 0.60319992, 0.05126506),
    "rotterdam_gbsg": (0.50024028, 0.16835091, 0.51496344, 0.04350335),
}
SCORES = ("ctd", "ibs", "nbll", "ece")


def graded(case, submission):
    return grade(submission, AnswerKey.parse(case.private[KEY_FILE]))


@pytest.fixture(scope="module")
def real(real_data):
    return cases_of("automd", choose(real_data / "automd"))


@pytest.mark.parametrize("name", VECTORS)
def test_sample_submissions_score_as_published(real, name):
    case = real[f"automd_{name}"]
    metrics = graded(case, case.inputs["sample_submission.csv"])
    assert [metrics[score] for score in SCORES] == approx(VECTORS[name], abs=1e-12 if name == "support" else 1e-8)
    assert metrics["normalized"] == approx(2 * VECTORS[name][0] - 1, abs=1e-7)
    assert case.metadata["as_published"]
    assert not {"duration", "event"} & set(pd.read_csv(io.BytesIO(case.inputs["test_features.csv"])))


def test_curves_that_differ_between_patients(real):
    case = real["automd_support"]
    sample, features = (
        pd.read_csv(io.BytesIO(case.inputs[n]), index_col=0) for n in ("sample_submission.csv", "test_features.csv")
    )
    metrics = graded(case, sample.pow(features["x0"] / 60, axis=0)[::-1].to_csv().encode())
    assert [metrics[score] for score in SCORES] == approx([0.55394278, 0.21215975, 0.61292939, 0.04602675], abs=1e-7)


def test_downloads_in_the_publishers_formats_give_the_same_tasks(real, real_data, tmp_path, monkeypatch):
    """These have no test_rows.csv beside them, so this also checks the splits against that file."""
    mirror = tmp_path / "mirror"
    mirror.mkdir()
    for name, file_name in (("support", "support_train_test"), ("metabric", "metabric_IHC4_clinical_train_test")):
        table = pd.read_csv(real_data / "automd" / f"{name}.csv").to_numpy(np.float32)
        with h5py.File(mirror / f"{file_name}.h5", "w") as file:
            for group, rows in (("train", table[:1000]), ("test", table[1000:])):
                file.update(
                    {f"{group}/x": rows[:, :-2], f"{group}/t": rows[:, -2], f"{group}/e": rows[:, -1].astype(int)}
                )
    rotterdam, gbsg = (pd.read_csv(real_data / "automd" / f"{name}.csv") for name in ("rotterdam", "gbsg"))
    rotterdam.to_csv(mirror / "rotterdam.csv", index_label="rownames", quoting=csv.QUOTE_NONNUMERIC)
    gbsg[::-1].to_csv(mirror / "gbsg.csv")
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HAB_MIRROR", str(mirror))

    with pytest.raises(hab.HabError, match="do not give the published task"):
        cases_of("automd", choose(), "automd_rotterdam_gbsg")
    gbsg.to_csv(mirror / "gbsg.csv")
    assert cases_of("automd", choose(), *real) == real
    shutil.rmtree(mirror)
    assert cases_of("automd", choose(), "automd_metabric")["automd_metabric"] == real["automd_metabric"]


@given(st.integers(5, 60), st.integers(5, 60))
def test_splits_are_those_of_scikit_learn(negatives, positives):
    count = negatives + positives
    strata = np.random.default_rng(0).permutation([False] * negatives + [True] * positives).tolist()
    assert held_out(count) == train_test_split(range(count), test_size=0.2, random_state=42)[1]
    # Where the classes tie for the last place, it draws lots. The benchmark's table has no such tie.
    if 2 * (positives * len(held_out(count)) % count) != count:
        _, expected = train_test_split(range(count), test_size=0.2, random_state=42, stratify=strata)
        assert sorted(held_out(count, strata)) == sorted(expected)


@pytest.fixture
def table(tmp_path):
    """A user's own copy of a source table."""
    return shutil.copy(catalog(choose("sample"))["automd_sample"].tables["sample"], tmp_path / "support.csv")


def test_other_tables_and_listed_rows_are_used_and_marked(table, capsys):
    clean = cases_of("automd", choose(table.parent))
    assert clean["automd_support"].metadata["as_published"] is False
    assert "not comparable" in capsys.readouterr().err
    table.write_bytes(table.read_text().upper().replace(",", ";").replace(".", ",").encode("utf-8-sig"))
    assert cases_of("automd", choose(table.parent)) == clean

    table.with_name("test_rows.csv").write_text("task,source_row,patient_id\nsupport,3,b\nsupport,1,a\nother,9,c\n")
    inputs = cases_of("automd", choose(table.parent))["automd_support"].inputs
    assert [line[:2] for line in inputs["test_features.csv"].splitlines()[1:]] == [b"b,", b"a,"]
    assert [line[:2] for line in inputs["train.csv"].splitlines()[1:4]] == [b"0,", b"2,", b"4,"]
    table.with_name("test_rows.csv").write_text("task,source_row,patient_id\nsupport,999,a\n")
    with pytest.raises(hab.HabError, match="not in its table"):
        cases_of("automd", choose(table.parent))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("x0,duration\n1,2\n", "no column event"),
        ("x0,duration,event\n1,2,1\nNA,3,0\n", "line 3: x0 is 'NA'"),
        ('x0,duration,event\n1,"1,200",1\n', "line 2: duration is '1,200'"),
        ("x0,duration,event\n1,-2,1\n", "line 2: duration is '-2'"),
        ("x0,duration,event\n1,2,2\n", "line 2: event is '2'"),
        ("x0,duration,event\n1,2\n", "line 2: 2 cells under 3 names"),
        ("x0,duration,event\n1,2,0\n", "too few events"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(table, text, message):
    table.write_text(text)
    with pytest.raises(hab.HabError, match=message):
        cases_of("automd", choose(table.parent))


def write_package(folder, labels, sample, **public):
    (folder / "private").mkdir(parents=True)
    (folder / "public").mkdir()
    if "ICULOS" in labels:
        pd.DataFrame(labels).to_parquet(folder / "private/test_labels.parquet")
        pd.DataFrame(labels).iloc[:, :2].to_parquet(folder / "public/test_features.parquet")
    else:
        pd.DataFrame(labels).to_csv(folder / "private/test_labels.csv", index=False)
    keys = {name: labels[name] for name in list(labels)[: 2 if "ICULOS" in labels else 1]}
    pd.DataFrame(keys | sample).to_csv(folder / "public/sample_submission.csv", index=False)
    for name, text in {"description.md": "Predict.", "validate.py": "# The package's own.", **public}.items():
        (folder / "public" / name).write_text(text)


@pytest.fixture
def packages(tmp_path):
    folder, both = tmp_path / "packages", {"PredictedProbability": 0.5, "PredictedLabel": 1}
    write_package(folder / "mimiciv", {"stay_id": [5, 3, 4], "label": [1, 0, 0]}, {"PredictedProbability": 0.3})
    write_package(folder / "physionet2012", {"record_id": [1, 2, 3, 4], "label": [1, 0, 0, 0]}, both)
    hours = {"patient": ["p01"] * 20, "ICULOS": range(20, 0, -1), "SepsisLabel": [1] * 10 + [0] * 10, "hospital": "A"}
    write_package(folder / "sepsis", hours, both)
    outcomes = {"patient_id": ["a", "b", "c"], "duration": [1.5, 1.5, 9], "event": [1, 0, 1]}
    grid = {"time_grid.csv": "column,time\nt_000,0\nt_001,2\n"}
    write_package(folder / "nhanes", outcomes, {"t_000": 1, "t_001": 0.5}, **grid)
    return folder


@pytest.mark.parametrize(
    ("name", "metric", "sample_score"),
    [
        ("mimiciv", "auroc", 0.5),
        ("physionet2012", "min_se_ppv", 0.25),
        ("sepsis", "utility", 17.3 / 17.5),
        ("nhanes", "ctd", 0.5),
    ],
)
def test_every_kind_of_package(packages, tmp_path, name, metric, sample_score):
    case = cases_of("automd", choose(packages))[f"automd_{name}"]
    assert {case.id: case} == cases_of("automd", choose(packages / name))
    public = {path.name: path.read_bytes() for path in (packages / name / "public").iterdir()}
    assert case.inputs == public | {"check_submission.py": case.inputs["check_submission.py"]}
    assert case.metadata["primary_metric"] == metric
    assert any("pyarrow" in pin for pin in case.packages) == (name == "sepsis")

    task, suite = render(case, tmp_path), hab.registry().suite("automd")
    sample, best = (
        asyncio.run(suite.score(task, hab.Submission(answer=answer), None))
        for answer in (public["sample_submission.csv"], case.solution)
    )
    assert (sample.metrics[metric], best.reward, best.passed) == (approx(sample_score), approx(1), None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "public/labels.csv").symlink_to("../private/test_labels.csv"), "links into private"),
        (lambda folder: (folder / "public/description.md").unlink(), "no public/description.md"),
        (lambda folder: shutil.rmtree(folder / "private"), "Cannot read .*test_labels.csv"),
        (lambda folder: (folder / "private/test_labels.csv").write_text("patient_id\na\n"), "not list the same rows"),
        (lambda folder: (folder / "public/time_grid.csv").write_text("column,time\nt_000,2\nt_001,0"), "ascending"),
    ],
)
def test_a_damaged_package_is_refused(packages, damage, message):
    damage(packages / "nhanes")
    with pytest.raises(hab.HabError, match=message):
        cases_of("automd", choose(packages / "nhanes"))


@pytest.mark.slow
def test_the_checker_runs_alone_beside_the_data(tmp_path):
    for name, data in cases_of("automd", choose("sample"), "automd_sample")["automd_sample"].inputs.items():
        (tmp_path / name).write_bytes(data)

    def check(name):
        command = [sys.executable, "-I", "-S", tmp_path / "validate.py", tmp_path / name]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout.split(":")[0]

    assert [check(name) for name in ("sample_submission.csv", "train.csv", "absent")] == [
        (0, "Valid"),
        (1, "Invalid"),
        (1, "Invalid"),
    ]


def test_options():
    case = cases_of("automd", choose("sample", hours=0.5, packages="lightgbm==4.6.0 numpy==2.2.6"))["automd_sample"]
    assert (case.timeout_sec, "0.5 hours" in case.instruction, "lightgbm" in case.instruction) == (1800, True, True)
    assert [pin for pin in case.packages if pin.startswith("numpy")] == ["numpy==2.2.6"]
    for options in ({"hours": 0}, {"hour": 1}):
        with pytest.raises(hab.HabError, match="option"):
            cases_of("automd", choose("sample", **options))
