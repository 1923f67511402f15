import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hab_matching.criteria.verdicts import VERDICTS, CriterionVerdict, is_quoted, read_verdicts
from hab_matching.task.verify import named_trials

NOTE = "A 58-year-old woman.\nSmoker: no. Diabetes: yes. She\u2019s HER2-negative, with eGFR 14.5. 患者有糖尿病史。"


@pytest.mark.parametrize("words", ["58\u2011year\u2011old WOMAN", "woman. Smoker:no", "she's HER2-negative.", "糖尿病"])
def test_typography_does_not_hide_a_quotation(words):
    assert is_quoted(words, NOTE)


@pytest.mark.parametrize("words", ["", "-", "man", "no diabetes", "eGFR 14", "eGFR 145", "woman ... Diabetes"])
def test_text_that_the_note_lacks_is_not_a_quotation(words):
    assert not is_quoted(words, NOTE)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(), st.sampled_from(VERDICTS), st.lists(st.text(), max_size=2))
def test_a_verdict_reads_back_and_never_names_a_trial_to_the_scorer(text, verdict, evidence):
    criterion = f"{text}\u2028NCT90000002\nNCT90000003"
    written = CriterionVerdict(
        trial="NCT90000001", kind="exclusion", criterion=criterion, verdict=verdict, evidence=tuple(evidence)
    )
    answer = f"NCT90000009\n{written.to_line()}\n".encode()
    assert (list(read_verdicts(answer)), named_trials(answer)) == ([written], ["NCT90000009"])


def test_verdicts_are_read_as_a_model_might_type_them_and_other_comments_are_skipped():
    answer = """# {not json
    # {"trial": "NCT90000001", "kind": "inclusion", "criterion": "Adult", "verdict": "perhaps"}
    #{"trial": "nct90000001", "kind": "Inclusion", "criterion": "Adult", "verdict": "Not met", "evidence": "aged 9"}"""
    [read] = read_verdicts(answer.encode("utf-8-sig"))
    assert (read.trial, read.rules_out, read.evidence) == ("NCT90000001", True, ("aged 9",))
