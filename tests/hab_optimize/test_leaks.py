"""Which prompts hold gold or a patient's text, in several suites. Ordinary advice must pass."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.cli import Choice
from hab_engine.building import build_tasks
from hab_matching.task_files import read_gold
from hab_optimize.leaks import Leaks
from hab_optimize.reflection import prompt_in

ADVICE = """\
Read the patient's age, sex and diagnosis first. A trial is open only if the patient meets all of its inclusion
criteria and none of its exclusion criteria applies. Watch for an ECOG status of 0 to 1, HbA1c over 7.5%, platelets of
at least 100000 per microlitre, pregnancy or breastfeeding, and a history of myocardial infarction within the past 6
months. Ask about the history of the present illness, examine the patient, and order a complete blood count. An id
looks like NCT01234567."""


def build(folder, suite, limit):
    return build_tasks(Choice(suite_name=suite, selection=hab.Selection(sources=("sample",)), limit=limit), folder)


@pytest.fixture(scope="module")
def matching(tmp_path_factory):
    return build(tmp_path_factory.mktemp("matching"), "trial-matching", 2)


def words(data, first, n):
    return " ".join(data.decode().split()[first : first + n])


def test_trial_matching_rejects_gold_and_notes_in_any_form(matching):
    leaks, gold, note = Leaks(matching, ""), read_gold(matching[1])[0], matching[0].inputs()["topic.txt"]
    wide = "".join(chr(ord(each) + 0xFEE0) for each in gold)
    for form in (
        gold,
        gold.lower(),
        f"NCT {gold[3:]}",
        f"`{gold}`,",
        f"NCT.{gold[3:]}",
        f"{gold[:7]}-{gold[7:]}",
        wide,
    ):
        assert leaks.found_in(f"{ADVICE} List {form}.") == "it holds a gold id"
    for form in (words(note, 3, 8), words(note, 3, 8).upper(), words(note, 3, 8).replace(" ", "\n> ")):
        assert leaks.found_in(f'{ADVICE} For example: "{form}"') == "it holds a patient's text"


def test_advice_the_instruction_a_trials_criteria_and_the_starts_own_words_pass(matching):
    inputs = matching[0].inputs()
    record = next(data for name, data in inputs.items() if name.startswith("trials/"))
    example = f"{words(inputs['topic.txt'], 0, 30)} fits {read_gold(matching[0])[0]}."
    criteria = words(record.partition(b"Inclusion")[2], 0, 30)
    assert len(criteria.split()) == 30
    assert Leaks(matching, "").found_in(f"{matching[0].instruction}\n{ADVICE}\n{criteria}") is None
    assert Leaks(matching, example).found_in(f"{ADVICE}\n{example}") is None
    assert Leaks(matching, "").found_in(example)


@pytest.mark.parametrize(("suite", "hidden"), [("medrbench", None), ("encounters", "patient.json")])
def test_other_suites_reject_what_the_agent_is_given_or_must_ask_for(tmp_path, suite, hidden):
    tasks = build(tmp_path, suite, 3)
    leaks = Leaks(tasks, "")
    text = max(tasks[0].private(hidden).split(b'"'), key=len) if hidden else tasks[0].inputs()["case.md"]
    assert leaks.found_in(f"{ADVICE} {words(text, 0, 12)}") == "it holds a patient's text"
    assert leaks.found_in(f"{tasks[0].instruction}\n{ADVICE}", tasks) is None
    answers = {task.id: next(iter(hab.registry().suite(suite).reference(task).values())) for task in tasks}
    task = min(tasks, key=lambda each: len(answers[each.id]))
    naming = f"{ADVICE} If in doubt, say {answers[task.id].upper()}"
    assert leaks.found_in(naming, [task]) == "it holds a reference answer"
    assert leaks.found_in(naming, [each for each in tasks if each is not task]) is None


def test_a_tables_header_is_no_patients_text(matching, monkeypatch):
    header, row = "row_id,subject_id,hadm_id,admittime,dischtime,deathtime,insurance,race", "a,b,c,d,e,f,g,h"
    monkeypatch.setattr(hab.Task, "inputs", lambda _: {"admissions.csv": f"{header}\n{row}\n".encode()})
    leaks = Leaks(matching[:1], "")
    assert leaks.found_in(f"The columns are {header}.") is None and leaks.found_in(row)


def test_a_patient_in_an_instruction_is_rejected_and_its_template_is_not(matching):
    template = "Say which of these trials are open to this patient, and why."
    notes = ("Ida Vole, record 20317744, has gout in her left foot.", "Abe Wren has a rash on both arms since May.")
    tasks = [attrs.evolve(task, instruction=f"{template} {note}") for task, note in zip(matching, notes, strict=True)]
    leaks = Leaks(tasks, "")
    assert leaks.found_in(f"{template} {ADVICE}") is None
    assert leaks.found_in(notes[1]) and leaks.found_in("Beware of 20317744.")


@given(st.text(st.characters(exclude_characters="<`\r\0\ufeff", exclude_categories=["Cs"])), st.text())
def test_a_prompt_is_read_from_its_tags_whatever_comes_before(text, thoughts):
    assert prompt_in(f"{thoughts}<prompt>\n{text}\n</prompt> Good luck.") == text.strip()
    assert prompt_in(f"Here:\n```markdown\n{text}\n```") == text.strip()
    assert prompt_in(text) == ""
