"""Notes as they were written, and charts of several documents. The notes are model-written."""

import csv
import io
import json
from html import escape

import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from hab_matching.audit.auditors import read_patient
from hab_matching.sources.topics import read_topics
from support.matching import build, grades, write_source
from support.registry import study, write_clinic

LABS = '      Value  Prior\nANC          0.4\n\n\n\nK\t\t4.1 "low" , "" ;\n  Na   139'


def table(*rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def read(folder, text):
    return read_topics(put(folder, {"topics.txt": text}) / "topics.txt")


LAYOUTS = {
    "notes/1.txt": f"\n \n{LABS}\n\n".replace("\n", "\r\n"),
    "notes.csv": table(("patient_id", "note"), (1, LABS)),
    "topics.csv": table(("id", "text"), (1, LABS)),
    "topics.tsv": table(("text", "id"), (LABS, 1), delimiter="\t"),
    "topics.jsonl": json.dumps({"id": 1, "text": LABS.replace("\n", "\r\n")}),
    "topics.xml": f'<topics>\n  <topic number="1">\n{escape(LABS)}\n  </topic>\n</topics>',
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_note_reaches_the_agent_with_its_spacing(tmp_path, name):
    folder = write_source(tmp_path / "ward", {"1": grades(3, 3)})
    (folder / "topics.xml").unlink()
    (task,) = build(tmp_path / "tasks", put(folder, {name: LAYOUTS[name]}))
    assert task.inputs()["topic.txt"].decode() == LABS


@pytest.mark.slow
def test_an_attempt_on_a_collapsed_note_is_rescored_unless_it_had_columns(tmp_path):
    notes = {"notes/ana.txt": "Asthma.  Since\n\n\n\nbirth.", "notes/ben.txt": LABS}
    clinic = put(write_clinic(tmp_path / "clinic", [study(0)]), {n: " ".join(t.split()) for n, t in notes.items()})
    hab.run(harness="nop", source=str(clinic), out=tmp_path / "old")
    put(clinic, notes | {"qrels.txt": "ana 0 NCT90000000 2\nben 0 NCT90000000 2"})
    CliRunner().invoke(shell, ["rescore", f"{tmp_path}/old", "--source", str(clinic), "--out", f"{tmp_path}/new"])
    ana, ben = sorted(hab.Run(tmp_path / "new").attempts(), key=lambda each: each.task_id)
    assert (ana.passed, ana.metadata["inputs_changed"], ben.error.kind) == (False, True, "inputs_changed")


def test_a_questionnaires_answer_keeps_its_spacing(tmp_path):
    text = json.dumps({"id": 1, "template": "gout", "fields": {"labs": LABS, "age": " 9 "}})
    assert read(tmp_path, text) == {"1": f"Patient questionnaire -- gout\n\nlabs:\n{LABS}\nage: 9"}


def test_a_folder_is_one_patient(tmp_path, capsys):
    files = {
        "visit 10.txt": "Better.",
        "visit 2.md": "Worse.",
        "scans/mri.txt": LABS,
        "ct.pdf": "%PDF-",
        "~$x.txt": "x",
    }
    folder = put(write_clinic(tmp_path / "clinic", [study(0)]), {f"notes/p.1/{n}": text for n, text in files.items()})
    notes = {task.metadata["topic_id"]: task.inputs()["topic.txt"].decode() for task in build(tmp_path / "t", folder)}
    assert list(notes) == ["ana", "ben", "p.1"]
    assert notes["p.1"] == (
        f"=== Document 1 of 3: scans/mri.txt ===\n{LABS}\n\n"
        "=== Document 2 of 3: visit 2.md ===\nWorse.\n\n"
        "=== Document 3 of 3: visit 10.txt ===\nBetter."
    )
    said = capsys.readouterr().err
    assert "ct.pdf is not in the chart of p.1" in said and "1 patient with several documents (p.1 has 3)" in said


def test_two_patients_may_have_documents_of_one_name(tmp_path):
    put(tmp_path, {"notes/a/mri.txt": "Clear.", "notes/b/mri.txt": "A mass."})
    assert hab.registry().source(str(tmp_path)).topics() == {
        "a": "=== Document 1 of 1: mri.txt ===\nClear.",
        "b": "=== Document 1 of 1: mri.txt ===\nA mass.",
    }


ROWS = [("p1", "MRI", "2030-02-01", "A mass."), ("p2", "Letter", "", "Well."), ("p1", "Labs", "2030-01-05", LABS)]
CHARTS = {
    "p1": f"=== Document 1 of 2: Labs, 2030-01-05 ===\n{LABS}\n\n=== Document 2 of 2: MRI, 2030-02-01 ===\nA mass.",
    "p2": "=== Document 1 of 1: Letter ===\nWell.",
}


@pytest.mark.parametrize(
    "header",
    [
        ("id", "name", "date", "text"),
        ("Patient ID", "Title", "Note date", "Note"),
        ("subject_id", "note_type", "charttime", "text"),
        ("person_id", "note_title", "note_date", "note_text"),
    ],
)
def test_rows_that_share_an_id_are_one_patient(tmp_path, header):
    lines = "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in ROWS[::-1])
    assert read(tmp_path, table(header, *ROWS, ROWS[0])) == read(tmp_path, lines) == CHARTS


def test_a_table_of_own_patients_needs_no_judgments(tmp_path):
    put(tmp_path / "a", {"notes.csv": table(("id", "title", "date", "text"), *ROWS), "a.json": json.dumps(study(0))})
    assert [task.inputs()["topic.txt"].decode() for task in build(tmp_path / "t", tmp_path / "a")] == [*CHARTS.values()]


def test_a_workbook_of_notes_is_refused_with_how_to_save_it(tmp_path):
    with pytest.raises(hab.HabError, match=r"notes.xlsx is not in a form.*CSV UTF-8"):
        hab.registry().source(str(put(tmp_path, {"notes.xlsx": "PK"})))


def test_a_date_that_could_be_read_two_ways_is_kept_and_not_sorted(tmp_path):
    (text,) = read(tmp_path, "id,date,text\n1,03/02/2030,a\n1,01/04/2030,b\n").values()
    assert text == "=== Document 1 of 2: 03/02/2030 ===\na\n\n=== Document 2 of 2: 01/04/2030 ===\nb"


def test_a_patients_own_name_is_not_passed_on(tmp_path):
    assert "Roe" not in str(read(tmp_path, "id,name,text\n1,Jo Roe,a\n1,Jo Roe,b\n2,Al Roe,c\n"))


def test_a_table_with_one_text_each_gets_headings_only_to_keep_its_dates(tmp_path):
    assert read(tmp_path, "id,title,text\n1,MRI,a\n1,MRI,a\n") == {"1": "a"}
    assert read(tmp_path, "id,date,text\n1,2019-01-01,a\n") == {"1": "=== Document 1 of 1: 2019-01-01 ===\na"}


@pytest.mark.parametrize(
    ("dates", "order"),
    [
        (("2030-05-01 14:00", "2030-05-01 09:00", "2030-04-30"), "cba"),
        (("2030-05-01 14:00 America/Chicago", "2030-05-01 09:00 America/Chicago", "2030-04-30"), "cba"),
        (("2030-05-01 9:00", "2030-05-01 14:00", "2030-04-30"), "cab"),
        (("2030-05-01 11:00 AM", "2030-05-01 02:00 PM", "2030-04-30"), "cab"),
    ],
)
def test_a_time_counts_only_if_it_sorts_as_text(tmp_path, dates, order):
    (text,) = read(tmp_path, table(("id", "date", "text"), *zip("111", dates, "abc", strict=True))).values()
    assert "".join(text.split("\n")[1::3]) == order


def test_an_undated_finding_that_recurs_is_kept(tmp_path):
    (text,) = read(tmp_path, "id,text\n1,ECOG 0\n1,ECOG 0\n1,ECOG 3\n1,ECOG 0\n").values()
    assert text.split("\n")[1::3] == ["ECOG 0", "ECOG 3", "ECOG 0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mrn,description,note_body\n1,Progress note,A woman of 58 with gout.\n", "note_body holds more text"),
        ('{"id": 1, "summary": "Gout.", "full_text": "A woman of 58 with gout."}', "full_text holds more text"),
        ('{"id": 1, "text": ["A woman of 58."], "summary": "Gout."}', "not a topic"),
        ("Patient,MRN,Note\nJo Roe,555,Gout\nJo Roe,777,Asthma\n", "line 3 has the id of line 2, but another patient"),
        ("Case Number,MRN,Report Text\n1,555,Gout\n2,555,Asthma\n", "line 3 has the patient of line 2, but another id"),
        ("id,PAT_MRN_ID,text\n1,555,Gout\n2,555,Asthma\n", "line 3 has the patient of line 2, but another id"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(hab.HabError, match=message):
        read(tmp_path, text)


def test_columns_that_no_agent_gets_are_named(tmp_path, capsys):
    assert read(tmp_path, "patient_id,ecog,blank,note\n1,3,,Has gout.\n") == {"1": "Has gout."}
    assert "in the column note. No agent is given ecog." in capsys.readouterr().err


def test_two_ages_in_a_chart_rule_nobody_out(tmp_path):
    (text,) = read(tmp_path, 'id,text\n1,"Age: 40\nSex: F"\n1,"Mother\nAge: 70"\n').values()
    assert (read_patient(text).age, read_patient(text).sex) == (None, "female")
