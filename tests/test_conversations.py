"""Real agents that fan out or rewrite their history: each step of the trajectory is one call, as it was sent."""

import itertools
import json
import random
import time
from pathlib import Path

import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from support import commands, own_harnesses

pytestmark = pytest.mark.slow

EXTENSION = """
export default function (pi) {
  pi.on("before_agent_start", (event) => ({ systemPrompt: event.systemPrompt + "\\nThe extension's own rule." }));
  pi.on("context", ({ messages }) => ({
    messages: messages.map((message) => message.role === "toolResult" && message !== messages.at(-1)
      ? { ...message, content: [{ type: "text", text: "[masked]" }] } : message),
  }));
}
"""
#: Of two outputs in one turn, the extension lets only the last through. The shell joins each one's halves.
PI_TURNS = [
    [Call("bash", {"command": f"echo never-'sent'-{n}"}), Call("bash", {"command": f"echo 'out'put-{n}"})]
    for n in "123"
]
SMOLAGENTS_TURNS = [*(turn[1:] for turn in PI_TURNS), [Call("final_answer", {"answer": "Done."})]]


class Played:
    """One attempt. `sent` has the request of each reply, by the reply's text."""

    def __init__(self, folder, turns, *flags):
        numbers, turns, self.sent = itertools.count(), iter(turns), {}

        def script(request):
            self.sent[text := f"Reply {next(numbers)}."] = request
            time.sleep(random.Random(text).random() / 20)  # Replies come in another order than their requests.
            return [Say(text), *next(turns, [])]

        env = commands.install_plugin(folder, "own_harnesses", Path(own_harnesses.__file__).read_text())
        with ScriptedModel(script) as server:
            task = ["--model=openai/gpt-5-mini", "--source=sample", "--limit=1", "--retries=0"]
            commands.hab("run", *task, *flags, "--out", folder / "run", env=env | server.env)
        self.run = hab.Run(folder / "run")
        (self.attempt,) = self.run.attempts()
        self.trajectory = self.run.trajectory(self.attempt)


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pi")
    (folder / "mask.js").write_text(EXTENSION)
    return Played(folder, PI_TURNS, "--harness=pi", f"--option=pi_extension={folder / 'mask.js'}")


@pytest.fixture(scope="module")
def fan_out(tmp_path_factory):
    return Played(tmp_path_factory.mktemp("fan-out"), [], "--harness=fan-out")


@pytest.fixture(scope="module")
def smolagents(tmp_path_factory):
    return Played(tmp_path_factory.mktemp("smolagents"), SMOLAGENTS_TURNS, "--harness=smolagents")


def as_sent(message):
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    return message["role"].replace("developer", "system"), text, [call["id"] for call in message.get("tool_calls", ())]


def as_recorded(event):
    if isinstance(event, hab.Reply):
        return "assistant", event.text, [call.id for call in event.tool_calls]
    return "tool" if isinstance(event, hab.ToolResult) else event.role, event.text, []


@pytest.mark.parametrize(("agent", "calls"), [("pi", 4), ("fan_out", 17), ("smolagents", 4)])
def test_each_step_is_one_call_and_holds_just_what_it_was_sent(request, agent, calls):
    played = request.getfixturevalue(agent)
    metadata, turns = played.attempt.metadata, played.trajectory.turns
    assert (played.attempt.stop_reason, metadata["num_steps"], len(played.sent)) == ("completed", calls, calls)
    assert "incomplete" not in metadata
    steps = [(step, each) for each in played.trajectory.conversations() for step in each.steps]
    assert sorted(turns[step - 1].reply.text for step, _ in steps) == sorted(played.sent)
    for step, conversation in steps:
        sent = played.sent[turns[step - 1].reply.text]
        assert list(map(as_recorded, conversation.shown(step))) == list(map(as_sent, sent.body["messages"]))
        assert tuple(tool.name for tool in conversation.tools) == sent.tools


def test_what_an_extension_changes_is_recorded_as_changed(pi):
    assert pi.trajectory.steps[0].text.endswith("The extension's own rule.")
    results = [[result.text for result in turn.results] for turn in pi.trajectory.turns[:-1]]
    assert results == [["[masked]", f"output-{n}\n"] for n in "123"]
    assert "never-sent" not in json.dumps(pi.trajectory.to_atif())


def test_concurrent_calls_keep_to_their_own_conversations(fan_out):
    assert [len(conversation.steps) for conversation in fan_out.trajectory.conversations()] == [2] * 8 + [1]


def test_outputs_that_go_back_as_prose_are_their_calls_results(smolagents):
    results = [[result.text for result in turn.results] for turn in smolagents.trajectory.turns]
    assert results == [*([f"Observation:\noutput-{n}"] for n in "123"), []]
