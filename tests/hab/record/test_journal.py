"""Whatever an agent does to its history, each step knows exactly what it was shown."""

import json
import tempfile
from pathlib import Path

import attrs
import pytest
from harbor.models.trajectories import Trajectory as HarborTrajectory
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab.files import dump_json

BASH = hab.Tool("bash", "Run it.", {"type": "object"})
ASK = (hab.Message("system", "Be brief."), hab.Message("user", "Go."))
PICTURE = hab.Image("image/png", b"\x89PNG not really")


def call(recorder, history, reply, tools=(BASH,)):
    recorder.journal.reply(recorder.journal.request(history, tools, {}), reply)
    return [*history, reply]


def acting(number, text=""):
    return hab.Reply(text=text, tool_calls=(hab.ToolCall(f"c{number}", "bash", {"command": f"echo {number}"}),))


def stored(recorder):
    data = dump_json(attrs.evolve(recorder.trajectory(), id="a").to_atif())
    HarborTrajectory.model_validate_json(data)
    return hab.Trajectory.from_atif(json.loads(data), recorder.journal.path.parent), json.loads(data)


@pytest.fixture
def recorder(tmp_path):
    return hab.Recorder(tmp_path / "journal.jsonl")


def masked(history):
    return [attrs.evolve(each, text="[gone]") if isinstance(each, hab.ToolResult) else each for each in history]


def as_prose(history):
    """As smolagents does: calls and their outputs go back as plain text."""
    prose = {
        hab.Reply: lambda each: hab.Reply(text=f"Calling {each.tool_calls[0].id}") if each.tool_calls else each,
        hab.ToolResult: lambda each: hab.Message("user", f"Observation: {each.text}"),
        hab.Message: lambda each: each,
    }
    return [prose[type(each)](each) for each in history]


EDITS = [
    list,
    list,
    masked,
    as_prose,
    lambda _: list(ASK),
    lambda history: history[:-2],
    lambda history: [*history[:1], hab.Message("user", "Summary."), *history[-2:]],
    lambda history: [hab.Message("system", "@" + "Another prompt. " * 5), *history[1:]],
    lambda history: [*history[:-1], hab.Message("user", "Hurry.", images=(PICTURE,)), *history[-1:]],
    lambda history: [*history, hab.Reply(text="Invented."), ASK[1]],
    lambda history: [attrs.evolve(e, reasoning="Planted.") if isinstance(e, hab.Reply) else e for e in history],
]
moves = st.tuples(st.integers(0, 99), st.sampled_from(EDITS), st.integers(0, 3), st.booleans(), st.integers(0, 5))


@settings(max_examples=300)
@given(st.lists(moves, min_size=1, max_size=8))
def test_every_step_knows_what_it_was_sent(moves):
    with tempfile.TemporaryDirectory() as folder:
        recorder, histories, sent = hab.Recorder(Path(folder, "journal.jsonl")), [list(ASK)], []
        for back, edit, number, has_tools, fate in moves:
            history = edit(histories[-1 - (back % len(histories) if back > 60 else 0)]) or list(ASK)
            tools = (BASH,) if has_tools or back < 80 else ()
            if not fate:
                recorder.journal.request(history, tools, {})
                continue
            reply = acting(number) if number else hab.Reply(text="Thinking.")
            sent.append((history, tools, reply))
            answer = hab.ToolResult(f"c{number}", f"output {fate} " * 9) if number else hab.Message("user", "Go on.")
            histories.append([*call(recorder, history, reply, tools), answer])
        for trajectory in (recorder.trajectory(), stored(recorder)[0]):
            found = {
                step: (list(each.shown(step)), each.tools, each.events[at])
                for each in trajectory.conversations()
                for step, at in each.steps.items()
            }
            assert [plain(found[step]) for step in sorted(found)] == [plain(each) for each in sent]
            for step, (history, _, _) in enumerate(sent, 1):
                for event, kept in zip(history, found[step][0], strict=True):
                    assert not getattr(event, "reasoning", "") or event.reasoning == kept.reasoning
            steps = trajectory.numbered_steps
            assert [plain((step.shown, step.conversation.tools, step.reply)) for step in steps] == [*map(plain, sent)]
            assert [step.number for step in steps] == sorted(found)


def plain(call):
    history, tools, reply = call
    events = [(e.text, e.tool_calls) if isinstance(e, hab.Reply) else e for e in (*history, reply)]
    return events, tools


def test_concurrent_calls_are_conversations_of_their_own_in_atif(recorder):
    asked = [recorder.journal.request([ASK[0], hab.Message("user", f"Trial {n}")], (), {}) for n in range(3)]
    for number in reversed(asked):
        recorder.journal.reply(number, hab.Reply(text=f"Verdict {number}"))
    trajectory, atif = stored(recorder)
    documents = [atif, *atif["subagent_trajectories"]]
    assert [[step["message"] for step in each["steps"]] for each in documents] == [
        ["Be brief.", f"Trial {n}", f"Verdict {n + 1}"] for n in range(3)
    ]
    assert [[event.text for event in step.first_shown] for step in trajectory.numbered_steps] == [
        ["Be brief.", "Trial 0"],
        ["Trial 1"],
        ["Trial 2"],
    ]


def test_a_masked_result_is_unknown_only_if_no_request_recorded_its_replacement(recorder, tmp_path):
    result, closing = hab.ToolResult("c1", "The record."), hab.Reply(text="Done.")
    history = [*call(recorder, ASK, acting(1)), result]
    call(recorder, masked([*call(recorder, history, acting(2)), hab.ToolResult("c2", "[gone]")]), closing)
    reporter = hab.Recorder(tmp_path / "reported.jsonl")
    reporter.add(*history, acting(2), hab.ToolResult("c2", "[gone]"), attrs.evolve(closing, hidden_results=("c1",)))

    requested, reported = (stored(each)[0].numbered_steps[-1] for each in (recorder, reporter))
    for step in (requested, reported):
        assert (step.number, step.previous.number, step.reply.hidden_results, step.n_removed) == (3, 2, ("c1",), 1)
    assert (requested.shown[3].text, requested.unknown_results) == ("[gone]", ())
    assert (reported.shown[3].text, reported.unknown_results) == ("The record.", ("c1",))


def test_a_report_adds_times_and_never_overrules_what_was_sent(recorder):
    history = call(recorder, ASK, acting(1))
    recorder.add(hab.Message("system", "Never sent."), acting(1), hab.ToolResult("c1", "Never sent.", True, 5, 7))
    call(recorder, [*history, hab.ToolResult("c1", "[masked]")], acting(2))
    recorder.add(acting(2), hab.ToolResult("c2", "Cut off before the next call."))
    trajectory, atif = stored(recorder)
    (result,) = trajectory.turns[0].results
    assert (result.text, result.is_error, result.started_at, result.finished_at) == ("[masked]", True, 5, 7)
    assert "Never sent." not in json.dumps(atif)
    assert (len(trajectory.turns[1].results), trajectory.notes) == (1, {"unsent_results": [2]})


@pytest.mark.parametrize("edit", [list, as_prose, lambda history: [*masked(history[:-2]), *history[-2:]]])
def test_the_journal_grows_with_the_steps_and_not_with_their_square(recorder, edit):
    history, sizes = list(ASK), []
    for number in range(1, 101):
        call(recorder, edit(history), acting(number))
        history += [acting(number), hab.ToolResult(f"c{number}", f"output {number} " * 20)]
        sizes.append(recorder.journal.path.stat().st_size)
    assert sizes[99] < 11 * sizes[9]
    trajectory, atif = stored(recorder)
    assert "subagent_trajectories" not in atif
    assert all(f"output {n} " in turn.results[0].text for n, turn in enumerate(trajectory.turns[:-1], 1))
    assert len(json.dumps(atif["steps"][-1]["extra"].get("shown"))) < 400


def test_an_image_is_stored_once(recorder, tmp_path):
    result = hab.ToolResult("c1", "The film.", images=(PICTURE,))
    recorder.add(acting(1), result)
    call(recorder, [*call(recorder, ASK, acting(1)), result], hab.Reply(text="Clear."))
    assert stored(recorder)[0].turns[0].results == (result,)
    assert [path.name for path in (tmp_path / "images").iterdir()] == [PICTURE.name]
    assert hab.Trajectory.from_atif(stored(recorder)[1]).turns[0].results[0].text == "The film.\n[image]"


def test_an_example_in_a_prompt_is_not_taken_for_the_models_earlier_reply(recorder):
    example = [hab.Message("user", "An example."), hab.Reply(text="eligible")]
    for number in range(3):
        call(recorder, [*example, hab.Message("user", f"Trial {number}")], hab.Reply(text="eligible"))
    trajectory, atif = stored(recorder)
    assert ([each.parent for each in trajectory.conversations()], len(atif["subagent_trajectories"])) == ([None] * 3, 2)


def test_a_reindented_reply_counts_as_a_different_reply(recorder):
    call(recorder, ASK, hab.Reply(text="if x:\n    a()\nb()"))
    call(recorder, sent := [*ASK, hab.Reply(text="if x:\n    a()\n    b()"), ASK[1]], hab.Reply(text="Done."))
    assert list(stored(recorder)[0].conversations()[1].shown(2)) == sent
