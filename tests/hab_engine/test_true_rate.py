"""An agent that is right in half its tries is reported at one half, however its wrong tries end."""

import itertools
import json
import shlex
import threading
from collections import Counter

import pytest

import hab
from hab.testing import Call, Drop, Fail, Say, ScriptedModel
from hab.testing.scripted_steps import Raw
from hab_toolkits import CommandHarness
from support import commands
from support.models import BASH, chat_stream, chunk, whole_call

pytestmark = pytest.mark.slow

ODD_NAME = "functions.bash<|channel|>x"
AS_TEXT = '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'
DEEP = '{"command": ' + "[" * 1000 + "]" * 1000 + "}"
GROQ = {
    "code": "tool_use_failed",
    "message": "Failed to call a function.",
    "failed_generation": "<function=bash timeout",
}
OLLAMA = {"message": "error parsing tool call: raw='head -500 trials', err=invalid character", "type": "api_error"}
GEMINI = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 0, "total_tokens": 140}}

#: How a wrong try ends: the model's turn, a mark of it in the trajectory, and the attempt's `stop_reason`.
WRONG = {
    "newlines": (chat_stream({"content": "\n" * 40}, usage=(100, 40)), r"\n" * 40, "completed"),
    "no text": (chat_stream(usage=(100, 2)), '"completion_tokens": 2', "completed"),
    "silent": (Raw([chunk("stop"), GEMINI, "[DONE]"]), '"completion_tokens": 40', "completed"),
    "reasoning": (chat_stream({"reasoning_content": "This is too hard."}), "This is too hard.", "completed"),
    "think": (chat_stream({"content": "<think>I give up.</think>"}), "I give up.", "completed"),
    "call in reasoning": (chat_stream({"reasoning_content": AS_TEXT}), "<tool_call>", "completed"),
    "call as text": (chat_stream({"content": f"So: {AS_TEXT}"}), "So: <tool_call>", "completed"),
    "odd name": (chat_stream(whole_call("ls", ODD_NAME), finish="tool_calls"), ODD_NAME, "invalid_output"),
    "no name": (chat_stream(whole_call("unnamed", ""), finish="tool_calls"), "unnamed", "invalid_output"),
    "groq": (Raw({"error": GROQ}, 400), "<function=bash", "invalid_output"),
    "ollama": (Raw({"error": OLLAMA}, 500), "head -500 trials", "invalid_output"),
    "deep": (Call("bash", DEEP), "[" * 1000, "completed"),
}
#: And the ways that only some agents have.
OWN = {
    "bash-loop": {},
    "pi": {"kill": (Call("bash", {"command": "kill $PPID; sleep 9"}), "kill $PPID", "killed")},
    "cli": {
        "kill": (Call("bash", {"command": "kill -9 $PPID"}), "kill -9", "killed"),
        "exit": (Say("Out of turns."), "Out of turns.", "exit_status"),
    },
    "host": {"raise": (Say("Out of turns."), "Out of turns.", "exception")},
}

PROGRAM = """
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
while True:
    body = json.dumps({"model": os.environ["MODEL"], "messages": messages, "tools": tools, "stream": True}).encode()
    request = urllib.request.Request(os.environ["MODEL_URL"] + "/chat/completions", body)
    request.add_header("x-api-key", os.environ["MODEL_TOKEN"])
    events = [json.loads(line[6:]) for line in urllib.request.urlopen(request) if line.startswith(b"data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    text = "".join(delta.get("content") or "" for delta in deltas)
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    if not calls:
        sys.exit("I have no turns left." if text == "Out of turns." else 0)
    messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    for call in calls:
        arguments = call["function"]["arguments"]
        command = "false" if "[[" in arguments else json.loads(arguments)["command"]
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output or "-"})
"""


class Cli(CommandHarness):
    name = "cli"
    command = f"python3 -c {shlex.quote(PROGRAM)}"


class Host(hab.Harness):
    name = "host"

    async def run(self, instruction, sandbox, model, recorder):
        history = [hab.Message("user", instruction)]
        while (reply := await model.complete(history, [BASH])).tool_calls:
            history.append(reply)
            for call in reply.tool_calls:
                output = await sandbox.run(call.arguments.get("command", "false"))
                history.append(hab.ToolResult(call.id, output.text or "-"))
        if reply.text == "Out of turns.":
            raise RuntimeError("MaxTurnsExceeded")


class HalfRight:
    """Its second turn is right and wrong by turns. A reply that is drawn again finds it right, as if by luck."""

    def __init__(self, wrong, answer, outages):
        self.right = Call("bash", {"command": answer})
        self.draws = [step for each, _, _ in wrong.values() for step in (each, self.right)]
        self.n_drawn = 0
        # One of them outlasts the call's retries, and so ends its attempt.
        self._outages = [Drop(), Fail(429, retry_after=0), *[Fail(503, retry_after=0)] * 3] if outages else []
        self._met = itertools.count(1)
        self._lock = threading.Lock()

    def __call__(self, request):
        names = [call["function"]["name"] for each in request.body["messages"] for call in each.get("tool_calls", ())]
        if set(names) - {"bash"}:
            return Fail(400, message="Invalid 'messages[3].tool_calls[0].function.name': it does not match.")
        if request.turn != 1:
            return Say("Done.") if request.turn else Call("bash", {"command": "ls"})
        with self._lock:
            if self._outages and (next(self._met) % 4 == 0 or len(self._outages) < 3):
                return self._outages.pop(0)
            self.n_drawn += 1
            return self.draws.pop(0) if self.draws else self.right


@pytest.mark.parametrize("outages", [False, True])
@pytest.mark.parametrize("name", OWN)
def test_the_reported_rate_is_the_true_one(tmp_path, monkeypatch, answer_first_task, name, outages):
    wrong = WRONG | OWN[name]
    with ScriptedModel(script := HalfRight(wrong, answer_first_task, outages)) as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        run = hab.run(
            harness={"cli": Cli, "host": Host}.get(name, name),
            model="openai/m",
            options={"model_retries": 2},
            source="sample",
            limit=1,
            attempts=2 * len(wrong),
            concurrency=1 if outages else 3,
            out=tmp_path / "run",
        )
    scored = [attempt for attempt in run.attempts() if attempt.status == "scored"]
    errors = [attempt.error.kind for attempt in run.attempts() if attempt.error]
    assert errors == (["provider"] if outages else [])
    assert (script.n_drawn, len(scored), sum(a.passed for a in scored)) == (2 * len(wrong), 2 * len(wrong), len(wrong))
    fails = [(a.stop_reason, json.dumps(run.trajectory(a).to_atif())) for a in scored if not a.passed]
    assert Counter(reason for reason, _ in fails) == Counter(reason for _, _, reason in wrong.values())
    for way, (_, mark, reason) in wrong.items():
        assert any(mark in trace and reason == found for found, trace in fails), way
    if not outages:
        commands.hab("export", run.path, "--format=atif", "--verdict=fail", "--out", tmp_path / "fails")
        exported = "".join(path.read_text() for path in (tmp_path / "fails").rglob("*.json*"))
        assert [way for way, (_, mark, _) in wrong.items() if mark not in exported and "tokens" not in mark] == []
