import json
import textwrap

from hypothesis import given
from hypothesis import strategies as st

from hab_analysis.results.search import phrase_pattern
from support.records import RunBuilder
from support.trial_calls import NOTE, a_call_for_each, record, title, trial_id


@given(st.lists(st.text('ab1.*([\\"é<😀', min_size=1, max_size=6), min_size=1, max_size=8), st.integers(1, 20))
def test_a_phrase_is_found_however_it_is_wrapped_or_pasted(words, width):
    phrase = " ".join(words)
    wrapped = "&#xD;\r\n     ".join(textwrap.wrap(phrase, width, break_long_words=False))
    assert phrase_pattern(phrase.upper()).search(wrapped) and phrase_pattern(wrapped).search(phrase)
    assert "\\" in phrase or phrase_pattern(phrase).search(json.dumps(wrapped))
    assert not phrase_pattern(f"{phrase} z").search(f"{wrapped} y z")


def test_a_search_of_several_attempts_lists_those_that_match(tmp_path, command):
    run = RunBuilder(tmp_path / "run")
    added = [run.add(trajectory=a_call_for_each([record(n, 5)])) for n in (1, 2, 3)]
    (run.path / added[2].trajectory).write_text("{")
    shown = command("show", run.path, "--search", "allergy to drug 2")
    _, row, total = shown.out.splitlines()
    assert row.startswith(added[1].attempt_id[:8]) and row.endswith(" 1") and total == "Found in 1 of 3 attempts."
    assert f"{added[2].attempt_id[:8]} was not searched" in shown.err and "--search 'allergy to drug 2'" in shown.err


def test_show_gives_each_match_with_its_step_call_and_context(tmp_path, command):
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=a_call_for_each(f"{NOTE}\n{record(n, 5)}" for n in range(1, 13)))

    def show(*arguments):
        return command("show", run.path, "--search", *arguments).out.splitlines()

    assert show("drug 7 or to any of its ingredients")[-4:] == [
        f"-- step 7: {trial_id(7)} {title(7)} -> Yes. ",
        "  input     Exclusion Criteria: - Known allergy to drug 7 or to any of its ingredients, or a "
        '"severe" illness with platelets &',
        "",
        "1 match in 1 of 12 steps",
    ]
    assert show("exclusion")[-3:] == ["  ... 3 more (--full shows them)", "", "72 matches in 12 of 12 steps"]
    assert sum(line.startswith("  input") for line in show("exclusion", "--full", "--step", "2")) == 6
    assert show("drug 7 ingredients")[-1] == "0 matches in 0 of 12 steps"
    name = run.attempts[0].attempt_id
    assert "not look in a comparison" in command("show", run.path, name, name, "--search", "drug", expect=2).err
