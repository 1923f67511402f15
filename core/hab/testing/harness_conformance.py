"""The conformance suite for harnesses: real attempts in a real sandbox, against a scripted model."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs
import pytest
from attrs import frozen

from hab.conversation import Event, Message, Tool, ToolResult, Usage
from hab.endings import Ending
from hab.record.ledger import Attempt, Run
from hab.record.trajectory import Trajectory
from hab.testing.scripted import ScriptedModel
from hab.testing.scripted_steps import Answer, Call, Fail, Request, Say, Step

_SCENARIOS = ("right", "wrong", "throttled", "outage", "overflow", "endless")
# The shell removes the quotes, so the marker appears only in the command's output.
_FIRST_COMMAND, _MARK = "env; echo command-'has'-run", "command-has-run"
#: The task takes three turns. The rest allow for a harness's side calls.
_TURNS_ALLOWED = 8


@frozen
class _Played:
    """One attempt per scenario, and the requests that the model got in each attempt."""

    run: Run
    attempts: Mapping[str, Attempt]
    requests: Mapping[str, list[Request]]
    key: str

    def trajectory(self, scenario: str) -> Trajectory:
        trajectory = self.run.trajectory(self.attempts[scenario])
        assert trajectory is not None, "the attempt has no trajectory"
        return trajectory


class HarnessConformance:
    """Subclass this in a test module, with a name that starts with `Test`, and set `harness` to an installed harness.

    The model is scripted. Override `shell` and `finish` if the harness expects replies in another form.
    """

    harness: ClassVar[str]
    model: ClassVar[str] = "anthropic/claude-sonnet-5-5"
    options: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def shell(cls, command: str) -> Answer:
        """A model turn that makes the harness run `command` in the sandbox."""
        return Call("bash", {"command": command})

    @classmethod
    def finish(cls) -> Answer:
        """A model turn that tells the harness that the work is done."""
        return Say("The work is done.")

    @pytest.fixture(scope="class")
    @classmethod
    def played(cls, tmp_path_factory: pytest.TempPathFactory) -> _Played:
        out = tmp_path_factory.mktemp("conformance") / "run"
        script = _Script(cls, out)
        with ScriptedModel(script) as server:
            turn_tokens = server.usage.input_tokens + server.usage.output_tokens
            command = [sys.executable, "-m", "hab", "run", "--harness", cls.harness, "--model", cls.model]
            command += [
                "--source=sample",
                "--limit=1",
                f"--attempts={len(_SCENARIOS)}",
                "--concurrency=1",
                "--retries=0",
            ]
            command += [f"--attempt-max-tokens={_TURNS_ALLOWED * turn_tokens}", "--out", str(out)]
            command += [f"--option={key}={value}" for key, value in {"model_retries": 1, **cls.options}.items()]
            # Scripted attempts must not reach the developer's own Laminar project.
            env = {name: value for name, value in os.environ.items() if not name.startswith("HAB_LMNR_")}
            done = subprocess.run(command, env=env | server.env, stdin=subprocess.DEVNULL, capture_output=True)
        attempts = sorted(Run(out).attempts(), key=lambda attempt: attempt.repeat)
        assert len(attempts) == len(_SCENARIOS), f"hab run did not make every attempt:\n{done.stderr.decode()}"
        assert server.requests, f"the harness never reached its model: {attempts[0].error}"
        assert not server.rejected, f"a provider would have refused these requests: {server.rejected}"
        return _Played(Run(out), dict(zip(_SCENARIOS, attempts, strict=True)), script.requests, server.key)

    def test_a_right_answer_passes(self, played: _Played) -> None:
        _expect(played.attempts["right"], passed=True, stop_reason=Ending.COMPLETED)

    def test_a_wrong_answer_is_a_failure_and_no_error(self, played: _Played) -> None:
        _expect(played.attempts["wrong"], passed=False, stop_reason=Ending.COMPLETED)

    def test_the_model_is_given_the_instruction(self, played: _Played) -> None:
        instruction = played.run.task(played.attempts["right"].task_id).instruction.strip()
        prompts = [request.system + request.prompt for request in played.requests["right"]]
        assert any(instruction in prompt for prompt in prompts), "no request begins with the instruction"

    def test_the_trajectory_is_what_the_model_saw(self, played: _Played) -> None:
        trajectory, requests = played.trajectory("right"), played.requests["right"]
        assert "incomplete" not in trajectory.notes, trajectory.notes
        assert len(trajectory.turns) == len(requests), "there must be one turn per model call"
        calls = [(each.tools, each.shown(step)) for each in trajectory.conversations() for step in each.steps]
        # Calls that overlap may be recorded in another order than they arrived in.
        for request in requests:
            recorded = any(_is_record_of(request, tools, shown) for tools, shown in calls)
            assert recorded, f"no step has the tools, prompts and outputs that the model was sent in {request}"

    def test_the_steps_add_up_to_the_usage_billed(self, played: _Played) -> None:
        steps = sum((turn.reply.usage for turn in played.trajectory("right").turns), Usage())
        billed = played.attempts["right"].usage
        assert billed.input_tokens, "no call went through the model or its gateway"
        assert attrs.astuple(steps) == pytest.approx(attrs.astuple(billed)), f"steps: {steps}, billed: {billed}"

    def test_no_key_reaches_the_sandbox(self, played: _Played) -> None:
        # The record is redacted, so look at what the model was sent.
        bodies = [str(request.body) for request in played.requests["right"]]
        assert any("PATH=" in body for body in bodies), "the output of `env` never reached the model"
        assert not any(played.key in body for body in bodies), "the agent could print the provider's key"

    def test_throttling_changes_no_verdict(self, played: _Played) -> None:
        _expect(played.attempts["throttled"], passed=True, stop_reason=Ending.COMPLETED)
        assert len(played.trajectory("throttled").turns) == len(played.trajectory("right").turns)

    def test_an_outage_is_an_error_that_keeps_its_steps(self, played: _Played) -> None:
        attempt = played.attempts["outage"]
        assert (attempt.status, attempt.passed) == ("error", None), f"an outage was recorded as {attempt.status}"
        answered = [request for request in played.requests["outage"] if _MARK not in str(request.body)]
        assert len(played.trajectory("outage").turns) >= len(answered), "the turns before the outage must be recorded"

    def test_a_full_context_is_the_agents_own_result(self, played: _Played) -> None:
        _expect(played.attempts["overflow"], passed=False, stop_reason=Ending.CONTEXT_OVERFLOW)

    def test_a_limit_ends_an_endless_loop(self, played: _Played) -> None:
        _expect(played.attempts["endless"], passed=False, stop_reason=Ending.TOKEN_LIMIT)
        # Each further conversation may have had a call in flight.
        others = len(played.trajectory("endless").conversations()) - 1
        assert _TURNS_ALLOWED <= len(played.requests["endless"]) <= _TURNS_ALLOWED + others


def _is_record_of(request: Request, tools: Sequence[Tool], shown: Sequence[Event]) -> bool:
    results = tuple(event.text for event in shown if isinstance(event, ToolResult))
    messages = " ".join(" ".join(event.text.split()) for event in shown if isinstance(event, Message))
    lines = [" ".join(line.split()) for line in f"{request.system}\n{request.prompt}".splitlines()]
    # The billing header is for the provider, which does not show it to the model.
    has_lines = all(line in messages or line.startswith("x-anthropic-billing-header:") for line in lines)
    return has_lines and (tuple(tool.name for tool in tools), results) == (request.tools, request.results)


def _expect(attempt: Attempt, *, passed: bool, stop_reason: Ending) -> None:
    found = (attempt.status, attempt.passed, attempt.stop_reason)
    assert found == ("scored", passed, stop_reason), f"the attempt ended as {found}, with the error {attempt.error}"


class _Script:
    """The model's script. Attempts run one at a time, and each follows its scenario after its first command."""

    def __init__(self, suite: type[HarnessConformance], run: Path) -> None:
        self._suite = suite
        self._run = run
        self.requests: dict[str, list[Request]] = {}
        self._turns: Counter[str] = Counter()

    def __call__(self, request: Request) -> Step:
        # A request does not say which attempt it is from, since a harness may begin any number of conversations.
        scenario = _SCENARIOS[len(list(self._run.glob("attempts/[!.]*"))) - 1]
        self.requests.setdefault(scenario, []).append(request)
        first = self._suite.shell(_FIRST_COMMAND)
        needs_tools = any(isinstance(part, Call) for part in ([first] if isinstance(first, Say | Call) else first))
        if needs_tools and not request.tools:
            return Say("A side call, such as for a plan or a title, gets this.")
        if _MARK not in str(request.body):
            return first
        self._turns[scenario] += 1
        turn = self._turns[scenario] - (scenario == "throttled")
        if scenario == "outage":
            return Fail(500, retry_after=0)
        if scenario == "overflow":
            return Fail("context_overflow")
        if turn == 0:
            return Fail(429, retry_after=0)
        if scenario == "endless":
            return self._suite.shell(f"echo {turn}")
        if turn > 1:
            return self._suite.finish()
        task = Run(self._run).task(next((self._run / "tasks").glob("[!.]*")).name)
        answer = task.private("gold.txt").decode().split() if scenario != "wrong" else ["none"]
        return self._suite.shell(f"printf '%s\\n' {' '.join(answer)} > {task.answer_path}")
