"""Building the tasks of ehr-meds, solving them from their words alone, and running them."""

import csv
import gzip
import io
import re
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner

import hab
from hab.record.query import Entry
from hab.testing import Call, Say, ScriptedModel
from hab_analysis.export.command import export
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.viewer.attempt_data import detail
from hab_ehr import mimic_sample
from hab_ehr.groups import group_of, subject_name
from hab_ehr.meds import reference
from hab_ehr.meds.grading import grade_here
from hab_engine.replay.parents import check_same_ending
from support.meds import CODES, EVENTS, oracle, pack, unpack
from support.suites import cases_of, choose, render

SUITE = hab.registry().suite("ehr-meds")


def solved(case, folder, text=None):
    for name, data in case.inputs.items():
        (folder / name).write_bytes(data)
    reference.solve(folder, text or case.instruction, folder / "answer")
    return grade_here((folder / "answer").read_bytes(), case.private["answer_key.json"])


def rewrite(folder, name, change):
    (path,) = folder.glob(f"*/{name}.csv.gz")
    rows = change(list(csv.DictReader(io.StringIO(gzip.decompress(path.read_bytes()).decode()))))
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    path.write_bytes(gzip.compress(text.getvalue().encode()))
    return folder


@pytest.mark.slow
def test_the_words_alone_give_the_answer_key_on_untidy_tables(tmp_path):
    odd_labs = [
        *({"valueuom": unit} for unit in ("N/A", " ", "µg")),
        *({"valuenum": number, "value": "NEG"} for number in ("", "1e-3", "-.5", "inf", "1,000")),
        {"storetime": ""},
        {"hadm_id": ""},
        {"itemid": "1"},
        {},
    ]
    odd_drugs = [
        {"drug": " Aspirin "},
        {"dose_val_rx": "1-2"},
        {"route": ""},
        {"stoptime": ""},
        {"drug_type": "BASE"},
        {},
    ]
    source = mimic_sample.write(tmp_path / "source")
    for name, odd in (("labevents", odd_labs), ("prescriptions", odd_drugs)):
        rewrite(source, name, lambda rows, odd=odd: [*rows, *(row | each for row in rows[::29] for each in odd)])
    cases = list(cases_of("ehr-meds", choose(source, count=12)).values())
    for case in cases:
        assert solved(case, tmp_path).findings == [], case.id
        assert case.inputs["requirements.md"].decode() == case.instruction and case.metadata["restricted"]
    # The same patients, converted by a script that was written for another task.
    assert solved(cases[0], tmp_path, cases[2].instruction).metrics["events_f1"] < 0.5


def test_a_seed_gives_the_same_tasks_everywhere_and_others_differ(tmp_path):
    cases = cases_of("ehr-meds", choose("sample", count=2))
    assert (
        render(cases["ehr_meds_0_1"], tmp_path).sha256()
        == "4c8dd6445379c417750b696157dd58625644822a463bc9dc09e54998fb0b9aea"
    )
    assert cases_of("ehr-meds", choose("sample", count=9), *cases) == cases
    others = [
        case for seed in range(1, 7) for case in cases_of("ehr-meds", choose("sample", seed=seed, count=2)).values()
    ]
    assert len({case.instruction.partition("### sex")[2] for case in (*cases.values(), *others)}) == 14
    for case in others:
        groups = {group_of(str(each)) for each in unpack(oracle(case))[EVENTS]["subject_id"].unique().to_pylist()}
        assert list(map(subject_name, groups)) == [case.metadata["subject"]]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("icustays", lambda rows: [{"subject_id": "1"}], "icustays.csv.gz has no column first_careunit"),
        ("patients", lambda rows: rows[:5], "too few patients"),
        ("patients", lambda rows: [*rows, rows[0]], "has the patient .* twice"),
        ("patients", lambda rows: [row | {"anchor_age": "old"} for row in rows], "'old' is not a whole number"),
        ("admissions", lambda rows: rows * 2, "has the hadm_id .* twice"),
        ("admissions", lambda rows: [row | {"dischtime": "1/2/2150"} for row in rows], "'1/2/2150' is not a time"),
        ("labevents", lambda rows: [row | {"valuenum": "1e99"} for row in rows], "too large"),
    ],
)
def test_a_bad_table_is_named(name, change, message, tmp_path):
    with pytest.raises(hab.HabError, match=message):
        cases_of("ehr-meds", choose(rewrite(mimic_sample.write(tmp_path), name, change), count=1))


def test_a_missing_table_is_named(tmp_path):
    (mimic_sample.write(tmp_path) / "icu/icustays.csv.gz").unlink()
    with pytest.raises(hab.HabError, match=r"has no icu/icustays\.csv\.gz"):
        SUITE.tasks(choose(tmp_path))


@pytest.mark.slow
def test_the_demo_is_open_and_can_be_solved(real_data, tmp_path):
    selection = choose(real_data / "mimic-iv-demo")
    case = cases_of("ehr-meds", selection, "ehr_meds_0_1")["ehr_meds_0_1"]
    assert solved(case, tmp_path).findings == [] and SUITE.is_published(selection)
    assert (case.metadata["licence"], case.metadata["restricted"]) == ("ODbL-1.0", False)


@pytest.mark.slow
def test_an_agents_archive_is_explained_shown_exported_and_replayed(tmp_path):
    script = Path(reference.__file__).read_text().replace('"dataset_name": name', '"dataset_name": "mine"')
    packing = re.search(r"tar --.*", cases_of("ehr-meds", choose("sample", count=1))["ehr_meds_0_0"].instruction)[0]
    convert = "python3 /tmp/convert.py /workspace/data a.tar && mkdir YOUR_FOLDER && tar -xmf a.tar -C YOUR_FOLDER && "
    convert += packing
    steps = [f"cat > /tmp/convert.py <<'END'\n{script}END", convert]
    chosen = {"suite": "ehr-meds", "source": "sample", "limit": 1}

    def agent(request):
        return Call("bash", {"command": steps[request.turn]}) if request.turn < len(steps) else Say("Done.")

    with ScriptedModel(agent) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        run = hab.run(harness="bash-loop", model="anthropic/claude-sonnet-5-5", out=tmp_path / "run", **chosen)
    (attempt,) = run.attempts()
    assert (attempt.passed, attempt.metadata["causes"]) == (False, ["wrong_dataset_name"])
    assert attempt.metadata["graded_reward"] == 0.875
    entry = Entry(run, attempt)
    assert "data/train/0.parquet: " in (shown := detail(entry, read_attempt(entry), attempt.metadata)["answer"])
    CliRunner().invoke(
        export, [str(run.path), "--format", "parquet", "--out", str(tmp_path / "set")], catch_exceptions=False
    )
    (row,) = (row for path in (tmp_path / "set").glob("*.parquet") for row in reference.pq.read_table(path).to_pylist())
    assert (row["answer"], row["findings"][0]["item"], row["licence"]) == (shown, "dataset.json", "MIT")

    assert [each.result for each in hab.replay(run, out=tmp_path / "again")] == ["reproduced"]
    submission = run.submission(attempt)
    files = unpack(submission.answer)
    check_same_ending(entry, attrs.evolve(submission, answer=pack(files, "w:gz")))
    with pytest.raises(hab.Fault, match="The answer differs"):
        check_same_ending(entry, attrs.evolve(submission, answer=pack(files | {CODES: files[CODES][::-1][1:]})))

    solvers = hab.run(harness=["meds-rules", "oracle"], out=tmp_path / "rules", **chosen).attempts()
    assert [(each.passed, each.metadata["graded_reward"]) for each in solvers] == [(True, 1)] * 2
