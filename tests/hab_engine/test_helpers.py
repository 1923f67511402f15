"""Helper models, through the real SDKs and the gateway."""

import contextlib
import itertools
import json
import shutil
from pathlib import Path

import anthropic
import openai
import pytest

import hab
from hab.testing import Fail, Say, ScriptedModel

pytestmark = pytest.mark.slow

HELPERS = ["openai/embedder", "anthropic/planner", "openai/voter"]
PRICES = {"price": {"input": 1, "output": 0}, "planner:price": {"input": 100, "output": 0}}


def harness(work):
    """An agent on the host that is given `ask(model)` and `embed(text)`."""

    class Agent(hab.Harness):
        name = "agent"

        async def run(self, instruction, sandbox, model, recorder):
            gateway = await model.gateway()
            hello = [{"role": "user", "content": "Hello."}]
            async with contextlib.AsyncExitStack() as stack:
                client = await stack.enter_async_context(
                    openai.AsyncOpenAI(base_url=gateway.url, api_key=gateway.token)
                )

                async def ask(name):
                    if url := next((e.url for e in gateway.helpers if (e.model, e.api) == (name, "messages")), None):
                        async with anthropic.AsyncAnthropic(base_url=url, api_key=gateway.token) as claude:
                            return (
                                (await claude.messages.create(model=name, max_tokens=9, messages=hello)).content[0].text
                            )
                    return (await client.chat.completions.create(model=name, messages=hello)).choices[0].message.content

                async def embed(text):
                    return (await client.embeddings.create(model="embedder", input=text)).data[0].embedding

                await sandbox.put("submission/eligible_trials.txt", json.dumps(await work(ask, embed)).encode())

    return Agent


@pytest.fixture
def server(monkeypatch):
    """Only the option `base_url` leads to it as OpenAI. The variable leads to a server that must hear nothing."""
    with ScriptedModel(lambda request: Say(f"I am {request.body['model']}.")) as server, ScriptedModel() as other:
        for name, value in {**server.env, "OPENAI_BASE_URL": f"{other.url}/v1"}.items():
            monkeypatch.setenv(name, value)
        yield server
        assert other.rejected == []


@pytest.fixture
def run(server, tmp_path):
    numbers = itertools.count()

    def start(agent, **given):
        options = {"base_url": f"{server.url}/v1", "price": {"input": 10, "output": 0}, "temperature": 0.5}
        usual = {"model": "openai/main", "options": options, "helper_model": HELPERS, "helper_options": PRICES}
        usual |= {"source": "sample", "limit": 1, "out": tmp_path / f"run{next(numbers)}"}
        made = hab.run(harness=agent, **usual | given)
        return made, next(made.attempts(), None)

    return start


async def everything(ask, embed):
    return [await ask("planner"), await embed("A note."), await ask("voter"), await ask("main")]


def test_their_calls_are_recorded_billed_and_replayed(run, server, tmp_path, monkeypatch):
    made, attempt = run(agent := harness(everything))
    planned, vector, *others = json.loads(made.submission(attempt).answer)
    assert (planned, len(vector), others) == ("I am planner.", 8, ["I am voter.", "I am main."])
    assert [each.body.get("temperature") for each in server.requests] == [None, None, 0.5]
    assert attempt.usage.input_tokens == 4000 and attempt.usage.cost_usd == pytest.approx((100 + 1 + 1 + 10) / 1000)
    assert [turn.helper for turn in made.trajectory(attempt).turns] == ["anthropic/planner", "openai/voter", None]
    atif = json.loads(made.file(attempt.trajectory).read_bytes())
    steps = [step for each in (atif, *atif["subagent_trajectories"]) for step in each["steps"] if "model_name" in step]
    assert {step["message"]: step["model_name"] for step in steps}["I am voter."] == "openai/voter"

    # A branch gets the recorded embedding, and only its last step is live.
    branched = hab.branch(made, attempt.attempt_id, step=3, harness=agent, out=tmp_path / "branch")
    assert [(each.error, each.usage.cost_usd) for each in branched.attempts()] == [(None, pytest.approx(0.01))]
    assert (len(server.requests), len(server.embedded)) == (4, 1)

    hab.resume(made.path, harness=agent, helper_option="voter:reasoning_effort=low")
    assert len({each.agent for each in made.attempts()}) == 2
    assert [each.body.get("reasoning_effort") for each in server.requests[4:]] == [None, "low", None]

    for name in server.env:
        monkeypatch.delenv(name)
    assert [each.result for each in hab.replay(made, harness=agent, out=tmp_path / "again")] == ["reproduced"] * 2
    assert (len(server.requests), len(server.embedded)) == (7, 2)


def test_they_count_towards_the_limits_in_a_replay_too(run, server, tmp_path):
    async def embeds_for_ever(ask, embed):
        await ask("main")
        while True:
            await embed("More.")

    made, attempt = run(agent := harness(embeds_for_ever), attempt_max_tokens=3000)
    assert (attempt.stop_reason, len(server.embedded)) == ("token_limit", 2)
    assert [each.result for each in hab.replay(made, harness=agent, out=tmp_path / "again")] == ["reproduced"]


async def unnamed(ask, embed):
    return await ask("main"), await ask("gpt-4o")


async def wrong_client(ask, embed):
    return await ask("anthropic/planner")


async def rejected(ask, embed):
    return await ask("main"), await embed("")


async def recovered(ask, embed):
    await ask("main")
    with contextlib.suppress(openai.BadRequestError):
        await embed("")
    return await embed("Then this.")


async def only_embeds(ask, embed):
    return await embed("A note.")


@pytest.mark.parametrize(
    ("work", "ending", "told"),
    [
        (unnamed, "bad_request", "'gpt-4o', and may use only main, planner, embedder, voter. Have it ask for $MODEL"),
        (wrong_client, "bad_request", "Call anthropic/planner with Anthropic's client"),
        (rejected, "bad_request", "openai/embedder answered 400"),
        (only_embeds, "harness", "without one turn"),
        (recovered, "completed", ""),
    ],
)
def test_a_refused_call_is_no_fail(run, work, ending, told):
    _, attempt = run(harness(work))
    assert (attempt.stop_reason or attempt.error.kind) == ending
    assert told in (attempt.error.message if attempt.error else "")
    assert ("--helper-model" in str(attempt.error)) == (work is unnamed)


def test_a_helpers_outage_is_no_fail_even_if_the_agent_hides_it(run, server):
    async def goes_on(ask, embed):
        with contextlib.suppress(openai.APIError):
            await ask("voter")
        return await ask("main")

    server.script = lambda request: Fail(500) if request.body["model"] == "voter" else Say("Yes.")
    _, attempt = run(harness(goes_on), helper_options={"model_retries": 0}, retries=0)
    assert (attempt.status, attempt.error.kind) == ("error", "provider")


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (
            {"helper_options": {}, "max_cost": 1},
            "price of anthropic/planner is unknown.*--helper-option 'planner:price=",
        ),
        ({"helper_model": ["anthropic/main"], "helper_options": {}}, "have the same name"),
        ({"helper_options": {"plannr:max_tokens": 1}}, "No helper model matches 'plannr'"),
        ({"helper_options": {"api_key_var": "UNSET_KEY"}}, "anthropic/planner needs UNSET_KEY"),
        ({"helper_options": {"extra_body": '{"api_key": "literal-key"}'}}, "holds a key"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(run, server, given, told):
    with pytest.raises(hab.HabError, match=told):
        run(harness(everything), **given)
    assert server.requests == []


def test_a_job_file_gives_helpers_and_a_harness_that_cannot_call_them_gets_none(tmp_path):
    from hab_engine.planning import make_plan, read_job_file

    kwargs = {"harness": "pi", "helper_model": ["openai/voter"], "helper_options": {"max_tokens": 5}}
    agents = [{"import_path": "hab_harbor:Agent", "kwargs": each} for each in (kwargs, {"harness": "bash-loop"})]
    (job := tmp_path / "job.json").write_text(json.dumps({"agents": agents}))
    for flags, helpers in (([], {"openai/voter": {"max_tokens": 5}}), (["openai/other"], {"openai/other": {}})):
        options = hab.RunOptions(model="openai/main", source="sample", helper_model=flags)
        assert [agent.helpers for agent in make_plan(options, read_job_file(job)).agents] == [helpers, {}]


def test_restricted_text_stays_at_a_helpers_address_and_a_strangers_helper_needs_trust(run, tmp_path, monkeypatch):
    template = Path(hab.__file__).parents[2] / "plugins/hab_cli/templates/source/__package__/data"
    made, attempt = run(agent := harness(everything), source=shutil.copytree(template, tmp_path / "ward"))
    assert attempt.metadata["restricted"]
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with pytest.raises(hab.HabError, match=r"restricted data would go to https://api\.anthropic\.com"):
        hab.resume(made.path, harness=agent, attempts=2, dry_run=True)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
    with pytest.raises(hab.HabError, match="let agent call the helper model anthropic/planner"):
        hab.resume(made.path, harness=agent, attempts=2)


def test_a_helper_keeps_its_address_when_the_main_model_moves_to_another_provider(tmp_path):
    from hab_engine.plan import Agent
    from hab_engine.sweeps import with_model

    agent = Agent("pi", "openai/main", {"base_url": "http://ward.test/v1"}, helpers={"openai/voter": {}}, run=tmp_path)
    assert with_model(agent, "anthropic/other").all_settings()[1].base_url == "http://ward.test/v1"
