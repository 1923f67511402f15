"""Data-quality tasks: their gold is exact and fair, nothing gives it away, and a seed's bytes never change."""

import csv
import gzip
import hashlib
import io
import re
from collections import Counter, defaultdict
from types import SimpleNamespace

import attrs
import pyarrow as pa
import pytest

import hab
from hab.record.splits import split_of
from hab_ehr import mimic_sample
from hab_ehr.quality.draft import Draft
from hab_ehr.quality.kinds import kinds_of
from hab_ehr.quality.tables import Table
from hab_ehr.quality.task import verify
from support import quality_shortcuts as shortcuts
from support.quality_shortcuts import gold_of, measure, solved
from support.suites import cases_of, choose


def build(source="sample", **options):
    """One task of each pair of twins."""
    return list(cases_of("ehr-quality", choose(source, **options)).values())[::2]


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode(), "")))


def source_with(folder, **edits):
    """The sample as a folder, with a function applied to the rows of each named table."""
    mimic_sample.write(folder)
    for name, edit in edits.items():
        rows, text = edit(rows_of(mimic_sample.csv_files()[name])), io.StringIO()
        csv.writer(text).writerows([list(rows[0]), *(row.values() for row in rows)])
        next(folder.glob(f"*/{name}.csv.gz")).write_bytes(gzip.compress(text.getvalue().encode("utf-8-sig"), 1))
    return folder


@pytest.fixture(scope="module")
def cases():
    return [c for seed, level in enumerate(("easy", "medium", "hard")) for c in build(seed=seed, difficulty=level)]


def test_the_oracle_and_the_reference_solver_pass_and_every_kind_occurs(cases):
    for case in cases:
        assert measure(case, case.solution.decode().split())["passed"]
        metrics = measure(case, solved(case))
        assert (metrics["passed"], metrics["n_false_alarms"]) == (1, 0), case.id
    kinds = {error["kind"] for case in cases for error in gold_of(case)["errors"]}
    assert kinds == {kind.name for kind in kinds_of("combined")}
    assert [case.metadata["n_errors"] for case in cases if case.metadata["family"] == "combined"][::2] == [16, 29, 41]


def test_undoing_the_gold_gives_the_source_back(cases):
    """So the gold has every change, and no other cell differs in any way."""
    source = {name: rows_of(mimic_sample.csv_files()[name]) for name in verify.PREFIXES}
    for case in cases[3::4]:
        quoted = {row["id"]: row for error in gold_of(case)["errors"] for row in error["rows"]}
        patients = {row["subject_id"] for row in rows_of(case.inputs["patients.csv"])}
        for name in verify.PREFIXES:
            restored = []
            for number, row in enumerate(rows_of(case.inputs[f"{name}.csv"]), 1):
                assert row.pop("row_id") == verify.row_id(name, number)
                change = quoted.get(verify.row_id(name, number), {"cells": row, "before": {}, "is_added": False})
                assert change["cells"] == row
                restored += [] if change["is_added"] else [tuple((row | change["before"]).values())]
            kept = [tuple(each[column] for column in row) for each in source[name] if each["subject_id"] in patients]
            assert Counter(restored) == Counter(kept)


def test_no_error_is_found_for_free_or_along_with_another(cases):
    for case in cases:
        gold = gold_of(case)
        harmless = {verify.row_id(name, number) for name, numbers in gold["harmless"].items() for number in numbers}
        for error in gold["errors"]:
            assert verify.is_patient(error["accepted"][0]) or harmless.isdisjoint(error["accepted"])
            assert all(measure(case, [row])["n_found"] == 1 for row in error["accepted"])


def test_the_dictionaries_have_exactly_the_codes_in_use(cases):
    for case in cases[2::4]:
        used, listed = (rows_of(case.inputs[f"{name}.csv"]) for name in ("diagnoses_icd", "d_icd_diagnoses"))
        assert {row["icd_code"] for row in used} == {row["icd_code"] for row in listed}


def test_twins_differ_only_in_naming_the_kinds():
    named, unnamed = cases_of("ehr-quality", choose("sample", count=1, family="conflicts", seed=987654321)).values()
    assert (named.inputs, named.private) == (unnamed.inputs, unnamed.private)
    assert "MCHC" in named.instruction and "decimal" not in named.instruction and "MCHC" not in unnamed.instruction
    rule = "at most 20 false alarms, of which at most 1 is in"
    assert rule in unnamed.instruction and rule in unnamed.metadata["eval_criterion"]
    visible = b"".join(named.inputs.values()).decode() + named.instruction
    assert "987654321" not in visible and not set(named.solution.decode().split()) & set(named.instruction.split())


def test_a_seed_gives_the_same_bytes_everywhere_and_another_seed_does_not(cases):
    def digest(case):
        files = (*case.inputs.values(), case.private["gold.json"], case.instruction.encode())
        return hashlib.sha256(b"".join(files)).hexdigest()[:16]

    assert digest(cases[-1]) == "d81060e10c45db77"
    [alone] = cases_of("ehr-quality", choose("sample", seed=2, difficulty="hard", count=50), cases[-1].id).values()
    assert alone == cases[-1]
    assert len({digest(case) for case in (*cases, *build(seed=4, difficulty="hard"))}) == len(cases) + 8


def test_no_patient_is_in_both_splits(cases):
    subjects = defaultdict(set)
    for case in cases:
        for row in rows_of(case.inputs["patients.csv"]):
            subjects[row["subject_id"]].add(case.metadata["subject"])
    assert all(len(names) == 1 for names in subjects.values())
    assert {split_of(case.metadata["subject"]) for case in cases} == {"train", "test"}


def test_no_shortcut_passes(cases):
    for case in cases[:4]:
        tables = shortcuts.tables_of(case)
        assert not any(measure(case, shortcut(tables))["passed"] for shortcut in shortcuts.SHORTCUTS)


@pytest.mark.slow
def test_a_classifier_cannot_tell_planted_rows_by_their_form_but_would_find_a_tell():
    def auroc(cases):
        examples = [shortcuts.form_examples(case, shortcuts.tables_of(case)) for case in cases]
        return shortcuts.form_auroc(shortcuts.form_classifier(examples[::2]), examples[1::2])

    def with_a_tell(case):
        text = case.inputs["labevents.csv"].decode()
        for row in (row for error in gold_of(case)["errors"] for row in error["rows"] if "value" in row["before"]):
            text = re.sub(rf"({row['id']},(?:[^,]*,){{6}})[^,]*", rf"\g<1>{row['before']['value']}", text)
        return attrs.evolve(case, inputs={**case.inputs, "labevents.csv": text.encode()})

    cases = build(count=12, family="combined", difficulty="hard")
    assert auroc(cases) < 0.6 < auroc([with_a_tell(case) for case in cases])


def test_the_sources_own_oddities_cost_nothing_but_sick_values_do(tmp_path):
    def spoil(*changes):
        """Each change goes to a row of its own, which a mark in the last column finds again."""

        def edit(rows):
            for key, text, cells in changes:
                row = next(row for row in rows if row[key] == text and list(row.values())[-1] != "odd")
                row |= {**cells, list(row)[-1]: "odd"}
            return rows

        return edit

    def number(text):
        return {"value": text, "valuenum": text}

    source = source_with(
        tmp_path,
        labevents=spoil(
            ("itemid", "50971", number("44") | {"flag": "abnormal"}),
            ("itemid", "50983", {"valueuom": "g/dL"}),
            ("itemid", "50893", {"storetime": "2100-01-01 00:00:00"}),
            ("itemid", "50912", {"value": "", "valuenum": ""}),
            ("itemid", "50983", {"storetime": ""}),
            ("itemid", "51222", {"ref_range_lower": "14", "ref_range_upper": "18"}),
        ),
        chartevents=spoil(
            ("itemid", "220045", number("0")),
            ("itemid", "220180", number("128")),
            ("itemid", "227457", number("899")),
            ("itemid", "220277", {"charttime": "2100-01-01 00:00:00"}),
        ),
        prescriptions=spoil(
            ("drug", "Aspirin", {"stoptime": "2100-01-01 00:00:00"}),
            ("drug", "Lisinopril", {"dose_val_rx": "1000"}),
            ("drug", "Heparin", {"drug": "Tamoxifen"}),
            ("drug", "Aspirin", {"stoptime": ""}),
        ),
        admissions=spoil(("hospital_expire_flag", "0", {"race": "UNABLE TO OBTAIN"})),
    )
    [case] = build(source, count=1)
    rows = [row for name in verify.PREFIXES for row in rows_of(case.inputs[f"{name}.csv"])]
    odd = [row["row_id"] for row in rows if "odd" in row.values()]
    assert len(odd) == 15 and measure(case, odd)["n_found"] == 0
    assert [row for row in rows if row["row_id"] in verify.judge(odd, gold_of(case))[1]] == []
    assert measure(case, [*odd, *solved(case)])["passed"]
    assert not measure(case, [*solved(case), *(row["row_id"] for row in rows if row.get("flag"))])["passed"]


def test_an_alarm_with_its_limits_reversed_is_an_oddity_and_a_sound_one_is_not(tmp_path):
    def with_alarms(rows):
        rates = [row for row in rows if row["itemid"] == "220045" and row["subject_id"] == rows[0]["subject_id"]]
        for rate, limits in zip(rates, (("120", "60"), ("80", "90"), ("100", "95")), strict=False):
            pairs = zip(("220046", "220047"), limits, strict=True)
            rows += [rate | {"itemid": item, "value": text, "valuenum": text} for item, text in pairs]
        return rows

    [case] = build(source_with(tmp_path, chartevents=with_alarms), count=1)
    alarms = [row for row in rows_of(case.inputs["chartevents.csv"]) if row["itemid"] in ("220046", "220047")]
    charged = {row["value"]: measure(case, [row["row_id"]])["n_false_alarms"] for row in alarms}
    assert charged == {"120": 1, "60": 1, "80": 0, "90": 0, "100": 1, "95": 1}


def test_another_spelling_of_the_source_gives_the_same_task(tmp_path):
    def reordered(rows):
        rows = [row | {"hadm_id": row["hadm_id"] and f"{row['hadm_id']}.0"} for row in rows]  # As pandas saves them.
        return [{"note": "x", **{name.upper(): row[name] for name in reversed(row)}} for row in rows]

    [case], [plain] = build(source_with(tmp_path, labevents=reordered), count=1), build(count=1)
    assert (case.inputs, case.private) == (plain.inputs, plain.private)
    assert case.metadata["restricted"] and case.id != plain.id


def test_planted_numbers_are_spelled_as_the_source_spells_them(tmp_path):
    def as_floats(rows):
        return [row | {"valuenum": row["valuenum"] and str(float(row["valuenum"]))} for row in rows]

    source = source_with(tmp_path, labevents=as_floats, chartevents=as_floats)
    errors = [error for case in build(source, count=2, family="impossible") for error in gold_of(case)["errors"]]
    numbers = [row["cells"]["valuenum"] for error in errors for row in error["rows"] if "valuenum" in row["before"]]
    assert any(text.endswith(".0") for text in numbers) and all(text == str(float(text)) for text in numbers)


def test_planted_doses_and_padded_numbers_are_spelled_as_mimic_spells_them(cases):
    rows = [row for case in cases for error in gold_of(case)["errors"] for row in error["rows"]]
    doses = {row["cells"]["dose_val_rx"] for row in rows if row["column"] == "dose_val_rx"}
    assert any("," in dose for dose in doses)
    assert all(("," in dose) == (float(dose.replace(",", "")) >= 10_000) for dose in doses)

    ph = Table(pa.table({"itemid": ["50820"] * 2, "value": ["7.40", "7.35"], "valuenum": ["7.4", "7.35"]}), "")
    draft = Draft(SimpleNamespace(tables={"labevents": ph}, odd={}), None, 0)
    assert draft.with_value("labevents", ph.row(1), 72.6, 2) == {
        "itemid": "50820",
        "value": "72.60",
        "valuenum": "72.6",
    }


@pytest.mark.parametrize(
    ("table", "edit", "message"),
    [
        ("labevents", lambda rows: [{k: v for k, v in r.items() if k != "flag"} for r in rows], "has no column flag"),
        ("labevents", lambda rows: [r | {"valuenum": "4,5"} for r in rows], "labevents.csv.gz, column valuenum.*4,5"),
        ("icustays", lambda rows: [r | {"intime": "1/2/2150"} for r in rows], "column intime.*1/2/2150"),
        ("d_items", lambda rows: rows[-1:], "d_items.csv.gz has no item 220045"),
        ("patients", lambda rows: rows[:5], "too few patients"),
        ("patients", lambda rows: [*rows, rows[0]], "twice"),
    ],
)
def test_a_bad_source_gets_a_clear_error(tmp_path, table, edit, message):
    with pytest.raises(hab.HabError, match=message):
        build(source_with(tmp_path, **{table: edit}), count=1)


def test_patients_with_no_chart_still_give_tasks(tmp_path):
    source = source_with(tmp_path, chartevents=lambda rows: rows[-1:], prescriptions=lambda rows: rows[-1:])
    assert all(measure(case, solved(case))["passed"] for case in build(source, count=4))


@pytest.mark.slow
def test_the_reference_solver_passes_on_the_demo(real_data):
    [case] = build(real_data / "mimic-iv-demo", count=1, family="combined", difficulty="hard")
    assert (case.metadata["restricted"], case.metadata["licence"], case.metadata["n_errors"]) == (False, "ODbL-1.0", 42)
    assert measure(case, solved(case))["passed"]
    added = [error["rows"][1] for error in gold_of(case)["errors"] if error["kind"] == "weight_jump"]
    assert {row["cells"]["charttime"][-5:] for row in added} == {"00:00"}  # As most real weights are.
