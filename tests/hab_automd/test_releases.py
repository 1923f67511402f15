"""The tasks that are built from the UCI diabetes table and from PhysioNet 2012."""

import asyncio
import hashlib
import io
import shutil
import tarfile
import zipfile

import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.model_selection import train_test_split

import hab
from hab_automd import archives, samples
from hab_automd.physionet2012 import read_stays
from hab_automd.releases import PHYSIONET2012, UCI_DIABETES
from hab_automd.task.verify import KEY_FILE, AnswerKey, grade
from support.predicting import table
from support.suites import cases_of, choose, render

VARIANTS = ["automd_uci_diabetes", "automd_uci_diabetes_brier", "automd_uci_diabetes_ece"]
RECORD = "Time,Parameter,Value\n00:00,RecordID,{}\n00:00,Age,54\n00:00,Height,-1\n01:07,Temp,-17.8\n47:59,AST,1.1e+04\n"


def labels_of(case):
    key = AnswerKey.parse(case.private[KEY_FILE])
    return {name: label for (name,), label in zip(key.keys, key.events, strict=True)}


@pytest.fixture
def encounters(tmp_path):
    (tmp_path / "uci").mkdir()
    (tmp_path / "uci/diabetic_data.csv").write_text(samples.encounters())
    return tmp_path / "uci/diabetic_data.csv"


def write_stays(folder):
    for letter, first in zip("abc", (10, 20, 30), strict=True):
        (folder / f"set-{letter}").mkdir(parents=True)
        for record in (first, first + 1):
            (folder / f"set-{letter}/{record}.txt").write_text(RECORD.format(record))
        header = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
        (folder / f"Outcomes-{letter}.txt").write_text(f"{header}{first},6,1,5,-1,0\n{first + 1},16,8,8,7,1\n")
    return folder


@pytest.fixture
def stays(tmp_path):
    return write_stays(tmp_path / "stays")


def test_encounters_are_encoded_and_split_as_pandas_and_scikit_learn_do(encounters):
    cases = cases_of("automd", choose(encounters.parent))
    assert list(cases) == VARIANTS
    case = cases[VARIANTS[0]]
    raw = pd.read_csv(encounters, na_values="?").drop(columns=["weight", "payer_code", "medical_specialty"])
    raw["label"] = raw.pop("readmitted").eq("<30").astype(int)
    for name in raw.select_dtypes(exclude="number"):
        raw[name] = pd.Series(pd.factorize(raw[name], sort=True)[0]).where(lambda code: code >= 0).astype(float)
    ever = raw.groupby("patient_nbr")["label"].max()
    assert len(ever) < len(raw)
    is_test = raw["patient_nbr"].isin(train_test_split(ever.index, test_size=0.2, random_state=42, stratify=ever)[1])
    assert case.inputs["train.csv"].decode() == raw[~is_test].to_csv(index=False)
    hidden = raw[is_test].sample(frac=1, random_state=4242).reset_index(drop=True)
    test = table(case, "test_features.csv")
    assert test.iloc[:, 1:].equals(hidden.iloc[:, 2:-1])
    assert list(test["encounter_id"].map(labels_of(case))) == list(hidden["label"])

    asked = [each.inputs["description.md"].decode().split("## Metric")[1] for each in cases.values()]
    assert [("AUROC" in text, "Brier" in text, "ECE" in text) for text in asked] == [(1, 0, 0), (0, 1, 0), (1, 0, 1)]
    assert len({(each.metadata["data_sha256"], each.metadata["subject"]) for each in cases.values()}) == 1


def test_the_variants_keep_the_benchmarks_reward_and_train_on_what_they_ask_for(encounters, tmp_path):
    suite, rewards = hab.registry().suite("automd"), []
    for case in cases_of("automd", choose(encounters)).values():
        task, overconfident = render(case, tmp_path), case.solution.replace(b",0\n", b",0.9\n")
        for answer in (case.solution, overconfident, None):
            score = asyncio.run(suite.score(task, hab.Submission(answer=answer), None))
            rewards.append((score.reward, suite.graded_reward(task, hab.Submission(answer=answer), score)))
    error = 0.9 * (1 - np.mean(list(labels_of(case).values())))
    assert rewards[:6] == [(1, None), (1, None), (0, None), (1, 1), (1, 0), (0, 0)]
    assert rewards[6:] == [(1, 1), (1, approx(1 - error)), (0, 0)]


def test_the_table_may_be_saved_or_packed_in_other_ways(encounters):
    clean = cases_of("automd", choose(encounters.parent), VARIANTS[0])
    text = pd.read_csv(encounters, dtype=str, na_filter=False).iloc[:, ::-1].to_csv(sep=";", index=False)
    encounters.unlink()
    with zipfile.ZipFile(encounters.with_name("dataset_diabetes.zip"), "w") as archive:
        archive.writestr("dataset_diabetes/diabetic_data.csv", text.replace("\n", "\r\n").encode("utf-8-sig"))
        archive.writestr("__MACOSX/dataset_diabetes/._diabetic_data.csv", b"\0")
    assert cases_of("automd", choose(encounters.parent), VARIANTS[0]) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patient_nbr", "patient", "has no column patient_nbr"),
        ("A1Cresult", "HbA1c", "has no column A1Cresult"),
        ("\n5001,", "\n5000,", "line 3: encounter_id is '5000'"),
        (",NO\n", ",no\n", "readmitted is 'no'"),
        ("<30", "NO", "do not give both outcomes"),
    ],
)
def test_a_bad_table_of_encounters_is_refused(encounters, old, new, message):
    encounters.write_text(encounters.read_text().replace(old, new))
    with pytest.raises(hab.HabError, match=message):
        cases_of("automd", choose(encounters.parent))


def test_stays_train_on_set_a_and_test_on_the_others(stays):
    [case] = cases_of("automd", choose(stays)).values()
    rows = "{0},0,Age,54\n{0},0,Height,\n{0},67,Temp,-17.8\n{0},2879,AST,11000\n"
    header, ids = (
        "record_id,minutes,parameter,value\n",
        [f"t000{n}" for n in np.random.default_rng(1042).permutation(4)],
    )
    assert case.inputs["train_series.csv"].decode() == header + rows.format(10) + rows.format(11)
    assert case.inputs["test_features.csv"].decode() == header + "".join(map(rows.format, ids))
    assert case.inputs["train_labels.csv"] == b"record_id,label\n10,0\n11,1\n"
    assert labels_of(case) == dict(zip(ids, [False, True, False, True], strict=True))
    assert (case.metadata["primary_metric"], case.metadata["as_published"]) == ("min_se_ppv", False)
    assert case.metadata["restricted"] and "credit" not in case.metadata
    assert not hab.registry().suite("automd").is_published(choose(stays))


def test_stays_may_be_saved_or_packed_in_other_ways(stays):
    clean = cases_of("automd", choose(stays))
    path = stays / "set-a/10.txt"
    lines = (";".join(f'"{cell}"' for cell in line.split(",")[::-1]) for line in path.read_text().splitlines())
    path.write_bytes("\r\n\r\n".join(lines).replace(".", ",").encode("utf-8-sig"))
    (stays / "set-a/README.txt").write_text("Not a record.")
    for letter, kind in (("b", "gztar"), ("c", "zip")):
        shutil.make_archive(stays / f"set-{letter}", kind, stays, f"set-{letter}")
        shutil.rmtree(stays / f"set-{letter}")
    assert cases_of("automd", choose(stays)) == clean


def replace(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


def share_a_record(folder):
    (folder / "set-c/30.txt").rename(folder / "set-c/10.txt")
    replace("Outcomes-c.txt", "30,", "10,")(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "set-c"), "has no set-c.tar.gz"),
        (lambda folder: (folder / "set-b.tar.gz").write_text("<html>"), "Cannot read .*set-b.tar.gz"),
        (lambda folder: (folder / "set-b/21.txt").unlink(), "lacks 1 of the records .* such as 21"),
        (lambda folder: (folder / "set-b/22.txt").touch(), "Outcomes-b.txt lacks 1 of the records"),
        (share_a_record, "record 10 is in the sets a and c"),
        (replace("Outcomes-a.txt", "Survival", "Days"), "has no column Survival"),
        (replace("set-b/21.txt", "Parameter", "Name"), "21.txt needs one column Parameter"),
        (replace("set-b/21.txt", "01:07", "1.07"), "21.txt, line 5: Time is '1.07'"),
        (replace("set-b/21.txt", "54", "inf"), "21.txt, line 3: Value is 'inf'"),
        (replace("set-b/21.txt", ",54", ""), "21.txt, line 3: a row does not have 3 cells"),
        (replace("set-b/20.txt", ",54", ',"54'), "unclosed quotation mark"),
    ],
)
def test_damaged_stays_are_refused(stays, damage, message):
    damage(stays)
    with pytest.raises(hab.HabError, match=message):
        cases_of("automd", choose(stays))


def test_an_archive_that_unpacks_past_the_limit_is_refused(stays, monkeypatch):
    with tarfile.open(stays / "set-a.tar.gz", "w:gz") as archive:
        (member := tarfile.TarInfo("set-a/10.txt")).size = 2 << 20
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    monkeypatch.setattr(archives, "MAX_BYTES", 1 << 20)
    with pytest.raises(hab.HabError, match="more than the limit of 1 MiB"):
        cases_of("automd", choose(stays))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return PHYSIONET2012.open_path(write_stays(tmp_path_factory.mktemp("stays"))).paths


@settings(max_examples=60)
@given(st.integers(0, len(RECORD)), st.integers(0, 4), st.text(',"\n:.-e10a \xe9', max_size=5))
def test_any_record_is_read_or_refused_and_spoils_no_other(paths, at, cut, noise):
    (paths["set-a.tar.gz"] / "10.txt").write_text((RECORD[:at] + noise + RECORD[at + cut :]).replace("{}", "10"))
    try:
        events = read_stays(paths).events
    except hab.HabError:
        return
    assert events.minutes[events.stay == 1].tolist() == [0, 0, 67, 2879]
    assert len(pd.read_csv(io.BytesIO(events.as_csv(list("uvwxyz"))))) == len(events.stay)


def test_downloads_are_checked_and_carry_their_terms(encounters, tmp_path, monkeypatch):
    [(name, published)] = UCI_DIABETES.files.items()
    served = tmp_path / published.url.rpartition("/")[2]
    with zipfile.ZipFile(served, "w") as archive:
        archive.write(encounters, name)
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HAB_MIRROR", str(tmp_path))
    pinned = attrs.evolve(published, sha256=hashlib.sha256(served.read_bytes()).hexdigest())
    monkeypatch.setitem(UCI_DIABETES.files, name, pinned)
    facts = cases_of("automd", choose(), VARIANTS[0])[VARIANTS[0]].metadata
    assert (facts["restricted"], facts["licence"], "Strack" in facts["credit"]) == (False, "CC-BY-4.0", True)
    assert "Auto-MD-bench" in facts["credit"] and hab.registry().suite("automd").is_published(choose(served))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "licence", "sizes"),
    [
        ("uci-diabetes", "uci_diabetes", "CC-BY-4.0", {"train.csv": 81_347, "sample_submission.csv": 20_419}),
        ("physionet2012", "physionet2012", "ODC-By-1.0", {"train_labels.csv": 4000, "sample_submission.csv": 8000}),
    ],
)
def test_the_real_files_give_the_published_tasks(real_data, folder, name, licence, sizes):
    selection = choose(real_data / folder)
    [case] = cases_of("automd", selection, f"automd_{name}").values()
    assert [case.metadata[key] for key in ("as_published", "restricted", "licence")] == [True, False, licence]
    assert hab.registry().suite("automd").is_published(selection)
    assert {file: case.inputs[file].count(b"\n") - 1 for file in sizes} == sizes
    key = AnswerKey.parse(case.private[KEY_FILE])
    assert [grade(answer, key)["normalized"] for answer in (case.solution, case.inputs["sample_submission.csv"])] == [
        1,
        0,
    ]
