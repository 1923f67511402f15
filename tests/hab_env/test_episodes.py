"""Episodes in the real sandbox, and what is recorded of them."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hab
import hab_env
from hab.testing import Call, Say, ScriptedModel
from support import commands, suites

pytestmark = pytest.mark.slow


def reply(*calls, text=None, **more):
    made = [{"type": "function", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": made, **more}


def bash(command):
    return "bash", {"command": command}


def test_an_episode_shows_and_scores_what_hab_run_does(env, task_id, gold, tmp_path, monkeypatch):
    calls = [bash("ls data; ls /tests; exit 3"), ("bash", {}), ("write_submission", {"content": gold})]
    with ScriptedModel(lambda r: Call(*calls[r.turn]) if r.turn < 3 else Say("Done.")) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        given = {"model": "openai/gpt-5-mini", "options": {"api": "chat"}, "source": "sample", "task": task_id}
        (ran,) = hab.run(harness="bash-loop", out=tmp_path / "run", **given).attempts()
    sent = server.requests[-1].body
    with env.episode(task_id) as episode:
        assert (episode.messages, episode.tools) == (sent["messages"][:2], sent["tools"])
        texts = [episode.call(*call) for call in calls]
        result = episode.finish()
    assert texts == [message["content"] for message in sent["messages"] if message["role"] == "tool"]
    assert "No such file" in texts[0] and "needs the argument" in texts[1]
    assert (result.reward, result.passed, result.attempt.stop_reason) == (1.0, True, "completed")
    assert (result.attempt.metrics, result.attempt.task_sha256) == (ran.metrics, ran.task_sha256)
    assert result.attempt in list(env.run.attempts()) and episode.finish() is result
    with pytest.raises(hab.HabError, match="finished"):
        episode.call(*bash("true"))


def test_only_episodes_with_full_messages_are_exported_and_all_are_viewed_and_explained(tmp_path):
    with hab_env.Environment(source="sample", limit=1, model="Qwen/Qwen3-0.6B", out=tmp_path / "run") as env:
        (task_id,) = env.task_ids
        first, *rest = env.task(task_id).private("gold.txt").decode().split()
        calls = bash(f"cat data/trials/{first}.xml"), ("write_submission", {"content": "\n".join(rest)})
        with env.episode(task_id) as episode:
            for call in calls:
                episode.call(*call)
            bare = episode.finish().attempt
        with env.episode(task_id) as episode:
            episode.step(reply(calls[0], text="Reading.", reasoning_content="First read."))
            episode.step(reply(calls[1]))
            assert not episode.is_over and episode.step(reply(text="Stepped.")) == [] and episode.is_over
            stepped = episode.finish().attempt
        with env.episode(task_id) as episode:
            results = [{"role": "tool", "content": episode.call(*call)} for call in calls]
            own = [{"role": "user", "content": "My own prompt."}, reply(*calls), *results, reply(text="Told.")]
            told = episode.finish(own, tools=episode.tools[:1]).attempt

    assert [each.repeat for each in (bare, stepped, told)] == [0, 1, 2]
    assert "only a tool call" in bare.metadata["incomplete"]
    for attempt, n_steps in ((bare, 2), (stepped, 3), (told, 2)):
        assert (attempt.model, attempt.metadata["trajectory_source"]) == ("Qwen/Qwen3-0.6B", "harness")
        assert (attempt.metadata["num_steps"], attempt.metadata["causes"]) == (n_steps, ["read_and_rejected"])
        assert '"request"' not in env.run.file(attempt.journal).read_text()
    turn, last = env.run.trajectory(told).turns
    times = [turn.reply.finished_at, *(t for r in turn.results for t in (r.started_at, r.finished_at))]
    assert times == sorted(times) and times[0] < times[-1] <= last.reply.started_at

    commands.hab("export", env.run.path, "--format", "sft", "--verdict", "any", "--out", tmp_path / "sft")
    rows = [json.loads(line) for path in (tmp_path / "sft").glob("*.jsonl") for line in path.read_text().splitlines()]
    assert json.loads((tmp_path / "sft" / "manifest.json").read_text())["left_out"] == {"steps_missing": 1}
    assert [(row["messages"][-1]["content"], len(row["tools"])) for row in rows] == [("Stepped.", 2), ("Told.", 1)]
    assert rows[0]["messages"][2]["reasoning_content"] == "First read."
    assert rows[1]["messages"][0] == own[0]
    assert [path.stem for path in (tmp_path / "sft").glob("*.jsonl")] == ["train"] and env.split("train") == [task_id]
    commands.hab("report", env.run.path, "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").is_file()
    assert len(list(hab.resume(env.run.path).attempts())) == 3


def test_messages_that_lack_a_call_do_not_replace_the_record(env, task_id):
    with env.episode(task_id) as episode:
        episode.call(*bash("echo really run"))
        attempt = episode.finish([{"role": "user", "content": "Hello."}, reply(bash("echo other"))]).attempt
    assert "lack a call to bash" in attempt.metadata["incomplete"]
    assert env.run.trajectory(attempt).turns[0].results[0].text == "really run\n"


def test_the_last_step_is_answered_and_the_messages_can_still_be_given(env, task_id, gold):
    with env.episode(task_id) as episode:
        calls = [bash("echo 1"), bash("false"), ("write_submission", {"content": gold}), bash("echo 4"), bash("echo 5")]
        texts = [episode.call(*call) for call in calls]
        assert episode.is_over and texts[3] == "4\n" and "episode is over" in texts[4]
        own = episode.messages[:2]
        for call, text in zip(calls, texts, strict=True):
            own += [reply(call), {"role": "tool", "name": call[0], "content": text}]
        result = episode.finish(own)
    assert (result.reward, result.attempt.stop_reason) == (1.0, "max_steps")
    assert "incomplete" not in result.attempt.metadata
    turns = env.run.trajectory(result.attempt).turns
    assert [turn.results[0].is_error for turn in turns[:3]] == [False, True, False] and len(turns) == 5


def test_only_the_time_of_commands_counts_against_the_limit(tmp_path):
    with hab_env.Environment(source="sample", limit=1, time_limit=2, graded=False, out=tmp_path / "run") as env:
        answer = env.task(env.task_ids[0]).private("gold.txt").decode() + "NCT00000001"
        with env.episode(env.task_ids[0]) as episode:
            time.sleep(2.5)
            assert episode.call("write_submission", {"content": answer}).startswith("Wrote")
            first, second = episode.step(reply(bash("echo early"), bash("sleep 100")))
            assert first["content"] == "early\n" and "episode is over" in second["content"]
            result = episode.finish()
    assert (result.reward, result.attempt.stop_reason) == (1.0, "time_limit")
    assert result.attempt.metadata["graded_reward"] < 1


def test_many_at_once_from_threads_and_from_asyncio(env, task_id):
    def in_thread(episode, number):
        episode.call(*bash(f"echo {number} > mine"))
        return episode.call(*bash("cat mine")), episode.finish().reward

    async def in_loop(number):
        async with env.episode(task_id) as episode:
            # Calls that are made together run in order.
            _, text = await asyncio.gather(
                episode.acall(*bash(f"sleep 0.1; echo {number} > mine")), episode.acall(*bash("cat mine"))
            )
            return text, (await episode.afinish()).reward

    async def together():
        return await asyncio.gather(*map(in_loop, range(3, 6)))

    with ThreadPoolExecutor(3) as pool:
        threads = pool.map(in_thread, [env.episode(task_id) for _ in range(3)], range(3))
        from_loop = asyncio.run(together())
        assert [*threads, *from_loop] == [(f"{number}\n", 0.0) for number in range(6)]


def test_a_suite_with_a_service_and_a_judge(tmp_path, monkeypatch):
    with ScriptedModel(suites.plain_judge) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with (
            hab_env.Environment(suite="encounters", source="sample", limit=1, out=tmp_path / "run") as env,
            env.episode(env.task_ids[0]) as episode,
        ):
            (diagnosis, *_) = hab.registry().suite("encounters").reference(env.task(env.task_ids[0])).values()
            episode.call(*bash(f"patient commit {diagnosis!r} Admit"))
            result = episode.finish()
    assert (result.reward, result.passed) == (1.0, True)
    assert result.attempt.exchanges and result.attempt.judge_usage.input_tokens


def test_a_task_with_no_answer_file_and_an_image(tmp_path):
    import PIL.Image

    task = suites.harbor_task(tmp_path / "tasks" / "rows", dockerfile="COPY scan.png /workspace/", partial="0.25")
    (task / "task.toml").write_text('[environment]\nnetwork_mode = "no-network"\n')
    PIL.Image.new("L", (2, 2)).save(task / "environment" / "scan.png")
    with (
        hab_env.Environment(suite="harbor", source=task.parent, sandbox="bubblewrap", out=tmp_path / "run") as env,
        env.episode(env.task_ids[0]) as episode,
    ):
        assert [tool["function"]["name"] for tool in episode.tools] == ["bash", "view_image"]
        answers = episode.step(reply(("view_image", {"path": "/workspace/scan.png"})))
        assert [each["role"] for each in answers] == ["tool", "user"] and episode.messages[-2:] == answers
        result = episode.finish(episode.messages, stop_reason="max_tokens")
    assert (result.reward, result.attempt.stop_reason) == (0.25, "max_tokens")
    assert env.run.trajectory(result.attempt).turns[0].results[0].images


def test_the_splits_cover_the_tasks_and_share_none(env):
    train, test = env.split("train", 0.5), env.split("test", 0.5)
    assert train and test and sorted(train + test) == env.task_ids


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"harness": "pi"}, "No argument of Environment matches 'harness'"),
        ({"options": {"temperature": 1}}, "temperature has no effect"),
        ({"options": [{"max_steps": 1}, {"max_steps": 2}]}, "one set of options"),
        ({"options": {"max_step": 1}}, "max_steps"),
        ({"task": "nothing*"}, "nothing"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_run(tmp_path, arguments, said):
    with pytest.raises(hab.HabError, match=said):
        hab_env.Environment(source="sample", out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_the_callers_mistakes_raise_and_the_models_are_answered(env, task_id):
    with pytest.raises(hab.HabError, match="Give another `out`"):
        hab_env.Environment(source="sample", out=env.run.path)
    with pytest.raises(hab.HabError, match="Did you mean"):
        env.episode(task_id + "0")
    with env.episode(task_id) as episode:
        for bad in ("Some text.", {"role": "user", "content": "Hello."}, {"choices": []}, reply(bash(object()))):
            with pytest.raises(hab.HabError, match="The reply cannot be read"):
                episode.step(bad)
        use = {"name": "bash", "input": {"command": "ls"}}
        for bad in (
            {"content": [{"type": "tool_use", **use}]},
            {"content": [{"toolUse": use}]},
            {"function_call": use},
        ):
            with pytest.raises(hab.HabError, match="another API's way to use tools"):
                episode.step({"role": "assistant", **bad})
        for bad in ([], [{"content": "Whose?"}], [{"role": "tool", "content": "Of what?"}]):
            with pytest.raises(hab.HabError, match="The conversation cannot be read"):
                episode.finish(bad)
        answers = episode.step(reply(("python", {}), ("bash", '{"command": '), ("bash", '{"command": "echo ok"}')))
        assert [each["content"][:22] for each in answers] == [
            "Error: there is no too",
            "Error: the arguments a",
            "ok\n",
        ]
        assert episode.finish().reward == 0


def test_the_documented_examples_run(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, loop = {}, {}
    exec(examples["Reinforcement learning"], first)
    assert "topic.txt" in first["text"] and first["reward"] == 0
    with ScriptedModel(lambda r: Say("None fits.") if r.turn else Call(*bash("ls data"))) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        exec(examples["Your own loop"], loop)
    assert len(loop["rewards"]) == len(server.requests) / 2 > 1
    run = hab.Run.open("runs/rollouts")
    assert {run.trajectory(attempt).turns[-1].reply.text for attempt in run.attempts()} == {"None fits."}
