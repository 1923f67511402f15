"""The clouds' addresses, and the model behind a host's id. Nothing here makes a call."""

import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_engine.plan import Agent
from hab_engine.run_folder import RunFolder, read_plan
from hab_engine.sweeps import with_model
from hab_models import cost, require_key, resolve
from hab_models.clients.envelopes import ENVELOPES, Post
from hab_models.clouds.addresses import aws_region
from hab_models.names import known_name
from hab_models.settings import has_default_address, providers_with_own_address, signing_cloud
from support.clouds import PROFILE_ARN

LOOPBACK = {"base_url": "http://127.0.0.1:1/v1/projects/p/locations/l"}
PROJECT = {"GOOGLE_CLOUD_PROJECT": "example.org:p"}
AT = "googleapis.com/v1/projects/example.org:p/locations"


@pytest.fixture
def env(monkeypatch):
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.mark.parametrize(
    ("model", "variables", "url"),
    [
        ("bedrock/m", {"AWS_REGION": "eu-west-2"}, "bedrock-runtime.eu-west-2.amazonaws.com"),
        ("vertex/m", {**PROJECT, "CLOUD_ML_REGION": "us-east5"}, f"us-east5-aiplatform.{AT}/us-east5"),
        ("vertex/m", {**PROJECT, "GOOGLE_CLOUD_LOCATION": "global"}, f"aiplatform.{AT}/global"),
        ("vertex/google/g", {**PROJECT, "CLOUD_ML_REGION": "eu"}, f"aiplatform.eu.rep.{AT}/eu/endpoints/openapi"),
        ("foundry/m", {"ANTHROPIC_FOUNDRY_RESOURCE": "clinic"}, "clinic.services.ai.azure.com/anthropic"),
        ("gemini/m", {}, "generativelanguage.googleapis.com/v1beta/openai"),
    ],
)
def test_the_default_address(env, model, variables, url):
    env(variables)
    assert resolve(model).base_url == f"https://{url}" and has_default_address(resolve(model))


@pytest.mark.parametrize(
    ("model", "variables", "said"),
    [
        ("bedrock/m", {}, "needs a region.*AWS_REGION"),
        ("bedrock/m", {"AWS_PROFILE": "absent"}, "absent.*AWS_PROFILE"),
        ("bedrock/m", {"AWS_REGION": "example.invalid/"}, "not the name of a region"),
        ("vertex/m", PROJECT, "needs a region.*CLOUD_ML_REGION"),
        ("vertex/m", {"CLOUD_ML_REGION": "eu"}, "needs a project.*ANTHROPIC_VERTEX_PROJECT_ID"),
        ("foundry/m", {"ANTHROPIC_FOUNDRY_RESOURCE": "https://clinic"}, "ANTHROPIC_FOUNDRY_RESOURCE to the name alone"),
    ],
)
def test_no_part_of_an_address_is_guessed(env, model, variables, said):
    env(variables)
    with pytest.raises(hab.HabError, match=f"(?s){said}"):
        resolve(model)


def test_the_region_comes_from_a_private_address_or_the_profile(env, tmp_path):
    (tmp_path / "config").write_text("[profile lab]\nregion = ca-central-1\n")
    env({"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_PROFILE": "lab"})
    assert aws_region() == aws_region("http://127.0.0.1:1") == "ca-central-1"
    assert aws_region("https://vpce-1.bedrock-runtime.us-gov-west-1.vpce.amazonaws.com") == "us-gov-west-1"


def test_losing_a_private_address_is_noticed(env):
    env({"AWS_REGION": "eu-west-2", "ANTHROPIC_BEDROCK_BASE_URL": "http://127.0.0.1:1"})
    assert providers_with_own_address() == ("bedrock",) and not has_default_address(resolve("bedrock/m"))


@pytest.mark.parametrize(
    ("model", "lost"), [("bedrock/m", "AWS_REGION"), ("bedrock/m", "AWS_PROFILE"), ("vertex/m", "CLOUD_ML_REGION")]
)
def test_restricted_data_never_falls_back_on_another_region_or_account(env, monkeypatch, tmp_path, model, lost):
    env({**PROJECT, "AWS_REGION": "eu-west-2", "AWS_PROFILE": "clinic", "CLOUD_ML_REGION": "eu"})
    env({"AWS_DEFAULT_REGION": "us-east-1", "GOOGLE_CLOUD_LOCATION": "global"})
    RunFolder(tmp_path, read_plan(Path(__file__).parents[1] / "promises/ea68d7a/files/matching")).update()
    plan, (private, public) = (
        read_plan(tmp_path),
        ([mock.Mock(metadata={"restricted": each})] for each in (True, False)),
    )
    plan.check_address(resolve(model), private)
    monkeypatch.delenv(lost)
    plan.check_address(resolve(model), public)
    with pytest.raises(hab.HabError, match=f"has used {lost}"):
        plan.check_address(resolve(model), private)


@pytest.mark.parametrize("name", ["bedrock", "vertex", "foundry"])
def test_a_server_of_ones_own_may_have_a_clouds_name(env, name):
    described = resolve(f"{name}/m", {"base_url": "http://127.0.0.1:1/v1", "api": "chat"})
    assert signing_cloud(described) is None
    env({f"{name.upper()}_BASE_URL": "http://127.0.0.1:1/v1"})
    assert resolve(f"{name}/m") == described and described.api_key_var == f"{name.upper()}_API_KEY"


@pytest.mark.parametrize(
    ("provider", "module", "extra"),
    [("bedrock", "botocore", "bedrock"), ("vertex", "google.auth", "vertex"), ("azure", "azure.identity", "azure")],
)
def test_a_missing_sdk_is_named(monkeypatch, provider, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(hab.HabError, match=rf"pip install 'healthagentbench\[{extra}\]'"):
        require_key(resolve(f"{provider}/m", LOOPBACK))


@pytest.mark.parametrize(
    ("model", "base_model", "name", "dollars"),
    [
        ("bedrock/global.anthropic.claude-sonnet-5-5", None, "claude-sonnet-5-5", 2),
        ("bedrock/us.anthropic.claude-sonnet-5-5", None, "claude-sonnet-5-5", 2.2),
        ("bedrock/eu.anthropic.claude-opus-4-6-v1", None, "claude-opus-4-6", 5.5),
        ("bedrock/anthropic.claude-sonnet-4-20250514-v1:0", None, "claude-sonnet-4", 3),
        ("bedrock/anthropic.claude-3-7-sonnet-20250219-v1:0", None, "claude-3-7-sonnet", 3),
        (
            "bedrock/arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0",
            *(None, "claude-haiku-4-5", 1.1),
        ),
        (f"bedrock/{PROFILE_ARN}", None, PROFILE_ARN, None),
        (f"bedrock/{PROFILE_ARN}", "claude-sonnet-5-5", "claude-sonnet-5-5", 2.2),
        (f"bedrock/{PROFILE_ARN}", "global.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 2),
        ("vertex/claude-haiku-4-5@20251001", None, "claude-haiku-4-5", 1.1),
        ("vertex/claude-opus-4-1@20250805", None, "claude-opus-4-1", 15),
        ("vertex/claude-sonnet-4@20250514", None, "claude-sonnet-4", 3),
        ("foundry/Claude-Sonnet-5-5-prod", None, "claude-sonnet-5-5", 2),
        ("foundry/claude-sonnet-5-5", "claude-haiku-4-5", "claude-haiku-4-5", 1),
        ("azure/triage", "gpt-5-mini", "gpt-5-mini", 0.25),
        ("lab/claude-sonnet-5-5", None, "claude-sonnet-5-5", None),
    ],
)
def test_the_model_and_its_price_under_a_hosts_id(model, base_model, name, dollars):
    settings = resolve(model, {**LOOPBACK, "base_model": base_model})
    assert (settings.id, known_name(settings)) == (model, name)
    assert cost(settings, hab.Usage(1000)) == (dollars and pytest.approx(dollars / 1000))


def test_vertexs_global_endpoint_has_no_premium(env):
    env({**PROJECT, "CLOUD_ML_REGION": "global"})
    assert cost(resolve("vertex/claude-haiku-4-5@20251001"), hab.Usage(1000)) == pytest.approx(0.001)


def test_another_model_does_not_inherit_the_base_model():
    stored = Agent("pi", "foundry/a", {"base_model": "claude-opus-5", **LOOPBACK}, run=Path("/run"))
    assert with_model(stored, "foundry/b").options == LOOPBACK


@pytest.mark.slow
def test_an_agent_that_holds_the_key_gets_no_cloud_credentials():
    with pytest.raises(hab.HabError, match="Entra credentials never enter a sandbox"):
        hab.registry().harness("harbor:cursor-cli").check("docker", resolve("azure/m", LOOPBACK))


@given(st.sampled_from(["bedrock", "vertex"]), st.text("a.:@/?#%;\\ \n\u00e9", min_size=1))
def test_a_models_id_stays_one_part_of_the_path(cloud, model):
    def path(name):
        return ENVELOPES[cloud].wrap(Post("/v1/messages", {"model": name}, {"anthropic-version": "1"}, {})).path

    assert path(model).count("/") == path("m").count("/") and not set(path(model)) & set("?#; \\")
