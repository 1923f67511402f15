"""The trajectory of an agent that reports nothing."""

import attrs
import pytest

import hab
from hab.testing import Call, Fail, Say
from support.models import ASK, BASH, asynchronous, in_turn, model_for
from support.sdk_agents import FIRST, SCRIPT, on_chat, on_messages, on_responses


@pytest.fixture
def recorder(tmp_path):
    return hab.Recorder(tmp_path / "traffic.jsonl")


@pytest.mark.parametrize(
    ("api", "agent"),
    [
        ("messages", on_messages),
        ("chat", on_chat),
        ("responses", on_responses("whole")),
        ("responses", on_responses("by id")),
        ("responses", on_responses("by reference")),
    ],
)
@asynchronous
async def test_an_agents_own_client_gives_the_whole_trajectory(server, recorder, api, agent):
    server.script = SCRIPT
    async with model_for(api, traffic=recorder) as model:
        await agent(await model.gateway())
    trajectory = recorder.trajectory()
    assert (list(trajectory.steps[:2]), trajectory.tools, trajectory.notes) == (ASK, (BASH,), {})
    first, second, last = trajectory.steps[2:]
    assert (first.reply.text, first.reply.reasoning, last.reply.text) == ("Two looks.", "Hmm.", "Finished.")
    for turn, commands in ((first, "ab"), (second, "c"), (last, "")):
        assert [call.arguments["command"] for call in turn.reply.tool_calls] == list(commands)
        assert turn.results == tuple(hab.ToolResult(call.id, "output") for call in turn.reply.tool_calls)
        assert turn.reply.usage.input_tokens == 1000
    result = first.results[0]
    times = [first.reply.started_at, first.reply.finished_at, result.finished_at, second.reply.started_at]
    assert times == sorted(times)
    assert result.started_at == first.reply.finished_at


async def step(model, history):
    reply = await model.complete(history, [BASH])
    return [*history, reply, *(hab.ToolResult(call.id, "a long output") for call in reply.tool_calls)]


@asynchronous
async def test_a_retry_adds_nothing_and_a_failure_loses_nothing(server, recorder):
    server.script = in_turn(FIRST, Fail(400), Call("bash"), Fail("context_overflow"))
    async with model_for("chat", traffic=recorder) as model:
        history = await step(model, ASK)
        with pytest.raises(hab.Fault):
            await step(model, history)
        history = await step(model, history)
        with pytest.raises(hab.Stop):
            await step(model, history)
        trajectory = recorder.trajectory()
    assert ([len(turn.results) for turn in trajectory.turns], len(trajectory.steps), trajectory.notes) == (
        [2, 1],
        4,
        {},
    )


@asynchronous
async def test_side_calls_are_separate_conversations(server, recorder):
    server.script = lambda request: SCRIPT[request.turn] if request.tools else Say("A title")
    async with model_for("chat", traffic=recorder) as model:
        await model.complete([hab.Message("user", "Name this.")])
        history = await step(model, ASK)
        await model.complete([hab.Message("user", "Is that command safe?")])
        await step(model, history)
    trajectory = recorder.trajectory()
    title, main, question = trajectory.conversations()
    assert [list(each.steps) for each in (title, main, question)] == [[1], [2, 4], [3]]
    assert (list(main.shown(2)), main.tools, title.tools, trajectory.notes) == (ASK, (BASH,), (), {})
    assert [each.events[0].text for each in (title, question)] == ["Name this.", "Is that command safe?"]


@pytest.mark.parametrize("turns", [1, 3])
@asynchronous
async def test_an_agent_with_no_tools(server, recorder, turns):
    history = list(ASK[:1])
    async with model_for("chat", traffic=recorder) as model:
        for _ in range(turns):
            history.append(hab.Message("user", "The same screen."))
            history.append(await model.complete(history))
    trajectory = recorder.trajectory()
    assert ([getattr(step, "reply", step) for step in trajectory.steps], trajectory.notes) == (history, {})


@asynchronous
async def test_dropped_outputs_are_noted_and_kept(server, recorder):
    server.script = SCRIPT
    async with model_for("chat", traffic=recorder) as model:
        history = await step(model, await step(model, ASK))
        history[3] = attrs.evolve(history[3], text="[gone]")
        await step(model, history)
    trajectory = recorder.trajectory()
    assert [turn.reply.hidden_results for turn in trajectory.turns] == [(), (), (history[3].call_id,)]
    assert (trajectory.turns[0].results[0].text, trajectory.notes) == ("a long output", {})


@pytest.mark.parametrize(
    ("edit", "conversation", "parent"),
    [
        (lambda history: [ASK[0], hab.Message("user", "Summary."), *history[5:]], 2, 2),
        (lambda history: [hab.Message("system", "Handed off."), *history[1:]], 2, 2),
        (lambda _: [hab.Message("user", "A part of the task.")], 2, None),
        (lambda history: history[:5], 2, 1),
        (lambda history: [*history, hab.Reply(text="Invented."), ASK[1]], 1, None),
        (lambda history: [*history[:3], attrs.evolve(history[3], text="x" * 99), *history[4:]], 2, 2),
    ],
)
@asynchronous
async def test_an_edited_history_is_kept_as_it_was_sent(server, recorder, edit, conversation, parent):
    server.script = in_turn(FIRST, Call("bash"), Say("Last."))
    async with model_for("chat", traffic=recorder) as model:
        await step(model, sent := edit(await step(model, await step(model, ASK))))
    trajectory = recorder.trajectory()
    last = trajectory.conversations()[-1]
    assert (last.number, last.parent, list(last.shown(3)), trajectory.notes) == (conversation, parent, sent, {})
    assert [turn.reply.text for turn in trajectory.turns] == ["Two looks.", "", "Last."]
