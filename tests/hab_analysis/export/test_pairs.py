"""Preference pairs: which attempts are paired, and at which step."""

import codecs

import attrs
import pytest

import hab
from support.conversations import TASK, add_calls, bash, loop
from support.records import RunBuilder, conversation


def pairs(dataset):
    return [(row["chosen_labels"]["attempt_id"], row["rejected_labels"]["attempt_id"]) for row in dataset.rows()]


def answering(answer, *, seen="a b", **more):
    return conversation(("ls", seen), (f"submit {answer}", "ok"), **more)


def test_a_pair_is_the_two_replies_at_which_a_pass_and_a_fail_diverged(run, export):
    def add(task, passed, answer, **more):
        return run.add(task, passed=passed, trajectory=answering(answer, **more)).attempt_id

    rejected, chosen = add("task_1", False, "bad", reasoning="Guess."), add("task_1", True, "good", reasoning="Read.")
    add("task_1", False, "also bad")
    add("task_1", True, "good", instruction="Another prompt.")
    add("task_2", True, "good")
    dataset = export("preference")
    assert pairs(dataset) == [(chosen, rejected)]
    (row,) = dataset.rows()
    assert [message["role"] for message in row["prompt"]] == ["system", "user", "assistant", "tool"]
    for side, answer, reasoning in (("chosen", "good", "Read."), ("rejected", "bad", "Guess.")):
        (reply,) = row[side]
        assert reply["tool_calls"][0]["function"]["arguments"] == {"command": f"submit {answer}"}
        assert (reply["reasoning_content"], row[f"{side}_labels"]["step"]) == (reasoning, 2)
    assert dataset.manifest["left_out"] == {"no_partner": 3}


@pytest.mark.parametrize("failing", [answering("good", reasoning="Hm."), answering("bad", seen="another listing")])
def test_attempts_that_did_the_same_or_were_shown_different_things_make_no_pair(run, export, failing):
    run.add(trajectory=answering("good"))
    run.add(passed=False, trajectory=failing)
    with pytest.raises(hab.HabError, match="2 no_partner"):
        export("preference")


def test_independent_calls_are_matched_by_what_they_were_shown_and_asides_come_last(run, export):
    def ask(text, reply):
        return hab.Message("user", text), hab.Reply(text=reply)

    add_calls(run, [ask("Trial 1?", "Yes"), ask("Trial 2?", "Yes")])
    add_calls(run, [ask("Trial 2?", "No"), ask("Trial 1?", "Yes")], passed=False)
    for passed in (True, False):
        work = loop(
            TASK, bash(f"id-{passed}", f"submit {passed}"), hab.ToolResult(f"id-{passed}", ""), hab.Reply(text=".")
        )
        add_calls(run, [ask("A title?", str(passed)), *work], task_id="task_2", passed=passed)
    judged, titled = export("preference").rows()
    assert [judged[key][-1]["content"] for key in ("prompt", "chosen", "rejected")] == ["Trial 2?", "Yes", "No"]
    assert (judged["chosen_labels"]["step"], judged["rejected_labels"]["step"], judged["tools"]) == (2, 1, [])
    assert titled["prompt"] == [{"role": "user", "content": TASK.text}]


def test_a_cause_chooses_the_rejected_attempt(run, export):
    chosen = run.add(trajectory=answering(1))
    run.add(passed=False, trajectory=answering(2))
    skimmed = run.add(passed=False, trajectory=answering(3), metadata={"causes": ["skimmed"]})
    for flag in ("--cause=skimmed", "--where=cause=skimmed"):
        assert pairs(export("preference", flag)) == [(chosen.attempt_id, skimmed.attempt_id)]


def test_without_a_pass_mark_the_reward_ranks_and_no_verdict_is_made_up(run, export):
    rewards = enumerate((0.5, 0.9, 0.1, 0.5))
    ids = [run.add(passed=None, reward=reward, trajectory=answering(n)).attempt_id for n, reward in rewards]
    assert pairs(export("preference")) == [(ids[1], ids[2])]
    (labels,) = export("sft", "--min-reward", 0.6).rows("labels/train.ndjson")
    assert (labels["reward"], labels["passed"], labels["gt_event_identified"]) == (0.9, None, None)
    with pytest.raises(hab.HabError, match=r"No verdict matches 'fail'\. Choose from: scored"):
        export("sft", "--verdict", "fail")


def test_a_padded_pass_is_chosen_last_and_an_unjudged_attempt_never(run, export):
    def add(command, **fields):
        return run.add(trajectory=conversation((command, "")), **fields).attempt_id

    add("submit all", metadata={"graded_reward": 0.2})
    exact = add("submit some", metadata={"graded_reward": 1.0})
    add("submit none", passed=False)
    run.run.append(attrs.evolve(run.attempts[-1], attempt_id="0" * 32, passed=None, reward=None))
    pairs = export("preference")
    assert [row["chosen_labels"]["attempt_id"] for row in pairs.rows()] == [exact]
    assert pairs.manifest["left_out"] == {"no_label": 1, "no_partner": 1}
    assert export("sft", "--min-graded-reward", 0.9).ids == [exact]


def test_attempts_are_read_again_from_ledgers_with_blank_repeated_and_torn_lines(run, export, tmp_path):
    other = RunBuilder(tmp_path / "other")
    run.add("task_2", trajectory=answering("é"), metadata={"note": "é"})
    chosen, rejected = run.add(trajectory=answering(1)), other.add(passed=False, trajectory=answering(2))
    ledger = run.path / "attempts.jsonl"
    first, second = ledger.read_bytes().splitlines()
    ledger.write_bytes(b"\r\n".join([codecs.BOM_UTF8 + first, b"", second, second, b'{"attempt_id": "cut']))
    dataset = export("preference", other.path)
    assert pairs(dataset) == [(chosen.attempt_id, rejected.attempt_id)]
    assert dataset.manifest["left_out"] == {"duplicate": 1, "no_partner": 1}
