"""Files that Pi is given: those that its options name, and images in the task."""

import base64
import io
import json

import PIL.Image
import pytest

import hab
from hab.testing import Call, ScriptedModel
from support import commands

EXTENSION = """
import { answer } from "./answer.js";
export default function (pi) {
  pi.registerTool({
    name: "ping", label: "Ping", description: "Answers.", parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: answer }], details: {} }),
  });
}
"""
TASK = ("--harness=pi", "--source=sample", "--limit=1", "--retries=0")


@pytest.mark.slow
def test_a_run_copies_its_option_files_and_their_hashes_distinguish_agents(tmp_path):
    def write_files(temperature, answer):
        model = {"id": "m", "samplingParams": {"temperature": temperature}}
        acme = {"baseUrl": f"{server.url}/v1", "api": "openai-completions", "apiKey": server.key, "models": [model]}
        (work / "models.json").write_text(json.dumps({"providers": {"acme": acme}}))
        (work / "answer.ts").write_text(f'export const answer: string = "{answer}";')

    def run(name):
        options = ["--option=pi_models=models.json", "--option=pi_extension=ping.ts"]
        commands.hab("run", *TASK, "--model=acme/m", *options, "--out", tmp_path / name, cwd=work)

    (work := tmp_path / "work").mkdir()
    (work / "ping.ts").write_text(EXTENSION)
    with ScriptedModel([Call("ping")]) as server:
        write_files(0.1, "first")
        run("a")
        write_files(0.9, "second")
        commands.hab("resume", tmp_path / "a", "--attempts=2", cwd=tmp_path)
        write_files(0.1, "second")
        run("b")
    seen = [(request.body["temperature"], *request.results) for request in server.requests if request.results]
    assert seen == [(0.1, "first"), (0.1, "first"), (0.1, "second")]
    first, resumed, other = (row["metadata"]["options"] for name in "ab" for row in commands.ledger(tmp_path / name))
    assert first == resumed != other
    assert not [
        path for path in (tmp_path / "a").rglob("*") if path.is_file() and server.key.encode() in path.read_bytes()
    ]


@pytest.fixture(scope="module")
def looked(tmp_path_factory):
    """On each protocol, with a model that Pi's catalogue lacks, Pi reads a picture."""
    folder, picture = tmp_path_factory.mktemp("looked"), io.BytesIO()
    PIL.Image.linear_gradient("L").resize((8, 8)).save(picture, "PNG")
    encoded = base64.b64encode(picture.getvalue()).decode()
    script = [Call("bash", {"command": f"echo {encoded} | base64 -d > scan.png"}), Call("read", {"path": "scan.png"})]
    with ScriptedModel(script) as server:
        azure = {"AZURE_OPENAI_API_KEY": server.key, "AZURE_OPENAI_ENDPOINT": server.url}
        models = [f"--model={provider}/own" for provider in ("anthropic", "openai", "azure")]
        commands.hab("run", *TASK, *models, "--out", folder / "run", env=server.env | azure)
    return hab.Run(folder / "run"), {request.api: request for request in server.requests}, picture.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize(("provider", "api"), [("anthropic", "messages"), ("openai", "chat"), ("azure", "responses")])
def test_an_image_that_pi_reads_reaches_the_model_and_the_record(looked, provider, api):
    run, last_requests, picture = looked
    (attempt,) = (attempt for attempt in run.attempts() if attempt.model == f"{provider}/own")
    assert json.dumps(last_requests[api].body).count(base64.b64encode(picture).decode()) == 2, "as command and image"
    (conversation,) = run.trajectory(attempt).conversations()
    images = [image for event in conversation.shown(3) for image in getattr(event, "images", ())]
    assert images == [hab.Image("image/png", picture)]


@pytest.mark.slow
def test_pi_gets_its_prompts_skills_and_several_extensions_from_the_runs_own_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trials").mkdir()
    files = {
        "ping.ts": EXTENSION,
        "answer.ts": 'export const answer = "pong";',
        "other.ts": EXTENSION.replace('"ping"', '"other"'),
        "trials/SKILL.md": "---\nname: trials\ndescription: How to read a trial.\n---\nRead the exclusions first.",
        "rules.md": "Never guess.",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = {"pi_extension": "ping.ts, other.ts", "pi_skills": "trials", "append_system_prompt": "rules.md"}
    options["system_prompt"] = "You match patients to trials."
    with ScriptedModel([Call("bash", {"command": "cat /opt/hab/pi-skill/trials/SKILL.md"})]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        hab.run(harness="pi", model="anthropic/m", options=options, source="sample", limit=1, out="run")
        for name in files:
            (tmp_path / name).unlink()
        hab.resume("run", attempts=2)
    last = server.requests[-1]
    assert (len(server.requests), {"ping", "other"} <= set(last.tools)) == (4, True)
    assert last.system.startswith("You match patients to trials.")
    assert "Never guess." in last.system and "How to read a trial." in last.system
    assert "Read the exclusions first." in last.results[0]


@pytest.mark.parametrize(
    ("harness", "options", "message"),
    [
        ("pi", {"pi_version": "latest"}, "one exact version"),
        ("pi", {"pi_skills": "."}, "holds no skill"),
        ("pi", {"system_prompt": "promt.md"}, "Cannot read promt.md"),
        ("bash-loop", {"system_prompt": "prompts/a"}, "Cannot read prompts/a"),
        ("bash-loop", {"system_prompt": " "}, "is empty"),
    ],
)
def test_a_setting_that_would_not_take_effect_is_refused(tmp_path, monkeypatch, harness, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "SKILL.md").write_text("No description.")
    with pytest.raises(hab.HabError, match=message):
        hab.registry().harness(harness, options)


def test_another_pi_version_has_its_own_toolkit_and_label():
    usual, other = (hab.registry().harness("pi", options) for options in ({}, {"pi_version": "1.11.0"}))
    assert (other.version, other.toolkits()[0].version != usual.toolkits()[0].version) == ("1.11.0", True)
