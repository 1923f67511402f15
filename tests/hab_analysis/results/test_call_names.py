import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_analysis.results.call_names import brief_reply, names
from hab_analysis.results.threads import threads
from support.findings import derived
from support.trial_calls import NOTE, a_call_for_each, record, title, trial_id


def as_json(n):
    return {"fetched": f"2026-01-{n % 28 + 1:02} 10:00:{n % 60:02}", "id": trial_id(n), "title": title(n)}


SHAPES = {
    "the record alone": record,
    "the note first": lambda n: f"{NOTE}\n\n{record(n)}",
    "the note last": lambda n: f"{record(n)}\n\n{NOTE}",
    "JSON": lambda n: json.dumps({"patient": NOTE, "trial": as_json(n)}),
    "Python's repr": lambda n: f"{NOTE} {as_json(n)}",
    "XML in JSON": lambda n: json.dumps({"patient": NOTE, "trial": record(n).partition("<download_date>")[2]}),
}


@pytest.mark.parametrize("n_calls", [2, 60])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_is_named_by_its_record_and_not_by_a_date_or_boilerplate(shape, n_calls):
    numbers = range(1, n_calls + 1)
    assert names([SHAPES[shape](n) for n in numbers]) == [f"{trial_id(n)} {title(n)}" for n in numbers]


def test_a_record_in_the_system_prompt_names_its_call():
    calls = [([hab.Message("system", record(n)), hab.Message("user", NOTE)], hab.Reply(text="No.")) for n in (1, 2)]
    assert [thread.label for thread in threads(derived(calls))] == [f"{trial_id(n)} {title(n)}" for n in (1, 2)]


def test_a_batch_is_not_named_as_if_it_were_its_first_record():
    batches = [NOTE + "".join(map(record, range(first, first + 20))) for first in (1, 21)]
    assert names(batches) == ["NCT90000001 and 19 more", "NCT90000021 and 19 more"]


def test_two_questions_about_one_record_are_told_apart():
    asked = [f"{record(n)} Check each {kind} criterion." for n in (1, 2) for kind in ("inclusion", "exclusion")]
    assert names(asked)[1:3] == [
        f"{trial_id(1)} {title(1)} | exclusion criterion.",
        f"{trial_id(2)} {title(2)} | inclusion criterion.",
    ]


def test_a_repeated_call_says_which_it_repeats():
    labels = [thread.label for thread in threads(a_call_for_each(map(record, (1, 2, 1))))]
    assert labels[::2] == [f"{trial_id(1)} {title(1)}", f"{trial_id(1)} {title(1)} (same text as step 1)"]


def test_lists_of_verdicts_are_told_apart_and_other_replies_keep_their_start():
    verdicts = {f"exclusion_{n}": {"evidence": ['He said "no", twice'], "verdict": "not_met"} for n in range(9)}
    reply = json.dumps(verdicts | {"exclusion_9": {"evidence": [], "verdict": "met"}}, indent=1)
    assert brief_reply(f"```json\n{reply}\n```") == "met (once), not_met (9 times)"
    for text in ('{"eligible": true, "sure": true, "age": 58}', "NOT ELIGIBLE.", ""):
        assert brief_reply(text) == text


@given(st.lists(st.text('aB1 .\n<>"', max_size=30), max_size=5))
def test_any_inputs_get_names_of_one_line_and_equal_inputs_the_same(inputs):
    found = names(inputs)
    assert len(set(zip(inputs, found, strict=True))) == len(set(inputs))
    assert not any("\n" in name for name in found)


def test_real_records_are_named_by_their_trials(real_data):
    files = sorted((real_data / "pools" / "ct2022" / "trials").iterdir())[::5][:60]
    texts = [file.read_text() for file in files]
    found = names([f"{NOTE}\n{text}" for text in texts])
    assert [name.split()[0] for name in found] == [file.stem for file in files]
    # A title that two records share, or that has under three words, gives way to another phrase.
    assert sum(f"<brief_title>{name[12:27]}" in text for name, text in zip(found, texts, strict=True)) >= 54

    studies = json.loads((real_data / "ctgov-v2" / "lung-cancer.json").read_text())[:60]
    trials = [study["protocolSection"]["identificationModule"]["nctId"] for study in studies]
    assert [name.split()[0] for name in names([json.dumps(study) + NOTE for study in studies])] == trials
