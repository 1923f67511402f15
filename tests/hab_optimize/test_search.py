"""What a search concludes, and what it lets the reflecting model see and write."""

import itertools
import json
import re
import shlex
from pathlib import Path

import attrs
import pytest

import hab
from hab.record import labels
from hab.testing import Fail, Say
from hab_analysis.results.optimization import describe
from hab_optimize.feedback import located_fails
from support.commands import in_process, ledger
from support.manual import DOCS, examples
from support.searching import FIX, TRIALS, Asks, added, is_reflection, listing, mendable


def outcomes(found):
    return [(each.name, each.status) for each in found.candidates]


def test_no_test_patients_text_reaches_the_model_that_reflects(search):
    earlier = hab.run(harness=Asks, model="openai/agent", source="clinic", out="earlier")
    for attempt in earlier.attempts():
        found = hab.Location(
            attempt_id=attempt.attempt_id, task_id=attempt.task_id, status="located", detail="", decisive_step=1
        )
        labels.store_location(earlier, found)
    advice = iter(["Hurry up.", "Slow down.", "Be kind.", FIX])

    def script(request):
        return added(request, next(advice)) if is_reflection(request) else mendable(request)

    assert search(script, reflection_model="openai/reflects", learn_from=earlier).is_better
    sent = [each for each in search.server.requests if each.body["model"] == "reflects"]
    assert sent == search.reflections and len(sent) == 4

    def patients(text):
        return set(re.findall(r"zq\d+x", text))

    assert patients(json.dumps([each.body for each in sent])) == patients(str(search.notes["train"]))
    located = "".join(each.prompt.partition("<earlier_attempt>")[2] for each in sent)
    assert patients(located) == patients(str(search.notes["train"]))
    # Nor is any test patient attempted before the winner is known.
    sides = ["test" if "_test" in line["task_id"] else "train" for line in ledger("better")]
    assert sides == ["train"] * (len(sides) - 12) + ["test"] * 12


def test_an_agent_that_no_prompt_can_help_is_no_better(search):
    numbers = itertools.count()

    def deaf(request):
        return added(request, f"Try harder, {next(numbers)}.") if is_reflection(request) else listing(2)

    found = search(deaf, max_attempts=27)
    assert (found.winner, found.is_better, found.is_finished, found.test) == ("start", False, True, None)
    assert {status for _, status in outcomes(found)[1:]} == {"rejected"}
    assert "No better: no prompt beat the start" in in_process("report", "better")
    assert Path("better/prompt.md").read_text() == "Answer with trials."
    assert len(ledger("better")) <= 27 - 12 and not any("_test" in line["task_id"] for line in ledger("better"))

    # The test patients are unused, so a larger budget goes on from there.
    before, found = ledger("better"), search(mendable, max_attempts=40)
    assert found.is_better and ledger("better")[: len(before)] == before and len(ledger("better")) <= 40


@pytest.mark.parametrize(("n_listed", "outcome", "words"), [(3, "no_better", "No better:"), (2, "worse", "but worse:")])
def test_a_gain_on_training_patients_alone_is_no_better(search, n_listed, outcome, words):
    def overfitted(request):
        if not is_reflection(request) and any(note in request.prompt for note in search.notes["test"]):
            return listing(n_listed if FIX in request.system else 3)
        return mendable(request)

    found = search(overfitted)
    assert (found.winner, found.test.outcome, found.is_better) == ("prompt-1", outcome, False)
    assert words in describe(found).conclusion


def test_padding_gains_nothing(search):
    Path("clinic/qrels.txt").write_text(re.sub(r".* 0\n", "", Path("clinic/qrels.txt").read_text()))

    def pads(request):
        return (
            added(request, "List everything.")
            if is_reflection(request)
            else listing(12 if "every" in request.system else 2)
        )

    found = search(pads, max_attempts=24)
    assert {(line["variant"], line["passed"]) for line in ledger("better")} == {("start", False), ("prompt-1", True)}
    assert (found.winner, outcomes(found)[1]) == ("start", ("prompt-1", "rejected"))


def test_a_prompt_with_gold_or_a_note_costs_no_attempt_and_is_kept_out_of_the_record(search):
    note = search.notes["train"][0]
    advice = iter(
        [f"Always list {TRIALS[2]}.", f"Remember: {note.upper()}", Say("<prompt>Cut sho", finish="max_tokens"), FIX]
    )

    def script(request):
        if not is_reflection(request):
            return mendable(request)
        return added(request, each) if isinstance(each := next(advice), str) else each

    found = search(script)
    assert [(each.text, each.reason) for each in found.candidates[1:4]] == [
        (None, "it holds a gold id"),
        (None, "it holds a patient's text"),
        (None, "the reply held no whole prompt"),
    ]
    assert found.is_better and {line["variant"] for line in ledger("better")} == {"start", "prompt-4"}
    holders = [p.name for p in Path("better").rglob("*") if p.is_file() and note.upper().encode() in p.read_bytes()]
    assert holders == ["reflections.jsonl"]


def test_a_model_that_writes_no_usable_prompt_leaves_the_search_unfinished(search, caplog):
    untidy = [
        Say("I am sorry, but I cannot help with that."),
        Say("", reasoning="Let me think."),
        Say("Before:\n```\nAnswer with trials.\n```\nAfter:\n```\nAnswer well.\n```"),
        Fail(400, message="Your prompt broke the content management policy."),
        Fail(429, retry_after=0),
        Say("<prompt>No way.</prompt>", finish="refusal"),
    ]
    found = search(lambda request: untidy.pop(0) if is_reflection(request) else mendable(request))
    assert (found.is_finished, untidy) == (False, []) and "held a usable prompt" in caplog.text
    assert {line["variant"] for line in ledger("better")} == {"start"}
    assert search(mendable, reflection_model="openai/abler").winner == "prompt-6"


def test_a_prompt_that_breaks_most_of_its_attempts_does_not_win_by_the_rest(search):
    def script(request):
        is_lost = FIX in request.system and search.notes["train"][0] not in request.prompt
        return Fail(400) if is_lost and not is_reflection(request) else mendable(request)

    found = search(script, max_attempts=24)
    assert (found.winner, outcomes(found)[1]) == ("start", ("prompt-1", "accepted"))


def test_a_restricted_runs_fails_are_not_shown_to_a_search_on_public_data(search):
    earlier = hab.run(harness=Asks, model="openai/agent", source="clinic", limit=1, out="earlier")
    (attempt,) = earlier.attempts()
    step = hab.Location(
        attempt_id=attempt.attempt_id, task_id=attempt.task_id, status="located", detail="", decisive_step=1
    )
    labels.store_location(earlier, step)
    task = earlier.task(attempt.task_id)
    assert len(located_fails([earlier.path], [task])) == 1
    assert not located_fails([earlier.path], [attrs.evolve(task, metadata={**task.metadata, "restricted": False})])


def test_a_model_that_has_nothing_new_to_say_is_not_asked_for_ever(search):
    found = search(lambda request: added(request, "") if is_reflection(request) else listing(2))
    assert found.winner == "start" and len(search.reflections) == 5
    assert {each.reason for each in found.candidates[1:]} == {"it is the same as start"}
    assert search(mendable, reflection_model="openai/abler").is_better


def test_an_attempt_with_no_verdict_is_not_a_score_of_zero(search):
    """One task is lost in each role. As zeros, they would sink the good prompt or lift the useless one."""
    advice = iter(["Be useless.", FIX])
    lost = {"start": search.notes["train"][0], "good": search.notes["train"][1]}

    def script(request):
        if is_reflection(request):
            return added(request, next(advice, ""))
        role = "good" if FIX in request.system else "useless" if "useless" in request.system else "start"
        return Fail(400) if lost.get(role, "none") in request.prompt else mendable(request)

    found = search(script, task=["*_test*", *(f"*_train{re.search(r'\d+', n)[0]}" for n in search.notes["train"][:3])])
    assert outcomes(found)[:3] == [("start", "accepted"), ("prompt-1", "rejected"), ("prompt-2", "accepted")]
    assert found.candidates[0].score == 0.75 and found.candidates[2].score == pytest.approx((1 + 1 + 0.75) / 3)
    assert found.is_better and "unfinished" not in in_process("report", "better")


def test_the_references_examples_run_as_printed(search, capsys):
    """The bash loop can write no answer in this sandbox, so no prompt helps."""
    command = (DOCS / "reference/optimize.md").read_text().split("```sh\nhab ")[1].partition("\n")[0]
    assert "No better" in in_process(*shlex.split(command))
    assert {each.body["model"] for each in search.reflections} == {"gpt-5-mini"}
    search.server.requests.clear()
    exec(examples("reference/optimize.md", "From Python", "python")[0], {})
    assert capsys.readouterr().out.startswith("False You are working") and search.server.requests == []
