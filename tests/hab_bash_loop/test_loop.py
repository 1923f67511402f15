"""The bash loop through `hab run`: a real sandbox, the real SDKs, and a scripted model on each protocol."""

import collections
import itertools
import json

import pytest
from harbor.models.trajectories import Trajectory as Atif
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.testing import Call, Drop, Fail, Say, ScriptedModel, Stall
from hab_bash_loop.loop import REMOVED, SYSTEM_PROMPT, BashLoop, Context, shorten
from support.commands import hab as run_hab
from support.models import APIS, in_turn, model_for
from support.sandboxes import attempt as in_sandbox
from support.sandboxes import foreign

pytestmark = pytest.mark.slow

#: With a base URL of their own, these three speak the three protocols.
MODELS = {"anthropic/claude-sonnet-5-5": "messages", "openai/gpt-5-mini": "chat", "azure/gpt-5-mini": "responses"}
SAMPLE = ("--source", "sample", "--limit", "1")


def bash(command):
    return Call("bash", {"command": command})


def gold(out):
    (task,) = (out / "tasks").iterdir()
    return (task / "tests" / "gold.txt").read_text()


class Played:
    """A run in which each model's attempts take the named parts, one each. A part is a list of steps or a function."""

    def __init__(self, out, parts, *flags, models=MODELS, expect=0):
        names = collections.defaultdict(lambda: itertools.cycle(parts))
        self.requests = collections.defaultdict(list)

        def script(request):
            if request.turn == 0:
                return bash(f"printf {next(names[request.api])}")
            self.requests[request.api, request.results[0]].append(request)
            part = parts[request.results[0]]
            step = part(request) if callable(part) else [*part, Say("Done.")][request.turn - 1]
            return step() if callable(step) else step

        with ScriptedModel(script) as self.server:
            azure = {"AZURE_OPENAI_API_KEY": self.server.key, "AZURE_OPENAI_ENDPOINT": self.server.url}
            chosen = [word for model in models for word in ("--model", model)]
            arguments = ["--harness", "bash-loop", "--attempts", len(parts), "--out", out, *chosen, *flags]
            run_hab("run", *arguments, env=self.server.env | azure, expect=expect)
        self.run = hab.Run.open(out)
        self.attempts, self.trajectories = {}, {}
        for attempt in self.run.attempts():
            trajectory = self.run.trajectory(attempt)
            key = MODELS[attempt.model], trajectory.turns[0].results[0].text
            self.attempts[key], self.trajectories[key] = attempt, trajectory

    def results(self, api, part):
        return [result for turn in self.trajectories[api, part].turns[1:] for result in turn.results]


def right_and_wrong(out):
    look = [Say("Reading.", reasoning="The patient first."), bash("cat data/topic.txt"), bash("ls data/trials | wc -l")]
    return {
        "right": [look, lambda: Call("write_submission", {"content": gold(out)})],
        "wrong": [look, lambda: Call("write_submission", {"content": gold(out).split("\n", 1)[1]})],
    }


def check_verdicts(played, api):
    for part, passed in (("right", True), ("wrong", False)):
        attempt = played.attempts[api, part]
        assert (attempt.status, attempt.passed, attempt.stop_reason) == ("scored", passed, "completed")
        assert attempt.metadata["gt_event_identified"] is not passed
        assert (attempt.metadata["harness"], attempt.metadata["num_steps"]) == ("custom/laminar-bash-loop", 4)
        assert (attempt.usage.input_tokens, attempt.usage.cached_tokens, attempt.usage.output_tokens) == (
            4000,
            1600,
            200,
        )
        assert attempt.usage.cost_usd > 0


MISTAKES = [
    Call("bash", '{"command": "touch /tmp/ran'),
    Call("bash", {"cmd": "ls"}),
    Call("bash", {"command": ["ls"]}),
    Call("browse", {"url": "x"}),
    bash("echo \0"),
    bash("exit 3"),
    bash("true"),
]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    out = tmp_path_factory.mktemp("sample") / "run"
    parts = right_and_wrong(out) | {"mistaken": [MISTAKES]}
    return Played(out, parts, *SAMPLE)


@pytest.mark.parametrize("api", APIS)
def test_a_pass_and_a_fail(sample, api):
    check_verdicts(sample, api)


def test_a_pass_and_a_fail_on_a_real_patient(real_data, tmp_path):
    played = Played(tmp_path / "run", right_and_wrong(tmp_path / "run"), "--source", real_data / "pools" / "ct2022")
    for api in APIS:
        check_verdicts(played, api)


@pytest.mark.parametrize("api", APIS)
def test_the_trajectory_is_what_the_model_was_sent(sample, api):
    trajectory, last = sample.trajectories[api, "right"], sample.requests[api, "right"][-1]
    system, user = trajectory.steps[:2]
    assert system.text == last.system == SYSTEM_PROMPT
    assert user.text == last.prompt
    assert tuple(tool.name for tool in trajectory.tools) == last.tools == ("bash", "write_submission")
    assert tuple(result.text for turn in trajectory.turns for result in turn.results) == last.results
    turn = trajectory.turns[1]
    assert (turn.reply.reasoning, turn.results[1].text) == ("The patient first.", "160\n")
    times = [moment for each in (turn.reply, *turn.results) for moment in (each.started_at, each.finished_at)]
    assert times == sorted(set(times))


def test_harbor_reads_every_trajectory_and_none_holds_the_key(sample):
    assert (len(sample.attempts), sample.server.rejected) == (9, [])
    for attempt in sample.attempts.values():
        atif = Atif.model_validate(json.loads((sample.run.path / attempt.trajectory).read_text()))
        assert atif.final_metrics.total_prompt_tokens == attempt.usage.input_tokens
    assert not [f for f in sample.run.path.rglob("*") if f.is_file() and sample.server.key.encode() in f.read_bytes()]


@pytest.mark.parametrize("api", APIS)
def test_an_invalid_call_returns_an_error_to_the_model(sample, api):
    results = sample.results(api, "mistaken")
    words = ["not a valid JSON", "`command`", "as a string", "no tool named 'browse'", "NUL", "status 3", "[no output]"]
    assert [word for word, result in zip(words, results, strict=True) if word not in result.text] == []
    assert [result.is_error for result in results] == [True] * 6 + [False]
    assert sample.trajectories[api, "mistaken"].turns[1].reply.tool_calls[0].malformed == MISTAKES[0].arguments
    assert sample.attempts[api, "mistaken"].stop_reason == "completed"


UNRULY = {
    "hangs": "echo begun; sleep 1000",
    "forks": "sleep 1000 & echo forked",
    "reads": "cat; echo read",
    "floods": "echo first; head -c 20000000 /dev/zero | tr '\\0' x; echo last",
    "binary": r"printf 'a\377\000b'",
    "long": f"echo {'x' * 300_000} | wc -c",
}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    out = tmp_path_factory.mktemp("troubled") / "run"

    def submit():
        return Call("write_submission", {"content": gold(out)})

    parts = {
        "unruly": [[bash(command) for command in UNRULY.values()]],
        "blocked": [bash('mkdir -p "$HAB_ANSWER_PATH"'), submit],
        "verbose": lambda request: [Say(reasoning="More."), bash("seq 1000 1190")],
        "overflows": [submit, Fail("context_overflow")],
        "refuses": [Say("No.", finish="refusal")],
        "rambles": [Say("And th", finish="max_tokens")],
        "unlucky": in_turn(Fail(429, retry_after=0), submit, Drop(), Say("Done.")),
        "dropped": [submit, Drop()],
        "stalled": [submit, Stall()],
    }
    options = "max_steps=8 exec_timeout_sec=5 max_output_chars=1000 max_context_chars=4000"
    options += " model_retries=1 stall_timeout_sec=4"
    flags = [word for option in options.split() for word in ("--option", option)]
    return Played(out, parts, *SAMPLE, *flags, "--retries", 0, "--concurrency", 9, models=[*MODELS][:1], expect=1)


def test_the_loop_continues_after_misbehaving_commands(troubled):
    shown = dict(zip(UNRULY, (result.text for result in troubled.results("messages", "unruly")), strict=True))
    flood = shown.pop("floods")
    assert shown == {
        "hangs": "begun\n[killed after 5 seconds]",
        "forks": "forked\n",
        "reads": "read\n",
        "binary": "a\ufffd\ufffdb",
        "long": "300001\n",
    }
    assert flood.startswith("first\nxxx")
    assert "characters truncated" in flood
    assert len(flood) < 1100
    assert "Error: cannot write /workspace/submission/" in troubled.results("messages", "blocked")[-1].text


def test_old_outputs_are_dropped_in_batches_and_the_record_says_when(troubled):
    turns, requests = troubled.trajectories["messages", "verbose"].turns, troubled.requests["messages", "verbose"]
    assert [len(turn.reply.hidden_results) for turn in turns] == [0, 0, 0, 0, 0, 0, 4, 4]
    for before, (turn, request) in enumerate(zip(turns[1:], requests, strict=True), 1):
        results = [result for earlier in turns[:before] for result in earlier.results]
        assert request.results == tuple(REMOVED if r.call_id in turn.reply.hidden_results else r.text for r in results)


@pytest.mark.parametrize(
    ("part", "passed", "stop_reason"),
    [
        ("unruly", False, "completed"),
        ("verbose", False, "max_steps"),
        ("overflows", True, "context_overflow"),
        ("refuses", False, "refusal"),
        ("rambles", False, "max_tokens"),
        ("unlucky", True, "completed"),
    ],
)
def test_the_agents_own_endings_are_scored(troubled, part, passed, stop_reason):
    attempt = troubled.attempts["messages", part]
    assert (attempt.status, attempt.passed, attempt.stop_reason) == ("scored", passed, stop_reason)


@pytest.mark.parametrize("part", ["dropped", "stalled"])
def test_an_outage_gives_no_verdict_and_keeps_the_steps_and_the_cost(troubled, part):
    attempt = troubled.attempts["messages", part]
    assert (attempt.status, attempt.passed, attempt.error.kind) == ("error", None, "provider")
    assert "gt_event_identified" not in attempt.metadata
    assert len(troubled.trajectories["messages", part].turns) == 2
    assert attempt.usage.input_tokens == 4000, "two turns and two broken tries"


def test_a_task_that_names_no_answer_file_gets_bash_alone(tmp_path, monkeypatch):
    async def agent(sandbox):
        async with model_for("chat") as model:
            await BashLoop().run("Do it.", sandbox, model, hab.Recorder(tmp_path / "steps.jsonl"))

    with ScriptedModel() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        in_sandbox(foreign(tmp_path), agent)
    assert [request.tools for request in server.requests] == [("bash",)]


@given(st.text("ab\n", max_size=60), st.integers(1, 40))
def test_shorten_keeps_both_ends_and_counts_the_rest(text, limit):
    shown = shorten(text, limit)
    if len(text) <= limit:
        assert shown == text
    else:
        head, tail = shown.split(f"\n[... {len(text) - limit} characters truncated ...]\n")
        assert (text.startswith(head), text.endswith(tail), len(head + tail)) == (True, True, limit)


@given(st.lists(st.lists(st.integers(0, 900), min_size=1, max_size=3), max_size=20))
def test_every_output_is_shown_once_and_the_oldest_are_removed_first(turns):
    context, long = Context(2000), []
    for turn, sizes in enumerate(turns):
        fresh = [hab.ToolResult(f"{turn}.{n}", "x" * size) for n, size in enumerate(sizes)]
        context.events += [hab.Reply(), *fresh]
        context.make_room()
        assert context.events[-len(fresh) :] == fresh
        hidden = [event.call_id for event in context.events if event.text == REMOVED]
        assert hidden == long[: len(hidden)]
        assert sum(len(event.text) for event in context.events) <= 2000 or hidden == long
        long += [result.call_id for result in fresh if len(result.text) > len(REMOVED)]


@pytest.mark.parametrize("option", ["max_steps", "exec_timeout_sec", "max_output_chars", "max_context_chars"])
def test_a_zero_limit_is_refused(option):
    with pytest.raises(hab.HabError, match=option):
        hab.registry().harness("bash-loop", {option: "0"})
